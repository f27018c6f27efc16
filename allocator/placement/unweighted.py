"""`consistent-hashing` and `per-node`, under which a target's own labels decide its owner."""

from collections.abc import Iterable

from allocator.config.settings import ConfigFile, Strategy
from allocator.placement.choosing import LeastLoaded, Ring
from allocator.placement.model import Assignment, Collector, Reason, heaviest_first
from allocator.placement.table import AssignmentTable


class Layout:
    """Where targets belong, for one configuration and one set of collectors in service."""

    def __init__(
        self, config: ConfigFile, collectors: Iterable[Collector], last: "Layout | None"
    ) -> None:
        self._config = config
        self._collectors = {c.name: c for c in sorted(collectors, key=lambda c: c.name)}
        self._newcomers = self._collectors.keys() - last._collectors if last else set()
        self._on_node = {c.node: c for c in reversed(self._collectors.values())}
        strategies = config.allocation_strategy, config.allocation_fallback_strategy
        self._ring = Ring(self._collectors if Strategy.CONSISTENT_HASHING in strategies else ())

    def arrange(
        self, table: AssignmentTable, assignments: Iterable[Assignment], now: float
    ) -> None:
        overlap = self._config.steelyard.handoff == "overlap"
        least_loaded = LeastLoaded(self._collectors.values(), None)
        for assignment in sorted(
            (assignment for assignment in assignments if assignment.discovered), key=heaviest_first
        ):
            owner, reason = self._choose(assignment, least_loaded)
            # A draining collector keeps what nobody else can take.
            if owner or not (assignment.owner and assignment.owner.draining):
                table.assign(assignment, owner, reason, now, overlap=overlap)

    def _choose(
        self, assignment: Assignment, least_loaded: LeastLoaded
    ) -> tuple[Collector | None, Reason]:
        strategy: Strategy | None = self._config.allocation_strategy
        if strategy is Strategy.PER_NODE and not assignment.target.node:
            strategy = self._config.allocation_fallback_strategy
        if not self._collectors:
            return None, Reason.NO_COLLECTOR
        can_stay = assignment.owner and assignment.owner.in_service
        if strategy is Strategy.CONSISTENT_HASHING:
            name = self._ring.owner(assignment.target)
            # Another allocator's ring differs. Its choice stands, except against a newcomer.
            if can_stay and assignment.reason is Reason.ADOPTED and name not in self._newcomers:
                return assignment.owner, assignment.reason
            return self._collectors[name], Reason.HASHED
        if strategy is Strategy.LEAST_WEIGHTED:
            return assignment.owner if can_stay else least_loaded.choose(
                assignment
            ), Reason.LEAST_LOADED
        owner = self._on_node.get(assignment.target.node) if assignment.target.node else None
        return owner, Reason.SAME_NODE if owner else Reason.NO_COLLECTOR_ON_NODE
