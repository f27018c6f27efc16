"""Keeps the contents of the Secrets and ConfigMaps that monitors refer to, and of no others."""

import asyncio
import contextlib
import math
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from http import HTTPStatus

from allocator.monitors.generation import Contents, Holder
from steelyard.kubernetes.api import ApiError, Query
from steelyard.kubernetes.clusters import Cluster, Subscription
from steelyard.kubernetes.objects import CONFIG_MAPS, SECRETS, Fields

_REREAD_SECONDS = 60.0
_RETRY_SECONDS = 5.0
# After 5xx replies for this long, as for a Secret that cannot be decrypted, stop waiting for it.
_TIMEOUT_SECONDS = 60.0
_READS_AT_ONCE = 16


class _Secret(Fields, frozen=True):
    data: dict[str, bytes] = {}


class _ConfigMap(Fields, frozen=True):
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


class _Version(Fields, frozen=True):
    resource_version: str


class _Versioned(Fields, frozen=True):
    """All that the watch decodes, so that the data of unrelated Secrets is never kept in memory."""

    metadata: _Version


@dataclass
class _Entry:
    values: Mapping[str, bytes] | None = None
    error: ApiError | None = None
    due: float = 0.0
    is_refused: bool = False
    failing_since: float = math.inf  # the first of an unbroken run of 5xx

    def note_failure(self, error: ApiError, now: float) -> None:
        self.error = error
        if error.is_absent:
            self.values = None
        is_fault = (error.status or 0) >= HTTPStatus.INTERNAL_SERVER_ERROR
        self.failing_since = min(self.failing_since, now) if is_fault else math.inf
        self.is_refused = (
            error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)
            or now - self.failing_since > _TIMEOUT_SECONDS
        )


class Secrets:
    """A cache of Secrets and ConfigMaps. Only `refresh` writes it, on the event loop.

    After a failed read the last contents stay in use, unless the object was deleted.
    """

    def __init__(self, cluster: Cluster, watched: Collection[str], wakeup: asyncio.Event) -> None:
        """A change to a Secret in a `watched` namespace sets `wakeup`. The rest are polled."""
        self._cluster, self._watched, self._wakeup = cluster, watched, wakeup
        self._entries: dict[Holder, _Entry] = {}
        self._watches: dict[str, Subscription[_Versioned]] = {}
        self._stack = contextlib.ExitStack()
        self._read_slots = asyncio.Semaphore(_READS_AT_ONCE)

    def close(self) -> None:
        self._stack.close()

    @property
    def seconds_to_next_read(self) -> float | None:
        now = time.monotonic()
        return min((entry.due - now for entry in self._entries.values()), default=None)

    async def refresh(self, wanted: set[Holder]) -> None:
        self._entries = {holder: self._entries.get(holder) or _Entry() for holder in wanted}
        changed, now = set(self._changed()), time.monotonic()
        async with asyncio.TaskGroup() as reads:
            for holder, entry in self._entries.items():
                self._watch(holder)
                if entry.due <= now or holder in changed:
                    reads.create_task(self._read(holder, entry))

    def contents(self, holder: Holder) -> Contents:
        entry = self._entries[holder]
        if entry.values is not None:
            return entry.values
        is_absent = entry.error and entry.error.is_absent
        return f"there is no {holder}" if is_absent else str(entry.error)

    def is_known(self, holder: Holder) -> bool:
        """Whether it has been read, or the API server has refused it."""
        entry = self._entries[holder]
        return entry.values is not None or entry.is_refused

    def problems(self) -> Iterator[str]:
        for holder, entry in self._entries.items():
            if entry.error and entry.values is not None:
                yield f"{entry.error}; its last contents stay in use"
            elif not self.is_known(holder):
                yield str(entry.error)
        for watch in self._watches.values():
            if watch.error:
                yield f"{watch.error}; a change there can take a minute to be noticed"

    def _watch(self, holder: Holder) -> None:
        namespace = holder.namespace
        if (
            holder.kind == "Secret"
            and namespace in self._watched
            and namespace not in self._watches
        ):
            watch = self._cluster.subscribe(Query(SECRETS, namespace), _Versioned, self._wakeup)
            self._watches[namespace] = self._stack.enter_context(watch)

    def _changed(self) -> Iterator[Holder]:
        for watch in self._watches.values():
            if batch := watch.take():
                for key in (*batch.changed, *batch.deleted):
                    yield Holder("Secret", *key.split("/"))

    async def _read(self, holder: Holder, entry: _Entry) -> None:
        try:
            async with self._read_slots:
                entry.values, entry.error = await self._get(holder), None
            entry.failing_since = math.inf
        except ApiError as error:
            entry.note_failure(error.with_traceback(None), time.monotonic())
        entry.due = time.monotonic() + (_RETRY_SECONDS if entry.error else _REREAD_SECONDS)

    async def _get(self, holder: Holder) -> Mapping[str, bytes]:
        if holder.kind == "Secret":
            return (await self._cluster.get(SECRETS, holder.namespace, holder.name, _Secret)).data
        found = await self._cluster.get(CONFIG_MAPS, holder.namespace, holder.name, _ConfigMap)
        return found.binary_data | {key: text.encode() for key, text in found.data.items()}
