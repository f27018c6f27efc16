"""Runs instant queries through prometheus-api-client, off the event loop."""

import asyncio
import concurrent.futures
import threading
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import requests
import urllib3
from prometheus_api_client import PrometheusConnect

from metricsd import limits
from metricsd.config.linked import Datasource
from metricsd.datasources import replies
from metricsd.datasources.credentials import Credentials, tls_from_secrets
from metricsd.datasources.replies import Result
from metricsd.datasources.transport import NETWORK_ERRORS, QueryError, Session, root_cause, with_tls
from steelyard import durations
from steelyard.daemon.redaction import names_a_secret, without_echoes


class QueryPool:
    """Threads for queries, bounded for each server so that one that hangs holds up no other.

    They are daemon threads, unlike an executor's, so that a silent server cannot delay an exit.
    """

    def __init__(self, at: float | None = None) -> None:
        """`at` is the Unix time at which queries are evaluated. By default, the server's now."""
        self._at = at
        self._credentials = Credentials()
        self._slots: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(limits.QUERIES_PER_SERVER)
        )

    def keep_only(self, datasources: Collection[Datasource]) -> None:
        """Forgets what it holds for any other datasource."""
        self._credentials.keep_only(datasources)
        for server in self._slots.keys() - map(_server, datasources):
            del self._slots[server]

    async def query(self, datasource: Datasource, promql: str | None = None) -> Result:
        """Sends the datasource's query, or `promql` in its place.

        Raises QueryError, at the latest when the datasource's timeout has passed.
        """
        slots = self._slots[_server(datasource)]
        exchange = _Exchange(datasource, self._credentials, self._at)
        had_to_wait, has_slot = slots.locked(), False

        def release(finished: asyncio.Future[Result]) -> None:
            finished.exception()  # Or asyncio logs it as unretrieved after a timeout.
            slots.release()

        try:
            async with asyncio.timeout(datasource.spec.timeout):
                await slots.acquire()
                has_slot = True
                # A thread cannot be cancelled, so its slot is free only once it has ended.
                finished = asyncio.wrap_future(exchange.start(promql or datasource.spec.query))
                finished.add_done_callback(release)
                return await asyncio.shield(finished)
        except TimeoutError:
            timeout = durations.spell(datasource.spec.timeout)
        queue = f"behind {limits.QUERIES_PER_SERVER} other queries"
        if not has_slot:
            raise QueryError(f"not sent: it waited {timeout} {queue} to {datasource.url}")
        late = f"no {exchange.awaited} within {timeout}"
        raise QueryError(f"{late}, part of which it waited {queue}" if had_to_wait else late)


def _server(datasource: Datasource) -> str:
    return urlsplit(datasource.url).netloc.lower()


@dataclass(frozen=True)
class _Reply:
    """A fake HTTP response, which makes the library's `custom_query` return our `Result`."""

    result: Result
    status_code = 200

    def json(self) -> dict[str, dict[str, Result]]:
        return {"data": {"result": self.result}}


