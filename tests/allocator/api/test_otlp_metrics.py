import pytest
from opentelemetry.proto.metrics.v1 import metrics_pb2 as otlp
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from allocator.api.otlp_metrics import Totals, encode


def exported(registry, since, now, as_deltas):
    request, totals = encode(registry.collect(), {}, since, now, as_deltas=as_deltas)
    return {m.name: m for m in request.resource_metrics[0].scope_metrics[0].metrics}, totals


@pytest.mark.parametrize(
    ("as_deltas", "start", "count", "buckets", "total"),
    [(False, 1, 5, [1, 2, 1], 16.5), (True, 2, 2, [0, 1, 1], 13)],
)
def test_the_second_export(as_deltas, start, count, buckets, total):
    registry, began = CollectorRegistry(), Totals(at_ns=1)
    moves = Counter("moves", "", registry=registry)
    seconds = Histogram("seconds", "", ["route"], buckets=(1, 5), registry=registry).labels("/")
    moves.inc(3)
    seconds.observe(0.5)
    seconds.observe(3)
    _, totals = exported(registry, began, 2, as_deltas)
    moves.inc(2)
    seconds.observe(3)
    seconds.observe(10)
    metrics, _ = exported(registry, totals if as_deltas else began, 3, as_deltas)

    counter, histogram = metrics["moves_total"].sum, metrics["seconds"].histogram
    (counted,), (timed,) = counter.data_points, histogram.data_points
    assert (counted.as_double, counted.start_time_unix_nano) == (count, start)
    assert (timed.bucket_counts, timed.explicit_bounds) == (buckets, [1, 5])
    assert (timed.count, timed.sum, timed.time_unix_nano) == (sum(buckets), total, 3)
    for each in counter, histogram:
        assert (each.aggregation_temporality == otlp.AGGREGATION_TEMPORALITY_DELTA) is as_deltas


def test_a_counter_that_began_again_is_not_negative():
    registry = CollectorRegistry()
    Counter("moves", "", registry=registry).inc(2)
    metrics, _ = exported(registry, Totals(1, {("moves_total", ()): [7]}), 2, as_deltas=True)
    assert metrics["moves_total"].sum.data_points[0].as_double == 2


def test_the_target_allocators_gauges_have_its_attributes():
    registry, name = CollectorRegistry(), "opentelemetry_allocator_targets_remaining"
    Gauge(name, "", ["job_name", "k8s_namespace_name"], registry=registry).labels("a", "").set(4)
    (point,) = exported(registry, Totals(1), 2, as_deltas=True)[0][name].gauge.data_points
    assert [(a.key, a.value.string_value) for a in point.attributes] == [("job.name", "a")]
    assert point.as_double == 4
