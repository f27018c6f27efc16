import asyncio
import ssl

import aiohttp
import pytest

from lab import loopback
from lab.processes import free_port
from steelyard.daemon.http_errors import describe


def failure(url):
    async def fetch():
        async with aiohttp.ClientSession() as session:
            await session.get(url, ssl=ssl.create_default_context())

    with pytest.raises(aiohttp.ClientError) as raised:
        asyncio.run(fetch())
    return describe(raised.value)


def test_a_failed_connection_is_told_by_its_place_and_cause():
    place = f"127.0.0.1:{(port := free_port())}"
    assert failure(f"http://{place}/") == f"no connection to {place}: Connection refused"
    with loopback.Server(loopback.Handler, ("127.0.0.1", port)):
        assert failure(f"https://{place}/").startswith(f"no connection to {place}: [SSL")


def test_a_timeout_does_not_quote_the_url():
    error = aiohttp.ConnectionTimeoutError("Connection timeout to host http://a/?token=hunter2")
    assert describe(error) == "no connection in time"
