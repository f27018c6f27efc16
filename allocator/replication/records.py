"""Carries an allocation across the wire. `capture` and `apply` run in the writer's thread."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from allocator.config.settings import WeightOverride
from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment, Collector, Handoff, Reason, WeightSource
from allocator.placement.table import Changes
from allocator.placement.weights import has_invalid_annotation
from allocator.state.shadow import Shadow
from allocator.targets.target import Target
from steelyard.v1 import allocator_pb2
from steelyard.v1 import replication_pb2 as pb

_BATCH = 500  # about a megabyte

_REASON_CODES = {
    r: allocator_pb2.PlacementReason.Value(f"PLACEMENT_REASON_{r.name}") for r in Reason
}
_SOURCE_CODES = {
    s: allocator_pb2.WeightSource.Value(f"WEIGHT_SOURCE_{s.name}") for s in WeightSource
}
_REASONS = {code: reason for reason, code in _REASON_CODES.items()}
_SOURCES = {code: source for source, code in _SOURCE_CODES.items()}


@dataclass(frozen=True)
class Update:
    """Labels are most of the bytes, so they are copied only as each message is sent."""

    begin: pb.MirrorResponse.Begin
    targets: Sequence[tuple[pb.MirroredTarget, Target | None]]
    removed: Sequence[int]
    end: pb.MirrorResponse.End

    def messages(self) -> Iterator[pb.MirrorResponse]:
        message = pb.MirrorResponse(begin=self.begin, removed_target_ids=self.removed)
        for record, target in self.targets:
            if len(message.targets) == _BATCH:
                yield message
                message = pb.MirrorResponse()
            message.targets.append(record)
            if target:
                message.targets[-1].listing.CopyFrom(_listing(target))
        message.end.CopyFrom(self.end)
        yield message


def capture(allocation: Allocation, pending: Changes | None) -> Update:
    """What a follower needs after the changes `owed`, or else a snapshot."""
    table, assignments = allocation.table, allocation.table.assignments
    ids = assignments.keys() if pending is None else pending.stored | pending.served
    listed = ids if pending is None else pending.served
    fleet = [_collector(c, c.name in allocation.filtered_out) for c in table.collectors.values()]
    return Update(
        pb.MirrorResponse.Begin(snapshot=pending is None, collectors=fleet),
        [
            (_record(assignments[i]), assignments[i].target if i in listed else None)
            for i in ids
            if i in assignments
        ],
        [i for i in ids if i not in assignments],
        pb.MirrorResponse.End(
            revision=table.revision - 1,
            fleet_is_known=allocation.fleet_is_known,
            known_jobs=allocation.known_jobs,
            overrides=map(override_message, table.overrides),
        ),
    )


class Assembly:
    """Applies one stream's messages. Each target passes whole from its old state to its new."""

    def __init__(self) -> None:
        self._fleet: dict[str, pb.MirroredCollector] = {}
        self._unconfirmed: set[int] = set()
        self._overrides: list[allocator_pb2.WeightOverride] | None = None

    def apply(self, message: pb.MirrorResponse, shadow: Shadow) -> None:
        if message.HasField("begin"):
            self._begin(message.begin, shadow)
        for target_id in message.removed_target_ids:
            _forget(shadow, target_id)
        for record in message.targets:
            self._unconfirmed.discard(record.id)
            _restore(shadow, record)
        if message.HasField("end"):
            self._end(message.end, shadow)

    def _begin(self, begin: pb.MirrorResponse.Begin, shadow: Shadow) -> None:
        table = shadow.table
        self._unconfirmed = set(table.assignments if begin.snapshot else ())
        self._fleet = {record.name: record for record in begin.collectors}
        for name in self._fleet.keys() - table.collectors.keys():
            table.mark(table.collectors.setdefault(name, Collector(name)))

    def _end(self, end: pb.MirrorResponse.End, shadow: Shadow) -> None:
        table = shadow.table
        for target_id in self._unconfirmed:
            _forget(shadow, target_id)
        for name in table.collectors.keys() - self._fleet.keys():
            table.mark(table.collectors.pop(name))
        for name, record in self._fleet.items():
            if _restore_collector(table.collectors[name], record):
                table.mark(table.collectors[name])
        if self._overrides != (overrides := list(end.overrides)):
            self._overrides, table.changes.overrides = overrides, True
            table.overrides = [_override(each) for each in overrides]
        shadow.filtered_out = {name for name, record in self._fleet.items() if record.filtered_out}
        shadow.known_jobs, shadow.fleet_is_known = set(end.known_jobs), end.fleet_is_known
        shadow.revision = end.revision


