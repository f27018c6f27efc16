"""Finds the giants, and reserves a collector for each giant, dedicated or oversize target."""

import heapq
from collections.abc import Collection, Iterable
from operator import attrgetter

from allocator.placement.fair_share import FairShare, stands_out
from allocator.placement.model import Assignment, Reason, heaviest_first
from allocator.placement.pool import Pool
from allocator.placement.replacements import workload_key
from allocator.placement.reservations import Reservations

_weight = attrgetter("weight")


class Isolation:
    def __init__(self, pool: Pool, kept: Reservations, now: float) -> None:
        self._pool, self._table, self._kept, self._now = pool, pool.table, kept, now
        self.giants: set[Assignment] = set()

    def reserve(self, planned_giants: Collection[Assignment]) -> None:
        """`planned_giants` are those that rebalancing wants on another collector."""
        pool = self._pool
        lone = [next(c.assignments()) for c in self._kept.usable if c.has_one_target]
        lone = list(filter(pool.has, lone))
        successors = self._awaiting_predecessors({*lone, *pool.exclusive, *pool.suspects})
        exclusive = {a for a in pool.exclusive if not a.suspect} - successors
        leaving = [a for c in pool.collectors.values() if c.is_emptying for a in c.assignments()]
        leaving = [*filter(pool.has, leaving), *pool.strays]
        self.giants = self._find_giants(
            {*lone, *self._heaviest(pool.unassigned), *self._heaviest(leaving), *planned_giants},
            set_aside=exclusive,
            left_out={*successors, *pool.suspects},
        )

        # Those that are alone already come first, so that noise in the weights moves nothing.
        for wanting in exclusive, self.giants:
            ordered = sorted(wanting, key=heaviest_first)
            for each in sorted(ordered, key=lambda a: a.owner.target_count if a.owner else 0):
                if each not in planned_giants:
                    self._reserve_owner(each)
            for each in ordered:
                if each.discovered and each not in self._kept.isolated:
                    self._reserve_other(each)
        running = {workload_key(a.target) for a in (*self._kept.isolated, *pool.suspects)}
        for each in sorted(successors, key=heaviest_first):
            if workload_key(each.target) in running:
                self._hold_for_predecessor(each)

    def _heaviest(self, assignments: Collection[Assignment]) -> list[Assignment]:
        return heapq.nlargest(len(self._kept.usable), assignments, key=_weight)

    def _find_giants(
        self, among: set[Assignment], set_aside: set[Assignment], left_out: set[Assignment]
    ) -> set[Assignment]:
        pool, giants = self._pool, set[Assignment]()
        # A collector that is being replaced counts, so that a roll does not unmake a giant.
        fleet = {*self._kept.usable, *(c for c in pool.collectors.values() if c.is_being_replaced)}
        load = self._kept.total - sum(map(_weight, left_out))
        count = len(pool.assignments) - len(left_out)
        share = FairShare(load, [collector.capacity for collector in fleet])
        largest = max((collector.capacity for collector in self._kept.usable), default=1.0)
        for each in sorted({*among, *set_aside, *pool.giants} - left_out, key=heaviest_first):
            is_alone = each.owner in self._kept.stable and each.owner.has_one_target
            capacity = each.owner.capacity if each.owner and is_alone else largest
            is_large = stands_out(each.weight, load, count) and share.is_giant(
                each.weight, capacity
            )
            if each not in set_aside and (is_large or each in pool.giants):
                giants.add(each)
            if each in giants or each in set_aside:
                share.set_aside(each.weight, capacity)
        return giants

    def _reserve_owner(self, assignment: Assignment) -> None:
        """It stays, unless a former owner has come back for it."""
        pool, owner = self._pool, assignment.owner
        if (
            owner not in self._kept.usable
            or owner in self._kept.reserved
            or not self._kept.can_spare([assignment])
        ):
            return
        options = self._kept.options(assignment)
        if assignment in pool.evacuees and options:
            return
        returned = [c for c in options if c.name in assignment.former_owners and c.is_empty]
        if returned and assignment.discovered and not assignment.handoff:
            self._kept.take(returned[0], [assignment])
        elif self._table.is_oversize(assignment) or self._kept.others_fit(owner, [assignment]):
            self._kept.take(owner, [assignment])

    def _reserve_other(self, assignment: Assignment) -> None:
        options = self._kept.options(assignment)
        if assignment in self.giants:
            largest = max((collector.capacity for collector in options), default=0)
            options = [collector for collector in options if collector.capacity == largest]
            # With rebalancing off, a new giant is no reason to move anything.
            is_new = not (assignment.owner or assignment.first_since)
            if is_new and not self._pool.settings.rebalances:
                options = [collector for collector in options if collector.is_empty]
        if collector := self._kept.easiest_to_empty(options, [assignment]):
            self._kept.take(collector, [assignment])

    def _awaiting_predecessors(self, kept_apart: Iterable[Assignment]) -> set[Assignment]:
        """New pods that are probably about to replace one of these, as in a Deployment."""
        pool = self._pool
        arrivals = {a for a in pool.unassigned if a in pool.replacements.early}
        running = {workload_key(a.target) for a in kept_apart if arrivals and a not in arrivals}
        return {a for a in arrivals if workload_key(a.target) in running}

    def _hold_for_predecessor(self, assignment: Assignment) -> None:
        """The old pod is still scraped, so no collector is emptied for the new one."""
        options = [collector for collector in self._kept.options(assignment) if collector.is_empty]
        if collector := self._kept.easiest_to_empty(options, [assignment]):
            self._kept.take(collector, [assignment])
        else:
            self._kept.isolated.add(assignment)
            self._table.assign(assignment, None, Reason.AWAITING_COLLECTOR, self._now)
