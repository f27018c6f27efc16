"""Passes on the jobs that prometheus-operator's resources describe, as they change."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence

import structlog

from allocator.config.jobs import Job
from allocator.config.loading import masked
from allocator.config.top_level import ConfigFile
from steelyard.kubernetes.clusters import Clusters

log = structlog.get_logger()


class GeneratedJobs:
    def __init__(
        self,
        config: ConfigFile,
        clusters: Clusters,
        on_change: Callable[[Sequence[Job]], Awaitable[None]],
        can_serve_secrets: Callable[[], bool],
    ) -> None:
        """The engine gets the jobs, since it must start and stop their discovery."""
        self._can_serve_secrets = can_serve_secrets
        self._jobs: Sequence[Job] | None = None
        self.skipped = 0
        self.problems: list[str] = []
        self.attempted = asyncio.Event()
        self._config, self._clusters, self._on_change = config, clusters, on_change

    async def run(self) -> None:
        from allocator.monitors import watcher  # only if it is used, since it takes 3 MB

        config = self._config
        changes = watcher.follow(
            self._clusters,
            config.prometheus_cr,
            config.steelyard.discovery,
            config.collector_namespace,
        )
        async with contextlib.aclosing(changes):
            async for found in changes:
                for problem in set(found.problems).difference(self.problems):
                    log.warning("trouble with prometheus_cr", problem=problem)
                self.problems, self.skipped = list(found.problems), found.skipped
                if found.jobs is not None and found.jobs != self._jobs:
                    if not self._can_serve_secrets():
                        await asyncio.to_thread(self._warn_of_secrets, found.jobs)
                    self._jobs = found.jobs
                    await self._on_change(found.jobs)
                if found.jobs is not None or found.problems:
                    self.attempted.set()

    def _warn_of_secrets(self, jobs: Sequence[Job]) -> None:
        known = {job.job_name: job for job in self._jobs or ()}
        for job in jobs:
            old = known.get(job.job_name)
            if job is not old and job.has_secrets and not (old and old.has_secrets):
                log.warning("check the configuration", problem=masked(job.job_name))
