"""Turns "what if the fleet were like this?" into the events that would make it so."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from allocator.config.settings import DEFAULT_POOL, ListedCollector
from allocator.placement import events
from allocator.placement.allocation import Allocation
from allocator.placement.model import Collector, WeightSource
from steelyard.daemon.schema import suggest

MAX_COLLECTORS = 10_000
GROWTH = 0.01, 100.0  # the least and the most
_ORDINAL = re.compile(r"(.*?)([0-9]{0,9})", re.DOTALL)


class UnknownName(Exception):
    pass


class Unplannable(Exception):
    pass


@dataclass(frozen=True)
class Plan:
    """The fleet is resized first, so that `without` can take away what that has added."""

    collectors: int | None = None  # in `pool`
    pool: str = DEFAULT_POOL
    without: Collection[str] = ()
    without_zones: Collection[str] = ()
    growth: float = 1.0

    def events(self, allocation: Allocation) -> list[events.Event]:
        """Raises UnknownName or Unplannable."""
        table = allocation.table
        present = (c for c in table.collectors.values() if c.away_since is None)
        fleet = {collector.name: _listed(collector) for collector in present}
        if self.collectors is not None:
            self._resize(fleet, allocation, self.collectors)
        zones = {member.zone for member in fleet.values()} - {""}
        _check_known("without", "collector", self.without, fleet)
        if self.without_zones and not zones:
            raise Unplannable("without_zone: no collector has a zone; turn on steelyard.zones")
        _check_known("without_zone", "zone", self.without_zones, zones)
        members = [
            member
            for name, member in fleet.items()
            if name not in self.without and member.zone not in self.without_zones
        ]
        lost = {name for name, collector in table.collectors.items() if collector.lost}
        pods = {name: c.pod for name, c in table.collectors.items() if c.pod}
        found: list[events.Event] = [events.CollectorsChanged(members, lost, pods)]
        if self.growth != 1:
            if not table.by_source[WeightSource.MEASURED]:
                raise Unplannable("grow: no target has been measured, so there is no load to scale")
            found.append(events.LoadsScaled(self.growth))
        return found

    def _resize(self, fleet: dict[str, ListedCollector], allocation: Allocation, size: int) -> None:
        """As a StatefulSet does: the highest numbers go, and new ones are like the last."""
        collectors = [c for c in allocation.table.collectors.values() if not c.is_being_replaced]
        _check_known(
            "pool", "pool with a collector", [self.pool], {c.pool_key.pool for c in collectors}
        )
        of_pool = sorted((c for c in collectors if c.pool_key.pool == self.pool), key=_by_ordinal)
        for collector in of_pool[size:]:
            del fleet[collector.name]
        last, zones = of_pool[-1], Counter(fleet[c.name].zone for c in of_pool[:size])
        for name, _ in zip(_next_names(last, fleet), range(size - len(of_pool)), strict=False):
            zone = min(zones, key=lambda zone: (zones[zone], zone))  # they are spread evenly
            zones[zone] += 1
            fleet[name] = fleet[last.name].model_copy(
                update={"name": name, "node": "", "zone": zone}
            )


def _listed(collector: Collector) -> ListedCollector:
    return ListedCollector.model_construct(
        name=collector.name,
        node=collector.node,
        capacity=collector.capacity,
        zone=collector.pool_key.zone or collector.zone,
        labels=dict(collector.labels),
    )


def _by_ordinal(collector: Collector) -> tuple[str, int]:
    match = _ORDINAL.fullmatch(collector.name)
    assert match
    return match[1], int(match[2] or 0)


def _next_names(last: Collector, taken: Collection[str]) -> Iterator[str]:
    stem, ordinal = _by_ordinal(last)
    while True:
        ordinal += 1
        if (name := f"{stem}{ordinal}") not in taken:
            yield name


def _check_known(place: str, kind: str, names: Collection[str], known: Collection[str]) -> None:
    unknown: Sequence[str] = [name for name in names if name not in known]
    if unknown:
        name = unknown[0][:200]
        raise UnknownName(f"{place}: no {kind} is named {name!r}{suggest(name, known)}")