def _collector(c: Collector, filtered_out: bool) -> pb.MirroredCollector:
    return pb.MirroredCollector(
        name=c.name,
        node=c.node,
        capacity=c.capacity,
        lost=c.lost,
        draining=c.draining,
        holds_suspects=c.quarantine,
        filtered_out=filtered_out,
        last_poll=c.last_poll,
        unfetched={
            job: pb.MirroredCollector.Unfetched(revision=revision, scrape_interval=interval)
            for job, (revision, interval) in c.unfetched.items()
        },
        quiet_at=c.quiet_at,
    )


def _restore_collector(c: Collector, record: pb.MirroredCollector) -> bool:
    """Returns whether it has to be stored again."""
    c.node, c.capacity = record.node, record.capacity
    c.last_poll = record.last_poll if record.HasField("last_poll") else None
    unfetched = {job: (u.revision, u.scrape_interval) for job, u in record.unfetched.items()}
    old = c.lost, c.draining, c.quarantine, c.unfetched, c.quiet_at
    new = record.lost, record.draining, record.holds_suspects, unfetched, record.quiet_at
    c.lost, c.draining, c.quarantine, c.unfetched, c.quiet_at = new
    return new != old


def _record(assignment: Assignment) -> pb.MirroredTarget:
    record = pb.MirroredTarget(
        id=assignment.target.id,
        owner=assignment.owner.name if assignment.owner else "",
        reason=_REASON_CODES[assignment.reason],
        since=assignment.since,
        weight=assignment.weight,
        weight_source=_SOURCE_CODES[assignment.source],
        dedicated=assignment.dedicated,
        measured=assignment.measured,
        inherited=assignment.inherited,
        strikes=assignment.crash_count,
    )
    if handoff := assignment.handoff:
        record.previous_owner, record.handoff_revision = handoff.previous.name, handoff.revision
        if handoff.ends_at is not None:
            record.handoff_ends_at = handoff.ends_at
    return record


def _restore(shadow: Shadow, record: pb.MirroredTarget) -> None:
    table = shadow.table
    if record.HasField("listing"):
        _forget(shadow, record.id)
        assignment = Assignment(_target(record.id, record.listing))
        assignment.owner = table.collectors[record.owner] if record.owner else None
        if record.previous_owner:
            previous = table.collectors[record.previous_owner]
            assignment.handoff = Handoff(previous, record.handoff_revision)
        table.add(assignment)
        if has_invalid_annotation(assignment):
            shadow.badly_annotated.add(assignment)

    assignment = table.assignments[record.id]
    # During an upgrade, the leader may know reasons and sources that this release does not.
    assignment.reason = _REASONS.get(record.reason, Reason.ADOPTED)
    source = _SOURCES.get(record.weight_source, WeightSource.ESTIMATE)
    assignment.since, assignment.crash_count = record.since, record.strikes
    assignment.measured, assignment.inherited = record.measured, record.inherited
    if assignment.handoff and record.HasField("handoff_ends_at"):
        assignment.handoff.ends_at = record.handoff_ends_at
    table.reweigh(assignment, record.weight, source, record.dedicated)
    table.mark(assignment)
    if assignment.dedicated or shadow.is_oversize(assignment):
        shadow.exclusive.add(assignment)
    else:
        shadow.exclusive.discard(assignment)


def _forget(shadow: Shadow, target_id: int) -> None:
    if assignment := shadow.table.assignments.get(target_id):
        shadow.table.remove(assignment)
        shadow.exclusive.discard(assignment)
        shadow.badly_annotated.discard(assignment)


def _listing(target: Target) -> pb.MirroredTarget.Listing:
    return pb.MirroredTarget.Listing(
        job=target.job,
        entry=target.entry,
        labels=target.labels_json,
        scrape_interval=target.interval,
        annotation=target.annotation,
        node=target.node,
        workload=target.workload,
        seat=target.replica_key,
    )


def _target(target_id: int, listing: pb.MirroredTarget.Listing) -> Target:
    return Target(
        id=target_id,
        job=sys.intern(listing.job),
        entry=listing.entry,
        labels_json=listing.labels,
        interval=listing.scrape_interval,
        annotation=listing.annotation if listing.HasField("annotation") else None,
        node=sys.intern(listing.node),
        workload=sys.intern(listing.workload),
        replica_key=listing.seat,
    )


def override_message(rule: WeightOverride) -> allocator_pb2.WeightOverride:
    return allocator_pb2.WeightOverride(
        match=rule.patterns, weight=rule.weight or 0, dedicated=rule.dedicated
    )


def _override(given: allocator_pb2.WeightOverride) -> WeightOverride:
    return WeightOverride.model_validate(
        {"match": dict(given.match), "weight": given.weight or None, "dedicated": given.dedicated}
    )
