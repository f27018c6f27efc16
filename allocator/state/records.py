"""The flat form of the state, in which it is stored and sent to followers.

A record's fields are its table's columns, and have the same names in `replication.proto`. A new
stored field needs a line in the record, `of` and `restore`, a migration, and a proto field. If it
is a time, `shifted` must move it too: that turns `clock.now()` into wall time, and back.
"""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import msgspec
from msgspec.structs import replace

from allocator.placement.history import Entry
from allocator.placement.model import (
    Assignment,
    Collector,
    Handoff,
    Reason,
    Unfetched,
    WeightSource,
)
from allocator.targets.target import Target

# The release that defined schema 1 would call a file with any other reason damaged.
_REASONS_IN_SCHEMA_1 = frozenset(
    {
        "least_loaded",
        "predecessor",
        "hashed",
        "same_node",
        "alone",
        "adopted",
        "owner_lost",
        "move_called_off",
        "quarantined",
        "rebalanced",
        "made_room",
        "drained",
        "over_max_load",
        "no_collector",
        "no_room",
        "no_collector_on_node",
        "awaiting_trial",
    }
)
_NEAREST_IN_SCHEMA_1 = {"owner_failing": "owner_lost"}
_ENTRY_DECODER: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)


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

    def shifted(self, seconds: float) -> Self:
        if not seconds:
            return self
        since, ends_at = _shift(self.since, seconds), _shift(self.handoff_ends_at, seconds)
        return replace(self, since=since, handoff_ends_at=ends_at)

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

    def shifted(self, seconds: float) -> Self:
        return replace(self, quiet_at=_shift(self.quiet_at, seconds))


def reason_in_schema_1(reason: str, *, has_owner: bool) -> str:
    if reason in _REASONS_IN_SCHEMA_1:
        return reason
    return _NEAREST_IN_SCHEMA_1.get(reason, "rebalanced" if has_owner else "no_collector")


def encode_entry(entry: Entry, shift: float) -> bytes:
    return msgspec.json.encode(replace(entry, at=entry.at + shift))


def decode_entries(texts: Iterable[str | bytes], shift: float) -> Iterator[Entry]:
    """Leaves out what it cannot read, such as a later release's new kind of entry."""
    for text in texts:
        with contextlib.suppress(msgspec.DecodeError):
            entry = _ENTRY_DECODER.decode(text)
            yield replace(entry, at=entry.at + shift)


def _shift(moment: float, seconds: float) -> float:
    return moment and moment + seconds  # 0 stands for no time
