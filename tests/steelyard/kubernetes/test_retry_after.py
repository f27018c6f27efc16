"""An API server that asks its clients to wait."""

import asyncio
import contextlib
import itertools
import time

import pytest

from lab import loopback
from lab.processes import wait_until
from steelyard.kubernetes.access import ClusterConfig
from steelyard.kubernetes.api import ApiError, Query
from steelyard.kubernetes.clusters import Clusters
from steelyard.kubernetes.objects import CONFIG_MAPS, Object


@contextlib.asynccontextmanager
async def refusing(status, retry_after, folder):
    """Gives a cluster, and the times at which its server was asked."""
    asked = []

    class Busy(loopback.Handler):
        def do_GET(self):
            asked.append(time.monotonic())
            self.send_response(status)
            self.send_header("Retry-After", retry_after)
            self.end_headers()

    with loopback.Server(Busy) as server:
        async with Clusters(None) as clusters:
            yield clusters.named_by(ClusterConfig(api_server=server.url), folder), asked


async def test_a_list_is_repeated_only_after_the_wait(tmp_path):
    async with refusing(429, "1", tmp_path) as (cluster, asked), asyncio.timeout(60):
        with cluster.subscribe(Query(CONFIG_MAPS), Object) as maps:
            assert "HTTP 429" in str((await anext(maps)).error)
            await asyncio.to_thread(wait_until, lambda: len(asked) >= 3, "three lists")
    assert min(later - earlier for earlier, later in itertools.pairwise(asked)) >= 1


@pytest.mark.parametrize(
    ("status", "header", "requests"),
    [(429, "80", 2), (503, "80", 2), (429, "soon", 3), (429, "-8", 3), (404, "80", 3)],
)
async def test_a_wait_holds_back_the_same_request_only(status, header, requests, tmp_path):
    async with refusing(status, header, tmp_path) as (cluster, asked):
        for name in "same", "same", "other":
            with pytest.raises(ApiError, match=f"HTTP {status}"):
                await cluster.get(CONFIG_MAPS, "shop", name, Object)
    assert len(asked) == requests
