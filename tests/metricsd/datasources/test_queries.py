"""Partial replies, query parameters, and servers that hang."""

import asyncio
import socket
from urllib.parse import parse_qs

import pytest

from metricsd import limits
from metricsd.datasources.poller import Poller
from metricsd.datasources.prometheus import QueryPool
from metricsd.datasources.transport import QueryError
from tests.metricsd.builders import datasource, load
from tests.support.stores import stand_in, vector

DOUBT = "PromQL warning: quantile value should be between 0 and 1, got 2"
PARTIAL = {
    "isPartial is true": (vector("a", isPartial=True), {}),
    "M3-Results-Limited is max_fetch": (vector("a"), {"M3-Results-Limited": "max_fetch"}),
    "store 2 is down": (vector("a", warnings=[DOUBT] * 9 + ["store 2 is down"]), {}),
}


@pytest.fixture
def store(start):
    return start(stand_in(lambda _: (200, vector("a"), {})))


def source(url, query="x", **settings):
    return load(datasource("d", query, url=url, **settings)).datasources["d"]


@pytest.mark.parametrize("cause", PARTIAL)
async def test_a_partial_reply_fails_unless_it_is_allowed(store, cause):
    store.answer = lambda _: (200, *PARTIAL[cause])
    with pytest.raises(QueryError, match=f"^the reply is partial, so it is not used: {cause}$"):
        await QueryPool().query(source(store.url))
    assert len((await QueryPool().query(source(store.url, allowPartial=True))).series) == 1


async def test_remarks_on_the_query_do_not_make_a_reply_partial(store):
    remarks = [DOUBT, "PromQL info: metric might not be a counter"]
    store.answer = lambda _: (200, vector("a", isPartial=False, warnings=remarks), {})
    assert (await QueryPool().query(source(store.url))).warnings == remarks


async def test_query_parameters_stay_text_and_secret_ones_stay_secret(store):
    given = {"dedup": False, "step": 5, "extra_label": ["a=b c&d", "é=+"], "authKey": "hunter22"}
    store.answer = lambda request: (500, {"status": "error", "error": request.url.query}, {})
    with pytest.raises(QueryError, match="authKey=xxxxx"):
        await QueryPool().query(source(store.url, queryParams=given))
    assert parse_qs(store.requests[0].url.query) == {
        "dedup": ["false"],
        "step": ["5"],
        "extra_label": given["extra_label"],
        "authKey": ["hunter22"],
    }


async def test_a_server_that_hangs_holds_up_only_its_own_queries(store, start):
    silent = f"http://127.0.0.1:{start(socket.create_server(('127.0.0.1', 0))).getsockname()[1]}"
    pool, patient = QueryPool(), source(silent, timeout="1m")
    hung = [asyncio.create_task(pool.query(patient)) for _ in range(limits.QUERIES_PER_SERVER)]
    await asyncio.sleep(0)
    assert (await pool.query(source(store.url))).series
    with pytest.raises(QueryError, match=f"^not sent: it waited 50ms behind 16 .* to {silent}/b$"):
        await pool.query(source(f"{silent}/b", timeout="50ms"))
    assert all(task.cancel() for task in hung)


async def test_a_query_that_was_sent_late_says_so(start):
    silent = f"http://127.0.0.1:{start(socket.create_server(('127.0.0.1', 0))).getsockname()[1]}"
    sources = [source(silent, timeout="50ms")] * limits.QUERIES_PER_SERVER
    pool = QueryPool()
    queries = map(pool.query, [*sources, source(silent, timeout="3s")])
    first, *_, last = await asyncio.gather(*queries, return_exceptions=True)
    assert str(first) == f"no result from {silent} within 50ms"
    assert str(last).endswith("within 3s, part of which it waited behind 16 other queries")


async def poll(source, results):
    poller, enough = Poller(source), asyncio.Event()
    task = asyncio.create_task(
        poller.run(QueryPool(), lambda: poller.successes >= results and enough.set())
    )
    await asyncio.wait_for(enough.wait(), 60)
    task.cancel()
    return poller


@pytest.mark.parametrize(
    ("query", "hosts", "checks"), [("x > 1", "", 1), ("x > 1", "a", 0), ("x or y", "a", 1)]
)
async def test_selectors_are_checked_only_when_in_doubt_and_seldom(store, query, hosts, checks):
    store.answer = lambda _: (200, vector(*hosts), {})
    await poll(source(store.url, query, interval="100ms"), results=5)
    assert sum("absent" in each.form["query"][0] for each in store.requests) == checks


async def test_a_check_that_fails_does_not_fail_the_datasource(store):
    store.answer = lambda request: (500 if b"absent" in request.body else 200, vector(), {})
    poller = await poll(source(store.url), results=1)
    assert (poller.error, poller.selectors.unmatched, len(store.requests)) == ("", [], 2)
