"""`least-weighted`: balances the collectors by the weights of their targets."""

import bisect
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple

from allocator.placement import returns, suspects
from allocator.placement.isolation import Isolation
from allocator.placement.least_loaded import LeastLoaded
from allocator.placement.model import PLANNED_MOVES, Assignment, Collector, Reason
from allocator.placement.pool import Pool
from allocator.placement.rebalance import Bin, Item, plan
from allocator.placement.reservations import Reservations
from allocator.placement.sorting import sorted_in_runs
from allocator.placement.strategies.base import Chooser, Strategy
from allocator.placement.trials import Trials

_weight, _id = attrgetter("weight"), attrgetter("target.id")


class LeastWeighted(Strategy):
    isolates_suspects = True

    def __init__(self, started: float) -> None:
        self._last_round = started
        self._round = _Round()

    def chooser(self, pool: Pool) -> Chooser:
        """As a fallback, it only places: a target stays for as long as its owner can keep it."""
        collectors = pool.without_probation(pool.without_faults(pool.in_service()))
        least_loaded = LeastLoaded(collectors, None)

        def choose(assignment: Assignment) -> tuple[Collector | None, Reason]:
            can_stay = assignment.owner and assignment.owner.in_service
            stays = can_stay and not (assignment in pool.evacuees or assignment in pool.strays)
            owner = (None if stays else least_loaded.choose(assignment)) or assignment.owner
            return owner, Reason.LEAST_LOADED

        return choose

    def arrange(self, pool: Pool, now: float) -> None:
        suspects.clear_survivors(pool.table, pool.suspects, pool.settings.stable_after)
        is_round_due = now - self._last_round >= pool.settings.rebalance.interval
        if not (pool.table.changes or pool.fleet_changed or pool.evacuees or is_round_due):
            return
        current = _Pass(pool, now)
        current.place(self._round.waiting_giants(pool))
        if is_round_due:
            self._last_round = now
            if pool.may_rebalance:
                self._round = current.rebalance(resume=self._round.unfinished)


class _Round(NamedTuple):
    """What a round of rebalancing has left to do."""

    unfinished: bool = False
    giants: Mapping[int, Collector | None] = {}  # those that must leave their owners, by id

    def waiting_giants(self, pool: Pool) -> list[Assignment]:
        found = (pool.assignments.get(target_id) for target_id in self.giants)
        return [each for each in found if each and each.owner is self.giants[each.target.id]]


