"""Says why a target weighs what it does and is where it is, or what made a rule drop it."""

from allocator.config.jobs import Job
from allocator.config.rules import Action
from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment, Reason, WeightSource
from allocator.targets.relabel import Labels
from allocator.targets.target import Dropped, TargetBuilder, discovered_labels
from steelyard.phrases import label_set

_PLACEMENTS = {
    Reason.LEAST_LOADED: "{owner} had the lowest load when it was placed",
    Reason.PREDECESSOR: "{owner} held the target that it replaces",
    Reason.HASHED: "it hashes to {owner}",
    Reason.SAME_NODE: "{owner} is on its node",
    Reason.ALONE: "it needs a collector to itself, and was given {owner}",
    Reason.ADOPTED: "{owner} had it under the allocator that this one took over from",
    Reason.OWNER_LOST: "its last owner was lost or removed, and {owner} had the lowest load",
    Reason.MOVE_CALLED_OFF: "the collector that it was moving to was lost, so {owner} kept it",
    Reason.QUARANTINED: "its last two owners were lost soon after receiving it, so it is kept "
    "with the other suspects on {owner}",
    Reason.REBALANCED: "it was moved to {owner} to even out the load",
    Reason.MADE_ROOM: "it was moved to {owner}, to make room on its last owner",
    Reason.DRAINED: "it was moved to {owner} because its last owner was drained",
    Reason.OVER_MAX_LOAD: "it was moved to {owner} because its last owner passed max_load",
    Reason.OWNER_FAILING: "it was moved to {owner} because its last owner failed to scrape it, "
    "or refused data",
    Reason.NO_COLLECTOR: "no collector is in service and free to take it",
    Reason.NO_ROOM: "it fits on no collector under max_load",
    Reason.NO_COLLECTOR_ON_NODE: "it has no node, or its node has no collector",
    Reason.AWAITING_TRIAL: "it is suspected of crashing collectors, and waits for a trial on "
    "one that is empty or already holds suspects",
}


def placement(assignment: Assignment, now: float) -> str:
    text = _PLACEMENTS[assignment.reason].format(owner=assignment.owner and assignment.owner.name)
    if assignment.dedicated and assignment.owner:
        is_alone = assignment.owner.target_count == 1
        text += (
            f"; it is dedicated, {'and alone there' if is_alone else 'but has to share for now'}"
        )
    if handoff := assignment.handoff:
        until = "until the new owner has fetched and scraped it"
        if handoff.ends_at is not None:
            until = f"for another {max(handoff.ends_at - now, 0):.0f}s"
        text += f"; {handoff.previous.name} also scrapes it {until}"
    return text


def weight(assignment: Assignment, allocation: Allocation) -> str:
    notes = [_weight_source(assignment, allocation)]
    key_labels = allocation.load_key_labels
    if key_labels and not assignment.measured:
        notes.append(f"metricsd has no load for {label_set(key_labels, assignment.load_key)}")
    if assignment.target.has_invalid_annotation:
        notes.append(
            f"its annotation {assignment.target.annotation!r} is not an integer from 1 to 100"
        )
    if allocation.table.is_oversize(assignment):
        notes.append("it alone is above max_load")
    return "; ".join(notes)


def read_labels(drop: Dropped, job: Job) -> Labels:
    """The values on which a rule dropped it. They are worked out again, to take no memory."""
    if drop.rule is None:
        return {}
    rule = job.relabel_configs[drop.rule]
    names = list(rule.source_labels or ())
    if rule.action in (Action.KEEPEQUAL, Action.DROPEQUAL):
        names.append(rule.target_label)
    labels = TargetBuilder(job).labels_at_drop(discovered_labels(drop))
    return {name: labels.get(name, "") for name in names}


def _weight_source(assignment: Assignment, allocation: Allocation) -> str:
    unit = allocation.weight_unit
    worth = f", and a unit is worth the median target's {unit:,} samples" if unit > 1 else ""
    if assignment.source is WeightSource.MEASURED:
        is_current = allocation.loads.get(assignment.load_key, 0) > 0
        return "samples per scrape, as " + ("measured" if is_current else "last measured")
    if assignment.source is WeightSource.OVERRIDE and assignment.override:
        match = ", ".join(
            f"{name}={pattern}" for name, pattern in assignment.override.patterns.items()
        )
        return f"the override for {match} says {assignment.override.weight}{worth}"
    if assignment.source is WeightSource.ANNOTATION:
        return f"its pod's annotation says {assignment.target.annotated_weight}{worth}"
    if assignment.source is WeightSource.ESTIMATE:
        return "estimated from its " + ("predecessor" if assignment.inherited else "siblings")
    return f"nothing says otherwise, so it counts as 1{worth}"
