"""Single requests to an API server, and what to tell the operator when one fails."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote

import aiohttp
import msgspec

from steelyard import __version__
from steelyard.daemon import http_errors
from steelyard.daemon.redaction import without_echoes
from steelyard.kubernetes.access import Access

_ACCESS_SECONDS = 60.0  # how long credentials are used before they are read again
_CONNECT_SECONDS = 10.0
_LONGEST_RETRY_AFTER = 300.0  # so that one wrong header cannot stop discovery for good
_PUBLIC_HEADERS = "Host", "Accept", "Content-Type", "User-Agent"
_WRITES = {"create": "POST", "update": "PUT"}


@dataclass(frozen=True)
class Resource:
    group: str  # empty for the core group
    version: str
    plural: str

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


@dataclass(frozen=True)
class Query:
    resource: Resource
    namespace: str = ""  # empty for all of them, and for a resource that has none
    labels: str = ""
    fields: str = ""

    def __str__(self) -> str:
        scope = f"in namespace {self.namespace}" if self.namespace else "across the cluster"
        return f"{self.resource} {scope}"


class ApiError(Exception):
    """A request that failed. Its message names the verb, resource and namespace."""

    def __init__(
        self, verb: str, subject: str, cause: str, status: int | None = None, retry_at: float = 0.0
    ) -> None:
        if status == HTTPStatus.FORBIDDEN:
            super().__init__(f"missing permission to {verb} {subject}: {cause}")
        else:
            super().__init__(f"cannot {verb} {subject}: {cause}")
        self.verb = verb
        self.status = status  # None if the server did not answer
        self.retry_at = retry_at  # from its Retry-After, on the monotonic clock

    @property
    def is_absent(self) -> bool:
        """The server has no such object or, for a list, no such resource."""
        return self.status == HTTPStatus.NOT_FOUND


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class _Refusal(NamedTuple):
    cause: str
    status: int
    retry_at: float


class _Served(msgspec.Struct):
    name: str


class _GroupVersion(msgspec.Struct):
    resources: list[_Served] | None = None


def new_session() -> aiohttp.ClientSession:
    """An HTTP session with no credentials or cookies, so that all clusters can share it."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # each watch holds a connection
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Accept": "application/json", "User-Agent": f"Steelyard/{__version__}"},
    )


