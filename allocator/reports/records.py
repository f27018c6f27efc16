"""Splits a protobuf request into its records, so that only one is parsed at a time.

Parsing a whole request would hold the GIL throughout, and take its memory before any limit on
points could apply. Both protocols keep their records in field 1.
"""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from allocator.reports.limits import MAX_POINTS, MAX_RECORD_BYTES
from allocator.reports.refusals import too_large

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type
_RECORD_TAG = 1 << 3 | _DELIMITED


def records(body: bytes) -> Iterator[bytes]:
    """Skips other fields. Raises DecodeError or Refusal."""
    at, end = 0, len(body)
    for _ in range(MAX_POINTS + 1):
        if at == end:
            return
        if (tag := body[at]) == _RECORD_TAG:
            size, at = _varint(body, at + 1)
        else:
            tag, at = _varint(body, at)
            size, at = _size(tag, body, at)
        start, at = at, at + size
        if at > end:
            raise DecodeError("it ends within a field")
        if tag == _RECORD_TAG:
            if size > MAX_RECORD_BYTES:
                raise too_large(f"one resource or series is over {MAX_RECORD_BYTES >> 20} MiB")
            yield body[start:at]
    raise too_large(f"the request has more than {MAX_POINTS:,} records")


def _size(tag: int, body: bytes, at: int) -> tuple[int, int]:
    """How many bytes the field still takes, and where they start."""
    number, kind = tag >> 3, tag & 7
    if number and kind == _DELIMITED:
        return _varint(body, at)
    if number > 1 and kind == _VARINT:
        return 0, _varint(body, at)[1]
    if number > 1 and kind in _FIXED_SIZES:
        return _FIXED_SIZES[kind], at
    raise DecodeError(f"field {number} has wire type {kind}")


def _varint(body: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    for byte in body[at : at + 10]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, at + shift // 7
    raise DecodeError("a number is cut off or too long")
