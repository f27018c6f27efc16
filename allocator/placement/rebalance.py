"""Plans one round of rebalancing: the least load to move for an even fleet.

1. Targets too large for a fair share each get a collector, and the share is taken over the rest.
2. Nothing happens until some collector is more than the tolerance away from its share.
3. Then targets move, heaviest first, until all are within a much narrower band. The gap between
   tolerance and band is what keeps noise from causing moves.
"""

import bisect
import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import msgspec

from allocator.config.settings import Rebalance
from allocator.placement.fair_share import FairShare

BAND = 0.02
_HOSTS_TRIED = 3
_weight = attrgetter("weight")


class Item(msgspec.Struct, frozen=True, order=True, gc=False):
    """A target. Not a tuple, because 100,000 new tuples would start a full garbage collection."""

    weight: int
    id: int


@dataclass(eq=False)
class Bin:
    """A collector as the planner sees it. Planning changes it."""

    name: str
    capacity: float
    items: list[Item]  # free to move
    pinned: list[Item] = field(default_factory=list)
    accepts: bool = True  # whether it may be given targets

    def __post_init__(self) -> None:
        self.items.sort()
        self.load = sum(item.weight for item in (*self.items, *self.pinned))
        self.fair = self.low = self.high = 0.0  # its fair share, and the band around that

    @property
    def level(self) -> float:
        return self.load / self.capacity

    def count_up_to(self, weight: float) -> int:
        return bisect.bisect_right(self.items, weight, key=_weight)

    def load_up_to(self, weight: float) -> int:
        return sum(item.weight for item in self.items[: self.count_up_to(weight)])

    def offer(self, room: float = math.inf) -> Item | None:
        """What it would shed to a receiver with this room. More room never makes that lighter."""
        limit = min(self.load - self.low, room)
        return self.pick(self.load - self.high, self.load - self.fair, limit)

    def pick(self, need: float, enough: float, limit: float) -> Item | None:
        """The lightest item that meets `need`, if it is not over `enough`; else the heaviest
        that falls short; else the lightest that is not over `limit`."""
        short = bisect.bisect_left(self.items, need, key=_weight)
        if short < self.count_up_to(min(enough, limit)):
            return self.items[short]
        if fitting := self.count_up_to(limit):
            return self.items[max(min(short, fitting) - 1, 0)]
        return None


@dataclass
class Plan:
    balancing: dict[int, str] = field(default_factory=dict)  # target id to collector
    making_room: dict[int, str] = field(default_factory=dict)
    giants: dict[int, str] = field(default_factory=dict)  # those that need another collector
    unfinished: bool = False  # the budget ran out; go on next round, even inside the tolerance


def plan(
    bins: Sequence[Bin], policy: Rebalance, max_load: int | None = None, *, resume: bool = False
) -> Plan:
    total = sum(b.load for b in bins)
    giants, share = _isolate_giants(bins)
    rest = [b for b in bins if b not in giants]
    planner = _Planner(rest, share.of(), policy.tolerance, max_load or math.inf)
    giant_shares = any(
        giant not in (*exclusive.items, *exclusive.pinned)
        or exclusive.load > max(giant.weight, (1 + policy.tolerance) * share.of(exclusive.capacity))
        for exclusive, giant in giants.items()
    )

    def unevenness() -> float:
        others = (
            exclusive.load / max(g.weight, share.of(exclusive.capacity)) - 1
            for exclusive, g in giants.items()
        )
        return sum(map(abs, planner.deviations().values())) + sum(max(c, 0) for c in others)

    if not planner.receivers or not (giant_shares or resume or planner.deviations()):
        return Plan()
    before = unevenness()
    planner.clear_for_giants(giants, bins)
    free = len(planner.moves)
    step_ends = planner.level_out()

    # Large targets can make evenness impossible. Drop a plan that gains little, or that only
    # passes the overload to another collector: noise in the weights would repeat it for ever.
    filled = {move.destination for move in planner.moves}
    overload = sum(1 + d for b, d in planner.deviations().items() if d > 0 and b in filled)
    least_gain = policy.tolerance * (2 * overload + (0 if giant_shares else 0.5))
    if not resume and before - unevenness() <= least_gain:
        return Plan()

    end = _affordable(planner.moves, free, step_ends, policy.max_moved * total)
    result = Plan(unfinished=end < len(planner.moves))
    kinds = {move.item.id: result.making_room for move in planner.moves[:free]}
    kinds |= {giant.id: result.giants for giant in giants.values()}
    for target_id, destination in _net(planner.moves[:end]).items():
        kinds.get(target_id, result.balancing)[target_id] = destination
    return result


