"""Turns the updates of one job's sources into events."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

from allocator.config.jobs import Job
from allocator.discovery.source import Update
from allocator.placement.events import TargetsChanged, TargetsListed
from allocator.targets.target import TargetBuilder
from allocator.targets.target_set import Outcomes, TargetSet


class Prepared(NamedTuple):
    source: Hashable
    outcomes: dict[Hashable, Outcomes]  # by source and part
    failures: dict[str, str]  # why, by part


class JobTargets:
    """An update is first relabeled by `prepare`, which is slow but changes nothing, and may run in
    any thread. `commit` and any search of `target_set` must share one thread."""

    def __init__(self, job: Job, sources: Collection[Hashable], *, relabels: bool) -> None:
        self.job = job
        self.target_set = TargetSet(TargetBuilder(job, relabels=relabels))
        self.unheard = set(sources)  # those that have neither answered nor failed yet
        self.is_complete = False
        self._has_been_read: dict[Hashable, bool] = {}

    @property
    def unread(self) -> set[Hashable]:
        """Each (source, part) that has only ever failed, and so holds the job back."""
        return {key for key, is_read in self._has_been_read.items() if not is_read}

    def prepare(self, source: Hashable, update: Update) -> Prepared:
        outcomes: dict[Hashable, Outcomes] = {}
        failures = {}
        for part, found in update.items():
            key = source, part
            if isinstance(found, ValueError):
                failures[part] = str(found)
                continue
            try:
                if not (relabeled := self.target_set.prepare(key, found)).changes_nothing:
                    outcomes[key] = relabeled
            except ValueError as error:
                failures[part] = str(error)
        return Prepared(source, outcomes, failures)

    def commit(self, prepared: Prepared) -> TargetsListed | TargetsChanged | None:
        """None until every part of every source has been read once.

        Before that the job's lists would be too short, and collectors would drop targets.
        """
        source, outcomes, failures = prepared
        difference = self.target_set.commit(outcomes)
        if self.is_complete:
            return TargetsChanged(difference.changed, difference.removed)
        self.unheard.discard(source)
        for key in [*outcomes, *((source, part) for part in failures)]:
            self._has_been_read[key] = key in outcomes or self._has_been_read.get(key, False)
        if self.unheard or not all(self._has_been_read.values()):
            return None
        self.is_complete = True
        self._has_been_read.clear()
        return TargetsListed(self.job.job_name, self.target_set.targets())
