"""Reads a reply of Prometheus's query API."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from metricsd import limits
from metricsd.datasources.transport import QueryError
from metricsd.evaluation.mapping import Series

_MESSAGE_LENGTH = 500
# How the PromQL engine begins its remarks on a query. Any other warning comes from the storage.
_ABOUT_THE_QUERY = ("PromQL warning", "PromQL info")

_T = TypeVar("_T")


@dataclass(frozen=True, eq=False)
class Result:
    series: Sequence[Series]
    warnings: Sequence[str]
    gap: str = ""
    """How the server said that series may be missing, if it did."""


class _Data(msgspec.Struct, Generic[_T], rename="camel"):
    result_type: str
    result: _T


class _Envelope(msgspec.Struct, Generic[_T], rename="camel"):
    status: str
    data: _Data[_T] | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool | None = None


# Not strict, so that values, which Prometheus sends as text, are read straight into floats.
_VECTOR = msgspec.json.Decoder(_Envelope[list[Series] | None], strict=False)
_ANY_RESULT = msgspec.json.Decoder(_Envelope[msgspec.Raw])


def decode(status: int, headers: Mapping[str, str], body: bytearray) -> Result:
    """Raises QueryError."""
    # Bound the series by counting braces first: decoding millions of tiny ones takes gigabytes.
    most_braces = 10 * limits.SERIES_PER_QUERY
    if len(body) > 3 * most_braces and body.count(b"{") > most_braces:
        raise QueryError(f"the result is over the limit of {limits.SERIES_PER_QUERY:,} series")
    if b"+" in body:  # msgspec reads "Inf" but not "+Inf". The "]" keeps labels from matching.
        body = body.replace(b'"+Inf"]', b'"Inf"]')
    try:
        if not body.isascii():
            body.decode()  # Check the UTF-8 here: msgspec does not check raw labels.
        try:
            envelope = _VECTOR.decode(body)
        except msgspec.ValidationError:
            _vector_in(_ANY_RESULT.decode(body), status)  # may raise a clearer error
            raise
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        detail = f" ({error})" if status == 200 else ""
        raise QueryError(f"HTTP {status}: not a reply of Prometheus's query API{detail}") from None
    series = _vector_in(envelope, status) or []
    if len(series) > limits.SERIES_PER_QUERY:
        raise QueryError(
            f"{len(series):,} series are over the limit of {limits.SERIES_PER_QUERY:,}"
        )
    warnings = (envelope.warnings or [])[: limits.EXAMPLES]
    return Result(series, [shortened(warning) for warning in warnings], _gap(envelope, headers))


def _gap(envelope: _Envelope[_T], headers: Mapping[str, str]) -> str:
    if envelope.is_partial:  # VictoriaMetrics
        return "isPartial is true"
    if limit := headers.get("M3-Results-Limited"):
        return f"M3-Results-Limited is {shortened(limit)}"
    # Thanos, Cortex and Prometheus's remote read have only a warning, in no fixed words.
    warnings = envelope.warnings or []
    return next((shortened(w) for w in warnings if not w.startswith(_ABOUT_THE_QUERY)), "")


def _vector_in(envelope: _Envelope[_T], status: int) -> _T:
    if status != 200 or envelope.status != "success" or envelope.data is None:
        raise QueryError(f"HTTP {status}: {shortened(envelope.error)}")
    if (kind := envelope.data.result_type) != "vector":
        raise QueryError(f"the query gives a {kind[:20]}, but must give an instant vector")
    return envelope.data.result


def shortened(message: str) -> str:
    """Keeps both ends, because VictoriaMetrics quotes the whole query before it gives the cause."""
    half = _MESSAGE_LENGTH // 2
    return message if len(message) <= _MESSAGE_LENGTH else f"{message[:half]}...{message[-half:]}"
