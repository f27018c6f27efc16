"""The one thread that may touch the allocation.

Placing or storing 100,000 targets takes seconds. The event loop meanwhile goes on answering
polls and probes from `published`, which only ever holds what has been stored, and copied to any
followers.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import structlog

from allocator.config.settings import ConfigFile
from allocator.placement.allocation import Allocation
from allocator.placement.model import Poll
from allocator.placement.table import AssignmentTable
from allocator.state.leadership import Leadership
from allocator.state.publishing import Published, Revision, commit
from allocator.state.shadow import Shadow
from allocator.state.store import StateError, Store
from steelyard.daemon import waiting

_TICK_SECONDS = 0.25

T = TypeVar("T")
Task = Callable[[Allocation, float], T]  # gets the allocation and the time

log = structlog.get_logger()


class Writer:
    def __init__(
        self, config: ConfigFile, store: Store | None, leadership: Leadership | None = None
    ) -> None:
        """Raises StateError."""
        self._store = store
        self.leadership = leadership or Leadership()
        kind = Shadow if self.leadership.is_elected else Allocation
        self._allocation = kind(config, store.load() if store else AssignmentTable(), time.time())
        self._unserved: deque[tuple[Revision, asyncio.Event]] = deque()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="writer")
        self._polls: dict[tuple[str, str], Poll] = {}
        self._changed = asyncio.Event()
        self.published = Published(commit(self._allocation, store, time.time()))
        self.subscribers: list[Callable[[Revision], None]] = []
        self.store_error: str | None = None
        self.last_unlisted_poll: Poll | None = None

    @property
    def _is_following(self) -> bool:
        return isinstance(self._allocation, Shadow)

    async def run(self) -> None:
        while True:
            self._changed.clear()
            await self.read(_nothing)
            self.serve_shared()
            await waiting.set_or_after(_TICK_SECONDS, self._changed)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def note_poll(self, poll: Poll) -> None:
        if poll.collector in self.published.latest.summary.collectors:
            self._polls[poll.collector, poll.job] = poll
        else:  # anyone can make up names, so they share one place
            self._polls["", ""] = self.last_unlisted_poll = poll

    def take_polls(self) -> Collection[Poll]:
        polls, self._polls = self._polls, {}
        return polls.values()

    async def set_following(self, following: bool) -> None:
        """A follower's allocation only mirrors the leader's, and its polls wait to be taken."""

        def switch(allocation: Allocation, now: float) -> None:
            if isinstance(allocation, Shadow):
                self._allocation = allocation if following else allocation.promoted(now)
            elif following:
                self._allocation = Shadow.of(allocation, now)

        await asyncio.shield(self._in_thread(switch))

    async def withhold_lists(self) -> None:
        """They may be out of date. As after a restart, each waits for its job's discovery."""

        def forget(allocation: Allocation, _now: float) -> None:
            allocation.known_jobs, allocation.fleet_is_known = set(), False

        await self.change(forget)
        # Not left to a commit, which a full disk would refuse.
        latest = self.published.latest
        self.published.latest = replace(latest, known_jobs=frozenset(), fleet_is_known=False)

    async def change(self, task: Task[T]) -> T:
        """Run a task that changes the allocation. A burst of them is settled together."""
        try:
            return await self._in_thread(task)
        finally:
            self._changed.set()

    async def read(self, task: Task[T]) -> T:
        """Run a task on the settled allocation."""
        polls = () if self._is_following else self.take_polls()
        loop = asyncio.get_running_loop()

        def commit_then_read(allocation: Allocation, now: float) -> T:
            allocation.note_polls(polls)
            if self._is_following or not self.leadership.why_not_placing():
                changes = allocation.table.changes
                try:
                    revision = commit(allocation, self._store, now)
                    self.leadership.share(changes)
                    # Not through the result, which is lost if the caller is cancelled.
                    loop.call_soon_threadsafe(self._publish, revision)
                except StateError as error:
                    loop.call_soon_threadsafe(self._report, str(error))
            return task(allocation, now)

        # Shielded, or a cancelled caller would take the polls with it.
        return await asyncio.shield(self._in_thread(commit_then_read))

    async def flush(self) -> None:
        """Settle, store and publish. Check `store_error` afterwards."""
        await self.read(_nothing)
        await self.served()

    async def served(self) -> None:
        """Wait for what is stored to be served. A follower may be serving it already."""
        if self._unserved:
            await self._unserved[-1][1].wait()

    def serve_shared(self) -> None:
        """Serve what the followers have confirmed."""
        while self._unserved and self.leadership.is_shared(self._unserved[0][0].number):
            revision, served = self._unserved.popleft()
            if not self._is_following:
                _log_changes(self.published.latest, revision)
            self.published.apply(revision)
            served.set()

    def _in_thread(self, task: Task[T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(
            self._thread, lambda: task(self._allocation, time.time())
        )

    def _publish(self, revision: Revision) -> None:
        if self.store_error:
            log.info("the state is being stored again")
        self.store_error = None
        for subscriber in self.subscribers:
            subscriber(revision)
        self._unserved.append((revision, asyncio.Event()))
        self.serve_shared()

    def _report(self, problem: str) -> None:
        if problem != self.store_error:
            log.error("cannot store changes; collectors keep their last lists", error=problem)
        self.store_error = problem


def _nothing(_allocation: Allocation, _now: float) -> None:
    pass


def _log_changes(last: Revision, revision: Revision) -> None:
    before, after = last.summary, revision.summary
    for name, collector in after.collectors.items():
        if name in before.collectors and collector.state != before.collectors[name].state:
            report = log.warning if collector.state in ("lost", "quarantine") else log.info
            report("collector changed state", collector=name, state=collector.state)
    for reason, count in after.moves.items():
        if moved := count - before.moves.get(reason, 0):
            log.info("targets moved", reason=reason.value, targets=moved)
    if after.unassigned and not before.unassigned:
        log.warning("targets are unassigned", targets=after.unassigned)
    if after.invalid_annotations > before.invalid_annotations:
        log.warning(
            "weight annotations must be integers from 1 to 100; others count as absent",
            targets=after.invalid_annotations,
            see="steelyard targets --only invalid-annotation",
        )
