"""The interface between the placer and a strategy."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from allocator.placement.model import Assignment, Collector, Reason, heaviest_first
from allocator.placement.pool import Pool

# Where a target belongs and why, or None and why it has no place.
Chooser = Callable[[Assignment], tuple[Collector | None, Reason]]


class Strategy(ABC):
    """Shares a pool's targets among its collectors. Most need only `chooser`."""

    isolates_suspects = False

    @abstractmethod
    def chooser(self, pool: Pool) -> Chooser:
        """For one pass, in which each target is moved before the next is asked about."""

    def arrange(self, pool: Pool, now: float) -> None:
        """Called several times a second, so it must be quick when nothing has changed."""
        if pool.fleet_changed:
            _end_quarantine(pool)
        ids = (
            pool.assignments
            if pool.fleet_changed
            else {
                *pool.table.changes.served,
                *(a.target.id for a in (*pool.evacuees, *pool.strays)),
            }
        )
        if not (ids or pool.fleet_changed):
            return
        found = (pool.assignments[i] for i in ids if i in pool.assignments)
        choose, has_collectors = self.chooser(pool), bool(pool.in_service())
        for assignment in sorted((a for a in found if a.discovered), key=heaviest_first):
            owner, reason = choose(assignment) if has_collectors else (None, pool.why_none)
            # A draining or failing collector keeps what nobody else can take.
            if owner:
                stays = assignment.owner is not None and not pool.may_hold(assignment, owner)
            else:
                stays = assignment.owner is not None and assignment.owner.is_emptying
            if not stays:
                pool.move(assignment, owner, reason, now)


def _end_quarantine(pool: Pool) -> None:
    """Another strategy may have left one behind."""
    for collector in pool.collectors.values():
        pool.table.update_collector(collector, quarantine=False)
    for assignment in list(pool.suspects):
        pool.table.set_crash_count(assignment, 0)
