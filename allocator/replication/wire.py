"""Writes the leader's allocation as messages of the Mirror stream, and reads them as events.

The messages have wall times, and the allocation those of `clock`.
"""

import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from allocator.config.settings import WeightOverride
from allocator.placement.allocation import Allocation
from allocator.placement.history import History
from allocator.placement.model import Assignment, Collector, Reason, Unfetched, WeightSource
from allocator.placement.table import Changes
from allocator.state import records
from allocator.state.follower_state import (
    AssignmentCopy,
    AssignmentsSynced,
    CollectorCopy,
    HistoryCopy,
    SyncBegan,
    SyncEnded,
    SyncEvent,
)
from allocator.state.records import AssignmentRecord, CollectorRecord
from allocator.targets.packing import entry_from_json, pack
from allocator.targets.target import Target
from steelyard.daemon import clock
from steelyard.v1 import allocator_pb2
from steelyard.v1 import replication_pb2 as pb

_BATCH = 500  # about a megabyte

_REASON_CODES = {
    r.value: allocator_pb2.PlacementReason.Value(f"PLACEMENT_REASON_{r.name}") for r in Reason
}
_SOURCE_CODES = {
    s.value: allocator_pb2.WeightSource.Value(f"WEIGHT_SOURCE_{s.name}") for s in WeightSource
}
_REASONS = {code: reason for reason, code in _REASON_CODES.items()}
_SOURCES = {code: source for source, code in _SOURCE_CODES.items()}
# The record's fields that the message has under the same name, with the same type.
_PLAIN_FIELDS = [
    name
    for name in AssignmentRecord.__struct_fields__
    if name in pb.MirroredTarget.DESCRIPTOR.fields_by_name and name != "reason"
]


@dataclass(frozen=True)
class Update:
    """Labels are most of the bytes, so they are copied only as each message is sent."""

    begin: pb.MirrorResponse.Begin
    targets: Sequence[tuple[pb.MirroredTarget, Target | None]]
    removed: Sequence[int]
    end: pb.MirrorResponse.End

    def messages(self) -> Iterator[pb.MirrorResponse]:
        message = pb.MirrorResponse(begin=self.begin, removed_target_ids=self.removed)
        for mirrored, target in self.targets:
            if len(message.targets) == _BATCH:
                yield message
                message = pb.MirrorResponse()
            message.targets.append(mirrored)
            if target:
                message.targets[-1].listing.CopyFrom(_write_target(target))
        message.end.CopyFrom(self.end)
        yield message


def capture(allocation: Allocation, pending: Changes | None) -> Update:
    """What a follower needs after the `pending` changes, or with None a snapshot."""
    table, assignments = allocation.table, allocation.table.assignments
    ids = assignments.keys() if pending is None else pending.stored | pending.served
    with_labels = ids if pending is None else pending.served
    numbers = table.history.entries.keys() if pending is None else pending.history
    step = clock.step()
    collectors = (
        _write_collector(collector, name in allocation.filtered_out, step)
        for name, collector in table.collectors.items()
    )
    return Update(
        pb.MirrorResponse.Begin(snapshot=pending is None, collectors=collectors),
        [
            (_write_assignment(each, step), each.target if i in with_labels else None)
            for i in ids
            if (each := assignments.get(i))
        ],
        [i for i in ids if i not in assignments],
        pb.MirrorResponse.End(
            revision=table.revision - 1,
            fleet_is_known=allocation.fleet_is_known,
            known_jobs=allocation.known_jobs,
            overrides=map(override_message, table.overrides),
            history=_write_history(table.history, numbers, step),
        ),
    )


class Reader:
    """Reads one stream. Every update repeats the overrides, and they are slow to compile."""

    def __init__(self) -> None:
        self._sent: list[allocator_pb2.WeightOverride] = []
        self._overrides: list[WeightOverride] = []

    def events(self, message: pb.MirrorResponse) -> list[SyncEvent]:
        """A heartbeat has none."""
        found: list[SyncEvent] = []
        step = clock.step()
        if message.HasField("begin"):
            collectors = [_read_collector(each, step) for each in message.begin.collectors]
            found.append(SyncBegan(collectors, message.begin.snapshot))
        if message.targets or message.removed_target_ids:
            copies = [_read_assignment(each, step) for each in message.targets]
            found.append(AssignmentsSynced(copies, message.removed_target_ids[:]))
        if message.HasField("end"):
            end = message.end
            if self._sent != (sent := end.overrides[:]):
                self._sent, self._overrides = sent, list(map(_read_override, sent))
            history = _read_history(end.history, step) if end.HasField("history") else None
            jobs = end.known_jobs[:]
            found.append(
                SyncEnded(end.revision, end.fleet_is_known, jobs, self._overrides, history)
            )
        return found


