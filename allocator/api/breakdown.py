"""What each collector's load is made of, and what to compare it with."""

import bisect
import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from allocator.placement.allocation import Allocation
from allocator.placement.fair_share import FairShare
from allocator.placement.model import Assignment, Collector
from allocator.placement.summary import balanced_together, loads_by_count
from steelyard.v1 import allocator_pb2 as pb

HEAVIEST_JOBS = 5


def by_collector(allocation: Allocation) -> dict[str, pb.LoadBreakdown]:
    collectors, counted = allocation.table.collectors, loads_by_count(allocation.table)
    breakdowns, weights = {}, {}
    for name, collector in collectors.items():
        by_job = {job: [a.weight for a in each.values()] for job, each in collector.owned.items()}
        weights[collector] = list(chain.from_iterable(by_job.values()))
        for job, leaving in collector.leaving.items():  # these are part of its load too
            by_job.setdefault(job, []).extend(a.weight for a in leaving.values())
        breakdowns[name] = pb.LoadBreakdown(
            heaviest_jobs=_heaviest_jobs(by_job), load_by_count=counted.get(name, 0)
        )

    for sharing in balanced_together(allocation.table):
        dedicated = [a for a in allocation.table.exclusive if a.dedicated and a.owner in sharing]
        share, giant = _fair_share(sharing, dedicated, (w for c in sharing for w in weights[c]))
        exclusive = {assignment.owner for assignment in dedicated}
        for collector in sharing:
            breakdown, heaviest = breakdowns[collector.name], max(weights[collector], default=0)
            breakdown.fair_share = round(share.of(collector.capacity))
            breakdown.holds_giant = collector in exclusive or heaviest >= giant
    return breakdowns


def _fair_share(
    collectors: Sequence[Collector], dedicated: Sequence[Assignment], weights: Iterable[int]
) -> tuple[FairShare, float]:
    """The share once each giant has a collector to itself, and the lightest giant's weight."""
    capacities = sorted(collector.capacity for collector in collectors)
    share = FairShare(sum(collector.load for collector in collectors), capacities)
    # Dedicated targets keep the collectors that they have. Other giants take the largest.
    alone = sorted(dedicated, key=lambda a: -a.weight)[: len(collectors) - 1]
    for each in alone:
        index = bisect.bisect_left(capacities, each.owner.capacity if each.owner else 0)
        share.set_aside(each.weight, capacities.pop(min(index, len(capacities) - 1)))

    heavy = Counter(heapq.nlargest(len(collectors), weights)) - Counter(a.weight for a in alone)
    giant = math.inf
    for weight in heavy.elements():
        # Do not call a target a giant just because there is a collector for each target.
        stands_out = weight > max(share.of(capacities[-1]), 1)
        if not (stands_out and share.is_giant(weight, capacities[-1])):
            break
        giant = weight
        share.set_aside(weight, capacities.pop())
    return share, giant


def _heaviest_jobs(weights: dict[str, list[int]]) -> list[pb.LoadBreakdown.JobLoad]:
    heaviest = sorted([(-sum(each), job) for job, each in weights.items()])[:HEAVIEST_JOBS]
    return [
        pb.LoadBreakdown.JobLoad(job=job, load=-load, targets=len(weights[job]))
        for load, job in heaviest
    ]
