"""Sums up the collectors by pool and by zone."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from steelyard.v1 import allocator_pb2 as pb


class Group(NamedTuple):
    name: str
    collectors: int
    in_service: int
    targets: int
    load: int


def in_service(collectors: Sequence[pb.Collector]) -> int:
    return sum(not (c.lost or c.draining or c.terminating or c.fault) for c in collectors)


def pools(fleet: pb.ListCollectorsResponse) -> list[Group]:
    return _grouped(fleet.collectors, lambda collector: collector.pool)


def zones(fleet: pb.ListCollectorsResponse) -> list[Group]:
    return _grouped(fleet.collectors, lambda collector: collector.zone)


def _grouped(collectors: Sequence[pb.Collector], key: Callable[[pb.Collector], str]) -> list[Group]:
    """Heaviest first. There are none if no collector is in a group."""
    members = defaultdict(list)
    for collector in collectors:
        members[key(collector)].append(collector)
    groups = [
        Group(name, len(cs), in_service(cs), sum(c.targets for c in cs), sum(c.load for c in cs))
        for name, cs in members.items()
    ]
    return sorted(groups, key=lambda group: (-group.load, group.name)) if any(members) else []
