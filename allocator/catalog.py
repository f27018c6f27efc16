"""One job's targets, gathered from all its sources. Only what changed is relabeled again."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from allocator.relabel import Labels
from allocator.targets import Dropped, Target, TargetMaker, entry_of

MAX_TARGETS_PER_SOURCE = 1_000_000

# What one source lists, by served entry. The keys are the outcomes' own bytes, not copies.
Outcomes = dict[bytes, Target | Dropped]


@dataclass
class Difference:
    changed: list[Target] = field(default_factory=list)  # new, or with new discovered labels
    removed: list[int] = field(default_factory=list)


class Catalog:
    def __init__(self, maker: TargetMaker) -> None:
        self._maker = maker
        self._sources: dict[Hashable, Outcomes] = {}
        # Several discovered entries can relabel to one target. The last of them is served.
        self._claims: dict[int, list[Target]] = {}
        self.discovered = 0
        self.kept = 0  # duplicates included

    def prepare(self, source: Hashable, found: Iterable[Labels]) -> Outcomes:
        """The slow half of an update. It changes nothing, so it may run in any thread."""
        known = self._sources.get(source, {})
        outcomes: Outcomes = {}
        for discovered in found:
            entry = entry_of(discovered)
            outcome = known.get(entry) or self._maker.make(discovered, entry)
            outcomes[outcome.entry] = outcome
            if len(outcomes) > MAX_TARGETS_PER_SOURCE:
                raise ValueError(f"more than the limit of {MAX_TARGETS_PER_SOURCE:,} targets")
        return outcomes

    def commit(self, updates: dict[Hashable, Outcomes]) -> Difference:
        """Replace what these sources list, all at once, so a target can pass between them."""
        touched: dict[int, None] = {}
        for source, new in updates.items():
            old = self._sources.pop(source, {})
            if new:
                self._sources[source] = new
            self.discovered += len(new) - len(old)
            for target in _kept_only_in(old, new):
                self._claims[target.id].remove(target)
                self.kept -= 1
                touched[target.id] = None
            for target in _kept_only_in(new, old):
                self._claims.setdefault(target.id, []).append(target)
                self.kept += 1
                touched[target.id] = None

        difference = Difference()
        for target_id in touched:
            if claims := self._claims[target_id]:
                difference.changed.append(claims[-1])
            else:
                del self._claims[target_id]
                difference.removed.append(target_id)
        return difference

    def targets(self) -> list[Target]:
        return [claims[-1] for claims in self._claims.values()]

    def dropped(self) -> Iterator[Dropped]:
        for outcomes in self._sources.values():
            yield from (outcome for outcome in outcomes.values() if isinstance(outcome, Dropped))


def _kept_only_in(these: Outcomes, others: Outcomes) -> Iterator[Target]:
    return (
        outcome
        for entry, outcome in these.items()
        if entry not in others and isinstance(outcome, Target)
    )
