"""Kept targets by job and namespace, for the Target Allocator's feature gate that asks for them."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable

from allocator.engine import Engine
from allocator.targets.target import Target

_SHORTEST_PAUSE_SECONDS = 1.0
_PAUSE_PER_SECOND_COUNTING = 50  # so that it takes a fiftieth of a core at most
_NAMESPACE = ("__meta_kubernetes_namespace",)


class NamespaceCounts:
    """Counted in the background: it takes a pass over every target, too slow for a request."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.latest: dict[tuple[str, ...], int] = {}

    async def run(self) -> None:
        while True:
            await self._engine.started.wait()  # a read before then would place too early
            targets = await self._engine.writer.read(
                lambda state, _: [each.target for each in state.table.assignments.values()]
            )
            self.latest, seconds = await asyncio.to_thread(_count, targets)
            del targets  # or those that depart would be held through the pause
            await asyncio.sleep(max(_SHORTEST_PAUSE_SECONDS, seconds * _PAUSE_PER_SECOND_COUNTING))


def _count(targets: Iterable[Target]) -> tuple[dict[tuple[str, ...], int], float]:
    """The counts, and the CPU seconds that they took."""
    started = time.thread_time()
    counts: Counter[tuple[str, ...]] = Counter(
        (target.job, *target.entry.select(_NAMESPACE)) for target in targets if target.entry
    )
    return counts, time.thread_time() - started