class Api:
    """Sends requests to one API server, and reloads its credentials each minute and on a 401.

    Until a Retry-After has passed, the same request fails as before without being sent. It does not
    wait, since callers have deadlines, and other requests go on: a Lease must still be renewed.
    """

    def __init__(
        self, session: aiohttp.ClientSession, load_access: Callable[[], Awaitable[Access]]
    ) -> None:
        self._session, self._load_access = session, load_access
        self._access: Access | None = None
        self._loaded_at = 0.0
        self._loading = asyncio.Lock()
        self._refusals: dict[str, _Refusal] = {}  # by subject

    @contextlib.asynccontextmanager
    async def request(
        self,
        verb: str,
        query: Query,
        *,
        name: str = "",
        subresource: str = "",
        params: Mapping[str, str] | None = None,
        body: bytes | None = None,
        seconds: float = 60.0,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises ApiError, also for a reply that breaks off or is malformed inside the block."""
        subject = f"{name!r} among {query}" if name else str(query)
        if subresource:
            subject = f"the {subresource} of {subject}"
        if (refusal := self._refusals.get(subject)) and time.monotonic() < refusal.retry_at:
            raise ApiError(verb, subject, *refusal)
        given = {"labelSelector": query.labels, "fieldSelector": query.fields, **(params or {})}
        given = {key: value for key, value in given.items() if value}
        try:
            path = _path(query, name) + (f"/{subresource}" if subresource else "")
            asked = path, given, seconds, _WRITES.get(verb, "GET"), body
            response = await self._send(*asked)
            if response.status == HTTPStatus.UNAUTHORIZED:
                response.release()
                self._access = None  # the token may have been replaced since it was read
                response = await self._send(*asked)
            async with response:
                if response.status == HTTPStatus.FORBIDDEN and await self._lacks(query.resource):
                    raise ApiError(verb, subject, "no such resource", HTTPStatus.NOT_FOUND)
                if response.status not in (HTTPStatus.OK, HTTPStatus.CREATED):
                    refusal = _Refusal(await _cause(response), response.status, _retry_at(response))
                    self._remember(subject, refusal)
                    raise ApiError(verb, subject, *refusal)
                yield response
        except RecursionError:
            # From a reply that is decoded without `decoding.decoder`, as in `Cluster.get`.
            status = HTTPStatus.UNPROCESSABLE_ENTITY
            raise ApiError(verb, subject, "an object is nested too deeply", status) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ApiError(verb, subject, _describe(error)) from None

    def _remember(self, subject: str, refusal: _Refusal) -> None:
        known, now = self._refusals | {subject: refusal}, time.monotonic()
        self._refusals = {key: each for key, each in known.items() if now < each.retry_at}

    async def _lacks(self, resource: Resource) -> bool:
        """Whether the CRD is not installed. A 403 can hide that: permissions are checked first."""
        if not resource.group:
            return False
        path = f"/apis/{resource.group}/{resource.version}"
        async with await self._send(path, {}, _CONNECT_SECONDS) as response:
            if response.status != HTTPStatus.OK:
                return response.status == HTTPStatus.NOT_FOUND
            served = msgspec.json.decode(await response.read(), type=_GroupVersion).resources
        return all(each.name != resource.plural for each in served or ())

    async def _send(
        self,
        path: str,
        params: Mapping[str, str],
        seconds: float,
        method: str = "GET",
        body: bytes | None = None,
    ) -> aiohttp.ClientResponse:
        async with self._loading:
            if not self._access or time.monotonic() - self._loaded_at > _ACCESS_SECONDS:
                self._access, self._loaded_at = await self._load_access(), time.monotonic()
            access = self._access
        return await self._session.request(
            method,
            access.url + path,
            data=body and aiohttp.BytesPayload(body, content_type="application/json"),
            params=params,
            headers=access.headers,
            ssl=access.tls,
            server_hostname=access.server_name if access.url.startswith("https") else None,
            proxy=access.proxy,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(seconds, sock_connect=_CONNECT_SECONDS),
        )


def _path(query: Query, name: str) -> str:
    resource = query.resource
    parts = ["apis", resource.group] if resource.group else ["api"]
    parts.append(resource.version)
    if query.namespace:
        parts += ["namespaces", query.namespace]
    parts += [resource.plural, name] if name else [resource.plural]
    if {".", ".."} & set(parts):
        raise ValueError("a name cannot be . or ..")
    return "".join(f"/{quote(part, safe='')}" for part in parts)


def _retry_at(response: aiohttp.ClientResponse) -> float:
    """As client-go, this reads only a number of seconds, and only with a 429 or a 5xx."""
    seconds = response.headers.get("Retry-After", "")
    is_busy = response.status == HTTPStatus.TOO_MANY_REQUESTS or response.status >= 500
    if is_busy and seconds.isdecimal():
        return time.monotonic() + min(float(seconds), _LONGEST_RETRY_AFTER)
    return 0.0


async def _cause(response: aiohttp.ClientResponse) -> str:
    try:
        message = msgspec.json.decode(await response.read(), type=Status).message
    except msgspec.DecodeError:
        message = ""
    sent = response.request_info.headers
    private = (value for name, value in sent.items() if name not in _PUBLIC_HEADERS)
    return without_echoes(f"{message or response.reason} (HTTP {response.status})", private)


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "the API server did not answer in time"
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"no connection to {error.host}:{error.port}: {error.os_error}"
    return http_errors.describe(error)
