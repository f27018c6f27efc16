"""One job's targets, gathered from all its sources. Only what changed is relabeled again."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from allocator.targets.relabel import Labels
from allocator.targets.target import Dropped, Target, TargetBuilder, entry_of

MAX_TARGETS_PER_SOURCE = 1_000_000
MAX_BYTES_PER_SOURCE = 1_500_000_000  # a group's labels count once for each of its targets

# What relabeling made of one source's label sets, by their JSON. The keys share the values' bytes.
Outcomes = dict[bytes, Target | Dropped]


class _KeptOnly(Outcomes):
    """The outcomes of part of a DiscoveredLabels, without those that were dropped."""


class DiscoveredLabels(Protocol):
    """Discovered label sets that are held elsewhere, and shared by many jobs."""

    @property
    def origin(self) -> Hashable:
        """Two with the same origin have the same label sets."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Labels]: ...


class LabelFilter:
    """Picks out label sets for one search, reading each origin once however many jobs use it."""

    def __init__(self, is_wanted: Callable[[Labels], bool]) -> None:
        self._is_wanted = is_wanted
        self._picked: dict[Hashable, list[Labels]] = {}

    def pick(self, shared: DiscoveredLabels) -> list[Labels]:
        if (origin := shared.origin) not in self._picked:
            self._picked[origin] = list(filter(self._is_wanted, shared))
        return self._picked[origin]


@dataclass
class Difference:
    changed: list[Target] = field(default_factory=list)  # new, or with new discovered labels
    removed: list[int] = field(default_factory=list)


class TargetSet:
    """Only `prepare` and the counts are safe outside the thread that calls `commit`."""

    def __init__(self, builder: TargetBuilder, shared: Sequence[DiscoveredLabels] = ()) -> None:
        self._builder, self._shared = builder, shared
        self._sources: dict[Hashable, Outcomes] = {}
        # Several discovered entries can relabel to one target. The last of them is served.
        self._served: dict[int, Target] = {}
        self._duplicates: dict[int, list[Target]] = {}  # the others, oldest first
        self._discovered_here = 0  # not counting the shared label sets
        self.kept = 0  # duplicates included

    def __contains__(self, source: Hashable) -> bool:
        return source in self._sources

    @property
    def discovered(self) -> int:
        return self._discovered_here + sum(map(len, self._shared))

    @property
    def duplicates(self) -> int:
        return self.kept - len(self._served)

    def prepare(self, source: Hashable, found: Iterable[Labels]) -> Outcomes:
        """The slow half of an update. It changes nothing, so it may run in any thread."""
        known = self._sources.get(source, {})
        outcomes: Outcomes = {}
        size = 0
        for discovered in found:
            entry = entry_of(discovered)
            outcome = known.get(entry) or self._builder.build(discovered, entry)
            outcomes[outcome.entry] = outcome
            if len(outcomes) > MAX_TARGETS_PER_SOURCE:
                raise ValueError(f"more than the limit of {MAX_TARGETS_PER_SOURCE:,} targets")
            size += len(entry) + (len(outcome.labels_json) if isinstance(outcome, Target) else 0)
            if size > MAX_BYTES_PER_SOURCE:
                raise ValueError(f"more than the limit of {MAX_BYTES_PER_SOURCE:,} bytes of labels")
        return outcomes

    def prepare_kept(self, found: Iterable[Labels]) -> Outcomes:
        """As `prepare`, for shared label sets. What is dropped takes no memory here."""
        kept = _KeptOnly()
        for discovered in found:
            if isinstance(outcome := self._builder.build(discovered, b""), Target):
                entry = entry_of(discovered)
                kept[entry] = msgspec.structs.replace(outcome, entry=entry)
        return kept

    def commit(self, updates: dict[Hashable, Outcomes]) -> Difference:
        """Replace what these sources list, all at once, so a target can pass between them."""
        touched: dict[int, None] = {}
        for source, new in updates.items():
            old = self._sources.pop(source, {})
            if new:
                self._sources[source] = new
            if not isinstance(new, _KeptOnly):
                self._discovered_here += len(new) - len(old)
            for target in _kept_only_in(old, new):
                self._withdraw(target)
                touched[target.id] = None
            for target in _kept_only_in(new, old):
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
        """Where to look for dropped targets: those held here, then shared ones that pass.

        The filtering is done at once. What passes is relabeled again, when it is reached.
        """
        held = [
            o for each in self._sources.values() for o in each.values() if isinstance(o, Dropped)
        ]
        everything: Iterator[Dropped | Labels] = itertools.chain(
            held, *map(label_filter.pick, self._shared)
        )
        return (
            self._builder.build(each, entry_of(each)) if isinstance(each, dict) else each
            for each in itertools.islice(everything, start, None)
        )

    def _withdraw(self, target: Target) -> None:
        claims = [*self._duplicates.pop(target.id, ()), self._served.pop(target.id)]
        claims.remove(target)
        self.kept -= 1
        if claims:
            self._served[target.id] = claims.pop()
        if claims:
            self._duplicates[target.id] = claims


def _kept_only_in(these: Outcomes, others: Outcomes) -> Iterator[Target]:
    return (
        outcome
        for entry, outcome in these.items()
        if entry not in others and isinstance(outcome, Target)
    )
