"""`--adopt-from`: reads who scrapes what from a running Target Allocator or Steelyard."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple, TypeVar
from urllib.parse import quote_plus

import aiohttp
import msgspec
import structlog

from allocator.config.jobs import Job
from allocator.targets.relabel import Labels
from allocator.targets.target import Target, TargetBuilder
from steelyard.daemon import http_errors
from steelyard.daemon.redaction import without_password

_TIMEOUT_SECONDS = 15.0
_LAST_JOBS_SECONDS = 2.0  # once some lists have been read, since those grow stale meanwhile
_RETRY_SECONDS = 0.5
_REQUEST_SECONDS = 60.0

T = TypeVar("T")

log = structlog.get_logger()


class _Group(msgspec.Struct):
    targets: list[str]
    labels: dict[str, str] | None = None


class _CollectorList(msgspec.Struct):
    targets: list[_Group] | None = None


class Entry(NamedTuple):
    job: str
    address: str
    collector: str
    target_id: int | None  # None if our configuration makes no target of it


class Adoption:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self.problems: list[str] = []
        # By job, then collector. `take` removes a job from it.
        self.lists: dict[str, dict[str, _CollectorList]] = {}
        self._taken: list[Entry] = []

    async def fetch(self) -> None:
        """It gives up in the end, since after a crash there may be nobody left to ask."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _TIMEOUT_SECONDS
        while problem := await self._fetch_missing():
            if self.lists:
                deadline = min(deadline, loop.time() + _LAST_JOBS_SECONDS)
            if loop.time() > deadline:
                self.problems = [f"cannot adopt from {without_password(self.url)}: {problem}"]
                log.error("placing afresh whatever was not adopted", error=self.problems[0])
                return
            await asyncio.sleep(_RETRY_SECONDS)
        log.info("adopting", source=without_password(self.url), jobs=len(self.lists))

    def take(self, job: Job, relabels: bool) -> list[tuple[Target, list[str]]]:
        """The job's targets under our ids, each with its collectors. Slow: call it in a thread."""
        builder = TargetBuilder(job, relabels=relabels)
        served: dict[int, tuple[Target, list[str]]] = {}
        for collector, address, labels in _unpack(self.lists.pop(job.job_name, {})):
            # With no entry, it counts as undiscovered until we find it ourselves.
            target = builder.build({**labels, "__address__": address})
            target_id = target.id if isinstance(target, Target) else None
            self._taken.append(Entry(job.job_name, address, collector, target_id))
            if isinstance(target, Target):
                served.setdefault(target.id, (target, []))[1].append(collector)
        return list(served.values())

    def labels(self, job: str) -> list[Labels]:
        """The discovered labels of the job's targets. Call it before `take`."""
        return [
            labels | {"__address__": address} for _, address, labels in _unpack(self.lists[job])
        ]

    def entries(self) -> Iterator[Entry]:
        """Everything that the other allocator served."""
        yield from self._taken
        for job, lists in self.lists.items():
            yield from (Entry(job, address, name, None) for name, address, _ in _unpack(lists))

    async def _fetch_missing(self) -> str | None:
        """Returns the last thing that went wrong, if anything did."""
        problem = None
        timeout = aiohttp.ClientTimeout(_REQUEST_SECONDS, sock_connect=5)
        async with aiohttp.ClientSession(timeout=timeout) as session:

            async def get(path: str, kind: type[T]) -> T | None:
                nonlocal problem
                try:
                    async with session.get(self.url + path) as response:
                        if response.status == 200:
                            return msgspec.json.decode(await response.read(), type=kind)
                        problem = f"{path}: HTTP status {response.status}"
                except (aiohttp.ClientError, OSError, ValueError) as error:
                    problem = f"{path}: {http_errors.describe(error)}"
                return None

            for job in (await get("/jobs", dict[str, object]) or {}).keys() - self.lists.keys():
                lists = await get(f"/jobs/{quote_plus(job)}/targets", dict[str, _CollectorList])
                if lists is not None:
                    self.lists[job] = lists
        return problem


def _unpack(lists: dict[str, _CollectorList]) -> Iterator[tuple[str, str, dict[str, str]]]:
    for collector in sorted(lists):
        for group in lists[collector].targets or ():
            yield from ((collector, address, group.labels or {}) for address in group.targets)
