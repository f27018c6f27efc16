"""Builds the replies about moves and losses, in the writer's thread."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from allocator.api.timestamps import timestamp
from allocator.placement.history import Batch, History, LossEntry, Move, NamedTarget, Share
from allocator.placement.model import LossCause
from allocator.placement.table import AssignmentTable
from allocator.targets.target import format_id
from steelyard.v1 import allocator_pb2 as pb

DEFAULT_LIMIT = 50
MAX_MOVES = 200
MAX_HEAVIEST = 5
MAX_SHARES = 20
MAX_CRASHES = 100
RECENT_SECONDS = 3600.0


def moves(request: pb.ListMovesRequest, table: AssignmentTable) -> pb.ListMovesResponse:
    limit, mask = request.limit or DEFAULT_LIMIT, request.mask_secrets
    batches = [each for each in table.history.newest_batches() if _selects_batch(request, each)]
    losses = [each for each in table.history.newest_losses() if _selects_loss(request, each)]
    to_collectors = (
        _move(move, batch, table, mask)
        for batch in batches
        for move in _selected_moves(request, batch)
        if move.destination not in ("", move.source)
    )
    return pb.ListMovesResponse(
        moves=itertools.islice(to_collectors, MAX_MOVES),
        total_moves=table.moves.total(),
        batches=[_batch(request, each, table) for each in batches[:limit]],
        losses=[_loss(each, mask) for each in losses[:limit]],
        total_batches=len(batches),
        total_losses=len(losses),
    )


def recent_crashes(history: History, now: float, mask: bool) -> list[pb.CollectorLoss]:
    crashes = (
        _loss(each, mask)
        for each in history.newest_losses()
        if each.cause in (LossCause.OOM_KILLED, LossCause.CRASHED)
        and now - each.at <= RECENT_SECONDS
    )
    return list(itertools.islice(crashes, MAX_CRASHES))


def add_losses(collectors: Iterable[pb.Collector], history: History, mask: bool) -> None:
    # The loss of a drained collector is not recorded, so its latest entry may be about another.
    lost = {each.name: each for each in collectors if each.lost and not each.draining}
    for entry in history.newest_losses() if lost else ():
        if not entry.while_lost and (collector := lost.pop(entry.collector, None)):
            collector.loss.CopyFrom(_loss(entry, mask))


def _selects_batch(request: pb.ListMovesRequest, batch: Batch) -> bool:
    if request.target_id:
        return any(_selected_moves(request, batch))
    name = request.collector
    return not name or name in batch.sources or name in batch.destinations


def _selected_moves(request: pb.ListMovesRequest, batch: Batch) -> Iterator[Move]:
    name, target_id = request.collector, request.target_id
    for move in batch.heaviest:
        if (not name or name in (move.source, move.destination)) and (
            not target_id or target_id == format_id(move.target.id)
        ):
            yield move


def _selects_loss(request: pb.ListMovesRequest, loss: LossEntry) -> bool:
    suspect = format_id(loss.suspect.id) if loss.suspect else ""
    return request.collector in ("", loss.collector) and request.target_id in ("", suspect)


def _batch(request: pb.ListMovesRequest, batch: Batch, table: AssignmentTable) -> pb.MoveBatch:
    heaviest = itertools.islice(_selected_moves(request, batch), MAX_HEAVIEST)
    return pb.MoveBatch(
        move_time=timestamp(batch.at),
        reason=_code(pb.PlacementReason, f"PLACEMENT_REASON_{batch.reason}"),
        targets=batch.total.targets,
        load=batch.total.load,
        sources=_shares(batch.sources),
        destinations=_shares(batch.destinations),
        heaviest=[_move(each, batch, table, request.mask_secrets) for each in heaviest],
    )


def _move(move: Move, batch: Batch, table: AssignmentTable, mask: bool) -> pb.Move:
    return pb.Move(
        **_target_fields(move.target, mask),
        from_collector=move.source,
        to_collector=move.destination,
        reason=_code(pb.PlacementReason, f"PLACEMENT_REASON_{batch.reason}"),
        move_time=timestamp(batch.at),
        in_handoff=_is_in_handoff(move, batch, table),
    )


def _is_in_handoff(move: Move, batch: Batch, table: AssignmentTable) -> bool:
    """False if the handoff under way belongs to a later move."""
    a = table.assignments.get(move.target.id)
    if not (a and a.owner and a.handoff):
        return False
    return a.owner.name == move.destination and a.since <= batch.at


def _loss(loss: LossEntry, mask: bool) -> pb.CollectorLoss:
    suspect = _target_fields(loss.suspect, mask) if loss.suspect else None
    return pb.CollectorLoss(
        collector=loss.collector,
        loss_time=timestamp(loss.at),
        last_poll_time=None if loss.silent_for is None else timestamp(loss.at - loss.silent_for),
        cause=_code(pb.LossCause, f"LOSS_CAUSE_{loss.cause}"),
        load=loss.load,
        suspect=pb.CollectorLoss.Suspect(**suspect) if suspect else None,
        memory_limit_bytes=loss.memory_limit,
        destinations=_shares(loss.destinations),
        unassigned_targets=len(loss.waiting),
    )


def _shares(shares: Mapping[str, Share]) -> pb.CollectorShares:
    heaviest = heapq.nsmallest(MAX_SHARES, shares, key=lambda name: (-shares[name].load, name))
    return pb.CollectorShares(
        heaviest=[pb.CollectorShares.Share(collector=n, **shares[n]._asdict()) for n in heaviest],
        collectors=len(shares),
        targets=sum(share.targets for share in shares.values()),
    )


def _target_fields(target: NamedTarget, mask: bool) -> dict[str, Any]:
    return {
        "target_id": format_id(target.id),
        "job": target.job,
        "instance": target.instance if mask else target.real_instance or target.instance,
        "weight": target.weight,
    }


def _code(enum: Any, name: str) -> Any:
    """Unspecified, if a later release wrote the entry and this one does not know the name."""
    value = enum.DESCRIPTOR.values_by_name.get(name.upper())
    return value.number if value else 0