class _Exchange(Session):
    """One query. As prometheus-api-client's session, it takes over the request and the reply.

    The library would put the query in the URL, read a reply of any size, and drop the result's
    type, the warnings and the server's own error message.
    """

    def __init__(self, datasource: Datasource, credentials: Credentials, at: float | None) -> None:
        spec, folder = datasource.spec, datasource.folder
        super().__init__(spec.ca_file and folder / spec.ca_file)
        if spec.cert_file and spec.key_file:
            self.cert = (str(folder / spec.cert_file), str(folder / spec.key_file))
        self._is_sent = False
        self._instant = {} if at is None else {"time": f"{at:.3f}"}
        self._datasource, self._credentials = datasource, credentials
        self._headers = {name: value.get_secret_value() for name, value in spec.headers.items()}
        self._secrets = list(self._headers.values())
        for name in filter(names_a_secret, spec.query_params):
            self._secrets += spec.query_params[name]

    @property
    def awaited(self) -> str:
        """What it is waiting for, so that a timeout blames the right server."""
        spec = self._datasource.spec
        if spec.oauth2 and not self._is_sent:
            return f"OAuth2 token from {spec.oauth2.token_url}"
        if spec.sigv4 and not self._is_sent:
            return "AWS credentials"
        return f"result from {self._datasource.url}"

    def start(self, promql: str) -> concurrent.futures.Future[Result]:
        """Runs in a new thread. The future may raise QueryError or TimeoutError."""
        outcome: concurrent.futures.Future[Result] = concurrent.futures.Future()
        outcome.set_running_or_notify_cancel()

        def work() -> None:
            try:
                outcome.set_result(self._query(promql))
            except (QueryError, TimeoutError) as error:
                outcome.set_exception(error)
            except Exception as error:
                # One query must not stop the daemon. A library's own text might quote a header.
                outcome.set_exception(QueryError(f"unexpected {type(error).__name__}"))

        threading.Thread(target=work, name=f"query {self._datasource.name}", daemon=True).start()
        return outcome

    def _query(self, promql: str) -> Result:
        url, timeout = self._datasource.url, self._datasource.spec.timeout
        try:
            with PrometheusConnect(
                url,
                headers=self._headers,
                auth=self._authenticate,
                session=self,
                method="POST",
                retry=urllib3.Retry(total=0),
                timeout=timeout,
            ) as client:
                fields = {"timeout": f"{timeout:.3f}", **self._instant}
                result: Result = client.custom_query(promql, fields)
                return result
        except NETWORK_ERRORS as error:
            cause = root_cause(error)
            if isinstance(cause, TimeoutError):
                raise TimeoutError from None
            problem = f"cannot query {url}: {cause}"
        except QueryError as error:
            problem = str(error)
        raise QueryError(without_echoes(problem, self._secrets))

    def _authenticate(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        with_tls(request, tls_from_secrets(self._datasource))
        headers = self._credentials.headers(self._datasource, request)
        request.headers.update(headers)
        self._secrets += headers.values()
        self._is_sent = True
        return request

    def request(self, *, params: dict[str, str], **options: Any) -> _Reply:  # type: ignore[override]
        spec = self._datasource.spec
        # A space goes as %20, since SigV4 would sign a "+" as itself.
        in_url = urlencode(spec.query_params, doseq=True, quote_via=quote)
        response, body = self.fetch(
            params=in_url, data=params, most_bytes=limits.REPLY_BYTES, **options
        )
        if response.status_code in (401, 403):
            self._credentials.refused(self._datasource)
        if problem := _access_problem(self._datasource, response, body):
            raise QueryError(f"HTTP {response.status_code}: {problem}")
        result = replies.decode(response.status_code, response.headers, body)
        # The series that are missing could be those of the hosts to exclude.
        if result.gap and not spec.allow_partial:
            raise QueryError(f"the reply is partial, so it is not used: {result.gap}")
        return _Reply(result)


def _access_problem(datasource: Datasource, response: requests.Response, body: bytearray) -> str:
    """Why the request did not reach the query API, or "" if it did.

    It never quotes the body, in which a proxy may have echoed our credentials.
    """
    status = response.status_code
    if status in (401, 403):
        if "Authorization" in response.request.headers:
            return "the server did not accept the credentials"
        return "access was refused, and the datasource sets no credentials"
    # Go's servers and nginx both answer in plain text that they wanted HTTPS.
    plain = datasource.url.startswith("http:") and not body.startswith(b"{")
    if status == 400 and plain and b"HTTPS" in body:
        return "the server expects TLS, so begin its URL with https://"
    if status in (400, 404, 405) and datasource.url.endswith(("/api/v1", "/api/v1/query")):
        return "give the server's base URL, without /api/v1, which metricsd adds"
    if status in (404, 405) and not body.startswith(b"{"):
        return f"there is no query API at {datasource.url}/api/v1/query; check the URL's path"
    return ""
