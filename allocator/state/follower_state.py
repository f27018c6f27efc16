"""What a follower does with events: it copies the leader's decisions, and makes none of its own."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from allocator.config.settings import WeightOverride
from allocator.placement import events
from allocator.placement.allocation import Allocation
from allocator.placement.history import Entry
from allocator.state.records import AssignmentRecord, CollectorRecord
from allocator.targets.target import Target


class CollectorCopy(NamedTuple):
    record: CollectorRecord
    node: str
    capacity: float
    last_poll: float | None
    filtered_out: bool


class AssignmentCopy(NamedTuple):
    record: AssignmentRecord
    target: Target | None  # None if the follower has it already
    handoff_revision: int


class HistoryCopy(NamedTuple):
    entries: Sequence[Entry]
    removed: Sequence[int]


@dataclass(frozen=True)
class SyncBegan:
    """The first event of an update from the leader."""

    collectors: Sequence[CollectorCopy]  # all of them
    is_snapshot: bool  # if so, any target that the update leaves out is gone


@dataclass(frozen=True)
class AssignmentsSynced:
    copies: Sequence[AssignmentCopy]
    removed: Sequence[int]


@dataclass(frozen=True)
class SyncEnded:
    """The follower now holds exactly this revision."""

    revision: int
    fleet_is_known: bool
    known_jobs: Collection[str]
    overrides: Sequence[WeightOverride]
    history: HistoryCopy | None  # None if the leader's release keeps none


SyncEvent = SyncBegan | AssignmentsSynced | SyncEnded


class FollowerState:
    """It takes its own config and jobs, since they hold secrets, but never changes the table for
    them. An update may be cut off at any event: each target then has its old state or its new."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation, self._table = allocation, allocation.table
        self.revision = self._table.revision - 1  # the last that has been copied in full
        self._collectors: dict[str, CollectorCopy] = {}  # as the open update gives them
        self._unconfirmed: set[int] = set()  # targets that the open snapshot has not listed yet
        self._is_snapshot = False
        self.apply(events.ConfigChanged(allocation.config), 0)

    def apply(self, event: events.Event, _now: float) -> None:
        """Any other event was meant for a leader, and is ignored."""
        match event:
            case events.ConfigChanged(config):
                self._allocation.set_config(config)
                if not config.prometheus_cr.enabled:
                    self._allocation.set_jobs(config.config.jobs())
            case events.JobsChanged(jobs):
                self._allocation.set_jobs(jobs)

    def sync(self, event: SyncEvent) -> None:
        match event:
            case SyncBegan(collectors, is_snapshot):
                self._is_snapshot = is_snapshot
                self._unconfirmed = set(self._table.assignments if is_snapshot else ())
                self._collectors = {copy.record.name: copy for copy in collectors}
                for name in self._collectors:
                    self._table.ensure_collector(name)
            case AssignmentsSynced(copies, removed):
                self._remove(removed)
                self._copy_assignments(copies)
            case SyncEnded():
                self._remove(self._unconfirmed)
                self._copy_collectors()
                self._table.set_overrides(event.overrides)
                if event.history:
                    self._copy_history(event.history)
                self._allocation.known_jobs = set(event.known_jobs)
                self._allocation.fleet_is_known = event.fleet_is_known
                self.revision = event.revision

    def _remove(self, target_ids: Collection[int]) -> None:
        for target_id in target_ids:
            if assignment := self._table.assignments.get(target_id):
                self._table.remove(assignment)

    def _copy_assignments(self, copies: Sequence[AssignmentCopy]) -> None:
        table = self._table
        for record, target, handoff_revision in copies:
            self._unconfirmed.discard(record.id)
            current = target or table.assignments[record.id].target
            table.replace(record.restore(table.collectors, current, handoff_revision))

    def _copy_history(self, copy: HistoryCopy) -> None:
        history = self._table.history
        left_out = history.entries.keys() - {entry.number for entry in copy.entries}
        history.restore(copy.entries, left_out if self._is_snapshot else copy.removed)

    def _copy_collectors(self) -> None:
        table, copies = self._table, self._collectors
        for name in table.collectors.keys() - copies.keys():
            table.remove_collector(name)
        for name, copy in copies.items():
            collector = table.collectors[name]
            table.update_collector(collector, **msgspec.structs.asdict(copy.record))
            collector.node, collector.capacity = copy.node, copy.capacity
            collector.last_poll = copy.last_poll
        self._allocation.filtered_out = {name for name, copy in copies.items() if copy.filtered_out}
