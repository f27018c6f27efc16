"""Follows metricsd's pipelines. While metricsd is away, its last loads and filter stay in force."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import structlog

from allocator.config.settings import Settings
from allocator.placement.events import (
    CollectorsFiltered,
    Emit,
    Event,
    LoadsInterrupted,
    LoadsReported,
)
from steelyard import client
from steelyard.daemon.peers import PeerEndpoint

# Makes events of a pipeline's decisions, and says what is wrong with them, if anything.
_Translate = Callable[[client.Decisions], tuple[list[Event], str | None]]

log = structlog.get_logger()


class MetricsdWatcher:
    def __init__(
        self,
        endpoint: client.Endpoint,
        pipeline: str,
        translate: _Translate,
        when_away: list[Event],
        emit: Emit,
    ) -> None:
        """`when_away` is emitted each time that the stream breaks."""
        self._when_away = when_away
        self.pipeline = pipeline
        self.attempted = asyncio.Event()
        self.connected = False
        self._problem: str | None = None
        self._endpoint, self._translate, self._emit = endpoint, translate, emit

    @property
    def problems(self) -> list[str]:
        place = f"metricsd at {self._endpoint.address}, pipeline {self.pipeline}"
        return [f"{place}: {self._problem}"] if self._problem else []

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:

            def failed(problem: str) -> None:
                if self.connected or not self.attempted.is_set():
                    group.create_task(self._emit(*self._when_away))
                self._report(problem, connected=False)

            async for decisions in client.follow(self._endpoint, self.pipeline, on_error=failed):
                events, problem = self._translate(decisions)
                await self._emit(*events)
                self._report(problem, connected=True)

    def _report(self, problem: str | None, *, connected: bool) -> None:
        if problem and (connected != self.connected or not self._problem):
            log.warning("no fresh data from metricsd", pipeline=self.pipeline, error=problem)
        elif not problem and (self._problem or not self.connected):
            log.info("following metricsd", pipeline=self.pipeline)
        self.connected, self._problem = connected, problem
        self.attempted.set()


def watchers_for(settings: Settings, folder: Path, emit: Emit) -> list[MetricsdWatcher]:
    link = settings.metricsd
    names = link.ca_file, link.cert_file, link.key_file, link.token_file
    ca, cert, key, token = (folder / name if name else None for name in names)
    endpoint = PeerEndpoint(link.address, ca, cert, key, token, link.server_name)
    watchers = []
    if name := link.load_pipeline:
        watchers.append(MetricsdWatcher(endpoint, name, _as_loads, [LoadsInterrupted()], emit))
    if name := link.collector_pipeline:
        watchers.append(MetricsdWatcher(endpoint, name, _as_filter, [], emit))
    return watchers


def _as_loads(decisions: client.Decisions) -> tuple[list[Event], str | None]:
    if not decisions.weighers:
        return [LoadsInterrupted()], "it has no weigher to take loads from"
    weigher = decisions.weighers[0]
    loads = LoadsReported(decisions.key_labels, weigher.values)
    if weigher.stale:
        return [loads, LoadsInterrupted()], "its data is stale, so the last loads stand"
    return [loads], None


def _as_filter(decisions: client.Decisions) -> tuple[list[Event], str | None]:
    if len(decisions.key_labels) > 1:
        return [], "it must map series to collector names, not to compound keys"
    return [CollectorsFiltered(_Excluded(decisions))], None


class _Excluded:
    """Answers for any name, since a collector may appear after the decisions were made."""

    def __init__(self, decisions: client.Decisions) -> None:
        self._decisions = decisions

    def __contains__(self, name: object) -> bool:
        return self._decisions.excludes((str(name),))
