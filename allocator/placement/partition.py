"""Sorts collectors and targets into pools and zones. A strategy then works on each apart."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from allocator.config.settings import DEFAULT_POOL, CollectorPool, Settings
from allocator.config.top_level import StrategyName
from allocator.placement.allocation import Allocation
from allocator.placement.misspellings import SeenTargets
from allocator.placement.model import WHOLE_FLEET, Assignment, Collector, PoolKey, Reason
from allocator.placement.pool import Pool
from allocator.placement.zones import ZoneBalancer
from allocator.targets.target import discovered_labels
from steelyard.daemon.schema import suggest


class _View(Collection[Assignment]):
    """Those members of a collection that pass a test, at the time of asking."""

    def __init__(self, members: Collection[Assignment], test: Callable[[Assignment], bool]) -> None:
        self._members, self._test = members, test

    def __contains__(self, each: object) -> bool:
        return isinstance(each, Assignment) and each in self._members and self._test(each)

    def __iter__(self) -> Iterator[Assignment]:
        return filter(self._test, self._members)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _within(members: Collection[Assignment], key: PoolKey) -> Collection[Assignment]:
    return _View(members, lambda each: each.pool_key == key)


def _is_stray(assignment: Assignment) -> bool:
    return assignment.owner is not None and assignment.owner.pool_key != assignment.pool_key


class Partition:
    """Sets every `pool_key` and `home`. Tell it what changes, then call `update`."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation, self._table = allocation, allocation.table
        self.is_split = False  # otherwise the fleet is one pool, and nothing below is kept
        self.collectors: dict[PoolKey, dict[str, Collector]] = {}
        self.members: defaultdict[PoolKey, dict[int, Assignment]] = defaultdict(dict)
        self.strays: set[Assignment] = set()  # those whose owner is in another pool or zone
        self._node_zones: Mapping[str, str] = {}
        self._balancers: dict[str, ZoneBalancer] = {}  # by pool
        self._keys: dict[PoolKey, PoolKey] = {}  # so that targets share them
        self._seen = SeenTargets()
        self._pending: set[Assignment] = set()
        self._is_stale = True
        self._have_strays_left = False  # which may let their old zone or pool do more
        self._next_round = 0.0

    def invalidate(self) -> None:
        self._is_stale = True

    def set_node_zones(self, zones: Mapping[str, str]) -> None:
        """A node's zone is remembered until its last target has gone."""
        changed = {node for node, zone in zones.items() if self._node_zones.get(node) != zone}
        assignments = self._table.assignments.values()
        in_use = {each.target.node for each in assignments}
        in_use |= {collector.node for collector in self._table.collectors.values()}
        kept = {node: zone for node, zone in self._node_zones.items() if node in in_use}
        self._node_zones = {**kept, **zones}
        self._is_stale |= not changed.isdisjoint(in_use)

    def add(self, assignment: Assignment) -> None:
        """Call it when a target has been discovered, or has been given other labels."""
        if self.is_split:
            self._pending.add(assignment)

    def remove(self, assignment: Assignment) -> None:
        if self.is_split:
            self.members[assignment.pool_key].pop(assignment.target.id, None)
            self._pending.discard(assignment)
            self.strays.discard(assignment)

    def update(self, now: float, *, fleet_changed: bool) -> bool:
        """Returns whether any pool or zone has other collectors or targets than it had."""
        config, table = self._allocation.config, self._table
        was_split = self.is_split
        self.is_split = bool(config.steelyard.pools) or self._has_zones
        if not (self.is_split or was_split):
            return False
        if fleet_changed or self._is_stale:
            self._is_stale |= self._sort_collectors()
        has_changed = self._is_stale
        if self._is_stale:
            self.members.clear()
            self._seen = SeenTargets()
        progress = self._seen.progress
        for each in table.assignments.values() if self._is_stale else self._pending:
            self._sort(each)
        self._pending, self._is_stale = set(), False

        touched = table.assignments.keys() if has_changed else table.changes.served
        self.strays.update(table.assignments[i] for i in touched if i in table.assignments)
        self._keep_only_strays()
        is_round_due = has_changed or fleet_changed or now >= self._next_round
        if self._has_zones and (is_round_due or table.changes):
            # Between rounds it decides only for targets that the strategies will look at anyway.
            has_changed |= self._balance_zones(is_round_due, now) and is_round_due
        if is_round_due:
            self._next_round = now + config.steelyard.rebalance.interval
        if is_round_due or progress != self._seen.progress:
            self._allocation.partition_problems = list(self._problems())
        return has_changed or self._have_strays_left

    def enforce_pools(self, now: float) -> None:
        """After placing. Unlike a zone, a pool is never crossed for want of a better place."""
        self._have_strays_left = not all(map(_is_stray, self.strays))
        self._keep_only_strays()
        for each in sorted(self.strays, key=lambda each: each.target.id):
            if each.owner and each.owner.pool_key.pool != each.home.pool and each.discovered:
                if not self._has_collector(each.home.pool):
                    self._table.assign(each, None, Reason.NO_COLLECTOR_IN_POOL, now)
                elif not self._is_making_room(each.pool_key):
                    self._table.assign(each, None, Reason.NO_ROOM, now)

    def split(self, whole: Pool) -> Iterator[Pool]:
        for key in sorted(
            {*self.collectors, *(key for key, found in self.members.items() if found)}
        ):
            yield dataclasses.replace(
                whole,
                key=key,
                settings=self._settings_for(key),
                collectors=self.collectors.get(key, {}),
                assignments=self.members[key],
                unassigned=_within(whole.unassigned, key),
                exclusive=_within(whole.exclusive, key),
                suspects=_within(whole.suspects, key),
                giants=_within(self._giants(key.pool), key),
                strays=_View(_within(self.strays, key), _is_stray),
                evacuees=_within(whole.evacuees, key),
                preferred={a: name for a, name in whole.preferred.items() if a.pool_key == key},
            )

    def _giants(self, pool: str) -> Collection[Assignment]:
        balancer = self._balancers.get(pool)
        return balancer.giants if balancer and self._has_zones else ()

    def _settings_for(self, key: PoolKey) -> Settings:
        """A zone that is near its limit has less room for unevenness among its collectors."""
        settings, balancer = self._allocation.config.steelyard, self._balancers.get(key.pool)
        headroom = balancer.headroom.get(key.zone) if balancer and self._has_zones else None
        if headroom is None or headroom >= settings.rebalance.tolerance:
            return settings
        rebalance = settings.rebalance.model_copy(update={"tolerance": headroom})
        return settings.model_copy(update={"rebalance": rebalance})

    @property
    def _has_zones(self) -> bool:
        config = self._allocation.config
        is_per_node = config.allocation_strategy is StrategyName.PER_NODE
        return config.steelyard.zones.enabled and not is_per_node

    def _has_collector(self, pool: str) -> bool:
        collectors = self._table.collectors.values()
        return any(c.in_service and c.pool_key.pool == pool for c in collectors)

    def _is_making_room(self, key: PoolKey) -> bool:
        return any(collector.leaving for collector in self.collectors.get(key, {}).values())

    def _keep_only_strays(self) -> None:
        self.strays = set(filter(_is_stray, self.strays))

    def _sort_collectors(self) -> bool:
        """Returns whether any that owns targets is now in another pool or zone."""
        pools, has_moved = self._allocation.config.steelyard.pools, False
        self.collectors = {}
        for collector in self._table.collectors.values():
            pool = next((p.name for p in pools if p.selects(collector.labels)), DEFAULT_POOL)
            zone = collector.zone or self._node_zones.get(collector.node, "")
            key = self._key(pool, zone if self._has_zones else "")
            has_moved |= key != collector.pool_key and bool(collector.owned)
            collector.pool_key = key
            self.collectors.setdefault(key, {})[collector.name] = collector
        return has_moved

    def _sort(self, assignment: Assignment) -> None:
        """Within its pool, a target is first taken to belong in the zone where it is."""
        owner = assignment.owner
        if assignment.discovered:
            assignment.home = self._home_of(assignment)
        else:
            assignment.home = self._key(owner.pool_key.pool if owner else DEFAULT_POOL, "")
        is_in_pool = owner is not None and owner.pool_key.pool == assignment.home.pool
        self._put(assignment, owner.pool_key if owner and is_in_pool else assignment.home)

    def _home_of(self, assignment: Assignment) -> PoolKey:
        settings, target = self._allocation.config.steelyard, assignment.target
        name = settings.zones.target_label if self._has_zones else ""
        labels = target.labels if settings.pools or name else {}
        pool = next((_merged(p, settings.pools) for p in settings.pools if p.takes(labels)), None)
        self._seen.label_names.update(labels)
        self._seen.note_matches(settings.pools, labels)
        if name.startswith("__meta_"):
            labels = discovered_labels(target)
            self._seen.label_names.update(labels)
        zone = labels.get(name) or self._node_zones.get(target.node, "")
        self._seen.has_zone |= bool(zone)
        return self._key(pool or DEFAULT_POOL, zone if self._has_zones else "")

    def _key(self, pool: str, zone: str) -> PoolKey:
        key = PoolKey(pool, zone)
        return WHOLE_FLEET if key == WHOLE_FLEET else self._keys.setdefault(key, key)

    def _put(self, assignment: Assignment, key: PoolKey) -> None:
        self.members[assignment.pool_key].pop(assignment.target.id, None)
        self.members[key][assignment.target.id] = assignment
        assignment.pool_key = key
        if _is_stray(assignment):
            self.strays.add(assignment)

    def _balance_zones(self, is_round_due: bool, now: float) -> bool:
        table, settings = self._table, self._allocation.config.steelyard
        has_moved = False
        for pool in sorted({key.pool for key in self.collectors}):
            balancer = self._balancers.setdefault(pool, ZoneBalancer())
            everyone: Iterable[Assignment] | None = None
            if is_round_due:
                of_pool = (found for key, found in self.members.items() if key.pool == pool)
                everyone = [each for found in of_pool for each in found.values()]
            decided = balancer.decide(
                settings,
                [c for c in table.collectors.values() if c.pool_key.pool == pool],
                [a for a in (*table.unassigned, *self.strays) if a.home.pool == pool],
                everyone,
                count=sum(len(found) for key, found in self.members.items() if key.pool == pool),
                # Just after a start, sizes and zones are still arriving.
                may_move=now - self._allocation.placing_since >= settings.rebalance.interval,
            )
            for assignment, zone in decided.items():
                has_moved |= zone != assignment.pool_key.zone
                self._put(assignment, self._key(pool, zone))
        self._keep_only_strays()
        return has_moved

    def _problems(self) -> Iterator[str]:
        settings, collectors = self._allocation.config.steelyard, self._table.collectors.values()
        yield from self._seen.problems(settings, collectors, has_zones=self._has_zones)
        homes = {each.home for found in self.members.values() for each in found.values()}
        pools = {key.pool for key in self.collectors}
        for name in sorted({home.pool for home in homes} - pools) if settings.pools else ():
            yield f"pool {name!r}: it has no collector, so its targets are not scraped"
        zones = {key.zone for key in self.collectors} - {""}
        for zone in sorted({home.zone for home in homes} - zones - {""})[:5] if collectors else ():
            hint = suggest(zone, zones)
            yield f"zone {zone!r}: it has targets and no collector, so they cross zones{hint}"


def _merged(pool: CollectorPool, pools: Iterable[CollectorPool]) -> str:
    """Pools that ask for the same collectors share them, under the first one's name."""
    return next(each.name for each in pools if each.collector_patterns == pool.collector_patterns)
