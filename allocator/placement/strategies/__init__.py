"""The values of `allocation_strategy`, one to a file.

To add one, subclass `base.Strategy`, and add its name to `config.top_level.StrategyName` and to
`create` below.
"""

from typing import assert_never

from allocator.config.top_level import ConfigFile, StrategyName
from allocator.placement.strategies.base import Strategy
from allocator.placement.strategies.consistent_hashing import ConsistentHashing
from allocator.placement.strategies.least_weighted import LeastWeighted
from allocator.placement.strategies.per_node import PerNode


def chosen_by(config: ConfigFile) -> tuple[StrategyName, StrategyName | None]:
    """A reload that changes this discards the strategy, with all that it remembers."""
    return config.allocation_strategy, config.fallback_strategy


def create(config: ConfigFile, started: float) -> Strategy:
    """`started` is when this replica began to place."""

    def named(name: StrategyName) -> Strategy:
        match name:
            case StrategyName.LEAST_WEIGHTED:
                return LeastWeighted(started)
            case StrategyName.CONSISTENT_HASHING:
                return ConsistentHashing()
            case StrategyName.PER_NODE:
                fallback = config.fallback_strategy
                return PerNode(named(fallback) if fallback else None)
            case _:
                assert_never(name)

    return named(config.allocation_strategy)
