"""`--once`: shows what a configuration would decide, and serves nothing."""

import asyncio

from metricsd import grpc_api, status
from metricsd.config import Config
from metricsd.engine import Engine
from metricsd.feed import Feed
from steelyard import terminal
from steelyard.cli import metricsd_views as views
from steelyard.v1 import metricsd_pb2 as pb


async def report(config: Config) -> bool:
    """Prints the status and each pipeline's ranking. Returns whether every query worked."""
    engine = Engine(config)
    async with asyncio.TaskGroup() as group:
        running = group.create_task(engine.run(), name="engine")
        await engine.ready.wait()
        running.cancel()

    console = terminal.console()
    state = status.describe(engine)
    console.print(views.status(state))
    for feed in engine.feeds.values():
        console.print(f"\nRanking by {terminal.printable(feed.name)}", style="bold")
        console.print(_outcome(feed))
    return not any(datasource.error for datasource in state.datasources)


def _outcome(feed: Feed) -> object:
    decisions = feed.decisions
    if len(decisions.key_labels) > 1 or len(decisions.scores) > views.MOST_ROWS:
        return views.subjects(decisions, decisions.scores)
    hosts = sorted(name for (name,) in decisions.scores)
    return views.ranking(grpc_api.rank(feed, pb.RankRequest(hosts=hosts, explain=True)))
