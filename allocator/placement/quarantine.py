"""Keeps a target that crashes its owners from touring the fleet.

Every target of a collector that dies soon after receiving it gets a strike. Two in a row make a
suspect, and suspects go to one collector only. If that one dies too, it is given half of them
at a time as it comes back, until the innocent have been cleared.
"""

from collections.abc import Sequence

from allocator.placement.ledger import Ledger
from allocator.placement.model import SUSPECT_STRIKES, Collector, Reason, Slot, heaviest_first

SOON_SECONDS = 300.0


def strikes_after_loss(slot: Slot, owner: Collector) -> int:
    if owner.last_poll is None or owner.last_poll < slot.since:
        return slot.strikes  # it never received the target
    return slot.strikes + 1 if owner.last_poll - slot.since < SOON_SECONDS else 0


def clear_survivors(ledger: Ledger, ward: Collector) -> None:
    for slot in ward.slots():
        if slot.suspect and ward.last_poll and ward.last_poll - slot.since >= SOON_SECONDS:
            slot.strikes = 0
            ledger.mark(slot)


def confine(ledger: Ledger, candidates: Sequence[Collector], now: float) -> None:
    """Give waiting suspects to the quarantine collector, picked from `candidates` if needed."""
    ward = next((c for c in ledger.collectors.values() if c.quarantine), None)
    on_trial = [slot for slot in ward.slots() if slot.suspect] if ward else []
    if ward and ward.draining:
        for slot in on_trial:
            ledger.assign(slot, None, Reason.AWAITING_TRIAL, now)
        on_trial = []
    waiting = sorted((slot for slot in ledger.unassigned if slot.suspect), key=heaviest_first)
    if ward and (ward.draining or not (waiting or on_trial)):
        ward.quarantine = False
        ledger.mark(ward)
        ward = None
    if not waiting:
        return

    ward = ward or _open_ward(ledger, candidates)
    admitted = set(_next_trial(waiting, ward_is_busy=bool(on_trial))) if ward else set()
    for slot in waiting:
        if slot in admitted:
            ledger.assign(slot, ward, Reason.QUARANTINED, now)
        else:
            ledger.assign(slot, None, Reason.AWAITING_TRIAL, now)


def _open_ward(ledger: Ledger, candidates: Sequence[Collector]) -> Collector | None:
    if len(candidates) < 2:
        # The last one standing is not put at risk: they wait for a lost one to return.
        candidates = [c for c in ledger.collectors.values() if c.lost and not c.draining]
    ward = min(candidates, key=lambda c: (c.level, c.name), default=None)
    if ward:
        ward.quarantine = True
        ledger.mark(ward)
    return ward


def _next_trial(waiting: list[Slot], *, ward_is_busy: bool) -> list[Slot]:
    fewest = min(slot.strikes for slot in waiting)
    group = [slot for slot in waiting if slot.strikes == fewest]
    if fewest == SUSPECT_STRIKES:
        return group
    return [] if ward_is_busy else group[len(group) // 2 :]
