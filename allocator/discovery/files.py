"""`file_sd_configs`: JSON or YAML files of target groups."""

import asyncio
import contextlib
import glob
import os
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path

import pydantic
import structlog

from allocator.config.discovery import FileSdConfig
from allocator.discovery.groups import MAX_BYTES, expand, from_json
from allocator.discovery.source import Update
from allocator.targets.relabel import Labels
from steelyard.daemon import documents, schema
from steelyard.daemon.fields import LabelValue
from steelyard.daemon.files import FileWatch, Stamp

_BLOCK_BYTES = 1 << 16

log = structlog.get_logger()


class _Group(schema.Model):
    targets: list[str] = []
    labels: dict[schema.Name, LabelValue] = {}


class _Groups(pydantic.RootModel[list[_Group]]):
    pass


class FileSource:
    def __init__(self, config: FileSdConfig, folder: Path) -> None:
        """Relative patterns start from `folder`, which is the config file's."""
        self._patterns = [folder / pattern for pattern in config.files]
        self._refresh_interval = config.refresh_interval

    async def updates(self) -> AsyncGenerator[Update, None]:
        watch = FileWatch(self._paths)
        if not watch.stamps:
            log.warning("no target file exists yet", patterns=list(map(str, self._patterns)))
        seen: dict[Path, Stamp | None] = {}
        while True:
            current = watch.stamps
            yield {
                **{str(path): () for path in seen if path not in current},
                **{str(path): _read(path) for path in current if current[path] != seen.get(path)},
            }
            seen = dict.fromkeys(current)  # no stamps: a timeout below rereads every file
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._refresh_interval):
                    await watch.changed()
                    seen = dict(current)

    def part_of(self, labels: Labels) -> str | None:
        return labels.get("__meta_filepath")

    def _paths(self) -> Iterator[Path]:
        for pattern in self._patterns:
            yield from (pattern.parent / name for name in sorted(_matching(pattern)))


def _matching(pattern: Path) -> list[str]:
    # Path.glob would raise on a name such as **.json, which Prometheus takes.
    return glob.glob(pattern.name, root_dir=pattern.parent, include_hidden=True)  # noqa: PTH207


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
