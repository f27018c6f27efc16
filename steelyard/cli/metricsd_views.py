"""metricsd's replies as tables. `steelyard-metricsd --once` prints them too."""

import heapq
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

from rich.console import Group, RenderableType

from steelyard import durations, rule_findings
from steelyard.decisions import Decisions, Filter, Key, Weigher
from steelyard.phrases import enum_words
from steelyard.terminal import listed, printable, table
from steelyard.v1 import metricsd_pb2 as pb

MOST_ROWS = 50


def ranking(reply: pb.RankResponse) -> Group:
    """The hosts that passed, with each score's parts if the reply has them, then the others."""
    places = zip(itertools.count(1), reply.hosts, reply.scores)
    passed = scores(places, score_parts(reply.explanations))
    blocks: list[RenderableType] = [passed if reply.hosts else "No host to choose."]
    if reply.rejected:
        blocks += ["", rejections(reply.rejected)]
    notes = {
        "Skipped, because no host would be left": reply.skipped_filters,
        "Suspended by maxExcluded": reply.suspended_filters,
        "Stale": reply.stale_steps,
        "No step has data for": reply.unknown_hosts,
        "Reserved": [reply.reserved_host] if reply.reserved_host else [],
    }
    lines = [f"{note}: {listed(names)}" for note, names in notes.items() if names]
    lines += [not_applied(each.step, each.reason) for each in reply.skipped_steps]
    return Group(*blocks, *(["", *lines] if lines else []))


def scores(
    places: Iterable[tuple[int, str, float]], columns: Sequence[tuple[str, list[str]]]
) -> RenderableType:
    """A row for each place, host and score, and more columns with their headings."""
    headings = [printable(heading) for heading, _ in columns]
    rows = table("#", "host", "score", *headings, numeric=("#", "score", *headings))
    for row, (place, host, score) in enumerate(places):
        rows.add_row(str(place), printable(host), f"{score:.3f}", *(c[row] for _, c in columns))
    return rows


def rejections(rejected: Iterable[pb.Rejection]) -> RenderableType:
    rows = table("rejected", "filter", "reason")
    for each in rejected:
        rows.add_row(*map(printable, (each.host, each.step, each.reason)))
    return rows


def not_applied(step: str, reason: str) -> str:
    return printable(f"Did not apply: {step}, because {reason}")


def subjects(decisions: Decisions, keys: Collection[Key]) -> Group:
    """The highest scoring of these subjects, with each step's raw value."""
    steps: list[Filter | Weigher] = [*decisions.filters, *decisions.weighers]
    headings = [printable(step.id) for step in steps]
    labels = map(printable, decisions.key_labels)
    rows = table(*labels, "score", *headings, "excluded by", numeric=("score", *headings))
    for key in heapq.nlargest(MOST_ROWS, sorted(keys), key=decisions.scores.__getitem__):
        rows.add_row(
            *map(printable, key),
            f"{decisions.scores[key]:.3f}",
            *(_raw_value(step, key) for step in steps),
            listed(step.id for step in decisions.filters if step.reason(key)),
        )
    rest = len(keys) - MOST_ROWS
    return Group(rows, *([f"and {rest:,} more"] if rest > 0 else []))


def status(reply: pb.GetStatusResponse, problems: Sequence[str] = (), replicas: int = 1) -> Group:
    sources = table("datasource", "state", "age", "series", numeric=("age", "series"))
    for source in reply.datasources:
        age = durations.spell(source.age.seconds) if source.HasField("age") else "-"
        state = enum_words(pb.DatasourceState, source.state)
        sources.add_row(printable(source.name), state, age, f"{source.series:,}")
    blocks: list[RenderableType] = [sources]
    for pipeline in reply.pipelines:
        blocks += ["", _summary(pipeline), _steps(pipeline), *_shadows(pipeline)]
    if reply.config_hash:
        asked = f", on the first of {replicas} replicas that answered" if replicas > 1 else ""
        blocks += ["", f"Configuration {printable(reply.config_hash)}{asked}"]
    if problems:
        blocks += ["", "Problems:", *(f"  {printable(problem)}" for problem in problems)]
    return Group(*blocks)


def score_parts(explanations: Collection[pb.Explanation]) -> list[tuple[str, list[str]]]:
    """A heading and a column for each weigher, and for input and penalty where they count."""
    by_weigher = zip(*(each.contributions for each in explanations), strict=False)
    parts = [(column[0].step, [_contribution(cell) for cell in column]) for column in by_weigher]
    if any(each.input for each in explanations):
        parts.append(("input", [f"{each.input:+.3f}" for each in explanations]))
    if any(each.penalty for each in explanations):
        parts.append(("penalty", [f"{0 - each.penalty:+.3f}" for each in explanations]))
    return parts


def _contribution(part: pb.Contribution) -> str:
    raw = f"{part.value:.6g}" if part.HasField("value") else enum_words(pb.ValueState, part.state)
    return f"{raw} → {part.score:+.3f}"


def _raw_value(step: Filter | Weigher, key: Key) -> str:
    if key in step.values:
        return f"{step.values[key]:.6g}"
    return "stale" if step.stale else "-"


def _summary(pipeline: pb.PipelineStatus) -> str:
    state = (
        f"{pipeline.subjects:,} subjects, {pipeline.excluded:,} excluded, "
        f"{pipeline.reservations:,} reservations, {pipeline.watchers:,} watchers"
        if pipeline.version
        else "waiting for its first queries"
    )
    return f"Pipeline {printable(pipeline.name)}: {state}"


def _steps(pipeline: pb.PipelineStatus) -> RenderableType:
    rows = table("step", "kind", "state", "subjects", "unmapped", numeric=("subjects", "unmapped"))
    for step in (*pipeline.filters, *pipeline.weighers):
        rule = enum_words(pb.ExcludeRule, step.exclude)
        kind = f"filter (excludes {rule})" if step.exclude else "weigher"
        rows.add_row(
            printable(step.id),
            f"shadow {kind}" if step.HasField("shadow") else kind,
            "stale" if step.stale else "suspended" if step.suspended else "fresh",
            f"{step.subjects:,}",
            f"{step.unmapped:,}",
        )
    return rows


def _shadows(pipeline: pb.PipelineStatus) -> Iterator[str]:
    for step in (*pipeline.filters, *pipeline.weighers):
        if step.HasField("shadow"):
            now = f"it would now exclude {step.excluded:,}; " if step.excluded else ""
            yield printable(f"Shadow {step.id}: {now}{rule_findings.shadow_counts(step.shadow)}")
