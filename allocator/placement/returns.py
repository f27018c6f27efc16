"""Gives a collector that has come back the targets that it had."""

import math
from collections.abc import Collection, Container

from allocator.placement.model import Assignment, Collector, Reason, heaviest_first
from allocator.placement.pool import Pool


def send_back(
    pool: Pool, accepting: Collection[Collector], isolated: Container[Assignment], now: float
) -> None:
    """An empty collector gets all of them. One that has others gets only up to a fair share."""
    ready = _ready(pool, accepting, now)
    if not ready:
        return
    max_load, tolerance = pool.settings.max_load or math.inf, pool.settings.rebalance.tolerance
    share = (1 + tolerance) * sum(c.load for c in accepting) / sum(c.capacity for c in accepting)
    limits = {c: min(share * c.capacity if c.owned else math.inf, max_load) for c in ready.values()}
    displaced = {each for name in ready for each in pool.displaced[name] if each.discovered}
    displaced = set(filter(pool.has, displaced))
    for each in sorted(displaced, key=heaviest_first):
        former = next(ready[name] for name in each.former_owners if name in ready)
        is_free = not (each in isolated or each.suspect or each.avoids(former))
        scraped = former.scraped_load - each.weight * (former in each.scrapers)
        if is_free and scraped + each.weight <= limits[former]:
            pool.move(each, former, Reason.RETURNED, now)
        else:
            others = tuple(name for name in each.former_owners if name != former.name)
            pool.table.set_former_owners(each, others)


def _ready(pool: Pool, accepting: Collection[Collector], now: float) -> dict[str, Collector]:
    found = [c for c in accepting if c.name in pool.displaced and c.away_since is None]
    if not found:
        return {}
    # The gap that a large target has just left is for the pod that replaces it.
    rolling_out = pool.replacements.load_in_rollout(now)
    large = pool.settings.rebalance.tolerance * max(collector.load for collector in accepting)
    return {c.name: c for c in found if rolling_out[c.name] <= large}
