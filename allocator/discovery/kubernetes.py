"""`kubernetes_sd_configs`: follows the objects of a role, and those that they refer to.

Each ServiceMonitor is a job that sees every endpoint and drops nearly all of them. So jobs that
ask for the same objects share one `_View`. It builds each target's labels once, holds the only
copy, and notifies the jobs of only the label sets that have changed.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from allocator.config.discovery import KubernetesSdConfig
from allocator.discovery import roles
from allocator.discovery.source import Update
from allocator.targets.label_sets import MAX_TARGETS_PER_SOURCE, LabelChanges
from allocator.targets.packing import Entry, entry_of
from allocator.targets.relabel import Labels
from steelyard.kubernetes import access, objects
from steelyard.kubernetes.api import Query, Resource
from steelyard.kubernetes.clusters import Cluster, Clusters, Subscription
from steelyard.kubernetes.objects import Key

_BATCH_SECONDS = 0.1  # batches a rollout's events, since every job processes each update
_RETRY_SECONDS = 5.0
_MAX_TARGETS_PER_OBJECT = 100_000  # addresses times ports: a small object can ask for millions

_KINDS: dict[str, tuple[Resource, type[objects.Object]]] = {
    "pod": (objects.PODS, objects.Pod),
    "service": (objects.SERVICES, objects.Service),
    "endpoints": (objects.ENDPOINTS, objects.Endpoints),
    "endpointslice": (objects.ENDPOINT_SLICES, objects.EndpointSlice),
    "ingress": (objects.INGRESSES, objects.Ingress),
    "node": (objects.NODES, objects.Node),
    "namespace": (objects.NAMESPACES, objects.Object),
    "replicaset": (objects.REPLICA_SETS, objects.Object),
    "job": (objects.JOBS, objects.Object),
}
# What a role that has pods must read for each key of `attach_metadata`. A pod names its own Job.
_READ_FOR_PODS = {"node": "node", "deployment": "replicaset", "cronjob": "job"}

_ROLES: dict[str, Callable[[Any, roles.Related], Iterable[Labels]]] = {
    "pod": roles.pod_targets,
    "service": roles.service_targets,
    "endpoints": roles.endpoints_targets,
    "endpointslice": roles.endpointslice_targets,
    "ingress": roles.ingress_targets,
    "node": roles.node_targets,
}

_Link = tuple[str, Key]  # the kind and key of a related object


@dataclass(frozen=True)
class _Plan:
    """What to read for one role in one namespace. Equal plans give equal targets."""

    role: str
    attaches: frozenset[str]
    queries: tuple[tuple[str, Query], ...]


def _plan(config: KubernetesSdConfig, namespace: str) -> _Plan:
    role = config.role
    attaches = frozenset(key for key, is_on in config.attach_metadata if is_on is True)
    kinds: list[str] = [role]
    if role in ("endpoints", "endpointslice"):
        kinds += ["service", "pod"]
    if "pod" in kinds:
        kinds += [kind for key, kind in _READ_FOR_PODS.items() if key in attaches]
    if "namespace" in attaches and role != "node":
        kinds.append("namespace")

    selectors = {str(each.role): (each.label, each.field) for each in config.selectors}
    queries = []
    for kind in kinds:
        scope = "" if kind in ("node", "namespace") else namespace
        queries.append((kind, Query(_KINDS[kind][0], scope, *selectors.get(kind, ()))))
    return _Plan(role, attaches, tuple(queries))


class _View:
    """The label sets discovered under one plan, shared by all jobs with that plan.

    Only `run` writes it: on the event loop, and in one worker thread at a time for `_remake`.
    Listeners are called on the event loop.
    """

    def __init__(self, cluster: Cluster, plan: _Plan) -> None:
        self.is_synced = False  # every resource has been listed once
        self.problem = ""
        self.listeners: set[Callable[[LabelChanges | None], None]] = set()
        self._cluster, self._plan = cluster, plan
        self._size = 0
        self._inputs: dict[str, Subscription[Any]] = {}
        self._entries: dict[Key, tuple[Entry, ...]] = {}
        self._snapshot: LabelChanges | None = None  # until the next change
        self._links: dict[Key, set[_Link]] = {}  # what each object's targets were made from
        self._dependents: dict[_Link, set[Key]] = {}  # the reverse index of `_links`
        self._over_limit: dict[Key, int] = {}  # objects that keep their last targets, and the limit

    async def run(self) -> None:
        wakeup = asyncio.Event()
        with contextlib.ExitStack() as stack:
            for kind, query in self._plan.queries:
                subscribing = self._cluster.subscribe(query, _KINDS[kind][1], wakeup)
                self._inputs[kind] = stack.enter_context(subscribing)
            while True:
                await wakeup.wait()
                wakeup.clear()
                await self._refresh()
                await asyncio.sleep(_BATCH_SECONDS)

    def __len__(self) -> int:
        return self._size

    @property
    def entries(self) -> Iterator[Entry]:
        held = list(self._entries.values())  # an atomic copy: `_remake` may be running
        return itertools.chain.from_iterable(held)

    def snapshot(self) -> LabelChanges:
        if self._snapshot is None:
            self._snapshot = LabelChanges(self, self.entries, None)
        return self._snapshot

    async def _refresh(self) -> None:
        changes = None
        before = self.is_synced, self.problem
        if all(each.is_listed for each in self._inputs.values()):
            made = await asyncio.to_thread(self._remake, self._take_stale())
            if not self.is_synced:
                changes = self._snapshot = made
            elif made.entries or made.removed:
                changes, self._snapshot = made, None
            self.is_synced = True
        self.problem = "; ".join(self._problems())
        if changes is not None or before != (self.is_synced, self.problem):
            for listener in self.listeners:
                listener(changes)

    def _problems(self) -> Iterator[str]:
        for kind, each in self._inputs.items():
            if each.error:
                yield str(each.error)
            for key, cause in list(each.unreadable.items())[:1]:
                yield f"cannot read {kind} {key}: {cause}"
        for key, limit in sorted(self._over_limit.items())[:1]:
            scope = "object" if limit == _MAX_TARGETS_PER_OBJECT else "role"
            yield f"{self._plan.role} {key} exceeds the limit of {limit:,} targets for one {scope}"

    def _take_stale(self) -> Iterable[Key]:
        # A dict keeps the API server's nearly sorted order. Sorting a set's random order would hold
        # the GIL long enough to delay health probes.
        stale: dict[Key, None] = {}
        for kind, subscription in self._inputs.items():
            batch = subscription.take()
            keys = (*batch.changed, *batch.deleted) if batch else ()
            if kind == self._plan.role:
                stale |= dict.fromkeys(keys)
            elif self._dependents:
                for key in keys:
                    stale |= dict.fromkeys(self._dependents.get((kind, key), ()))
        return stale

    def _remake(self, stale: Iterable[Key]) -> LabelChanges:
        """Runs in a thread. An object that changes meanwhile is stale again in the next round."""
        added: list[Entry] = []
        removed: list[Entry] = []
        size_before = self._size
        for key in sorted(stale):
            self._replace(key, added, removed)
        crowded_out = [
            k for k, limit in self._over_limit.items() if limit == MAX_TARGETS_PER_SOURCE
        ]
        for key in crowded_out if self._size < size_before else ():
            self._replace(key, added, removed)
        return LabelChanges(self, added, removed if self.is_synced else None)

    def _replace(self, key: Key, added: list[Entry], removed: list[Entry]) -> None:
        """Makes one object's targets anew, and notes the difference."""
        old = self._entries.get(key, ())
        others = self._size - len(old)
        room = min(_MAX_TARGETS_PER_OBJECT, MAX_TARGETS_PER_SOURCE - others)
        new = self._make(key, at_most=room + 1)
        if len(new) > room:
            is_alone_too_large = room == _MAX_TARGETS_PER_OBJECT
            self._over_limit[key] = room if is_alone_too_large else MAX_TARGETS_PER_SOURCE
            return
        self._over_limit.pop(key, None)
        self._size = others + len(new)
        known = {entry: entry for entry in old}  # jobs hold these copies, so keep them
        if new:
            self._entries[key] = tuple([known.get(entry, entry) for entry in new])
        else:
            self._entries.pop(key, None)
        added += [entry for entry in new if entry not in known]
        removed += known.keys() - new

    def _make(self, key: Key, at_most: int) -> list[Entry]:
        links: set[_Link] = set()

        def find(kind: str, other: Key) -> Any:
            if kind not in self._inputs:
                return None
            links.add((kind, other))  # even if it is absent, since it may yet appear
            return self._inputs[kind].objects.get(other)

        made: Iterable[Labels] = ()
        if found := self._inputs[self._plan.role].objects.get(key):
            made = _ROLES[self._plan.role](found, roles.Related(find, self._plan.attaches))
        entries = list(map(entry_of, itertools.islice(made, at_most)))
        self._relink(key, links)
        return entries

    def _relink(self, key: Key, links: set[_Link]) -> None:
        for link in self._links.pop(key, set()) - links:
            self._dependents[link].remove(key)
            if not self._dependents[link]:
                del self._dependents[link]
        for link in links:
            self._dependents.setdefault(link, set()).add(key)
        if links:
            self._links[key] = links


