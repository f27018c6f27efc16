"""The fleet in a few figures, at a cost that does not grow with the number of targets."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from allocator.placement.allocation import Allocation
from allocator.placement.ledger import Ledger
from allocator.placement.model import Collector, Reason, WeightSource


class CollectorSummary(NamedTuple):
    load: int
    targets: int
    state: str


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


def summarize(allocation: Allocation) -> Summary:
    ledger = allocation.ledger
    collectors = ledger.collectors.values()
    confined = [slot for c in collectors if c.quarantine for slot in c.slots()]
    return Summary(
        collectors={
            c.name: CollectorSummary(c.load, c.target_count, _state(c, allocation))
            for c in collectors
        },
        jobs=frozenset(+ledger.by_job),
        targets=dict(ledger.by_source),
        moves=dict(ledger.moves),
        unassigned=len(ledger.unassigned),
        moving=len(ledger.handoffs),
        oversize=sum(map(allocation.is_oversize, allocation.solitary)),
        suspects=sum(slot.suspect for slot in (*confined, *ledger.unassigned)),
        invalid_annotations=len(allocation.badly_annotated),
        imbalance=imbalance(c for c in collectors if c.in_service),
        advised_collectors=_advise(allocation),
    )


def imbalance(collectors: Iterable[Collector]) -> float:
    """The highest level over the mean, leaving out collectors that one giant fills."""
    rest = sorted(collectors, key=lambda collector: collector.level)
    load, capacity = sum(c.load for c in rest), sum(c.capacity for c in rest)
    while len(rest) > 1 and rest[-1].target_count == 1:
        alone = rest.pop()
        load, capacity = load - alone.load, capacity - alone.capacity
    return rest[-1].level / (load / capacity) if load else 1.0


def loads_by_count(ledger: Ledger) -> dict[str, int]:
    """What each collector would carry if the targets were dealt out evenly, ignoring weights."""
    weights = [ledger.slots[target_id].weight for target_id in sorted(ledger.slots)]
    names = sorted(name for name, c in ledger.collectors.items() if c.in_service)
    return {name: sum(weights[turn :: len(names)]) for turn, name in enumerate(names)}


def _advise(allocation: Allocation) -> int | None:
    """One collector for each solitary target, however large, and enough for the rest."""
    max_load, ledger = allocation.config.steelyard.max_load, allocation.ledger
    if max_load is None:
        return None
    total = sum(c.load for c in ledger.collectors.values())
    total += sum(slot.weight for slot in ledger.unassigned)
    shared = total - sum(slot.weight for slot in allocation.solitary)
    needed = len(allocation.solitary) + math.ceil(shared / max_load)
    if any(slot.reason is Reason.NO_ROOM for slot in ledger.unassigned):
        # Targets do not pack perfectly, and the fleet as it stands has proved too small.
        needed = max(needed, sum(c.in_service for c in ledger.collectors.values()) + 1)
    return needed


def _state(collector: Collector, allocation: Allocation) -> str:
    if collector.draining:
        return "draining"
    if collector.lost:
        return "lost"
    if collector.quarantine:
        return "quarantine"
    return "filtered_out" if collector.name in allocation.vetoed else "active"
