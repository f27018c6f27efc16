"""The flat form of assignments and collectors, in which they are stored and sent to followers.

A record's fields are its table's columns, and have the same names in `replication.proto`. A new
stored field needs a line in the record, `of` and `restore`, a migration, and a proto field.
"""

import sys
from collections.abc import Mapping
from typing import Self

import msgspec

from allocator.placement.model import (
    Assignment,
    Collector,
    Handoff,
    Reason,
    Unfetched,
    WeightSource,
)
from allocator.targets.target import Target


class AssignmentRecord(msgspec.Struct, gc=False):
    """Labels are left out, because discovery supplies them again. Times are seconds since 1970."""

    id: int
    job: str
    interval: float
    workload: str
    seat: str  # Target.replica_key
    weight: int
    source: str
    dedicated: int
    measured: int
    inherited: int
    owner: str  # empty for none
    reason: str
    since: float
    strikes: int  # Assignment.crash_count
    previous_owner: str
    handoff_ends_at: float  # 0 until it is known

    @classmethod
    def of(cls, assignment: Assignment) -> Self:
        target, owner, handoff = assignment.target, assignment.owner, assignment.handoff
        # By position, which is four times as fast as by name. Plain str and int, because sqlite3
        # is slow to bind an enum or a bool.
        return cls(
            target.id,
            target.job,
            target.interval,
            target.workload,
            target.replica_key,
            assignment.weight,
            str(assignment.source),
            int(assignment.dedicated),
            assignment.measured,
            assignment.inherited,
            owner.name if owner else "",
            str(assignment.reason),
            assignment.since,
            assignment.crash_count,
            handoff.previous.name if handoff else "",
            (handoff.ends_at or 0.0) if handoff else 0.0,
        )

    def restore(
        self,
        collectors: Mapping[str, Collector],
        target: Target | None = None,
        handoff_revision: int = 0,
    ) -> Assignment:
        """Without `target`, it is undiscovered. Raises KeyError or ValueError for a bad record."""
        handoff = None
        if self.previous_owner:
            previous = collectors[self.previous_owner]
            handoff = Handoff(previous, handoff_revision, self.handoff_ends_at or None)
        return Assignment(
            target or self._undiscovered_target(),
            weight=self.weight,
            source=WeightSource(self.source),
            dedicated=bool(self.dedicated),
            measured=self.measured,
            inherited=self.inherited,
            owner=collectors[self.owner] if self.owner else None,
            handoff=handoff,
            reason=Reason(self.reason),
            since=self.since,
            crash_count=self.strikes,
        )

    def _undiscovered_target(self) -> Target:
        job, interval = sys.intern(self.job), self.interval
        return Target(
            self.id, job, interval=interval, workload=self.workload, replica_key=self.seat
        )


class CollectorRecord(msgspec.Struct, frozen=True):
    """Each field has the name of Collector's."""

    name: str
    lost: bool
    draining: bool
    quarantine: bool
    unfetched: dict[str, Unfetched]
    quiet_at: float

    @classmethod
    def of(cls, c: Collector) -> Self:
        return cls(c.name, c.lost, c.draining, c.quarantine, dict(c.unfetched), c.quiet_at)
