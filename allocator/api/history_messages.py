"""Builds the replies about moves and losses, in the writer's thread."""

import itertools

from allocator.api.timestamps import timestamp
from allocator.placement.allocation import Allocation
from allocator.placement.history import Batch, Move
from allocator.targets.target import format_id
from steelyard.v1 import allocator_pb2 as pb

MAX_MOVES = 200


def moves(allocation: Allocation) -> pb.ListMovesResponse:
    table = allocation.table
    between_collectors = (
        _move(move, batch, allocation)
        for batch in table.history.newest_batches()
        for move in batch.heaviest
        if move.destination not in ("", move.source)
    )
    return pb.ListMovesResponse(
        moves=itertools.islice(between_collectors, MAX_MOVES), total_moves=table.moves.total()
    )


def _move(move: Move, batch: Batch, allocation: Allocation) -> pb.Move:
    target = move.target
    assignment = allocation.table.assignments.get(target.id)
    return pb.Move(
        target_id=format_id(target.id),
        job=target.job,
        instance=target.instance,
        weight=target.weight,
        from_collector=move.source,
        to_collector=move.destination,
        reason=pb.PlacementReason.Value(f"PLACEMENT_REASON_{batch.reason.upper()}"),
        move_time=timestamp(batch.at),
        in_handoff=bool(assignment and assignment.handoff and assignment.since <= batch.at),
    )
