"""Takes records from the event loop without waiting, and stores them in batches."""

import asyncio
import functools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import structlog

from metricsd import limits
from metricsd.records.archive import Archive
from metricsd.records.store import Retention, Row
from steelyard.daemon import waiting
from steelyard.v1 import metricsd_pb2 as pb

_BATCH_SECONDS = 0.5
_RETRY_SECONDS = 2.0
_IDLE_SECONDS = 30.0
_LAST_WRITE_SECONDS = 2.0

DropCause = Literal["backlog", "size", "caller"]
_DROPS: dict[DropCause, str] = {
    "backlog": "the disk is not keeping up",
    "size": f"they were over the limit of {limits.RECORD_BYTES // 2**20} MiB each",
    "caller": "a scheduler could not deliver them",
}

log = structlog.get_logger()


class Recorder:
    """It belongs to the event loop, and has one thread for its `Archive`."""

    def __init__(self, folder: Path | None, retention: Retention) -> None:
        """A `max_age` of 0 turns recording off."""
        self.is_on = retention.max_age > 0
        self.recorded = 0
        self.dropped: Counter[DropCause] = Counter()
        self.store_problems: list[str] = []
        self._folder, self._retention = folder, retention
        self._dropped_at: dict[DropCause, float] = {}
        self._pending: list[Row] = []
        self._pending_bytes = 0
        self._has_pending = asyncio.Event()
        self._writing = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="records")

    @property
    def problems(self) -> list[str]:
        now = time.monotonic()
        return self.store_problems + [
            f"records of decisions were dropped, {self.dropped[cause]:,} in all: {_DROPS[cause]}"
            for cause, last in self._dropped_at.items()
            if now - last < limits.PROBLEM_SECONDS
        ]

    def add(self, record: pb.DecisionRecord) -> None:
        if not self.is_on:
            return
        row = Row.of(record)
        if len(row.record) > limits.RECORD_BYTES:
            self.count_dropped("size")
        elif self._pending_bytes > limits.RECORD_BYTES_WAITING:
            self.count_dropped("backlog")
        else:
            self._pending.append(row)
            self._pending_bytes += len(row.record)
            self.recorded += 1
            self._has_pending.set()

    def count_dropped(self, cause: DropCause, count: int = 1) -> None:
        if count and self.is_on:
            self.dropped[cause] += count
            self._dropped_at[cause] = time.monotonic()

    async def search(self, wanted: pb.ListDecisionsRequest) -> pb.ListDecisionsResponse:
        """Finds every record that was added before the call."""
        if not self.is_on:
            return pb.ListDecisionsResponse(problems=["--decisions-max-age is 0, so none are kept"])
        await self._write()
        work = self._thread.submit(lambda: self._archive.search(wanted))
        reply = await asyncio.wrap_future(work)
        reply.problems.extend(self.problems)
        return reply

    async def run(self) -> None:
        if not self.is_on:
            return
        try:
            while True:
                await self._write()
                pause = _RETRY_SECONDS if self.store_problems else _IDLE_SECONDS
                await waiting.set_or_after(pause, self._has_pending)
                await asyncio.sleep(_BATCH_SECONDS)
        finally:
            await asyncio.wait([asyncio.create_task(self._close())], timeout=_LAST_WRITE_SECONDS)

    async def _close(self) -> None:
        await self._write()
        await asyncio.wrap_future(self._thread.submit(lambda: self._archive.close()))

    async def _write(self) -> None:
        # One batch at a time, so that a stalled disk leaves the rest in the bounded queue.
        async with self._writing:
            rows, self._pending, self._pending_bytes = self._pending, [], 0
            self._has_pending.clear()
            work = asyncio.wrap_future(self._thread.submit(self._store, rows))
            # A caller that gives up must not take the batch with it.
            problems = await asyncio.shield(work)
        for problem in set(problems) - set(self.store_problems):
            log.error("records of decisions are at risk", problem=problem)
        if self.store_problems and not problems:
            log.info("records of decisions are stored again")
        self.store_problems = problems

    def _store(self, rows: list[Row]) -> list[str]:
        try:
            self._archive.add(rows, time.time())
        except Exception as error:  # It would end the daemon, and with it every ranking.
            return [f"records of decisions cannot be kept: {error!r}"]
        return self._archive.problems()

    @functools.cached_property
    def _archive(self) -> Archive:
        """Made on first use, because SQLite's connections stay in the thread that opens them."""
        return Archive(self._folder, self._retention)
