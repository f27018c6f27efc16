"""Runs instant queries through prometheus-api-client, off the event loop."""

import asyncio
import concurrent.futures
import threading
import time
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
import requests
import urllib3
from prometheus_api_client import PrometheusConnect

from metricsd import limits
from metricsd.config.loading import Datasource
from metricsd.evaluation.mapping import Series
from steelyard import durations
from steelyard.connection import read_token
from steelyard.daemon.redaction import without_echoes
from steelyard.daemon.tls import as_lenient_as_go

_MESSAGE_LENGTH = 500

_T = TypeVar("_T")


class QueryError(Exception):
    """Says why a query has no result. It never holds a secret."""


@dataclass(frozen=True, eq=False)
class Result:
    series: Sequence[Series]
    warnings: Sequence[str]


class QueryPool:
    """A bounded pool of threads.

    They are daemon threads, unlike an executor's, so that a silent server cannot delay an exit.
    """

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(limits.CONCURRENT_QUERIES)

    async def query(self, datasource: Datasource) -> Result:
        """Raises QueryError, at the latest when the datasource's timeout has passed."""
        outcome: concurrent.futures.Future[Result] = concurrent.futures.Future()
        outcome.set_running_or_notify_cancel()

        def work() -> None:
            try:
                outcome.set_result(_query(datasource))
            except QueryError as error:
                outcome.set_exception(error)
            except Exception as error:
                # One query must not stop the daemon. A library's own text might quote a header.
                outcome.set_exception(QueryError(f"unexpected {type(error).__name__}"))

        try:
            async with asyncio.timeout(datasource.spec.timeout):
                await self._slots.acquire()
                threading.Thread(target=work, name=f"query {datasource.name}", daemon=True).start()
                # A thread cannot be cancelled, so its slot is free only once it has ended.
                finished = asyncio.wrap_future(outcome)
                finished.add_done_callback(self._release)
                return await asyncio.shield(finished)
        except TimeoutError:
            raise _timed_out(datasource) from None

    def _release(self, finished: asyncio.Future[Result]) -> None:
        finished.exception()  # Or asyncio logs it as unretrieved after a timeout.
        self._slots.release()


class _Data(msgspec.Struct, Generic[_T], rename="camel"):
    result_type: str
    result: _T


class _Envelope(msgspec.Struct, Generic[_T]):
    status: str
    data: _Data[_T] | None = None
    error: str = ""
    warnings: list[str] | None = None


# Not strict, so that values, which Prometheus sends as text, are read straight into floats.
_VECTOR = msgspec.json.Decoder(_Envelope[list[Series] | None], strict=False)
_ANY_RESULT = msgspec.json.Decoder(_Envelope[msgspec.Raw])


@dataclass(frozen=True)
class _Reply:
    """A fake HTTP response, which makes the library's `custom_query` return our `Result`."""

    result: Result
    status_code = 200

    def json(self) -> dict[str, dict[str, Result]]:
        return {"data": {"result": self.result}}


class _PrivateCaAdapter(requests.adapters.HTTPAdapter):
    def init_poolmanager(self, *sizes: Any, **options: Any) -> None:
        context = as_lenient_as_go(urllib3.util.create_urllib3_context())
        super().init_poolmanager(*sizes, ssl_context=context, **options)


class _Session(requests.Session):
    """Replaces prometheus-api-client's handling of the request and the reply.

    The library would put the query in the URL, read a reply of any size, and drop the result's
    type, the warnings and the server's own error message.
    """

    def __init__(self, datasource: Datasource) -> None:
        self._datasource = datasource
        super().__init__()

    def mount(self, prefix: str | bytes, adapter: requests.adapters.BaseAdapter) -> None:
        super().mount(prefix, _PrivateCaAdapter() if self._datasource.spec.ca_file else adapter)

    def request(self, *, params: dict[str, str], timeout: float, **options: Any) -> _Reply:  # type: ignore[override]
        deadline = time.monotonic() + timeout
        with super().request(
            data=params, timeout=timeout, stream=True, allow_redirects=False, **options
        ) as response:
            body = bytearray()
            while chunk := response.raw.read1(2**20, decode_content=True):
                body += chunk
                if len(body) > limits.REPLY_BYTES:
                    raise QueryError(
                        f"the reply is over the limit of {limits.REPLY_BYTES >> 20} MiB"
                    )
                if time.monotonic() > deadline:
                    raise TimeoutError
        if problem := _access_problem(self._datasource, response, body):
            raise QueryError(f"HTTP {response.status_code}: {problem}")
        return _Reply(_decode(response.status_code, body))


