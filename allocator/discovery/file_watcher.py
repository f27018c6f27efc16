"""Polls the files of all jobs in one pass. `steelyard.daemon.files` says why it polls."""

import asyncio
import fnmatch
import os
import re
from collections.abc import Iterable
from pathlib import Path

from steelyard.daemon.files import MAX_DEBOUNCE_POLLS, POLL_SECONDS, Stamp, stamps

Patterns = tuple[Path, ...]  # only their last parts can have wildcards
Stamps = dict[Path, Stamp]

_SOURCES_PER_SECOND = 1000  # with more sources, passes are further apart
_WILDCARD = re.compile(r"[*?[]")


class FileWatcher:
    """It belongs to the event loop, and polls only while somebody waits."""

    def __init__(self) -> None:
        # Each waits for stamps that differ from those that it knows. None differs from any.
        self._waiting: dict[asyncio.Future[Stamps], tuple[Patterns, Stamps | None]] = {}
        self._polling: asyncio.Task[None] | None = None
        self._matcher = _Matcher()

    async def changed(self, patterns: Patterns, known: Stamps) -> Stamps:
        """Waits until files have changed and then stopped changing, so none is half written."""
        current = await self._differing(patterns, known)
        for _ in range(MAX_DEBOUNCE_POLLS):
            previous, current = current, await self._differing(patterns, None)
            if current == previous:
                break
        return current

    async def _differing(self, patterns: Patterns, known: Stamps | None) -> Stamps:
        future = asyncio.get_running_loop().create_future()
        self._waiting[future] = patterns, known
        if not self._polling or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            current: Stamps = await future
        finally:
            del self._waiting[future]
        return current

    async def _poll(self) -> None:
        while self._waiting:
            await asyncio.sleep(max(POLL_SECONDS, len(self._waiting) / _SOURCES_PER_SECOND))
            waiting = dict(self._waiting)
            wanted = {patterns for patterns, _ in waiting.values()}
            current = await asyncio.to_thread(self._matcher.stamps, wanted)
            for future, (patterns, known) in waiting.items():
                if current[patterns] != known and not future.done():
                    future.set_result(current[patterns])


def stamps_now(patterns: Patterns) -> Stamps:
    return _Matcher().stamps([patterns])[patterns]


class _Matcher:
    """Lists each folder once in a pass, and matches its names again only when they change."""

    def __init__(self) -> None:
        self._folders: dict[Path, _Folder] = {}

    def stamps(self, wanted: Iterable[Patterns]) -> dict[Patterns, Stamps]:
        last, self._folders = self._folders, {}

        def matching(pattern: Path) -> list[Path]:
            if not _WILDCARD.search(pattern.name):
                return [pattern]
            if (path := pattern.parent) not in self._folders:
                folder = _Folder(path)
                is_unchanged = path in last and last[path].names == folder.names
                self._folders[path] = last[path] if is_unchanged else folder
            return self._folders[path].matching(pattern.name)

        return {each: stamps(p for pattern in each for p in matching(pattern)) for each in wanted}


class _Folder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._matches: dict[str, list[Path]] = {}
        try:
            self.names = os.listdir(path)  # noqa: PTH208 - most names never need to be paths
        except OSError:
            self.names = []

    def matching(self, pattern: str) -> list[Path]:
        if pattern not in self._matches:
            names = sorted(fnmatch.filter(self.names, pattern))
            self._matches[pattern] = [self._path / name for name in names]
        return self._matches[pattern]