def _isolate_giants(bins: Sequence[Bin]) -> tuple[dict[Bin, Item], FairShare]:
    """Picks a collector for each giant, and returns those with the others' fair share."""
    free = list(bins)
    share = FairShare(sum(b.load for b in bins), [b.capacity for b in bins])
    giants: dict[Bin, Item] = {}
    heavy = [(item, b) for b in bins for item in (*b.items[-len(bins) :], *b.pinned)]
    for item, owner in sorted(heavy, key=lambda pair: pair[0], reverse=True):
        biggest = max(b.capacity for b in free)
        if not share.is_giant(item.weight, biggest):
            break
        if owner in free and owner.capacity == biggest:
            exclusive = owner
        else:
            options = [b for b in free if b.accepts and b.capacity == biggest]
            if not options or item in owner.pinned:
                break
            exclusive = min(options, key=lambda b: (b.load, b.name))
        giants[exclusive] = item
        free.remove(exclusive)
        share.set_aside(item.weight, biggest)
    return giants, share


class _Move(NamedTuple):
    item: Item
    source: Bin
    destination: Bin


class _Ranking:
    """Bins in the order of a key, leaving out those whose key is None.

    Sorting them all again after each move would take seconds in a large fleet.
    """

    def __init__(self, bins: Sequence[Bin], key: Callable[[Bin], Any]) -> None:
        self._key = key
        self._rows = {b: row for b in bins if (row := self._row(b))}
        self._in_order = sorted(self._rows.values())

    def __iter__(self) -> Iterator[Bin]:
        """Do not go on iterating after an `update`."""
        return map(itemgetter(2), self._in_order)

    def update(self, b: Bin) -> None:
        if old := self._rows.pop(b, None):
            del self._in_order[bisect.bisect_left(self._in_order, old)]
        if new := self._row(b):
            self._rows[b] = new
            bisect.insort(self._in_order, new)

    def _row(self, b: Bin) -> tuple[Any, str, Bin] | None:
        key = self._key(b)
        return None if key is None else (key, b.name, b)


