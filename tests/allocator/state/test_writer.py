import asyncio
import contextlib
import threading

import pytest

from allocator.api.watching import Watch
from allocator.placement import events
from allocator.placement.model import Poll
from allocator.state.core import Core
from allocator.state.store import Store
from allocator.state.writer import Writer
from allocator.targets.packing import entry_of
from allocator.targets.target import Target
from lab.simulation import Simulation


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path)) as store:
        yield store


@pytest.fixture
def writer(store):
    with contextlib.closing(Writer(Core(Simulation(1).config, store, 0))) as writer:
        yield writer


async def discover(writer, count):
    targets = [Target(n, "app", entry_of({"__address__": "a:1"})) for n in range(count)]
    await writer.emit(events.TargetsListed("app", targets))
    await writer.flush()


async def test_collectors_and_watchers_see_what_could_not_be_stored(writer, store):
    await discover(writer, 1)
    store.file.db.execute("PRAGMA max_page_count = 1")
    async with contextlib.aclosing(Watch(writer).messages()) as stream:
        await anext(stream)
        await discover(writer, 900)
        assert "disk is full" in writer.store_error
        assert len(writer.published.target_list("app", "c0").entries) == 900
        assert len((await anext(stream)).assignments) == 899


async def test_a_cancelled_reader_loses_no_poll(writer):
    release = threading.Event()
    busy = asyncio.ensure_future(writer.read(lambda *_: release.wait()))
    writer.note_poll(Poll("c0", "app", 0, at=5, period=30))
    reader = asyncio.ensure_future(writer.flush())
    await asyncio.sleep(0)  # lets both queue up
    reader.cancel()
    await asyncio.wait([reader])
    release.set()
    await busy
    assert await writer.read(lambda allocation, _: allocation.table.collectors["c0"].last_poll) == 5
