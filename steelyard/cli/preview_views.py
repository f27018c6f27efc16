"""What a change would do, laid out for a terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from steelyard import terminal
from steelyard.phrases import enum_words
from steelyard.terminal import printable
from steelyard.v1 import allocator_pb2 as pb

_ROWS = 10


def dry_run(
    request: pb.SetWeightOverrideRequest, preview: pb.PreviewWeightOverrideResponse
) -> RenderableType:
    heading = f"Dry run: nothing has changed. {_matched(request, preview)}"
    return Group(heading, *_matches(preview), *_forecast(preview.forecast, "would"))


def done(
    request: pb.SetWeightOverrideRequest,
    reply: pb.SetWeightOverrideResponse,
    preview: pb.PreviewWeightOverrideResponse | None,
) -> RenderableType:
    heading = f"Override {'cleared' if request.clear else 'set'}. {_matched(request, reply)}"
    if preview is None:
        return heading
    return Group(heading, *_matches(preview), *_forecast(preview.forecast, "will"))


def _matched(
    request: pb.SetWeightOverrideRequest,
    reply: pb.SetWeightOverrideResponse | pb.PreviewWeightOverrideResponse,
) -> str:
    text = f"Targets matched: {reply.matched_targets:,}."
    if request.override.weight and reply.measured_targets:
        text += f" Keeping their measured load, which comes first: {reply.measured_targets:,}."
    return text


def _matches(reply: pb.PreviewWeightOverrideResponse) -> list[RenderableType]:
    table = terminal.table(
        "Job", "Instance", "Samples", "Weight", "Collector", numeric=("Samples", "Weight")
    )
    for match in reply.matches[:_ROWS]:
        samples = f"{match.measured_samples:,}" if match.measured_samples else "unknown"
        row = match.job, match.instance, samples, f"{match.weight:,}", match.collector or "none"
        table.add_row(*map(printable, row))
    return ["", table, *_more(reply.matched_targets), ""] if reply.matches else []


def _forecast(forecast: pb.Forecast, verb: str) -> Iterator[RenderableType]:
    if not forecast.moved_targets:
        yield f"No target {verb} move."
        return
    yield (
        f"{forecast.moved_targets:,} of {forecast.total_targets:,} targets {verb} move, "
        f"with a load of {forecast.moved_load:,}."
    )
    if forecast.unassigned_targets:
        yield f"Of those, {forecast.unassigned_targets:,} {verb} be left with no collector."
    if forecast.unsettled:
        yield "More may follow: targets were still moving when the forecast ended."
    moves = terminal.table("Job", "Instance", "Weight", "From", "To", "Why", numeric=("Weight",))
    for move in forecast.moves[:_ROWS]:
        owners = move.from_collector or "none", move.to_collector or "none"
        row = move.job, move.instance, f"{move.weight:,}", *owners
        moves.add_row(*map(printable, row), enum_words(pb.PlacementReason, move.reason))
    columns = "Load before", "Load after", "Targets after"
    loads = terminal.table("Collector", *columns, numeric=columns)
    for each in forecast.collectors:
        figures = each.load_before, each.load, each.targets
        loads.add_row(printable(each.name), *(f"{figure:,}" for figure in figures))
    yield from ("", moves, *_more(forecast.moved_targets), "", loads)


def _more(total: int) -> list[str]:
    return [f"and {total - _ROWS:,} more"] if total > _ROWS else []