class _Planner:
    """Tries moves on the bins. Every step lowers the sum of `_penalty`, so planning always ends."""

    def __init__(self, bins: list[Bin], share: float, tolerance: float, max_load: float) -> None:
        self.bins = bins
        self.receivers = [b for b in bins if b.accepts]
        self.moves: list[_Move] = []
        self._share, self._tolerance, self._max_load = share, tolerance, max_load
        band = min(BAND, tolerance / 2)
        for b in bins:
            b.fair = share * b.capacity
            b.high = min(b.fair + band * b.fair, max_load)
            b.low = min(b.fair - band * b.fair, b.high) if b.accepts else 0
        self._members = set(bins)
        self._emptiest_first = _Ranking(bins, lambda b: b.load - b.fair if b.accepts else None)
        self._able_to_spare = _Ranking(bins, lambda b: -b.level if b.offer() else None)
        self._overloaded = _Ranking(bins, lambda b: -b.level if b.load > b.high else None)
        self._best_offer_first = _Ranking(bins, _by_offer)
        self._stuck: set[Bin] = set()  # donors with which `_displace` has failed

    def deviations(self) -> dict[Bin, float]:
        """How far each collector that is outside the tolerance is from its share, relatively."""
        off = {b: b.load / b.fair - 1 if b.fair else min(b.load, 1) for b in self.bins}
        limit = self._tolerance
        return {b: d for b, d in off.items() if d > limit or (d < -limit and b.accepts)}

    def clear_for_giants(self, giants: dict[Bin, Item], all_bins: Sequence[Bin]) -> None:
        owners = {item: b for b in all_bins for item in b.items[-len(giants) :]} if giants else {}
        for exclusive, giant in giants.items():
            if (owner := owners.get(giant, exclusive)) is not exclusive:
                self._move(giant, owner, exclusive)
        others = [
            (item, exclusive)
            for exclusive in giants
            for item in exclusive.items
            if item != giants[exclusive]
        ]
        for item, exclusive in sorted(others, key=lambda pair: pair[0], reverse=True):
            receiver = self._emptiest()
            if receiver.load + item.weight <= self._max_load:
                self._move(item, exclusive, receiver)

    def level_out(self) -> list[int]:
        """Returns the number of moves after each step: the places where a plan may be cut."""
        ends = []
        # Where the large targets alone are too much, moving small ones would not help.
        for donor in list(self._overloaded):
            while self._has_too_many_large(donor) and self._displace(donor):
                ends.append(len(self.moves))
        while self._shed(self._best_offer_first) or self._fill() or self._force():
            ends.append(len(self.moves))
        return ends

    def _shed(self, donors: Iterable[Bin]) -> bool:
        """Move the heaviest target that takes neither side out of the band.

        `donors` are in the order of their offers, heaviest first.
        """
        receiver = self._emptiest()
        room = receiver.high - receiver.load
        best: tuple[Item, Bin] | None = None
        for donor in donors:
            item = donor.offer(room) if donor is not receiver else None
            if item and not (best and item < best[0]):
                best = item, donor
            if best and not best[0] < (donor.offer() or best[0]):
                break  # no later donor can offer more
        if best:
            self._move(*best, receiver)
        return best is not None

    def _fill(self) -> bool:
        """Move a target to the emptiest collector, if that is below its band."""
        receiver = self._emptiest()
        if receiver.load >= receiver.low:
            return False
        need, enough = receiver.low - receiver.load, receiver.fair - receiver.load
        for donor in self._able_to_spare:
            if item := donor.pick(need, enough, _slack(donor, receiver)):
                self._move(item, donor, receiver)
                return True
        return False

    def _force(self) -> bool:
        """The last resort, when no single move keeps both sides within their bands."""
        donors = list(self._overloaded)
        if not donors and any(b.load < b.low for b in self.receivers):
            donors = heapq.nsmallest(_HOSTS_TRIED, self.bins, key=lambda b: (-b.level, b.name))
        # Those that have failed will most likely fail again, so they are tried last.
        for donor in sorted(donors, key=self._stuck.__contains__):
            if self._displace(donor):
                return True
            self._stuck.add(donor)
        return False

    def _has_too_many_large(self, donor: Bin) -> bool:
        return donor.load - donor.load_up_to(_slack(donor, self._emptiest())) > donor.high

    def _displace(self, donor: Bin) -> bool:
        """Move a target that fits nowhere, and let its new host pass on lighter ones."""
        fitting = donor.count_up_to(_slack(donor, self._emptiest()))
        if fitting == len(donor.items):
            return False
        large = donor.items[fitting]
        hosts = (b for b in self._emptiest_first if b is not donor)
        emptiest = list(itertools.islice(hosts, 1))
        able = (
            b
            for b in itertools.chain(emptiest, hosts)
            if b.load - b.load_up_to(large.weight - 1) + large.weight <= b.high
        )
        margin = min(large.weight / donor.capacity / 2, self._tolerance * self._share)
        goal = max(donor.level - margin, donor.high / donor.capacity)

        start = len(self.moves)
        for host in dict.fromkeys([*itertools.islice(able, _HOSTS_TRIED), *emptiest]):
            self._move(large, donor, host)
            while host.load > host.high and self._shed([host]):
                pass
            if host.level <= goal and host.load <= self._max_load and self._has_gained(start):
                return True
            self._undo(start)
        return False

    def _has_gained(self, start: int) -> bool:
        """Whether the moves since `start` have lowered the penalty of the bins that they touch."""
        before: dict[Bin, int] = {}
        for item, source, destination in self.moves[start:]:
            before[source] = before.get(source, source.load) + item.weight
            before[destination] = before.get(destination, destination.load) - item.weight
        was = math.fsum(_penalty(b, load) for b, load in before.items())
        return math.fsum(_penalty(b, b.load) for b in before) < was

    def _emptiest(self) -> Bin:
        return next(iter(self._emptiest_first))

    def _move(self, item: Item, source: Bin, destination: Bin) -> None:
        self._transfer(item, source, destination)
        self.moves.append(_Move(item, source, destination))

    def _undo(self, length: int) -> None:
        while len(self.moves) > length:
            item, source, destination = self.moves.pop()
            self._transfer(item, destination, source)

    def _transfer(self, item: Item, source: Bin, destination: Bin) -> None:
        del source.items[bisect.bisect_left(source.items, item)]
        bisect.insort(destination.items, item)
        source.load -= item.weight
        destination.load += item.weight
        for b in self._members & {source, destination}:
            self._emptiest_first.update(b)
            self._able_to_spare.update(b)
            self._overloaded.update(b)
            self._best_offer_first.update(b)


def _by_offer(b: Bin) -> tuple[int, int] | None:
    offer = b.offer() if b.load > b.high else None
    return (-offer.weight, -offer.id) if offer else None


def _penalty(b: Bin, load: int) -> float:
    return max(load - b.high, b.low - load, 0) ** 2 / b.capacity


def _slack(donor: Bin, receiver: Bin) -> float:
    """The most that can pass without taking either across the far edge of its band."""
    return 0 if donor is receiver else min(donor.load - donor.low, receiver.high - receiver.load)


def _affordable(moves: list[_Move], free: int, step_ends: list[int], budget: float) -> int:
    """How many of the moves fit the budget: whole steps, and always the first."""
    paid = {move.item for move in moves[:free]}
    end = free
    for step_end in step_ends:
        items = {move.item for move in moves[end:step_end]} - paid
        budget -= sum(item.weight for item in items)
        if budget < 0 and end > free:
            break
        paid |= items
        end = step_end
    return end


def _net(moves: list[_Move]) -> dict[int, str]:
    """Where each target ends up, leaving out those that end where they began."""
    origins = {move.item.id: move.source for move in reversed(moves)}
    ends = {move.item.id: move.destination for move in moves}
    return {item_id: end.name for item_id, end in ends.items() if end is not origins[item_id]}
