"""Follows metricsd's pipelines. While it is away, what it said last stands."""

import asyncio
import functools
from collections.abc import Callable
from pathlib import Path

import structlog

from allocator.config.settings import Settings
from allocator.placement.allocation import Allocation
from allocator.state.writer import Writer
from steelyard import client

log = structlog.get_logger()


class MetricsdWatcher:
    def __init__(
        self,
        endpoint: client.Endpoint,
        pipeline: str,
        apply: Callable[[Allocation, client.Decisions], str | None],
    ) -> None:
        """`apply` runs in the writer's thread, and returns what is wrong with the data, if any."""
        self.pipeline = pipeline
        self.attempted = asyncio.Event()
        self.connected = False
        self._problem: str | None = None
        self._endpoint, self._apply = endpoint, apply

    @property
    def problems(self) -> list[str]:
        place = f"metricsd at {self._endpoint.address}, pipeline {self.pipeline}"
        return [f"{place}: {self._problem}"] if self._problem else []

    async def run(self, writer: Writer) -> None:
        async for decisions in client.follow(self._endpoint, self.pipeline, on_error=self._failed):
            problem = await writer.change(functools.partial(self._take, decisions))
            self._report(problem, connected=True)

    def _take(self, decisions: client.Decisions, allocation: Allocation, _now: float) -> str | None:
        return self._apply(allocation, decisions)

    def _failed(self, problem: str) -> None:
        self._report(problem, connected=False)

    def _report(self, problem: str | None, *, connected: bool) -> None:
        if problem and (connected != self.connected or not self._problem):
            log.warning("no fresh data from metricsd", pipeline=self.pipeline, error=problem)
        elif not problem and (self._problem or not self.connected):
            log.info("following metricsd", pipeline=self.pipeline)
        self.connected, self._problem = connected, problem
        self.attempted.set()


def watchers_for(settings: Settings, folder: Path) -> list[MetricsdWatcher]:
    link = settings.metricsd
    names = link.ca_file, link.cert_file, link.key_file, link.token_file
    ca, cert, key, token = (folder / name if name else None for name in names)
    endpoint = client.Endpoint(link.address, ca, cert, key, token, link.server_name)
    uses = (link.load_pipeline, _apply_loads), (link.collector_pipeline, _apply_filter)
    return [MetricsdWatcher(endpoint, pipeline, apply) for pipeline, apply in uses if pipeline]


def _apply_loads(allocation: Allocation, decisions: client.Decisions) -> str | None:
    if not decisions.weighers:
        return "it has no weigher to take loads from"
    weigher = decisions.weighers[0]
    allocation.set_loads(decisions.key_labels, weigher.values)
    return "its data is stale, so the last loads stand" if weigher.stale else None


def _apply_filter(allocation: Allocation, decisions: client.Decisions) -> str | None:
    if len(decisions.key_labels) > 1:
        return "it must map series to collector names, not to compound keys"
    allocation.filtered_out = _Excluded(decisions)
    return None


class _Excluded:
    """Answers for any name, since a collector may appear after the decisions were made."""

    def __init__(self, decisions: client.Decisions) -> None:
        self._decisions = decisions

    def __contains__(self, name: object) -> bool:
        return self._decisions.excludes((str(name),))
