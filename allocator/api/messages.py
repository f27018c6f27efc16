"""Builds the replies of the gRPC API. These read the allocation, so run in the writer's thread."""

import heapq
import itertools
from collections.abc import Callable, Iterator

from google.protobuf.timestamp_pb2 import Timestamp

from allocator.api import breakdown, explain, search
from allocator.config.settings import StrategyName
from allocator.placement import handoffs
from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment, Collector, Move, WeightSource
from allocator.placement.summary import summarize
from allocator.placement.table import AssignmentTable
from allocator.targets.target import discovered_labels, format_id
from steelyard.v1 import allocator_pb2 as pb

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
MAX_EXPLAINED = 100

_CONDITIONS: dict[int, Callable[[Assignment, AssignmentTable], object]] = {
    pb.ListTargetsRequest.CONDITION_UNSPECIFIED: lambda _a, _: True,
    pb.ListTargetsRequest.CONDITION_UNASSIGNED: lambda a, _: a.owner is None,
    pb.ListTargetsRequest.CONDITION_OVERSIZE: lambda a, table: table.is_oversize(a),
    pb.ListTargetsRequest.CONDITION_INVALID_ANNOTATION: lambda a, table: a in table.badly_annotated,
    pb.ListTargetsRequest.CONDITION_UNMEASURED: lambda a, _: not a.measured,
    pb.ListTargetsRequest.CONDITION_SUSPECT: lambda a, _: a.suspect,
    pb.ListTargetsRequest.CONDITION_MOVING: lambda a, _: a.handoff,
}


def collectors(
    request: pb.ListCollectorsRequest, allocation: Allocation, started: float, now: float
) -> pb.ListCollectorsResponse:
    summary, fleet = summarize(allocation), allocation.table.collectors
    jobs = allocation.jobs or {}
    reply = pb.ListCollectorsResponse(
        collectors=[collector(fleet[name], allocation, started, now) for name in sorted(fleet)],
        strategy=allocation.config.allocation_strategy.value,
        targets=sum(summary.targets.values()),
        unassigned_targets=summary.unassigned,
        measured_targets=summary.targets.get(WeightSource.MEASURED, 0),
        invalid_annotations=summary.invalid_annotations,
        rebalancing=allocation.config.steelyard.rebalances
        and allocation.config.allocation_strategy is StrategyName.LEAST_WEIGHTED,
        imbalance=summary.imbalance,
        advised_collectors=summary.advised_collectors or 0,
        oversize_targets=summary.oversize,
        suspect_targets=summary.suspects,
        moving_targets=summary.moving,
        load_feed=_load_feed(allocation),
        start_time=_timestamp(started),
        jobs=len(jobs),
        unready_jobs=sorted(name for name in jobs if name not in allocation.known_jobs),
    )
    if request.include_breakdown:
        breakdowns = breakdown.by_collector(allocation)
        for each in reply.collectors:
            each.breakdown.CopyFrom(breakdowns[each.name])
    return reply


def collector(c: Collector, allocation: Allocation, started: float, now: float) -> pb.Collector:
    return pb.Collector(
        name=c.name,
        node=c.node,
        capacity=c.capacity,
        load=c.load,
        targets=c.target_count,
        leaving_targets=sum(map(len, c.leaving.values())),
        last_poll_time=None if c.last_poll is None else _timestamp(c.last_poll),
        lost=c.lost,
        draining=c.draining,
        safe_to_stop=handoffs.safe_to_stop(c, now),
        filtered_out=c.name in allocation.filtered_out,
        holds_suspects=c.quarantine,
        silent=now - (c.last_poll or started) > allocation.poll_timeout(c.name),
    )


def drain_progress(
    c: Collector, allocation: Allocation, started: float, now: float
) -> pb.DrainCollectorResponse:
    progress = pb.DrainCollectorResponse(
        collector=collector(c, allocation, started, now), unfetched_jobs=sorted(c.unfetched)
    )
    if not (c.owned or c.leaving or c.unfetched or c.lost):
        progress.remaining_wait.FromMilliseconds(round(max(c.quiet_at - now, 0) * 1000))
    return progress


def assignment_message(assignment: Assignment) -> pb.Assignment:
    return pb.Assignment(
        target_id=format_id(assignment.target.id),
        job=assignment.target.job,
        instance=assignment.target.labels.get("instance", ""),
        collector=assignment.owner.name if assignment.owner else "",
        previous_collector=assignment.handoff.previous.name if assignment.handoff else "",
        reason=pb.PlacementReason.Value(f"PLACEMENT_REASON_{assignment.reason.name}"),
        since_time=_timestamp(assignment.since),
    )


