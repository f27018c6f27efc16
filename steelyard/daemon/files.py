"""Notices when files change.

It polls, since change notifications miss network file systems, folders that do not exist yet,
and the symlink swap by which Kubernetes updates a ConfigMap.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

POLL_SECONDS = 0.25
MAX_DEBOUNCE_POLLS = 8  # report a change after this many polls, even if files still change

Stamp = tuple[int, int, int]


def stamps(paths: Iterable[Path]) -> dict[Path, Stamp]:
    """For each file that exists, a value that changes when the file does."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            status = path.stat()
            found[path] = status.st_ino, status.st_size, status.st_ctime_ns
    return found


class FileWatch:
    """Watches whichever files `paths` lists, from the moment it is made."""

    def __init__(self, paths: Callable[[], Iterable[Path]]) -> None:
        self._paths = paths
        self.stamps = stamps(paths())

    def relist(self, already_read: Path) -> None:
        """Call it when one file has named the others, and before those are read."""
        before = {path: stamp for path, stamp in self.stamps.items() if path == already_read}
        self.stamps = stamps(path for path in self._paths() if path != already_read) | before

    async def changed(self) -> None:
        """Waits until files have changed and then stopped changing, so none is half written."""
        previous, changed_polls = self.stamps, 0
        while True:
            await asyncio.sleep(POLL_SECONDS)
            current = await asyncio.to_thread(lambda: stamps(self._paths()))
            changed_polls = changed_polls + 1 if current != self.stamps else 0
            if changed_polls and (current == previous or changed_polls > MAX_DEBOUNCE_POLLS):
                self.stamps = current
                return
            previous = current
