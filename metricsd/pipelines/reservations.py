"""Recent placements, which the metrics do not show yet."""

import math
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from metricsd import limits

# Sorting costs more than it is worth for a reservation that would expire only this much too late.
_DISORDER_SECONDS = 1.0


class Reservation(NamedTuple):
    id: str
    host: str
    made_at: float
    size: float


_NONE = Reservation("", "", -math.inf, 0.0)


class Reservations:
    """At most one reserved host for each id. It belongs to the event loop."""

    def __init__(self) -> None:
        self._by_id: OrderedDict[str, Reservation] = OrderedDict()  # oldest first
        self._counts: dict[str, int] = {}
        self._sizes: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._by_id)

    def __iter__(self) -> Iterator[Reservation]:
        return iter(self._by_id.values())

    def made_after(self, cutoff: float, besides: str = "") -> Mapping[str, float]:
        """Each host's total size, not counting the id `besides`. Older ones are forgotten."""
        while self._by_id:
            reserve_id, oldest = next(iter(self._by_id.items()))
            if oldest.made_at > cutoff:
                break
            self._release(reserve_id)
        if own := self._by_id.get(besides):
            return self._sizes | {own.host: self._sizes[own.host] - own.size}
        return self._sizes

    def adopt(self, reservations: Iterable[Reservation]) -> None:
        """Takes another replica's, in any order. Each replaces only an older one of its id."""
        in_order = True
        for each in reservations:
            if each.made_at > self._by_id.get(each.id, _NONE).made_at:
                newest = next(reversed(self._by_id.values()), _NONE)
                in_order &= each.made_at > newest.made_at - _DISORDER_SECONDS
                self.reserve(each)
        if not in_order:
            by_time = sorted(self, key=lambda each: each.made_at)
            self._by_id = OrderedDict((each.id, each) for each in by_time)

    def reserve(self, reservation: Reservation) -> None:
        reserve_id, host, _, size = reservation
        self._release(reserve_id)
        # At the limit, drop the oldest reservation. Refusing the new one would fail a placement.
        if len(self._by_id) >= limits.RESERVATIONS_PER_PIPELINE:
            self._release(next(iter(self._by_id)))
        self._by_id[reserve_id] = reservation
        self._counts[host] = self._counts.get(host, 0) + 1
        self._sizes[host] = self._sizes.get(host, 0.0) + size

    def _release(self, reserve_id: str) -> None:
        if reserve_id in self._by_id:
            _, host, _, size = self._by_id.pop(reserve_id)
            self._counts[host] -= 1
            self._sizes[host] -= size
            if not self._counts[host]:  # Rounding may keep the size from reaching 0.
                del self._counts[host], self._sizes[host]
