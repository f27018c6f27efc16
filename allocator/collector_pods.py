"""Finds the collectors among a namespace's pods, by `collector_selector`."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterable
from typing import NamedTuple

import structlog

from allocator.config.settings import ConfigFile, ListedCollector
from allocator.kubernetes.api import Query
from allocator.kubernetes.clusters import Cluster
from allocator.kubernetes.objects import PODS, Pod
from allocator.writer import Writer

log = structlog.get_logger()


class Fleet(NamedTuple):
    members: list[ListedCollector]
    unready: set[str]  # for longer than the grace period


def fleet_of(pods: Iterable[Pod], grace: float, now: float) -> tuple[Fleet, float]:
    """The fleet, and when it will next change if no pod does.

    A pod has its grace from the start, so it gets targets before it is ready. It has to: the
    collector may not report ready until it has heard from the allocator.
    """
    fleet, next_change = Fleet([], set()), math.inf
    for pod in sorted(pods, key=lambda pod: pod.metadata.name):
        if not pod.spec.node_name or pod.metadata.deletion_timestamp:
            continue
        fleet.members.append(ListedCollector(name=pod.metadata.name, node=pod.spec.node_name))
        deadline = _unready_since(pod) + grace if grace else math.inf
        if deadline <= now:
            fleet.unready.add(pod.metadata.name)
        else:
            next_change = min(next_change, deadline)
    return fleet, next_change


def _unready_since(pod: Pod) -> float:
    times = [
        pod.status.start_time if pod.status.phase != "Running" else None,
        pod.ready.last_transition_time if pod.ready and pod.ready.status != "True" else None,
    ]
    return min((moment.timestamp() for moment in times if moment), default=math.inf)


class CollectorPods:
    def __init__(self, config: ConfigFile, cluster: Cluster) -> None:
        selector = config.collector_selector
        self.attempted = asyncio.Event()
        self.problems: list[str] = []
        self._query = Query(PODS, config.collector_namespace, selector.query if selector else "")
        self._grace = config.collector_not_ready_grace_period
        self._cluster = cluster
        self._fleet: Fleet | None = None

    async def run(self, writer: Writer) -> None:
        news, next_change = asyncio.Event(), math.inf
        with self._cluster.subscribe(self._query, Pod, news) as pods:
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(next_change - time.time(), 3600)):
                        await news.wait()
                news.clear()
                pods.take()
                next_change = math.inf
                self._report(pods.error)
                # While the API is away, a pod that looks unready may long since have recovered.
                if pods.is_listed and not (pods.error and self._fleet):
                    fleet, next_change = fleet_of(pods.objects.values(), self._grace, time.time())
                    await self._publish(fleet, writer)
                self.attempted.set()

    async def _publish(self, fleet: Fleet, writer: Writer) -> None:
        if fleet != self._fleet:
            self._fleet = fleet
            await writer.change(lambda a, now: a.set_collectors(fleet.members, now, fleet.unready))

    def _report(self, error: Exception | None) -> None:
        problems = [f"collectors: {error}"] if error else []
        if error and problems != self.problems:
            log.error("cannot follow the collectors' pods", error=str(error))
        self.problems = problems
