"""Drains a real collector, and finds what a real store made of the two copies of each target."""

import contextlib
import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab import stack
from lab.exporters import Exporter, missed_scrapes
from lab.host_names import on_host
from lab.printed import PrintedOtelCollector, PrintedPrometheus, write_config
from lab.processes import Process, free_port, wait_until
from lab.servers import Daemon, Prometheus

SCRAPE_SECONDS = 2
TARGETS = 30
COLLECTORS = "c0", "c1", "c2"
_COUNT = "count(scrape_number)"
_STEP = 0.1


@dataclass(frozen=True)
class Choice:
    label: bool
    out_of_order: bool
    # A scrape's offset comes from the host name, so collectors that share one scrape in step.
    one_host: bool = False


@dataclass(frozen=True)
class Miscount:
    lowest: int
    highest: int
    seconds: float  # for which it was not the number of targets


@dataclass(frozen=True)
class Outcome:
    moved: int
    scrapes: int
    missed_scrapes: int
    lost_of_moved: int  # scrapes that an exporter served, and that are not in the store
    lost_of_others: int
    refused_batches: int
    live: Miscount  # asked during the move, as an alerting rule does
    afterwards: Miscount  # asked later about that time, as a graph does
    new_series: int
    false_resets: int


def trial(folder: Path, format: str, choice: Choice) -> Outcome:
    """`format` is the kind of collector, as `steelyard collector-config` names it."""
    folder.mkdir(exist_ok=True)
    with contextlib.ExitStack() as running:
        start = running.enter_context
        exporters = [start(_counting_exporter()) for _ in range(TARGETS)]
        window = {"out_of_order_time_window": "10m" if choice.out_of_order else "0s"}
        settings = {"storage": {"tsdb": window}}
        store = start(Prometheus(folder / "store", settings, stack.RECEIVER_FLAG))
        jobs = {"app": [exporter.address for exporter in exporters]}
        config = stack.allocator_config(jobs, COLLECTORS, f"{SCRAPE_SECONDS}s")
        allocator = start(Daemon("allocator", stack.write_yaml(folder / "allocator.yaml", config)))
        allocator.wait_ready()
        drained, *_ = [
            start(_collector(folder, format, name, choice, allocator, store)) for name in COLLECTORS
        ]
        wait_until(lambda: _count(store) == TARGETS, "the first scrapes", timeout=120, pause=0.5)
        owners = stack.scrapers(allocator.get("/jobs/app/targets").json())
        moved = {address for address, names in owners.items() if COLLECTORS[0] in names}

        began, live = time.time(), _drain(allocator, store, folder)
        drained.stop()
        ended = time.time()
        lost = _lost_scrapes(exporters, store, began, ended)
        times = [[t for t in each.scraped_at if began <= t <= ended] for each in exporters]
        return Outcome(
            moved=len(moved),
            scrapes=sum(map(len, times)),
            missed_scrapes=sum(missed_scrapes(each, SCRAPE_SECONDS) for each in times),
            lost_of_moved=sum(lost[address] for address in moved),
            lost_of_others=sum(lost[address] for address in lost.keys() - moved),
            refused_batches=_refused_batches(store),
            live=miscount(live, TARGETS),
            afterwards=miscount(_past_counts(store, began, ended), TARGETS),
            new_series=len(store.query("scrape_number[1h]")) - TARGETS,
            false_resets=_number(store, "sum(resets(scrape_number[1h]))"),
        )


def miscount(readings: Sequence[tuple[float, int]], truth: int) -> Miscount:
    """Each reading is a time and a count, and holds until the next."""
    counts = [count for _, count in readings]
    spans = (b - a for (a, count), (b, _) in itertools.pairwise(readings) if count != truth)
    return Miscount(min(counts), max(counts), sum(spans))


def _counting_exporter() -> Exporter:
    """The nth scrape gets the value n, so that each can be looked for in the store."""
    numbers = itertools.count(1)
    # A port that the kernel picks may still be scraped by a collector of some other run.
    return Exporter(lambda: f"scrape_number {next(numbers)}\n", listen=("127.0.0.1", free_port()))


def _collector(
    folder: Path, format: str, name: str, choice: Choice, allocator: Daemon, store: Prometheus
) -> Process:
    flags = [f"--remote-write-url={store.url}/api/v1/write"]
    flags += [] if choice.label else ["--no-external-label"]
    config = write_config(folder / f"{name}.yaml", format, name, allocator.url, *flags)
    collector = PrintedOtelCollector(config) if format == "otel" else PrintedPrometheus(config)
    return on_host("shared" if choice.one_host else name, collector)


def _drain(allocator: Daemon, store: Prometheus, folder: Path) -> list[tuple[float, int]]:
    """Returns what `count()` answered meanwhile."""
    readings = []
    command = "steelyard", "drain", COLLECTORS[0], f"--allocator={allocator.grpc_address}"
    with Process(*command, log=folder / "drain.log") as drain:

        def is_over() -> bool:
            readings.append((time.time(), _count(store)))
            return drain.child.poll() is not None

        wait_until(is_over, "the drain", timeout=120, pause=2 * _STEP)
        if drain.child.returncode:
            raise RuntimeError(drain.output())
    return readings


def _lost_scrapes(
    exporters: Sequence[Exporter], store: Prometheus, began: float, ended: float
) -> Mapping[str, int]:
    served = {
        each.address: {n for n, at in enumerate(each.scraped_at, 1) if began <= at <= ended}
        for each in exporters
    }
    stored: dict[str, set[int]] = {address: set() for address in served}

    def has_caught_up() -> bool:
        for series in store.query("scrape_number[1h]"):
            stored[series["metric"]["instance"]].update(int(v) for _, v in series["values"])
        return all(max(stored[address]) > max(served[address]) for address in served)

    wait_until(has_caught_up, "the store to catch up", pause=0.5)
    return {address: len(served[address] - stored[address]) for address in served}


def _refused_batches(store: Prometheus) -> int:
    name = "prometheus_http_requests_total"
    return int(store.metric(name, handler="/api/v1/write", code="400") or 0)


def _past_counts(store: Prometheus, began: float, ended: float) -> list[tuple[float, int]]:
    span = {"start": str(began), "end": str(ended), "step": str(_STEP)}
    reply = store.get("/api/v1/query_range", query=f"{_COUNT} or vector(0)", **span)
    reply.raise_for_status()
    [series] = reply.json()["data"]["result"]
    return [(at, int(count)) for at, count in series["values"]]


def _count(store: Prometheus) -> int:
    return _number(store, _COUNT)


def _number(store: Prometheus, promql: str) -> int:
    return sum(int(series["value"][1]) for series in store.query(promql))
