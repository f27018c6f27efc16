import asyncio
import contextlib
import gc

import aiohttp
from aiohttp import test_utils, web

from allocator.http_api import CollectorApi
from allocator.targets import Target
from allocator.writer import Writer
from lab.simulation import Simulation


async def test_polls_leave_nothing_behind_whatever_names_they_use():
    with contextlib.closing(Writer(Simulation(10).config, None)) as writer:
        targets = [Target(n, "app", b"{}") for n in range(100)]
        await writer.change(lambda allocation, now: allocation.set_job("app", targets, now))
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
        assert len(api._strangers) == 100
