"""Chooses the zone in which each of a pool's targets is placed: its own, unless that is full.

It looks only at each zone's total. The strategy then shares a zone's targets among its collectors.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter

from allocator.config.settings import Settings
from allocator.placement.fair_share import FairShare
from allocator.placement.model import Assignment, Collector, Reason, heaviest_first

# A zone that spills is brought this far under the tolerance, so that noise moves nothing more.
MARGIN = 0.06
_weight = attrgetter("weight")


class ZoneBalancer:
    def __init__(self) -> None:
        # By zone: how far a collector may be above the zone's mean, and still be in tolerance.
        self.headroom: dict[str, float] = {}
        self._large: Sequence[Assignment] = ()  # as of the last round

    def decide(
        self,
        settings: Settings,
        collectors: Sequence[Collector],
        unsettled: Sequence[Assignment],
        everyone: Iterable[Assignment] | None,
        *,
        may_move: bool,
    ) -> dict[Assignment, str]:
        """`unsettled` have no owner, or one in another zone. A round also gives `everyone`."""
        available = _available(collectors)
        if not available:
            return {}
        zones = {collector.pool_key.zone for collector in available}
        targets = sorted((a for a in everyone or () if a.discovered), key=heaviest_first)
        if everyone is not None:
            self._large = [*targets[: len(collectors)], *(a for a in targets if a.dedicated)]
        large = {a for a in self._large if a.is_listed}
        large.update(heapq.nlargest(len(collectors), unsettled, key=_weight))
        loads = _Loads(settings, collectors, available, unsettled, large)

        # Suspects stay with the collector that is kept for their trials.
        for_trials = zones | {c.pool_key.zone for c in collectors if c.quarantine}
        loose = {
            each
            for each in (unsettled if everyone is None else targets)
            if each.discovered and _is_loose(each, for_trials if each.suspect else zones)
        }
        loads.place(sorted(loose, key=heaviest_first))
        if everyone is not None and may_move:
            movable = [each for each in targets if not (each.suspect or each.avoided)]
            loads.bring_home(movable)
            loads.spill(movable)
            if settings.rebalances:
                loads.fill_gaps([each for each in movable if not each.home.zone])
            self.headroom = loads.headroom()
        return loads.decided


def _available(collectors: Sequence[Collector]) -> list[Collector]:
    in_service = [collector for collector in collectors if collector.in_service]
    sound = [c for c in in_service if not (c.quarantine or c.on_probation or c.fault)]
    return sound if 2 * len(sound) >= len(in_service) else in_service


def _is_loose(assignment: Assignment, zones: Collection[str]) -> bool:
    """Whether it must get a new owner anyway, and is not waiting for a particular one."""
    owner = assignment.owner
    if assignment.pool_key.zone not in zones:
        return True
    if owner is None:
        return not (assignment.suspect or assignment.reason is Reason.AWAITING_COLLECTOR)
    return owner.is_emptying or owner.pool_key.pool != assignment.home.pool


class _Loads:
    """Each zone's load. A giant counts as one fair share, since it takes one collector."""

    def __init__(
        self,
        settings: Settings,
        collectors: Sequence[Collector],
        available: Sequence[Collector],
        unsettled: Sequence[Assignment],
        large: Collection[Assignment],
    ) -> None:
        self.decided: dict[Assignment, str] = {}
        self._settings = settings
        self._collectors: dict[str, list[Collector]] = defaultdict(list)
        for collector in sorted(available, key=attrgetter("pool_key")):
            self._collectors[collector.pool_key.zone].append(collector)

        self._loads: dict[str, float] = defaultdict(float)
        for collector in collectors:
            self._loads[collector.pool_key.zone] += collector.load
        for each in unsettled:
            self._loads[each.pool_key.zone] += each.weight
            if each.owner and each.owner.pool_key.pool == each.home.pool:
                self._loads[each.owner.pool_key.zone] -= each.weight

        capacities = sorted(collector.capacity for collector in available)
        share = FairShare(round(sum(self._loads.values())), capacities)
        alone = {}
        for each in sorted(large, key=lambda a: (not a.dedicated, heaviest_first(a))):
            wants_one = each.dedicated or share.is_giant(each.weight, capacities[-1])
            if wants_one and len(capacities) > 1 and not each.suspect:
                alone[each] = capacities.pop()
                share.set_aside(each.weight, alone[each])
        unit = max(share.of(), 1e-9)
        self._costs = {each: unit * capacity for each, capacity in alone.items()}
        self._costs |= {each: 0.0 for each in (*unsettled, *large) if each.suspect}
        for each, cost in self._costs.items():
            self._loads[each.pool_key.zone] += cost - each.weight
        self._fair = {
            zone: unit * sum(collector.capacity for collector in found)
            for zone, found in self._collectors.items()
        }
        tolerance = settings.zones.tolerance
        self._limit, self._settled = 1 + tolerance, 1 + max(tolerance - MARGIN, tolerance / 2)

    def place(self, loose: Sequence[Assignment]) -> None:
        """Those that fit in their own zone go first. The rest fill the gaps."""
        for each in loose:
            self._loads[self._zone(each)] -= self._cost(each)
        abroad = []
        for each in loose:
            home = each.home.zone
            if self._has_home(each) and self._fits(each, home, self._limit):
                self._add(each, home)
            else:
                abroad.append(each)
        for each in abroad:
            self._add(each, self._best_for(each))

    def bring_home(self, targets: Sequence[Assignment]) -> None:
        """All of a zone's targets if they fit, or else some once it has clearly got room.

        Its guests do not count against them: `spill` then sends those on.
        """
        guests: dict[str, float] = defaultdict(float)
        abroad: dict[str, list[Assignment]] = defaultdict(list)
        for each in targets:
            if not each.home.zone or self._zone(each) != each.home.zone:
                guests[self._zone(each)] += self._cost(each)
                abroad[each.home.zone].append(each)
        for home, fair in self._fair.items():
            own, waiting = self._loads[home] - guests[home], abroad[home] if home else []
            if own + sum(map(self._cost, waiting)) <= (self._limit + self._settled) / 2 * fair:
                room = math.inf
            elif own < (self._settled - MARGIN) * fair:
                room = self._settled * fair - own
            else:
                continue
            for each in waiting:
                if self._cost(each) <= room and self._has_room_under_max_load(each, home):
                    room -= self._cost(each)
                    guests[self._zone(each)] -= self._cost(each)
                    self._move(each, home)

    def spill(self, targets: Sequence[Assignment]) -> None:
        for zone in self._fair:
            if self._level(zone) > self._limit:
                here = [each for each in targets if self._zone(each) == zone]
                here.sort(key=lambda each: bool(zone) and each.home.zone == zone)
                self._shed(zone, here, lambda: self._settled)

    def fill_gaps(self, zoneless: Sequence[Assignment]) -> None:
        """Evens out the zones with the targets that have none."""
        tolerance = self._settings.rebalance.tolerance

        def lowest() -> float:
            return min(map(self._level, self._fair))

        for zone in sorted(self._fair, key=self._level, reverse=True) if zoneless else ():
            if self._level(zone) > lowest() + tolerance:
                here = [each for each in zoneless if self._zone(each) == zone]
                self._shed(zone, here, lambda: max(lowest(), 1))

    def headroom(self) -> dict[str, float]:
        levels = {zone: self._level(zone) for zone in self._fair}
        return {z: max(self._limit / level - 1, MARGIN) for z, level in levels.items() if level > 0}

    def _shed(self, zone: str, targets: Iterable[Assignment], goal: Callable[[], float]) -> None:
        """Heaviest first, but never much more than the excess, nor only to overload another."""
        for each in targets:
            excess = self._loads[zone] - goal() * self._fair[zone]
            if excess <= 0:
                return
            other = min(self._fair, key=lambda z: self._level(z, each))
            is_needed = self._cost(each) <= excess + MARGIN / 2 * self._fair[zone]
            helps = self._level(other, each) < self._level(zone)
            if is_needed and helps and self._fits(each, other, self._settled):
                self._move(each, other)

    def _best_for(self, assignment: Assignment) -> str:
        """If none is any better, its own."""
        roomy = [zone for zone in self._fair if self._has_room_under_max_load(assignment, zone)]
        home = assignment.home.zone
        return min(roomy or self._fair, key=lambda z: (self._level(z, assignment), z != home))

    def _fits(self, assignment: Assignment, zone: str, level: float) -> bool:
        is_light = self._level(zone, assignment) <= level
        return is_light and self._has_room_under_max_load(assignment, zone)

    def _has_room_under_max_load(self, assignment: Assignment, zone: str) -> bool:
        max_load, collectors = self._settings.max_load, self._collectors[zone]
        if max_load is None or assignment.weight > max_load:
            return True
        has_room = self._loads[zone] + self._cost(assignment) <= max_load * len(collectors)
        return has_room and any(c.load + assignment.weight <= max_load for c in collectors)

    def _has_home(self, assignment: Assignment) -> bool:
        return bool(assignment.home.zone) and assignment.home.zone in self._fair

    def _level(self, zone: str, with_target: Assignment | None = None) -> float:
        more = self._cost(with_target) if with_target else 0
        return (self._loads[zone] + more) / self._fair[zone]

    def _zone(self, assignment: Assignment) -> str:
        return self.decided.get(assignment, assignment.pool_key.zone)

    def _cost(self, assignment: Assignment) -> float:
        return self._costs.get(assignment, assignment.weight)

    def _add(self, assignment: Assignment, zone: str) -> None:
        self._loads[zone] += self._cost(assignment)
        self.decided[assignment] = zone

    def _move(self, assignment: Assignment, zone: str) -> None:
        self._loads[self._zone(assignment)] -= self._cost(assignment)
        self._add(assignment, zone)
