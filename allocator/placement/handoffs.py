"""The timing of a move: when the old owner may stop scraping, and when it may be shut down."""

from allocator.placement.model import Collector, Poll
from allocator.placement.table import AssignmentTable

# A fetched list reaches Prometheus's scraper after up to two batching steps of 5 s.
APPLY_SECONDS = 10.0
# Prometheus marks a dropped target's series stale 2.1 intervals later, and sends that within 5 s.
_STALENESS_INTERVALS = 2.1
_SEND_SECONDS = 5.0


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


def end_due(table: AssignmentTable, now: float) -> None:
    for assignment in list(table.handoffs):
        handoff = assignment.handoff
        if handoff and handoff.ends_at is not None and handoff.ends_at <= now:
            table.end_handoff(assignment)


def safe_to_stop(collector: Collector, now: float) -> bool:
    """Whether a draining collector has sent stale markers for all of its old targets.

    Without them, a store counts those targets' series twice for five minutes.
    """
    if not collector.draining or collector.owned or collector.leaving:
        return False
    return collector.lost or (not collector.unfetched and now >= collector.quiet_at)
