"""Which targets are sampled, in what order, and how often."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from allocator.placement.allocation import Allocation
from allocator.placement.model import SizeSource
from allocator.placement.weights import has_fresh_source
from allocator.targets.target import Target

SCRAPES_PER_REFRESH = 100
_HIGHER_SOURCES = SizeSource.LOAD_PIPELINE, SizeSource.REPORTS


@dataclass
class Survey:
    """What sampling needs to know of the allocation. It may be a few seconds old."""

    sizes: dict[int, int] = field(default_factory=dict)  # of every target; 0 if not measured
    workloads: set[tuple[str, str]] = field(default_factory=set)  # with a measured target
    typical: int = 1  # what a target that nothing is known of weighs
    refreshes_per_second: float = 0.0
    due: list[Target] = field(default_factory=list)  # the most overdue last

    def is_blind(self, target: Target) -> bool:
        """Whether it has neither a size of its own nor a sibling to go by."""
        return not self.sizes.get(target.id) and (target.job, target.workload) not in self.workloads

    def assumed_size(self, target: Target) -> int:
        return self.sizes.get(target.id) or self.typical

    def note_size(self, target: Target, size: int) -> None:
        self.sizes[target.id] = size
        if size and target.workload:
            self.workloads.add((target.job, target.workload))


def survey(
    allocation: Allocation, tried: Mapping[str, Mapping[int, float]], now: float, most_due: int
) -> Survey:
    """`tried` has, for each job that may be sampled, when its targets were last fetched."""
    found, due = Survey(typical=allocation.weight_unit), []
    for assignment in allocation.table.assignments.values():
        target = assignment.target
        found.note_size(target, assignment.measured)
        if not (assignment.discovered and target.job in tried):
            continue
        if assignment.owner:
            found.refreshes_per_second += 1 / (target.interval * SCRAPES_PER_REFRESH)
        last = max(tried[target.job].get(target.id, 0.0), assignment.measured_at)
        if is_due(target, last, now) and not (
            assignment.size_source in _HIGHER_SOURCES
            and has_fresh_source(assignment, allocation, now)
        ):
            due.append((last, assignment.measured > 0, target.id, target))
    found.due = [each[-1] for each in reversed(heapq.nsmallest(most_due, due))]
    return found


def is_due(target: Target, last_tried: float, now: float) -> bool:
    return now - last_tried >= target.interval * SCRAPES_PER_REFRESH


def spread(targets: Iterable[Target]) -> list[tuple[int, Target]]:
    """One job's targets, each with its round: one of every workload comes before any second."""
    seen: Counter[str] = Counter()
    rounds = []
    for target in targets:
        rounds.append((seen[target.workload], target))
        if target.workload:
            seen[target.workload] += 1
    return sorted(rounds, key=lambda each: each[0])


def refill(allowance: float, per_second: float, seconds: float, burst: int) -> float:
    """How many refreshes may start. What goes unused is saved only up to `burst`."""
    return min(allowance + per_second * seconds, burst)
