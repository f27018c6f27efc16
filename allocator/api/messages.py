"""Builds the replies of the gRPC API. These read the allocation, so run in the writer's thread."""

import heapq
import itertools
from collections.abc import Callable, Iterator

from allocator.api import breakdown, explain, health_messages, history_messages, search
from allocator.api.timestamps import timestamp
from allocator.config.top_level import StrategyName
from allocator.placement import handoffs
from allocator.placement.allocation import Allocation
from allocator.placement.health import has_missed_poll
from allocator.placement.model import Assignment, Collector, WeightSource
from allocator.placement.summary import summarize
from allocator.placement.weights import has_fresh_size, size_time
from allocator.targets import shown
from allocator.targets.target import format_id
from steelyard.v1 import allocator_pb2 as pb

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
MAX_EXPLAINED = 100
_UNSET = "UNSPECIFIED"

_Request = pb.ListTargetsRequest
_CONDITIONS: dict[int, Callable[[Assignment, Allocation, float], object]] = {
    _Request.CONDITION_UNSPECIFIED: lambda *_: True,
    _Request.CONDITION_UNASSIGNED: lambda a, *_: a.owner is None,
    _Request.CONDITION_OVERSIZE: lambda a, state, _: state.table.is_oversize(a),
    _Request.CONDITION_INVALID_ANNOTATION: lambda a, *_: a.target.has_invalid_annotation,
    _Request.CONDITION_UNMEASURED: lambda a, *_: not a.measured,
    _Request.CONDITION_SUSPECT: lambda a, *_: a.suspect,
    _Request.CONDITION_MOVING: lambda a, *_: a.handoff,
    _Request.CONDITION_UNSCRAPED: health_messages.unscraped_cause,
    _Request.CONDITION_STALE_SIZE: lambda a, state, now: (
        a.measured and not has_fresh_size(a, state, now)
    ),
    _Request.CONDITION_SHARED_LOAD_KEY: lambda a, state, _: a.load_key in state.shared_load_keys,
    _Request.CONDITION_FAILING: lambda a, *_: a.owner and a.fails_on(a.owner),
}


def collectors(
    request: pb.ListCollectorsRequest, allocation: Allocation, started: float, now: float
) -> pb.ListCollectorsResponse:
    summary, fleet = summarize(allocation), allocation.table.collectors
    jobs, settings = allocation.jobs or {}, allocation.config.steelyard
    mask = request.mask_secrets
    # A follower does not know which collectors share their load.
    knows_shares = allocation.health or not (settings.pools or settings.zones.enabled)
    reply = pb.ListCollectorsResponse(
        collectors=[
            collector(fleet[name], allocation, started, now, mask=mask) for name in sorted(fleet)
        ],
        strategy=allocation.config.allocation_strategy.value,
        targets=sum(summary.targets.values()),
        unassigned_targets=summary.unassigned,
        measured_targets=summary.targets.get(WeightSource.MEASURED, 0),
        invalid_annotations=summary.invalid_annotations,
        rebalancing=allocation.config.steelyard.rebalances
        and allocation.config.allocation_strategy is StrategyName.LEAST_WEIGHTED,
        imbalance=summary.imbalance if knows_shares else 0,
        advised_collectors=summary.advised_collectors or 0,
        oversize_targets=summary.oversize,
        suspect_targets=summary.suspects,
        moving_targets=summary.moving,
        load_feed=_load_feed(allocation, mask),
        start_time=timestamp(started),
        jobs=len(jobs),
        unready_jobs=sorted(name for name in jobs if name not in allocation.known_jobs),
        health=health_messages.health(allocation.health, allocation, mask)
        if allocation.health
        else None,
        size_sources=health_messages.size_sources(allocation.config.steelyard),
        load_unit=allocation.config.steelyard.load_unit,
        has_peers=allocation.has_peers,
        problems=allocation.partition_problems,
        recent_crashes=history_messages.recent_crashes(allocation.table.history, now, mask),
    )
    history_messages.add_losses(reply.collectors, allocation.table.history, mask)
    if request.include_breakdown:
        breakdowns = breakdown.by_collector(allocation)
        for each in reply.collectors:
            each.breakdown.CopyFrom(breakdowns[each.name])
            if not knows_shares:
                each.breakdown.fair_share, each.breakdown.holds_giant = 0, False
    return reply


