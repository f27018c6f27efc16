"""What a source has discovered, before any job relabels it. Many jobs can share one copy."""

import functools
import threading
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, MutableSequence, Sequence
from typing import Protocol, Self

from allocator.targets.packing import Entry, entry_of
from allocator.targets.relabel import Labels
from allocator.targets.screen import Screen

MAX_TARGETS_PER_SOURCE = 1_000_000
MAX_BYTES_PER_SOURCE = 1_500_000_000  # a group's labels count once for each of its targets
_MAX_GROUPINGS = 32

_Groups = dict[tuple[str, ...], MutableSequence[int]]  # the positions of entries, by their values


class Discovered(Protocol):
    """All that one part of a source lists, such as one file. Any thread may read it."""

    @property
    def entries(self) -> Iterable[Entry]: ...
    def __len__(self) -> int: ...


def check_size(size: int) -> None:
    if size > MAX_BYTES_PER_SOURCE:
        raise ValueError(f"more than the limit of {MAX_BYTES_PER_SOURCE:,} bytes of labels")


class LabelSets:
    """Distinct label sets, in order. They never change, so any thread may read them."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = {entry: entry for entry in entries}
        self._groupings: dict[tuple[str, ...], _Groups] = {}
        self._grouping = threading.Lock()  # or jobs that start together would each do the work

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Labels]:
        return map(Entry.labels, self.entries)

    def replaced_by(self, found: Iterable[Labels]) -> "LabelSets":
        """The new ones share the memory of those that are here too. Raises ValueError."""
        try:
            return LabelSets(self.entries.get(entry, entry) for entry in _within_limits(found))
        except RecursionError:  # `found` decodes as it is read
            raise ValueError("nested too deeply") from None

    def passing(self, screen: Screen) -> Iterable[Entry]:
        """Asks the screen once about each distinct set of the values that it reads.

        A cluster has far fewer Services than endpoints. Its monitors mostly select by the same
        names, so they share the work of grouping too.
        """
        if not screen.names:
            return self.entries
        with self._grouping:
            groups = self._grouped_by(screen.names)
        passing = screen.passing(list(groups))
        if len(passing) == len(groups):
            return self.entries
        entries = list(self.entries)
        return [entries[n] for n in sorted(n for row in passing for n in groups[row])]

    def _grouped_by(self, names: tuple[str, ...]) -> _Groups:
        if (groups := self._groupings.get(names)) is None:
            groups = defaultdict(functools.partial(array, "I"))
            for position, entry in enumerate(self.entries):
                groups[entry.select(names)].append(position)
            if len(self._groupings) >= _MAX_GROUPINGS:
                self._groupings = {}
            self._groupings[names] = groups
        return groups


class LabelChanges(LabelSets):
    """The label sets that are new in `whole`, which is too large to list again at each change."""

    def __init__(
        self, whole: Discovered, added: Iterable[Entry], removed: Collection[Entry] | None
    ) -> None:
        """With None for `removed`, these replace all that came before."""
        super().__init__(added)
        self.whole, self.removed = whole, removed

    @classmethod
    def merged(cls, changes: Sequence[Self]) -> Self:
        """What these come to, one after the other. Only the first may replace all."""
        first = changes[0]
        if len(changes) == 1:
            return first
        is_present: dict[Entry, bool] = {}
        for each in changes:
            is_present |= dict.fromkeys(each.removed or (), False)
            is_present |= dict.fromkeys(each.entries, True)
        removed = [entry for entry, present in is_present.items() if not present]
        added = filter(is_present.get, is_present)
        return cls(first.whole, added, None if first.removed is None else removed)


def _within_limits(found: Iterable[Labels]) -> Iterator[Entry]:
    size = 0
    for count, entry in enumerate(map(entry_of, found), 1):
        if count > MAX_TARGETS_PER_SOURCE:
            raise ValueError(f"more than the limit of {MAX_TARGETS_PER_SOURCE:,} targets")
        check_size(size := size + entry.size)
        yield entry
