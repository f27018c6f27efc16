"""What has happened to the targets: batches of moves, and the losses of collectors.

An entry's fields are stored and sent to followers as JSON, so a new one needs a default.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from allocator.placement.model import Assignment, Collector, Loss, LossCause, Reason
from allocator.targets import shown
from allocator.targets.target import Target

MAX_AGE = 7 * 24 * 3600.0
# These two hold for batches and losses apart, so that routine moves never push a loss out.
MAX_ENTRIES = 1000
MAX_NAMES = 25_000  # of targets and collectors, over all entries; the largest batch fits
TARGETS_NAMED = 200  # in one batch
_LONGEST_NAME = 512

# Targets may stay on a lost collector for a while, as when its pod is expected back.
_LOSS_OPEN_SECONDS = 600.0
_AFTER_A_LOSS = (Reason.OWNER_LOST, Reason.QUARANTINED, Reason.AWAITING_TRIAL)


class Share(NamedTuple):
    targets: int = 0
    load: int = 0


class NamedTarget(msgspec.Struct, frozen=True, omit_defaults=True):
    """Enough to recognise a target after it has gone."""

    id: int
    job: str
    instance: str  # with its secrets masked, which cannot be done once its labels have gone
    weight: int
    real_instance: str = ""  # empty if it is the same

    @classmethod
    def of(cls, target: Target, weight: int) -> Self:
        masked = shown.instance(target)[:_LONGEST_NAME]
        real = shown.instance(target, mask=False)[:_LONGEST_NAME]
        job = target.job[:_LONGEST_NAME]
        return cls(target.id, job, masked, weight, "" if real == masked else real)


class Move(msgspec.Struct, frozen=True):
    target: NamedTarget
    source: str  # its last owner, even if it has had none for a while
    destination: str  # empty if it was left with none


class Batch(msgspec.Struct, frozen=True, tag="batch"):
    """The changes of owner that one revision made for one reason."""

    number: int
    at: float
    reason: str  # a Reason's value, perhaps a later release's
    sources: dict[str, Share]
    destinations: dict[str, Share]  # empty if the targets were left with no owner
    heaviest: list[Move]  # heaviest first
    waiting: dict[int, str] = {}  # the last owner of each target that still has no other, by id

    @property
    def total(self) -> Share:
        return Share(*map(sum, zip(*self.sources.values(), strict=True)))

    @property
    def names(self) -> int:
        return len(self.sources) + len(self.destinations) + len(self.heaviest)


class LossEntry(msgspec.Struct, frozen=True, tag="loss"):
    """A Loss, and where the collector's targets have gone since."""

    number: int
    at: float
    collector: str
    cause: str  # a LossCause's value, perhaps a later release's
    load: int
    suspect: NamedTarget | None = None
    memory_limit: int = 0
    destinations: dict[str, Share] = {}
    waiting: frozenset[int] = frozenset()  # the ids of its targets that still have no owner
    while_lost: bool = False
    silent_for: float | None = None  # seconds from its last poll until `at`, if one was seen

    @property
    def names(self) -> int:
        return 1 + len(self.destinations)


Entry = Batch | LossEntry
_Moved = tuple[Assignment, str]  # as it is now, and its last owner


