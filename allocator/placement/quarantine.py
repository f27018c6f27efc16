"""Keeps a target that crashes its owners from touring the fleet.

Every target of a collector that dies soon after receiving it gets a strike. Two in a row make a
suspect, and suspects go together to one collector, the ward. If that dies too, they are tried half
at a time, and only on a collector that has nothing to lose, until the innocent have been cleared.
"""

from collections.abc import Sequence

from allocator.placement.ledger import Ledger
from allocator.placement.model import SUSPECT_STRIKES, Collector, Reason, Slot, heaviest_first

SOON_SECONDS = 300.0


def has_survived(slot: Slot, owner: Collector) -> bool:
    return owner.last_poll is not None and owner.last_poll - slot.since >= SOON_SECONDS


def strikes_after_loss(slot: Slot, owner: Collector) -> int:
    if owner.last_poll is None or owner.last_poll < slot.since:
        return slot.strikes  # it never received the target
    return 0 if has_survived(slot, owner) else slot.strikes + 1


def clear_survivors(ledger: Ledger, ward: Collector) -> None:
    for slot in ward.slots():
        if slot.suspect and has_survived(slot, ward):
            slot.strikes = 0
            ledger.mark(slot)


def confine(ledger: Ledger, candidates: Sequence[Collector], now: float) -> None:
    """Give waiting suspects to the ward, which is picked from `candidates` if there is none."""
    ward = next((c for c in ledger.collectors.values() if c.quarantine), None)
    is_busy = ward is not None and any(slot.suspect for slot in ward.slots())
    if ward and ward.draining:
        for slot in [slot for slot in ward.slots() if slot.suspect]:
            ledger.assign(slot, None, Reason.AWAITING_TRIAL, now)
    waiting = sorted((slot for slot in ledger.unassigned if slot.suspect), key=heaviest_first)
    if ward and not (ward.in_service and (waiting or is_busy)):
        ward.quarantine = is_busy = False
        ledger.mark(ward)
        ward = None
    if not waiting:
        return

    if ward is None and (ward := _choose_ward(candidates, waiting, now)):
        ward.quarantine = True
        ledger.mark(ward)
    admitted = set(_next_trial(waiting, ward_is_busy=is_busy)) if ward else set()
    for slot in waiting:
        if slot in admitted:
            ledger.assign(slot, ward, Reason.QUARANTINED, now)
        else:
            ledger.assign(slot, None, Reason.AWAITING_TRIAL, now)


def _choose_ward(
    candidates: Sequence[Collector], waiting: Sequence[Slot], now: float
) -> Collector | None:
    lightest = min(candidates, key=lambda c: (c.level, c.name), default=None)
    if lightest is None or not lightest.owned:
        return lightest
    if any(slot.strikes > SUSPECT_STRIKES for slot in waiting):
        return None  # a ward has died of them: that is no coincidence
    # The last one standing is risked only after the others have had time to come back.
    has_waited = all(now - slot.since >= SOON_SECONDS for slot in waiting)
    return lightest if len(candidates) > 1 or has_waited else None


def _next_trial(waiting: list[Slot], *, ward_is_busy: bool) -> list[Slot]:
    fewest = min(slot.strikes for slot in waiting)
    group = [slot for slot in waiting if slot.strikes == fewest]
    if fewest == SUSPECT_STRIKES:
        return group
    return [] if ward_is_busy else group[len(group) // 2 :]
