"""Runs the core on a thread of its own.

Placing or storing 100,000 targets takes seconds. The event loop meanwhile goes on answering
polls and probes from `published`, which holds only what has been stored, while the disk allows,
and copied to any followers.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import structlog

from allocator.placement.allocation import Allocation
from allocator.placement.events import CollectorsPolled, ScrapesReported
from allocator.placement.model import LossCause, Poll
from allocator.placement.snapshot import Snapshot
from allocator.state.core import Core, CoreEvent, ListsOutdated
from allocator.state.leadership import Leadership
from allocator.state.publishing import Published, Revision
from allocator.targets import shown
from steelyard.daemon import clock, waiting

_TICK_SECONDS = 0.25

T = TypeVar("T")
Query = Callable[[Allocation, float], T]  # gets the allocation and the time, and changes nothing

log = structlog.get_logger()


class Writer:
    """Call it from the event loop. Its thread takes events and queries in the order of the calls.

    Until `close`, nothing else may use the core.
    """

    def __init__(self, core: Core, leadership: Leadership | None = None) -> None:
        self._core = core
        self.leadership = leadership or Leadership()
        self._unserved: deque[tuple[Revision, asyncio.Event]] = deque()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="writer")
        self._polls: dict[tuple[str, str], Poll] = {}
        self._changed = asyncio.Event()
        self.published = Published(core.commit(clock.now()))
        self.subscribers: list[Callable[[Revision], None]] = []
        self.last_unlisted_poll: Poll | None = None

    @property
    def store_error(self) -> str | None:
        return self._core.store_error

    @property
    def has_state(self) -> bool:
        return self._core.has_state

    async def run(self) -> None:
        """Commits after each burst of events, and on a timer for what only time changes."""
        while True:
            self._changed.clear()
            await self.read(_nothing)
            self.serve_replicated()
            await waiting.set_or_after(_TICK_SECONDS, self._changed)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def emit(self, *events: CoreEvent) -> None:
        """Applies these with no commit between them. Raises Refused."""

        def apply(now: float) -> None:
            for event in events:
                self._core.apply(event, now)

        try:
            await self._in_thread(apply)
        finally:
            # Reports come many times a second, and can wait for the next tick.
            if not (events and all(isinstance(event, ScrapesReported) for event in events)):
                self._changed.set()

    def note_poll(self, poll: Poll) -> None:
        """Polls are too frequent to emit one by one, so the latest wait for the next commit."""
        if poll.collector in self.published.latest.summary.collectors:
            self._polls[poll.collector, poll.job] = poll
        else:  # one key for all unknown names, or a caller could fill our memory with them
            self._polls["", ""] = self.last_unlisted_poll = poll

    def take_polls(self) -> Collection[Poll]:
        polls, self._polls = self._polls, {}
        return polls.values()

    async def withhold_lists(self) -> None:
        """Stops serving each job's lists until it has been discovered again."""
        await self.emit(ListsOutdated())
        # At once, because the next commit waits for discovery.
        latest = self.published.latest
        self.published.latest = replace(latest, known_jobs=frozenset(), fleet_is_known=False)

    async def read(self, query: Query[T]) -> T:
        """Commits, and then runs a query in the writer's thread."""
        # A follower's polls are taken by its link to the leader.
        polled = CollectorsPolled(self.take_polls() if self._core.leads else ())
        loop, core = asyncio.get_running_loop(), self._core

        def commit_then_query(now: float) -> T:
            core.apply(polled, now)
            if not (core.leads and self.leadership.why_not_placing()):
                revision = core.commit(now)
                self.leadership.replicate(revision.changes)
                # Not through the result, which is lost if the caller is cancelled.
                loop.call_soon_threadsafe(self._publish, revision)
            return query(core.allocation, now)

        # Shielded, or cancelling the caller would lose the polls.
        return await asyncio.shield(self._in_thread(commit_then_query))

    async def snapshot(self) -> Snapshot:
        """Raises Refused."""
        return await self.read(lambda _allocation, now: self._core.snapshot(now))

    async def flush(self) -> None:
        """Commits, and waits for the result to be served."""
        await self.read(_nothing)
        await self.served()

    async def served(self) -> None:
        """Waits until all that is committed is served here too. A follower may be ahead of us."""
        if self._unserved:
            await self._unserved[-1][1].wait()

    def serve_replicated(self) -> None:
        """Serves the revisions that the followers have confirmed."""
        while self._unserved and self.leadership.is_replicated(self._unserved[0][0].number):
            revision, served = self._unserved.popleft()
            if self._core.leads:
                _log_changes(self.published.latest, revision)
            self.published.apply(revision)
            served.set()

    def _in_thread(self, work: Callable[[float], T]) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._thread, lambda: work(clock.now()))

    def _publish(self, revision: Revision) -> None:
        for subscriber in self.subscribers:
            subscriber(revision)
        self._unserved.append((revision, asyncio.Event()))
        self.serve_replicated()


def _nothing(_allocation: Allocation, _now: float) -> None:
    pass


def _log_changes(last: Revision, revision: Revision) -> None:
    before, after = last.summary, revision.summary
    for loss in revision.new_losses:
        suspect = loss.suspect and f"{loss.suspect.job} {shown.instance(loss.suspect)}"
        report = log.info if loss.cause is LossCause.REMOVED else log.warning
        report("collector stopped", collector=loss.collector, cause=loss.cause, suspect=suspect)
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
