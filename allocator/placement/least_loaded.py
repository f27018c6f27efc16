"""Picks the collector with the least load for a target."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator

from allocator.placement.model import Assignment, Collector


class LeastLoaded:
    """The lowest load for its capacity. Ties go to the largest, then to the one with the fewest
    of the target's job, then to the lowest name.

    While one of these is in use, its collectors' loads may grow but not shrink.
    """

    def __init__(self, collectors: Iterable[Collector], max_load: int | None) -> None:
        self.collectors = {collector.name: collector for collector in collectors}
        self._max_load = max_load or math.inf
        self._job = ""  # the job whose target counts are in the heap
        self._heap = sorted(map(self._rank, self.collectors.values()))

    def choose(self, assignment: Assignment) -> Collector | None:
        """None if it fits nowhere. A collector that has failed it gets it only as a last resort."""
        if not self._heap:
            return None
        if assignment.avoided:
            allowed = self.choose_where(assignment, lambda c: not assignment.avoids(c))
            if allowed or assignment.owner:
                return allowed
        best = self._refresh_top()
        # Job counts only break ties, so the heap is rebuilt for another job only on a tie.
        if assignment.target.job != self._job and any(e[0] == best.level for e in self._heap[1:3]):
            self._job = assignment.target.job
            self._heap = sorted(map(self._rank, self.collectors.values()))
            best = self._refresh_top()
        if self.fits(assignment, best):
            return best
        return self.choose_where(assignment, lambda _: True)

    def choose_where(
        self, assignment: Assignment, is_allowed: Callable[[Collector], bool]
    ) -> Collector | None:
        """It looks at every collector, so it is slower than `choose`."""
        able = (c for c in self.collectors.values() if self.fits(assignment, c) and is_allowed(c))
        return min(able, key=lambda collector: (collector.level, collector.name), default=None)

    def choose_each(
        self, assignments: Iterable[Assignment]
    ) -> Iterator[tuple[Assignment, Collector]]:
        """A faster `choose` for each that fits somewhere. Assign each before taking the next."""
        top = None  # the collector at the top of the heap, if its entry there is up to date
        is_unbounded = self._max_load == math.inf
        for assignment in assignments:
            job = assignment.target.job
            is_plain = job == self._job and not assignment.avoided
            if not (top and is_plain and (is_unbounded or self.fits(assignment, top))):
                if chosen := self.choose(assignment):
                    yield assignment, chosen
                top = chosen and self._refresh_top()
                continue
            yield assignment, top
            rank = top.load / top.capacity, -top.capacity, len(top.owned[job]), top.name
            heapq.heapreplace(self._heap, rank)
            level, _, _, name = self._heap[0]
            top = self.collectors[name]
            if top.load / top.capacity != level:
                top = self._refresh_top()

    def fits(self, assignment: Assignment, collector: Collector) -> bool:
        has_it = assignment.handoff is not None and assignment.handoff.previous is collector
        return collector.scraped_load + (0 if has_it else assignment.weight) <= self._max_load

    def most_room(self) -> float:
        return max((self._max_load - c.scraped_load for c in self.collectors.values()), default=0)

    def _rank(self, collector: Collector) -> tuple[float, float, int, str]:
        of_job = len(collector.owned.get(self._job, ()))
        return collector.level, -collector.capacity, of_job, collector.name

    def _refresh_top(self) -> Collector:
        while True:
            level, _, _, name = self._heap[0]
            collector = self.collectors[name]
            if collector.level == level:
                return collector
            heapq.heapreplace(self._heap, self._rank(collector))
