"""The part of OTLP's JSON that we read, with the fields and methods of the protobuf classes.

protobuf's own JSON parser is written in Python, and is too slow for a large fleet.
"""

from collections.abc import Iterator
from typing import Annotated

import msgspec

from allocator.reports.limits import MAX_POINTS, MAX_RECORD_BYTES
from allocator.reports.refusals import too_large

# Real JSON has at most one comma in 20 bytes. This bounds the list of resources before it is made.
_MAX_VALUES = 10 * MAX_POINTS


class _Message(msgspec.Struct, rename="camel", gc=False, frozen=True):
    pass


class _Value(_Message, frozen=True):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None

    def WhichOneof(self, _group: str) -> str | None:
        return next((f for f in self.__struct_fields__ if getattr(self, f) is not None), None)


class _KeyValue(_Message, frozen=True):
    key: str = ""
    value: _Value = _Value()


class Point(_Message, frozen=True):
    attributes: tuple[_KeyValue, ...] = ()
    time_unix_nano: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] = 0
    as_double: float | None = None
    as_int: int | None = None
    flags: int = 0

    def WhichOneof(self, _group: str) -> str | None:
        if self.as_double is not None:
            return "as_double"
        return None if self.as_int is None else "as_int"


class _Data(_Message, frozen=True):
    data_points: tuple[Point, ...] = ()
    aggregation_temporality: int = 0


class _Metric(_Message, frozen=True):
    name: str = ""
    gauge: _Data = _Data()
    sum: _Data = _Data()
    metadata: tuple[_KeyValue, ...] = ()


class _Scope(_Message, frozen=True):
    name: str = ""


class _ScopeMetrics(_Message, frozen=True):
    scope: _Scope = _Scope()
    metrics: tuple[_Metric, ...] = ()


class _Resource(_Message, frozen=True):
    attributes: tuple[_KeyValue, ...] = ()


class ResourceMetrics(_Message, frozen=True):
    resource: _Resource = _Resource()
    scope_metrics: tuple[_ScopeMetrics, ...] = ()


class _Request(_Message, frozen=True):
    resource_metrics: tuple[msgspec.Raw, ...] = ()


_request = msgspec.json.Decoder(_Request)
# Not strict, because 64-bit integers, NaN and Infinity come as strings.
_resource = msgspec.json.Decoder(ResourceMetrics, strict=False)


def resources(body: bytes) -> Iterator[ResourceMetrics]:
    """Parses one at a time. Raises msgspec.DecodeError or Refusal."""
    if body.count(b",") >= _MAX_VALUES:
        raise too_large(f"the request has more than {_MAX_VALUES:,} values")
    for record in _request.decode(body).resource_metrics:
        if len(record) > MAX_RECORD_BYTES:
            raise too_large(f"one resource is over {MAX_RECORD_BYTES >> 20} MiB")
        yield _resource.decode(record)