class _Pass:
    """One pass over a pool, at one moment."""

    def __init__(self, pool: Pool, now: float) -> None:
        self._pool, self._table, self._now = pool, pool.table, now
        self._settings = pool.settings
        self._max_load = pool.settings.max_load or math.inf
        self._kept = Reservations(pool, now)
        self._isolation = Isolation(pool, self._kept, now)

    def place(self, planned_giants: Collection[Assignment]) -> None:
        """Gives every target an owner if it can, and makes the moves that cannot wait."""
        if self._pool.fleet_has_grown:
            self._take_back_unfetched()
        trials = Trials(self._pool, self._kept, self._now)
        trials.keep_running()
        self._isolation.reserve(planned_giants)
        trials.begin_next()
        self._drop_oversize()
        self._kept.admit()
        returns.send_back(self._pool, self._accepting(), self._kept.isolated, self._now)
        self._follow_predecessors()
        self._place_unassigned()
        self._evict()
        self._evacuate()
        self._kept.admit()  # with no handoffs, the eviction is over already
        if self._settings.max_load:
            for collector in self._pool.collectors.values():
                self._enforce_max_load(collector, self._settings.max_load)
            self._place_leftovers()

    def rebalance(self, *, resume: bool) -> _Round:
        """Runs one round, after `place`."""
        pool, policy, kept = self._pool, self._settings.rebalance, self._kept
        if any(c.is_being_replaced for c in pool.collectors.values()):
            return _Round(resume)  # the fleet is being rolled, and will be as it was
        for_giants = [c for c, own in kept.reserved.items() if self._isolation.giants & {*own}]
        if not resume and _is_even(self._shared(), for_giants, policy.tolerance):
            return _Round()
        accepting = {*self._accepting(), *(c for c in for_giants if not c.owned)}
        rolling_out = pool.replacements.load_in_rollout(self._now)
        bins = [
            self._bin(collector, accepts=collector in accepting)
            for collector in (*self._shared(), *for_giants)
            # Skip a collector whose load is off only because a rollout is under way.
            if rolling_out[collector.name] <= policy.tolerance * collector.load
            and not collector.fault
            and (collector in accepting or not collector.on_probation)
        ]
        planned = plan(bins, policy, self._settings.max_load, resume=resume)

        is_done = self._make_moves(planned.making_room, Reason.MADE_ROOM)
        waiting = {}
        for target_id, name in planned.giants.items():
            giant, destination = pool.assignments[target_id], pool.collectors[name]
            if destination.is_empty:
                self._move(giant, destination, Reason.MADE_ROOM)
            else:
                waiting[target_id] = giant.owner
        if not waiting:  # the plan takes it that the giants have gone
            is_done &= self._make_moves(planned.balancing, Reason.REBALANCED)
        return _Round(planned.unfinished or bool(waiting) or not is_done, waiting)

    def _make_moves(self, moves: Mapping[int, str], reason: Reason) -> bool:
        """Returns false if any has to wait for a handoff to make room for it."""
        is_done = True
        for target_id, name in moves.items():
            assignment, owner = self._pool.assignments[target_id], self._pool.collectors[name]
            fits = owner.scraped_load + assignment.weight <= self._max_load
            if fits or self._settings.handoff == "immediate":
                self._move(assignment, owner, reason)
            else:
                is_done = False
        return is_done

    def _shared(self) -> list[Collector]:
        return [c for c in self._pool.in_service() if c not in self._kept.reserved]

    def _accepting(self) -> list[Collector]:
        """Those that may be given targets. Each reason to avoid one holds if another is left."""
        pool, busy = self._pool, self._kept.handing_over()
        found = pool.without_faults(self._shared())
        stable = set(pool.without_probation(pool.in_service()))
        reasons: list[Callable[[Collector], bool]] = [
            lambda c: c.away_since is not None,
            lambda c: c not in stable,
            lambda c: c in busy,
            lambda c: c.name in pool.filtered_out,
        ]
        for is_avoided in reasons:
            found = [collector for collector in found if not is_avoided(collector)] or found
        return found

    def _take_back_unfetched(self) -> None:
        """Collectors often appear one by one. What none has begun to scrape is shared out anew."""
        for collector in self._pool.in_service():
            for job, owned in list(collector.owned.items()):
                poll = collector.job_polls.get(job)
                fetched_until = poll.at if poll else -math.inf
                for each in list(owned.values()):
                    is_first = each.reason is Reason.LEAST_LOADED and not each.first_since
                    if (
                        is_first
                        and self._pool.has(each)
                        and fetched_until < each.since >= self._pool.placing_since
                    ):
                        self._table.take_back(each)

    def _drop_oversize(self) -> None:
        """One with no collector of its own goes first, so that the room is there for the rest."""
        reserved = self._kept.reserved
        for each in _in_order(filter(self._table.is_oversize, self._pool.exclusive)):
            owner = each.owner
            # It stays on a draining collector until another is free for it.
            if owner and not owner.is_emptying and each not in reserved.get(owner, ()):
                has_place = any(each in own and c.is_empty for c, own in reserved.items())
                if not has_place:
                    self._move(each, None, Reason.NO_ROOM)

    def _follow_predecessors(self) -> None:
        """A Deployment starts the new pod first, so it was placed while the old one still ran.

        If it is large, move it into the room that the old one has now left.
        """
        pool, tolerance = self._pool, self._settings.rebalance.tolerance
        accepting = set(self._accepting()) if pool.preferred else set()
        for new in _in_order(pool.preferred.keys() - self._kept.isolated):
            vacated = pool.collectors.get(pool.preferred[new] or "")
            if new.owner and vacated in accepting and pool.may_hold(new, vacated):
                is_large = new.weight > tolerance * new.owner.load
                fits = vacated.scraped_load + new.weight <= self._max_load
                if is_large and fits and _level_with(new, vacated) < new.owner.level:
                    self._move(new, vacated, Reason.PREDECESSOR)

    def _waiting(self) -> list[Assignment]:
        isolated = self._kept.isolated
        return _in_order(a for a in self._pool.unassigned if a not in isolated)

    def _place_unassigned(self) -> None:
        pool, table = self._pool, self._table
        if not (waiting := self._waiting()):
            return
        chooser = LeastLoaded(self._accepting(), self._settings.max_load)
        if pool.preferred:
            self._place_replacements(waiting, chooser)
        elif not pool.orphans:
            table.assign_new(chooser.choose_each(waiting), self._now)
        why_not = Reason.NO_ROOM if pool.in_service() else pool.why_none
        for assignment in waiting if pool.unassigned else ():
            if assignment.owner is None:
                self._place(assignment, chooser, why_not)

    def _place(self, assignment: Assignment, chooser: LeastLoaded, why_not: Reason) -> None:
        owner = chooser.choose(assignment)
        reason = Reason.OWNER_LOST if assignment in self._pool.orphans else Reason.LEAST_LOADED
        self._table.assign(assignment, owner, reason if owner else why_not, self._now)

    def _place_leftovers(self) -> None:
        """What fits on no accepting collector gets one on probation, and then a reserved one."""
        pool, kept = self._pool, self._kept
        collectors = {*self._accepting(), *(c for c in self._shared() if c.on_probation)}
        while collectors or kept.reserved:
            waiting = [a for a in self._waiting() if not (a.suspect or pool.table.is_oversize(a))]
            chooser = LeastLoaded(collectors, self._settings.max_load)
            for assignment in waiting:
                self._place(assignment, chooser, Reason.NO_ROOM)
            room_is_coming = any(collector.leaving for collector in collectors)
            if room_is_coming or all(assignment.owner for assignment in waiting):
                return
            if not (released := kept.release_one()):
                return
            collectors.add(released)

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
        """Empties draining and reserved collectors, and brings in strays, as far as they fit."""
        pool, kept = self._pool, self._kept
        emptied = {c for c in pool.collectors.values() if c.is_emptying or c in kept.reserved}
        leaving = (*pool.strays, *(each for c in emptied for each in c.assignments()))
        owners = {
            each: each.owner
            for each in leaving
            if each.owner and pool.has(each) and each not in kept.isolated
        }
        if owners:
            chooser = LeastLoaded(self._accepting(), self._settings.max_load)
            for assignment in _in_order(owners):
                if destination := chooser.choose(assignment):
                    owner = owners[assignment]
                    reason = Reason.DRAINED if owner.is_emptying else Reason.REBALANCED
                    makes_room = owner in kept.reserved
                    self._move(assignment, destination, Reason.MADE_ROOM if makes_room else reason)
                    if makes_room:
                        self._table.add_former_owner(assignment, owner.name)

    def _evacuate(self) -> None:
        """Moves targets off the collectors that fail them."""
        pool, isolated = self._pool, self._kept.isolated
        waiting = [a for a in pool.evacuees if a not in isolated and a.since < self._now]
        if waiting:
            chooser = LeastLoaded(self._accepting(), self._settings.max_load)
            for each in _in_order(waiting):
                if owner := chooser.choose_where(each, functools.partial(pool.may_hold, each)):
                    self._move(each, owner, Reason.OWNER_FAILING)

    def _enforce_max_load(self, collector: Collector, max_load: int) -> None:
        # An oversize target stays on a draining collector until another is free for it.
        holds_last_target = collector.is_emptying and collector.has_one_target
        if collector.load <= max_load or collector.quarantine or holds_last_target:
            return
        chooser = LeastLoaded((c for c in self._accepting() if c is not collector), max_load)
        staying = self._kept.reserved.get(collector, ())
        movable = _in_order(a for a in collector.assignments() if a not in staying)[::-1]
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
        cooldown, key = self._settings.rebalance.cooldown, self._pool.key
        for a in collector.assignments():
            just_moved = self._now - a.since < cooldown and a.reason in PLANNED_MOVES
            # Leave a target that is down, or that some collector has failed, where it is.
            has_trouble = a.avoided or (a.outcome and a.outcome.failed_on)
            must_stay = a.handoff or not a.discovered or just_moved or has_trouble or a.suspect
            (pinned if must_stay or a.pool_key != key else free).append(Item(a.weight, a.target.id))
        return Bin(collector.name, collector.capacity, free, pinned, accepts)

    def _move(self, assignment: Assignment, owner: Collector | None, reason: Reason) -> None:
        self._pool.move(assignment, owner, reason, self._now)


def _is_even(shared: list[Collector], for_giants: list[Collector], tolerance: float) -> bool:
    """Whether a round would clearly move nothing. It saves a pass over the targets."""
    loads = [collector.load for collector in shared]
    is_plain = len({collector.capacity for collector in (*shared, *for_giants)}) == 1
    is_close = max(loads, default=0) <= min(loads, default=0) * (1 + tolerance)
    return is_plain and is_close and all(collector.has_one_target for collector in for_giants)


def _in_order(assignments: Iterable[Assignment]) -> list[Assignment]:
    """The discovered ones, as by `heaviest_first`, whose keys would be slow to hold and compare."""
    alike: defaultdict[tuple[int, str], list[Assignment]] = defaultdict(list)
    for each in assignments:
        if each.discovered:
            alike[-each.weight, each.target.job].append(each)
    return [each for key in sorted_in_runs(list(alike)) for each in sorted_in_runs(alike[key], _id)]


def _level_with(assignment: Assignment, collector: Collector) -> float:
    return (collector.load + assignment.weight) / collector.capacity
