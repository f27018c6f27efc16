"""`consistent-hashing` and `per-node`, under which a target's own labels decide its owner."""

from collections.abc import Iterable

from allocator.config.settings import ConfigFile, Strategy
from allocator.placement.choosing import LeastLoaded, Ring
from allocator.placement.ledger import Ledger
from allocator.placement.model import Collector, Reason, Slot, heaviest_first


class Layout:
    """Where targets belong, for one configuration and one set of collectors in service."""

    def __init__(self, config: ConfigFile, collectors: Iterable[Collector]) -> None:
        self._config = config
        self._collectors = {c.name: c for c in sorted(collectors, key=lambda c: c.name)}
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
        if strategy is Strategy.CONSISTENT_HASHING:
            return self._collectors[self._ring.owner(slot.target.id)], Reason.HASHED
        if strategy is Strategy.LEAST_WEIGHTED:
            stays = slot.owner and slot.owner.in_service
            return slot.owner if stays else least_loaded.choose(slot), Reason.LEAST_LOADED
        owner = self._on_node.get(slot.target.node) if slot.target.node else None
        return owner, Reason.SAME_NODE if owner else Reason.NO_COLLECTOR_ON_NODE
