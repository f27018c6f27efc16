"""What a change would do, laid out for a terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from steelyard import terminal
from steelyard.phrases import counted, enum_words, some
from steelyard.terminal import printable
from steelyard.v1 import allocator_pb2 as pb

_ROWS = 10
_MAX_WEIGHT = 10**12


def dry_run(
    request: pb.SetWeightOverrideRequest,
    preview: pb.PreviewWeightOverrideResponse,
    replaced: pb.WeightOverride | None,
) -> RenderableType:
    heading = f"Dry run: nothing has changed. {_matched(request, preview)}"
    heading += _replacement(request.override, replaced, "would replace")
    notes = *_worth(request, preview), *_warnings(preview, "would")
    return Group(heading, *notes, *_matches(preview), *_forecast(preview.forecast, "would"))


def done(
    request: pb.SetWeightOverrideRequest,
    reply: pb.SetWeightOverrideResponse,
    preview: pb.PreviewWeightOverrideResponse | None,
    replaced: pb.WeightOverride | None,
) -> RenderableType:
    heading = f"Override {'cleared' if request.clear else 'set'}. {_matched(request, reply)}"
    heading += _replacement(request.override, replaced, "replaces")
    if preview is None:
        return Group(heading, *_worth(request, reply))
    notes = *_worth(request, reply), *_warnings(preview, "will")
    return Group(heading, *notes, *_matches(preview), *_forecast(preview.forecast, "will"))


def in_samples(weight: int, unit: int) -> str:
    return f"{min(weight * unit, _MAX_WEIGHT):,} samples"


def plan(reply: pb.PlanResponse) -> RenderableType:
    forecast, lines = reply.forecast, ["A plan: nothing has changed."]
    if over := [c.name for c in forecast.collectors if c.load > reply.target_load > 0]:
        lines.append(f"Above the target_load of {reply.target_load:,}: {some(over)}.")
    if reply.HasField("cross_zone_ratio"):
        lines.append(f"{reply.cross_zone_ratio:.1%} of the load would cross zones.")
    if not reply.rebalancing and any(c.added and not c.targets for c in forecast.collectors):
        lines.append("Rebalancing is off, so a new collector would get only new targets.")
    loads = [] if forecast.moved_targets else ["", _loads(forecast)]
    return Group(*map(printable, lines), *_forecast(forecast, "would"), *loads, *_unplaced(reply))


def _unplaced(reply: pb.PlanResponse) -> list[RenderableType]:
    if not reply.unplaced_targets:
        return ["", "Every target would have a collector."]
    table = terminal.table("Job", "Instance", "Weight", "Why", numeric=("Weight",))
    for each in reply.unplaced[:_ROWS]:
        why = enum_words(pb.PlacementReason, each.reason)
        table.add_row(printable(each.job), printable(each.instance), f"{each.weight:,}", why)
    count = counted(reply.unplaced_targets, "target")
    heading = f"{count} would have no collector, with a load of {reply.unplaced_load:,}:"
    return ["", heading, table, *_more(reply.unplaced_targets)]


def _matched(
    request: pb.SetWeightOverrideRequest,
    reply: pb.SetWeightOverrideResponse | pb.PreviewWeightOverrideResponse,
) -> str:
    text = f"Targets matched: {reply.matched_targets:,}."
    if not (request.override.weight and (count := reply.measured_targets)):
        return text
    which = f"{count:,} of them"
    if count == reply.matched_targets:
        which = "it" if count == 1 else "any of them"
    return (
        f"{text} The weight has no effect on {which}: a target that has been measured keeps its "
        "measured size."
    )


def _worth(
    request: pb.SetWeightOverrideRequest,
    reply: pb.SetWeightOverrideResponse | pb.PreviewWeightOverrideResponse,
) -> Iterator[str]:
    """A weight is easily taken for a number of samples."""
    weight, unit = request.override.weight, reply.weight_unit
    has_no_effect = 0 < reply.matched_targets == reply.measured_targets
    if has_no_effect or not (weight and reply.HasField("weight_unit")):
        return
    if not unit:
        yield (
            f"A weight of {weight:,} counts as {counted(weight, 'ordinary target')}. Once any "
            f"target is measured, it will count as {weight:,} times the median measured size."
        )
        return
    yield (
        f"A weight of {weight:,} counts as {in_samples(weight, unit)} per scrape: {weight:,} "
        f"times the median measured target, which has {unit:,}."
    )
    if weight >= unit > 1:
        yield f"If you meant {weight:,} samples, give --set {round(weight / unit)}."


def _warnings(preview: pb.PreviewWeightOverrideResponse, verb: str) -> Iterator[str]:
    yield from map(printable, preview.near_misses)
    if count := preview.unmet_dedications:
        yield (
            f"{counted(count, 'target')} {verb} not get a dedicated collector. That takes the "
            "least-weighted strategy, a collector for each, and room on the others for the rest."
        )


def _replacement(new: pb.WeightOverride, old: pb.WeightOverride | None, verb: str) -> str:
    if old is None:
        return ""
    parts = [f"weight {old.weight:,}"] * bool(old.weight) + ["dedicated"] * old.dedicated
    text = f"\nIt {verb} the override with the same patterns: {', '.join(parts)}."
    if (old.weight and not new.weight) or (old.dedicated and not new.dedicated):
        text += " For both, give --set with --dedicated."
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
    tables: list[RenderableType] = ["", moves, *_more(forecast.moved_targets), "", _loads(forecast)]
    yield from tables


def _loads(forecast: pb.Forecast) -> RenderableType:
    columns = "Load before", "Load after", "Targets after"
    table = terminal.table("Collector", *columns, numeric=columns)
    for each in forecast.collectors:
        before = "new" if each.added else f"{each.load_before:,}"
        table.add_row(printable(each.name), before, f"{each.load:,}", f"{each.targets:,}")
    for each in forecast.removed:
        table.add_row(printable(each.name), f"{each.load_before:,}", "gone", "")
    return table


def _more(total: int) -> list[str]:
    return [f"and {total - _ROWS:,} more"] if total > _ROWS else []
