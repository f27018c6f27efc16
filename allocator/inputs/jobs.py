"""Runs one job's sources, and passes what they find to the allocation."""

import asyncio
import contextlib
import functools
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import structlog

from allocator.config.jobs import Job
from allocator.discovery.dns import DnsSource
from allocator.discovery.files import FileSource
from allocator.discovery.http import HttpSource
from allocator.discovery.kubernetes import kubernetes_sources
from allocator.discovery.source import Retained, Source, StaticSource, Update
from allocator.placement.allocation import Allocation
from allocator.state.writer import Writer
from allocator.targets.target import TargetBuilder
from allocator.targets.target_set import Outcomes, TargetSet
from steelyard.kubernetes.clusters import Clusters

log = structlog.get_logger()

# More threads would relabel no faster, and would leave the event loop less of the interpreter.
_threads = ThreadPoolExecutor(2, thread_name_prefix="relabel")
_RETRY_SECONDS = 30.0
_WHOLE = "internal error"  # stands for a part, in the failure of a whole source
_FEW_PARTS = 32  # relabeling these costs less than handing them to a thread


class JobDiscovery:
    def __init__(self, job: Job, folder: Path, *, relabels: bool, clusters: Clusters) -> None:
        self.job, self.relabels = job, relabels
        in_clusters = [
            source
            for config in job.kubernetes_sd_configs
            for source in kubernetes_sources(config, clusters, folder)
        ]
        self.target_set = TargetSet(TargetBuilder(job, relabels=relabels), in_clusters)
        self.attempted = asyncio.Event()  # every source has answered or failed, once
        self._sources: list[Source] = [
            StaticSource(job.static_configs),
            *(FileSource(config, folder) for config in job.file_sd_configs),
            *(HttpSource(config, folder) for config in job.http_sd_configs),
            *(DnsSource(config) for config in job.dns_sd_configs),
            *in_clusters,
        ]
        self._unheard = set(self._sources)
        self._failures: dict[tuple[Source, str], str] = {}
        self._has_been_read: dict[Hashable, bool] = {}
        self._is_whole = False

    @property
    def problems(self) -> list[str]:
        name = self.job.job_name
        return [f"job {name}: {part}: {cause}" for (_, part), cause in self._failures.items()]

    async def run(self, writer: Writer) -> None:
        async with asyncio.TaskGroup() as group:
            for source in self._sources:
                group.create_task(self._follow(source, writer))

    async def _follow(self, source: Source, writer: Writer) -> None:
        """A fault in one source must not stop the allocator: it is reported, and tried again."""
        while True:
            try:
                return await self._take_updates(source, writer)
            except Exception as error:
                log.exception("discovery broke", job=self.job.job_name)
                self._failures[source, _WHOLE] = f"{type(error).__name__}; see the log"
                self.attempted.set()
                await asyncio.sleep(_RETRY_SECONDS)

    async def _take_updates(self, source: Source, writer: Writer) -> None:
        async with contextlib.aclosing(source.updates()) as updates:
            async for update in updates:
                self._failures.pop((source, _WHOLE), None)
                await self._apply(source, update, writer)
                del update  # a whole cluster's worth, which a quiet job would hold for long
                if not self._unheard:
                    self.attempted.set()

    async def _apply(self, source: Source, update: Update, writer: Writer) -> None:
        if len(update) <= _FEW_PARTS and all(isinstance(x, Retained) for x in update.values()):
            outcomes, failures = self._prepare(source, update)
        else:
            loop = asyncio.get_running_loop()
            outcomes, failures = await loop.run_in_executor(_threads, self._prepare, source, update)
        if outcomes or not self._is_whole:
            await writer.change(functools.partial(self._commit, source, outcomes, failures))
        self._note_failures(source, update, failures)

    def _prepare(
        self, source: Source, update: Update
    ) -> tuple[dict[Hashable, Outcomes], dict[str, str]]:
        outcomes: dict[Hashable, Outcomes] = {}
        failures = {}
        for part, found in update.items():
            key = source, part
            try:
                if isinstance(found, ValueError):
                    raise found
                if not isinstance(found, Retained):
                    outcomes[key] = self.target_set.prepare(key, found)
                elif (kept := self.target_set.prepare_kept(found)) or key in self.target_set:
                    outcomes[key] = kept
            except ValueError as error:
                failures[part] = str(error)
            except RecursionError:
                failures[part] = "nested too deeply"
        return outcomes, failures

    def _commit(
        self,
        source: Source,
        outcomes: dict[Hashable, Outcomes],
        failures: dict[str, str],
        allocation: Allocation,
        now: float,
    ) -> None:
        """Until every part has been read once, the job's list would be short, so it is withheld."""
        difference = self.target_set.commit(outcomes)
        if self._is_whole:
            allocation.update_targets(difference.changed, difference.removed, now)
            return
        self._unheard.discard(source)
        for key in [*outcomes, *((source, part) for part in failures)]:
            self._has_been_read[key] = key in outcomes or self._has_been_read.get(key, False)
        if not self._unheard and all(self._has_been_read.values()):
            self._is_whole = True
            self._has_been_read.clear()
            allocation.set_job(self.job.job_name, self.target_set.targets(), now)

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
