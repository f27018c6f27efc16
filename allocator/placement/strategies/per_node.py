"""`per-node`: each target goes to the collector on its own node."""

from allocator.placement.model import Assignment, Collector, Reason
from allocator.placement.pool import Pool
from allocator.placement.strategies.base import Chooser, Strategy


class PerNode(Strategy):
    def __init__(self, fallback: Strategy | None) -> None:
        """`fallback` chooses for the targets that have no node."""
        self._fallback = fallback

    def chooser(self, pool: Pool) -> Chooser:
        # Of several collectors on one node, the lowest name wins.
        by_name = sorted(pool.in_service(), key=lambda c: c.name, reverse=True)
        on_node = {collector.node: collector for collector in by_name if collector.node}
        fallback = self._fallback.chooser(pool) if self._fallback else None

        def choose(assignment: Assignment) -> tuple[Collector | None, Reason]:
            if fallback and not assignment.target.node:
                return fallback(assignment)
            owner = on_node.get(assignment.target.node)
            return owner, Reason.SAME_NODE if owner else Reason.NO_COLLECTOR_ON_NODE

        return choose
