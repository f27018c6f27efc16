"""`file_sd_configs`: JSON or YAML files of target groups."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path

import pydantic
import structlog

from allocator.config.discovery import FileSdConfig
from allocator.discovery.file_watcher import FileWatcher, Stamps, stamps_now
from allocator.discovery.groups import MAX_BYTES, expand, from_json
from allocator.discovery.shared_lists import SharedList, SharedLists
from allocator.discovery.source import Update
from allocator.targets.label_sets import LabelSets
from allocator.targets.relabel import Labels
from steelyard.daemon import documents, schema
from steelyard.daemon.fields import LabelValue

_BLOCK_BYTES = 1 << 16

log = structlog.get_logger()


class _Group(schema.Model):
    targets: list[str] = []
    labels: dict[schema.Name, LabelValue] = {}


class _Groups(pydantic.RootModel[list[_Group]]):
    pass


class FileSource:
    def __init__(
        self, config: FileSdConfig, folder: Path, watcher: FileWatcher, lists: SharedLists
    ) -> None:
        """Relative patterns start from `folder`, which is the config file's."""
        self._patterns = tuple(folder / pattern for pattern in config.files)
        self._refresh_interval = config.refresh_interval
        self._watcher, self._lists = watcher, lists

    async def updates(self) -> AsyncGenerator[Update, None]:
        due = stamps = stamps_now(self._patterns)
        if not stamps:
            log.warning("no target file exists yet", patterns=list(map(str, self._patterns)))
        held: dict[Path, SharedList] = {}
        while True:
            gone: Update = {str(path): () for path in held if path not in stamps}
            held = {path: self._lists.get(path) for path in stamps}
            yield {**gone, **await self._read_all(due, held)}
            known = due = stamps  # a timeout below reads every file again
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._refresh_interval):
                    stamps = await self._watcher.changed(self._patterns, known)
                    due = {path: new for path, new in stamps.items() if new != known.get(path)}

    def part_of(self, labels: Labels) -> str | None:
        return labels.get("__meta_filepath")

    async def _read_all(self, due: Stamps, lists: dict[Path, SharedList]) -> Update:
        async def read(path: Path) -> LabelSets | ValueError:
            async def fetch() -> Iterator[Labels]:
                return _read(path)

            return await lists[path].read(fetch, max_age=self._refresh_interval, version=due[path])

        return dict(zip(map(str, due), await asyncio.gather(*map(read, due)), strict=True))


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        written = os.fstat(file.fileno()).st_mtime_ns
        while block := file.read(_BLOCK_BYTES):
            # A mix of the old and the new content could still be valid JSON.
            if os.fstat(file.fileno()).st_mtime_ns != written:
                raise ValueError(
                    "overwritten while it was being read; rename a new file into place"
                )
            yield block


def _read(path: Path) -> Iterator[Labels]:
    meta = {"__meta_filepath": str(path)}
    try:
        if path.suffix.lower() != ".json":
            for document in documents.read(path):
                for group in schema.validate(_Groups, document).root:
                    yield from expand(group.targets, group.labels, meta)
        elif path.stat().st_size > MAX_BYTES:
            raise ValueError(f"larger than the limit of {MAX_BYTES >> 30} GiB")
        else:
            yield from from_json(_blocks(path), meta)
    except documents.ConfigError as error:
        first = str(error.problems[0]).removeprefix(f"{path}:")
        raise ValueError(f"line {first}" if error.problems[0].line else first.strip()) from None
    except OSError as error:
        raise ValueError(error.strerror) from None
