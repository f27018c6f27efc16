"""Follows metricsd's pipelines. While metricsd is away, its last loads and filter stay in force."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import structlog

from allocator.config.settings import Settings
from allocator.placement.events import CollectorsFiltered, Emit, Event, LoadsReported
from steelyard import client

# Makes an event of a pipeline's decisions if it can, and says what is wrong with them, if anything.
_Translate = Callable[[client.Decisions], tuple[Event | None, str | None]]

log = structlog.get_logger()


class MetricsdWatcher:
    def __init__(
        self, endpoint: client.Endpoint, pipeline: str, translate: _Translate, emit: Emit
    ) -> None:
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
        async for decisions in client.follow(self._endpoint, self.pipeline, on_error=self._failed):
            event, problem = self._translate(decisions)
            if event:
                await self._emit(event)
            self._report(problem, connected=True)

    def _failed(self, problem: str) -> None:
        self._report(problem, connected=False)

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
    endpoint = client.Endpoint(link.address, ca, cert, key, token, link.server_name)
    uses = (link.load_pipeline, _as_loads), (link.collector_pipeline, _as_filter)
    return [MetricsdWatcher(endpoint, name, translate, emit) for name, translate in uses if name]


def _as_loads(decisions: client.Decisions) -> tuple[Event | None, str | None]:
    if not decisions.weighers:
        return None, "it has no weigher to take loads from"
    weigher = decisions.weighers[0]
    problem = "its data is stale, so the last loads stand" if weigher.stale else None
    return LoadsReported(decisions.key_labels, weigher.values), problem


def _as_filter(decisions: client.Decisions) -> tuple[Event | None, str | None]:
    if len(decisions.key_labels) > 1:
        return None, "it must map series to collector names, not to compound keys"
    return CollectorsFiltered(_Excluded(decisions)), None


class _Excluded:
    """Answers for any name, since a collector may appear after the decisions were made."""

    def __init__(self, decisions: client.Decisions) -> None:
        self._decisions = decisions

    def __contains__(self, name: object) -> bool:
        return self._decisions.excludes((str(name),))
