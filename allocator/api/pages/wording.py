"""Formats the API's values as text. The page templates call these functions."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from steelyard import history_phrases
from steelyard.findings import fault_state
from steelyard.phrases import enum_words
from steelyard.v1 import allocator_pb2 as pb

Badge = tuple[str, str]  # its text and its tone


class Condition(NamedTuple):
    value: pb.ListTargetsRequest.Condition.ValueType
    label: str


CONDITIONS = {
    "": Condition(pb.ListTargetsRequest.CONDITION_UNSPECIFIED, "Any"),
    "unscraped": Condition(pb.ListTargetsRequest.CONDITION_UNSCRAPED, "Unscraped"),
    "failing": Condition(pb.ListTargetsRequest.CONDITION_FAILING, "Scrapes fail"),
    "unassigned": Condition(pb.ListTargetsRequest.CONDITION_UNASSIGNED, "Unassigned"),
    "oversize": Condition(pb.ListTargetsRequest.CONDITION_OVERSIZE, "Oversize"),
    "invalid-annotation": Condition(
        pb.ListTargetsRequest.CONDITION_INVALID_ANNOTATION, "Invalid annotation"
    ),
    "unmeasured": Condition(pb.ListTargetsRequest.CONDITION_UNMEASURED, "Not measured"),
    "stale-size": Condition(pb.ListTargetsRequest.CONDITION_STALE_SIZE, "Stale size"),
    "shared-load-key": Condition(
        pb.ListTargetsRequest.CONDITION_SHARED_LOAD_KEY, "Shared load key"
    ),
    "suspect": Condition(pb.ListTargetsRequest.CONDITION_SUSPECT, "Suspect"),
    "moving": Condition(pb.ListTargetsRequest.CONDITION_MOVING, "In a handoff"),
}

_REASONS = {
    pb.PLACEMENT_REASON_PREDECESSOR: "follows its predecessor",
    pb.PLACEMENT_REASON_HASHED: "hashed anew",
    pb.PLACEMENT_REASON_SAME_NODE: "on its node",
    pb.PLACEMENT_REASON_ALONE: "needs its own collector",
    pb.PLACEMENT_REASON_OWNER_LOST: "owner lost or removed",
    pb.PLACEMENT_REASON_QUARANTINED: "suspected of crashes",
    pb.PLACEMENT_REASON_REBALANCED: "to even out the load",
    pb.PLACEMENT_REASON_MADE_ROOM: "to make room for a giant",
    pb.PLACEMENT_REASON_DRAINED: "owner drained",
    pb.PLACEMENT_REASON_OVER_MAX_LOAD: "owner passed max_load",
    pb.PLACEMENT_REASON_OWNER_FAILING: "owner failed scrapes or refused data",
    pb.PLACEMENT_REASON_JOINED_POOL: "into its pool",
    pb.PLACEMENT_REASON_OWN_ZONE: "into its own zone",
    pb.PLACEMENT_REASON_SPILLED: "its zone was full",
    pb.PLACEMENT_REASON_RETURNED: "its owner came back",
    pb.PLACEMENT_REASON_AWAITING_COLLECTOR: "waits for an empty collector",
    pb.PLACEMENT_REASON_NO_ROOM: "no room under max_load",
    pb.PLACEMENT_REASON_NO_COLLECTOR_ON_NODE: "no collector on its node",
}


def reason(value: pb.PlacementReason.ValueType) -> str:
    return _REASONS.get(value) or enum_words(pb.PlacementReason, value)


def batch_reason(moved: pb.MoveBatch, losses: Iterable[pb.CollectorLoss]) -> str:
    """After a loss, its cause. `losses` are newest first."""
    causes = set()
    if moved.reason == pb.PLACEMENT_REASON_OWNER_LOST:
        before = [each for each in losses if each.loss_time.seconds <= moved.move_time.seconds]
        for share in moved.sources.heaviest:
            latest = next((each for each in before if each.collector == share.collector), None)
            causes.add(history_phrases.cause(latest) if latest else "")
    if causes == {"removed"}:
        return "owner removed"
    if causes and causes.isdisjoint(("", "removed")):
        return f"owner lost: {', '.join(sorted(causes))}"
    return reason(moved.reason)


def sizing_basis(sizing: pb.GetSizingResponse) -> str:
    if sizing.desired_collectors == sizing.needed_collectors:
        return f"with {sizing.spare:,} to spare{' in each pool' if len(sizing.pools) > 1 else ''}"
    needs = f"the load needs {sizing.needed_collectors:,}"
    is_held = sizing.held_because and sizing.desired_collectors > sizing.needed_collectors
    return f"{needs}, but {sizing.held_because}" if is_held else needs


def source(value: pb.WeightSource.ValueType) -> str:
    return enum_words(pb.WeightSource, value)


def scrape_basis(fleet: pb.ListCollectorsResponse) -> str:
    """What the count of unscraped targets rests on."""
    health = fleet.health
    if not any(collector.reports.matched for collector in fleet.collectors):
        return "by polls alone"
    if health.known_by_polls:
        return f"{health.known_by_polls:,} known by polls alone"
    return f"{health.too_new:,} too new to tell" if health.too_new else "by reports"


def collector_badges(collector: pb.Collector) -> list[Badge]:
    states = {
        ("lost", "error"): collector.lost,
        ("silent", "error"): collector.silent and not collector.lost,
        (fault_state(collector), "error"): bool(collector.fault),
        (f"{collector.unscraped_targets:,} unscraped", "error"): bool(collector.unscraped_targets),
        ("safe to stop" if collector.safe_to_stop else "draining", ""): collector.draining,
        ("terminating", ""): collector.terminating,
        ("on probation", "warning"): collector.on_probation,
        ("filtered out", "warning"): collector.filtered_out,
        ("quarantine", "warning"): collector.holds_suspects,
        ("holds a giant", ""): collector.breakdown.holds_giant,
    }
    return [badge for badge, holds in states.items() if holds]


def target_badges(target: pb.Target) -> Iterator[Badge]:
    if target.unscraped and target.assignment.collector:
        yield f"unscraped: {enum_words(pb.UnscrapedCause, target.unscraped)}", "error"
    if target.HasField("invalid_annotation"):
        yield f"invalid annotation {target.invalid_annotation!r}", "warning"
    if target.oversize:
        yield "oversize", "warning"
    if target.suspect:
        yield "suspect", "error"
    if target.dedicated:
        yield "dedicated", ""


def rule(as_json: str) -> str:
    """On one line, as it could stand in the config file."""
    fields = msgspec.json.decode(as_json)
    return ", ".join(f"{key}: {_spelt(key, value)}" for key, value in fields.items())


def _spelt(key: str, value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(value)}]"
    return f"'{value}'" if key in ("regex", "separator", "replacement") else str(value)
