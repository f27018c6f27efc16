"""Holds or watches a Kubernetes Lease. The API server's compare-and-swap picks the leader."""

import asyncio
import math
import time
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, Protocol

import msgspec
import structlog

from allocator.replication.lease_rules import ObservedLease, Timing
from steelyard.kubernetes.api import ApiError, Resource
from steelyard.kubernetes.clusters import Cluster

LEASES = Resource("coordination.k8s.io", "v1", "leases")
CLAIM_ANNOTATION = "steelyard.dev/replica-with-state"

log = structlog.get_logger()


class _Spec(msgspec.Struct, rename="camel", omit_defaults=True):
    holder_identity: str = ""
    lease_duration_seconds: int | None = None
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _Lease(msgspec.Struct):
    metadata: dict[str, Any]  # written back as read: its resourceVersion guards the write
    spec: _Spec = msgspec.field(default_factory=_Spec)


class Candidate(Protocol):
    def takeover_delay(self) -> float:
        """Asked just before each chance to take the Lease."""

    def is_waiting_with_state(self) -> bool:
        """If so, it says that in the Lease, and replicas with no state let it go first."""


class Election:
    def __init__(self, namespace: str, name: str, identity: str, timing: Timing) -> None:
        self.identity = identity
        self.seen = ObservedLease()
        self.renewed_at = self.failed_at = -math.inf  # when the last attempt of each kind began
        self.problem: str | None = None
        self.has_predecessor = False  # another replica held the Lease before this one
        self.leader_changed = asyncio.Event()
        self._claimed_at = -math.inf
        self._namespace, self._name, self._timing = namespace, name, timing

    @property
    def is_mine(self) -> bool:
        return self.seen.holder == self.identity

    @property
    def holds_lease(self) -> bool:
        return self.is_mine and time.monotonic() - self.renewed_at < self._timing.renew_deadline

    async def run(self, cluster: Cluster, candidate: Candidate) -> None:
        """On cancellation it gives the Lease up, so that a follower need not wait for it."""
        try:
            while True:
                began = time.monotonic()
                try:
                    await self._attempt(cluster, candidate, began)
                except ApiError as error:
                    # A conflict only means that another replica was quicker.
                    if error.status != HTTPStatus.CONFLICT:
                        self._fail(str(error), began)
                else:
                    if self.problem:
                        log.info("the Lease can be used again")
                    self.problem = None
                await asyncio.sleep(self._timing.retry)
        finally:
            if self.is_mine:
                await self._release(cluster)

    async def _attempt(self, cluster: Cluster, candidate: Candidate, began: float) -> None:
        lease = await self._read(cluster, began)
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if self.is_mine or self.seen.is_free(time.monotonic(), candidate.takeover_delay()):
            spec = lease.spec
            if spec.holder_identity != self.identity:
                self.has_predecessor = spec.renew_time is not None
                spec.lease_transitions += self.has_predecessor
                spec.holder_identity, spec.acquire_time = self.identity, stamp
                lease.metadata.get("annotations", {}).pop(CLAIM_ANNOTATION, None)
            spec.renew_time, spec.lease_duration_seconds = stamp, math.ceil(self._timing.lease)
            await self._write(cluster, lease)
            self.renewed_at = began
            self._see(lease, began)
        elif candidate.is_waiting_with_state() and self._is_claim_due(lease, began):
            self._claimed_at = began
            annotations = lease.metadata.setdefault("annotations", {})
            annotations[CLAIM_ANNOTATION] = f"{self.identity} {stamp}"
            await self._write(cluster, lease)

    def _is_claim_due(self, lease: _Lease, now: float) -> bool:
        """Seldom, because a write may make the leader's renewal conflict."""
        exists = "resourceVersion" in lease.metadata
        return exists and now - self._claimed_at >= self._timing.lag

    async def _read(self, cluster: Cluster, began: float) -> _Lease:
        try:
            lease = await cluster.get(LEASES, self._namespace, self._name, _Lease, self._timing.lag)
        except ApiError as error:
            if not error.is_absent:
                raise
            # A deleted Lease is not free: the last one that we saw must still run out.
            return _Lease({"name": self._name})
        self._see(lease, began)
        return lease

    async def _write(self, cluster: Cluster, lease: _Lease) -> None:
        name = self._name if "resourceVersion" in lease.metadata else ""
        await cluster.write(
            LEASES, self._namespace, name, msgspec.json.encode(lease), self._timing.lag
        )

    async def _release(self, cluster: Cluster) -> None:
        self.renewed_at = -math.inf
        try:
            async with asyncio.timeout(self._timing.lag):
                lease = await self._read(cluster, time.monotonic())
                if lease.spec.holder_identity == self.identity:
                    lease.spec.holder_identity = ""
                    await self._write(cluster, lease)
        except (ApiError, TimeoutError) as error:
            log.warning("cannot release the Lease, so it has to run out", error=str(error))

    def _see(self, lease: _Lease, began: float) -> None:
        last, spec, now = self.seen, lease.spec, time.monotonic()
        duration = spec.lease_duration_seconds or self._timing.lease
        claim = lease.metadata.get("annotations", {}).get(CLAIM_ANNOTATION)
        seen = last.updated(spec.holder_identity, spec.renew_time, duration, began, now)
        self.seen = seen.with_claim(claim, now)
        if self.seen.holder != last.holder:
            self.leader_changed.set()

    def _fail(self, cause: str, began: float) -> None:
        problem = f"Lease {self._namespace}/{self._name}: {cause}"
        if problem != self.problem:
            log.error("cannot use the Lease", error=problem)
        self.problem, self.failed_at = problem, began
