"""Counts this allocator's replicas. The operator can run several, and gives them no election."""

import asyncio

import structlog

from allocator.config.top_level import ConfigFile
from allocator.placement.events import Emit, ReplicasCounted
from steelyard.kubernetes.api import Query
from steelyard.kubernetes.clusters import Cluster
from steelyard.kubernetes.objects import PODS, Pod

# Controllers add these, and they differ between the replicas of one workload.
_NOT_SHARED = {
    "app.kubernetes.io/version",
    "pod-template-hash",
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
}

log = structlog.get_logger()


class OwnReplicas:
    """Looks in the collectors' namespace, where the operator puts it. Elsewhere it says nothing."""

    def __init__(self, config: ConfigFile, pod_name: str, cluster: Cluster, emit: Emit) -> None:
        self.attempted = asyncio.Event()
        self.config = config
        self._pod_name, self._cluster, self._emit = pod_name, cluster, emit
        self._count = 0

    @property
    def problems(self) -> list[str]:
        if self._count < 2 or self.config.replicas_can_agree:
            return []
        return [
            f"replicas: {self._count} run with no election, and they cannot agree under "
            "least-weighted or with reports or zones, so targets are scraped twice or not at all; "
            "run one, or start them with --leader-elect"
        ]

    async def run(self) -> None:
        namespace, changed = self.config.collector_namespace, asyncio.Event()
        labels = (await self._own_pod()).metadata.labels.items()
        selector = ",".join(f"{name}={value}" for name, value in labels if name not in _NOT_SHARED)
        if not selector:
            self.attempted.set()
            return
        with self._cluster.subscribe(Query(PODS, namespace, selector), Pod, changed) as pods:
            while True:
                await changed.wait()
                changed.clear()
                pods.take()
                if pods.is_listed:
                    await self._set_count(1 + sum(map(self._is_serving, pods.objects.values())))
                self.attempted.set()

    async def _own_pod(self) -> Pod:
        named = f"metadata.name={self._pod_name}"
        query, changed = Query(PODS, self.config.collector_namespace, fields=named), asyncio.Event()
        with self._cluster.subscribe(query, Pod, changed) as pods:
            while True:
                await changed.wait()
                changed.clear()
                pods.take()
                for pod in pods.objects.values():
                    if pod.metadata.name == self._pod_name:
                        return pod
                self.attempted.set()

    def _is_serving(self, other: Pod) -> bool:
        is_ready = other.ready is not None and other.ready.status == "True"
        return is_ready and other.metadata.name != self._pod_name

    async def _set_count(self, count: int) -> None:
        if count != self._count:
            self._count = count
            await self._emit(ReplicasCounted(count))
            for problem in self.problems:
                log.error("the replicas disagree", problem=problem)
