"""The `least-weighted` strategy: gives every target an owner, and moves those that must move."""

import bisect
import math
from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter

from allocator.config.settings import Settings
from allocator.placement import quarantine
from allocator.placement.choosing import LeastLoaded
from allocator.placement.model import PLANNED_MOVES, Assignment, Collector, Reason, heaviest_first
from allocator.placement.rebalance import Bin, Item, plan
from allocator.placement.replacements import workload_key_of
from allocator.placement.table import AssignmentTable


@dataclass
class Pass:
    """One pass over the ledger, at one moment."""

    table: AssignmentTable
    settings: Settings
    filtered_out: Container[str]  # by the collector pipeline
    exclusive: Collection[Assignment]  # dedicated or oversize
    now: float

    def __post_init__(self) -> None:
        self._homes: dict[Collector, Assignment] = {}
        self._max_load = self.settings.max_load or math.inf

    def arrange(
        self,
        preferred: Mapping[Assignment, str | None],
        orphans: Container[Assignment],
        early: Container[Assignment],
    ) -> None:
        """`preferred` names predecessors' owners. `orphans` have just lost theirs. `early`
        ones may be successors whose predecessors have yet to leave."""
        self._follow_predecessors(preferred)
        self._isolate_exclusive(early)
        quarantine.confine(self.table, self._open(), self.now)
        self._place_unassigned(preferred, orphans)
        self._evict()
        if self.settings.max_load:
            for collector in self.table.collectors.values():
                self._enforce_cap(collector, self.settings.max_load)

    def rebalance(self, in_flux: Counter[str | None], *, resume: bool) -> bool:
        """Run one round, after `arrange`. Returns whether another is needed to finish."""
        policy, accepting = self.settings.rebalance, set(self._open())
        bins = [
            self._bin(collector, accepts=collector in accepting)
            for collector in self._shared()
            # What a rollout does for a moment is not worth correcting.
            if in_flux[collector.name] <= policy.tolerance * collector.load
        ]
        planned = plan(bins, policy, self.settings.max_load, resume=resume)
        for moves, why in (
            (planned.making_room, Reason.MADE_ROOM),
            (planned.balancing, Reason.REBALANCED),
        ):
            for target_id, name in moves.items():
                self._move(self.table.assignments[target_id], self.table.collectors[name], why)
        return planned.unfinished

    def _shared(self) -> list[Collector]:
        return [
            collector
            for collector in self.table.collectors.values()
            if collector.in_service and not collector.quarantine and collector not in self._homes
        ]

    def _open(self) -> list[Collector]:
        """Those that may be given targets. Any collector is better than none."""
        shared = self._shared()
        return (
            [collector for collector in shared if collector.name not in self.filtered_out]
            or shared
            or [c for c in self.table.collectors.values() if c.in_service and c not in self._homes]
        )

    def _follow_predecessors(self, preferred: Mapping[Assignment, str | None]) -> None:
        """A large successor that arrived early moves into the room that has now been left."""
        tolerance = self.settings.rebalance.tolerance
        for assignment in _in_order(preferred):
            heir = self.table.collectors.get(preferred[assignment] or "")
            if assignment.owner and heir and heir in self._open() and not assignment.suspect:
                matters = (
                    assignment in self.exclusive
                    or assignment.weight > tolerance * assignment.owner.load
                )
                fits = not heir.owned or heir.load + assignment.weight <= self._max_load
                if matters and fits and _level_with(assignment, heir) < assignment.owner.level:
                    self._move(assignment, heir, Reason.PREDECESSOR)

    def _isolate_exclusive(self, early: Container[Assignment]) -> None:
        assignments = sorted(
            (assignment for assignment in self.exclusive if not assignment.suspect),
            key=heaviest_first,
        )
        # Clearing a second collector for a replica that is about to replace the first is waste.
        settled = {
            workload_key_of(assignment.target)
            for assignment in assignments
            if assignment not in early
        }
        assignments = [
            s for s in assignments if s not in early or workload_key_of(s.target) not in settled
        ]
        others_need_one = len(assignments) < len(self.table.assignments)
        vacancies = len(self._shared()) - others_need_one
        # The others can stay on a draining collector; an oversize target has nowhere to stay.
        can_wait = any(c.draining and c.owned for c in self.table.collectors.values())

        # Whoever is alone already comes first, so that noise in the weights changes nothing.
        for assignment in sorted(
            assignments,
            key=lambda assignment: assignment.owner.target_count if assignment.owner else 0,
        ):
            is_oversize = assignment.weight > self._max_load
            has_vacancy = len(self._homes) < vacancies + (can_wait and is_oversize)
            if has_vacancy and assignment.owner and assignment.owner in self._shared():
                self._homes[assignment.owner] = assignment
        for assignment in assignments:
            is_housed = assignment.owner and self._homes.get(assignment.owner) is assignment
            if not is_housed and len(self._homes) < vacancies and assignment.discovered:
                home = min(self._open(), key=lambda collector: (collector.load, collector.name))
                self._homes[home] = assignment
                self._move(assignment, home, Reason.ALONE)

    def _place_unassigned(
        self, preferred: Mapping[Assignment, str | None], orphans: Container[Assignment]
    ) -> None:
        waiting = _in_order(
            assignment for assignment in self.table.unassigned if not assignment.suspect
        )
        if not waiting:
            return
        chooser = LeastLoaded(self._open(), self.settings.max_load)
        nowhere = Reason.NO_ROOM if chooser.collectors else Reason.NO_COLLECTOR
        total = sum(c.load for c in chooser.collectors.values()) + sum(s.weight for s in waiting)
        share = total / (sum(c.capacity for c in chooser.collectors.values()) or 1)

        # Successors go first, before others take the room that their predecessors left.
        for assignment in waiting if preferred else ():
            heir = chooser.collectors.get(preferred.get(assignment) or "")
            if heir and (best := chooser.choose(assignment)) and chooser.fits(assignment, heir):
                limit = max(share, _level_with(assignment, best)) * (
                    1 + self.settings.rebalance.tolerance
                )
                if _level_with(assignment, heir) <= limit:
                    self.table.assign(assignment, heir, Reason.PREDECESSOR, self.now)
        if not (preferred or orphans):
            self.table.place(chooser.deal(waiting), self.now)
        for assignment in waiting if self.table.unassigned else ():
            if assignment.owner is None:
                owner = chooser.choose(assignment)
                reason = Reason.OWNER_LOST if assignment in orphans else Reason.LEAST_LOADED
                self.table.assign(assignment, owner, reason if owner else nowhere, self.now)

    def _evict(self) -> None:
        """Empty draining collectors, and leave solitary targets alone. What fits nowhere stays."""
        reasons = {
            assignment: Reason.DRAINED if collector.draining else Reason.MADE_ROOM
            for collector in self.table.collectors.values()
            if collector.draining or collector in self._homes
            for assignment in collector.assignments()
            if assignment is not self._homes.get(collector)
        }
        if reasons:
            chooser = LeastLoaded(self._open(), self.settings.max_load)
            for assignment in _in_order(reasons):
                if destination := chooser.choose(assignment):
                    self._move(assignment, destination, reasons[assignment])

    def _enforce_cap(self, collector: Collector, max_load: int) -> None:
        awaits_home = collector.draining and collector.target_count == 1
        if collector.load <= max_load or collector.quarantine or awaits_home:
            return
        chooser = LeastLoaded((c for c in self._open() if c is not collector), max_load)
        resident = self._homes.get(collector)
        assignments = _in_order(
            assignment for assignment in collector.assignments() if assignment is not resident
        )[::-1]
        while assignments and (excess := collector.load - max_load) > 0:
            # The lightest that is enough, from among those that fit elsewhere if any do.
            fitting = bisect.bisect_right(assignments, chooser.most_room(), key=_weight)
            if not fitting or assignments[-1].weight > max_load:
                fitting = len(assignments)
            enough = bisect.bisect_left(assignments, excess, key=_weight)
            assignment = assignments.pop(
                -1 if assignments[-1].weight > max_load else min(enough, fitting - 1)
            )
            destination = chooser.choose(assignment)
            self._move(
                assignment, destination, Reason.OVER_MAX_LOAD if destination else Reason.NO_ROOM
            )

    def _bin(self, collector: Collector, *, accepts: bool) -> Bin:
        free: list[Item] = []
        pinned: list[Item] = []
        for assignment in collector.assignments():
            cooling = self.now - assignment.since < self.settings.rebalance.cooldown
            busy = (
                assignment.handoff
                or not assignment.discovered
                or (cooling and assignment.reason in PLANNED_MOVES)
            )
            (pinned if busy else free).append(Item(assignment.weight, assignment.target.id))
        return Bin(collector.name, collector.capacity, free, pinned, accepts)

    def _move(self, assignment: Assignment, destination: Collector | None, reason: Reason) -> None:
        if assignment.owner and quarantine.has_survived(assignment, assignment.owner):
            assignment.crash_count = 0
        overlap = self.settings.handoff == "overlap"
        self.table.assign(assignment, destination, reason, self.now, overlap=overlap)


def _in_order(assignments: Iterable[Assignment]) -> list[Assignment]:
    """As by `heaviest_first`: three stable sorts on plain keys are quicker than one on tuples."""
    ordered = [assignment for assignment in assignments if assignment.discovered]
    ordered.sort(key=attrgetter("target.id"))
    ordered.sort(key=attrgetter("target.job"))
    ordered.sort(key=_weight, reverse=True)
    return ordered


def _weight(assignment: Assignment) -> int:
    return assignment.weight


def _level_with(assignment: Assignment, collector: Collector) -> float:
    return (collector.load + assignment.weight) / collector.capacity
