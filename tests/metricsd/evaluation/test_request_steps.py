"""Steps with when, match and subtract, as a client sees them after the stream."""

import pytest

from metricsd.pipelines import encoding
from steelyard import _stream
from steelyard.daemon.documents import ConfigError
from steelyard.v1 import metricsd_pb2 as pb
from tests.metricsd.builders import (
    datasource,
    decide,
    evaluate,
    hosts,
    load,
    pipeline,
    series,
    step,
)

HOSTS = ["a", "b", "c"]
FREE = {"free": hosts(a=1000, b=5000, c=9000)}
MEMORY = {"attribute": "memory_mb", "factor": 1.25}
NOISE = [
    series(0.9, instance="a", project="red"),
    series(0.2, instance="b", project="red"),
    series(0.3, instance="b", project="red", vm="2"),
    series(0.9, instance="c", project="blue"),
]
APART = step(
    "noise",
    weight=-1,
    match={"project": "project_id"},
    scale=[0, 1],
    reduce="sum",
    onMissing="best",
)


def read(held, encoded):
    return _stream.advance(held, pb.WatchDecisionsResponse.FromString(encoded))


def streamed(results, **spec):
    return read(None, encoding.snapshot(decide(results, **spec)))


@pytest.mark.parametrize(
    ("attributes", "skipped"),
    [
        ({"flavor": "hana.xl", "operation": "create"}, None),
        ({"flavor": "not-hana", "operation": "create"}, "mismatch"),
        ({"flavor": "hana.xl", "operation": "move"}, "mismatch"),
        ({"flavor": "hana.xl", "operation": "create", "image": "x"}, "mismatch"),
        ({"flavor": "hana.xl"}, "missing"),
        ({"flavor": "hana" * 300, "operation": "create"}, "malformed"),
    ],
)
def test_a_step_applies_only_when_every_pattern_matches_in_full(attributes, skipped):
    when = {"flavor": "hana.*", "operation": "create|resize", "image": ""}
    decisions = streamed({"hot": hosts(a=1)}, filters=[step("hot", when=when)])
    ranking = decisions.rank(HOSTS, attributes=attributes)
    assert ranking.hosts == (HOSTS if skipped else ["b", "c"])
    assert [each.cause for each in ranking.skipped_steps] == ([skipped] if skipped else [])


@pytest.mark.parametrize(
    ("project", "scores"), [("red", [-0.9, -0.5, 0]), ("blue", [0, 0, -0.9]), ("new", [0, 0, 0])]
)
def test_match_uses_only_the_series_of_the_requests_project(project, scores):
    decisions = streamed({"noise": NOISE}, weighers=[APART])
    assert decisions.score_hosts(HOSTS, {"project_id": project}) == scores
    assert not decisions.rank(HOSTS, attributes={"project_id": project}).unknown_hosts


def test_a_series_without_the_matched_label_is_unmapped():
    [report] = evaluate({"noise": [*NOISE, series(1, instance="d")]}, weighers=[APART]).weighers
    assert report.mapped.unmapped_examples == ["d (no label project to match; has instance)"]


@pytest.mark.parametrize(
    ("memory", "ranked"), [("800", "abc"), ("801", "bc"), (4e3, "bc"), ("7.3e3", "")]
)
def test_subtract_comes_before_the_filter_and_the_scale(memory, ranked):
    decisions = streamed(
        FREE,
        filters=[step("free", subtract=MEMORY)],
        weighers=[step("free", subtract=MEMORY, weight=-1, scale=[0, 10_000])],
    )
    ranking = decisions.rank(HOSTS, attributes={"memory_mb": memory})
    assert ranking.hosts == list(ranked)
    assert ranking.scores[-1:] == [-(9000 - 1.25 * float(memory)) / 10_000][: len(ranked)]


@pytest.mark.parametrize("memory", [None, "", "4G", "-1", "nan", "inf", "1e999", "1_0", " 1", "٣"])
def test_a_step_that_cannot_read_its_size_does_not_apply(memory):
    decisions = streamed(FREE, filters=[step("free", subtract=MEMORY)])
    ranking = decisions.rank(HOSTS, attributes={"memory_mb": memory})
    [skipped] = ranking.skipped_steps
    assert (ranking.hosts, skipped.cause) == (HOSTS, "malformed" if memory else "missing")
    assert "memory_mb" in skipped.reason


