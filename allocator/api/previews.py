"""Builds the replies that say what a change would do, from a copy of the allocation."""

import asyncio
import heapq
from collections.abc import Callable
from typing import TypeVar

from allocator.api import messages, near_misses
from allocator.config.settings import DEFAULT_POOL, WeightOverride
from allocator.placement import what_if
from allocator.placement.events import OverrideRequested
from allocator.placement.health import cross_zone_ratio
from allocator.placement.model import Assignment, heaviest_first
from allocator.placement.plans import GROWTH, MAX_COLLECTORS, Plan
from allocator.placement.snapshot import Snapshot
from allocator.placement.what_if import Forecast, forecast
from allocator.state.writer import Writer
from allocator.targets import shown
from allocator.targets.target import format_id
from steelyard.v1 import allocator_pb2 as pb

MAX_LISTED = 100

T = TypeVar("T")


class Previewer:
    """Runs one preview at a time, because each holds copies of the whole allocation."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def run(self, writer: Writer, preview: Callable[[Snapshot], T]) -> T:
        async def work() -> T:
            try:
                return await asyncio.to_thread(preview, await writer.snapshot())
            finally:
                self._turn.release()

        await self._turn.acquire()
        # A thread cannot be cancelled, so it keeps its turn even if the caller gives up.
        return await asyncio.shield(work())


def override(
    snapshot: Snapshot, rule: WeightOverride, event: OverrideRequested, *, mask: bool = False
) -> pb.PreviewWeightOverrideResponse:
    """Raises Refused."""
    outcome = forecast(snapshot, [event])
    assignments = outcome.allocation.table.assignments.values()
    matched = [each for each in assignments if rule.matches(each.target.labels)]
    all_labels = (each.target.labels for each in assignments if each.discovered)
    dedicated = (each for each in matched if each.dedicated)
    return pb.PreviewWeightOverrideResponse(
        weight_unit=messages.weight_unit(outcome.allocation),
        near_misses=() if matched else near_misses.explain(rule, all_labels),
        unmet_dedications=sum(not (a.owner and a.owner.has_one_target) for a in dedicated),
        matched_targets=len(matched),
        measured_targets=sum(each.measured > 0 for each in matched),
        matches=[_match(a, mask) for a in heapq.nsmallest(MAX_LISTED, matched, key=heaviest_first)],
        forecast=forecast_message(outcome, mask),
    )


def parse_plan(request: pb.PlanRequest) -> Plan:
    """Raises ValueError."""
    least, most = GROWTH
    if request.HasField("collectors") and not 1 <= request.collectors <= MAX_COLLECTORS:
        raise ValueError(f"collectors: must be from 1 to {MAX_COLLECTORS:,}")
    if request.HasField("grow") and not least <= request.grow <= most:
        raise ValueError(f"grow: must be from {least:g} to {most:g}, where 1.3 means 30% more")
    if request.pool and not request.HasField("collectors"):
        raise ValueError("pool: it says which pool to resize, so give collectors too")
    return Plan(
        collectors=request.collectors or None,
        pool=request.pool or DEFAULT_POOL,
        without=frozenset(request.without),
        without_zones=frozenset(request.without_zones),
        growth=request.grow or 1.0,
    )


def plan(snapshot: Snapshot, change: Plan, *, mask: bool = False) -> pb.PlanResponse:
    """Raises UnknownName or Unplannable."""
    outcome = what_if.plan(snapshot, change)
    table, settings = outcome.allocation.table, outcome.allocation.config.steelyard
    unplaced = heapq.nsmallest(MAX_LISTED, table.unassigned, key=heaviest_first)
    return pb.PlanResponse(
        forecast=forecast_message(outcome, mask),
        unplaced_targets=len(table.unassigned),
        unplaced_load=sum(each.weight for each in table.unassigned),
        unplaced=(_move(each, "", mask) for each in unplaced),
        target_load=settings.sizing.target_load or 0,
        cross_zone_ratio=cross_zone_ratio(table) if settings.zones.enabled else None,
        rebalancing=settings.rebalances,
    )


def forecast_message(outcome: Forecast, mask: bool) -> pb.Forecast:
    table = outcome.allocation.table
    gone = outcome.loads_before.keys() - table.collectors.keys()
    return pb.Forecast(
        total_targets=len(table.assignments),
        moved_targets=len(outcome.moves),
        moved_load=sum(each.weight for each, _ in outcome.moves),
        unassigned_targets=sum(each.owner is None for each, _ in outcome.moves),
        moves=(_move(*move, mask) for move in outcome.moves[:MAX_LISTED]),
        removed=(
            pb.Forecast.Collector(name=name, load_before=outcome.loads_before[name])
            for name in sorted(gone)
        ),
        collectors=(
            pb.Forecast.Collector(
                name=name,
                load_before=outcome.loads_before.get(name, 0),
                load=collector.load,
                targets=collector.target_count,
                added=name not in outcome.loads_before,
            )
            for name, collector in sorted(table.collectors.items())
        ),
        unsettled=not outcome.is_settled,
    )


def _match(assignment: Assignment, mask: bool) -> pb.PreviewWeightOverrideResponse.Match:
    target = assignment.target
    return pb.PreviewWeightOverrideResponse.Match(
        target_id=format_id(target.id),
        job=target.job,
        instance=shown.instance(target, mask=mask),
        measured_samples=assignment.measured,
        weight=assignment.weight,
        collector=assignment.owner.name if assignment.owner else "",
    )


def _move(assignment: Assignment, source: str, mask: bool) -> pb.Move:
    target = assignment.target
    return pb.Move(
        target_id=format_id(target.id),
        job=target.job,
        instance=shown.instance(target, mask=mask),
        weight=assignment.weight,
        from_collector=source,
        to_collector=assignment.owner.name if assignment.owner else "",
        reason=pb.PlacementReason.Value(f"PLACEMENT_REASON_{assignment.reason.name}"),
    )
