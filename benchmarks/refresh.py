"""From Prometheus's reply to the allocator's loads, beside fetching and decoding that reply."""

import contextlib
import time
from functools import partial
from statistics import median
from typing import NamedTuple

import msgspec

from benchmarks import large_fleet, load_source, scraping, skipping
from benchmarks.large_fleet import JOB, SEED, TARGETS, TIMEOUT_SECONDS
from lab import fleet
from lab.processes import wait_until
from lab.servers import Daemon, Prometheus
from lab.usage import cpu_seconds
from steelyard import terminal
from steelyard.connection import Endpoint
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub

GOAL = 4
SHARES = {"a tenth change": 0.1, "all change": 1.0}
ROUNDS = 5
INTERVAL_SECONDS = 15

_LEAD_SECONDS = 0.5


class _Series(msgspec.Struct, gc=False):
    metric: dict[str, str]
    value: tuple[float, float]


class _Data(msgspec.Struct):
    result: list[_Series]


class _Reply(msgspec.Struct):
    data: _Data


class _Cost(NamedTuple):
    """In CPU seconds."""

    baseline: float
    metricsd: float
    allocator: float


def main() -> bool:
    print(f"\nOne refresh of {TARGETS:,} series, in CPU seconds")
    skipping.require_prometheus()
    columns = "Fetch and decode", "metricsd", "Allocator", "Ratio"
    table, ratios = terminal.table("Loads", *columns, numeric=columns), []
    for name, cost in _measure().items():
        ratios.append((cost.metricsd + cost.allocator) / cost.baseline)
        table.add_row(name, *(f"{seconds:.3f}" for seconds in cost), f"{ratios[-1]:.2f}")
    terminal.console().print(table, f"The goal is a ratio of {GOAL} at most.", sep="\n")
    return max(ratios) <= GOAL


def _measure() -> dict[str, _Cost]:
    sizes = load_source.Sizes(JOB, fleet.fleet(TARGETS, SEED))
    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        folder = start(large_fleet.scratch_folder())
        job = large_fleet.job_from_file(TARGETS, folder)
        prometheus = start(scraping.prometheus_for(sizes.exporter, folder / "prometheus", "4s"))
        metricsd = start(load_source.metricsd_for(prometheus, folder, f"{INTERVAL_SECONDS}s"))
        link = {"address": metricsd.grpc_address, "load_pipeline": load_source.PIPELINE}
        allocator = start(large_fleet.allocator(large_fleet.configure(folder, job, metricsd=link)))
        stub = AllocatorServiceStub(start(Endpoint(allocator.grpc_address).channel()))

        def has_every_load() -> bool:
            request = pb.ListCollectorsRequest()
            reply = stub.ListCollectors(request, timeout=TIMEOUT_SECONDS, wait_for_ready=True)
            return sum(collector.load for collector in reply.collectors) == sizes.total

        def one_round(share: float) -> _Cost | None:
            """All that both daemons do from just before a query until the loads are stored."""
            sizes.grow(share)
            baseline = _fetch_and_decode(prometheus)
            queries, seconds_left = _next_query(metricsd)
            time.sleep(max(0, seconds_left - _LEAD_SECONDS))
            before = cpu_seconds(metricsd), cpu_seconds(allocator)
            wait_until(has_every_load, "the new loads", TIMEOUT_SECONDS, pause=1)
            spent = cpu_seconds(metricsd) - before[0], cpu_seconds(allocator) - before[1]
            # On a busy machine, a query may begin too soon, or come before the scrape.
            is_whole = seconds_left > _LEAD_SECONDS and _next_query(metricsd)[0] == queries + 1
            return _Cost(baseline, *spent) if is_whole else None

        def typical(share: float) -> _Cost:
            attempt = partial(one_round, share)
            rounds = [wait_until(attempt, "a lone refresh", TIMEOUT_SECONDS) for _ in range(ROUNDS)]
            return _Cost(*map(median, zip(*rounds, strict=True)))

        wait_until(has_every_load, "the first loads", TIMEOUT_SECONDS, pause=1)
        return {name: typical(share) for name, share in SHARES.items()}


def _next_query(metricsd: Daemon) -> tuple[float, float]:
    """How many queries there have been, and the seconds until the next begins."""
    names = "query_successes_total", "query_duration_seconds", "age_seconds"
    count, took, age = (metricsd.metric(f"steelyard_datasource_{name}") for name in names)
    return count, INTERVAL_SECONDS - took - age


def _fetch_and_decode(prometheus: Prometheus) -> float:
    query = load_source.query()
    began = time.thread_time()
    body = prometheus.get("/api/v1/query", query=query).content
    found = len(msgspec.json.decode(body, type=_Reply, strict=False).data.result)
    if found < TARGETS:
        raise RuntimeError(f"Prometheus gave {found:,} series")
    return time.thread_time() - began
