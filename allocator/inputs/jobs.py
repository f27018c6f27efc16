"""Runs one job's discovery sources, and emits the targets that they find."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, cast

import structlog

from allocator.config.discovery import DnsSdConfig
from allocator.config.jobs import Job
from allocator.config.settings import Discovery
from allocator.discovery.delegated.source import DelegatedSource
from allocator.discovery.delegated.supervisor import Supervisor
from allocator.discovery.file_watcher import FileWatcher
from allocator.discovery.files import FileSource
from allocator.discovery.http import HttpSource
from allocator.discovery.kubernetes import kubernetes_sources
from allocator.discovery.shared_lists import SharedLists
from allocator.discovery.source import Source, StaticSource, Update
from allocator.inputs.job_targets import JobTargets, Prepared
from allocator.placement.events import Emit
from allocator.targets.label_sets import LabelChanges
from allocator.targets.relabel import Labels
from steelyard.kubernetes.clusters import Clusters

T = TypeVar("T")

log = structlog.get_logger()

# More threads would relabel no faster, and would take more of the GIL from the event loop.
_relabel_threads = ThreadPoolExecutor(2, thread_name_prefix="relabel")
_target_set_thread = ThreadPoolExecutor(1, thread_name_prefix="target-sets")
_RETRY_SECONDS = 30.0
_WHOLE_SOURCE = "internal error"  # shown in place of a part's name when the source itself breaks
_FEW_CHANGES = 32  # relabeling these costs less than handing them to a thread


async def with_target_sets(work: Callable[[], T]) -> T:
    """Runs `work` in the one thread that may change or search any job's TargetSet."""
    return await asyncio.get_running_loop().run_in_executor(_target_set_thread, work)


@dataclass(frozen=True)
class Context:
    """What the discovery of all jobs shares."""

    folder: Path  # the config file's
    clusters: Clusters
    prometheus: Supervisor
    last_served: Callable[[str], Iterable[Labels]]  # by job; it is iterated in a thread
    settings: Callable[[], Discovery]  # as they are now
    skips_deadline: bool = False  # a dry run does not wait for failing sources
    file_watcher: FileWatcher = field(default_factory=FileWatcher)
    lists: SharedLists = field(default_factory=SharedLists)


