"""What each collector's load is made of, and what to compare it with."""

import bisect
import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment, Collector
from allocator.placement.summary import loads_by_count
from steelyard.v1 import allocator_pb2 as pb

HEAVIEST_JOBS = 5


def by_collector(allocation: Allocation) -> dict[str, pb.LoadBreakdown]:
    collectors, counted = allocation.table.collectors, loads_by_count(allocation.table)
    breakdowns, sharing = {}, {}
    for name, collector in collectors.items():
        by_job = {
            job: [s.weight for s in assignments.values()]
            for job, assignments in collector.owned.items()
        }
        breakdowns[name] = pb.LoadBreakdown(
            heaviest_jobs=_heaviest_jobs(by_job), load_by_count=counted.get(name, 0)
        )
        if collector.in_service and not collector.quarantine:
            sharing[collector] = list(chain.from_iterable(by_job.values()))

    dedicated = [
        assignment
        for assignment in allocation.exclusive
        if assignment.dedicated and assignment.owner in sharing
    ]
    share, giant = _fair_share(list(sharing), dedicated, chain.from_iterable(sharing.values()))
    homes = {assignment.owner for assignment in dedicated}
    for collector, weights in sharing.items():
        breakdown = breakdowns[collector.name]
        breakdown.fair_share = round(share * collector.capacity)
        breakdown.holds_giant = collector in homes or max(weights, default=0) >= giant
    return breakdowns


def _fair_share(
    collectors: Sequence[Collector], dedicated: Sequence[Assignment], weights: Iterable[int]
) -> tuple[float, float]:
    """The load per unit of capacity once each giant has a collector to itself, and the least
    weight that makes a giant."""
    capacities = sorted(collector.capacity for collector in collectors)
    load, capacity = sum(collector.load for collector in collectors), sum(capacities)
    housed = sorted(dedicated, key=lambda assignment: -assignment.weight)[: len(collectors) - 1]
    for assignment in housed:  # these stay where they are, and any other giant takes the largest
        home = bisect.bisect_left(capacities, assignment.owner.capacity if assignment.owner else 0)
        load -= assignment.weight
        capacity -= capacities.pop(min(home, len(capacities) - 1))

    heavy = Counter(heapq.nlargest(len(collectors), weights)) - Counter(s.weight for s in housed)
    giant = math.inf
    for weight in heavy.elements():
        if len(capacities) == 1 or weight <= max(capacities[-1] * load / capacity, 1):
            break
        giant, load, capacity = weight, load - weight, capacity - capacities.pop()
    return load / capacity if collectors else 0.0, giant


def _heaviest_jobs(weights: dict[str, list[int]]) -> list[pb.LoadBreakdown.JobLoad]:
    heaviest = sorted([(-sum(each), job) for job, each in weights.items()])[:HEAVIEST_JOBS]
    return [
        pb.LoadBreakdown.JobLoad(job=job, load=-load, targets=len(weights[job]))
        for load, job in heaviest
    ]
