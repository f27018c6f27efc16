"""The fleet in a few figures, at a cost that does not grow with the number of targets."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from allocator.placement.allocation import Allocation
from allocator.placement.fair_share import FairShare
from allocator.placement.model import Collector, PoolKey, Reason, WeightSource
from allocator.placement.outcomes import CollectorReports, Fault, Health
from allocator.placement.table import AssignmentTable


class CollectorSummary(NamedTuple):
    load: int
    leaving_load: int  # the part of it that another collector has too
    targets: int
    state: str
    fault: Fault | None
    reports: CollectorReports | None  # a copy


@dataclass(frozen=True)
class Summary:
    collectors: Mapping[str, CollectorSummary]
    jobs: frozenset[str]  # those that have a target
    targets: Mapping[WeightSource, int]
    moves: Mapping[Reason, int]
    unassigned: int
    moving: int
    oversize: int
    suspects: int
    invalid_annotations: int
    imbalance: float
    advised_collectors: int | None
    health: Health | None  # None on a follower


def summarize(allocation: Allocation) -> Summary:
    table = allocation.table
    collectors = table.collectors.values()
    return Summary(
        collectors={
            c.name: CollectorSummary(
                c.scraped_load,
                c.leaving_load,
                c.target_count,
                _state(c, allocation),
                c.fault,
                copy.copy(c.reports),
            )
            for c in collectors
        },
        jobs=frozenset(+table.by_job),
        targets=dict(table.by_source),
        moves=dict(table.moves),
        unassigned=len(table.unassigned),
        moving=len(table.handoffs),
        oversize=sum(map(table.is_oversize, table.exclusive)),
        suspects=len(table.suspects),
        invalid_annotations=len(table.badly_annotated),
        imbalance=max(map(imbalance, balanced_together(table)), default=1.0),
        advised_collectors=_advise(allocation),
        health=allocation.health,
    )


def balanced_together(table: AssignmentTable) -> list[list[Collector]]:
    """The collectors that can take targets, by pool and zone."""
    found: defaultdict[PoolKey, list[Collector]] = defaultdict(list)
    for collector in table.collectors.values():
        if collector.in_service and not (collector.fault or collector.quarantine):
            found[collector.pool_key].append(collector)
    return list(found.values())


def imbalance(collectors: Iterable[Collector]) -> float:
    """The highest load over its fair share, leaving out collectors that hold only a giant."""
    rest = sorted(collectors, key=lambda collector: collector.level)
    share = FairShare(sum(c.load for c in rest), [c.capacity for c in rest])
    while rest and rest[-1].target_count == 1 and share.is_giant(rest[-1].load, rest[-1].capacity):
        alone = rest.pop()
        share.set_aside(alone.load, alone.capacity)
    return rest[-1].level / share.of() if share.of() else 1.0


def loads_by_count(table: AssignmentTable) -> dict[str, int]:
    """What each collector would carry if the targets were shared out evenly, ignoring weights."""
    weights = [table.assignments[target_id].weight for target_id in sorted(table.assignments)]
    names = sorted(name for name, c in table.collectors.items() if c.in_service)
    return {name: sum(weights[turn :: len(names)]) for turn, name in enumerate(names)}


def _advise(allocation: Allocation) -> int | None:
    """One collector for each exclusive target, however large, and enough for the rest."""
    max_load, table = allocation.config.steelyard.max_load, allocation.table
    if max_load is None:
        return None
    total = sum(c.load for c in table.collectors.values())
    total += sum(assignment.weight for assignment in table.unassigned)
    shared = total - sum(assignment.weight for assignment in table.exclusive)
    needed = len(table.exclusive) + math.ceil(shared / max_load)
    if any(assignment.reason is Reason.NO_ROOM for assignment in table.unassigned):
        # Targets do not pack perfectly, and the fleet as it stands has proved too small.
        needed = max(needed, sum(c.in_service for c in table.collectors.values()) + 1)
    return needed


def _state(collector: Collector, allocation: Allocation) -> str:
    if collector.is_emptying:
        return "draining"
    if collector.lost:
        return "lost"
    if collector.quarantine:
        return "quarantine"
    if collector.on_probation:
        return "probation"
    return "filtered_out" if collector.name in allocation.filtered_out else "active"
