"""The stream of assignments. Only changed ids are kept for a reader, so it builds no backlog."""

import asyncio
import functools
from collections.abc import AsyncGenerator, Collection

from allocator.api import messages
from allocator.placement.allocation import Allocation
from allocator.state.publishing import Revision
from allocator.state.writer import Writer
from allocator.targets.target import format_id
from steelyard.daemon import waiting
from steelyard.v1 import allocator_pb2 as pb

_HEARTBEAT_SECONDS = 5.0
_BATCH = 2000  # keeps a message far below gRPC's default limit of 4 MiB
_MAX_PENDING = 50_000  # beyond this, a new snapshot is as cheap


class Watch:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._pending: set[int] | None = None  # None stands for a whole snapshot
        self._changed = asyncio.Event()

    async def messages(self) -> AsyncGenerator[pb.WatchAssignmentsResponse, None]:
        self._writer.subscribers.append(self._note)
        try:
            while True:
                pending, self._pending = self._pending, set()
                self._changed.clear()
                batches = await self._writer.read(functools.partial(_encode, pending))
                if batches is None:
                    self._add_pending(pending)
                    version = self._writer.published.latest.number
                    batches = (
                        [] if pending is None else [pb.WatchAssignmentsResponse(version=version)]
                    )
                for message in batches:
                    yield message
                await waiting.set_or_after(_HEARTBEAT_SECONDS, self._changed)
        finally:
            self._writer.subscribers.remove(self._note)

    def _note(self, revision: Revision) -> None:
        if revision.changes.served:
            self._add_pending(revision.changes.served)
            self._changed.set()

    def _add_pending(self, ids: Collection[int] | None) -> None:
        if ids is None or self._pending is None or len(self._pending) + len(ids) > _MAX_PENDING:
            self._pending = None
        else:
            self._pending.update(ids)


def _encode(
    pending: Collection[int] | None, allocation: Allocation, _now: float
) -> list[pb.WatchAssignmentsResponse] | None:
    """None while the allocation is ahead of what has been committed."""
    if allocation.table.changes:
        return None
    assignments = allocation.table.assignments
    ids = sorted(assignments if pending is None else pending)
    batches = [ids[start : start + _BATCH] for start in range(0, len(ids) or 1, _BATCH)]
    return [
        pb.WatchAssignmentsResponse(
            version=allocation.table.revision - 1,
            reset=pending is None and batch is batches[0],
            assignments=[
                messages.assignment_message(assignments[i]) for i in batch if i in assignments
            ],
            removed_target_ids=[format_id(i) for i in batch if i not in assignments],
            more=batch is not batches[-1],
        )
        for batch in batches
    ]
