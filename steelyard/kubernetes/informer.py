"""Keeps a copy of the objects that one query selects, by listing them and then watching."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable
from http import HTTPStatus
from typing import Generic, TypeVar

import aiohttp
import msgspec
import structlog

from steelyard.kubernetes.api import Api, ApiError, Query, Status
from steelyard.kubernetes.decoding import decoder
from steelyard.kubernetes.objects import Key, key_of

log = structlog.get_logger()

T = TypeVar("T")

_PAGE_SIZE = 500
_FIRST_RETRY_SECONDS = 0.25
_LAST_RETRY_SECONDS = 30.0
_HEALTHY_SECONDS = 15.0  # a watch that lasts this long ends the backoff
# A watch is renewed this often, which bounds how long a dead connection goes unnoticed.
_WATCH_SECONDS = range(60, 120)
_WATCH_GRACE_SECONDS = 15


class _Meta(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Object(msgspec.Struct):
    metadata: _Meta


class _Page(_Object):
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_object = decoder(_Object)
_decode_page = decoder(_Page)
_decode_event = decoder(_Event)


class Informer(Generic[T]):
    """A cache of the objects that one query selects. Only `run` writes it, on the event loop.

    `run` retries forever. During an outage it sets `error`, and keeps the last objects.
    """

    def __init__(self, api: Api, query: Query, kind: type[T]) -> None:
        self.objects: dict[Key, T] = {}
        self.unreadable: dict[Key, str] = {}
        self.is_listed = False
        self.error: ApiError | None = None
        # Each is called after any of the above changes, with the keys of the objects that did.
        self.listeners: set[Callable[[Iterable[Key]], None]] = set()
        self._api, self._query = api, query
        self._decode = decoder(kind)
        self._version = ""  # where a watch resumes; empty when only a list can catch up

    async def run(self) -> None:
        delay = _FIRST_RETRY_SECONDS
        while True:
            is_resuming, watched_from = bool(self._version), math.inf
            try:
                if not is_resuming:
                    await self._list()
                watched_from = time.monotonic()
                await self._watch()
            except ApiError as error:
                if error.status not in (None, HTTPStatus.TOO_MANY_REQUESTS):
                    self._version = ""
                if error.status == HTTPStatus.GONE and is_resuming:  # our version has expired
                    log.info("watch expired; listing again", objects=str(self._query))
                    continue
                self._set_error(error)
            except Exception as error:  # a ScrapeConfig can name any server, with any settings
                log.exception("watch broke", objects=str(self._query))
                self._version, cause = "", f"{type(error).__name__}; see the log"
                self._set_error(ApiError("list", str(self._query), cause))
            if time.monotonic() - watched_from > _HEALTHY_SECONDS:
                delay = _FIRST_RETRY_SECONDS
            asked = self.error.retry_at - time.monotonic() if self.error else 0
            await asyncio.sleep(max(asked, 0) + delay * random.uniform(0.5, 1))
            delay = min(delay * 2, _LAST_RETRY_SECONDS)

    async def _list(self) -> None:
        """Applies the list only after its last page, so a failure midway changes nothing."""
        changed: dict[Key, T] = {}
        unreadable: dict[Key, str] = {}
        gone = self.objects.keys() | self.unreadable.keys()
        params = {"limit": str(_PAGE_SIZE)}
        while True:
            async with self._api.request("list", self._query, params=params) as response:
                page = _decode_page(await response.read())
                for raw in page.items or ():
                    meta = _decode_object(raw).metadata
                    gone.discard(key := key_of(meta.namespace, meta.name))
                    if isinstance(new := self._read(raw), msgspec.ValidationError):
                        unreadable[key] = str(new)
                    elif new != self.objects.get(key):
                        changed[key] = new
            if not page.metadata.next_page:
                break
            params["continue"] = page.metadata.next_page

        # From here on nothing awaits, so keep it short: the comparing was done page by page.
        for key in gone:
            self.objects.pop(key, None)
        self.objects.update(changed)
        touched = [*gone, *changed, *dict(unreadable.items() ^ self.unreadable.items())]
        self.unreadable = unreadable
        self._version, self.is_listed = page.metadata.resource_version, True
        if self.error and self.error.verb == "list":
            self.error = None
        self._notify(touched)

    async def _watch(self) -> None:
        seconds = random.choice(_WATCH_SECONDS)
        params = {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        async with self._api.request(
            "watch", self._query, params=params, seconds=seconds + _WATCH_GRACE_SECONDS
        ) as response:
            self._set_error(None)
            async for line in _lines(response.content):
                self._apply(_decode_event(line))

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            raise ApiError("watch", str(self._query), status.message, status.code)
        meta = _decode_object(event.object).metadata
        self._version = meta.resource_version
        if event.type != "BOOKMARK":
            key = key_of(meta.namespace, meta.name)
            new = None if event.type == "DELETED" else self._read(event.object)
            if self._store(key, new):
                self._notify([key])

    def _read(self, raw: msgspec.Raw) -> T | msgspec.ValidationError:
        try:
            return self._decode(raw)
        except msgspec.ValidationError as error:
            return error

    def _store(self, key: Key, new: T | msgspec.ValidationError | None) -> bool:
        """Returns whether anything changed. Most events change only fields that are not decoded."""
        before = self.objects.get(key), self.unreadable.pop(key, None)
        if isinstance(new, msgspec.ValidationError):
            self.unreadable[key] = str(new)
        elif new is None:
            self.objects.pop(key, None)
        elif new != before[0]:
            self.objects[key] = new
        return before != (self.objects.get(key), self.unreadable.get(key))

    def _set_error(self, error: ApiError | None) -> None:
        before, self.error = self.error, error and error.with_traceback(None)
        if str(error) != str(before):
            self._notify(())

    def _notify(self, keys: Iterable[Key]) -> None:
        for listener in self.listeners:
            listener(keys)


async def _lines(stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """Splits a stream into lines. aiohttp's own iterator has a length limit that objects exceed."""
    rest = b""
    async for chunk in stream.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line
