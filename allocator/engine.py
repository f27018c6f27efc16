"""Connects discovery and metricsd to the writer, and swaps them when the config changes."""

import asyncio
import contextlib
from pathlib import Path

from allocator.config.settings import ConfigFile
from allocator.discovery.job import JobDiscovery
from allocator.feeds import Feed, feeds_for
from allocator.kubernetes.clusters import Clusters
from allocator.store import Store
from allocator.writer import Writer

# The first placement waits this long for every job and for the loads, so that it sees the
# heaviest targets first. One slow source must not hold up the rest for longer.
_WARM_UP_SECONDS = 5.0


class Engine:
    def __init__(
        self,
        config: ConfigFile,
        folder: Path,
        store: Store | None,
        warm_up_seconds: float | None = _WARM_UP_SECONDS,
    ) -> None:
        """`folder` is the config file's. Raises StateError."""
        self.writer = Writer(config, store)
        self.jobs: dict[str, JobDiscovery] = {}
        self.feeds: list[Feed] = []
        self.started = asyncio.Event()  # the first placement has been published
        self.ready = asyncio.Event()  # and so has the first answer of every source
        self._config, self._folder = config, folder
        self._warm_up_seconds = warm_up_seconds
        self._tasks: dict[JobDiscovery | Feed, asyncio.Task[None]] = {}
        self._group = asyncio.TaskGroup()
        self._clusters = Clusters(None)

    async def run(self) -> None:
        try:
            async with self._clusters, self._group:
                self._start_inputs()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._warm_up_seconds):
                        await self._inputs_attempted()
                await self.writer.flush()
                self._group.create_task(self.writer.run(), name="writer")
                self.started.set()
                await self._inputs_attempted()
                await self.writer.flush()
                self.ready.set()
        finally:
            self.writer.close()

    async def reconfigure(self, config: ConfigFile) -> None:
        """A job that changed keeps its old targets until its new ones are all known."""
        await self.started.wait()
        jobs = {job.job_name: job for job in config.config.jobs()}
        outdated: list[JobDiscovery | Feed] = [
            self.jobs.pop(name)
            for name, running in list(self.jobs.items())
            if (running.job, running.relabels) != (jobs.get(name), config.relabels)
        ]
        for stopped in outdated + list(self.feeds):
            self._tasks.pop(stopped).cancel()
            stopped.attempted.set()
        self._config = config
        await self.writer.change(lambda allocation, now: allocation.configure(config, now))
        self._start_inputs()

    def problems(self) -> list[str]:
        inputs: list[JobDiscovery | Feed] = [*self.jobs.values(), *self.feeds]
        found = [problem for each in inputs for problem in each.problems]
        return [self.writer.store_error, *found] if self.writer.store_error else found

    def _start_inputs(self) -> None:
        config = self._config
        for job in config.config.jobs():
            if job.job_name not in self.jobs:
                self.jobs[job.job_name] = JobDiscovery(
                    job, self._folder, relabels=config.relabels, clusters=self._clusters
                )
                self._start(self.jobs[job.job_name], f"job {job.job_name}")
        self.feeds = feeds_for(config.steelyard)
        for feed in self.feeds:
            self._start(feed, f"pipeline {feed.pipeline}")

    def _start(self, source: JobDiscovery | Feed, name: str) -> None:
        self._tasks[source] = self._group.create_task(source.run(self.writer), name=name)

    async def _inputs_attempted(self) -> None:
        while waiting := [each for each in self._tasks if not each.attempted.is_set()]:
            await waiting[0].attempted.wait()
