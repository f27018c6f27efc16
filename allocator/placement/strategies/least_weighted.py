"""`least-weighted`: balances the collectors by the weights of their targets."""

import bisect
import functools
import math
from collections.abc import Iterable
from operator import attrgetter

from allocator.placement import quarantine
from allocator.placement.least_loaded import LeastLoaded
from allocator.placement.model import PLANNED_MOVES, Assignment, Collector, Reason, heaviest_first
from allocator.placement.pool import Pool
from allocator.placement.rebalance import Bin, Item, plan
from allocator.placement.replacements import workload_key
from allocator.placement.strategies.base import Chooser, Strategy

_weight = attrgetter("weight")


class LeastWeighted(Strategy):
    def __init__(self, started: float) -> None:
        self._last_round = started
        self._round_unfinished = False

    def chooser(self, pool: Pool) -> Chooser:
        """As a fallback, it only places: a target stays for as long as its owner can keep it."""
        least_loaded = LeastLoaded(_without_faults(pool, pool.in_service()), None)

        def choose(assignment: Assignment) -> tuple[Collector | None, Reason]:
            can_stay = assignment.owner and assignment.owner.in_service
            stays = can_stay and assignment not in pool.evacuees
            owner = (None if stays else least_loaded.choose(assignment)) or assignment.owner
            return owner, Reason.LEAST_LOADED

        return choose

    def arrange(self, pool: Pool, now: float) -> None:
        quarantine.clear_survivors(pool)
        is_round_due = now - self._last_round >= pool.settings.rebalance.interval
        if not (pool.table.changes or pool.fleet_changed or pool.evacuees or is_round_due):
            return
        current = _Pass(pool, now)
        current.place()
        if is_round_due:
            self._last_round = now
            if pool.may_rebalance:
                self._round_unfinished = current.rebalance(resume=self._round_unfinished)

    def note_loss(self, pool: Pool, collector: Collector) -> None:
        quarantine.count_crash(pool, collector)