def collector(
    c: Collector, allocation: Allocation, started: float, now: float, *, mask: bool = False
) -> pb.Collector:
    unscraped = allocation.health.unscraped_by_collector if allocation.health else {}
    is_silent = now - (c.last_poll or started) > allocation.poll_timeout(c.name)
    missed_poll = allocation.health is not None and has_missed_poll(c, allocation, now)
    loss_due = None
    if missed_poll and allocation.sees_every_poll and not c.lost:
        loss_due = allocation.liveness.due_at(c.name, allocation.config.steelyard.lost_after, now)
    return pb.Collector(
        name=c.name,
        node=c.node,
        capacity=c.capacity,
        load=c.scraped_load,
        leaving_load=c.leaving_load,
        terminating=c.is_being_replaced,
        on_probation=c.on_probation and not c.lost,
        memory_limit_bytes=c.memory_limit,
        restarts=c.pod.restarts if c.pod else None,
        last_exit_reason=c.pod.last_exit if c.pod else "",
        pool=c.pool_key.pool if _knows_pools(allocation) else "",
        zone=c.pool_key.zone,
        targets=c.target_count,
        leaving_targets=sum(map(len, c.leaving.values())),
        last_poll_time=None if c.last_poll is None else timestamp(c.last_poll),
        lost=c.lost,
        draining=c.draining,
        safe_to_stop=handoffs.safe_to_stop(c, now),
        filtered_out=c.name in allocation.filtered_out,
        holds_suspects=c.quarantine,
        silent=is_silent and not allocation.has_peers,
        missed_poll=missed_poll,
        loss_due_time=None if loss_due is None else timestamp(loss_due),
        unscraped_targets=unscraped.get(c.name, 0),
        fault=pb.CollectorFault.Value(f"COLLECTOR_FAULT_{c.fault.name if c.fault else _UNSET}"),
        reports=health_messages.reports(c.reports, now, mask) if c.reports else None,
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


def assignment_message(assignment: Assignment, *, mask: bool = False) -> pb.Assignment:
    return pb.Assignment(
        target_id=format_id(assignment.target.id),
        job=assignment.target.job,
        instance=shown.instance(assignment.target, mask=mask),
        collector=assignment.owner.name if assignment.owner else "",
        previous_collector=assignment.handoff.previous.name if assignment.handoff else "",
        reason=pb.PlacementReason.Value(f"PLACEMENT_REASON_{assignment.reason.name}"),
        since_time=timestamp(assignment.since),
    )


def target(assignment: Assignment, allocation: Allocation, now: float, mask: bool) -> pb.Target:
    found, source, outcome = assignment.target, assignment.size_source, assignment.outcome
    return pb.Target(
        assignment=assignment_message(assignment, mask=mask),
        labels=shown.labels(found, mask=mask),
        pool=assignment.home.pool if _knows_pools(allocation) else "",
        zone=assignment.home.zone,
        weight=assignment.weight,
        weight_source=pb.WeightSource.Value(f"WEIGHT_SOURCE_{assignment.source.name}"),
        dedicated=assignment.dedicated,
        oversize=allocation.table.is_oversize(assignment),
        suspect=assignment.suspect,
        invalid_annotation=found.annotation if found.has_invalid_annotation else None,
        measured_samples=assignment.measured,
        size_source=pb.SizeSource.Value(f"SIZE_SOURCE_{source.name if source else _UNSET}"),
        size_time=timestamp(size_time(assignment, allocation, now)) if source else None,
        unscraped=health_messages.unscraped_cause(assignment, allocation, now),
        last_scrape_time=timestamp(outcome.up_at) if outcome and outcome.up_at else None,
    )


def targets(
    request: pb.ListTargetsRequest, allocation: Allocation, now: float
) -> pb.ListTargetsResponse:
    """Raises ValueError for a malformed request."""

    def position(assignment: Assignment) -> tuple[int, int]:
        return -assignment.weight if request.heaviest_first else 0, assignment.target.id

    if request.condition not in _CONDITIONS:
        raise ValueError(f"unknown condition {request.condition}")
    remaining = passing = list(_select(request, allocation, now))
    if request.page_token:
        after = _parse_page_token(request.page_token)
        remaining = [assignment for assignment in passing if position(assignment) > after]
    size = page_size(request.page_size)
    page = heapq.nsmallest(size, remaining, key=position)
    return pb.ListTargetsResponse(
        targets=[target(assignment, allocation, now, request.mask_secrets) for assignment in page],
        next_page_token="{}:{}".format(*position(page[-1])) if len(remaining) > size else "",
        total_size=len(passing),
    )


def weight_unit(allocation: Allocation) -> int:
    return allocation.weight_unit if allocation.table.by_source[WeightSource.MEASURED] else 0


def page_size(requested: int) -> int:
    return min(requested or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)


def explain_kept(
    request: pb.ExplainTargetRequest, allocation: Allocation, now: float
) -> pb.ExplainTargetResponse:
    reply, assignments = pb.ExplainTargetResponse(), allocation.table.assignments
    mask = request.mask_secrets
    kept = (
        a.target for a in assignments.values() if a.discovered and request.job in ("", a.target.job)
    )
    for found in itertools.islice(search.named(request.target, kept), MAX_EXPLAINED):
        reply.kept.add(
            target=target(assignments[found.id], allocation, now, mask),
            discovered_labels=shown.discovered(found, mask=mask),
            weight_explanation=explain.weight(assignments[found.id], allocation, now, mask=mask),
            placement_explanation=explain.placement(assignments[found.id], now),
            scrape_url=explain.url(found, allocation, mask=mask),
            sampling_explanation=explain.sampling(assignments[found.id], allocation),
            scrape_explanation=explain.scrapes(assignments[found.id], allocation, now),
        )
    return reply


def _knows_pools(allocation: Allocation) -> bool:
    """Only a leader has `health`. On a follower, everything seems to be in the default pool."""
    return bool(allocation.config.steelyard.pools and allocation.health)


def _load_feed(allocation: Allocation, mask: bool) -> pb.LoadFeed | None:
    pipeline = allocation.config.steelyard.metricsd.load_pipeline
    if not pipeline:
        return None
    return pb.LoadFeed(
        pipeline=pipeline,
        key_labels=allocation.load_key_labels,
        loads=len(allocation.loads),
        example_key=health_messages.load_key(next(iter(allocation.loads), ()), allocation, mask),
    )


def _select(
    request: pb.ListTargetsRequest, allocation: Allocation, now: float
) -> Iterator[Assignment]:
    job, owner, text = request.job, request.collector, request.search
    holds, is_found = _CONDITIONS[request.condition], search.finder(text, mask=request.mask_secrets)
    for assignment in allocation.table.assignments.values():
        if (
            (not job or assignment.target.job == job)
            and (not owner or (assignment.owner and assignment.owner.name == owner))
            and holds(assignment, allocation, now)
            and (not text or is_found(assignment.target))
        ):
            yield assignment


def _parse_page_token(token: str) -> tuple[int, int]:
    try:
        weight, target_id = map(int, token.split(":"))
    except ValueError:
        raise ValueError("page_token is not one that ListTargets returned") from None
    return weight, target_id
