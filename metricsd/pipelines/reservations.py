"""Recent placements, which the metrics do not show yet."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from metricsd import limits


class _Reservation(NamedTuple):
    host: str
    made_at: float
    size: float


class Reservations:
    """At most one reserved host for each id. It belongs to the event loop."""

    def __init__(self) -> None:
        self._by_id: OrderedDict[str, _Reservation] = OrderedDict()  # oldest first
        self._counts: dict[str, int] = {}
        self._sizes: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._by_id)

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

    def reserve(self, reserve_id: str, host: str, now: float, size: float = 1.0) -> None:
        self._release(reserve_id)
        # At the limit, drop the oldest reservation. Refusing the new one would fail a placement.
        if len(self._by_id) >= limits.RESERVATIONS_PER_PIPELINE:
            self._release(next(iter(self._by_id)))
        self._by_id[reserve_id] = _Reservation(host, now, size)
        self._counts[host] = self._counts.get(host, 0) + 1
        self._sizes[host] = self._sizes.get(host, 0.0) + size

    def _release(self, reserve_id: str) -> None:
        if reserve_id in self._by_id:
            host, _, size = self._by_id.pop(reserve_id)
            self._counts[host] -= 1
            self._sizes[host] -= size
            if not self._counts[host]:  # Rounding may keep the size from reaching 0.
                del self._counts[host], self._sizes[host]