def _query(datasource: Datasource) -> Result:
    spec, folder = datasource.spec, datasource.folder
    session = _Session(datasource)
    # Ignore .netrc and proxy variables, which would change the credentials or the server.
    session.trust_env = False
    if spec.ca_file:
        session.verify = str(folder / spec.ca_file)
    if spec.cert_file and spec.key_file:
        session.cert = (str(folder / spec.cert_file), str(folder / spec.key_file))
    headers: dict[str, str] = {}
    try:
        headers = _headers(datasource)
        with PrometheusConnect(
            datasource.url,
            headers=headers,
            session=session,
            method="POST",
            retry=urllib3.Retry(total=0),
            timeout=spec.timeout,
        ) as client:
            result: Result = client.custom_query(spec.query, {"timeout": f"{spec.timeout:.3f}"})
            return result
    except (OSError, urllib3.exceptions.HTTPError) as error:
        cause = _root_cause(error)
        if isinstance(cause, TimeoutError):
            raise _timed_out(datasource) from None
        problem = f"cannot query {datasource.url}: {cause}"
    except QueryError as error:
        problem = str(error)
    raise QueryError(without_echoes(problem, headers.values()))


def _headers(datasource: Datasource) -> dict[str, str]:
    """Secrets are read for each query, so that rotated ones take effect."""
    spec, folder = datasource.spec, datasource.folder
    headers = {name: value.get_secret_value() for name, value in spec.headers.items()}
    if spec.bearer_token_file:
        headers["Authorization"] = f"Bearer {read_token(folder / spec.bearer_token_file)}"
    if auth := spec.basic_auth:
        password = (folder / auth.password_file).read_text("utf-8-sig", "surrogateescape").strip()
        pair = f"{auth.username}:{password}".encode(errors="surrogateescape")
        headers["Authorization"] = f"Basic {b64encode(pair).decode()}"
    return headers


def _access_problem(datasource: Datasource, response: requests.Response, body: bytearray) -> str:
    """Why the request did not reach the query API, or "" if it did.

    It never quotes the body, in which a proxy may have echoed our credentials.
    """
    status = response.status_code
    if status in (401, 403):
        if "Authorization" in response.request.headers:
            return "the server did not accept the credentials"
        return "access was refused, and the datasource sets no basicAuth or bearerTokenFile"
    # Go's servers and nginx both answer in plain text that they wanted HTTPS.
    plain = datasource.url.startswith("http:") and not body.startswith(b"{")
    if status == 400 and plain and b"HTTPS" in body:
        return "the server expects TLS, so begin its URL with https://"
    if status in (400, 404, 405) and datasource.url.endswith(("/api/v1", "/api/v1/query")):
        return "give the server's base URL, without /api/v1, which metricsd adds"
    if status in (404, 405) and not body.startswith(b"{"):
        return f"there is no query API at {datasource.url}/api/v1/query; check the URL's path"
    return ""


def _decode(status: int, body: bytearray) -> Result:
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
    return Result(series, [_shortened(warning) for warning in warnings])


def _vector_in(envelope: _Envelope[_T], status: int) -> _T:
    if status != 200 or envelope.status != "success" or envelope.data is None:
        raise QueryError(f"HTTP {status}: {_shortened(envelope.error)}")
    if (kind := envelope.data.result_type) != "vector":
        raise QueryError(f"the query gives a {kind[:20]}, but must give an instant vector")
    return envelope.data.result


def _shortened(message: str) -> str:
    """Keeps both ends, because VictoriaMetrics quotes the whole query before it gives the cause."""
    half = _MESSAGE_LENGTH // 2
    return message if len(message) <= _MESSAGE_LENGTH else f"{message[:half]}...{message[-half:]}"


def _root_cause(error: BaseException) -> BaseException:
    """The innermost exception. requests and urllib3 wrap "Connection refused" three times."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error


def _timed_out(datasource: Datasource) -> QueryError:
    timeout = durations.spell(datasource.spec.timeout)
    return QueryError(f"no result from {datasource.url} within {timeout}")
