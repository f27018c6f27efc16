"""Which targets are blamed for a collector's crash, when they are tried, and what clears them.

A target's crash count rises each time that it may have killed its owner. At two it is a suspect,
and is tried on a collector that holds nothing else. A group that fails its trial is tried by
halves. One that kills a collector on its own is confirmed, and is retried only now and then.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from allocator.placement.model import (
    CONFIRMED_CRASH_COUNT,
    SUSPECT_CRASH_COUNT,
    Assignment,
    Collector,
    LossCause,
    heaviest_first,
)
from allocator.placement.table import AssignmentTable

_MOST_PERIODS = 12  # the longest wait for a retry, in periods of `stable_after`


class Evidence(NamedTuple):
    stable_after: float
    has_sizes: bool  # whether a target that has been scraped would be known to have a size
    is_widespread: bool = False  # every collector is crashing, so only strong evidence counts


def has_survived(assignment: Assignment, owner: Collector, stable_after: float) -> bool:
    """Whether the owner was still polling well after it began to scrape the target."""
    began = max(assignment.since, owner.crashed_at)
    return owner.last_poll is not None and owner.last_poll - began >= stable_after


def blame(
    table: AssignmentTable, dead: Collector, cause: LossCause, evidence: Evidence
) -> list[Assignment]:
    """Updates the crash counts of a dead collector's targets. Returns the suspects among them."""
    # One that is being handed over is also scraped by its last owner, which lives.
    held = [a for a in dead.assignments() if not a.handoff and _has_fetched(dead, a)]
    recent = {a for a in held if not has_survived(a, dead, evidence.stable_after)}
    ran_out_of_memory = cause is LossCause.OOM_KILLED

    if evidence.is_widespread:
        held = _standing_out(held, dead, evidence.stable_after) if ran_out_of_memory else []
        recent &= set(held)

    # These are suspects at once. A target that kills at its first scrape never gets a size.
    likely = {a for a in recent if a.suspect}
    if ran_out_of_memory or evidence.has_sizes:
        likely |= {a for a in recent if not (a.measured or a.outcome)}
    if ran_out_of_memory:
        likely |= {a for a in held if _dominates(a, dead)}

    # The halves of a group that has failed its trial get different counts, which parts them.
    failed = sorted((a for a in likely if a.suspect), key=heaviest_first)
    heavier_half = set(failed[: len(failed) // 2])
    for assignment in likely or held:
        count = assignment.crash_count if assignment in recent else 0
        if count and len(held) == dead.target_count == 1:
            count = max(count + 1, CONFIRMED_CRASH_COUNT)
        elif likely:
            count = max(count + 1 + (assignment in heavier_half), SUSPECT_CRASH_COUNT)
        elif assignment in recent or ran_out_of_memory or _dominates(assignment, dead):
            count += 1
        table.set_crash_count(assignment, count)
    return [assignment for assignment in held if assignment.suspect]


def likeliest(dead: Collector, blamed: Sequence[Assignment], cause: LossCause) -> Assignment | None:
    """The one target to name as the cause, if any stands out."""
    if len(blamed) == 1:
        return blamed[0]
    among = blamed or (dead.assignments() if cause is LossCause.OOM_KILLED else ())
    return next((assignment for assignment in among if _dominates(assignment, dead)), None)


def keep_for_trials(table: AssignmentTable, dead: Collector, cause: LossCause) -> None:
    """A collector that its suspects have killed comes back empty, which saves emptying another.

    One that is lost with nothing to scrape has a fault of its own, so it is no use for trials.
    """
    if not dead.owned and cause is not LossCause.OOM_KILLED:
        table.update_collector(dead, quarantine=False)
    verdicts = [assignment.suspect for assignment in dead.assignments()]
    was_killed = any(verdicts) and (all(verdicts) or cause is LossCause.OOM_KILLED)
    neighbours = (c for c in table.collectors.values() if c.pool_key == dead.pool_key)
    if was_killed and not any(collector.quarantine for collector in neighbours):
        table.update_collector(dead, quarantine=True)


def clear_survivors(table: AssignmentTable, among: Iterable[Assignment], after: float) -> None:
    for assignment in [a for a in among if a.owner and has_survived(a, a.owner, after)]:
        table.set_crash_count(assignment, 0)


def retry_at(assignment: Assignment, stable_after: float) -> float:
    """When an unassigned suspect may next be tried on a collector that holds nothing else."""
    if not assignment.confirmed:
        return assignment.since
    return _after(assignment, stable_after, assignment.crash_count - CONFIRMED_CRASH_COUNT + 1)


def may_share(assignment: Assignment, stable_after: float, now: float) -> bool:
    """Whether to try it among other targets, when no collector can be spared for it."""
    doublings = assignment.crash_count - SUSPECT_CRASH_COUNT
    return not assignment.confirmed and now >= _after(assignment, stable_after, doublings)


def may_risk_another(due: Collection[Assignment], stable_after: float, now: float) -> bool:
    """Whether to stop waiting for the collector that they may have killed, and to use a new one.

    The stronger the case against them, the longer the wait: they may be killing one after another.
    """
    if not due:
        return False
    mildest = min(due, key=lambda assignment: assignment.crash_count)
    periods = _MOST_PERIODS if mildest.confirmed else 4 if _has_failed_a_trial(mildest) else 2
    return now - max(assignment.since for assignment in due) >= periods * stable_after


def next_trial(due: Collection[Assignment], running: Collection[Assignment]) -> list[Assignment]:
    """The least suspected group. New suspects all go together, and may join other new ones."""
    if any(map(_has_failed_a_trial, running)):
        return []
    ordered = sorted(due, key=lambda a: (a.crash_count, a.since, heaviest_first(a)))
    if running or not ordered or not _has_failed_a_trial(first := ordered[0]):
        return [assignment for assignment in ordered if not _has_failed_a_trial(assignment)]
    if first.confirmed:
        return [first]
    return [a for a in ordered if (a.crash_count, a.since) == (first.crash_count, first.since)]


def _has_failed_a_trial(assignment: Assignment) -> bool:
    return assignment.crash_count > SUSPECT_CRASH_COUNT


def _after(assignment: Assignment, stable_after: float, doublings: int) -> float:
    return assignment.since + stable_after * min(1 << min(doublings, _MOST_PERIODS), _MOST_PERIODS)


def _standing_out(held: list[Assignment], dead: Collector, soon: float) -> list[Assignment]:
    """One that dominates, and a few that have just been discovered and were never measured."""
    cutoff = (dead.last_poll or 0) - soon
    new = [a for a in held if a.since > cutoff and not (a.first_since or a.measured or a.outcome)]
    return [a for a in held if _dominates(a, dead) or (a in new and 2 * len(new) < len(held))]


def _has_fetched(collector: Collector, assignment: Assignment) -> bool:
    """Since its container last started, so that one crash is not counted twice."""
    poll = collector.job_polls.get(assignment.target.job)
    return poll is not None and assignment.since <= poll.at > collector.crashed_at


def _dominates(assignment: Assignment, owner: Collector) -> bool:
    return 2 * assignment.weight > owner.load
