"""The timing of a move: when the old owner may stop scraping, and when it may be shut down."""

import math

from allocator.placement.faults import FaultFinder
from allocator.placement.model import Assignment, Collector, Poll, Reason
from allocator.placement.outcomes import Fault, report_timeout
from allocator.placement.table import AssignmentTable

# A fetched list reaches Prometheus's scraper after up to two batching steps of 5 s.
APPLY_SECONDS = 10.0
# Prometheus marks a dropped target's series stale 2.1 intervals later, and sends that within 5 s.
_STALENESS_INTERVALS = 2.1
_SEND_SECONDS = 5.0
_UNSEEN_POLL_SECONDS = 60.0  # two of the OpenTelemetry collector's periods


def note_fetch(table: AssignmentTable, collector: Collector, poll: Poll) -> None:
    """Starts the timers that were waiting for this collector to fetch its new list."""
    for assignment in collector.owned.get(poll.job, {}).values() if table.handoffs else ():
        handoff = assignment.handoff
        if handoff and handoff.ends_at is None and poll.revision >= handoff.revision:
            first_scrape_by = poll.at + APPLY_SECONDS + assignment.target.interval
            table.schedule_handoff_end(assignment, first_scrape_by)

    removal = collector.unfetched.get(poll.job)
    if removal and poll.revision >= removal.revision:
        delay = APPLY_SECONDS + _STALENESS_INTERVALS * removal.scrape_interval + _SEND_SECONDS
        table.update_collector(
            collector,
            unfetched={job: each for job, each in collector.unfetched.items() if job != poll.job},
            quiet_at=max(collector.quiet_at, poll.at + delay),
        )


def assume_fetches(table: AssignmentTable, now: float) -> None:
    """Where a new owner may be polling another replica, its handoffs end by the clock."""
    for assignment in table.handoffs:
        new, handoff = assignment.scrapers[0], assignment.handoff
        polls_here = new.last_poll is not None and now - new.last_poll < _UNSEEN_POLL_SECONDS
        is_due = now - assignment.since >= _UNSEEN_POLL_SECONDS
        if handoff and handoff.ends_at is None and is_due and not polls_here:
            table.schedule_handoff_end(assignment, now + APPLY_SECONDS + assignment.target.interval)


def advance(table: AssignmentTable, faults: FaultFinder, now: float) -> None:
    """Ends each handoff that is over, and calls off each that would do harm or no good."""
    for assignment in list(table.handoffs):
        new, old = assignment.scrapers
        is_down = _has_failed(assignment, new) and assignment.fails_on(old)
        if is_down:
            faults.note_down(assignment)
        if _new_owner_is_worse(assignment, now):
            faults.avoid(new.name, assignment, now)
            table.assign(assignment, old, Reason.MOVE_CALLED_OFF, now)
        elif _is_trial(assignment, old):
            if is_down or not assignment.fails_on(old):  # the old owner was not at fault
                table.assign(assignment, old, Reason.MOVE_CALLED_OFF, now)
            elif now >= _deadline(assignment):
                table.end_handoff(assignment)
        elif is_down or _has_scraped(assignment, now) or now >= _deadline(assignment):
            table.end_handoff(assignment)


def _is_trial(assignment: Assignment, old: Collector) -> bool:
    """Whether the move is there to find out if the old owner is at fault, and has yet to."""
    is_unproven = old.fault in (None, Fault.SUSPECTED) and not assignment.avoids(old)
    has_reports = assignment.log_of(old) is not None
    return (
        assignment.reason is Reason.OWNER_FAILING and old.in_service and is_unproven and has_reports
    )


def _has_scraped(assignment: Assignment, now: float) -> bool:
    """Whether the new owner has fetched its list, and has reported a success since the move."""
    log, handoff = assignment.log_of(assignment.scrapers[0]), assignment.handoff
    if not (log and handoff) or handoff.ends_at is None or log.up_at < assignment.since:
        return False
    # An ambiguous success may be another target's, so wait as if there were no reports.
    return not log.is_ambiguous or now >= handoff.ends_at


def _has_failed(assignment: Assignment, new: Collector) -> bool:
    log = assignment.log_of(new)
    return log is not None and log.is_failing and log.failed_at >= assignment.since


def _deadline(assignment: Assignment) -> float:
    """When the new owner should have scraped it, and reported that if it sends reports."""
    new, handoff = assignment.owner, assignment.handoff
    if not (new and handoff) or handoff.ends_at is None:
        return math.inf
    return handoff.ends_at + new.reports_scrapes * report_timeout(assignment.target.interval)


def _new_owner_is_worse(assignment: Assignment, now: float) -> bool:
    new, old = assignment.scrapers
    if not new.reports:
        return False
    if assignment.avoids(new) or (new.is_refusing(now) and not old.fault):
        return True
    log, timeout = assignment.log_of(old), report_timeout(assignment.target.interval)
    old_works = log is not None and not log.failures and now - log.up_at <= timeout
    is_overdue = new.reports_scrapes and now >= _deadline(assignment)
    return old_works and is_overdue and not _has_scraped(assignment, now)


def safe_to_stop(collector: Collector, now: float) -> bool:
    """Whether a draining collector has sent stale markers for all of its old targets.

    Without them, a store counts those targets' series twice for five minutes.
    """
    if not collector.draining or collector.owned or collector.leaving:
        return False
    return collector.lost or (not collector.unfetched and now >= collector.quiet_at)
