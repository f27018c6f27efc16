import itertools
import math

import pytest

from metricsd.evaluation import scoring
from metricsd.evaluation.mapping import Table
from tests.metricsd.builders import (
    datasource,
    decide,
    evaluate,
    hosts,
    load,
    pipeline,
    resource,
    series,
    step,
)

TABLE = resource("Knowledge", "k", mapping={"10.0.0.5:9100": "raw", "10.0.0.6": "rewritten"})
LEARNT = resource("Knowledge", "k", datasource="uname", **{"from": "instance", "to": "nodename"})
STRIP = "{{ stripPort .instance }}"


def scores(decisions, names):
    return decisions.score_hosts(list(names))


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [
        ({}, {"10.0.0.5:9100": 5, "10.0.0.6:9100": 6}),
        ({"label": "node"}, {"n5": 5}),
        ({"transform": STRIP}, {"10.0.0.5": 5, "10.0.0.6": 6}),
        ({"knowledgeRef": "k"}, {"raw": 5}),
        ({"knowledgeRef": "k", "transform": STRIP}, {"raw": 5, "rewritten": 6}),
        ({"labels": ["instance", "node"]}, {"10.0.0.5:9100/n5": 5, "10.0.0.6:9100/": 6}),
    ],
)
def test_mappings_alone_and_combined(mapping, expected):
    data = [series(5, instance="10.0.0.5:9100", node="n5"), series(6, instance="10.0.0.6:9100")]
    [report] = evaluate({"d": data}, TABLE, weighers=[step("d", mapping=mapping)]).weighers
    assert {"/".join(key): value for key, value in report.mapped.values.items()} == expected
    assert report.mapped.unmapped == 2 - len(expected)


def test_unmapped_series_are_shown_by_name_or_by_the_labels_they_have():
    data = [series(1, instance="10.0.0.9:9100"), series(1, node="a")]
    weighers = [step("d", mapping={"knowledgeRef": "k"})]
    [report] = evaluate({"d": data}, TABLE, weighers=weighers).weighers
    assert report.mapped.unmapped_examples == ["(no label instance; has node)", "10.0.0.9:9100"]


def test_a_label_that_a_transform_lacks_is_named():
    weighers = [step("d", mapping={"transform": "{{ .node }}"})]
    [report] = evaluate({"d": hosts(a=1)}, weighers=weighers).weighers
    assert report.mapped.unmapped_examples == ["a (no label node; has instance)"]


def test_a_learnt_table_leaves_out_ambiguous_names_and_passes_on_its_staleness():
    uname = [series(1, instance=i, nodename=n) for i, n in ("aA", "aA", "bB", "bC")]
    weighers = [step("d", mapping={"knowledgeRef": "k"})]
    fresh = decide({"d": hosts(a=1, b=2), "uname": uname}, LEARNT, weighers=weighers)
    assert fresh.weighers[0].values == {("A",): 1}
    assert decide({"d": hosts(a=1), "uname": None}, LEARNT, weighers=weighers).stale_steps == ["d"]


@pytest.mark.parametrize(
    ("how", "value"), [("mean", 0.2), ("min", 0.1), ("max", 0.3), ("sum", 0.6)]
)
def test_several_series_are_reduced_whatever_their_order(how, value):
    results = {
        decide({"d": [series(v, instance="a") for v in order]}, weighers=[step("d", reduce=how)])
        .weighers[0]
        .values["a",]
        for order in itertools.permutations([0.1, 0.2, 0.3])
    }
    assert list(results) == [pytest.approx(value)]


@pytest.mark.parametrize(
    ("params", "kept"),
    [
        ({"exclude": "nonzero"}, ["off", "nan", "absent"]),
        ({"exclude": "zero"}, ["on", "nan", "absent"]),
        ({"exclude": "present"}, ["nan", "absent"]),
        ({"exclude": "nonzero", "onMissing": "exclude"}, ["off"]),
    ],
)
def test_a_filter_excludes_if_any_series_says_so(params, kept):
    data = hosts(off=0, on=-2, mixed=0, nan=math.nan) + hosts(mixed=-1) + hosts(mixed=0)
    decisions = decide({"d": data}, filters=[step("d", **params)])
    assert decisions.rank(["off", "on", "mixed", "nan", "absent"]).hosts == kept


def test_a_comparison_excludes_what_it_returns_even_with_value_zero():
    decisions = decide({"d": hosts(b=0)}, datasource("d", "up == 0"), filters=[step("d")])
    ranking = decisions.rank(["a", "b"])
    assert (ranking.hosts, ranking.unknown_hosts) == (["a"], [])
    assert ranking.rejected == [("b", "d", "the query returned it, with value 0")]


def test_a_stale_filter_follows_on_stale_and_not_on_missing():
    assert decide({"d": None}, filters=[step("d", onMissing="exclude")]).rank(["a"]).hosts == ["a"]
    strict = decide({"d": None}, filters=[step("d", onStale="exclude")])
    assert strict.rank(["a"]).rejected == [("a", "d", "stale")]


