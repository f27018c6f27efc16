"""What every kind of discovery provides."""

from collections.abc import AsyncGenerator, Hashable, Iterable, Mapping
from typing import Protocol

from allocator.config.discovery import StaticConfig
from allocator.discovery.groups import expand
from allocator.targets.relabel import Labels

# For each part of a source that changed, such as one file: all that it now lists, or why that is
# unknown. Iterating may be slow and may raise ValueError, so it is done in a thread.
Update = Mapping[str, Iterable[Labels] | ValueError]


class Retained(tuple[Labels, ...]):
    """Label sets that their source keeps in memory, so a job need not keep those that it drops."""

    __slots__ = ()


class Source(Hashable, Protocol):
    def updates(self) -> AsyncGenerator[Update, None]:
        """First every part, then parts as they change. A part that fails keeps its targets."""


def host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class StaticSource:
    def __init__(self, groups: Iterable[StaticConfig]) -> None:
        self._found = [found for g in groups for found in expand(g.targets, g.labels, {})]

    async def updates(self) -> AsyncGenerator[Update, None]:
        yield {"static_configs": self._found}
