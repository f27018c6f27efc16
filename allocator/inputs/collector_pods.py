"""Finds the collectors among a namespace's pods, by `collector_selector`."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import structlog

from allocator.config.settings import ListedCollector
from allocator.config.top_level import ConfigFile
from allocator.inputs.pod_details import DetailedPod, describe, has_finished
from allocator.placement.events import CollectorsChanged, Emit
from allocator.placement.model import CollectorPod
from steelyard.daemon import waiting
from steelyard.kubernetes.api import Query
from steelyard.kubernetes.clusters import Cluster
from steelyard.kubernetes.objects import PODS, Pod

log = structlog.get_logger()


class Fleet(NamedTuple):
    members: Sequence[ListedCollector] = ()
    unready: frozenset[str] = frozenset()  # for longer than the grace period
    pods: Mapping[str, CollectorPod] = {}
    excused_until: float = 0.0  # after all were unready: no more are counted until then
    next_change: float = math.inf  # when the next grace period ends

    @property
    def event(self) -> CollectorsChanged:
        return CollectorsChanged(self.members, self.unready, self.pods)


def fleet_of(pods: Iterable[DetailedPod], grace: float, now: float, last: Fleet) -> Fleet:
    """The grace period covers a new pod too, so it gets targets before it is ready. It must,
    because a collector may not report ready until it has heard from the allocator.

    A terminating pod stays a member for as long as it may be scraping, so that it can be drained.
    """
    placed = [pod for pod in pods if pod.spec.node_name and now < _stopped_by(pod)]
    placed.sort(key=lambda pod: pod.metadata.name)
    staying = (pod for pod in placed if not pod.metadata.deletion_timestamp)
    since = {pod.metadata.name: _unready_since(pod) if grace else math.inf for pod in staying}

    # If none is ready, the fault is probably not theirs. Acting on it would stop every scrape,
    # and then hand the whole load to the first one back.
    all_unready = math.inf not in since.values()
    excused_until = math.inf if all_unready else min(last.excused_until, now + grace)
    deadlines = {
        name: max(moment + grace, 0 if name in last.unready else excused_until)
        for name, moment in since.items()
    }
    changes = *deadlines.values(), *map(_stopped_by, placed)
    return Fleet(
        list(map(_listed, placed)),
        frozenset(name for name, deadline in deadlines.items() if deadline <= now),
        {pod.metadata.name: describe(pod) for pod in placed},
        excused_until,
        min((moment for moment in changes if moment > now), default=math.inf),
    )


def _listed(pod: Pod) -> ListedCollector:
    metadata = pod.metadata
    return ListedCollector(name=metadata.name, node=pod.spec.node_name, labels=metadata.labels)


def _stopped_by(pod: DetailedPod) -> float:
    """A deletion timestamp is the end of the grace period. On a dead node, the pod outlasts it."""
    if has_finished(pod):
        return -math.inf
    deadline = pod.metadata.deletion_timestamp
    return deadline.timestamp() if deadline else math.inf


def _unready_since(pod: Pod) -> float:
    status = pod.status
    times: list[datetime | None] = []
    if status.phase != "Running":  # on a dead node, it has been scheduled but never started
        times += (
            [status.start_time]
            if status.start_time
            else [c.last_transition_time for c in status.conditions]
        )
    if pod.ready and pod.ready.status != "True":
        times.append(pod.ready.last_transition_time)
    return min((moment.timestamp() for moment in times if moment), default=math.inf)


class CollectorPods:
    def __init__(self, config: ConfigFile, cluster: Cluster, emit: Emit) -> None:
        selector = config.collector_selector
        self.attempted = asyncio.Event()
        self.problems: list[str] = []
        self._query = Query(PODS, config.collector_namespace, selector.query if selector else "")
        self._grace = config.collector_not_ready_grace_period
        self._cluster, self._emit = cluster, emit
        self._fleet: Fleet | None = None

    async def run(self) -> None:
        changed, next_change = asyncio.Event(), math.inf
        with self._cluster.subscribe(self._query, DetailedPod, changed) as pods:
            while True:
                await waiting.set_or_after(min(next_change - time.time(), 3600), changed)
                changed.clear()
                pods.take()
                next_change = math.inf
                # While the API is away, a pod that looks unready may long since have recovered.
                # If only `watch` is forbidden, the pods are listed repeatedly, so they are current.
                error = pods.error
                is_current = not error or (error.verb, error.status) == ("watch", 403)
                if pods.is_listed and (is_current or not self._fleet):
                    last = self._fleet or Fleet()
                    fleet = fleet_of(pods.objects.values(), self._grace, time.time(), last)
                    await self._publish(fleet)
                    next_change = fleet.next_change
                self._report(error)
                self.attempted.set()

    async def _publish(self, fleet: Fleet) -> None:
        last, self._fleet = self._fleet, fleet
        if last and last.event == fleet.event:
            return
        log.info("collector pods changed", pods=len(fleet.members), unready=sorted(fleet.unready))
        await self._emit(fleet.event)

    def _report(self, error: Exception | None) -> None:
        problem = str(error) if error else ""
        if not error and self._fleet and not self._fleet.members:
            problem = f"collector_selector picks no scheduled pod in {self._query.namespace}"
        problems = [f"collectors: {problem}"] if problem else []
        if problem and problems != self.problems:
            log.error("cannot find the collectors", error=problem)
        self.problems = problems
