"""`consistent-hashing` and `per-node`, under which a target's own labels decide its owner."""

from collections.abc import Iterable

from allocator.config.settings import ConfigFile, Strategy
from allocator.placement.choosing import LeastLoaded, Ring
from allocator.placement.ledger import Ledger
from allocator.placement.model import Collector, Reason, Slot, heaviest_first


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

    def arrange(self, ledger: Ledger, slots: Iterable[Slot], now: float) -> None:
        overlap = self._config.steelyard.handoff == "overlap"
        least_loaded = LeastLoaded(self._collectors.values(), None)
        for slot in sorted((slot for slot in slots if slot.discovered), key=heaviest_first):
            owner, reason = self._choose(slot, least_loaded)
            # A draining collector keeps what nobody else can take.
            if owner or not (slot.owner and slot.owner.draining):
                ledger.assign(slot, owner, reason, now, overlap=overlap)

    def _choose(self, slot: Slot, least_loaded: LeastLoaded) -> tuple[Collector | None, Reason]:
        strategy: Strategy | None = self._config.allocation_strategy
        if strategy is Strategy.PER_NODE and not slot.target.node:
            strategy = self._config.allocation_fallback_strategy
        if not self._collectors:
            return None, Reason.NO_COLLECTOR
        can_stay = slot.owner and slot.owner.in_service
        if strategy is Strategy.CONSISTENT_HASHING:
            name = self._ring.owner(slot.target)
            # Another allocator's ring differs. Its choice stands, except against a newcomer.
            if can_stay and slot.reason is Reason.ADOPTED and name not in self._newcomers:
                return slot.owner, slot.reason
            return self._collectors[name], Reason.HASHED
        if strategy is Strategy.LEAST_WEIGHTED:
            return slot.owner if can_stay else least_loaded.choose(slot), Reason.LEAST_LOADED
        owner = self._on_node.get(slot.target.node) if slot.target.node else None
        return owner, Reason.SAME_NODE if owner else Reason.NO_COLLECTOR_ON_NODE
