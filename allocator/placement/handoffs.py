"""The timing of a move: when the old owner may let go, and when it may be stopped."""

from allocator.placement.model import Collector, Poll
from allocator.placement.table import AssignmentTable

# A fetched list reaches Prometheus's scraper after up to two batching steps of 5 s.
APPLY_SECONDS = 10.0
# It marks a dropped target's series stale 2.1 intervals later, and sends that within 5 s.
_STALENESS_INTERVALS = 2.1
_SEND_SECONDS = 5.0


def note_fetch(table: AssignmentTable, collector: Collector, poll: Poll) -> None:
    for assignment in collector.owned.get(poll.job, {}).values() if table.handoffs else ():
        handoff = assignment.handoff
        if handoff and handoff.ends_at is None and poll.revision >= handoff.revision:
            handoff.ends_at = poll.at + APPLY_SECONDS + assignment.target.interval
            table.mark(assignment)

    if poll.job in collector.unfetched:
        revision, interval = collector.unfetched[poll.job]
        if poll.revision >= revision:
            del collector.unfetched[poll.job]
            farewell = APPLY_SECONDS + _STALENESS_INTERVALS * interval + _SEND_SECONDS
            collector.quiet_at = max(collector.quiet_at, poll.at + farewell)
            table.mark(collector)


def end_due(table: AssignmentTable, now: float) -> None:
    for assignment in list(table.handoffs):
        if (
            assignment.handoff
            and assignment.handoff.ends_at is not None
            and assignment.handoff.ends_at <= now
        ):
            table.end_handoff(assignment)


def safe_to_stop(collector: Collector, now: float) -> bool:
    """Stopped any sooner, it would leave series that a store counts twice for five minutes."""
    if not collector.draining or collector.owned or collector.leaving:
        return False
    return collector.lost or (not collector.unfetched and now >= collector.quiet_at)