class History:
    """Takes notes while a revision is made, and `record` turns them into entries.

    So a target that changes hands twice in one revision has made one move, as collectors see it.
    Entries are immutable, and may be passed to other threads.
    """

    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}  # by number, oldest first
        self.losses: Counter[LossCause] = Counter()  # those that this process has noted
        self._departures: dict[Assignment, Collector] = {}
        self._new_losses: list[Loss] = []
        self._changed: set[int] = set()

    def note_departure(self, assignment: Assignment, owner: Collector) -> None:
        self._departures.setdefault(assignment, owner)

    def note_loss(self, loss: Loss) -> None:
        self._new_losses.append(loss)
        self.losses[loss.cause] += 1

    def newest_batches(self) -> Iterator[Batch]:
        return (each for each in reversed(self.entries.values()) if isinstance(each, Batch))

    def newest_losses(self) -> Iterator[LossEntry]:
        return (each for each in reversed(self.entries.values()) if isinstance(each, LossEntry))

    def restore(self, entries: Iterable[Entry], removed: Iterable[int] = ()) -> None:
        """Takes entries that were stored, or that a leader made."""
        for number in removed:
            self._remove(number)
        for entry in entries:
            self._put(entry)
        self.entries = dict(sorted(self.entries.items()))

    def record(
        self,
        assignments: Mapping[int, Assignment],
        collectors: Mapping[str, Collector],
        changed: Set[int],
        now: float,
    ) -> list[Loss]:
        """The leader calls it at the end of each revision. Returns that revision's losses."""
        losses, self._new_losses = self._new_losses, []
        placed_at_last = self._follow_waiting(assignments, changed)
        departures, self._departures = self._departures, {}
        moved = [
            (each, owner.name)
            for each, owner in departures.items()
            if each.owner is not owner and assignments.get(each.target.id) is each
        ]
        self._record_losses(losses, moved, collectors, now)

        by_reason: dict[Reason, list[_Moved]] = defaultdict(list)
        for move in *placed_at_last, *moved:
            by_reason[move[0].reason].append(move)
        for reason, moves in by_reason.items():
            self._put(_batch(self._next_number(), reason, moves, now))
        self._trim(now)
        return losses

    def take_changes(self) -> set[int]:
        """The numbers of the entries that were added, altered or removed since the last call."""
        changed, self._changed = self._changed, set()
        return changed

    def _follow_waiting(
        self, assignments: Mapping[int, Assignment], changed: Set[int]
    ) -> list[_Moved]:
        """Finds the targets that had lost their owner, and have one again or have gone."""
        moves: list[_Moved] = []
        for entry in [each for each in self.entries.values() if each.waiting]:
            ids = changed if len(changed) < len(entry.waiting) else entry.waiting
            among = (i for i in ids if i in entry.waiting)
            over = {i for i in among if i not in assignments or assignments[i].owner}
            if not over:
                continue
            placed = [assignments[i] for i in sorted(over) if i in assignments]
            if isinstance(entry, LossEntry):
                self._put(_followed(replace(entry, waiting=entry.waiting - over), placed))
            else:
                moves += [(each, entry.waiting[each.target.id]) for each in placed]
                waiting = {i: owner for i, owner in entry.waiting.items() if i not in over}
                self._put(replace(entry, waiting=waiting))
        return moves

    def _record_losses(
        self,
        losses: Sequence[Loss],
        moved: Sequence[_Moved],
        collectors: Mapping[str, Collector],
        now: float,
    ) -> None:
        for loss in losses:
            self._put(_loss_entry(self._next_number(), loss))

        just_lost = {loss.collector for loss in losses}
        taken: dict[str, list[Assignment]] = defaultdict(list)
        for each, source in moved:
            is_down = source in just_lost or source not in collectors or collectors[source].lost
            if is_down or each.reason in _AFTER_A_LOSS:
                taken[source].append(each)
        for name, targets in taken.items():
            latest = next((each for each in self.newest_losses() if each.collector == name), None)
            if latest and (name in just_lost or now - latest.at <= _LOSS_OPEN_SECONDS):
                self._put(_followed(latest, targets))

    def _trim(self, now: float) -> None:
        if not self._changed:
            oldest = next(iter(self.entries.values()), None)
            if oldest is None or now - oldest.at <= MAX_AGE:
                return
        of_each_kind: list[list[Entry]] = [[*self.newest_batches()], [*self.newest_losses()]]
        for entries in of_each_kind:
            names = 0
            for count, entry in enumerate(entries, 1):
                names += entry.names
                if count > MAX_ENTRIES or names > MAX_NAMES or now - entry.at > MAX_AGE:
                    self._remove(entry.number)

    def _next_number(self) -> int:
        return next(reversed(self.entries), 0) + 1

    def _put(self, entry: Entry) -> None:
        if self.entries.get(entry.number) != entry:
            self.entries[entry.number] = entry
            self._changed.add(entry.number)

    def _remove(self, number: int) -> None:
        if self.entries.pop(number, None):
            self._changed.add(number)


def _batch(number: int, reason: Reason, moves: Sequence[_Moved], now: float) -> Batch:
    heaviest = heapq.nsmallest(TARGETS_NAMED, moves, key=lambda m: (-m[0].weight, m[0].target.id))
    return Batch(
        number,
        now,
        reason.value,
        sources=_added({}, ((source, each.weight) for each, source in moves)),
        destinations=_added(
            {}, ((each.owner.name, each.weight) for each, _ in moves if each.owner)
        ),
        heaviest=[
            Move(NamedTarget.of(a.target, a.weight), source, a.owner.name if a.owner else "")
            for a, source in heaviest
        ],
        waiting={each.target.id: source for each, source in moves if not each.owner},
    )


def _loss_entry(number: int, loss: Loss) -> LossEntry:
    suspect = NamedTarget.of(loss.suspect, loss.suspect_weight) if loss.suspect else None
    return LossEntry(
        number,
        loss.at,
        loss.collector,
        loss.cause.value,
        loss.load,
        suspect,
        loss.memory_limit,
        while_lost=loss.while_lost,
        silent_for=None if loss.last_poll is None else loss.at - loss.last_poll,
    )


def _followed(loss: LossEntry, targets: Sequence[Assignment]) -> LossEntry:
    """With these of its targets counted where they are now."""
    placed = ((each.owner.name, each.weight) for each in targets if each.owner)
    return replace(
        loss,
        destinations=_added(loss.destinations, placed),
        waiting=loss.waiting | {each.target.id for each in targets if not each.owner},
    )


def _added(shares: Mapping[str, Share], weights: Iterable[tuple[str, int]]) -> dict[str, Share]:
    by_collector: dict[str, list[int]] = defaultdict(list)
    for name, weight in weights:
        by_collector[name].append(weight)
    added = dict(shares)
    for name, found in by_collector.items():
        targets, load = added.get(name, Share())
        added[name] = Share(targets + len(found), load + sum(found))
    return added
