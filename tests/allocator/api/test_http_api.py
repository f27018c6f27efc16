import asyncio
import contextlib
import gc

import aiohttp
import pytest
from aiohttp import test_utils, web

from allocator.api.http_api import CollectorApi
from allocator.placement import events
from allocator.state.core import Core
from allocator.state.publishing import ENTRIES_PER_PIECE
from allocator.state.writer import Writer
from allocator.targets.packing import entry_of
from allocator.targets.target import Target
from lab.simulation import Simulation


async def test_polls_leave_nothing_behind_whatever_names_they_use():
    with contextlib.closing(Writer(Core(Simulation(10).config, None, 0))) as writer:
        targets = [Target(n, "app", entry_of({"__address__": "a:1"})) for n in range(100)]
        await writer.emit(events.TargetsListed("app", targets))
        await writer.flush()
        api, app = CollectorApi(writer), web.Application()
        app.add_routes(api.routes())

        async def poll(number, rounds):
            for n in rounds:
                for job, name in ("app", f"c{number}"), (n, f"c{number}"), ("app", f"x{n}"):
                    async with client.get(f"/jobs/{job}/targets?collector_id={name}") as reply:
                        assert len(await reply.json()) == (
                            10 if (job, name[0]) == ("app", "c") else 0
                        )

        async def objects_after(rounds):
            await asyncio.gather(*(poll(number, rounds) for number in range(10)))
            gc.collect()
            return len(gc.get_objects())

        async with (
            test_utils.TestServer(app) as server,
            aiohttp.ClientSession(server.make_url("/")) as client,
        ):
            warm = await objects_after(range(150))
            assert await objects_after(range(150, 300)) - warm < 450  # a tenth of the polls
        assert len(api._unlisted_names) == 100


@pytest.mark.parametrize("pieces", [0, 1, 3])
@pytest.mark.parametrize("extra", [0, 1])
async def test_a_list_is_whole_however_many_pieces_it_is_sent_in(pieces, extra):
    count = pieces * ENTRIES_PER_PIECE + extra
    with contextlib.closing(Writer(Core(Simulation(1).config, None, 0))) as writer:
        targets = [Target(n, "app", entry_of({"__address__": str(n)})) for n in range(count)]
        await writer.emit(events.TargetsListed("app", targets))
        await writer.flush()
        app = web.Application()
        app.add_routes(CollectorApi(writer).routes())
        async with test_utils.TestClient(test_utils.TestServer(app)) as client:
            reply = await client.get("/jobs/app/targets?collector_id=c0")
            assert sorted(int(each["targets"][0]) for each in await reply.json()) == list(
                range(count)
            )
            assert reply.content_length == len(await reply.read())
