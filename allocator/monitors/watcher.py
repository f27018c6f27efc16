"""Watches the selected monitors and their secrets, and yields the jobs generated from them."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import structlog

from allocator.config.jobs import Job
from allocator.config.monitors import PrometheusCr
from allocator.config.settings import Discovery
from allocator.monitors.generation import KINDS, Contents, Holder, Kind, Monitor, Outcome
from allocator.monitors.secrets import Secrets
from steelyard.daemon import waiting
from steelyard.kubernetes.api import Query, Resource
from steelyard.kubernetes.clusters import Cluster, Clusters, Subscription
from steelyard.kubernetes.objects import NAMESPACES, Fields, Object
from steelyard.kubernetes.selectors import LabelSelector

T = TypeVar("T")

_GROUP = "monitoring.coreos.com"
_BURST_SECONDS = 0.1  # batches changes that come together, as from one Helm release

log = structlog.get_logger()


@dataclass(frozen=True)
class Generated:
    jobs: tuple[Job, ...] | None = field(repr=False)  # None until all of them are known
    problems: tuple[str, ...]
    skipped: int  # resources that are left out, wholly or in part


async def follow(
    clusters: Clusters, settings: PrometheusCr, discovery: Discovery, collector_namespace: str
) -> AsyncGenerator[Generated, None]:
    """Yields whenever the result differs. An unchanged resource keeps its Job objects."""
    cluster, wakeup = clusters.default(), asyncio.Event()
    with contextlib.ExitStack() as stack:
        selection = _Selection(cluster, settings, wakeup, stack)
        secrets = Secrets(cluster, settings.secret_namespaces or [collector_namespace], wakeup)
        stack.callback(secrets.close)
        results = _Results(settings, discovery, secrets)
        last, is_synced = Generated(None, (), 0), False
        absent: set[str] = set()
        while True:
            wakeup.clear()
            is_listed, problems = selection.is_listed, list(selection.problems())
            for kind in selection.absent_kinds() - absent:
                log.warning("its CRD is not installed, so this kind is passed over", kind=kind)
            absent = selection.absent_kinds()
            await results.update(dict(selection.resources()))
            is_synced = is_synced or (is_listed and results.is_known)
            # Until the jobs are known, report only the problems that delay them.
            outcomes = results.outcomes if is_synced else []
            problems += secrets.problems() if is_synced or is_listed else ()
            generated = Generated(
                tuple(job for each in outcomes for job in each.jobs) if is_synced else None,
                (*sorted(problems), *(problem for each in outcomes for problem in each.problems)),
                sum(bool(each.problems) for each in outcomes),
            )
            if generated != last:
                yield (last := generated)
            await waiting.set_or_after(secrets.seconds_to_next_read, wakeup)
            await asyncio.sleep(_BURST_SECONDS)


class _Name(Fields, frozen=True):
    namespace: str
    name: str


class _Resource(Fields, frozen=True):
    metadata: _Name
    spec: Any = {}


_Identity = tuple[Kind, str, str]  # with the namespace and the name


class _Selection:
    """The resources that the settings select. The API server does most of the selecting."""

    def __init__(
        self,
        cluster: Cluster,
        settings: PrometheusCr,
        wakeup: asyncio.Event,
        stack: contextlib.ExitStack,
    ) -> None:
        def subscribe(query: Query, shape: type[T]) -> Subscription[T]:
            return stack.enter_context(cluster.subscribe(query, shape, wakeup))

        self._watches: list[tuple[Kind, Subscription[_Resource]]] = []
        self._namespaces: dict[Kind, Subscription[Object]] = {}
        not_denied = ",".join(f"metadata.namespace!={name}" for name in settings.deny_namespaces)
        for kind in KINDS:
            selector: LabelSelector | None = getattr(settings, f"{kind.setting}_selector")
            if selector is None:
                continue
            resource = Resource(_GROUP, kind.version, f"{kind.name.lower()}s")
            for namespace in settings.allow_namespaces or [""]:
                query = Query(resource, namespace, selector.query, not_denied)
                self._watches.append((kind, subscribe(query, _Resource)))
            if labels := getattr(settings, f"{kind.setting}_namespace_selector").query:
                self._namespaces[kind] = subscribe(Query(NAMESPACES, labels=labels), Object)

    @property
    def is_listed(self) -> bool:
        return all(watch.is_listed for watch in self._needed())

    def absent_kinds(self) -> set[str]:
        needed = set(self._needed())
        return {kind.name for kind, watch in self._watches if watch not in needed}

    def problems(self) -> set[str]:
        return {str(watch.error) for watch in self._needed() if watch.error}

    def resources(self) -> Iterator[tuple[_Identity, object]]:
        """Yields the identity and the spec of each selected resource."""
        for each in self._needed():
            each.take()  # discard the batch, or its changed keys would pile up
        for kind, watch in self._watches:
            namespaces = self._namespaces.get(kind)
            for resource in watch.objects.values():
                meta = resource.metadata
                if namespaces is None or meta.namespace in namespaces.objects:
                    yield (kind, meta.namespace, meta.name), resource.spec

    def _needed(self) -> Iterator[Subscription[Any]]:
        """The subscriptions, except those of kinds whose CRD is not installed."""
        for _, watch in self._watches:
            if watch.objects or not (watch.error and watch.error.is_absent):
                yield watch
        yield from self._namespaces.values()


@dataclass
class _Result:
    spec: object
    monitor: Monitor
    outcome: Outcome
    contents: dict[Holder, Contents] | None = None  # None while the outcome is an older spec's


class _Results:
    """Generates a monitor's jobs again only when its spec or one of its secrets has changed."""

    def __init__(self, settings: PrometheusCr, discovery: Discovery, secrets: Secrets) -> None:
        self._settings, self._discovery, self._secrets = settings, discovery, secrets
        self._results: dict[_Identity, _Result] = {}
        self.is_known = False  # whether every secret has been read or refused

    @property
    def outcomes(self) -> list[Outcome]:
        return [result.outcome for result in self._results.values()]

    async def update(self, specs: dict[_Identity, object]) -> None:
        await asyncio.to_thread(self._parse, specs)
        holders = {holder for each in self._results.values() for holder in each.monitor.holders}
        await self._secrets.refresh(holders)
        self.is_known = all(map(self._secrets.is_known, holders))
        await asyncio.to_thread(self._generate)

    def _parse(self, specs: dict[_Identity, object]) -> None:
        before, self._results = self._results, {}
        for identity in sorted(specs, key=lambda each: (each[0].name, *each[1:])):
            spec, old = specs[identity], before.get(identity)
            if old and old.spec == spec:
                self._results[identity] = old
            else:
                monitor = Monitor(*identity, spec, self._settings, self._discovery)
                self._results[identity] = _Result(spec, monitor, old.outcome if old else Outcome())

    def _generate(self) -> None:
        for result in self._results.values():
            contents = {holder: self._secrets.contents(holder) for holder in result.monitor.holders}
            # If an edit names a secret that cannot be read yet, keep the monitor's old jobs.
            must_wait = result.outcome.jobs and not all(map(self._secrets.is_known, contents))
            if contents != result.contents and not must_wait:
                result.contents, result.outcome = contents, result.monitor.generate(contents)