def test_soft_filters_keep_their_order_around_one_that_does_not_apply():
    results = {"x": hosts(a=1), "y": hosts(b=1), "z": hosts(a=1)}
    filters = [
        step("x", soft=True, when={"flavor": "x"}),
        step("y", soft=True),
        step("z", soft=True, when={"flavor": ".*"}),
    ]
    decisions = streamed(results, filters=filters)
    assert decisions.filter_hosts(["a", "b"], {"flavor": "x"}).hosts == ["b"]
    assert decisions.filter_hosts(["a", "b"], {"flavor": "other"}).hosts == ["a"]


def test_a_stale_step_follows_on_stale_only_where_it_applies():
    filters = [step("free", when={"flavor": "big"}, onStale="exclude")]
    decisions = streamed({"free": None}, filters=filters)
    assert decisions.stale_steps == ["free"]
    assert decisions.rank(HOSTS, attributes={"flavor": "big"}).hosts == []
    assert decisions.rank(HOSTS, attributes={"flavor": "small"}).hosts == HOSTS


def test_a_delta_carries_only_the_steps_whose_values_changed():
    def version(noise, a):
        results = {"noise": noise, "free": hosts(a=a, b=2, c=3)}
        return decide(results, weighers=[APART, step("free", scale="raw")])

    old = version(NOISE, a=1)
    held = read(None, encoding.snapshot(old))
    for new, resent in [
        (version(NOISE, 5), False),
        (version(NOISE[1:], 5), True),
        (version([], 5), True),
    ]:
        delta = encoding.delta(old, new)
        assert (
            pb.WatchDecisionsResponse.FromString(delta).request_steps[0].HasField("slices")
            == resent
        )
        old, held = new, read(held, delta)
        assert held == new


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (step("d", when={"flavor": "("}), r"when\.flavor: invalid regex"),
        (step("d", subtract=MEMORY, exclude="zero"), "must be negative"),
        (step("d", subtract={"attribute": "a", "factor": 0}), "factor"),
        (step("d", match={"a": "b"}, mapping={"labels": ["x", "y"]}), "sees no request"),
    ],
)
def test_a_rule_that_could_not_work_is_refused(written, message):
    with pytest.raises(ConfigError, match=message):
        load(datasource("d"), pipeline(filters=[written]))


@pytest.mark.parametrize("scale", [{}, {"scale": "minmax"}])
def test_a_weigher_whose_scale_would_cancel_its_subtract_is_refused(scale):
    with pytest.raises(ConfigError, match=r"params\.scale: must be \[low, high\] or raw"):
        load(datasource("d"), pipeline(weighers=[step("d", subtract=MEMORY, **scale)]))


def test_a_template_in_a_query_is_pointed_out_with_the_way_to_write_it():
    [warning] = load(datasource("d", 'cpu{project="{{ .project_id }}"}')).warnings
    assert "match: {LABEL: project_id}" in warning.message
    assert not load(datasource("d", "cpu # not {{ .project_id }}")).warnings
    with pytest.raises(ConfigError, match=r"subtract: \{attribute: memory_mb\}"):
        load(datasource("d", "free - {{ .memory_mb }}"))


def test_an_attribute_that_is_nearly_a_built_in_one_gets_a_warning():
    when = dict.fromkeys(["flavour", "label.app", "flavor", "labels.app", "gpus", "tier"], "x")
    rules = pipeline(
        filters=[step("d", when=when, subtract={"attribute": "memory_gb"})],
        weighers=[step("d", match={"project": "projectId"})],
        placementPenalty={"amount": 1, "window": "1m", "size": {"attribute": "vcpu"}},
    )
    warnings = load(datasource("d"), rules).warnings
    meant = [each.message.partition("did you mean ")[2].strip("'?") for each in warnings]
    assert meant == ["flavor", "labels.app", "memory_mb", "project_id", "vcpus"]
    assert "spec.filters[0].when.flavour: 'flavour' is not a built-in" in str(warnings[0])


def test_a_refusal_by_subtract_gives_both_amounts():
    room = step("free", subtract={"attribute": "memory_mb", "factor": 2})
    decisions = decide({"free": hosts(small=16, exact=64)}, filters=[room])
    ranking = decisions.rank(["small", "exact"], attributes={"memory_mb": "32"})
    assert ranking.rejected == [("small", "free", "it has 16, and the request needs 64")]
