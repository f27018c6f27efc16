"""Chooses the zone in which each of a pool's targets is placed: its own, unless that is full.

It looks only at each zone's total. The strategy then shares a zone's targets among its collectors.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter

from allocator.config.settings import Settings
from allocator.placement.fair_share import FairShare, stands_out
from allocator.placement.model import Assignment, Collector, Reason, heaviest_first

# A zone that spills is brought this far under the tolerance, so that noise moves nothing more.
MARGIN = 0.06
_weight = attrgetter("weight")


class ZoneBalancer:
    def __init__(self) -> None:
        # By zone: how far a collector may be above the zone's mean, and still be in tolerance.
        self.headroom: dict[str, float] = {}
        self.giants: Collection[Assignment] = ()  # and the others that get a collector each
        self._large: Sequence[Assignment] = ()  # as of the last round

    def decide(
        self,
        settings: Settings,
        collectors: Sequence[Collector],
        unsettled: Sequence[Assignment],
        everyone: Iterable[Assignment] | None,
        *,
        count: int,
        may_move: bool,
    ) -> dict[Assignment, str]:
        """`unsettled` have no owner, or one in another zone. A round also gives `everyone`.

        `count` is how many targets the pool has.
        """
        self.giants = ()
        available = _available(collectors)
        if not available:
            return {}
        zones = {collector.pool_key.zone for collector in available}
        targets = sorted((a for a in everyone or () if a.discovered), key=heaviest_first)
        if everyone is not None:
            self._large = [*targets[: len(collectors)], *(a for a in targets if a.dedicated)]
        large = {a for a in self._large if a.is_listed and not (a.owner and a.owner.quarantine)}
        large.update(heapq.nlargest(len(collectors), unsettled, key=_weight))
        loads = _Loads(settings, collectors, available, unsettled)
        self.giants = loads.set_aside(large, count)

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
            loads.bring_giants_home()
            movable = [each for each in movable if each not in self.giants]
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
    """Each zone's load. A giant adds none, but takes one of the zone's collectors."""

    def __init__(
        self,
        settings: Settings,
        collectors: Sequence[Collector],
        available: Sequence[Collector],
        unsettled: Sequence[Assignment],
    ) -> None:
        self.decided: dict[Assignment, str] = {}
        self._settings = settings
        self._collectors: dict[str, list[Collector]] = defaultdict(list)
        for collector in sorted(available, key=attrgetter("pool_key")):
            self._collectors[collector.pool_key.zone].append(collector)

        self._loads: dict[str, float] = defaultdict(float)
        for collector in collectors:
            self._loads[collector.pool_key.zone] += 0 if collector.quarantine else collector.load
        for each in unsettled:
            self._loads[each.pool_key.zone] += each.weight
            if each.owner and each.owner.pool_key.pool == each.home.pool:
                self._loads[each.owner.pool_key.zone] -= each.weight
            if each.suspect:  # it has a collector that is not among these
                self._loads[each.pool_key.zone] -= each.weight
        self._alone: dict[Assignment, float] = {}  # each with the capacity that it takes
        self._free: dict[str, float] = {}  # by zone, the capacity that is left for the others
        self._giants: Counter[str] = Counter()  # by zone
        self._unit = 1.0  # the fair share of one unit of capacity
        tolerance = settings.zones.tolerance
        self._limit, self._settled = 1 + tolerance, 1 + max(tolerance - MARGIN, tolerance / 2)

    def set_aside(self, large: Collection[Assignment], count: int) -> Collection[Assignment]:
        """Call it first. Returns those of `large` that get a collector each."""
        max_load, rest = self._settings.max_load or math.inf, sum(self._loads.values())
        capacities = sorted(c.capacity for found in self._collectors.values() for c in found)
        share, total = FairShare(round(rest), capacities), rest
        self._free = {z: sum(c.capacity for c in found) for z, found in self._collectors.items()}
        for each in sorted(large, key=lambda a: (not a.dedicated, heaviest_first(a))):
            is_giant = stands_out(each.weight, total, count) and share.is_giant(
                each.weight, capacities[-1]
            )
            wants_one = is_giant or each.dedicated or each.weight > max_load
            can_spare = len(capacities) > 1 and rest - each.weight <= max_load * (
                len(capacities) - 1
            )
            if wants_one and can_spare and not each.suspect:
                self._loads[each.pool_key.zone] -= each.weight
                self._alone[each], rest = capacities.pop(), rest - each.weight
                share.set_aside(each.weight, self._alone[each])
                self._count(each, each.pool_key.zone, 1)
        self._unit = max(share.of(), 1e-9)
        return self._alone

    def place(self, loose: Sequence[Assignment]) -> None:
        """Those that fit in their own zone go first. The rest fill the gaps."""
        for each in loose:
            self._count(each, self._zone(each), -1)
        abroad = []
        for each in loose:
            home = each.home.zone
            if self._has_home(each) and self._fits(each, home, self._limit):
                self._add(each, home)
            elif each in self._alone:
                self._add(each, self._best_for(each))
            else:
                abroad.append(each)
        for each in abroad:
            self._add(each, self._best_for(each))

    def bring_giants_home(self) -> None:
        """Each comes before its zone's other targets. A zone with too many passes some on."""
        for each in self._alone:
            zone, home = self._zone(each), each.home.zone
            if zone != home and self._has_home(each) and self._fits(each, home, math.inf):
                self._move(each, home)
            elif self._giants[zone] > len(self._collectors[zone]):
                self._move(each, self._best_for(each))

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
        for home in self._free:
            fair = self._fair(home)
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
        for zone in self._free:
            if self._level(zone) > self._limit:
                here = [each for each in targets if self._zone(each) == zone]
                here.sort(key=lambda each: bool(zone) and each.home.zone == zone)
                self._shed(zone, here, lambda: self._settled)

    def fill_gaps(self, zoneless: Sequence[Assignment]) -> None:
        """Evens out the zones with the targets that have none."""
        tolerance = self._settings.rebalance.tolerance

        def lowest() -> float:
            return min(map(self._level, self._free))

        for zone in sorted(self._free, key=self._level, reverse=True) if zoneless else ():
            if self._level(zone) > lowest() + tolerance:
                here = [each for each in zoneless if self._zone(each) == zone]
                self._shed(zone, here, lambda: max(lowest(), 1))

    def headroom(self) -> dict[str, float]:
        levels = {zone: self._level(zone) for zone in self._free}
        return {z: max(self._limit / level - 1, MARGIN) for z, level in levels.items() if level}

    def _shed(self, zone: str, targets: Iterable[Assignment], goal: Callable[[], float]) -> None:
        """Heaviest first, but never much more than the excess, nor only to overload another."""
        for each in targets:
            excess = self._loads[zone] - goal() * self._fair(zone)
            if excess <= 0:
                return
            other = min(self._free, key=lambda z: self._level(z, each))
            is_needed = self._cost(each) <= excess + MARGIN / 2 * self._fair(zone)
            helps = self._level(other, each) < self._level(zone)
            limit = (
                self._settled if self._fair(zone) else math.inf
            )  # giants have all its collectors
            if is_needed and helps and self._fits(each, other, limit):
                self._move(each, other)

    def _best_for(self, assignment: Assignment) -> str:
        """If none is any better, its own."""
        roomy = [zone for zone in self._free if self._fits(assignment, zone, math.inf)]
        home = assignment.home.zone
        return min(roomy or self._free, key=lambda z: (self._level(z, assignment), z != home))

    def _fits(self, assignment: Assignment, zone: str, level: float) -> bool:
        if assignment in self._alone:
            return self._giants[zone] < len(self._collectors[zone])
        is_light = self._level(zone, assignment) <= level
        return is_light and self._has_room_under_max_load(assignment, zone)

    def _has_room_under_max_load(self, assignment: Assignment, zone: str) -> bool:
        max_load, collectors = self._settings.max_load, self._collectors[zone]
        if max_load is None or assignment.weight > max_load:
            return True
        shared = len(collectors) - self._giants[zone]
        has_room = self._loads[zone] + self._cost(assignment) <= max_load * shared
        return has_room and any(c.load + assignment.weight <= max_load for c in collectors)

    def _has_home(self, assignment: Assignment) -> bool:
        return bool(assignment.home.zone) and assignment.home.zone in self._free

    def _fair(self, zone: str) -> float:
        return self._unit * max(self._free[zone], 0)

    def _level(self, zone: str, with_target: Assignment | None = None) -> float:
        """Its load over its fair share."""
        load, fair = self._loads[zone], self._fair(zone)
        if with_target:
            load += self._cost(with_target)
            fair -= self._unit * self._alone.get(with_target, 0)
        return load / fair if fair > 0 else math.inf if load > 0 else 1.0

    def _zone(self, assignment: Assignment) -> str:
        return self.decided.get(assignment, assignment.pool_key.zone)

    def _cost(self, assignment: Assignment) -> float:
        return 0 if assignment.suspect or assignment in self._alone else assignment.weight

    def _count(self, assignment: Assignment, zone: str, step: int) -> None:
        """Adds it to a zone's figures, or with -1 removes it."""
        self._loads[zone] += step * self._cost(assignment)
        if assignment in self._alone and zone in self._free:
            self._free[zone] -= step * self._alone[assignment]
            self._giants[zone] += step

    def _add(self, assignment: Assignment, zone: str) -> None:
        self._count(assignment, zone, 1)
        self.decided[assignment] = zone

    def _move(self, assignment: Assignment, zone: str) -> None:
        self._count(assignment, self._zone(assignment), -1)
        self._add(assignment, zone)
