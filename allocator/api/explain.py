"""Says why a target has its weight and its owner, whether it is scraped, or why it is dropped."""

from urllib.parse import quote

from allocator.config.jobs import Job
from allocator.config.rules import Action
from allocator.placement.allocation import Allocation
from allocator.placement.health import Evidence, has_polled, scrape_status
from allocator.placement.model import Assignment, Reason, SizeSource, WeightSource
from allocator.placement.outcomes import Unscraped
from allocator.placement.weights import has_fresh_source, size_time
from allocator.sampling.urls import scrape_url
from allocator.targets import shown
from allocator.targets.relabel import Labels
from allocator.targets.target import Dropped, Target, TargetBuilder, discovered_labels
from steelyard import durations
from steelyard.daemon.fields import MASK
from steelyard.daemon.label_secrets import masked_labels, masked_value
from steelyard.phrases import label_set, some

_PLACEMENTS = {
    Reason.LEAST_LOADED: "{owner} had the lowest load when it was placed",
    Reason.PREDECESSOR: "{owner} held the target that it replaces",
    Reason.HASHED: "it hashes to {owner}",
    Reason.SAME_NODE: "{owner} is on its node",
    Reason.ALONE: "it needs a collector to itself, and was given {owner}",
    Reason.ADOPTED: "{owner} had it under the allocator that this one took over from",
    Reason.OWNER_LOST: "its last owner was lost, removed or failing; {owner} had the lowest load",
    Reason.MOVE_CALLED_OFF: "the collector that it was moving to was lost or could not "
    "scrape it, so {owner} kept it",
    Reason.QUARANTINED: "it is suspected of crashing collectors, so it is on trial on {owner}, "
    "away from the other targets",
    Reason.REBALANCED: "it was moved to {owner} to even out the load",
    Reason.MADE_ROOM: "it was moved to {owner}, to make room on its last owner",
    Reason.DRAINED: "it was moved to {owner} because its last owner was drained",
    Reason.OVER_MAX_LOAD: "it was moved to {owner} because its last owner passed max_load",
    Reason.OWNER_FAILING: "it was moved to {owner} because its last owner failed to scrape it, "
    "or refused data",
    Reason.RETURNED: "{owner} had it before, and has come back",
    Reason.AWAITING_COLLECTOR: "it must not share a collector, and waits for one to be emptied, "
    "or for the pod that it replaces to leave",
    Reason.JOINED_POOL: "it was moved to {owner} because its last owner was not in its pool",
    Reason.OWN_ZONE: "it was moved to {owner} to be in its own zone",
    Reason.SPILLED: "it was moved to {owner} because the zone where it was had too much load",
    Reason.NO_COLLECTOR_IN_POOL: "no collector of its pool is in service",
    Reason.NO_COLLECTOR: "no collector is in service and free to take it",
    Reason.NO_ROOM: "it fits on no collector under max_load",
    Reason.NO_COLLECTOR_ON_NODE: "it has no node, or its node has no collector",
    Reason.AWAITING_TRIAL: "it is suspected of crashing collectors, and waits for a trial on "
    "one that is empty or already holds suspects",
}
_SCRAPES = {
    Evidence.REPORTED: "{owner} reports that it scrapes it",
    Evidence.POLLED: "{owner} fetches its list; without reports, nothing shows that it is scraped",
    Evidence.POLLS_ELSEWHERE: "{owner} does not poll this replica, but may poll another",
    Evidence.TOO_NEW: "it is too soon to tell whether {owner} scrapes it",
    Unscraped.UNASSIGNED: "it is not scraped, because it has no owner",
    Unscraped.NOT_POLLED: "{owner} has not fetched this job's list lately",
    Unscraped.NOT_REPORTED: "no report of a successful scrape has come from {owner} lately",
    Unscraped.JUST_MOVED: "it has just moved to {owner}, which has had no time to report a scrape",
    Unscraped.FAILING: "{owner} reports that scrapes of it fail",
    Unscraped.REFUSED: "{owner} refuses data, so what it scrapes may be lost",
}
_SIZE_SOURCES = {
    SizeSource.LOAD_PIPELINE: "the load pipeline",
    SizeSource.REPORTS: "its collector",
    SizeSource.SAMPLING: "sampling",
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
        is_timed = not (assignment.owner and assignment.owner.reports_scrapes)
        if handoff.ends_at is not None and is_timed:
            until = f"for another {max(handoff.ends_at - now, 0):.0f}s"
        previous = handoff.previous
        if not has_polled(previous, assignment.target.job, now):
            text += (
                f"; it also stays in {previous.name}'s list {until}, though {previous.name} has "
                "not been seen to fetch that list lately"
            )
        else:
            verb = "tries to scrape" if assignment.fails_on(previous) else "scrapes"
            text += f"; {previous.name} also {verb} it {until}"
    return text


def weight(assignment: Assignment, allocation: Allocation, now: float, *, mask: bool = True) -> str:
    notes = [_weight_source(assignment, allocation, now, mask)]
    key_labels = allocation.load_key_labels
    labels = shown.labels(assignment.target, mask=mask)
    key = label_set(key_labels, (labels.get(name, "") for name in key_labels))
    if key_labels and not assignment.measured:
        notes.append(f"metricsd has no load for {key}")
    if sharing := allocation.shared_load_keys.get(assignment.load_key):
        notes.append(f"{sharing:,} targets share the key {key}, so metricsd cannot tell them apart")
    if assignment.target.has_invalid_annotation:
        annotation = assignment.target.annotation
        notes.append(f"its annotation {annotation!r} is not an integer from 1 to 100")
    if allocation.table.is_oversize(assignment):
        notes.append("it alone is above max_load")
    return "; ".join(notes)


def scrapes(assignment: Assignment, allocation: Allocation, now: float) -> str:
    outcome, status = assignment.outcome, scrape_status(assignment, allocation, now)
    notes = [_SCRAPES[status].format(owner=assignment.owner and assignment.owner.name)]
    if (owner := assignment.owner) and assignment.fails_on(owner):
        notes.append(
            f"reports do not carry the error, so look on {owner.name}'s own /targets page, or in "
            "its log"
        )
    if outcome and outcome.up_at:
        notes.append(
            f"its last successful scrape was {_ago(outcome.up_at, now)}, by {outcome.up_on}"
        )
    if outcome and status is Evidence.REPORTED and outcome.duration is not None:
        kept = outcome.samples_kept
        after = "" if kept is None else f", and left {kept:,} samples after metric relabeling"
        notes.append(f"it took {outcome.duration:.3g}s{after}")
    if outcome and outcome.is_down:
        notes.append("a trial on another collector failed too, so it is taken to be down")
    if outcome and any(log.is_ambiguous for log in outcome.logs):
        notes.append(
            "its reports cannot be told from another target's: give one a label of its own"
        )
    if assignment.avoided:
        notes.append(f"for now it is kept off {some(sorted(assignment.avoided))}, which failed it")
    return "; ".join(notes)


def sampling(assignment: Assignment, allocation: Allocation) -> str:
    if assignment.sampling_error and allocation.config.steelyard.sampling.enabled:
        return f"it could not be sampled: {assignment.sampling_error}"
    return ""


def url(target: Target, allocation: Allocation, *, mask: bool = True) -> str:
    """Empty if it is not known."""
    job = (allocation.jobs or {}).get(target.job)
    if not (job and allocation.config.relabels):
        return ""
    if mask and job.params:  # labels hold only the first of a parameter's values
        secrets = shown.secrets(target)
        params = {
            name: [masked_value(f"__param_{name}", value, secrets) for value in values]
            for name, values in job.params.items()
        }
        job = job.model_copy(update={"params": params})
    try:
        found = scrape_url(job, shown.labels(target, mask=mask))
    except ValueError:
        return ""
    return found.replace(quote(MASK), MASK) if mask else found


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


def _measurement(assignment: Assignment, allocation: Allocation, now: float) -> str:
    unit = "samples per scrape"
    if allocation.config.steelyard.load_unit == "samples_per_second":
        interval = assignment.target.interval
        unit = f"samples per second, from {assignment.measured:,} every {interval:g}s"
    if assignment.size_source is None:
        return f"{unit}, as last measured before this allocator began to lead"
    last = "" if has_fresh_source(assignment, allocation, now) else "last "
    when = _ago(size_time(assignment, allocation, now), now)
    return f"{unit}, as {last}measured by {_SIZE_SOURCES[assignment.size_source]} {when}"


def _ago(at: float, now: float) -> str:
    return f"{durations.spell(round(now - at))} ago" if now - at >= 1 else "just now"


def _weight_source(assignment: Assignment, allocation: Allocation, now: float, mask: bool) -> str:
    unit = allocation.weight_unit
    worth = f", times the {unit:,} samples of the median measured target" if unit > 1 else ""
    if assignment.source is WeightSource.MEASURED:
        return _measurement(assignment, allocation, now)
    if assignment.source is WeightSource.OVERRIDE and assignment.override:
        patterns = assignment.override.patterns
        if mask:
            patterns = masked_labels(patterns, shown.secrets(assignment.target))
        match = ", ".join(f"{name}={pattern}" for name, pattern in patterns.items())
        return f"the override for {match} says {assignment.override.weight}{worth}"
    if assignment.source is WeightSource.ANNOTATION:
        return f"its pod's annotation says {assignment.target.annotated_weight}{worth}"
    if assignment.source is WeightSource.ESTIMATE:
        return "estimated from its " + ("predecessor" if assignment.inherited else "siblings")
    return f"nothing says otherwise, so it counts as 1{worth}"
