"""What is known of one discovery config, for all the jobs that have it."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass

import cramjam
import msgspec

from allocator.config.delegated import Delegated
from allocator.discovery.delegated.trust import Trust
from allocator.targets.relabel import Labels

# Prometheus adds these from the job's settings. Those that count are the real job's.
_JOB_SETTINGS = frozenset(
    (
        "__scrape_interval__",
        "__scrape_timeout__",
        "__scrape_native_histograms__",
        "__always_scrape_classic_histograms__",
        "__convert_classic_histograms_to_nhcb__",
    )
)


class _Target(msgspec.Struct, rename="camel"):
    discovered_labels: Labels


class _Targets(msgspec.Struct, rename="camel"):
    dropped_targets: list[msgspec.Raw]


class _Reply(msgspec.Struct):
    data: _Targets


@dataclass(frozen=True)
class PoolTargets:
    """A pool's targets. Iterate over it in a thread, for their discovered labels."""

    pool: str
    count: int
    _packed: bytes  # sorted, since Prometheus's order varies, so that equal lists compare equal

    @classmethod
    def of(cls, pool: str, reply: bytes) -> "PoolTargets":
        found = msgspec.json.decode(reply, type=_Reply).data.dropped_targets
        lines = b"\n".join(sorted(map(bytes, found)))
        return cls(pool, len(found), bytes(cramjam.zstd.compress(lines, level=1)))

    def __iter__(self) -> Iterator[Labels]:
        for line in bytes(cramjam.zstd.decompress(self._packed)).splitlines():
            labels = msgspec.json.decode(line, type=_Target).discovered_labels
            yield {k: v for k, v in labels.items() if v != self.pool and k not in _JOB_SETTINGS}


class Pool:
    """The supervisor writes it and sources read it, all on the event loop."""

    def __init__(self, name: str, config: Delegated) -> None:
        self.name, self.config = name, config
        self.trust = Trust(config.kind, config.refresh_interval, time.monotonic())
        self.believed: PoolTargets | None = None
        self.problem = ""
        self.readers: set[asyncio.Event] = set()  # each is set when either of those changes
        # None: not checked yet. "": Prometheus loads it. Otherwise, why it does not.
        self.refusal: str | None = None
        self.syncs = 0.0
        self._latest: PoolTargets | None = None

    def take(self, targets: PoolTargets) -> None:
        if targets != self._latest:
            self._latest = targets
            self.trust.listed(targets.count, time.monotonic())

    def start_over(self, cause: str) -> None:
        self.trust.start_over(time.monotonic(), cause)
        self.syncs, self._latest = 0, None
        self.publish()

    def publish(self) -> None:
        now, before = time.monotonic(), (self.believed, self.problem)
        if self._latest and self.trust.believes(now) and self._latest != self.believed:
            self.believed = self._latest
        self.problem = self.refusal or self.trust.problem(now)
        if before != (self.believed, self.problem):
            for reader in self.readers:
                reader.set()