class KubernetesSource:
    """Discovers one role in one namespace."""

    def __init__(self, config: KubernetesSdConfig, namespace: str | None, cluster: Cluster) -> None:
        """`namespace` is empty for all of them, and None for the allocator's own."""
        self._config, self._namespace, self._cluster = config, namespace, cluster
        self._status = f"role {config.role}"  # a part with no targets, which carries the errors

    def part_of(self, labels: Labels) -> str | None:
        role, namespace = roles.origin(labels)
        is_in_scope = not self._namespace or namespace == self._namespace
        return self._status if role == self._config.role and is_in_scope else None

    async def updates(self) -> AsyncGenerator[Update, None]:
        status = self._status
        while (namespace := self._namespace) is None:
            try:
                self._namespace = access.own_namespace()
            except OSError as error:
                yield {status: ValueError(f"own_namespace is known only in a pod: {error}")}
                await asyncio.sleep(_RETRY_SECONDS)

        plan = _plan(self._config, namespace)
        with (
            self._cluster.share(plan, lambda: _View(self._cluster, plan)) as view,
            _Inbox(view) as inbox,
        ):
            while not view.is_synced:
                if view.problem:
                    yield {status: ValueError(view.problem)}
                await inbox.wait()
            yield {"objects": inbox.take()}
            yield {status: ()}  # marks the source as read, even if a problem is reported next
            reported = ""
            while True:
                if view.problem != reported:
                    reported = view.problem
                    yield {status: ValueError(reported) if reported else ()}
                elif inbox.has_changes:
                    yield {"objects": inbox.take()}
                else:
                    await inbox.wait()


class _Inbox:
    """One job's queue of changes from a shared view."""

    def __init__(self, view: _View) -> None:
        self._view = view
        self._announced = [view.snapshot()] if view.is_synced else []
        self._wakeup = asyncio.Event()

    def __enter__(self) -> Self:
        self._view.listeners.add(self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        self._view.listeners.remove(self._receive)

    @property
    def has_changes(self) -> bool:
        return bool(self._announced)

    async def wait(self) -> None:
        await self._wakeup.wait()
        self._wakeup.clear()

    def take(self) -> LabelChanges:
        announced, self._announced = self._announced, []
        return LabelChanges.merged(announced)

    def _receive(self, changes: LabelChanges | None) -> None:
        if changes is not None:
            self._announced.append(changes)
        self._wakeup.set()


def kubernetes_sources(
    config: KubernetesSdConfig, clusters: Clusters, folder: Path
) -> list[KubernetesSource]:
    namespaces: list[str | None] = [*config.namespaces.names]
    if config.namespaces.own_namespace:
        namespaces.append(None)
    if not namespaces or "" in namespaces or config.role == "node":
        namespaces = [""]
    cluster = clusters.named_by(config, folder)
    return [KubernetesSource(config, each, cluster) for each in dict.fromkeys(namespaces)]
