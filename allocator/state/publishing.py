"""What collectors are served. The event loop reads it without waiting for the writer."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from allocator.config.jobs import Job
from allocator.config.top_level import ConfigFile
from allocator.placement.allocation import Allocation
from allocator.placement.model import Loss, LossCause
from allocator.placement.summary import Summary, summarize
from allocator.placement.table import Changes
from allocator.targets.packing import Entry

ENTRIES_PER_PIECE = 200


class TargetList:
    """One collector's targets for one job. The reply is written for each poll, to save memory."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = tuple(entries)

    @property
    def body(self) -> bytes:
        return b"".join(self.pieces())

    @functools.cached_property
    def size(self) -> int:
        commas = max(len(self.entries) - 1, 0)
        return sum(entry.size for entry in self.entries) + commas + len(b"[]")

    def pieces(self) -> Iterator[bytes]:
        """The body, in parts small enough to stay in the CPU's cache until they are sent."""
        for start in range(0, len(self.entries) or 1, ENTRIES_PER_PIECE):
            end = start + ENTRIES_PER_PIECE
            parts = [entry.json() for entry in self.entries[start:end]] or [b""]
            parts[0] = (b"," if start else b"[") + parts[0]
            if end >= len(self.entries):
                parts[-1] += b"]"
            yield b",".join(parts)


_EMPTY = TargetList(())


@dataclass(frozen=True)
class Revision:
    """What a commit changed. It shares nothing mutable with the allocation."""

    number: int
    config: ConfigFile
    jobs: Mapping[str, Job] | None  # None until the whole list is known
    fleet_is_known: bool
    known_jobs: frozenset[str]  # those whose lists may be served
    lists: Mapping[tuple[str, str], TargetList]  # those that changed, by job and collector
    changes: Changes
    summary: Summary
    new_losses: Sequence[Loss]
    losses: Mapping[LossCause, int]  # how many this process has seen

    @classmethod
    def of(cls, allocation: Allocation, changes: Changes, new_losses: Sequence[Loss]) -> Self:
        table = allocation.table

        def target_list(job: str, name: str) -> TargetList:
            listed = table.collectors[name].listed(job) if name in table.collectors else ()
            return TargetList([entry for each in listed if (entry := each.target.entry)])

        return cls(
            number=table.revision - 1,
            config=allocation.config,
            jobs=allocation.jobs,
            fleet_is_known=allocation.fleet_is_known,
            known_jobs=frozenset(allocation.known_jobs if allocation.fleet_is_known else ()),
            lists={key: target_list(*key) for key in changes.lists},
            changes=changes,
            summary=summarize(allocation),
            new_losses=new_losses,
            losses=dict(table.history.losses),
        )


class Published:
    """What collectors are served: the sum of all revisions so far."""

    def __init__(self, first: Revision) -> None:
        self._lists: dict[tuple[str, str], TargetList] = {}
        self.apply(first)

    def apply(self, revision: Revision) -> None:
        self.latest = revision
        for key, target_list in revision.lists.items():
            if target_list.entries:
                self._lists[key] = target_list
            else:
                self._lists.pop(key, None)

    def target_list(self, job: str, collector: str) -> TargetList:
        return self._lists.get((job, collector), _EMPTY)
