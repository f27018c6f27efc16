"""The allocator's replies, laid out for a terminal."""

import math
from collections.abc import Callable, Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from steelyard import durations, findings, terminal
from steelyard.cli.preview_views import in_samples
from steelyard.phrases import (
    BY_COUNT,
    UNREADY_JOBS,
    ago,
    counted,
    enum_words,
    label_set,
    mebibytes,
    some,
)
from steelyard.terminal import printable
from steelyard.v1 import allocator_pb2 as pb

TIMESTAMPED_SAMPLES = (
    "Samples that carry their own timestamps (cAdvisor, federation) are counted twice for five "
    "minutes, unless their job sets track_timestamps_staleness."
)
TOO_OLD = "This allocator is too old to tell whether targets are scraped, or sizes are fresh."


def predates_health(reply: pb.ListCollectorsResponse) -> bool:
    return not (reply.load_unit or reply.HasField("health"))


def collectors(reply: pb.ListCollectorsResponse) -> RenderableType:
    figures = "Targets", "Load", "By count", "Memory"
    reported = _optional_columns(reply)
    columns = "Collector", "Targets", "Load", "", "By count", "Last poll", *reported, "State"
    table = terminal.table(*columns, numeric=figures)
    full = max((c.load / c.capacity for c in reply.collectors), default=0)
    for c in reply.collectors:
        table.add_row(
            printable(c.name),
            f"{c.targets:,}",
            f"{c.load:,}",
            terminal.bar(c.load / c.capacity, full, 12),
            f"{c.breakdown.load_by_count:,}",
            findings.last_poll(c),
            *(cell(c) for cell in reported.values()),
            ", ".join(_collector_notes(c)),
        )
    total = f"{reply.strategy}; targets: {reply.targets:,}, measured: {reply.measured_targets:,}"
    if reply.imbalance:
        total += f"; the fullest collector has {reply.imbalance:.2f} times its fair share"
        if any(c.breakdown.holds_giant and c.targets == 1 for c in reply.collectors):
            total += ", not counting those with one giant target"
    if reply.strategy == "least-weighted" and not reply.rebalancing:
        total += "; rebalancing is off"
    if reply.health.HasField("cross_zone_ratio"):
        total += f"; crossing zones: {reply.health.cross_zone_ratio:.1%}"
    if reply.advised_collectors:
        total += f"; collectors needed: {reply.advised_collectors}"
    legend = f"Loads are in {findings.load_unit(reply)}. {BY_COUNT}"
    warnings = [Text(printable(line), style="yellow") for line in _warnings(reply)]
    if predates_health(reply):
        warnings.append(Text(TOO_OLD, style="dim"))
    elif reply.HasField("health"):
        verdict = findings.verdict(reply)
        # Beside problems, only the doubts are worth saying.
        if not warnings:
            warnings.append(Text(printable(f"{verdict.title} {verdict.detail}".strip())))
        elif not verdict.is_confirmed:
            warnings.append(Text(printable(verdict.detail), style="dim"))
    return Group(table, "", Text(legend, style="dim"), printable(total), *warnings)


def targets(
    reply: pb.ListTargetsResponse, *, searched: bool = False, only: str | None = None
) -> RenderableType:
    if only and not reply.targets:
        return f"No targets match `--only {only}`."
    if not reply.targets:
        return "No targets. `--only dropped` lists those that relabeling dropped."
    table = terminal.table(
        "Job", "Instance", "Weight", "Source", "Collector", "Notes", numeric=("Weight",)
    )
    for target in reply.targets:
        place = target.assignment
        source = findings.weight_origin(target)
        row = place.job, place.instance, f"{target.weight:,}", source, place.collector
        table.add_row(*map(printable, (*row, ", ".join(_target_notes(target)))))
    notes = []
    if reply.next_page_token:
        notes.append(f"{len(reply.targets):,} of {reply.total_size:,}; --limit 0 shows all")
    if searched:
        notes.append("Dropped targets may match too: add `--only dropped` to search those.")
    return Group(table, "", *notes) if notes else table


def dropped(reply: pb.ListDroppedTargetsResponse) -> RenderableType:
    if not reply.targets:
        return "No dropped targets."
    table = terminal.table("Job", "Address", "Why", "Rule")
    for drop in reply.targets:
        address = drop.discovered_labels.get("__address__", "")
        table.add_row(*map(printable, (drop.job, address, drop.explanation, drop.rule)))
    return Group(table, "", "--limit 0 shows all") if reply.next_page_token else table


def drain_progress(progress: pb.DrainCollectorResponse) -> str:
    c = progress.collector
    if c.safe_to_stop:
        return f"{c.name} is safe to stop. {TIMESTAMPED_SAMPLES}"
    if c.targets:
        return f"targets that no other collector can take, or scrape, yet: {c.targets:,}"
    if c.leaving_targets:
        step = "report a scrape" if c.HasField("reports") else "poll and take over"
        hint = "steelyard targets --only moving"
        return f"targets waiting for their new owners to {step}: {c.leaving_targets:,} ({hint})"
    if progress.unfetched_jobs:
        return (
            f"waiting for {c.name} to fetch its empty lists: {', '.join(progress.unfetched_jobs)}"
        )
    wait = 5 * math.ceil(progress.remaining_wait.ToMilliseconds() / 5000)
    return f"waiting up to {durations.spell(wait)} for {c.name} to mark its old series stale"


