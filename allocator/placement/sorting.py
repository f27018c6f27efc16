"""One sort of a million items would hold the GIL, and so the health probes, for a second."""

import heapq
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T", bound=Any)

_RUN = 20_000


def sorted_in_runs(items: list[T], key: Callable[[T], Any] | None = None) -> list[T]:
    """As `sorted`, but other threads get their turns meanwhile."""
    if len(items) <= _RUN:
        return sorted(items, key=key)
    starts = range(0, len(items), _RUN)
    runs = [sorted(items[start : start + _RUN], key=key) for start in starts]
    return list(heapq.merge(*runs, key=key))