class JobDiscovery:
    def __init__(self, job: Job, context: Context, emit: Emit, *, relabels: bool) -> None:
        self.job, self.relabels, self._emit = job, relabels, emit
        self._context, folder = context, context.folder
        in_clusters = [
            source
            for config in job.kubernetes_sd_configs
            for source in kubernetes_sources(config, context.clusters, folder)
        ]
        self._sources: list[Source] = [
            StaticSource(job.static_configs),
            *(
                FileSource(c, folder, context.file_watcher, context.lists)
                for c in job.file_sd_configs
            ),
            *(HttpSource(config, folder, context.lists) for config in job.http_sd_configs),
            *map(_dns_source, job.dns_sd_configs),
            *in_clusters,
            *(DelegatedSource(*each, context.prometheus) for each in job.delegated(folder)),
        ]
        self._targets = JobTargets(job, self._sources, relabels=relabels)
        self.target_set = self._targets.target_set
        self.attempted = asyncio.Event()  # every source has answered or failed, once
        self._failures: dict[tuple[Source, str], str] = {}
        self._emitting = asyncio.Lock()  # keeps the events in the order of the commits
        self._progressed = asyncio.Event()

    @property
    def problems(self) -> list[str]:
        name = self.job.job_name
        return [f"job {name}: {part}: {cause}" for (_, part), cause in self._failures.items()]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for source in self._sources:
                group.create_task(self._follow(source))
            await self._serve_after_deadline()

    async def _serve_after_deadline(self) -> None:
        """Stops waiting for sources that fail. One that is only slow is waited for.

        So is one that raised before its first answer, since its parts are unknown.
        """
        await asyncio.sleep(self._context.settings().deadline)
        targets = self._targets
        while not targets.is_complete:
            self._progressed.clear()
            async with self._emitting:  # or a late answer could be overwritten by its stand-ins
                if targets.unread and not targets.unheard:
                    await self._stand_in_for_unread()
            await self._progressed.wait()

    async def _stand_in_for_unread(self) -> None:
        """Gives each failing part the targets that it last had, until it lists its own."""
        job, unread = self.job.job_name, cast(set[tuple[Source, str]], self._targets.unread)
        stand_ins = await asyncio.to_thread(_by_part, self._context.last_served(job), unread)
        count = sum(len(found) for parts in stand_ins.values() for found in parts.values())
        if not (count or self.target_set.kept):
            return  # an empty list would only make collectors drop the targets that they have
        log.warning("serving a job without its failing sources", job=job, kept_for_them=count)
        for source, update in stand_ins.items():
            await self._commit(await asyncio.to_thread(self._targets.prepare, source, update))

    async def _follow(self, source: Source) -> None:
        """A bug in one source must not stop the allocator: it is reported, and tried again."""
        while True:
            try:
                return await self._take_updates(source)
            except Exception as error:
                log.exception("discovery broke", job=self.job.job_name)
                self._failures[source, _WHOLE_SOURCE] = f"{type(error).__name__}; see the log"
                self.attempted.set()
                await asyncio.sleep(_RETRY_SECONDS)

    async def _take_updates(self, source: Source) -> None:
        async with contextlib.aclosing(source.updates()) as updates:
            async for update in updates:
                self._failures.pop((source, _WHOLE_SOURCE), None)
                await self._take(source, update)
                del update  # it can be as large as the cluster, and the next may be far off

    async def _take(self, source: Source, update: Update) -> None:
        targets = self._targets
        if all(map(_is_small_change, update.values())):
            prepared = targets.prepare(source, update)
        else:
            loop = asyncio.get_running_loop()
            prepared = await loop.run_in_executor(_relabel_threads, targets.prepare, source, update)
        async with self._emitting:
            if prepared.outcomes or source in targets.unheard:
                self._progressed.set()
            if prepared.outcomes or not targets.is_complete:
                await self._commit(prepared)
            self._note_failures(source, update, prepared.failures)
            if not targets.unheard:
                if self._context.skips_deadline and targets.unread:
                    await self._stand_in_for_unread()
                self.attempted.set()

    async def _commit(self, prepared: Prepared) -> None:
        if event := await with_target_sets(lambda: self._targets.commit(prepared)):
            await self._emit(event)

    def _note_failures(self, source: Source, update: Update, failures: dict[str, str]) -> None:
        job = self.job.job_name
        for failed, part in list(self._failures):
            if failed is source and part in update and part not in failures:
                del self._failures[source, part]
                log.info("discovery recovered", job=job, source=part)
        for part, cause in failures.items():
            if self._failures.get((source, part)) != cause:
                self._failures[source, part] = cause
                log.error("discovery failed", job=job, source=part, error=cause)


def _dns_source(config: DnsSdConfig) -> Source:
    from allocator.discovery.dns import DnsSource  # only if it is used, since it takes 3 MB

    return DnsSource(config)


def _is_small_change(found: object) -> bool:
    if not isinstance(found, LabelChanges) or found.removed is None:
        return False
    return len(found) + len(found.removed) <= _FEW_CHANGES


def _by_part(
    label_sets: Iterable[Labels], parts: Iterable[tuple[Source, str]]
) -> dict[Source, dict[str, list[Labels]]]:
    """For each of `parts`, those label sets that it may have listed."""
    found: dict[Source, dict[str, list[Labels]]] = {}
    for source, name in parts:
        found.setdefault(source, {})[name] = []
    for labels in label_sets:
        for source, own in found.items():
            if (part := source.part_of(labels)) in own:
                own[part].append(labels)
    return found