def overrides(reply: pb.ListWeightOverridesResponse) -> RenderableType:
    unit = reply.weight_unit
    weights = ("Weight", "Counts as") if unit else ("Weight",)
    table = terminal.table("Match", *weights, "Dedicated", "Set by", numeric=weights)
    for origin, rules in ("RPC", reply.set_by_rpc), ("config", reply.from_config):
        for rule in rules:
            match = " ".join(f"{name}={pattern}" for name, pattern in sorted(rule.match.items()))
            cells = [f"{rule.weight:,}" if rule.weight else ""]
            if unit:
                cells.append(in_samples(rule.weight, unit) if rule.weight else "")
            table.add_row(printable(match), *cells, "yes" if rule.dedicated else "", origin)
    return table if table.rows else "No overrides."


def _optional_columns(reply: pb.ListCollectorsResponse) -> dict[str, Callable[[pb.Collector], str]]:
    """The columns that some collector can fill."""

    def last_report(c: pb.Collector) -> str:
        seconds = c.reports.last_report_time.seconds
        return ago(seconds) if c.HasField("reports") else findings.NOT_SINCE_START

    def memory(c: pb.Collector) -> str:
        return mebibytes(c.reports.memory_bytes) if c.reports.HasField("memory_bytes") else ""

    columns: dict[str, Callable[[pb.Collector], str]] = {}
    if any(c.HasField("reports") for c in reply.collectors):
        columns["Last report"] = last_report
    if any(map(memory, reply.collectors)):
        columns["Memory"] = memory
    if any(c.pool for c in reply.collectors):
        columns["Pool"] = lambda c: printable(c.pool)
    if any(c.zone for c in reply.collectors):
        columns["Zone"] = lambda c: printable(c.zone)
    return columns


def _collector_notes(c: pb.Collector) -> Iterator[str]:
    if c.draining:
        yield "safe to stop" if c.safe_to_stop else "draining"
    elif c.silent and not c.lost:
        yield "silent"
    elif not (c.lost or c.filtered_out or c.holds_suspects or c.fault):
        yield "active"
    flags = {"lost": c.lost, "filtered out": c.filtered_out, "quarantine": c.holds_suspects}
    flags |= {"terminating": c.terminating, "on probation": c.on_probation}
    yield from (note for note, holds in flags.items() if holds)
    if c.fault:
        yield findings.fault_state(c)
    if c.unscraped_targets:
        yield f"{c.unscraped_targets:,} unscraped"
    if c.leaving_targets:
        yield f"{counted(c.leaving_targets, 'target')} moving away"
    if c.capacity != 1:
        yield f"capacity {c.capacity:g}"


def _target_notes(target: pb.Target) -> Iterator[str]:
    place = target.assignment
    if not place.collector:
        yield f"unassigned: {enum_words(pb.PlacementReason, place.reason)}"
    elif target.unscraped:
        yield f"unscraped: {enum_words(pb.UnscrapedCause, target.unscraped)}"
    if place.previous_collector:
        yield f"moving from {place.previous_collector}"
    flags = {"dedicated": target.dedicated, "oversize": target.oversize, "suspect": target.suspect}
    yield from (note for note, holds in flags.items() if holds)
    if target.HasField("invalid_annotation"):
        yield f"invalid annotation {target.invalid_annotation!r}: not from 1 to 100"


def _warnings(reply: pb.ListCollectorsResponse) -> Iterator[str]:
    polls = list(findings.of_polls(reply.collectors, reply))
    yield from (_sentence(each) for each in polls if each.severity == "error")
    yield from map(_sentence, findings.of_scrapes(reply))
    if not (reply.HasField("health") or predates_health(reply)):
        yield _sentence(findings.UNKNOWN)
    yield from map(_sentence, findings.of_crashes(reply.recent_crashes))
    yield from map(_sentence, findings.of_memory(reply.health.memory))
    yield from (_sentence(each) for each in polls if each.severity != "error")
    yield from map(_sentence, findings.of_idle(reply.collectors, reply))
    yield from map(_sentence, findings.of_reports(reply.collectors, reply))
    counts = {
        "suspect": ("targets suspected of crashing collectors", reply.suspect_targets),
        "oversize": ("targets above max_load", reply.oversize_targets),
        "invalid-annotation": ("invalid annotations", reply.invalid_annotations),
    }
    for condition, (what, count) in counts.items():
        if count:
            yield f"{what}: {count:,} (steelyard targets --only {condition})"
    feed = reply.load_feed
    if feed.loads and reply.targets and not reply.measured_targets:
        example = label_set(feed.key_labels, feed.example_key)
        yield (
            f"none of the loads from pipeline {feed.pipeline}, such as {example}, matches a "
            "target's final labels; if this lasts, check its mapping"
        )
    yield from map(_sentence, findings.of_sizes(reply))
    if reply.unready_jobs:
        yield f"still waiting for discovery: {some(reply.unready_jobs)}. {UNREADY_JOBS}"
    yield from reply.problems


def _sentence(finding: findings.Finding) -> str:
    hint = f"(steelyard targets --only {finding.only})" if finding.only else ""
    return " ".join(filter(None, (finding.title, finding.detail, hint)))
