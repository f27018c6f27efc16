"""maxExcluded, and noticing a pipeline that leaves no host."""

import pytest

from metricsd.evaluation import scoring
from metricsd.pipelines import encoding
from metricsd.pipelines.usage import Usage
from steelyard import _stream
from steelyard.daemon.documents import ConfigError
from steelyard.v1 import metricsd_pb2 as pb
from tests.metricsd.builders import datasource, evaluate, hosts, load, pipeline, step

FLEET = list("abcdef")
IDLE = hosts(**dict.fromkeys(FLEET, 1))
COMPARISON = datasource("hot", "temp > 85")


def hot(names, cool=""):
    return hosts(**dict.fromkeys(names, 90), **dict.fromkeys(cool, 0))


def guarded(series, idle=IDLE, source=COMPARISON, **params):
    steps = {"filters": [step("hot", **{"maxExcluded": 0.5, **params})], "weighers": [step("idle")]}
    return evaluate({"hot": series, "idle": idle}, source, **steps)


@pytest.mark.parametrize(
    ("names", "left"), [("", "abcdef"), ("abc", "def"), ("abcd", "abcdef"), ("abcdef", "abcdef")]
)
@pytest.mark.parametrize("params", [{}, {"soft": True}, {"when": {"size": ".*"}}])
def test_a_filter_is_suspended_past_its_share(names, left, params):
    evaluation = guarded(hot(names), **params)
    message = pb.WatchDecisionsResponse.FromString(encoding.snapshot(evaluation.decisions))
    for decisions in evaluation.decisions, _stream.advance(None, message):
        assert "".join(decisions.rank(FLEET).hosts) == left
        assert decisions.suspended_filters == (["hot"] if len(names) > 3 else [])
    assert evaluation.filters[0].excluded == len(names)
    assert not evaluation.excludes_all


def test_a_reader_that_knows_nothing_of_suspension_excludes_no_host():
    decisions = guarded(hot("a"), source=datasource("hot"), onMissing="exclude").decisions
    message = pb.WatchDecisionsResponse.FromString(encoding.snapshot(decisions))
    assert message.snapshot.rules.filters[0].suspended
    message.snapshot.rules.filters[0].ClearField("suspended")
    assert set(message.snapshot.subjects.verdicts) == {pb.VERDICT_KEPT}
    assert _stream.advance(None, message).rank([*FLEET, "new"]).rejected == []


@pytest.mark.parametrize(("reporting", "suspended"), [("abc", False), ("ab", True), ("", True)])
def test_hosts_that_are_excluded_for_missing_data_count(reporting, suspended):
    evaluation = guarded(hot("", reporting), source=datasource("hot"), onMissing="exclude")
    assert evaluation.filters[0].suspended == suspended


def test_on_stale_decides_while_the_filter_is_stale():
    evaluation = guarded(None, onStale="exclude")
    assert evaluation.decisions.rank(FLEET).hosts == []
    assert evaluation.excludes_all


def test_a_lone_comparison_is_not_suspended_for_its_one_offender():
    evaluation = evaluate({"hot": hot("a")}, COMPARISON, filters=[step("hot", maxExcluded=0.5)])
    assert evaluation.decisions.rank(FLEET).hosts == FLEET[1:]
    assert not evaluation.known
    assert not evaluation.excludes_all


def test_a_lone_comparison_with_bool_knows_the_fleet():
    results = {"hot": hot("abcd", cool="ef")}
    assert evaluate(results, filters=[step("hot", maxExcluded=0.5)]).filters[0].suspended


@pytest.mark.parametrize(("names", "suspended"), [("a", False), ("abcd", True)])
@pytest.mark.parametrize("outage", [{}, {"idle": []}], ids=["stale", "empty"])
def test_an_outage_of_the_weigher_does_not_shrink_the_fleet(names, suspended, outage):
    spec = pipeline(filters=[step("hot", maxExcluded=0.5)], weighers=[step("idle")])
    loaded = load(COMPARISON, datasource("idle"), spec).pipelines["p"]
    latest = scoring.evaluate(loaded, {"hot": [], "idle": IDLE}, {})
    for _ in range(2):
        latest = scoring.evaluate(loaded, {"hot": hot(names), **outage}, {}, latest)
        assert latest.filters[0].suspended == suspended
    assert len(scoring.evaluate(loaded, {"hot": [], "idle": IDLE[:2]}, {}, latest).known) == 2


def evaluations(spec, *history, sources=()):
    named = {each["metadata"]["name"]: each for each in sources}
    loaded = load(*(named.get(name) or datasource(name) for name in history[0]), spec)
    latest = None
    for results in history:
        latest = scoring.evaluate(loaded.pipelines["p"], results, {}, latest)
    return latest


def test_hosts_that_have_gone_are_forgotten_although_one_filter_is_always_empty():
    filters = [step("hot", maxExcluded=0.5), step("maintenance")]
    old = {"hot": [], "maintenance": [], "idle": hosts(**dict.fromkeys("uvwxyz", 1))}
    new = {"hot": hot(FLEET), "maintenance": [], "idle": IDLE}
    spec = pipeline(filters=filters, weighers=[step("idle")])
    latest = evaluations(spec, old, new, sources=[COMPARISON])
    assert (len(latest.known), latest.filters[0].suspended) == (6, True)


@pytest.mark.parametrize(("query", "knows"), [("in_maintenance", False), ("temp > bool 8.5", True)])
def test_a_metric_that_only_some_hosts_have_is_not_taken_for_the_fleet(query, knows):
    results, source = {"hot": hot("ab")}, datasource("hot", query)
    assert evaluate(results, source, filters=[step("hot")]).excludes_all == knows
    guarded = evaluate(results, source, filters=[step("hot", maxExcluded=0.5)])
    assert guarded.filters[0].suspended == knows


def test_a_large_request_does_not_suspend_a_filter_that_subtracts():
    free = hosts(**dict.fromkeys(FLEET, 4) | {"f": 64})
    evaluation = guarded(free, source=datasource("hot"), subtract={"attribute": "vcpus"})
    assert evaluation.decisions.rank(FLEET, attributes={"vcpus": "32"}).hosts == ["f"]


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"maxExcluded": 50}, "less than 1"),
        ({"maxExcluded": 0}, "greater than 0"),
        ({"match": {"project": "project_id"}}, "cannot be combined with match"),
    ],
)
def test_a_share_that_cannot_work_is_refused(params, cause):
    with pytest.raises(ConfigError, match=f"maxExcluded.*{cause}"):
        guarded([], **params)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ([step("hot")], False),
        ([step("hot"), step("full")], True),
        ([step("hot"), step("full", soft=True)], False),
        ([step("hot"), step("full", shadow=True)], False),
    ],
)
def test_filters_may_exclude_every_host_between_them(filters, expected):
    results = {"hot": hot("abc"), "full": hot("def"), "idle": IDLE}
    assert evaluate(results, filters=filters, weighers=[step("idle")]).excludes_all == expected


def test_only_a_recent_run_of_refused_requests_is_reported():
    usage, seen = Usage(), []
    for passed in 0, 0, 1, 0, 0, 0, 0:
        usage.count_outcome(passed, 1, [], now=0)
        seen.append(usage.refused_in_a_row(now=1))
    assert seen == [0, 0, 0, 0, 0, 3, 4]
    assert usage.refused_in_a_row(now=16 * 60) == 0
