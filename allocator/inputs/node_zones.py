"""Reads each node's zone, from which both collectors and targets get theirs."""

import asyncio

import structlog

from allocator.placement.events import Emit, NodesChanged
from steelyard.kubernetes.api import Query
from steelyard.kubernetes.clusters import Cluster
from steelyard.kubernetes.objects import NODES, Object

ZONE_LABEL = "topology.kubernetes.io/zone"

log = structlog.get_logger()


class NodeZones:
    def __init__(self, cluster: Cluster, emit: Emit) -> None:
        self.attempted = asyncio.Event()
        self.problems: list[str] = []
        self._cluster, self._emit = cluster, emit

    async def run(self) -> None:
        changed, last = asyncio.Event(), None
        with self._cluster.subscribe(Query(NODES), Object, changed) as nodes:
            while True:
                await changed.wait()
                changed.clear()
                nodes.take()
                labels = {
                    node.metadata.name: node.metadata.labels for node in nodes.objects.values()
                }
                zones = {name: of[ZONE_LABEL] for name, of in labels.items() if ZONE_LABEL in of}
                if nodes.is_listed and zones != last:
                    await self._emit(NodesChanged(last := zones))
                problem = nodes.error or ("" if zones else f"no node has the label {ZONE_LABEL}")
                problems = [f"zones: {problem}"] if problem else []
                if problem and problems != self.problems:
                    log.error("cannot find the nodes' zones", error=str(problem))
                self.problems = problems
                self.attempted.set()
