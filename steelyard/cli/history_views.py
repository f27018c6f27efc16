"""The history of moves and losses, laid out for a terminal."""

from rich.console import Group, RenderableType
from rich.table import Table

from steelyard import history_phrases, terminal
from steelyard.phrases import ago, enum_words, time_of_day
from steelyard.terminal import printable
from steelyard.v1 import allocator_pb2 as pb


def history(reply: pb.ListMovesResponse) -> RenderableType:
    parts: list[RenderableType] = []
    if reply.losses:
        parts += (
            "Losses of collectors:",
            _losses(reply),
            *_rest(len(reply.losses), reply.total_losses, "losses"),
            "",
        )
    if reply.batches:
        parts += (
            "Changes of owner:",
            _batches(reply),
            *_rest(len(reply.batches), reply.total_batches, "batches"),
        )
    else:  # there are none, or the allocator's release has only single moves
        parts.append(single_moves(reply))
    return Group(*parts)


def single_moves(reply: pb.ListMovesResponse) -> RenderableType:
    if not reply.moves:
        return "No moves."
    table = terminal.table(
        "When", "Job", "Instance", "Weight", "From", "To", "Why", numeric=("When", "Weight")
    )
    for move in reply.moves:
        row = move.job, move.instance, f"{move.weight:,}", move.from_collector, move.to_collector
        why = _why(move.reason, move.in_handoff)
        table.add_row(_when(move.move_time.seconds), *map(printable, row), why)
    return table


def _losses(reply: pb.ListMovesResponse) -> Table:
    suspect = ["Suspect"] if any(loss.HasField("suspect") for loss in reply.losses) else []
    table = terminal.table(
        "When", "Lost", "Why", "Load", *suspect, "Its targets", numeric=("When", "Load")
    )
    for loss in reply.losses:
        blamed = _target(loss.suspect) if loss.HasField("suspect") else ""
        table.add_row(
            _when(loss.loss_time.seconds),
            printable(loss.collector),
            history_phrases.cause(loss),
            f"{loss.load:,}",
            *([blamed] if suspect else []),
            printable(history_phrases.outcome(loss)),
        )
    return table


def _batches(reply: pb.ListMovesResponse) -> Table:
    figures = "When", "Targets", "Load"
    table = terminal.table(*figures, "From", "To", "Why", "Heaviest", numeric=figures)
    for batch in reply.batches:
        table.add_row(
            _when(batch.move_time.seconds),
            f"{batch.targets:,}",
            f"{batch.load:,}",
            *_from_and_to(batch),
            _why(batch.reason, any(move.in_handoff for move in batch.heaviest)),
            "\n".join(map(_target, batch.heaviest[:3])),
        )
    return table


def _from_and_to(batch: pb.MoveBatch) -> tuple[str, str]:
    if routes := history_phrases.exchanges(batch):
        return (
            "\n".join(printable(source) for source, _, _ in routes),
            "\n".join(printable(f"{to} ({count:,})") for _, to, count in routes),
        )
    sources, destinations = map(history_phrases.shares, (batch.sources, batch.destinations))
    return printable(sources), printable(destinations) or "no owner"


def _when(moment: float) -> str:
    return f"{time_of_day(moment)}, {ago(moment)}"


def _why(reason: int, in_handoff: bool) -> str:
    return enum_words(pb.PlacementReason, reason) + (", in handoff" if in_handoff else "")


def _target(target: pb.Move | pb.CollectorLoss.Suspect) -> str:
    return printable(f"{target.job} {target.instance} ({target.weight:,})")


def _rest(shown: int, total: int, what: str) -> list[str]:
    return [f"The last {shown:,} of {total:,} {what}; --limit 0 shows all"] if shown < total else []
