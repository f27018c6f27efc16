"""Holds a job's new targets back from placement until they are sampled, or a deadline passes."""

import asyncio
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from allocator.config.jobs import Job
from allocator.config.settings import Sampling
from allocator.placement.events import Emit, Event, TargetsChanged, TargetsListed, TargetsSampled
from allocator.sampling import schedule
from allocator.sampling.fetch import Progress
from allocator.sampling.outcomes import Outcome, Result, size_to_report
from allocator.targets.target import Target
from steelyard.daemon import waiting

# A pod is discovered before it listens. Its labels change when it is ready, which earns a retry.
_RETRIES_ON_CHANGE = 3


@dataclass
class Findings:
    """Results that have yet to be emitted."""

    sizes: dict[int, int] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)

    def add(self, target: Target, result: Result, known: schedule.Survey) -> None:
        if size := size_to_report(result, known.assumed_size(target)):
            self.sizes[target.id] = size
            self.errors.pop(target.id, None)
            known.note_size(target, size)
        else:
            self.errors[target.id] = result.error

    def events(self) -> list[Event]:
        return [TargetsSampled(self.sizes, self.errors)] if self.sizes or self.errors else []


class Batch:
    """The targets of one event that are held back."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self.targets = targets
        self.waiting = deque(schedule.spread(targets))
        self.findings = Findings()
        self.is_released = False
        self.done = asyncio.Event()
        self._open: dict[Target, Progress] = {}

    def start_next(self) -> tuple[Target, Progress]:
        _, target = self.waiting.popleft()
        self._open[target] = Progress()
        return target, self._open[target]

    def finish(self, target: Target) -> None:
        del self._open[target]
        if not (self.waiting or self._open):
            self.done.set()

    def release(self, known: schedule.Survey) -> list[Target]:
        """Returns those not yet begun. A reply that is still coming counts as far as it has got."""
        self.is_released = True
        for target, progress in self._open.items():
            so_far = Result(Outcome.PARTIAL, progress.samples)
            if size := size_to_report(so_far, known.assumed_size(target)):
                self.findings.sizes[target.id] = size
        missed = [target for _, target in self.waiting]
        self.waiting.clear()
        return missed


class SampleQueue(Protocol):
    """What a gate needs of `sampling.Sampler`."""

    settings: Sampling
    known: schedule.Survey

    def sample_now(self, batch: Batch) -> None: ...
    def sample_soon(self, targets: Iterable[Target]) -> None: ...
    def count_refused(self, targets: int) -> None: ...


class Gate:
    """Give `emit` to the job's discovery, and run `run` beside it.

    A job's first listing waits whole, since it must be complete. After that only new targets wait,
    and discovery goes on meanwhile.
    """

    def __init__(self, job: Job, refusal: str | None, sampler: SampleQueue, emit: Emit) -> None:
        self.job, self.refusal = job, refusal
        self.tried: dict[int, float] = {}  # when each target was last fetched
        self._sampler, self._emit = sampler, emit
        self._emitted: dict[int, Target] = {}
        self._held: dict[int, Target] = {}
        self._retries: Counter[int] = Counter()
        self._batches: asyncio.Queue[tuple[Batch, float]] = asyncio.Queue()
        self._is_closed = False

    def has(self, target_id: int) -> bool:
        return target_id in self._emitted or target_id in self._held

    def close(self) -> None:
        """At once, so that no late event brings back the targets of a job that was removed."""
        self._is_closed = True

    async def emit(self, *events: Event) -> None:
        for event in events:
            assert isinstance(event, TargetsListed | TargetsChanged)
            if self.refusal:
                await self._refuse(event, self.refusal)
            elif isinstance(event, TargetsListed):
                await self._list(event)
            else:
                await self._change(event)

    async def run(self) -> None:
        """Emits the targets that `_change` held back."""
        while True:
            batch, deadline = await self._batches.get()
            await waiting.set_or_after(deadline - asyncio.get_running_loop().time(), batch.done)
            released = self._release(batch)
            await self._pass(TargetsChanged(released), *batch.findings.events())

    async def _refuse(self, event: TargetsListed | TargetsChanged, why: str) -> None:
        targets = event.targets if isinstance(event, TargetsListed) else event.changed
        self._sampler.count_refused(len(targets))
        await self._pass(event, *Findings(errors={target.id: why for target in targets}).events())

    async def _list(self, event: TargetsListed) -> None:
        known = self._sampler.known
        blind = list(filter(known.is_blind, event.targets))
        placed = [target for target in blind if target.id in known.sizes]
        sampled: list[Event] = []
        if new := [target for target in blind if target.id not in known.sizes]:
            batch = self._hold(new)
            await waiting.set_or_after(self._sampler.settings.placement_wait, batch.done)
            self._release(batch)
            sampled = batch.findings.events()
        self._emitted = {target.id: target for target in event.targets}
        self._sampler.sample_soon(placed)
        await self._pass(event, *sampled)

    async def _change(self, event: TargetsChanged) -> None:
        gone = self._forget(event.removed)
        # A target that only has other labels is not held, or its scrapes would have a gap.
        vacated = set(map(_address, gone)) if event.changed else set()
        passing, new, soon = [], [], []
        for target in event.changed:
            is_blind = self._sampler.known.is_blind(target)
            if target.id in self._held:
                self._held[target.id] = target
            elif is_blind and not (
                self.has(target.id) or (vacated and _address(target) in vacated)
            ):
                new.append(target)
            else:
                passing.append(target)
                self._emitted[target.id] = target
                if is_blind and self._retries[target.id] < _RETRIES_ON_CHANGE:
                    self._retries[target.id] += 1
                    soon.append(target)
        self._sampler.sample_soon(soon)
        if new:
            deadline = asyncio.get_running_loop().time() + self._sampler.settings.placement_wait
            self._batches.put_nowait((self._hold(new), deadline))
        if passing or gone:
            await self._pass(TargetsChanged(passing, [target.id for target in gone]))

    def _forget(self, removed: Iterable[int]) -> list[Target]:
        """Returns those that the writer has been told of."""
        gone = []
        for target_id in removed:
            for each in self._held, self.tried, self._retries:
                each.pop(target_id, None)
            if target := self._emitted.pop(target_id, None):
                gone.append(target)
        return gone

    def _hold(self, targets: Sequence[Target]) -> Batch:
        self._held.update((target.id, target) for target in targets)
        self._sampler.sample_now(batch := Batch(targets))
        return batch

    def _release(self, batch: Batch) -> list[Target]:
        """Returns its targets that are still there, with their latest labels."""
        self._sampler.sample_soon(batch.release(self._sampler.known))
        released = [self._held.pop(t.id) for t in batch.targets if t.id in self._held]
        self._emitted.update((target.id, target) for target in released)
        return released

    async def _pass(self, *events: Event) -> None:
        if not self._is_closed:
            await self._emit(*events)


def _address(target: Target) -> str:
    return target.labels["__address__"]
