"""What every kind of discovery provides."""

from collections.abc import AsyncGenerator, Hashable, Iterable, Mapping
from typing import Protocol

from allocator.config.discovery import StaticConfig
from allocator.discovery.groups import expand
from allocator.targets.relabel import Labels

# Maps each changed part of a source, such as one file, to all of its label sets, or to the error
# from reading it. Iterate in a thread: it may be slow, and may raise ValueError.
# Given as LabelSets, they are shared with other jobs; as LabelChanges, they are only what is new.
Update = Mapping[str, Iterable[Labels] | ValueError]


class Source(Hashable, Protocol):
    def updates(self) -> AsyncGenerator[Update, None]:
        """Yields every part first, then parts as they change. It runs on the event loop.

        For a part that reports an error, the caller keeps that part's last targets.
        """

    def part_of(self, labels: Labels) -> str | None:
        """The part that would have failed to list a target with these labels, if it is ours."""


def host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class StaticSource:
    def __init__(self, groups: Iterable[StaticConfig]) -> None:
        self._found = [found for g in groups for found in expand(g.targets, g.labels, {})]

    async def updates(self) -> AsyncGenerator[Update, None]:
        yield {"static_configs": self._found}

    def part_of(self, labels: Labels) -> None:
        """It cannot fail."""
