"""What each protocol's specification has a receiver answer."""

from typing import NamedTuple

import msgspec
from google.protobuf.wrappers_pb2 import StringValue

from allocator.reports.decoding import JSON, PROTOBUF, media_type
from allocator.reports.refusals import Outcome, Refusal

# Both kinds of sender retry a 503 and none of the others. Prometheus drops a 429 by default.
_STATUSES = {
    Outcome.INVALID: 400,
    Outcome.UNAUTHENTICATED: 401,
    Outcome.UNLISTED: 403,
    Outcome.DISABLED: 404,
    Outcome.TOO_LARGE: 413,
    Outcome.UNSUPPORTED: 415,
    Outcome.BUSY: 503,
    Outcome.UNAVAILABLE: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}
_STATUS_MESSAGE_TAG = b"\x12"


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def otlp(refusal: Refusal | None, content_type: str) -> Reply:
    """An empty ExportMetricsServiceResponse or a google.rpc.Status, encoded as the request was."""
    if media_type(content_type) == JSON:
        status = {"message": str(refusal)} if refusal else {}
        return _reply(refusal, JSON, msgspec.json.encode(status))
    if not refusal:
        return _reply(None, PROTOBUF, b"")
    # Status.message is a string in field 2, where StringValue has one in field 1.
    text = StringValue(value=str(refusal)).SerializeToString()[1:]
    return _reply(refusal, PROTOBUF, _STATUS_MESSAGE_TAG + text)


def remote_write(refusal: Refusal | None) -> Reply:
    if not refusal:
        return Reply(204, {}, b"")
    return _reply(refusal, "text/plain; charset=utf-8", f"{refusal}\n".encode())


def _reply(refusal: Refusal | None, content_type: str, body: bytes) -> Reply:
    status = _STATUSES[refusal.outcome] if refusal else 200
    return Reply(status, {"Content-Type": content_type, **_HEADERS.get(status, {})}, body)
