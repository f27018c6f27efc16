"""Builds the replies that say what a change would do, from a copy of the allocation."""

import asyncio
import heapq
from collections.abc import Callable
from typing import TypeVar

from allocator.config.settings import WeightOverride
from allocator.placement.events import OverrideRequested
from allocator.placement.model import Assignment, heaviest_first
from allocator.placement.snapshot import Snapshot
from allocator.placement.what_if import Forecast, forecast
from allocator.state.writer import Writer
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
    snapshot: Snapshot, rule: WeightOverride, event: OverrideRequested
) -> pb.PreviewWeightOverrideResponse:
    """Raises Refused."""
    outcome = forecast(snapshot, [event])
    assignments = outcome.allocation.table.assignments.values()
    matched = [each for each in assignments if rule.matches(each.target.labels)]
    return pb.PreviewWeightOverrideResponse(
        matched_targets=len(matched),
        measured_targets=sum(each.measured > 0 for each in matched),
        matches=map(_match, heapq.nsmallest(MAX_LISTED, matched, key=heaviest_first)),
        forecast=forecast_message(outcome),
    )


def forecast_message(outcome: Forecast) -> pb.Forecast:
    table = outcome.allocation.table
    return pb.Forecast(
        total_targets=len(table.assignments),
        moved_targets=len(outcome.moves),
        moved_load=sum(each.weight for each, _ in outcome.moves),
        unassigned_targets=sum(each.owner is None for each, _ in outcome.moves),
        moves=(_move(*move) for move in outcome.moves[:MAX_LISTED]),
        collectors=(
            pb.Forecast.Collector(
                name=name,
                load_before=outcome.loads_before.get(name, 0),
                load=collector.load,
                targets=collector.target_count,
            )
            for name, collector in sorted(table.collectors.items())
        ),
        unsettled=not outcome.is_settled,
    )


def _match(assignment: Assignment) -> pb.PreviewWeightOverrideResponse.Match:
    target = assignment.target
    return pb.PreviewWeightOverrideResponse.Match(
        target_id=format_id(target.id),
        job=target.job,
        instance=target.labels.get("instance", ""),
        measured_samples=assignment.measured,
        weight=assignment.weight,
        collector=assignment.owner.name if assignment.owner else "",
    )


def _move(assignment: Assignment, source: str) -> pb.Move:
    target = assignment.target
    return pb.Move(
        target_id=format_id(target.id),
        job=target.job,
        instance=target.labels.get("instance", ""),
        weight=assignment.weight,
        from_collector=source,
        to_collector=assignment.owner.name if assignment.owner else "",
        reason=pb.PlacementReason.Value(f"PLACEMENT_REASON_{assignment.reason.name}"),
    )
