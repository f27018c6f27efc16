"""The collectors that are kept for targets that must not share one, in one pass over a pool.

A collector is reserved only if the other targets can spare it. They leave it first, and it gets
its own targets once they have gone. `isolation` and `trials` say which targets need one.
"""

import heapq
import math
from collections.abc import Iterable, Sequence
from operator import attrgetter

from allocator.placement.model import Assignment, Collector, Reason
from allocator.placement.pool import Pool

_weight = attrgetter("weight")


class Reservations:
    """None is remembered: they follow from the table, so each pass finds the same."""

    def __init__(self, pool: Pool, now: float) -> None:
        self._pool, self._table, self._now = pool, pool.table, now
        self._max_load = pool.settings.max_load or math.inf
        self._stable_after = pool.settings.stable_after
        self.usable = pool.without_faults(pool.in_service())
        self.stable = set(pool.without_probation(self.usable))

        self.reserved: dict[Collector, list[Assignment]] = {}  # the least deserving last
        self.isolated: set[Assignment] = set()  # other steps must not place or move these

        self.total = sum(c.load for c in pool.collectors.values())
        self.total += sum(map(_weight, (*pool.unassigned, *pool.strays)))
        # The targets that do not count as needing room on a shared collector, and their load.
        self._apart = {*pool.suspects, *filter(self._table.is_oversize, pool.exclusive)}
        self._apart_load = sum(map(_weight, self._apart))

    def admit(self) -> None:
        """Moves each target to its reserved collector, if the others have left that."""
        for collector, targets in self.reserved.items():
            for each in (a for a in targets if a.owner is not collector):
                if self._is_clear(collector, each):
                    self._pool.move(each, collector, self._reason(each), self._now)
                elif each.owner is None and not each.suspect:
                    self._table.assign(each, None, Reason.AWAITING_COLLECTOR, self._now)
        for each in self._pool.suspects:
            if each.owner is None and each in self.isolated:
                self._table.assign(each, None, Reason.AWAITING_TRIAL, self._now)

    def release_one(self) -> Collector | None:
        """Gives the least deserving collector back to the other targets, which need its room."""
        if not self.reserved:
            return None
        collector, targets = self.reserved.popitem()
        self._table.update_collector(collector, quarantine=False)
        for each in targets:
            if each.suspect:
                self._table.assign(each, None, Reason.AWAITING_TRIAL, self._now)
            elif self._table.is_oversize(each) and each.owner in (collector, None):
                self._table.assign(each, None, Reason.NO_ROOM, self._now)
            else:
                self.isolated.discard(each)
        return collector

    def handing_over(self) -> set[Collector]:
        """The collectors that still scrape such a target, while another takes it over."""
        return {a.handoff.previous for a in self.isolated if a.handoff}

    def take(self, collector: Collector, targets: list[Assignment]) -> None:
        self.reserved[collector] = targets
        self.isolated.update(targets)
        self._apart_load += sum(a.weight for a in targets if a not in self._apart)
        self._apart.update(targets)

    def options(self, *targets: Assignment) -> list[Collector]:
        pool = self._pool
        shared = [c for c in self.usable if c in self.stable and c not in self.reserved]
        present = [c for c in shared if c.away_since is None]
        allowed = [c for c in present if c.name not in pool.filtered_out] or present
        return [c for c in allowed if all(pool.may_hold(each, c) for each in targets)]

    def easiest_to_empty(
        self, options: Sequence[Collector], targets: Sequence[Assignment]
    ) -> Collector | None:
        if not (options and self.can_spare(targets)):
            return None
        vacated = {self._pool.preferred.get(each) for each in targets}
        lightest = min(
            options,
            key=lambda c: (c.load, c.leaving_load, c.quarantine, c.name not in vacated, c.name),
        )
        others = [c for c in self.usable if c is not lightest and c not in self.reserved]
        can_move = all(
            each.discovered and not (each.avoided and all(map(each.avoids, others)))
            for each in lightest.assignments()
        )
        return lightest if can_move and self.others_fit(lightest, targets) else None

    def can_spare(self, targets: Sequence[Assignment]) -> bool:
        """Whether the other targets would have enough collectors, with one more reserved."""
        more = [each for each in targets if each not in self._apart]
        count = len(self._pool.assignments) - len(self._apart) - len(more)
        load = self.total - self._apart_load - sum(map(_weight, more))
        collectors: Iterable[Collector] = self.stable
        # An oversize target cannot share, so rather than go unscraped it makes a drain wait.
        if any(self._table.is_oversize(each) and not each.suspect for each in targets):
            collectors = self.usable
            for collector in self._pool.collectors.values():
                if collector.is_emptying:
                    staying = [a for a in collector.assignments() if a not in self._apart]
                    count, load = count - len(staying), load - sum(map(_weight, staying))
        left = sum(collector not in self.reserved for collector in collectors) - 1
        return left >= max(count > 0, math.ceil(load / self._max_load))

    def others_fit(self, collector: Collector, targets: Sequence[Assignment]) -> bool:
        """Whether there is room elsewhere, under `max_load`, for the rest of what it owns."""
        if self._max_load == math.inf:
            return True
        shared = (c for c in self.stable if c is not collector and c not in self.reserved)
        loads = sorted(c.load for c in shared)
        weights = (a.weight for a in collector.assignments() if a not in targets)
        for weight in sorted(weights, reverse=True):
            if not loads or loads[0] + weight > self._max_load:
                return False
            heapq.heapreplace(loads, loads[0] + weight)
        return True

    def _is_clear(self, collector: Collector, newcomer: Assignment) -> bool:
        own = set(self.reserved[collector])
        if any(each not in own for each in collector.assignments()):
            return False
        # A handoff never ends if its new owner does not poll that job.
        is_tired = newcomer.owner is None and all(
            self._now - each.since >= self._stable_after for each in collector.leaving_assignments()
        )
        return is_tired or all(each in own for each in collector.leaving_assignments())

    def _reason(self, assignment: Assignment) -> Reason:
        owner = assignment.owner
        if assignment.suspect:
            return Reason.QUARANTINED
        if owner and owner.has_one_target and assignment.former_owners and owner.in_service:
            return Reason.RETURNED
        if assignment in self._pool.exclusive:
            return Reason.ALONE
        if owner:
            return Reason.DRAINED if owner.is_emptying else Reason.MADE_ROOM
        if assignment in self._pool.preferred:
            return Reason.PREDECESSOR
        return Reason.OWNER_LOST if assignment.first_since else Reason.LEAST_LOADED
