"""One job's targets, gathered from all its sources. Only what changed is relabeled again."""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from allocator.targets.label_sets import Discovered, LabelChanges, LabelSets, check_size
from allocator.targets.packing import Entry
from allocator.targets.relabel import Labels
from allocator.targets.target import Dropped, Target, TargetBuilder


class Outcomes(NamedTuple):
    """What relabeling made of one source. What it dropped takes no memory of the job's own."""

    discovered: Discovered
    kept: dict[Entry, Target]
    removed: Collection[Entry] | None = None  # None if `kept` is all, and not only what is new

    @property
    def changes_nothing(self) -> bool:
        return not (self.kept or self.removed is None or self.removed)


class LabelFilter:
    """Picks out entries for one search, reading each source once however many jobs share it."""

    def __init__(self, is_wanted: Callable[[Entry], bool]) -> None:
        self._is_wanted = is_wanted
        self._picked: dict[Discovered, list[Entry]] = {}

    def pick(self, discovered: Discovered) -> list[Entry]:
        if discovered not in self._picked:
            self._picked[discovered] = list(filter(self._is_wanted, discovered.entries))
        return self._picked[discovered]


@dataclass
class Difference:
    changed: list[Target] = field(default_factory=list)  # new, or with new discovered labels
    removed: list[int] = field(default_factory=list)


class TargetSet:
    """Only `prepare` and the counts are safe outside the thread that calls `commit`."""

    def __init__(self, builder: TargetBuilder) -> None:
        self._builder = builder
        self._sources: dict[Hashable, Outcomes] = {}
        # Several discovered entries can relabel to one target. The last of them is served.
        self._served: dict[int, Target] = {}
        self._duplicates: dict[int, list[Target]] = {}  # the others, oldest first
        self.kept = 0  # duplicates included

    @property
    def discovered(self) -> int:
        sources = list(self._sources.values())  # an atomic copy: `commit` may be running
        return sum(len(each.discovered) for each in sources)

    @property
    def duplicates(self) -> int:
        return self.kept - len(self._served)

    def prepare(self, source: Hashable, found: Iterable[Labels]) -> Outcomes:
        """The slow half of an update. It changes nothing, so it may run in any thread."""
        old = self._sources.get(source) or Outcomes(LabelSets(), {})
        if isinstance(found, LabelChanges):
            kept = dict(self._keep(found, old.kept, ()))
            removed = found.removed and [entry for entry in found.removed if entry in old.kept]
            return Outcomes(found.whole, kept, removed)

        assert isinstance(old.discovered, LabelSets)
        found = found if isinstance(found, LabelSets) else old.discovered.replaced_by(found)
        kept, size = {}, 0
        for entry, target in self._keep(found, old.kept, old.discovered.entries):
            kept[entry] = target
            check_size(size := size + target.packed_labels.size)
        return Outcomes(found, kept)

    def commit(self, updates: dict[Hashable, Outcomes]) -> Difference:
        """Replace what these sources list, all at once, so a target can pass between them."""
        touched: dict[int, None] = {}
        for source, new in updates.items():
            gone, added = self._replace(source, new)
            for target in gone:
                self._withdraw(target)
                touched[target.id] = None
            for target in added:
                if target.id in self._served:
                    self._duplicates.setdefault(target.id, []).append(self._served[target.id])
                self._served[target.id] = target
                self.kept += 1
                touched[target.id] = None

        difference = Difference()
        for target_id in touched:
            if served := self._served.get(target_id):
                difference.changed.append(served)
            else:
                difference.removed.append(target_id)
        return difference

    def targets(self) -> list[Target]:
        return list(self._served.values())

    def outcomes(self, label_filter: LabelFilter, start: int = 0) -> Iterator[Target | Dropped]:
        """Where to look for dropped targets: the entries that pass, and are not known to be kept.

        The filtering is done at once. What passes is relabeled again, when it is reached.
        """
        entries = itertools.chain(
            *(
                itertools.filterfalse(each.kept.__contains__, label_filter.pick(each.discovered))
                for each in self._sources.values()
            )
        )
        return (self._builder.build(e.labels(), e) for e in itertools.islice(entries, start, None))

    def _keep(
        self, found: LabelSets, kept_before: dict[Entry, Target], seen_before: Collection[Entry]
    ) -> Iterator[tuple[Entry, Target]]:
        builder = self._builder
        for entry in found.passing(builder.screen):
            if known := kept_before.get(entry):
                yield entry, known
            elif entry not in seen_before:
                outcome = builder.build(entry.labels(), entry)
                if isinstance(outcome, Target):
                    yield entry, outcome

    def _replace(self, source: Hashable, new: Outcomes) -> tuple[list[Target], list[Target]]:
        """Returns the targets that the source has lost, and those that it has gained."""
        kept = self._sources[source].kept if source in self._sources else {}
        added = [target for entry, target in new.kept.items() if entry not in kept]
        if new.removed is not None:
            kept |= new.kept
            return [kept.pop(entry) for entry in new.removed], added
        self._sources[source] = new
        if isinstance(new.discovered, LabelSets) and not new.discovered:
            del self._sources[source]
        return [target for entry, target in kept.items() if entry not in new.kept], added

    def _withdraw(self, target: Target) -> None:
        claims = [*self._duplicates.pop(target.id, ()), self._served.pop(target.id)]
        claims.remove(target)
        self.kept -= 1
        if claims:
            self._served[target.id] = claims.pop()
        if claims:
            self._duplicates[target.id] = claims
