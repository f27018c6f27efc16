"""When replicas write a status, on a simulated clock."""

import pytest

from metricsd.cluster import conditions
from metricsd.cluster.admission import Entry, Verdict
from metricsd.cluster.conditions import DETAILS_SECONDS, OVERRULE_SECONDS, WriteRule
from steelyard.v1 import metricsd_pb2 as pb


def view(series=1, error="", generation=1):
    verdict = Verdict(Entry("Datasource", "d", "uid", generation, "", None, ()), [], None)
    in_force = pb.DatasourceStatus(name="d", series=series)
    return conditions.status_of(verdict, in_force, {"d": error} if error else {})


def writes(seconds, *replicas):
    """Each replica is a function from the time to its view, or to None while it is not running."""
    rules, stored, written = [WriteRule() for _ in replicas], {}, []
    for now in range(int(seconds)):
        for rule, replica in zip(rules, replicas, strict=True):
            if (seen := replica(now)) and rule.is_due(seen, stored, now):
                rule.note_stored(stored := seen)
                written.append((now, seen))
    return written


def test_replicas_that_agree_write_once():
    assert writes(3600, *[lambda _: view()] * 3) == [(0, view())]


@pytest.mark.parametrize("changing", [view, lambda now: view(error=f"request {now} failed")])
def test_what_changes_at_every_poll_is_written_at_an_interval_however_many_replicas(changing):
    written = writes(10 * DETAILS_SECONDS, *[lambda now, n=n: changing(now + n) for n in range(3)])
    assert len(written) == 10


@pytest.mark.parametrize("change", [view(error="down"), view(generation=2)])
def test_a_change_of_ready_is_written_at_once_and_one_that_lags_does_not_undo_it(change):
    def changes_at(time):
        return lambda now: change if now >= time else view()

    assert writes(100, changes_at(5), changes_at(5 if change["observedGeneration"] > 1 else 9)) == [
        (0, view()),
        (5, change),
    ]


@pytest.mark.parametrize("other", [view(series=2), view(error="down")])
def test_replicas_that_disagree_each_say_so_twice_and_then_stop(other):
    written = writes(10 * OVERRULE_SECONDS, lambda _: view(), lambda _: other)
    assert [status for _, status in written] == [view(), other] * 2


def test_one_whose_counts_never_matched_does_not_answer_either():
    written = writes(100, lambda now: view(1) if now < 5 else view(error="down"), lambda _: view(2))
    assert [time for time, _ in written] == [0, 5]


def test_the_word_of_a_replica_that_has_gone_is_corrected():
    written = writes(3600, lambda _: view(), lambda now: view(error="down") if now == 5 else None)
    assert written[1:] == [(5, view(error="down")), (6 + OVERRULE_SECONDS, view())]


def test_counts_follow_an_edit_to_another_resource_at_once():
    rule = WriteRule()
    assert not rule.is_due(view(1), view(1), 0, "old rules")
    assert not rule.is_due(view(2), view(1), 1, "old rules")
    assert rule.is_due(view(6), view(1), 2, "new rules")


def test_a_rule_that_looks_wrong_is_ready_with_a_message():
    verdict = Verdict(Entry("Pipeline", "p", "uid", 1, "", None, ()), [], None)
    suspended = {"id": "hot", "suspended": True, "excluded": 6, "max_excluded": 0.5}
    in_force = pb.PipelineStatus(name="p", filters=[suspended], refused_in_a_row=9)
    [ready] = conditions.status_of(verdict, in_force, {})["conditions"]
    assert (ready["status"], ready["message"]) == ("True", "Filter hot of p is suspended.")


def test_the_transition_time_moves_only_with_the_condition():
    def time_of(status):
        return status["conditions"][0]["lastTransitionTime"]

    stored = conditions.with_time(view(), {}, "then")
    assert conditions.without_time(stored) == view()
    assert time_of(conditions.with_time(view(2, generation=2), stored, "now")) == "then"
    assert time_of(conditions.with_time(view(error="down"), stored, "now")) == "now"
