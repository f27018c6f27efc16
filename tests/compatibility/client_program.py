"""A user's program: prints each ranking of the hosts. Arguments: follow|Follower ADDRESS HOST..."""

import asyncio
import json
import sys
import time

from steelyard.client import Endpoint, Follower, follow


def show(decisions, hosts):
    ranking = decisions.rank(hosts)
    print(json.dumps([ranking.hosts, ranking.scores]), flush=True)


async def with_asyncio(endpoint, hosts):
    async for decisions in follow(endpoint, "p"):
        show(decisions, hosts)


def with_a_thread(endpoint, hosts):
    follower = Follower(endpoint, "p")
    while True:
        if decisions := follower.latest():
            show(decisions, hosts)
        time.sleep(0.1)


if __name__ == "__main__":
    way, address, *hosts = sys.argv[1:]
    if way == "follow":
        asyncio.run(with_asyncio(Endpoint(address), hosts))
    else:
        with_a_thread(Endpoint(address), hosts)
