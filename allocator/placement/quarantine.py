"""Stops a target that crashes its owner from going on to crash every other collector.

When a collector is lost soon after it received a target, that target's crash count rises. At two
it is a suspect, and all suspects go to one quarantine collector. If that is lost too, they are
tried half at a time, and only on an empty collector, until the harmless ones have been cleared.
"""

from collections.abc import Sequence

from allocator.placement.model import (
    SUSPECT_CRASH_COUNT,
    Assignment,
    Collector,
    Reason,
    heaviest_first,
)
from allocator.placement.pool import Pool

SOON_SECONDS = 300.0


def has_survived(assignment: Assignment, owner: Collector) -> bool:
    """Whether the owner was still polling well after it received the target."""
    return owner.last_poll is not None and owner.last_poll - assignment.since >= SOON_SECONDS


def count_crash(pool: Pool, lost: Collector) -> None:
    for assignment in lost.assignments():
        has_received = lost.last_poll is not None and lost.last_poll >= assignment.since
        if has_received and not assignment.handoff:
            count = 0 if has_survived(assignment, lost) else assignment.crash_count + 1
            pool.table.set_crash_count(assignment, count)


def clear_survivors(pool: Pool) -> None:
    if collector := _quarantine_collector(pool):
        for assignment in collector.assignments():
            if assignment.suspect and has_survived(assignment, collector):
                pool.table.set_crash_count(assignment, 0)


def release(pool: Pool) -> None:
    """Ends the quarantine, for a strategy that does not keep one."""
    if collector := _quarantine_collector(pool):
        pool.table.update_collector(collector, quarantine=False)
    for assignment in pool.assignments.values():
        if assignment.suspect:
            pool.table.set_crash_count(assignment, 0)


def confine(pool: Pool, candidates: Sequence[Collector], now: float) -> None:
    """Gives unassigned suspects to the quarantine collector, or makes one of `candidates` that."""
    table, collector = pool.table, _quarantine_collector(pool)
    on_trial = [a for a in collector.assignments() if a.suspect] if collector else []
    if collector and collector.draining:
        for assignment in on_trial:
            table.assign(assignment, None, Reason.AWAITING_TRIAL, now)
    waiting = sorted((a for a in pool.unassigned if a.suspect), key=heaviest_first)
    if collector and not (collector.in_service and (waiting or on_trial)):
        table.update_collector(collector, quarantine=False)
        collector, on_trial = None, []
    if not waiting:
        return

    if collector is None and (collector := _choose_collector(candidates, waiting, now)):
        table.update_collector(collector, quarantine=True)
    admitted = set(_next_trial(waiting, trial_is_running=bool(on_trial))) if collector else set()
    for assignment in waiting:
        if assignment in admitted:
            table.assign(assignment, collector, Reason.QUARANTINED, now)
        else:
            table.assign(assignment, None, Reason.AWAITING_TRIAL, now)


def _quarantine_collector(pool: Pool) -> Collector | None:
    return next((c for c in pool.collectors.values() if c.quarantine), None)


def _choose_collector(
    candidates: Sequence[Collector], waiting: Sequence[Assignment], now: float
) -> Collector | None:
    lightest = min(candidates, key=lambda c: (c.level, c.name), default=None)
    if lightest is None or not lightest.owned:
        return lightest
    if any(assignment.crash_count > SUSPECT_CRASH_COUNT for assignment in waiting):
        return None  # they have crashed a quarantine collector too, so risk no other target
    # Risk the only collector in service only after the others have had time to come back.
    has_waited = all(now - assignment.since >= SOON_SECONDS for assignment in waiting)
    return lightest if len(candidates) > 1 or has_waited else None


def _next_trial(waiting: list[Assignment], *, trial_is_running: bool) -> list[Assignment]:
    """New suspects are tried together. Those that have failed a trial are tried by halves."""
    fewest = min(assignment.crash_count for assignment in waiting)
    group = [assignment for assignment in waiting if assignment.crash_count == fewest]
    if fewest == SUSPECT_CRASH_COUNT:
        return group
    return [] if trial_is_running else group[len(group) // 2 :]
