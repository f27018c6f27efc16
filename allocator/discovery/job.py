"""Runs one job's sources, and passes what they find to the allocation."""

import asyncio
import functools
from collections.abc import Hashable
from pathlib import Path

import structlog

from allocator.catalog import Catalog, Outcomes
from allocator.config.jobs import Job
from allocator.discovery.files import FileSource
from allocator.discovery.http import HttpSource
from allocator.discovery.source import Source, StaticSource, Update
from allocator.kubernetes.clusters import Clusters
from allocator.placement.allocation import Allocation
from allocator.targets import TargetMaker
from allocator.writer import Writer

log = structlog.get_logger()


class JobDiscovery:
    def __init__(self, job: Job, folder: Path, *, relabels: bool, clusters: Clusters) -> None:
        self.job, self.relabels = job, relabels
        self.catalog = Catalog(TargetMaker(job, relabels=relabels))
        self.attempted = asyncio.Event()  # every source has answered or failed, once
        self._sources: list[Source] = [
            StaticSource(job.static_configs),
            *(FileSource(config, folder) for config in job.file_sd_configs),
            *(HttpSource(config, folder) for config in job.http_sd_configs),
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
        async for update in source.updates():
            outcomes, failures = await asyncio.to_thread(self._prepare, source, update)
            await writer.change(functools.partial(self._commit, source, outcomes, failures))
            self._note_failures(source, update, failures)
            if not self._unheard:
                self.attempted.set()

    def _prepare(
        self, source: Source, update: Update
    ) -> tuple[dict[Hashable, Outcomes], dict[str, str]]:
        outcomes: dict[Hashable, Outcomes] = {}
        failures = {}
        for part, found in update.items():
            try:
                if isinstance(found, ValueError):
                    raise found
                outcomes[source, part] = self.catalog.prepare((source, part), found)
            except ValueError as error:
                failures[part] = str(error)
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
        difference = self.catalog.commit(outcomes)
        if self._is_whole:
            allocation.update_targets(difference.changed, difference.removed, now)
            return
        self._unheard.discard(source)
        for key in [*outcomes, *((source, part) for part in failures)]:
            self._has_been_read[key] = key in outcomes or self._has_been_read.get(key, False)
        if not self._unheard and all(self._has_been_read.values()):
            self._is_whole = True
            allocation.set_job(self.job.job_name, self.catalog.targets(), now)

    def _note_failures(self, source: Source, update: Update, failures: dict[str, str]) -> None:
        for part in update:
            before = self._failures.pop((source, part), None)
            if cause := failures.get(part):
                self._failures[source, part] = cause
            if cause and cause != before:
                log.error("discovery failed", job=self.job.job_name, source=part, error=cause)
            elif before and not cause:
                log.info("discovery recovered", job=self.job.job_name, source=part)
