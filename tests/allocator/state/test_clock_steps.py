"""The system's clock is set while the allocator runs."""

import contextlib
import json
import time

import pytest

from allocator.api import messages, report_intake
from allocator.placement import events
from allocator.placement.model import Poll
from allocator.replication import wire
from allocator.reports.decoding import Compression, Format, Report
from allocator.state.core import Core
from allocator.state.store import Store
from allocator.state.writer import Writer
from lab.simulation import Simulation
from steelyard.daemon import clock

OVERLAP = 25  # 10 s to apply a list, and one scrape interval

pytestmark = pytest.mark.parametrize("step", [3600, -3600])


@pytest.fixture
def ahead(monkeypatch):
    """How many seconds to add to each of the clocks that `clock` reads."""

    class Clocks:
        wall = passed = 0

        def time(self):
            return time.time() + self.wall + self.passed

        def monotonic(self):
            return time.monotonic() + self.passed

    monkeypatch.setattr(clock, "_step", clock.step())
    monkeypatch.setattr(clock, "time", clocks := Clocks())
    return clocks


@contextlib.contextmanager
def running(folder):
    with contextlib.closing(Store(folder)) as store:
        core = Core(Simulation(2).config, store, clock.now())
        with contextlib.closing(Writer(core)) as writer:
            yield writer


async def begin_drain(writer):
    discovered = Simulation(2)
    discovered.discover(["t0", "t1"])
    targets = [each.target for each in discovered.table.assignments.values()]
    await writer.emit(events.TargetsListed("app", targets))
    await poll(writer, "c0", "c1")
    await writer.emit(events.DrainRequested("c0"))
    await poll(writer, "c1")


async def poll(writer, *names):
    await writer.flush()
    for name in names:
        writer.note_poll(Poll(name, "app", writer.published.latest.number, clock.now(), 30))
    await writer.flush()


async def check_that_the_overlap_has_its_length(writer, ahead):
    for ahead.passed, handoffs in (OVERLAP - 10, 1), (OVERLAP + 1, 0):
        await writer.flush()
        assert writer.published.latest.summary.moving == handoffs


async def test_an_overlap_keeps_its_length(tmp_path, ahead, step):
    with running(tmp_path) as writer:
        await begin_drain(writer)
        ahead.wall = step
        await check_that_the_overlap_has_its_length(writer, ahead)


async def test_it_does_across_a_restart_too(tmp_path, ahead, step, monkeypatch):
    with running(tmp_path) as writer:
        await begin_drain(writer)
        ahead.wall = step
        await writer.flush()
    monkeypatch.setattr(clock, "_origin", ahead.time() - ahead.monotonic())
    with running(tmp_path) as writer:
        await check_that_the_overlap_has_its_length(writer, ahead)


async def test_times_leave_as_wall_times_and_come_back_as_they_were(tmp_path, ahead, step):
    with running(tmp_path) as writer:
        await begin_drain(writer)
        ahead.wall = step
        allocation = await writer.read(lambda allocation, _now: allocation)
    [moved] = allocation.table.handoffs
    [message] = wire.capture(allocation, None).messages()
    shown = messages.assignment_message(moved).since_time.seconds
    sent = *(t.since for t in message.targets), *(c.last_poll for c in message.begin.collectors)
    assert [shown, *sent] == pytest.approx([ahead.time()] * 5, abs=60)

    follower = Core(allocation.config, None, clock.now(), leads=False)
    for event in wire.Reader().events(message):
        follower.apply(event, clock.now())
    table = follower.allocation.table
    [copy], [batch] = table.handoffs, table.history.newest_batches()
    assert [copy.handoff.ends_at, batch.at] == pytest.approx(
        [moved.handoff.ends_at, moved.since], abs=0.001
    )


def test_a_report_from_a_collector_whose_clock_was_set_too_is_timely(ahead, step):
    ahead.wall = step
    point = {"timeUnixNano": str(int(ahead.time() * 1e9)), "asDouble": 1}
    memory = {"name": "otelcol_process_memory_rss", "gauge": {"dataPoints": [point]}}
    scope = {"scope": {"name": "go.opentelemetry.io/collector/service"}, "metrics": [memory]}
    body = json.dumps({"resourceMetrics": [{"scopeMetrics": [scope]}]}).encode()
    event = report_intake._decode(Report("c0", Format("OTLP JSON"), Compression("identity"), body))
    assert event.own.at == pytest.approx(clock.now(), abs=60)
