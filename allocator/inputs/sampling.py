"""Samples targets: new ones before they are placed, and then all of them, slowly.

`Gate` stands between one job's discovery and the writer. `Sampler` does the fetching for all jobs.
"""

import asyncio
import heapq
import itertools
import math
import time
from collections import deque
from collections.abc import Iterable

import structlog
from prometheus_client import Counter

from allocator.config.jobs import Job
from allocator.config.settings import Sampling
from allocator.inputs.sampling_gate import Batch, Findings, Gate
from allocator.sampling import guards, schedule
from allocator.sampling.fetch import Fetcher, Progress
from allocator.sampling.outcomes import Outcome, Result
from allocator.state.writer import Writer
from allocator.targets.target import Target
from steelyard.daemon import clock

# How many fetches may be open at once, of each kind.
_HELD_AT_ONCE = 32
_PENDING_AT_ONCE = 16
_REFRESHES_AT_ONCE = 4

_TICK_SECONDS = 0.25  # the last two kinds start only on a tick, which bounds their rate
_EMIT_SECONDS = 1.0
_SURVEY_SECONDS = 15.0
_MOST_DUE = int(_REFRESHES_AT_ONCE * _SURVEY_SECONDS / _TICK_SECONDS)

log = structlog.get_logger()


def fetch_counter() -> Counter:
    name = "steelyard_allocator_sampling_fetches"
    counter = Counter(name, "Attempts to sample a target.", ["outcome"], registry=None)
    for outcome in Outcome:
        counter.labels(outcome)
    return counter


class Sampler:
    """It lasts for one `Sampling`. Await `read_state` before giving out any gate."""

    def __init__(
        self, settings: Sampling, writer: Writer, placing: asyncio.Event, fetches: Counter
    ) -> None:
        """`placing` is set after the first placement."""
        self.settings = settings
        self.known = schedule.Survey()
        self.attempted = asyncio.Event()
        self.attempted.set()  # the first placement waits for the gates, through their jobs
        self.problems: list[str] = []
        self._writer, self._placing, self._fetches = writer, placing, fetches
        self._fetcher = Fetcher(settings)
        self._gates: dict[str, Gate] = {}
        self._findings = Findings()  # of targets that have been emitted

        # A heap, by the round of each batch's next target, and then by how many it has had.
        self._batches: list[tuple[int, int, int, Batch]] = []
        self._has_batches = asyncio.Event()
        self._tie_breaks = itertools.count()
        self._pending: deque[Target] = deque()

    def gate(self, job: Job, *, relabels: bool) -> Gate:
        refusal = guards.job_refusal(job, relabels=relabels)
        self._gates[job.job_name] = Gate(job, refusal, self, self._writer.emit)
        return self._gates[job.job_name]

    def close_gate(self, job: str) -> None:
        self._gates.pop(job).close()

    async def read_state(self) -> None:
        """Reading the allocation also places, so `run` does not until the first placement."""
        tried = {name: gate.tried for name, gate in self._gates.items() if not gate.refusal}
        self.known = await self._writer.read(
            lambda allocation, now: schedule.survey(allocation, tried, now, _MOST_DUE)
        )

    def sample_now(self, batch: Batch) -> None:
        self._queue(batch, 0)
        self._has_batches.set()

    def sample_soon(self, targets: Iterable[Target]) -> None:
        """Ahead of earlier ones, so that one huge job does not keep the rest waiting."""
        self._pending.extendleft(reversed(list(targets)))

    def count_refused(self, targets: int) -> None:
        self._fetches.labels(Outcome.REFUSED).inc(targets)

    async def run(self) -> None:
        async with self._fetcher, asyncio.TaskGroup() as group:
            for _ in range(_HELD_AT_ONCE):
                group.create_task(self._sample_held())
            await self._placing.wait()
            group.create_task(self._sample_placed(group))
            surveyed_at = -math.inf
            while True:
                await asyncio.sleep(_EMIT_SECONDS)
                findings, self._findings = self._findings, Findings()
                if events := findings.events():
                    await self._writer.emit(*events)
                if time.monotonic() - surveyed_at >= _SURVEY_SECONDS:
                    await self.read_state()
                    surveyed_at = time.monotonic()

    def _queue(self, batch: Batch, turns: int) -> None:
        if batch.waiting:
            entry = batch.waiting[0][0], turns, next(self._tie_breaks), batch
            heapq.heappush(self._batches, entry)

    async def _sample_held(self) -> None:
        while True:
            while not self._batches:
                self._has_batches.clear()
                await self._has_batches.wait()
            _, turns, _, batch = heapq.heappop(self._batches)
            if not batch.waiting:  # its deadline has passed
                continue
            target, progress = batch.start_next()
            self._queue(batch, turns + 1)
            result = await self._fetch(target, progress)
            if result:
                findings = self._findings if batch.is_released else batch.findings
                findings.add(target, result, self.known)
            batch.finish(target)
            await asyncio.sleep(0)  # a refusal awaits nothing

    async def _sample_placed(self, group: asyncio.TaskGroup) -> None:
        pending: set[asyncio.Task[None]] = set()
        refreshing: set[asyncio.Task[None]] = set()
        allowance = 0.0

        def start(target: Target, among: set[asyncio.Task[None]]) -> None:
            among.add(task := group.create_task(self._sample(target)))
            task.add_done_callback(among.discard)

        while True:
            await asyncio.sleep(_TICK_SECONDS)
            known = self.known
            while self._pending and len(pending) < _PENDING_AT_ONCE:
                target = self._pending.popleft()
                if self._gate_of(target) and not known.sizes.get(target.id):
                    start(target, pending)
            rate = known.refreshes_per_second
            allowance = schedule.refill(allowance, rate, _TICK_SECONDS, _REFRESHES_AT_ONCE)
            while known.due and allowance >= 1 and len(refreshing) < _REFRESHES_AT_ONCE:
                target = known.due.pop()
                if (gate := self._gate_of(target)) and schedule.is_due(
                    target, gate.tried.get(target.id, 0.0), clock.now()
                ):
                    allowance -= 1
                    start(target, refreshing)

    async def _sample(self, target: Target) -> None:
        if result := await self._fetch(target, Progress()):
            self._findings.add(target, result, self.known)

    def _gate_of(self, target: Target) -> Gate | None:
        """None unless its job, as now configured, still has it and may be sampled."""
        gate = self._gates.get(target.job)
        return gate if gate and not gate.refusal and gate.has(target.id) else None

    async def _fetch(self, target: Target, progress: Progress) -> Result | None:
        if not (gate := self._gate_of(target)):
            return None
        gate.tried[target.id] = clock.now()
        try:
            result = await self._fetcher.fetch(gate.job, target.labels, progress)
        except Exception as error:  # no reply of a target's may stop the allocator
            log.exception("sampling broke", job=target.job)
            result = Result(Outcome.BAD_REPLY, error=f"{type(error).__name__}; see the log")
        self._fetches.labels(result.outcome).inc()
        return result