def target(assignment: Assignment, allocation: Allocation) -> pb.Target:
    found = assignment.target
    return pb.Target(
        assignment=assignment_message(assignment),
        labels=found.labels,
        weight=assignment.weight,
        weight_source=pb.WeightSource.Value(f"WEIGHT_SOURCE_{assignment.source.name}"),
        dedicated=assignment.dedicated,
        oversize=allocation.table.is_oversize(assignment),
        suspect=assignment.suspect,
        invalid_annotation=found.annotation if found.has_invalid_annotation else None,
    )


def targets(request: pb.ListTargetsRequest, allocation: Allocation) -> pb.ListTargetsResponse:
    """Raises ValueError for a malformed request."""

    def position(assignment: Assignment) -> tuple[int, int]:
        return -assignment.weight if request.heaviest_first else 0, assignment.target.id

    if request.condition not in _CONDITIONS:
        raise ValueError(f"unknown condition {request.condition}")
    remaining = passing = list(_select(request, allocation))
    if request.page_token:
        after = _parse_page_token(request.page_token)
        remaining = [assignment for assignment in passing if position(assignment) > after]
    size = page_size(request.page_size)
    page = heapq.nsmallest(size, remaining, key=position)
    return pb.ListTargetsResponse(
        targets=[target(assignment, allocation) for assignment in page],
        next_page_token="{}:{}".format(*position(page[-1])) if len(remaining) > size else "",
        total_size=len(passing),
    )


def page_size(requested: int) -> int:
    return min(requested or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)


def moves(allocation: Allocation) -> pb.ListMovesResponse:
    def in_handoff(move: Move) -> bool:
        assignment = allocation.table.assignments.get(move.target.id)
        return bool(assignment and assignment.handoff and assignment.since == move.at)

    return pb.ListMovesResponse(
        moves=(
            pb.Move(
                target_id=format_id(move.target.id),
                job=move.target.job,
                instance=move.target.labels.get("instance", ""),
                weight=move.weight,
                from_collector=move.source,
                to_collector=move.destination,
                reason=pb.PlacementReason.Value(f"PLACEMENT_REASON_{move.reason.name}"),
                move_time=_timestamp(move.at),
                in_handoff=in_handoff(move),
            )
            for move in allocation.table.recent_moves
        ),
        total_moves=allocation.table.moves.total(),
    )


def explain_kept(
    request: pb.ExplainTargetRequest, allocation: Allocation, now: float
) -> pb.ExplainTargetResponse:
    reply, assignments = pb.ExplainTargetResponse(), allocation.table.assignments
    kept = (
        a.target for a in assignments.values() if a.discovered and request.job in ("", a.target.job)
    )
    for found in itertools.islice(search.named(request.target, kept), MAX_EXPLAINED):
        reply.kept.add(
            target=target(assignments[found.id], allocation),
            discovered_labels=discovered_labels(found),
            weight_explanation=explain.weight(assignments[found.id], allocation),
            placement_explanation=explain.placement(assignments[found.id], now),
        )
    return reply


def _load_feed(allocation: Allocation) -> pb.LoadFeed | None:
    pipeline = allocation.config.steelyard.metricsd.load_pipeline
    if not pipeline:
        return None
    return pb.LoadFeed(
        pipeline=pipeline,
        key_labels=allocation.load_key_labels,
        loads=len(allocation.loads),
        example_key=next(iter(allocation.loads), ()),
    )


def _select(request: pb.ListTargetsRequest, allocation: Allocation) -> Iterator[Assignment]:
    job, owner, text = request.job, request.collector, request.search
    holds, is_found = _CONDITIONS[request.condition], search.finder(text)
    for assignment in allocation.table.assignments.values():
        if (
            (not job or assignment.target.job == job)
            and (not owner or (assignment.owner and assignment.owner.name == owner))
            and holds(assignment, allocation.table)
            and (not text or is_found(assignment.target))
        ):
            yield assignment


def _parse_page_token(token: str) -> tuple[int, int]:
    try:
        weight, target_id = map(int, token.split(":"))
    except ValueError:
        raise ValueError("page_token is not one that ListTargets returned") from None
    return weight, target_id


def _timestamp(seconds: float) -> Timestamp:
    return Timestamp(seconds=int(seconds), nanos=int(seconds % 1 * 1e9))
