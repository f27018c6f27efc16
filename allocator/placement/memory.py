"""Warns of targets that will soon need more memory than any collector may use."""

import heapq
from collections.abc import Collection
from statistics import median

from allocator.placement.model import Collector, heaviest_first
from allocator.placement.outcomes import LargeTarget, MemoryOutlook
from allocator.placement.table import AssignmentTable

# As measured on the OpenTelemetry collector. A sample of its largest target costs twice as much.
IDLE_BYTES = 84_000_000
BYTES_PER_SAMPLE = 1100.0
WARN_AT = 0.8  # of the limit
_LEARN_FROM_SAMPLES = 20_000  # below this, what a collector uses is mostly its own
_TARGETS_NAMED = 5


def outlook(table: AssignmentTable) -> MemoryOutlook | None:
    """None unless every collector has a memory limit. Takes a pass over the targets."""
    collectors = table.collectors.values()
    if not collectors or not all(collector.memory_limit for collector in collectors):
        return None
    limit = max(collector.memory_limit for collector in collectors)
    learned = _learned_cost(collectors)
    cost = learned or BYTES_PER_SAMPLE
    most = max((WARN_AT * limit - IDLE_BYTES) / (2 * cost), 0)
    large = [assignment for assignment in table.assignments.values() if assignment.measured > most]
    named = [
        LargeTarget(each.target, each.measured, round(IDLE_BYTES + 2 * cost * each.measured))
        for each in heapq.nsmallest(_TARGETS_NAMED, large, key=heaviest_first)
    ]
    return MemoryOutlook(limit, cost, learned is not None, len(large), named)


def _learned_cost(collectors: Collection[Collector]) -> float | None:
    """The median, because one that has just handed targets on is slow to give memory back."""
    costs = []
    for collector in collectors:
        used = collector.reports.memory_bytes if collector.reports else None
        if used and used > IDLE_BYTES and not (collector.lost or collector.leaving):
            sizes = [assignment.measured for assignment in collector.assignments()]
            if sum(sizes) >= _LEARN_FROM_SAMPLES:
                costs.append((used - IDLE_BYTES) / (sum(sizes) + max(sizes)))
    return median(costs) if costs else None
