"""How many collectors the load needs, and how many to ask an autoscaler for."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from allocator.config.settings import DEFAULT_POOL, Settings, Sizing
from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment
from allocator.placement.outcomes import Unscraped

# Fewer are asked for only if they would be this far under `target_load`, or the count would flap.
SCALE_DOWN_MARGIN = 0.1
KNOWN_SIZES = 0.9  # the share of the targets that must have a fresh size
_STEPS_PER_WINDOW = 5
_SMALL = 1 / 200  # of `target_load`: a target no larger than this fills any gap


class Need(NamedTuple):
    """Of one pool, with its spares."""

    least: int
    with_margin: int
    present: int  # how many collectors it has


class Needs(NamedTuple):
    by_pool: Mapping[str, Need]
    doubt: str  # why the load may be larger than it seems; empty if there is no reason to think so


def needs(allocation: Allocation) -> Needs:
    """Takes a pass over the targets."""
    settings, table = allocation.config.steelyard, allocation.table
    assert settings.sizing.target_load
    targets: dict[str, list[Assignment]] = defaultdict(list, {DEFAULT_POOL: []})
    for assignment in table.assignments.values():
        targets[assignment.home.pool].append(assignment)
    by_pool = {}
    for pool in sorted({*targets, *(c.pool_key.pool for c in table.collectors.values())}):
        collectors = [c for c in table.collectors.values() if c.pool_key.pool == pool]
        zones = {collector.pool_key.zone for collector in collectors} - {""}
        least, with_margin = (
            _pool_size(targets[pool], zones, settings, settings.sizing.target_load * part)
            for part in (1, 1 - SCALE_DOWN_MARGIN)
        )
        by_pool[pool] = Need(least, with_margin, sum(not c.terminating for c in collectors))
    return Needs(by_pool, _doubt(allocation))


def _pool_size(
    targets: Sequence[Assignment], zones: Collection[str], settings: Settings, limit: float
) -> int:
    if not targets:
        return 0
    spare = settings.sizing.spare
    size = _collectors_for(targets, limit) + spare
    if len(zones) > 1:
        # An autoscaler spreads collectors evenly over the zones. Either the busiest zone's share
        # of them carries its load, or that zone spills once its collectors reach the tolerance.
        by_zone = ([a for a in targets if a.home.zone == zone] for zone in zones)
        unspilled = len(zones) * (max(_collectors_for(own, limit) for own in by_zone) + spare)
        spilled = _collectors_for(targets, limit / (1 + settings.zones.tolerance)) + spare
        size = max(size, min(unspilled, spilled))
    return size


def _collectors_for(targets: Iterable[Assignment], limit: float) -> int:
    """A target that fits nowhere takes one collector, like a dedicated one. Suspects share one."""
    alone, has_suspects, weights = 0, False, []
    for each in targets:
        if each.suspect:
            has_suspects = True
        elif each.dedicated or each.weight >= limit:
            alone += 1
        else:
            weights.append(each.weight)
    large = sorted((weight for weight in weights if weight > _SMALL * limit), reverse=True)
    low, high = math.ceil(sum(weights) / limit), len(large)
    while low < high:  # they seldom pack perfectly
        middle = (low + high) // 2
        low, high = (low, middle) if _packs(large, middle, limit) else (middle + 1, high)
    return alone + has_suspects + low


def _packs(heaviest_first: Sequence[int], collectors: int, limit: float) -> bool:
    """As placement does it: each goes to the least loaded."""
    loads = [0] * collectors
    for weight in heaviest_first:
        if loads[0] + weight > limit:
            return False
        heapq.heapreplace(loads, loads[0] + weight)
    return True


def _doubt(allocation: Allocation) -> str:
    if allocation.jobs is None or allocation.jobs.keys() - allocation.known_jobs:
        return "discovery has not answered for every job"
    if not (allocation.fleet_is_known and (health := allocation.health)):
        return "the collectors are not known yet"
    # A target that is down has no size. If many are, that is an outage, and they will be back.
    table, down = allocation.table, sum(health.unscraped.get(Unscraped.FAILING, {}).values())
    up = len(table.assignments) - min(down + len(table.suspects), len(table.assignments) // 5)
    if allocation.config.steelyard.measures and health.fresh_sizes < KNOWN_SIZES * up:
        return f"only {health.fresh_sizes:,} of {up:,} targets have a fresh size"
    return ""


@dataclass
class _Trend:
    """One pool's desired count. It starts at what there is, so a restart scales nothing down."""

    desired: int
    may_fall_at: float
    recent: deque[tuple[float, int]] = field(default_factory=deque)  # falling needs, with times
    has_been_sure: bool = False

    def follow(self, need: Need, window: float, now: float, *, is_sure: bool) -> None:
        # A new fleet's pods appear one by one. Later, extra ones are only a rollout's surge.
        if not self.has_been_sure:
            self.desired, self.has_been_sure = max(self.desired, need.present), is_sure
        while self.recent and self.recent[-1][1] <= need.with_margin:
            self.recent.pop()
        self.recent.append((now, need.with_margin))
        while self.recent[0][0] < now - window:
            self.recent.popleft()
        if not is_sure:
            self.may_fall_at = now + window
        if need.least > self.desired:
            self.desired = need.least
        elif now >= self.may_fall_at and (enough := self.recent[0][1]) < self.desired:
            self.desired = max(enough, self.desired - max(self.desired // 10, 1))
            self.may_fall_at = now + window / _STEPS_PER_WINDOW


class Advice(NamedTuple):
    desired: int  # in all
    desired_by_pool: Mapping[str, int]
    needs: Needs
    settings: Sizing


class Sizer:
    """The count rises at once. It falls by a tenth at a time, once fewer have long been enough."""

    def __init__(self) -> None:
        self._trends: dict[str, _Trend] = {}

    def advise(self, found: Needs, settings: Sizing, now: float) -> Advice:
        def bounded(count: int) -> int:
            return min(max(count, settings.min), settings.max)

        window, last = settings.scale_down_after, self._trends
        self._trends = {
            pool: last.get(pool) or _Trend(need.present, now + window)
            for pool, need in found.by_pool.items()
        }
        for pool, trend in self._trends.items():
            trend.follow(found.by_pool[pool], window, now, is_sure=not found.doubt)
            trend.desired = min(trend.desired, settings.max)
        by_pool = {pool: bounded(trend.desired) for pool, trend in self._trends.items()}
        total = bounded(sum(trend.desired for trend in self._trends.values()))
        return Advice(total, by_pool, found, settings)
