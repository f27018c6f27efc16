"""What --diff finds between two configurations."""

from metricsd.evaluation import changes
from tests.metricsd.builders import decide, hosts, step

RESULTS = {"idle": hosts(a=3, b=2, c=1, twin=1), "hot": hosts(b=1)}
PLAIN = {"weighers": [step("idle")]}


def between(old, new, **attributes):
    found = changes.between(decide(RESULTS, **old), decide(RESULTS, **new), attributes)
    return [
        (key, before.place or before.verdict, after.place or after.verdict)
        for (key,), before, after in found
    ]


def test_other_scores_in_the_same_order_are_no_change():
    assert between(PLAIN, {"weighers": [step("idle", weight=5)]}) == []


def test_changed_verdicts_come_first_and_equal_scores_share_a_place():
    found = between(PLAIN, PLAIN | {"filters": [step("hot")]})
    assert found == [("b", 2, "excluded"), ("c", 3, 2), ("twin", 3, 2)]


def test_making_a_filter_soft_is_a_change_and_renaming_it_is_not():
    hard = {"filters": [step("hot")]}
    assert between(hard, {"filters": [step("hot", soft=True)]}) == [("b", "excluded", "avoided")]
    assert between(hard, {"filters": [step("hot", id="warm")]}) == []


def test_a_subject_that_only_one_side_knows_is_compared():
    assert between({"filters": [step("hot")]}, {}) == [("b", "excluded", "kept")]


def test_it_is_for_one_request():
    picky = {"filters": [step("hot", when={"flavor": "big"})]}
    assert between({}, picky, flavor="small") == []
    assert between({}, picky, flavor="big") == [("b", "kept", "excluded")]
