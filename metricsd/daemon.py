"""Joins the engine to its APIs, its peers and its cluster."""

import asyncio
from collections.abc import Callable, Sequence

import grpc.aio
import prometheus_client
from aiohttp import web

from metricsd.api import grpc_api, http_api, pages
from metricsd.api.peers import Peers
from metricsd.api.self_metrics import SelfMetrics
from metricsd.cluster import namespace
from metricsd.cluster.follower import Follower
from metricsd.config import linked as config
from metricsd.engine import Engine
from metricsd.records.recorder import Recorder
from steelyard.connection import Endpoint
from steelyard.daemon.documents import ConfigError


class Metricsd:
    """The engine and its APIs, as the `serving.Daemon` that `serving.serve` runs."""

    decompresses_requests = False

    def __init__(
        self,
        load: Callable[[], config.Config],
        recorder: Recorder,
        peers: Sequence[Endpoint] = (),
        cluster: namespace.Settings | None = None,
    ) -> None:
        self._load = load
        self._engine = Engine(load(), recorder)
        self._follower = Follower(self._engine, cluster) if cluster else None
        self._peers = Peers(self._engine, peers)
        self.registry = prometheus_client.CollectorRegistry()
        self.registry.register(SelfMetrics(self._engine, self._peers))

    def routes(self) -> list[web.RouteDef]:
        return [*http_api.routes(self._engine), *pages.routes(self._engine)]

    def add_grpc_service(self, server: grpc.aio.Server) -> str:
        grpc_api.MetricsService(self._engine).add_to(server)
        return grpc_api.SERVICE

    def why_not_ready(self) -> str | None:
        if self._follower and (reason := self._follower.why_not_ready()):
            return reason
        return None if self._engine.ready.is_set() else "not every query has been tried yet"

    async def reload(self) -> None:
        try:
            loaded = await asyncio.to_thread(self._load)
        except ConfigError as error:
            self._engine.reload_errors = [str(problem) for problem in error.problems]
            raise
        await (self._follower.use_files if self._follower else self._engine.reconfigure)(loaded)
        self._engine.reload_errors = []

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._peers.run(), name="peers")
            if self._follower:
                group.create_task(self._follower.run(), name="cluster")
                await self._follower.has_config.wait()
            await self._engine.run()
