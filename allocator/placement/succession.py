"""Pairs new targets with those that they replace, since every rollout changes addresses."""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from allocator.placement.model import Slot
from allocator.targets import Target

REMEMBER_SECONDS = 900.0
HOLD_PLACE_SECONDS = 120.0

_Family = tuple[str, str]  # job, workload


@dataclass(frozen=True, slots=True)
class Predecessor:
    owner: str | None
    weight: int
    size: int  # as measured or inherited; 0 if unknown
    left_at: float


class Succession:
    def __init__(self) -> None:
        self._by_age: OrderedDict[tuple[_Family, str], Predecessor] = OrderedDict()
        self._seats: dict[_Family, dict[str, None]] = {}

    def depart(self, slot: Slot, now: float) -> None:
        family, seat = _family(slot.target), slot.target.seat
        owner = slot.owner.name if slot.owner else None
        size = slot.measured or slot.inherited
        self._by_age[family, seat] = Predecessor(owner, slot.weight, size, now)
        self._by_age.move_to_end((family, seat))
        self._seats.setdefault(family, {})[seat] = None

    def claim(self, arrivals: Sequence[Target]) -> dict[int, Predecessor]:
        """Each arrival's predecessor: the one from its own seat, else any of its workload."""
        found = {
            target.id: self._take(_family(target), target.seat)
            for target in arrivals
            if (_family(target), target.seat) in self._by_age
        }
        for target in arrivals:
            if target.id not in found and (seats := self._seats.get(_family(target))):
                found[target.id] = self._take(_family(target), next(iter(seats)))
        return found

    def forget_old(self, now: float) -> None:
        while self._by_age:
            key, oldest = next(iter(self._by_age.items()))
            if now - oldest.left_at < REMEMBER_SECONDS:
                return
            self._take(*key)

    def awaited_load(self, now: float) -> Counter[str | None]:
        """Per collector, the load that left so recently that it is probably coming back."""
        awaited: Counter[str | None] = Counter()
        for predecessor in reversed(self._by_age.values()):
            if now - predecessor.left_at >= HOLD_PLACE_SECONDS:
                break
            awaited[predecessor.owner] += predecessor.weight
        return awaited

    def _take(self, family: _Family, seat: str) -> Predecessor:
        del self._seats[family][seat]
        if not self._seats[family]:
            del self._seats[family]
        return self._by_age.pop((family, seat))


def _family(target: Target) -> _Family:
    return target.job, target.workload
