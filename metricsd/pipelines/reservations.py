"""Recent placements, which the metrics do not show yet."""

from collections import Counter, OrderedDict
from collections.abc import Mapping

from metricsd import limits


class Reservations:
    """At most one reserved host for each id. It belongs to the event loop."""

    def __init__(self) -> None:
        self._by_id: OrderedDict[str, tuple[str, float]] = OrderedDict()  # oldest first
        self._per_host: Counter[str] = Counter()

    def made_after(self, cutoff: float, besides: str = "") -> Mapping[str, int]:
        """How many each host has, not counting the id `besides`. Older ones are forgotten."""
        while self._by_id:
            reserve_id, (_, made_at) = next(iter(self._by_id.items()))
            if made_at > cutoff:
                break
            self._release(reserve_id)
        if besides in self._by_id:
            return self._per_host - Counter([self._by_id[besides][0]])
        return self._per_host

    def reserve(self, reserve_id: str, host: str, now: float) -> None:
        self._release(reserve_id)
        # At the limit, drop the oldest reservation. Refusing the new one would fail a placement.
        if len(self._by_id) >= limits.RESERVATIONS_PER_PIPELINE:
            self._release(next(iter(self._by_id)))
        self._by_id[reserve_id] = host, now
        self._per_host[host] += 1

    def _release(self, reserve_id: str) -> None:
        if reserve_id in self._by_id:
            host, _ = self._by_id.pop(reserve_id)
            self._per_host[host] -= 1
            if not self._per_host[host]:
                del self._per_host[host]
