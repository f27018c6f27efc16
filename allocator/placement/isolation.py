"""Reserves collectors for the targets that must not share one.

Those are suspects, and dedicated, oversize and giant targets. A collector is reserved only if the
other targets can spare it. They leave it first, and it gets its own target once they have gone.
"""

import heapq
import math
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter

from allocator.placement import suspects
from allocator.placement.fair_share import FairShare
from allocator.placement.model import Assignment, Collector, Reason, heaviest_first
from allocator.placement.pool import Pool
from allocator.placement.replacements import workload_key

_weight = attrgetter("weight")


class Isolation:
    """The reservations for one pass. They follow from the table, so each pass finds the same."""

    def __init__(self, pool: Pool, now: float) -> None:
        self._pool, self._table, self._now = pool, pool.table, now
        self._max_load = pool.settings.max_load or math.inf
        self._stable_after = pool.settings.stable_after
        self._usable = pool.without_faults(pool.in_service())
        self._stable = set(pool.without_probation(self._usable))

        self.reserved: dict[Collector, list[Assignment]] = {}  # the least deserving last
        self.giants: set[Assignment] = set()
        self.isolated: set[Assignment] = set()  # other steps must not place or move these

        self._total = sum(c.load for c in pool.collectors.values())
        self._total += sum(map(_weight, (*pool.unassigned, *pool.strays)))
        # The targets that do not count as needing room on a shared collector, and their load.
        self._apart = {*pool.suspects, *filter(self._table.is_oversize, pool.exclusive)}
        self._apart_load = sum(map(_weight, self._apart))

    def reserve(self, planned_giants: Collection[Assignment]) -> None:
        """`planned_giants` are those that rebalancing wants on another collector."""
        pool = self._pool
        flagged = (collector for collector in pool.collectors.values() if collector.quarantine)
        trial_collector = next(flagged, None)
        for collector in flagged:  # two pools or zones have become one
            self._table.update_collector(collector, quarantine=False)
        on_trial = self._continue_trial(trial_collector)

        lone = [next(c.assignments()) for c in self._usable if c.has_one_target]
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
                if each.discovered and each not in self.isolated:
                    self._reserve_other(each)
        running = {workload_key(a.target) for a in (*self.isolated, *pool.suspects)}
        for each in sorted(successors, key=heaviest_first):
            if workload_key(each.target) in running:
                self._hold_for_predecessor(each)
        self._reserve_for_suspects(trial_collector, on_trial)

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

    # Giants, and dedicated and oversize targets

    def _heaviest(self, assignments: Collection[Assignment]) -> list[Assignment]:
        return heapq.nlargest(len(self._usable), assignments, key=_weight)

    def _find_giants(
        self, among: set[Assignment], set_aside: set[Assignment], left_out: set[Assignment]
    ) -> set[Assignment]:
        pool, giants = self._pool, set[Assignment]()
        # A collector that is being replaced counts, so that a roll does not unmake a giant.
        fleet = {*self._usable, *(c for c in pool.collectors.values() if c.is_being_replaced)}
        load = self._total - sum(map(_weight, left_out))
        others = len(pool.assignments) - len(left_out) - 1
        share = FairShare(load, [collector.capacity for collector in fleet])
        largest = max((collector.capacity for collector in self._usable), default=1.0)
        for each in sorted((among | set_aside) - left_out, key=heaviest_first):
            is_alone = each.owner in self._stable and each.owner.has_one_target
            capacity = each.owner.capacity if each.owner and is_alone else largest
            # Among a few equal targets each fills a share, but none is a danger to the others.
            stands_out = each.weight * others > 2 * (load - each.weight)
            if each not in set_aside and stands_out and share.is_giant(each.weight, capacity):
                giants.add(each)
            if each in giants or each in set_aside:
                share.set_aside(each.weight, capacity)
        return giants

    def _reserve_owner(self, assignment: Assignment) -> None:
        """It stays, unless a former owner has come back for it."""
        pool, owner = self._pool, assignment.owner
        if owner not in self._usable or owner in self.reserved or not self._can_spare([assignment]):
            return
        options = self._options(assignment)
        if assignment in pool.evacuees and options:
            return
        returned = [c for c in options if c.name in assignment.former_owners and c.is_empty]
        if returned and assignment.discovered and not assignment.handoff:
            self._take(returned[0], [assignment])
        elif self._table.is_oversize(assignment) or self._others_fit(owner, [assignment]):
            self._take(owner, [assignment])

    def _reserve_other(self, assignment: Assignment) -> None:
        options = self._options(assignment)
        if assignment in self.giants:
            largest = max((collector.capacity for collector in options), default=0)
            options = [collector for collector in options if collector.capacity == largest]
            # With rebalancing off, a new giant is no reason to move anything.
            is_new = not (assignment.owner or assignment.first_since)
            if is_new and not self._pool.settings.rebalances:
                options = [collector for collector in options if collector.is_empty]
        if collector := self._easiest_to_empty(options, [assignment]):
            self._take(collector, [assignment])

    def _awaiting_predecessors(self, kept_apart: Iterable[Assignment]) -> set[Assignment]:
        """New pods that are probably about to replace one of these, as in a Deployment."""
        pool = self._pool
        arrivals = {a for a in pool.unassigned if a in pool.replacements.early}
        running = {workload_key(a.target) for a in kept_apart if arrivals and a not in arrivals}
        return {a for a in arrivals if workload_key(a.target) in running}

    def _hold_for_predecessor(self, assignment: Assignment) -> None:
        """The old pod is still scraped, so no collector is emptied for the new one."""
        options = [collector for collector in self._options(assignment) if collector.is_empty]
        if collector := self._easiest_to_empty(options, [assignment]):
            self._take(collector, [assignment])
        else:
            self.isolated.add(assignment)
            self._table.assign(assignment, None, Reason.AWAITING_COLLECTOR, self._now)

    # Suspects

    def _continue_trial(self, collector: Collector | None) -> list[Assignment]:
        pool = self._pool
        for each in pool.suspects:
            if each.owner and (each.owner.is_emptying or each in pool.strays):
                self._table.assign(each, None, Reason.AWAITING_TRIAL, self._now)
        on_trial = [a for a in pool.suspects if collector and a.owner is collector]
        if collector and on_trial:
            self._take(collector, on_trial)
        return on_trial

    def _reserve_for_suspects(self, last: Collector | None, on_trial: list[Assignment]) -> None:
        pool, now = self._pool, self._now
        waiting = [a for a in pool.suspects if a.owner is None]
        due = [
            a for a in waiting if a.discovered and now >= suspects.retry_at(a, self._stable_after)
        ]
        group = suspects.next_trial(due, on_trial)
        self.isolated.update(waiting)

        # The last one is kept between trials, and is waited for if one has killed it.
        chosen = last if on_trial else None
        is_free = last and not (last in self.reserved or last.is_emptying)
        if last and on_trial:
            self.reserved[last] += group
            if not group:  # whatever else it owns need not leave until it is to get more
                self.isolated.update(last.assignments())
        elif last and is_free and waiting and not self._has_given_up_on(last, due):
            if last in self._usable and not last.on_probation and last.away_since is None:
                chosen = self._easiest_to_empty([last], group)
                if chosen:
                    self._take(chosen, group)
            else:
                chosen = self._reserve_while_down(last)
        elif group and (chosen := self._easiest_to_empty(self._options(*group), group)):
            self._take(chosen, group)

        for collector in last, chosen:
            if collector:
                self._table.update_collector(collector, quarantine=collector is chosen)
        if chosen is None:
            self.isolated -= {a for a in due if suspects.may_share(a, self._stable_after, now)}

    def _has_given_up_on(self, collector: Collector, due: Sequence[Assignment]) -> bool:
        is_ready = collector in self._usable and not collector.on_probation
        return not is_ready and suspects.may_risk_another(due, self._stable_after, self._now)

    def _reserve_while_down(self, collector: Collector) -> Collector:
        if collector.in_service and len(self._usable) > 1:
            self._take(collector, [])
        return collector

    # Collectors

    def _take(self, collector: Collector, targets: list[Assignment]) -> None:
        self.reserved[collector] = targets
        self.isolated.update(targets)
        self._apart_load += sum(a.weight for a in targets if a not in self._apart)
        self._apart.update(targets)

    def _options(self, *targets: Assignment) -> list[Collector]:
        pool = self._pool
        shared = [c for c in self._usable if c in self._stable and c not in self.reserved]
        present = [c for c in shared if c.away_since is None]
        allowed = [c for c in present if c.name not in pool.filtered_out] or present
        return [c for c in allowed if all(pool.may_hold(each, c) for each in targets)]

    def _easiest_to_empty(
        self, options: Sequence[Collector], targets: Sequence[Assignment]
    ) -> Collector | None:
        if not (options and self._can_spare(targets)):
            return None
        vacated = {self._pool.preferred.get(each) for each in targets}
        lightest = min(
            options,
            key=lambda c: (c.load, c.leaving_load, c.quarantine, c.name not in vacated, c.name),
        )
        others = [c for c in self._usable if c is not lightest and c not in self.reserved]
        can_move = all(
            each.discovered and not (each.avoided and all(map(each.avoids, others)))
            for each in lightest.assignments()
        )
        return lightest if can_move and self._others_fit(lightest, targets) else None

    def _can_spare(self, targets: Sequence[Assignment]) -> bool:
        """Whether the other targets would have enough collectors, with one more reserved."""
        more = [each for each in targets if each not in self._apart]
        count = len(self._pool.assignments) - len(self._apart) - len(more)
        load = self._total - self._apart_load - sum(map(_weight, more))
        collectors: Iterable[Collector] = self._stable
        # An oversize target cannot share, so rather than go unscraped it makes a drain wait.
        if any(self._table.is_oversize(each) and not each.suspect for each in targets):
            collectors = self._usable
            for collector in self._pool.collectors.values():
                if collector.is_emptying:
                    staying = [a for a in collector.assignments() if a not in self._apart]
                    count, load = count - len(staying), load - sum(map(_weight, staying))
        left = sum(collector not in self.reserved for collector in collectors) - 1
        return left >= max(count > 0, math.ceil(load / self._max_load))

    def _others_fit(self, collector: Collector, targets: Sequence[Assignment]) -> bool:
        """Whether there is room elsewhere, under `max_load`, for the rest of what it owns."""
        if self._max_load == math.inf:
            return True
        shared = (c for c in self._stable if c is not collector and c not in self.reserved)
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
