import asyncio

import pytest

from steelyard.daemon.pages.backlog import Backlog


class Work:
    def __init__(self):
        self.starts, self.may_end = 0, asyncio.Event()

    async def __call__(self):
        self.starts += 1
        await self.may_end.wait()
        return self.starts


async def test_the_next_try_collects_slow_work_and_the_one_after_starts_afresh():
    backlog, work = Backlog(timeout=0.01), Work()
    for _ in range(3):
        with pytest.raises(TimeoutError):
            await backlog.result("page", work)
    work.may_end.set()
    backlog.timeout = 30
    assert [await backlog.result("page", work) for _ in range(2)] == [1, 2]


async def test_a_result_that_nobody_collects_is_not_served_later():
    backlog, work = Backlog(timeout=0.01, keep_for=0), Work()
    with pytest.raises(TimeoutError):
        await backlog.result("page", work)
    work.may_end.set()
    for _ in range(10):  # turns of the event loop
        await asyncio.sleep(0)
    backlog.timeout = 30
    assert await backlog.result("page", work) == 2


async def test_a_result_does_not_expire_with_the_one_before(monkeypatch):
    backlog, work, loop = Backlog(keep_for=100), Work(), asyncio.get_running_loop()
    now = loop.time()
    monkeypatch.setattr(loop, "time", lambda: now)
    work.may_end.set()
    assert await backlog.result("page", work) == 1

    now += 60
    work.may_end.clear()
    backlog.timeout = 0
    with pytest.raises(TimeoutError):
        await backlog.result("page", work)
    work.may_end.set()
    for _ in range(10):  # turns of the event loop
        await asyncio.sleep(0)
        now += 6
    backlog.timeout = 30
    assert await backlog.result("page", work) == 2


async def test_a_crowd_starts_no_more_than_the_limit():
    backlog, work = Backlog(timeout=0.01, most_running=2), Work()
    for key in "abcde":
        with pytest.raises(TimeoutError):
            await backlog.result(key, work)
    assert work.starts == 2
    work.may_end.set()
