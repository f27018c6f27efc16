"""Whether targets are scraped and their sizes are fresh, from reports or else from polls."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import Enum, auto

from allocator.placement import memory
from allocator.placement.allocation import Allocation
from allocator.placement.handoffs import APPLY_SECONDS
from allocator.placement.liveness import POLL_MARGIN
from allocator.placement.model import Assignment, Collector, Reason
from allocator.placement.outcomes import Health, Unscraped, report_timeout
from allocator.placement.table import AssignmentTable
from allocator.placement.weights import has_fresh_size


class Evidence(Enum):
    """Why a target is not counted as unscraped."""

    REPORTED = auto()
    POLLED = auto()  # its owner fetches its list, which does not prove a scrape
    POLLS_ELSEWHERE = auto()  # as far as this replica, one of several with no leader, can tell
    TOO_NEW = auto()


def scrape_status(
    assignment: Assignment, allocation: Allocation, now: float
) -> Evidence | Unscraped:
    """For the leader: a follower sees neither the reports nor all the polls."""
    owner, outcome, job = assignment.owner, assignment.outcome, assignment.target.job
    if owner is None:
        return Unscraped.UNASSIGNED
    scrapers, timeout = assignment.scrapers, report_timeout(assignment.target.interval)
    if owner.is_refusing(now) and all(each.is_refusing(now) for each in scrapers):
        return Unscraped.REFUSED
    if outcome and outcome.failed_on and all(map(assignment.fails_on, scrapers)):
        return Unscraped.FAILING
    is_up = outcome is not None and now - outcome.up_at <= timeout
    is_ambiguous = outcome is not None and all(log.is_ambiguous for log in outcome.logs)
    if is_up and not is_ambiguous:
        return Evidence.REPORTED

    waited = now - max(_first_placed(assignment), allocation.placing_since)
    period = allocation.liveness.period(owner.name)
    is_polled = any(has_polled(each, job, now) for each in scrapers)
    if not is_polled and (job in owner.job_polls or waited > 2 * period + POLL_MARGIN):
        if allocation.has_peers:
            return Evidence.POLLS_ELSEWHERE
        return Unscraped.NOT_POLLED
    # Without relabeling here, the labels that the collector reports may differ from ours.
    can_match = outcome is not None or allocation.config.relabels
    if is_up or not (owner.reports_scrapes and can_match):
        return Evidence.POLLED if is_polled else Evidence.TOO_NEW
    if assignment.fails_on(owner):
        return Unscraped.FAILING
    first_report_takes = period + APPLY_SECONDS + timeout
    if not (outcome and outcome.up_at) and waited <= first_report_takes:
        return Evidence.TOO_NEW
    if _awaits_new_owner(assignment) and now - assignment.since <= first_report_takes:
        return Unscraped.JUST_MOVED
    return Unscraped.NOT_REPORTED


def has_missed_poll(collector: Collector, allocation: Allocation, now: float) -> bool:
    """Whether it polls nothing at all, as opposed to leaving out some job. For the leader."""
    silence = now - max(collector.last_poll or 0, allocation.placing_since)
    return (
        not allocation.has_peers
        and silence > allocation.liveness.period(collector.name) + POLL_MARGIN
    )


def survey(allocation: Allocation, now: float, *, faults_are_widespread: bool) -> Health:
    """Takes a pass over the targets."""
    table = allocation.table
    evidence: Counter[Evidence] = Counter()
    unscraped: defaultdict[Unscraped, Counter[str]] = defaultdict(Counter)
    owners: defaultdict[Unscraped, Counter[str]] = defaultdict(Counter)
    for assignment in table.unassigned:
        unscraped[Unscraped.UNASSIGNED][assignment.target.job] += 1
    for collector in table.collectors.values():
        for job in collector.owned:
            for status, count in _count(collector, job, allocation, now):
                if isinstance(status, Evidence):
                    evidence[status] += count
                else:
                    unscraped[status][job] += count
                    owners[status][collector.name] += count

    blamed = (counts for cause, counts in owners.items() if cause is not Unscraped.JUST_MOVED)
    settings, shared = allocation.config.steelyard, allocation.shared_load_keys
    measurable = table.assignments.values() if settings.measures else ()
    sampled = measurable if settings.sampling.enabled else ()
    return Health(
        unscraped=dict(unscraped),
        unscraped_owners=dict(owners),
        unscraped_by_collector=sum(blamed, Counter[str]()),
        known_by_polls=evidence[Evidence.POLLED] + evidence[Evidence.POLLS_ELSEWHERE],
        too_new=evidence[Evidence.TOO_NEW],
        fresh_sizes=sum([has_fresh_size(each, allocation, now) for each in measurable]),
        shared_load_keys=sum(shared.values()),
        shared_key_example=min(shared, default=()),
        sampling_errors=sum(
            not has_fresh_size(each, allocation, now) for each in sampled if each.sampling_error
        ),
        faults_are_widespread=faults_are_widespread,
        memory=memory.outlook(table),
        cross_zone_ratio=cross_zone_ratio(table) if settings.zones.enabled else None,
    )


def cross_zone_ratio(table: AssignmentTable) -> float:
    """The share of the load that is scraped from another zone than its own."""
    crossing = sum([each.weight for each in table.assignments.values() if each.crosses_zones])
    return crossing / (sum(collector.load for collector in table.collectors.values()) or 1)


def _count(
    collector: Collector, job: str, allocation: Allocation, now: float
) -> Iterable[tuple[Evidence | Unscraped, int]]:
    """The statuses of one collector's targets of one job, each with a count."""
    owned = collector.owned[job].values()
    if allocation.config.steelyard.reports.enabled:
        return Counter([scrape_status(each, allocation, now) for each in owned]).items()
    if has_polled(collector, job, now):
        return [(Evidence.POLLED, len(owned))]
    # By polls alone, targets that were placed together have the same status, so ask about one.
    alike: defaultdict[float | Assignment, list[Assignment]] = defaultdict(list)
    for each in owned:
        alike[each if each.handoff else _first_placed(each)].append(each)
    return [(scrape_status(group[0], allocation, now), len(group)) for group in alike.values()]


def _awaits_new_owner(assignment: Assignment) -> bool:
    """Whether it has changed hands, and no scrape has been reported since."""
    has_moved = bool(assignment.first_since) and assignment.reason is not Reason.MOVE_CALLED_OFF
    return has_moved and not (assignment.outcome and assignment.outcome.up_at > assignment.since)


def _first_placed(assignment: Assignment) -> float:
    """A move must not make a target that was never scraped count as new again."""
    return assignment.first_since or assignment.since


def has_polled(collector: Collector, job: str, now: float) -> bool:
    poll = collector.job_polls.get(job)
    return poll is not None and now - poll.at <= 2 * poll.period + POLL_MARGIN