def test_a_soft_filter_yields_to_what_hard_ones_leave():
    data = {"soft": hosts(a=1), "hard": hosts(b=1)}
    decisions = decide(data, filters=[step("soft", soft=True), step("hard")])
    ranking = decisions.rank(["a", "b"])
    assert (ranking.hosts, ranking.skipped_filters) == (["a"], ["soft"])
    assert decisions.rank(["a", "b", "c"]).hosts == ["c"]
    assert decisions.rank(["b"]).skipped_filters == []


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, [0, 0.25, 1, 0.25]),
        ({"weight": -2}, [0, -0.5, -2, -0.5]),
        ({"scale": "raw"}, [-1, 0, 3, 0]),
        ({"scale": [0, 6]}, [0, 0, 0.5, 0]),
        ({"onMissing": "worst"}, [0, 0.25, 1, 0]),
        ({"onMissing": "best"}, [0, 0.25, 1, 1]),
        ({"onMissing": "worst", "weight": -1}, [0, -0.25, -1, -1]),
        ({"onMissing": "best", "weight": -1, "scale": "raw"}, [1, 0, -3, 1]),
    ],
)
def test_scales_and_stand_ins(params, expected):
    decisions = decide({"d": hosts(a=-1, b=0, c=3, d=math.inf)}, weighers=[step("d", **params)])
    assert scores(decisions, "abcd") == expected
    assert decisions.min_score <= min(expected) <= max(expected) <= decisions.max_score


def test_equal_values_and_no_values_score_a_half():
    for data in (hosts(a=7, b=7), [], None):
        assert scores(decide({"d": data}, weighers=[step("d")]), "ab") == [0.5, 0.5]
    assert scores(decide({"d": None}, weighers=[step("d", onStale="worst")]), "a") == [0]


def test_values_outside_a_fixed_scale_are_clamped_and_counted():
    evaluation = evaluate({"d": hosts(a=35, b=80)}, weighers=[step("d", scale=[0, 1])])
    assert scores(evaluation.decisions, "ab") == [1, 1]
    assert evaluation.weighers[0].out_of_range == 2


def test_only_candidates_come_back_and_scores_do_not_depend_on_them():
    decisions = decide({"d": hosts(a=1, b=2, c=5)}, weighers=[step("d")])
    ranking = decisions.rank(["a", "b", "a"])
    assert (ranking.hosts, ranking.scores) == (["b", "a"], [0.25, 0])
    assert decisions.rank([]).hosts == []


def test_a_host_with_no_series_stays_and_is_marked():
    decisions = decide({"d": hosts(a=0.3)}, weighers=[step("d", scale="raw")])
    ranking = decisions.rank(["b", "a"])
    assert (ranking.hosts, ranking.scores, ranking.unknown_hosts) == (["b", "a"], [0.3, 0.3], ["b"])
    assert decisions.explain(("b",)) == [("d", "missing", None, 0.3)]


def test_with_no_data_the_callers_order_stands():
    assert decide({"d": []}, weighers=[step("d")]).rank(list("cab")).hosts == list("cab")


def test_callers_weights_are_scaled_and_added():
    decisions = decide({"d": hosts(a=1, b=0, c=0)}, weighers=[step("d")], inputWeight=4)
    ranking = decisions.rank(list("abc"), [-1e308, 0, 1e308])
    assert (ranking.hosts, ranking.scores) == (list("cba"), [4, 2, 1])


@pytest.mark.parametrize(
    ("method", "arguments", "error", "message"),
    [
        ("excludes", ["a"], TypeError, "must be a tuple"),
        ("explain", ["a"], TypeError, "must be a tuple"),
        ("excludes", [("a", "b")], ValueError, "a string for each of"),
        ("rank", ["ab"], TypeError, "a list of names"),
        ("filter_hosts", ["ab"], TypeError, "a list of names"),
        ("score_hosts", ["ab"], TypeError, "a list of names"),
        ("rank", [["a"], {"a": 1.0}], TypeError, "in the order of hosts"),
    ],
)
def test_a_misshapen_argument_is_refused(method, arguments, error, message):
    decisions = decide({"d": hosts(a=1)}, filters=[step("d")])
    with pytest.raises(error, match=message):
        getattr(decisions, method)(*arguments)


def test_filter_hosts_names_its_parts():
    result = decide({"d": hosts(a=1)}, filters=[step("d")]).filter_hosts(["c", "a", "b"])
    assert (result.hosts, result.rejected[0].host, result.skipped_filters) == (["c", "b"], "a", [])


def test_the_last_evaluation_never_changes_the_next():
    def loaded(label):
        mapping = {"label": label, "knowledgeRef": "k"}
        names = resource("Knowledge", "k", mapping={})
        return load(datasource("d"), names, pipeline(weighers=[step("d", mapping=mapping)]))

    by_instance, by_node = (loaded(label).pipelines["p"] for label in ("instance", "node"))
    one, other = (series(n, instance=f"i{n}", node=f"n{n}") for n in (1, 2))
    table, renamed = Table({"i1": "a", "i2": "b", "n1": "c"}), Table({"i1": "z"})
    before = None
    for rules, found, names, expected in [
        (by_instance, [one], table, {("a",): 1}),
        (by_instance, [other, one], table, {("a",): 1, ("b",): 2}),
        (by_node, [other, one], table, {("c",): 1}),
        (by_instance, [one], table, {("a",): 1}),
        (by_instance, [one], renamed, {("z",): 1}),
    ]:
        before = scoring.evaluate(rules, {"d": found}, {"k": names}, before)
        assert before.decisions.weighers[0].values == expected
