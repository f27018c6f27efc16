"""The one definition of a fair share, for rebalancing, the imbalance metric and the pages."""

from collections.abc import Collection


class FairShare:
    """Load spread over collectors in proportion to their capacities, leaving out the giants.

    A giant is a target that fills a fair share on its own, so it gets a collector to itself.
    Setting one aside lowers the others' share, which can make the next heaviest a giant too.
    """

    def __init__(self, load: int, capacities: Collection[float]) -> None:
        self._load, self._capacity, self._collectors = load, sum(capacities), len(capacities)

    def of(self, capacity: float = 1.0) -> float:
        """The share of a collector with this capacity."""
        return capacity * self._load / self._capacity if self._collectors else 0.0

    def is_giant(self, weight: int, capacity: float) -> bool:
        """On a collector with this capacity. The last one is always left for the other targets."""
        return self._collectors > 1 and weight >= self.of(capacity)

    def set_aside(self, weight: int, capacity: float) -> None:
        """Leaves out one target, and the collector that it has to itself."""
        self._load -= weight
        self._capacity -= capacity
        self._collectors -= 1


def stands_out(weight: int, load: float, targets: int) -> bool:
    """Whether it is over twice the mean of the others, out of this load and so many targets.

    Among a few equal targets each fills a share, but none is a danger to the rest.
    """
    return weight * (targets - 1) > 2 * (load - weight)