class _Pass:
    """One pass over a pool, at one moment."""

    def __init__(self, pool: Pool, now: float) -> None:
        self._pool, self._table, self._now = pool, pool.table, now
        self._settings = pool.settings
        self._max_load = pool.settings.max_load or math.inf
        self._exclusive_collectors: dict[Collector, Assignment] = {}  # each with its one target

    def place(self) -> None:
        """Gives every target an owner if it can, and makes the moves that cannot wait."""
        self._follow_predecessors()
        self._isolate_exclusive()
        quarantine.confine(self._pool, self._accepting(), self._now)
        self._place_unassigned()
        self._evict()
        self._evacuate()
        if self._settings.max_load:
            for collector in self._pool.collectors.values():
                self._enforce_max_load(collector, self._settings.max_load)

    def rebalance(self, *, resume: bool) -> bool:
        """Runs one round, after `place`. Returns whether another is needed to finish."""
        pool, policy, accepting = self._pool, self._settings.rebalance, set(self._accepting())
        rolling_out = pool.replacements.load_in_rollout(self._now)
        bins = [
            self._bin(collector, accepts=collector in accepting)
            for collector in self._shared()
            # Skip a collector whose load is off only because a rollout is under way.
            if rolling_out[collector.name] <= policy.tolerance * collector.load
            and not collector.fault
        ]
        planned = plan(bins, policy, self._settings.max_load, resume=resume)
        for moves, why in (
            (planned.making_room, Reason.MADE_ROOM),
            (planned.balancing, Reason.REBALANCED),
        ):
            for target_id, name in moves.items():
                self._move(pool.assignments[target_id], pool.collectors[name], why)
        return planned.unfinished

    def _shared(self) -> list[Collector]:
        """The collectors that are not set aside for one target or for suspects."""
        exclusive = self._exclusive_collectors
        return [c for c in self._pool.in_service() if not c.quarantine and c not in exclusive]

    def _accepting(self) -> list[Collector]:
        """Those that may be given targets. A faulty or filtered-out one, if there is no other."""
        shared = _without_faults(self._pool, self._shared())
        return (
            [collector for collector in shared if collector.name not in self._pool.filtered_out]
            or shared
            or [c for c in self._pool.in_service() if c not in self._exclusive_collectors]
        )

    def _accepting_for(self, assignment: Assignment) -> list[Collector]:
        return [c for c in self._accepting() if self._pool.may_hold(assignment, c)]

    def _follow_predecessors(self) -> None:
        """A Deployment starts the new pod first, so it was placed while the old one still ran.

        If it is large, move it into the room that the old one has now left.
        """
        pool, tolerance = self._pool, self._settings.rebalance.tolerance
        for new in _in_order(pool.preferred):
            vacated = pool.collectors.get(pool.preferred[new] or "")
            if new.owner and vacated and vacated in self._accepting_for(new) and not new.suspect:
                is_large = new in pool.exclusive or new.weight > tolerance * new.owner.load
                fits = not vacated.owned or vacated.load + new.weight <= self._max_load
                if is_large and fits and _level_with(new, vacated) < new.owner.level:
                    self._move(new, vacated, Reason.PREDECESSOR)

    def _isolate_exclusive(self) -> None:
        """Picks a collector for each dedicated or oversize target. `_evict` then empties it."""
        pool, chosen, early = self._pool, self._exclusive_collectors, self._pool.replacements.early
        wanting = sorted((a for a in pool.exclusive if not a.suspect), key=heaviest_first)
        # A new pod that may be about to replace one of these waits for that one's collector.
        running = {workload_key(a.target) for a in wanting if a not in early}
        wanting = [a for a in wanting if a not in early or workload_key(a.target) not in running]
        others_need_one = len(wanting) < len(pool.assignments)
        spare = len(_without_faults(self._pool, self._shared())) - others_need_one
        # During a drain, an oversize target may keep even the last collector: the other targets
        # can wait on the draining one, whereas it would go unscraped.
        others_can_wait = any(c.draining and c.owned for c in pool.collectors.values())

        # Those that are alone already come first, so that noise in the weights moves nothing.
        for each in sorted(wanting, key=lambda a: a.owner.target_count if a.owner else 0):
            has_spare = len(chosen) < spare + (others_can_wait and self._table.is_oversize(each))
            can_leave = each in pool.evacuees and self._accepting_for(each)
            if has_spare and each.owner and each.owner in self._shared() and not can_leave:
                chosen[each.owner] = each
        for each in wanting:
            has_one = each.owner and chosen.get(each.owner) is each
            needs_one = not has_one and len(chosen) < spare and each.discovered
            if needs_one and (options := self._accepting_for(each)):
                lightest = min(options, key=lambda c: (c.load, c.name))
                chosen[lightest] = each
                self._move(each, lightest, Reason.ALONE)

    def _place_unassigned(self) -> None:
        pool, table = self._pool, self._table
        waiting = _in_order(a for a in pool.unassigned if not a.suspect)
        if not waiting:
            return
        chooser = LeastLoaded(self._accepting(), self._settings.max_load)
        if pool.preferred:
            self._place_replacements(waiting, chooser)
        elif not pool.orphans:
            table.assign_new(chooser.choose_each(waiting), self._now)
        why_not = Reason.NO_ROOM if chooser.collectors else Reason.NO_COLLECTOR
        for assignment in waiting if pool.unassigned else ():
            if assignment.owner is None:
                owner = chooser.choose(assignment)
                reason = Reason.OWNER_LOST if assignment in pool.orphans else Reason.LEAST_LOADED
                table.assign(assignment, owner, reason if owner else why_not, self._now)

    def _place_replacements(self, waiting: list[Assignment], chooser: LeastLoaded) -> None:
        """Gives each its predecessor's owner, before other targets can take the room there."""
        collectors = chooser.collectors.values()
        total = sum(c.load for c in collectors) + sum(map(_weight, waiting))
        mean_level = total / (sum(c.capacity for c in collectors) or 1)
        for new in waiting:
            vacated = chooser.collectors.get(self._pool.preferred.get(new) or "")
            if vacated and (best := chooser.choose(new)) and chooser.fits(new, vacated):
                even = max(mean_level, _level_with(new, best))
                if _level_with(new, vacated) <= even * (1 + self._settings.rebalance.tolerance):
                    self._table.assign(new, vacated, Reason.PREDECESSOR, self._now)

    def _evict(self) -> None:
        """Empties draining collectors, and clears exclusive ones. What fits nowhere stays."""
        reasons = {
            assignment: Reason.DRAINED if collector.draining else Reason.MADE_ROOM
            for collector in self._pool.collectors.values()
            if collector.draining or collector in self._exclusive_collectors
            for assignment in collector.assignments()
            if assignment is not self._exclusive_collectors.get(collector)
        }
        if reasons:
            chooser = LeastLoaded(self._accepting(), self._settings.max_load)
            for assignment in _in_order(reasons):
                if destination := chooser.choose(assignment):
                    self._move(assignment, destination, reasons[assignment])

    def _evacuate(self) -> None:
        """Moves targets off the collectors that fail them. Suspects stay in quarantine."""
        pool = self._pool
        waiting = [a for a in pool.evacuees if not a.suspect and a.since < self._now]
        if waiting:
            chooser = LeastLoaded(self._accepting(), self._settings.max_load)
            for each in _in_order(waiting):
                if owner := chooser.choose_where(each, functools.partial(pool.may_hold, each)):
                    self._move(each, owner, Reason.OWNER_FAILING)

    def _enforce_max_load(self, collector: Collector, max_load: int) -> None:
        # An oversize target stays on a draining collector until another is free for it.
        holds_last_target = collector.draining and collector.target_count == 1
        if collector.load <= max_load or collector.quarantine or holds_last_target:
            return
        chooser = LeastLoaded((c for c in self._accepting() if c is not collector), max_load)
        staying = self._exclusive_collectors.get(collector)
        movable = _in_order(a for a in collector.assignments() if a is not staying)[::-1]
        while movable and (excess := collector.load - max_load) > 0:
            if movable[-1].weight > max_load:
                assignment = movable.pop()
            else:
                # The lightest that removes the excess, from among those that fit elsewhere.
                fitting = bisect.bisect_right(movable, chooser.most_room(), key=_weight)
                enough = bisect.bisect_left(movable, excess, key=_weight)
                assignment = movable.pop(min(enough, (fitting or len(movable)) - 1))
            owner = chooser.choose(assignment)
            self._move(assignment, owner, Reason.OVER_MAX_LOAD if owner else Reason.NO_ROOM)

    def _bin(self, collector: Collector, *, accepts: bool) -> Bin:
        free: list[Item] = []
        pinned: list[Item] = []
        cooldown = self._settings.rebalance.cooldown
        for a in collector.assignments():
            just_moved = self._now - a.since < cooldown and a.reason in PLANNED_MOVES
            # Leave a target that is down, or that some collector has failed, where it is.
            has_trouble = a.avoided or (a.outcome and a.outcome.failed_on)
            must_stay = a.handoff or not a.discovered or just_moved or has_trouble
            (pinned if must_stay else free).append(Item(a.weight, a.target.id))
        return Bin(collector.name, collector.capacity, free, pinned, accepts)

    def _move(self, assignment: Assignment, owner: Collector | None, reason: Reason) -> None:
        if assignment.owner and quarantine.has_survived(assignment, assignment.owner):
            self._table.set_crash_count(assignment, 0)
        self._pool.move(assignment, owner, reason, self._now)


def _without_faults(pool: Pool, collectors: list[Collector]) -> list[Collector]:
    """All of them, if each has a fault."""
    return [collector for collector in collectors if not pool.is_faulty(collector)] or collectors


def _in_order(assignments: Iterable[Assignment]) -> list[Assignment]:
    """The discovered ones, as by `heaviest_first`. Three sorts on plain keys are quicker."""
    ordered = [assignment for assignment in assignments if assignment.discovered]
    ordered.sort(key=attrgetter("target.id"))
    ordered.sort(key=attrgetter("target.job"))
    ordered.sort(key=_weight, reverse=True)
    return ordered


def _level_with(assignment: Assignment, collector: Collector) -> float:
    return (collector.load + assignment.weight) / collector.capacity
