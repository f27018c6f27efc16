"""Counts the measured targets by size, so that their medians need no pass over the fleet."""

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import accumulate
from statistics import median_low

from allocator.placement.model import Assignment


class Sizes:
    """It must be told of each change to a target's measurement, job or workload."""

    def __init__(self) -> None:
        self._by_job: defaultdict[str, defaultdict[int, int]] = defaultdict(
            lambda: defaultdict(int)
        )
        self._workloads: defaultdict[tuple[str, str], set[Assignment]] = defaultdict(set)

    def add(self, assignment: Assignment) -> None:
        if assignment.measured:
            self._by_job[assignment.target.job][assignment.measured] += 1
            self._workloads[assignment.target.job, assignment.target.workload].add(assignment)

    def discard(self, assignment: Assignment) -> None:
        workload_key = assignment.target.job, assignment.target.workload
        if assignment in self._workloads.get(workload_key, ()):
            self._by_job[assignment.target.job][assignment.measured] -= 1
            self._workloads[workload_key].remove(assignment)
            if not self._workloads[workload_key]:
                del self._workloads[workload_key]

    def note_resize(self, assignment: Assignment, before: int) -> None:
        """Call it when `measured` has changed, on a target that has been added."""
        if before:
            counts = self._by_job[assignment.target.job]
            counts[before] -= 1
            counts[assignment.measured] += 1
        else:
            self.add(assignment)

    def medians(self) -> tuple[int | None, dict[str, int]]:
        """The median of all targets, and that of each job."""
        everything: Counter[int] = Counter()
        for job, counts in list(self._by_job.items()):
            for size in [size for size, count in counts.items() if not count]:
                del counts[size]
            if not counts:
                del self._by_job[job]
            everything.update(counts)
        by_job = {job: _median(counts) for job, counts in self._by_job.items()}
        return _median(everything) if everything else None, by_job

    def workload_median(self, job: str, workload: str) -> int | None:
        assignments = self._workloads.get((job, workload))
        return median_low(a.measured for a in assignments) if assignments else None


def _median(counts: dict[int, int]) -> int:
    sizes = sorted(counts)
    at_most = list(accumulate(map(counts.__getitem__, sizes)))
    return sizes[bisect_left(at_most, at_most[-1] / 2)]
