"""Keeps the engine's configuration in step with a namespace and with the files."""

import asyncio
import time

import structlog

from metricsd.api import status
from metricsd.cluster import namespace, reporter
from metricsd.cluster.namespace import Namespace, Settings
from metricsd.cluster.reporter import Reporter
from metricsd.config.linked import Config
from metricsd.engine import Engine
from steelyard.daemon import waiting

_BURST_SECONDS = 0.1  # batches changes that come together, as from one `kubectl apply`
_TICK_SECONDS = 1.0
_PATIENCE_SECONDS = 10.0  # how long the files' pipelines wait for a silent API server

log = structlog.get_logger()


class Follower:
    """The only caller of `Engine.reconfigure` while a namespace is followed."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.has_config = asyncio.Event()
        """Run the engine only once this is set, or it would be ready with no pipelines."""
        self._engine, self._settings, self._files = engine, settings, engine.config
        self._namespace: Namespace | None = None
        self._configuring = asyncio.Lock()

    def why_not_ready(self) -> str | None:
        if not (self._namespace and self.has_config.is_set()):
            return "; ".join(["the cluster has not been read yet", *self._engine.cluster_problems])
        config, verdicts = self._namespace.outcome.config, self._namespace.outcome.verdicts.values()
        # It could answer nothing, so it must not replace a replica that has their last good forms.
        if not config.pipelines and any(each.entry.kind == "Pipeline" for each in verdicts):
            return f"every Pipeline is refused: {config.refused[0]}"
        return None

    async def use_files(self, files: Config) -> None:
        """Returns once they are in force, unless the engine has yet to start."""
        self._files = files
        if self._namespace and self.has_config.is_set():
            await self._configure(self._namespace)

    async def run(self) -> None:
        async with namespace.watch(self._settings) as watched, asyncio.TaskGroup() as group:
            self._namespace, writer = watched, Reporter(watched)
            group.create_task(self._report(watched, writer), name="status")
            patient_until = time.monotonic() + _PATIENCE_SECONDS
            while True:
                watched.changed.clear()
                await self._configure(watched, is_late=time.monotonic() > patient_until)
                self._show(watched.problems() + writer.problems)
                await waiting.set_or_after(_TICK_SECONDS, watched.changed)
                await asyncio.sleep(_BURST_SECONDS)

    async def _configure(self, watched: Namespace, *, is_late: bool = False) -> None:
        async with self._configuring:
            was_listed = watched.is_listed  # the last list may come in during `admit`
            config, old = await watched.admit(self._files), self._engine.config
            files_suffice = self._files.pipelines and (is_late or watched.problems())
            if (was_listed and watched.is_known) or files_suffice:
                self.has_config.set()
            if self.has_config.is_set() and config is not old:
                await self._engine.reconfigure(config)
                _log_changes(old, config)

    async def _report(self, watched: Namespace, writer: Reporter) -> None:
        """A task of its own, so that a slow write delays no change."""
        engine = self._engine
        await self.has_config.wait()
        while True:
            if watched.outcome.verdicts:
                async with self._configuring:
                    untried = {name for name, each in engine.pollers.items() if not each.tried}
                    await engine.catch_up()
                    views = dict(reporter.views(watched.outcome, status.describe(engine), untried))
                await writer.report(views)
            else:
                writer.problems = []
            await asyncio.sleep(_TICK_SECONDS)

    def _show(self, problems: list[str]) -> None:
        before, self._engine.cluster_problems = self._engine.cluster_problems, problems
        for problem in problems:
            if problem not in before:
                log.warning("cannot follow the cluster", problem=problem)
        if before and not problems:
            log.info("following the cluster again")


def _log_changes(old: Config, new: Config) -> None:
    before = set(old.refused)
    for problem in new.refused:
        if problem not in before:
            log.error("resource refused", problem=str(problem))
    if new.hash != old.hash:
        log.info("the rules in force have changed", hash=new.hash, pipelines=len(new.pipelines))
