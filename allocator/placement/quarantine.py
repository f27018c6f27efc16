"""Keeps a target that crashes its owners from touring the fleet.

Every target of a collector that dies soon after receiving it gets a strike. Two in a row make a
suspect, and suspects go together to one collector, the ward. If that dies too, they are tried half
at a time, and only on a collector that has nothing to lose, until the innocent have been cleared.
"""

from collections.abc import Sequence

from allocator.placement.model import (
    SUSPECT_CRASH_COUNT,
    Assignment,
    Collector,
    Reason,
    heaviest_first,
)
from allocator.placement.table import AssignmentTable

SOON_SECONDS = 300.0


def has_survived(assignment: Assignment, owner: Collector) -> bool:
    return owner.last_poll is not None and owner.last_poll - assignment.since >= SOON_SECONDS


def crash_count_after_loss(assignment: Assignment, owner: Collector) -> int:
    if owner.last_poll is None or owner.last_poll < assignment.since:
        return assignment.crash_count  # it never received the target
    return 0 if has_survived(assignment, owner) else assignment.crash_count + 1


def clear_survivors(table: AssignmentTable, quarantine_collector: Collector) -> None:
    for assignment in quarantine_collector.assignments():
        if assignment.suspect and has_survived(assignment, quarantine_collector):
            assignment.crash_count = 0
            table.mark(assignment)


def confine(table: AssignmentTable, candidates: Sequence[Collector], now: float) -> None:
    """Give waiting suspects to the ward, which is picked from `candidates` if there is none."""
    quarantine_collector = next((c for c in table.collectors.values() if c.quarantine), None)
    is_busy = quarantine_collector is not None and any(
        assignment.suspect for assignment in quarantine_collector.assignments()
    )
    if quarantine_collector and quarantine_collector.draining:
        for assignment in [
            assignment for assignment in quarantine_collector.assignments() if assignment.suspect
        ]:
            table.assign(assignment, None, Reason.AWAITING_TRIAL, now)
    waiting = sorted(
        (assignment for assignment in table.unassigned if assignment.suspect), key=heaviest_first
    )
    if quarantine_collector and not (quarantine_collector.in_service and (waiting or is_busy)):
        quarantine_collector.quarantine = is_busy = False
        table.mark(quarantine_collector)
        quarantine_collector = None
    if not waiting:
        return

    if quarantine_collector is None and (
        quarantine_collector := _choose_collector(candidates, waiting, now)
    ):
        quarantine_collector.quarantine = True
        table.mark(quarantine_collector)
    admitted = (
        set(_next_trial(waiting, trial_is_running=is_busy)) if quarantine_collector else set()
    )
    for assignment in waiting:
        if assignment in admitted:
            table.assign(assignment, quarantine_collector, Reason.QUARANTINED, now)
        else:
            table.assign(assignment, None, Reason.AWAITING_TRIAL, now)


def _choose_collector(
    candidates: Sequence[Collector], waiting: Sequence[Assignment], now: float
) -> Collector | None:
    lightest = min(candidates, key=lambda c: (c.level, c.name), default=None)
    if lightest is None or not lightest.owned:
        return lightest
    if any(assignment.crash_count > SUSPECT_CRASH_COUNT for assignment in waiting):
        return None  # a ward has died of them: that is no coincidence
    # The last one standing is risked only after the others have had time to come back.
    has_waited = all(now - assignment.since >= SOON_SECONDS for assignment in waiting)
    return lightest if len(candidates) > 1 or has_waited else None


def _next_trial(waiting: list[Assignment], *, trial_is_running: bool) -> list[Assignment]:
    fewest = min(assignment.crash_count for assignment in waiting)
    group = [assignment for assignment in waiting if assignment.crash_count == fewest]
    if fewest == SUSPECT_CRASH_COUNT:
        return group
    return [] if trial_is_running else group[len(group) // 2 :]
