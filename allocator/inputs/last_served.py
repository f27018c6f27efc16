"""Remembers the targets that each job served, to stand in for a source that cannot be read.

`allocator.db` holds no labels. So they are saved here, in a file for each job, after they have
been served. A file that is lost or late costs nothing unless a source fails during a restart.
"""

import asyncio
import functools
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cramjam
import structlog

from allocator.discovery.groups import from_json
from allocator.state.publishing import Revision, TargetList
from allocator.state.writer import Writer
from allocator.targets.relabel import Labels

FOLDER_NAME = "last-served"
_SHORTEST_PAUSE_SECONDS = 1.0
_PAUSE_PER_SECOND_OF_SAVING = 100  # so that saving takes at most 1% of a core

log = structlog.get_logger()


class LastServed:
    """It belongs to the event loop. Followers run it too, since any of them may restart to lead."""

    def __init__(self, writer: Writer, state_dir: Path | None) -> None:
        self.adopted: dict[str, Iterable[Labels]] = {}  # what another allocator served, by job
        self._writer, self._published = writer, writer.published
        self._folder = state_dir / FOLDER_NAME if state_dir else None
        self._unsaved: set[str] = set()
        self._has_news = asyncio.Event()
        writer.subscribers.append(self._note)

    def labels(self, job: str) -> Iterable[Labels]:
        """The discovered labels of its targets, some perhaps twice. Iterate in a thread."""
        if job in self._published.latest.known_jobs:
            return _decode(each.body for each in self._lists(job))
        if job in self.adopted:
            return self.adopted[job]
        return _load(self._folder / _file_name(job)) if self._folder else ()

    async def run(self) -> None:
        if not (folder := self._folder):
            return
        with ThreadPoolExecutor(1, thread_name_prefix="last-served") as thread:
            try:
                while True:
                    await self._has_news.wait()
                    self._has_news.clear()
                    await self._writer.served()
                    saving = thread.submit(self._next_save(folder))
                    seconds = await asyncio.shield(asyncio.wrap_future(saving))
                    pause = seconds * _PAUSE_PER_SECOND_OF_SAVING
                    await asyncio.sleep(max(pause, _SHORTEST_PAUSE_SECONDS))
            finally:
                thread.submit(self._next_save(folder))

    def _note(self, revision: Revision) -> None:
        self._unsaved.update(job for job, _ in revision.lists)
        for job in self.adopted.keys() & revision.known_jobs:
            del self.adopted[job]
        if self._unsaved:
            self._has_news.set()

    def _next_save(self, folder: Path) -> Callable[[], float]:
        """A job that is not served yet keeps the file that it has."""
        latest = self._published.latest
        due = {job: self._lists(job) for job in self._unsaved & latest.known_jobs}
        self._unsaved -= due.keys()
        if latest.jobs is not None:
            self._unsaved &= latest.jobs.keys()
        return functools.partial(_save, folder, due, latest.jobs)

    def _lists(self, job: str) -> list[TargetList]:
        collectors = self._published.latest.summary.collectors
        lists = (self._published.target_list(job, name) for name in collectors)
        return [each for each in lists if each.entries]


def _file_name(job: str) -> str:
    return f"{hashlib.sha256(job.encode()).hexdigest()[:32]}.jsonl.zst"


def _save(
    folder: Path, due: Mapping[str, Sequence[TargetList]], all_jobs: Iterable[str] | None
) -> float:
    """Writes each collector's list as one line. Returns the CPU time that this took."""
    began = time.thread_time()
    try:
        folder.mkdir(mode=0o700, exist_ok=True)  # a label may hold a secret
        if all_jobs is not None:
            for name in {path.name for path in folder.iterdir()} - set(map(_file_name, all_jobs)):
                (folder / name).unlink()
        for job, lists in due.items():
            _replace(folder / _file_name(job), lists)
    except OSError as error:
        log.warning("cannot save the targets last served", error=str(error))
    return time.thread_time() - began


def _replace(path: Path, lists: Sequence[TargetList]) -> None:
    draft = path.with_name("draft")
    try:
        with draft.open("wb") as file:
            for each in lists:
                file.writelines(cramjam.zstd.compress(piece, level=1) for piece in each.pieces())
                file.write(cramjam.zstd.compress(b"\n"))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _load(path: Path) -> Iterator[Labels]:
    try:
        yield from _decode(bytes(cramjam.zstd.decompress(path.read_bytes())).splitlines())
    except FileNotFoundError:
        pass
    except (OSError, ValueError, cramjam.DecompressionError) as error:
        log.warning("cannot read the targets last served", file=str(path), error=str(error))


def _decode(lists: Iterable[bytes]) -> Iterator[Labels]:
    return (labels for body in lists for labels in from_json([body], {}))
