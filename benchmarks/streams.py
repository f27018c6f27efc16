"""200 readers of one pipeline with one of them stalled, beside the same readers with none."""

import asyncio
import contextlib
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks import scraping, skipping
from benchmarks.scored_hosts import host_names, resource
from lab import stack, usage
from lab.exporters import Exporter
from lab.servers import Daemon
from steelyard.connection import Endpoint
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1.metricsd_pb2_grpc import MetricsServiceStub

READERS = 200
HOSTS = 2000
INTERVAL = "300ms"
BASELINE_UPDATES, STALLED_UPDATES = 30, 200
DELAY_GOAL = 1.25
GROWTH_GOAL = 0.25  # of what a queue for the stalled reader would hold

# One connection per reader and a small window, or gRPC would keep buffering for a stalled reader.
_OPTIONS = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]


class _Update(NamedTuple):
    """One version, measured when the last of the non-stalling readers received it."""

    version: int
    delay: float
    size: int
    resident: int


def main() -> bool:
    print(f"\n{READERS} readers of {HOSTS:,} hosts, all of which change every {INTERVAL}")
    skipping.require_prometheus()
    with contextlib.ExitStack() as started:
        baseline, stalled, backlog = asyncio.run(_measure(_start_metricsd(started)))
    delays = [median(update.delay for update in phase) for phase in (baseline, stalled)]
    quarter = len(stalled) // 4
    early, late = (
        median(u.resident for u in part) for part in (stalled[:quarter], stalled[-quarter:])
    )
    queue = sum(update.size for update in stalled[quarter:])
    print(
        f"From the query to the last reader: {delays[0] * 1e3:.0f} ms with none stalled, ", end=""
    )
    print(f"{delays[1] * 1e3:.0f} ms with one; ratio {delays[1] / delays[0]:.2f}")
    print(f"metricsd's memory during the stall: {early / 1e6:.1f} MB, then {late / 1e6:.1f} MB")
    print(f"A queue would have added {queue / 1e6:.1f} MB; ratio {(late - early) / queue:.2f}")
    print(f"Of {len(stalled)} updates, the stalled reader read {backlog} before it had the latest.")
    print(f"The goals are ratios of {DELAY_GOAL} and {GROWTH_GOAL} at most.")
    has_stalled = backlog < len(stalled) / 2
    is_flat = late - early <= GROWTH_GOAL * queue
    return has_stalled and is_flat and delays[1] <= DELAY_GOAL * delays[0]


def _start_metricsd(started: contextlib.ExitStack) -> Daemon:
    start = started.enter_context
    folder = Path(start(tempfile.TemporaryDirectory()))
    exporter = Exporter("".join(f'zero{{host="{host}"}} 0\n' for host in host_names(HOSTS)))
    prometheus = start(scraping.prometheus_for(exporter, folder))
    # Each host's value is the time of the query, from which a reader can tell its delay.
    query = {"query": "zero + time()", "interval": INTERVAL, "maxAge": "1m"}
    params = {"datasource": "clock", "scale": "raw", "mapping": {"label": "host"}}
    config = stack.write_yaml(
        folder / "metricsd.yaml",
        resource("Datasource", "clock", prometheus=query),
        resource("Pipeline", "clock", weighers=[{"params": params}]),
    )
    return start(Daemon("metricsd", config, f"--prometheus-url={prometheus.url}"))


async def _measure(metricsd: Daemon) -> tuple[list[_Update], list[_Update], int]:
    """Updates before and after the stall, those during it, and the stalled reader's backlog."""
    complete: asyncio.Queue[_Update] = asyncio.Queue()
    arrivals: Counter[int] = Counter()
    queried_at: dict[int, float] = {}

    async def read(call: Any) -> None:
        held = 0
        async for message in call:
            if message.HasField("snapshot"):
                queried_at[message.version] = message.snapshot.rules.max_score
                # Versions that this reader skipped count as received now.
                for version in range(held + 1, message.version + 1):
                    arrivals[version] += 1
                    if arrivals[version] == READERS - 1 and version in queried_at:
                        delay = time.time() - queried_at[version]
                        size, resident = message.ByteSize(), usage.resident_bytes(metricsd)
                        complete.put_nowait(_Update(version, delay, size, resident))
                held = message.version

    async def updates(count: int) -> list[_Update]:
        return [await asyncio.wait_for(complete.get(), 60) for _ in range(count)]

    async def keep_up(call: Any, count: int) -> list[_Update]:
        """Like `updates`, while also reading from `call`."""
        phase = asyncio.create_task(updates(count))
        while not phase.done():
            await call.read()
        return phase.result()

    async with contextlib.AsyncExitStack() as opened, asyncio.TaskGroup() as group:
        endpoint, request = (
            Endpoint(metricsd.grpc_address),
            pb.WatchDecisionsRequest(pipeline="clock"),
        )
        channels = [
            await opened.enter_async_context(endpoint.async_channel(_OPTIONS))
            for _ in range(READERS)
        ]
        odd_one, *others = (
            MetricsServiceStub(c).WatchDecisions(request, wait_for_ready=True) for c in channels
        )
        readers = [group.create_task(read(call)) for call in others]
        await keep_up(odd_one, BASELINE_UPDATES)  # while memory settles
        before = await keep_up(odd_one, BASELINE_UPDATES)
        stalled = await updates(STALLED_UPDATES)
        backlog = await _catch_up(odd_one, stalled[-1].version)
        after = await keep_up(odd_one, BASELINE_UPDATES)
        for reader in readers:
            reader.cancel()
    return before + after, stalled, backlog


async def _catch_up(call: Any, version: int) -> int:
    """Reads until it has this version. Returns how many older ones came first."""
    older = 0
    while (await call.read()).version < version:
        older += 1
    return older
