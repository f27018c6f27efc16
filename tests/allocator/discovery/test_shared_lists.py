"""Jobs that name the same file or URL read it once, and each still follows it."""

import asyncio
import contextlib
import json
import weakref

import pytest

from allocator.config.discovery import FileSdConfig, HttpSdConfig
from allocator.discovery import file_watcher
from allocator.discovery.file_watcher import FileWatcher
from allocator.discovery.files import FileSource
from allocator.discovery.http import HttpSource
from allocator.discovery.shared_lists import SharedList, SharedLists
from lab import loopback
from lab.processes import wait_until


@pytest.fixture
async def follow(tmp_path, monkeypatch):
    monkeypatch.setattr(file_watcher, "POLL_SECONDS", 0.01)
    watcher, lists = FileWatcher(), SharedLists()
    async with contextlib.AsyncExitStack() as stack:

        def follow(**keys):
            if "url" in keys:
                source = HttpSource(HttpSdConfig(**keys), tmp_path, lists)
            else:
                source = FileSource(FileSdConfig(**keys), tmp_path, watcher, lists)
            updates = source.updates()
            stack.push_async_callback(updates.aclose)
            return updates

        yield follow


async def next_of(*streams):
    return await asyncio.wait_for(asyncio.gather(*map(anext, streams)), 30)


def write(path, *targets):
    path.with_name("draft").write_text(json.dumps([{"targets": targets}]))
    path.with_name("draft").replace(path)
    return str(path)


def addresses(found):
    return [labels["__address__"] for labels in found]


async def test_a_file_is_shared_by_whatever_pattern_it_is_named(follow, tmp_path):
    shared = write(tmp_path / "shared.json", "a:1", "b:1")
    both = follow(files=["shared.json"]), follow(files=["*.json"], refresh_interval="1h")
    one, other = await next_of(*both)
    assert one[shared] is other[shared]
    kept, _ = one[shared].entries

    write(tmp_path / "shared.json", "a:1", "c:1")
    one, other = await next_of(*both)
    assert one[shared] is other[shared]
    assert addresses(one[shared]) == ["a:1", "c:1"]
    assert next(iter(one[shared].entries)) is kept

    added = write(tmp_path / "added.json", "d:1")
    assert [list(update) for update in await next_of(both[1])] == [[added]]
    (tmp_path / "shared.json").unlink()
    assert await next_of(*both) == [{shared: ()}] * 2


async def test_a_pattern_may_name_a_folder_that_comes_later(follow, tmp_path):
    updates = follow(files=["later/*.json"])
    assert await next_of(updates) == [{}]
    (tmp_path / "later").mkdir()
    hidden = write(tmp_path / "later/.hidden.json", "a:1")
    assert addresses((await next_of(updates))[0][hidden]) == ["a:1"]


async def test_an_unchanged_file_is_read_again_at_its_interval(follow, tmp_path):
    path = write(tmp_path / "a.json", "a:1")
    updates = follow(files=["a.json"], refresh_interval="1s")
    [first], [second] = await next_of(updates), await next_of(updates)
    assert first[path] is not second[path]


async def test_a_list_is_forgotten_with_its_last_job(follow, tmp_path):
    path = write(tmp_path / "a.json", "a:1")
    updates = follow(files=["a.json"])
    found = weakref.ref((await anext(updates))[path])
    assert found() is not None
    await updates.aclose()
    await asyncio.to_thread(wait_until, lambda: found() is None, "the list to be freed", 30)


class ByToken(loopback.Handler):
    def do_GET(self):
        self.server.tokens.append(token := self.headers["Authorization"].split()[1])
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps([{"targets": [token]}]).encode())


async def test_a_url_is_shared_only_under_the_same_credentials(follow):
    with loopback.Server(ByToken) as server:
        server.tokens = []
        jobs = [
            follow(url=server.url, refresh_interval="2s", authorization={"credentials": token})
            for token in "aab"
        ]
        for rounds in 1, 2:
            found = [addresses(update[server.url]) for update in await next_of(*jobs)]
            assert found == [["a"], ["a"], ["b"]]
            assert sorted(server.tokens) == ["a"] * rounds + ["b"] * rounds


async def test_a_job_that_stops_does_not_end_the_reading_for_others():
    shared, may_end = SharedList(), asyncio.Event()

    async def fetch():
        await may_end.wait()
        return [{"__address__": "a:1"}]

    first, second = (asyncio.create_task(shared.read(fetch, max_age=60)) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    may_end.set()
    assert addresses(await second) == ["a:1"]
