"""Finds the collectors by `collectors_from`, with the same machinery as a job's targets."""

import asyncio
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pydantic
import structlog

from allocator.config.jobs import CollectorsFrom
from allocator.config.settings import MAX_COLLECTORS, ListedCollector
from allocator.config.top_level import ConfigFile
from allocator.inputs.jobs import Context, JobDiscovery
from allocator.placement import events
from allocator.placement.allocation import Allocation
from allocator.state.writer import Writer
from allocator.targets.relabel import Labels
from allocator.targets.target import Target
from steelyard.daemon import waiting
from steelyard.phrases import some

_REVIEW_SECONDS = 1.0  # a source that fails or recovers sends no event
_KEPT = "the last collectors are kept"

log = structlog.get_logger()

Collectors = Mapping[str, ListedCollector]  # by name


class Found(NamedTuple):
    collectors: Collectors = {}
    problems: Sequence[str] = ()


def collectors_of(label_sets: Iterable[Labels]) -> Found:
    """Takes final labels. A mistake in one is reported, and removes nobody."""
    collectors: dict[str, ListedCollector] = {}
    bad_capacity, ambiguous = set(), set()
    # Sorted, so that the same one of two with one name wins each time.
    for labels in sorted(label_sets, key=lambda labels: sorted(labels.items())):
        name = labels.get("name") or labels["instance"]
        own = {k: v for k, v in labels.items() if k != "job" and not k.startswith("__")}
        fields = {k: v for k, v in labels.items() if k in ("zone", "node", "capacity")}
        fields["name"] = name
        try:
            collector = ListedCollector.model_validate(fields | {"labels": own})
        except pydantic.ValidationError:
            bad_capacity.add(name)
            collector = ListedCollector.model_validate(fields | {"labels": own, "capacity": 1})
        if _identity(collectors.setdefault(name, collector)) != _identity(collector):
            ambiguous.add(name)
    causes = {
        "the capacity is not a number from 0.001 to 1e9, so it counts as 1": bad_capacity,
        "the name is found twice, with different labels": ambiguous,
    }
    problems = [f"{some(sorted(names))}: {cause}" for cause, names in causes.items() if names]
    return Found(collectors, problems)


def _identity(collector: ListedCollector) -> dict[str, str]:
    """One collector may be found at several addresses."""
    return {key: value for key, value in collector.labels.items() if key != "instance"}


class Roster:
    """Decides who the collectors are, from what is found now and from who they were."""

    def __init__(
        self, listed: Iterable[ListedCollector], before: Iterable[ListedCollector]
    ) -> None:
        """`before` has those of an earlier leader, start or config. Their labels may be lost."""
        self._listed = {each.name: each for each in listed}
        self._last: Collectors = {c.name: c for c in before if c.name not in self._listed}
        # Any source may have named these, so they stay until every source has answered.
        self._unconfirmed = self._last

    def review(self, found: Collectors, *, is_whole: bool) -> tuple[Collectors, list[str]]:
        """`is_whole` says that every source has answered, and that none is failing."""
        problems = []
        if len(found) > MAX_COLLECTORS:
            problems.append(f"it finds more than the limit of {MAX_COLLECTORS:,}, so {_KEPT}")
        elif found:
            if is_whole:
                self._unconfirmed = {}
            self._last = {**self._unconfirmed, **found}
        elif is_whole:
            if self._listed:  # Stored names that no source confirms must not hold these up.
                self._unconfirmed = {}
                self._last = {name: each for name, each in self._last.items() if each.labels}
            # More likely a deleted file or a lost DNS record than a fleet that has gone.
            problems.append("it finds no collector" + (f", so {_KEPT}" if self._last else ""))
        return {**self._last, **self._listed}, problems

    @property
    def has_labels(self) -> bool:
        """Each that is found has at least `instance`. The stored state has only names."""
        return all(each.labels for each in self._last.values())


class DiscoveredCollectors:
    def __init__(self, config: ConfigFile, context: Context, writer: Writer) -> None:
        finder, self._listed = self.reads(config)
        assert finder
        self.attempted = asyncio.Event()
        self._writer = writer
        # No list of this job's was served, and a real job may have its name.
        context = dataclasses.replace(context, last_served=lambda _: ())
        self._discovery = JobDiscovery(finder.as_job(), context, self._take, relabels=True)
        self._targets: dict[int, Target] | None = None  # None until they have been listed
        self._changed = asyncio.Event()
        self._problems: list[str] = []

    @staticmethod
    def reads(config: ConfigFile) -> tuple[CollectorsFrom | None, list[ListedCollector]]:
        """A change to these calls for a new one."""
        return config.steelyard.collectors_from, config.steelyard.collectors

    @property
    def problems(self) -> list[str]:
        failures = (each.removeprefix("job ") for each in self._discovery.problems)
        return [*failures, *(f"collectors_from: {each}" for each in self._problems)]

    async def run(self) -> None:
        roster = Roster(self._listed, await self._writer.read(_present))
        found, last = Found(), None
        async with asyncio.TaskGroup() as group:
            group.create_task(self._discovery.run())
            await self._discovery.attempted.wait()
            while True:
                is_whole = self._targets is not None and not self._discovery.problems
                if self._changed.is_set() and self._targets is not None:
                    self._changed.clear()
                    labels = (each.labels for each in list(self._targets.values()))
                    found = await asyncio.to_thread(collectors_of, labels)
                members, problems = roster.review(found.collectors, is_whole=is_whole)
                # With nobody known and a source failing, an empty fleet would be a guess.
                if (members or is_whole) and members != last:
                    last = members
                    log.info("collectors changed", collectors=len(members))
                    ordered = [members[name] for name in sorted(members)]
                    event = events.CollectorsChanged(ordered, has_labels=roster.has_labels)
                    await self._writer.emit(event)
                if not roster.has_labels:
                    problems.append("stored collectors have no labels, so pools and zones wait")
                self._report([*found.problems, *problems])
                self.attempted.set()
                await waiting.set_or_after(_REVIEW_SECONDS, self._changed)

    async def _take(self, *changes: events.Event) -> None:
        for change in changes:
            match change:
                case events.TargetsListed(_, targets):
                    self._targets = {each.id: each for each in targets}
                case events.TargetsChanged(changed, removed) if self._targets is not None:
                    self._targets |= {each.id: each for each in changed}
                    for target_id in removed:
                        del self._targets[target_id]
        self._changed.set()

    def _report(self, problems: list[str]) -> None:
        for problem in problems:
            if problem not in self._problems:
                log.error("collectors_from has a problem", error=problem)
        self._problems = problems


def _present(allocation: Allocation, _now: float) -> list[ListedCollector]:
    return [
        ListedCollector.model_construct(
            name=c.name, node=c.node, capacity=c.capacity, zone=c.zone, labels=dict(c.labels)
        )
        for c in allocation.table.collectors.values()
    ]
