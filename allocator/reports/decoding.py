"""From a request's headers and body to its event."""

import gzip
import io
import zlib
from dataclasses import dataclass, field
from enum import StrEnum

import cramjam
import msgspec
from google.protobuf.message import DecodeError

from allocator.placement.events import ScrapesReported
from allocator.reports import otlp, remote_write
from allocator.reports.gathering import Gathered
from allocator.reports.limits import MAX_DECOMPRESSED_BYTES
from allocator.reports.refusals import Outcome, Refusal, quoted, too_large

PROTOBUF, JSON = "application/x-protobuf", "application/json"


class Format(StrEnum):
    OTLP_PROTOBUF = "OTLP protobuf"
    OTLP_JSON = "OTLP JSON"
    REMOTE_WRITE = "remote write 1.0"


class Compression(StrEnum):
    NONE = "identity"
    GZIP = "gzip"
    SNAPPY = "snappy"


@dataclass(frozen=True)
class Report:
    """As it was sent."""

    collector: str
    format: Format
    compression: Compression
    body: bytes = field(repr=False)


_READERS = {
    Format.OTLP_PROTOBUF: otlp.read_protobuf,
    Format.OTLP_JSON: otlp.read_json,
    Format.REMOTE_WRITE: remote_write.read,
}


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def otlp_form(content_type: str, content_encoding: str) -> tuple[Format, Compression]:
    """Takes the headers' values, empty if absent. Raises Refusal."""
    formats = {PROTOBUF: Format.OTLP_PROTOBUF, JSON: Format.OTLP_JSON}
    if not (format := formats.get(media_type(content_type))):
        raise _unsupported("Content-Type", content_type, f"{PROTOBUF} or {JSON}")
    encoding = content_encoding.lower() or Compression.NONE
    if encoding not in (Compression.NONE, Compression.GZIP):
        raise _unsupported("Content-Encoding", content_encoding, "gzip or none")
    return format, Compression(encoding)


def remote_write_form(content_type: str, content_encoding: str) -> tuple[Format, Compression]:
    """As `otlp_form`. Like Prometheus, it takes an absent header to mean version 1.0."""
    parameters = (each.partition("=") for each in content_type.split(";")[1:])
    messages = {value.strip(' "') for key, _, value in parameters if key.strip().lower() == "proto"}
    if media_type(content_type) not in (PROTOBUF, "") or messages - {"prometheus.WriteRequest"}:
        wanted = f"remote write 1.0: {PROTOBUF}, with the message prometheus.WriteRequest"
        raise _unsupported("Content-Type", content_type, wanted)
    if content_encoding.lower() not in (Compression.SNAPPY, ""):
        raise _unsupported("Content-Encoding", content_encoding, "snappy")
    return Format.REMOTE_WRITE, Compression.SNAPPY


def _unsupported(header: str, value: str, wanted: str) -> Refusal:
    return Refusal(Outcome.UNSUPPORTED, f"{header} {quoted(value)} is not supported; send {wanted}")


def decode(report: Report) -> ScrapesReported:
    """Raises Refusal."""
    body, found = _decompress(report.body, report.compression), Gathered()
    try:
        _READERS[report.format](body, found)
    except (DecodeError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        message = f"the body is not valid {report.format}: {str(error)[:200]}"
        raise Refusal(Outcome.INVALID, message) from None
    return ScrapesReported(report.collector, found.scrapes, found.own)


def _decompress(body: bytes, compression: Compression) -> bytes:
    limit = MAX_DECOMPRESSED_BYTES
    try:
        if compression is Compression.GZIP:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        size = len(body)
        if compression is Compression.SNAPPY:
            size = cramjam.snappy.decompress_raw_len(body)
            if size <= limit:
                body = bytes(cramjam.snappy.decompress_raw(body))
    except (OSError, EOFError, zlib.error, cramjam.DecompressionError) as error:
        raise Refusal(Outcome.INVALID, f"the body is not valid {compression}: {error}") from None
    if size > limit:
        raise too_large(f"the body is over {limit >> 20} MiB when decompressed")
    return body
