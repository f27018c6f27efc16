"""What waits for a sample, and what does not. The test plays the sampler, so nothing is fetched."""

import asyncio

import pytest

from allocator.config.jobs import Job
from allocator.config.settings import Sampling
from allocator.inputs.sampling_gate import Batch, Gate
from allocator.placement.events import TargetsChanged, TargetsListed, TargetsSampled
from allocator.sampling.counting import SampleCounter
from allocator.sampling.outcomes import Outcome, Result
from allocator.sampling.schedule import Survey
from allocator.targets.packing import entry_of, pack
from allocator.targets.target import Target

ENTRY = entry_of({"__address__": "a:1"})


def target(number, workload="", port=None, entry=ENTRY):
    labels = pack({"__address__": f"127.0.0.1:{port or number}"})
    return Target(number, "app", entry, labels, workload=workload)


class Rig:
    def __init__(self):
        self.settings, self.known = Sampling(placement_wait="1h"), Survey()
        self.batches, self.calls, self.soon = asyncio.Queue(), asyncio.Queue(), []
        self.sample_now, self.sample_soon = self.batches.put_nowait, self.soon.extend
        self.gate = Gate(Job(job_name="app"), None, self, self.emit)

    async def emit(self, *events):
        self.calls.put_nowait(events)

    async def sample_batch(self, size):
        batch = await self.batches.get()
        while batch.waiting:
            each, _ = batch.start_next()
            batch.findings.add(each, Result(Outcome.COUNTED, size), self.known)
            batch.finish(each)

    async def begin_with(self, *targets):
        for each in targets:
            self.known.note_size(each, 5)
        await self.gate.emit(TargetsListed("app", targets))
        await self.calls.get()


@pytest.fixture
async def rig():
    rig = Rig()
    running = asyncio.create_task(rig.gate.run())
    yield rig
    running.cancel()


async def test_a_listing_is_emitted_together_with_its_sizes(rig):
    listing = TargetsListed("app", [target(1)])
    await asyncio.gather(rig.gate.emit(listing), rig.sample_batch(7))
    assert await rig.calls.get() == (listing, TargetsSampled({1: 7}, {}))


async def test_a_target_that_is_placed_already_does_not_hold_up_a_listing(rig):
    rig.known.note_size(target(1), 0)
    await rig.gate.emit(TargetsListed("app", [target(1)]))
    assert rig.soon == [target(1)]


async def test_those_that_miss_the_deadline_are_emitted_and_owed(rig):
    rig.settings = Sampling(placement_wait="0s")
    await rig.begin_with()
    await rig.gate.emit(TargetsChanged([target(1)]))
    assert await rig.calls.get() == (TargetsChanged([target(1)]),)
    assert rig.soon == [target(1)]


async def test_removals_and_siblings_do_not_wait(rig):
    await rig.begin_with(target(1, "web"))
    await rig.gate.emit(TargetsChanged([target(2, "web"), target(3, "db")], [1]))
    assert rig.calls.get_nowait() == (TargetsChanged([target(2, "web")], [1]),)
    assert not rig.soon
    await rig.sample_batch(7)
    assert await rig.calls.get() == (TargetsChanged([target(3, "db")]), TargetsSampled({3: 7}, {}))


async def test_an_address_that_gets_other_labels_has_no_gap(rig):
    await rig.begin_with(target(1))
    await rig.gate.emit(change := TargetsChanged([target(2, port=1)], [1]))
    assert rig.calls.get_nowait() == (change,)
    assert rig.soon == [target(2, port=1)]


async def test_a_target_may_change_or_go_while_it_is_held(rig):
    await rig.begin_with()
    await rig.gate.emit(TargetsChanged([target(1), target(2)]))
    await rig.gate.emit(
        TargetsChanged([changed := target(1, entry=entry_of({"__address__": "b:1"}))], [2])
    )
    assert not rig.gate.has(2)
    await rig.sample_batch(7)
    assert (await rig.calls.get())[0] == TargetsChanged([changed])


async def test_labels_that_flap_earn_only_a_few_retries(rig):
    rig.known.note_size(target(1), 0)
    await rig.gate.emit(TargetsListed("app", [target(1)]))
    for _ in range(10):
        await rig.gate.emit(TargetsChanged([target(1)]))
    assert len(rig.soon) == 1 + 3


async def test_a_closed_gate_emits_nothing(rig):
    rig.gate.close()
    await asyncio.gather(rig.gate.emit(TargetsListed("app", [target(1)])), rig.sample_batch(7))
    assert rig.calls.empty()


def test_a_giant_that_is_still_being_read_at_the_deadline_has_a_size():
    batch = Batch([target(1), target(2)])
    _, progress = batch.start_next()
    progress.counter = SampleCounter(content_length=40_000)
    list(progress.counter.feed(b"a 1\n" * 1000))
    assert batch.release(Survey()) == [target(2)]
    assert batch.findings.sizes == {1: 10_000}
