"""The `least-weighted` strategy: gives every target an owner, and moves those that must move."""

import bisect
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from allocator.config.settings import Settings
from allocator.placement import quarantine
from allocator.placement.choosing import LeastLoaded
from allocator.placement.ledger import Ledger
from allocator.placement.model import PLANNED_MOVES, Collector, Reason, Slot, heaviest_first
from allocator.placement.rebalance import Bin, Item, plan


@dataclass
class Pass:
    """One pass over the ledger, at one moment."""

    ledger: Ledger
    settings: Settings
    vetoed: Collection[str]  # by the collector pipeline
    solitary: Collection[Slot]  # dedicated or oversize
    now: float

    def __post_init__(self) -> None:
        self._homes: dict[Collector, Slot] = {}

    def arrange(self, preferred: Mapping[int, str | None], orphans: Collection[Slot]) -> None:
        """`preferred` names predecessors' owners. `orphans` have just lost theirs."""
        self._house_solitary()
        quarantine.confine(self.ledger, self._open(), self.now)
        self._place_unassigned(preferred, orphans)
        self._evict()
        if self.settings.max_load:
            for collector in self.ledger.collectors.values():
                self._enforce_cap(collector, self.settings.max_load)

    def rebalance(self, awaited: Counter[str | None], *, resume: bool) -> bool:
        """Run one round, after `arrange`. Returns whether another is needed to finish."""
        policy, accepting = self.settings.rebalance, set(self._open())
        bins = [
            self._bin(collector, accepts=collector in accepting)
            for collector in self._shared()
            # The gap that a rollout leaves for a moment is not worth filling.
            if awaited[collector.name] <= policy.tolerance * collector.load
        ]
        planned = plan(bins, policy, self.settings.max_load, resume=resume)
        for moves, why in (
            (planned.making_room, Reason.MADE_ROOM),
            (planned.balancing, Reason.REBALANCED),
        ):
            for target_id, name in moves.items():
                self._move(self.ledger.slots[target_id], self.ledger.collectors[name], why)
        return planned.unfinished

    def _shared(self) -> list[Collector]:
        return [
            collector
            for collector in self.ledger.collectors.values()
            if collector.in_service and not collector.quarantine and collector not in self._homes
        ]

    def _open(self) -> list[Collector]:
        """Those that may be given targets. Any collector is better than none."""
        shared = self._shared()
        return (
            [collector for collector in shared if collector.name not in self.vetoed]
            or shared
            or [c for c in self.ledger.collectors.values() if c.in_service and c not in self._homes]
        )

    def _house_solitary(self) -> None:
        slots = sorted((slot for slot in self.solitary if not slot.suspect), key=heaviest_first)
        others_need_one = len(slots) < len(self.ledger.slots)
        vacancies = len(self._shared()) - others_need_one
        homeless = []
        for slot in slots:
            if len(self._homes) < vacancies and slot.owner and slot.owner in self._shared():
                self._homes[slot.owner] = slot
            else:
                homeless.append(slot)
        for slot in homeless:
            if len(self._homes) < vacancies and slot.discovered:
                home = min(self._open(), key=lambda collector: (collector.load, collector.name))
                self._homes[home] = slot
                self._move(slot, home, Reason.ALONE)

    def _place_unassigned(
        self, preferred: Mapping[int, str | None], orphans: Collection[Slot]
    ) -> None:
        waiting = _in_order(slot for slot in self.ledger.unassigned if not slot.suspect)
        if not waiting:
            return
        chooser = LeastLoaded(self._open(), self.settings.max_load)
        nowhere = Reason.NO_ROOM if chooser.collectors else Reason.NO_COLLECTOR
        total = sum(c.load for c in chooser.collectors.values()) + sum(s.weight for s in waiting)
        share = total / (sum(c.capacity for c in chooser.collectors.values()) or 1)

        # Successors go first, before others take the room that their predecessors left.
        for slot in waiting if preferred else ():
            heir = chooser.collectors.get(preferred.get(slot.target.id) or "")
            if heir and (best := chooser.choose(slot)) and chooser.fits(slot, heir):
                limit = max(share, _level_with(slot, best)) * (
                    1 + self.settings.rebalance.tolerance
                )
                if _level_with(slot, heir) <= limit:
                    self.ledger.assign(slot, heir, Reason.PREDECESSOR, self.now)
        for slot in waiting:
            if slot.owner is None:
                owner = chooser.choose(slot)
                reason = Reason.OWNER_LOST if slot in orphans else Reason.LEAST_LOADED
                self.ledger.assign(slot, owner, reason if owner else nowhere, self.now)

    def _evict(self) -> None:
        """Empty draining collectors, and leave solitary targets alone. What fits nowhere stays."""
        reasons = {
            slot: Reason.DRAINED if collector.draining else Reason.MADE_ROOM
            for collector in self.ledger.collectors.values()
            if collector.draining or collector in self._homes
            for slot in collector.slots()
            if slot is not self._homes.get(collector)
        }
        if reasons:
            chooser = LeastLoaded(self._open(), self.settings.max_load)
            for slot in _in_order(reasons):
                if destination := chooser.choose(slot):
                    self._move(slot, destination, reasons[slot])

    def _enforce_cap(self, collector: Collector, max_load: int) -> None:
        if collector.load <= max_load or collector.quarantine:
            return
        chooser = LeastLoaded((c for c in self._open() if c is not collector), max_load)
        resident = self._homes.get(collector)
        slots = _in_order(slot for slot in collector.slots() if slot is not resident)[::-1]
        while slots and (excess := collector.load - max_load) > 0:
            # The lightest that is enough, from among those that fit elsewhere if any do.
            fitting = bisect.bisect_right(slots, chooser.most_room(), key=_weight)
            if not fitting or slots[-1].weight > max_load:
                fitting = len(slots)
            enough = bisect.bisect_left(slots, excess, key=_weight)
            slot = slots.pop(-1 if slots[-1].weight > max_load else min(enough, fitting - 1))
            destination = chooser.choose(slot)
            self._move(slot, destination, Reason.OVER_MAX_LOAD if destination else Reason.NO_ROOM)

    def _bin(self, collector: Collector, *, accepts: bool) -> Bin:
        free: list[Item] = []
        pinned: list[Item] = []
        for slot in collector.slots():
            cooling = self.now - slot.since < self.settings.rebalance.cooldown
            busy = slot.handoff or not slot.discovered or (cooling and slot.reason in PLANNED_MOVES)
            (pinned if busy else free).append(Item(slot.weight, slot.target.id))
        return Bin(collector.name, collector.capacity, free, pinned, accepts)

    def _move(self, slot: Slot, destination: Collector | None, reason: Reason) -> None:
        if slot.owner:
            slot.strikes = 0  # this owner has survived it
        overlap = self.settings.handoff == "overlap"
        self.ledger.assign(slot, destination, reason, self.now, overlap=overlap)


def _in_order(slots: Iterable[Slot]) -> list[Slot]:
    return sorted((slot for slot in slots if slot.discovered), key=heaviest_first)


def _weight(slot: Slot) -> int:
    return slot.weight


def _level_with(slot: Slot, collector: Collector) -> float:
    return (collector.load + slot.weight) / collector.capacity