def _write_history(history: History, numbers: Collection[int], step: float) -> pb.MirroredHistory:
    entries = history.entries
    return pb.MirroredHistory(
        entries=[records.encode_entry(entries[n], step) for n in numbers if n in entries],
        removed_numbers=[n for n in numbers if n not in entries],
    )


def _read_history(m: pb.MirroredHistory, step: float) -> HistoryCopy:
    return HistoryCopy(list(records.decode_entries(m.entries, -step)), m.removed_numbers[:])


def _write_collector(c: Collector, filtered_out: bool, step: float) -> pb.MirroredCollector:
    record = CollectorRecord.of(c).shifted(step)
    return pb.MirroredCollector(
        name=c.name,
        node=c.node,
        capacity=c.capacity,
        lost=c.lost,
        draining=c.draining,
        holds_suspects=c.quarantine,
        filtered_out=filtered_out,
        last_poll=None if c.last_poll is None else c.last_poll + step,
        unfetched={
            job: pb.MirroredCollector.Unfetched(revision=revision, scrape_interval=interval)
            for job, (revision, interval) in c.unfetched.items()
        },
        quiet_at=record.quiet_at,
    )


def _read_collector(m: pb.MirroredCollector, step: float) -> CollectorCopy:
    unfetched = {job: Unfetched(u.revision, u.scrape_interval) for job, u in m.unfetched.items()}
    record = CollectorRecord(m.name, m.lost, m.draining, m.holds_suspects, unfetched, m.quiet_at)
    last_poll = m.last_poll - step if m.HasField("last_poll") else None
    return CollectorCopy(record.shifted(-step), m.node, m.capacity, last_poll, m.filtered_out)


def _write_assignment(assignment: Assignment, step: float) -> pb.MirroredTarget:
    record = AssignmentRecord.of(assignment).shifted(step)
    message = pb.MirroredTarget(
        **{name: getattr(record, name) for name in _PLAIN_FIELDS},
        reason=_REASON_CODES[record.reason],
        weight_source=_SOURCE_CODES[record.source],
        handoff_revision=assignment.handoff.revision if assignment.handoff else 0,
    )
    if not record.handoff_ends_at:
        message.ClearField("handoff_ends_at")
    return message


def _read_assignment(m: pb.MirroredTarget, step: float) -> AssignmentCopy:
    listing = m.listing
    record = AssignmentRecord(
        **{name: getattr(m, name) for name in _PLAIN_FIELDS},
        job=listing.job,
        interval=listing.scrape_interval,
        workload=listing.workload,
        seat=listing.seat,
        # During an upgrade, the leader may know reasons and sources that this release does not.
        reason=_REASONS.get(m.reason, Reason.ADOPTED),
        source=_SOURCES.get(m.weight_source, WeightSource.ESTIMATE),
    )
    target = _read_target(m.id, listing) if m.HasField("listing") else None
    return AssignmentCopy(record.shifted(-step), target, m.handoff_revision)


def _write_target(target: Target) -> pb.MirroredTarget.Listing:
    return pb.MirroredTarget.Listing(
        job=target.job,
        entry=target.entry.json() if target.entry else b"",
        labels=target.packed_labels.json(),
        scrape_interval=target.interval,
        annotation=target.annotation,
        node=target.node,
        workload=target.workload,
        seat=target.replica_key,
    )


def _read_target(target_id: int, listing: pb.MirroredTarget.Listing) -> Target:
    return Target(
        id=target_id,
        job=sys.intern(listing.job),
        entry=entry_from_json(listing.entry) if listing.entry else None,
        packed_labels=pack(msgspec.json.decode(listing.labels or b"{}", type=dict[str, str])),
        interval=listing.scrape_interval,
        annotation=listing.annotation if listing.HasField("annotation") else None,
        node=sys.intern(listing.node),
        workload=sys.intern(listing.workload),
        replica_key=listing.seat,
    )


def override_message(rule: WeightOverride) -> allocator_pb2.WeightOverride:
    weight = rule.weight or 0
    return allocator_pb2.WeightOverride(
        match=rule.patterns, weight=weight, dedicated=rule.dedicated
    )


def _read_override(m: allocator_pb2.WeightOverride) -> WeightOverride:
    fields = {"match": dict(m.match), "weight": m.weight or None, "dedicated": m.dedicated}
    return WeightOverride.model_validate(fields)
