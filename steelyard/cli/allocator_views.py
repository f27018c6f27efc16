"""The allocator's replies, laid out for a terminal."""

import math
import time
from collections.abc import Iterator, Mapping

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from steelyard import durations, terminal
from steelyard.terminal import printable
from steelyard.v1 import allocator_pb2 as pb


def collectors(reply: pb.ListCollectorsResponse) -> RenderableType:
    table = terminal.table(
        "Collector", "Targets", "Load", "", "Last poll", "State", numeric=("Targets", "Load")
    )
    full = max((c.load / c.capacity for c in reply.collectors), default=0)
    for c in reply.collectors:
        table.add_row(
            printable(c.name),
            f"{c.targets:,}",
            f"{c.load:,}",
            terminal.bar(c.load / c.capacity, full, 20),
            _ago(c.last_poll_time.seconds) if c.HasField("last_poll_time") else "never",
            ", ".join(_collector_notes(c)),
        )
    total = (
        f"{reply.strategy}; targets: {reply.targets:,}, measured: {reply.measured_targets:,}; "
        f"heaviest shared collector: {reply.imbalance:.2f} x its share"
    )
    if reply.strategy == "least-weighted" and not reply.rebalancing:
        total += "; rebalancing is off"
    if reply.advised_collectors:
        total += f"; collectors needed: {reply.advised_collectors}"
    warnings = [Text(printable(line), style="yellow") for line in _warnings(reply)]
    return Group(table, "", printable(total), *warnings)


def targets(reply: pb.ListTargetsResponse) -> RenderableType:
    if not reply.targets:
        return "No targets."
    table = terminal.table(
        "Job", "Instance", "Weight", "Source", "Collector", "Notes", numeric=("Weight",)
    )
    for target in reply.targets:
        place = target.assignment
        row = place.job, place.instance, f"{target.weight:,}", _source(target), place.collector
        table.add_row(*map(printable, (*row, ", ".join(_target_notes(target)))))
    if not reply.next_page_token:
        return table
    return Group(table, "", f"{len(reply.targets):,} of {reply.total_size:,}; --limit 0 shows all")


def explanation(reply: pb.ExplainTargetResponse) -> RenderableType:
    stories = []
    for kept in reply.kept:
        target, place = kept.target, kept.target.assignment
        owner = place.collector or "none"
        story = {
            "Target": f"{place.instance} in job {place.job} (id {place.target_id})",
            "Weight": f"{target.weight:,}: {kept.weight_explanation}",
            "Owner": f"{owner}, since {_ago(place.since_time.seconds)}",
            "Why": kept.placement_explanation,
        }
        stories.append(_story(story, "Labels", target.labels))
    for drop in reply.dropped:
        story = {
            "Target": f"{drop.discovered_labels['__address__']} in job {drop.job}",
            "Not scraped": drop.explanation,
            **({"Rule": drop.rule} if drop.rule else {}),
        }
        stories.append(_story(story, "Discovered", drop.discovered_labels))
    return Group(*(part for story in stories for part in (story, "")))


def drain_progress(progress: pb.DrainCollectorResponse) -> str:
    c = progress.collector
    if c.safe_to_stop:
        return f"{c.name} is safe to stop"
    if c.targets:
        return f"targets that no other collector can take yet: {c.targets:,}"
    if c.leaving_targets:
        return f"targets waiting for their new owners to poll and take over: {c.leaving_targets:,}"
    if progress.unfetched_jobs:
        return (
            f"waiting for {c.name} to fetch its empty lists: {', '.join(progress.unfetched_jobs)}"
        )
    wait = 5 * math.ceil(progress.remaining_wait.ToMilliseconds() / 5000)
    return f"waiting up to {durations.spell(wait)} for {c.name} to mark its old series stale"


def overrides(reply: pb.ListWeightOverridesResponse) -> RenderableType:
    table = terminal.table("Match", "Weight", "Dedicated", "Set by", numeric=("Weight",))
    for origin, rules in ("RPC", reply.set_by_rpc), ("config", reply.from_config):
        for rule in rules:
            match = " ".join(f"{name}={pattern}" for name, pattern in sorted(rule.match.items()))
            weight = f"{rule.weight:,}" if rule.weight else ""
            table.add_row(printable(match), weight, "yes" if rule.dedicated else "", origin)
    return table if table.rows else "No overrides."


def override_changed(
    request: pb.SetWeightOverrideRequest, reply: pb.SetWeightOverrideResponse
) -> str:
    done = "cleared" if request.clear else "set"
    text = f"Override {done}. Targets matched: {reply.matched_targets:,}."
    if request.override.weight and reply.measured_targets:
        text += f" Keeping their measured load, which comes first: {reply.measured_targets:,}."
    return text


def _story(facts: Mapping[str, str], heading: str, labels: Mapping[str, str]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, fact in facts.items():
        grid.add_row(name, printable(fact))
    grid.add_row(heading, "\n".join(printable(f'{k}="{v}"') for k, v in sorted(labels.items())))
    return grid


def _collector_notes(c: pb.Collector) -> Iterator[str]:
    if c.draining:
        yield "drained" if c.safe_to_stop else "draining"
    elif not (c.lost or c.filtered_out or c.holds_suspects):
        yield "active"
    flags = {"lost": c.lost, "filtered out": c.filtered_out, "quarantine": c.holds_suspects}
    yield from (note for note, holds in flags.items() if holds)
    if c.leaving_targets:
        yield f"handing on {c.leaving_targets:,}"
    if c.capacity != 1:
        yield f"capacity {c.capacity:g}"


def _target_notes(target: pb.Target) -> Iterator[str]:
    place = target.assignment
    if not place.collector:
        reason = pb.PlacementReason.Name(place.reason).removeprefix("PLACEMENT_REASON_")
        yield f"unassigned: {reason.lower().replace('_', ' ')}"
    if place.previous_collector:
        yield f"moving from {place.previous_collector}"
    flags = {"dedicated": target.dedicated, "oversize": target.oversize, "suspect": target.suspect}
    yield from (note for note, holds in flags.items() if holds)
    if target.HasField("invalid_annotation"):
        yield f"invalid annotation {target.invalid_annotation!r}"


def _warnings(reply: pb.ListCollectorsResponse) -> Iterator[str]:
    if count := reply.unassigned_targets:
        yield f"unassigned targets: {count:,} (steelyard targets --only unassigned)"
    if count := reply.invalid_annotations:
        yield f"invalid annotations: {count:,} (steelyard targets --only invalid-annotation)"
    yield from reply.problems


def _source(target: pb.Target) -> str:
    return pb.WeightSource.Name(target.weight_source).removeprefix("WEIGHT_SOURCE_").lower()


def _ago(seconds: int) -> str:
    return f"{durations.spell(max(int(time.time()) - seconds, 0))} ago"
