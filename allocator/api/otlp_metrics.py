"""The self-metrics as an OTLP request."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2 as otlp
from prometheus_client.core import Metric

from steelyard import __version__

Labels = tuple[tuple[str, str], ...]
Series = tuple[str, Labels]

# The Target Allocator's gauges have these attributes, and only its /metrics has underscores.
_DOTTED = {"job_name": "job.name", "k8s_namespace_name": "k8s.namespace.name"}


@dataclass(frozen=True)
class Totals:
    """What the counters and histograms stood at. A histogram's are its sum and then its buckets."""

    at_ns: int
    values: Mapping[Series, list[float]] = field(default_factory=dict)


def encode(
    families: Iterable[Metric],
    resource: Mapping[str, str],
    since: Totals,
    now_ns: int,
    *,
    as_deltas: bool,
) -> tuple[ExportMetricsServiceRequest, Totals]:
    """The request counts from `since`. For deltas, pass the returned totals next time."""
    request = ExportMetricsServiceRequest()
    source = request.resource_metrics.add(resource={"attributes": _attributes(resource.items())})
    metrics = source.scope_metrics.add(scope={"name": "steelyard", "version": __version__}).metrics
    temporality = (
        otlp.AGGREGATION_TEMPORALITY_DELTA if as_deltas else otlp.AGGREGATION_TEMPORALITY_CUMULATIVE
    )
    totals: dict[Series, list[float]] = {}

    def growth(series: Series, values: list[float]) -> list[float]:
        totals[series] = values
        before = since.values.get(series, [0.0] * len(values))
        was_reset = values[-1] < before[-1]
        return values if was_reset else [a - b for a, b in zip(values, before, strict=True)]

    for family in families:
        if not family.samples:
            continue
        name = family.name if family.type == "histogram" else family.samples[0].name
        metric = metrics.add(name=name, description=family.documentation)
        for labels, (values, bounds) in _by_series(family).items():
            attributes = _attributes(_as_named_in_otlp(name, labels))
            point = {"attributes": attributes, "time_unix_nano": now_ns}
            period = {"start_time_unix_nano": since.at_ns}
            if family.type == "histogram":
                total, *up_to = growth((name, labels), values)
                metric.histogram.aggregation_temporality = temporality
                metric.histogram.data_points.add(
                    **point | period,
                    sum=total,
                    count=int(up_to[-1]),
                    explicit_bounds=filter(math.isfinite, bounds),
                    bucket_counts=[int(high - low) for low, high in pairwise([0, *up_to])],
                )
            elif family.type == "counter":
                metric.sum.aggregation_temporality, metric.sum.is_monotonic = temporality, True
                (count,) = growth((name, labels), values)
                metric.sum.data_points.add(**point | period, as_double=count)
            else:
                metric.gauge.data_points.add(**point, as_double=values[0])
    return request, Totals(now_ns, totals)


def _by_series(family: Metric) -> dict[Labels, tuple[list[float], list[float]]]:
    """Each series' values as `Totals` has them, and for a histogram its buckets' upper bounds."""
    found: dict[Labels, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for sample in family.samples:
        values, bounds = found[tuple(item for item in sample.labels.items() if item[0] != "le")]
        suffix = sample.name.removeprefix(family.name)
        if suffix == "_bucket":
            values.append(float(sample.value))
            bounds.append(float(sample.labels["le"]))
        elif suffix not in ("_count", "_created"):
            values.insert(0, float(sample.value))
    return found


def _as_named_in_otlp(metric: str, labels: Labels) -> Iterable[tuple[str, str]]:
    names = _DOTTED if metric.startswith("opentelemetry_allocator_") else {}
    return ((names.get(name, name), value) for name, value in labels if value)


def _attributes(pairs: Iterable[tuple[str, str]]) -> list[KeyValue]:
    return [KeyValue(key=key, value=AnyValue(string_value=value)) for key, value in pairs]
