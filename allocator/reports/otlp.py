"""Reads OTLP metrics. `otlp_json` gives JSON the protobuf's field names, so one walk does both."""

from collections.abc import Iterable
from typing import Any

from opentelemetry.proto.metrics.v1 import metrics_pb2 as pb

from allocator.placement.events import ScrapeReport
from allocator.reports import otlp_json
from allocator.reports.gathering import SCRAPE_SERIES, Gathered, is_usable, set_value
from allocator.reports.limits import MAX_POINTS
from allocator.reports.records import records
from allocator.reports.refusals import Outcome, Refusal

_MEMORY = "otelcol_process_memory_rss"
# memory_limiter's own counter is left out, because the receiver counts the same points.
_REFUSED = "otelcol_receiver_refused_metric_points"
_OWN_SCOPES = "go.opentelemetry.io/collector/"
_IDENTITY = {"service.name": "job", "service.instance.id": "instance"}
_LONGEST_IDENTITY = 4096  # it is repeated in every point's labels
_NO_RECORDED_VALUE = pb.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK


def read_protobuf(body: bytes, found: Gathered) -> None:
    """Raises DecodeError or Refusal."""
    for record in records(body):
        _read_resource(pb.ResourceMetrics.FromString(record), found)


def read_json(body: bytes, found: Gathered) -> None:
    """Raises msgspec.DecodeError or Refusal."""
    for resource in otlp_json.resources(body):
        _read_resource(resource, found)


def _read_resource(resource: Any, found: Gathered) -> None:
    attributes = _texts(resource.resource.attributes, found)
    identity = {label: attributes[key] for key, label in _IDENTITY.items() if key in attributes}
    if sum(map(len, identity.values())) > _LONGEST_IDENTITY:
        message = f"service.name and service.instance.id are over {_LONGEST_IDENTITY:,} characters"
        raise Refusal(Outcome.INVALID, message)
    # The Prometheus receiver adds this. It may also restore a scraped collector's scope names.
    was_scraped = "url.scheme" in attributes or "http.scheme" in attributes
    seen: dict[object, ScrapeReport] = {}
    for scope in _parts(resource.scope_metrics, found):
        for metric in _parts(scope.metrics, found):
            name = metric.name
            points = metric.gauge.data_points or metric.sum.data_points
            found.count(len(points))
            if name in SCRAPE_SERIES:
                _read_scrapes(name, points[:], identity, seen, found)
            elif name in (_MEMORY, _REFUSED) and not was_scraped and _is_own(scope, metric, found):
                _read_own(name, points, found)


def _parts(container: Any, found: Gathered) -> Any:
    """As a list, which is faster to iterate over. Each part is a point at least."""
    if not 0 < len(container) <= MAX_POINTS:
        found.count(len(container))
    return container[:]


def _read_scrapes(
    name: str,
    points: Iterable[Any],
    identity: dict[str, str],
    seen: dict[object, ScrapeReport],
    found: Gathered,
) -> None:
    for point in points:
        value, at = _reading(point)
        if value is None:
            continue
        # Reading attributes is most of the work, and a scrape's four points differ only in value.
        if (scrape := seen.get(rest := _all_but_value(point))) is None:
            scrape = seen[rest] = found.scrape(_texts(point.attributes, found) | identity, at)
        set_value(scrape, name, value)


def _all_but_value(point: Any) -> object:
    if isinstance(point, otlp_json.Point):
        return point.time_unix_nano, point.attributes
    point.ClearField("value")
    return point.SerializeToString()


def _is_own(scope: Any, metric: Any, found: Gathered) -> bool:
    is_delta = metric.sum.aggregation_temporality == pb.AGGREGATION_TEMPORALITY_DELTA
    has_prometheus_type = "prometheus.type" in _texts(metric.metadata, found)
    return scope.scope.name.startswith(_OWN_SCOPES) and not (is_delta or has_prometheus_type)


def _read_own(name: str, points: Iterable[Any], found: Gathered) -> None:
    for point in points:
        value, at = _reading(point)
        if value is not None and name == _MEMORY:
            found.add_memory(at, value)
        elif value is not None:
            found.add_refused(_texts(point.attributes, found), at, value)


def _reading(point: Any) -> tuple[float | None, float]:
    """The value, if there is a usable one, and the time."""
    at, value = point.time_unix_nano / 1_000_000_000, point.as_double
    if not value:
        kind = point.WhichOneof("value")
        value = getattr(point, kind) if kind else None
    if value is None or point.flags & _NO_RECORDED_VALUE:
        return None, at
    return value if is_usable(value, at) else None, at


def _texts(attributes: Any, found: Gathered) -> dict[str, str]:
    found.count_labels(len(attributes))
    return {each.key: each.value.string_value or _text(each.value) for each in attributes[:]}


def _text(value: Any) -> str:
    kind = value.WhichOneof("value")
    is_scalar = kind in ("bool_value", "int_value", "double_value")
    return str(getattr(value, kind)).lower() if is_scalar else ""
