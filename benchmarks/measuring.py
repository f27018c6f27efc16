"""Balance on real collectors with no metricsd and no store, and what reporting costs them."""

import contextlib
import random
import signal
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import grpc

from benchmarks import skipping
from lab import stack, usage
from lab.exporters import Exporter, Sink
from lab.otelcol import find_otelcol
from lab.printed import PrintedOtelCollector, PrintedPrometheus, write_config
from lab.processes import Process, wait_until
from lab.servers import Daemon
from steelyard import terminal
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub

REPORTS_GOAL, SAMPLING_GOAL, COST_GOAL = 1.03, 1.05, 1.15
COLLECTORS = ("collector-0", "collector-1", "collector-2")
KINDS = {"otel": "OpenTelemetry", "prometheus": "Prometheus agent"}
INTERVAL = 5
WARM_UP_SECONDS, COST_SECONDS, SETTLE_SECONDS = 10, 45, 60
REBALANCE_INTERVAL = 2


class Figures(NamedTuple):
    counting: float
    reports: float
    sampling: float
    cores: tuple[float, float]  # per collector, without reports and with them
    megabytes: tuple[float, float]


def fleet_sizes() -> list[int]:
    """Many small targets and a few large ones, each below a collector's share."""
    chance = random.Random(1)
    return [
        24_000,
        16_000,
        12_000,
        8000,
        *(round(chance.lognormvariate(6.2, 1)) for _ in range(56)),
    ]


class Deployment(contextlib.ExitStack):
    """An allocator and its collectors, each of which runs the printed config."""

    def __init__(self, folder: Path, sizes: Mapping[str, int], **settings: Any) -> None:
        super().__init__()
        folder.mkdir()
        self._folder, self._sizes, self._settings = folder, sizes, settings
        self.allocator = self.enter_context(Daemon("allocator", self._write(enabled=False)))
        self.collectors: list[Process] = []

    def _write(self, **rebalance: Any) -> Path:
        jobs = {"fleet": list(self._sizes)}
        config = stack.allocator_config(
            jobs, COLLECTORS, f"{INTERVAL}s", rebalance=rebalance, **self._settings
        )
        return stack.write_yaml(self._folder / "allocator.yaml", config)

    def start_collectors(self, kind: str, sink: Sink) -> None:
        self.allocator.wait_ready()
        program = PrintedOtelCollector if kind == "otel" else PrintedPrometheus
        for name in COLLECTORS:
            path, store = self._folder / f"{name}.yaml", f"{sink.url}/{self._folder.name}/{name}"
            write_config(path, kind, name, self.allocator.url, f"--remote-write-url={store}")
            self.collectors.append(self.enter_context(program(path)))

    def wait_for_samples(self, sink: Sink) -> None:
        paths = [f"/{self._folder.name}/{name}" for name in COLLECTORS]
        wait_until(lambda: all(sink.bytes_by_path[path] for path in paths), "samples", 120)

    def fleet(self) -> pb.ListCollectorsResponse:
        with grpc.insecure_channel(self.allocator.grpc_address) as channel:
            return AllocatorServiceStub(channel).ListCollectors(pb.ListCollectorsRequest(), 30)

    def peak(self) -> float | None:
        """By the true sizes of what each collector is served. None until all are placed."""
        reply = self.allocator.get("/jobs/fleet/targets")
        scrapers = stack.scrapers(reply.json()) if reply.ok else {}
        if scrapers.keys() != self._sizes.keys():
            return None
        loads = [
            sum(self._sizes[address] for address, names in scrapers.items() if name in names)
            for name in COLLECTORS
        ]
        sizes = self._sizes.values()
        return max(loads) / max(sum(sizes) / len(COLLECTORS), *sizes)

    def rebalance(self) -> float:
        """The peak once three rounds have moved nothing, or when the time is up."""
        self._write(interval=f"{REBALANCE_INTERVAL}s")
        self.allocator.child.send_signal(signal.SIGHUP)
        wait_until(lambda: self.fleet().rebalancing, "the new settings")
        began = last_move = time.monotonic()
        while (now := time.monotonic()) < min(
            began + SETTLE_SECONDS, last_move + 3 * REBALANCE_INTERVAL
        ):
            if self.fleet().moving_targets:
                last_move = now
            time.sleep(0.25)
        return wait_until(self.peak, "every target to have an owner")

    def cpu_seconds(self) -> float:
        return mean(map(usage.cpu_seconds, self.collectors))

    def megabytes(self) -> float:
        return mean(map(usage.resident_bytes, self.collectors)) / 1e6


def costs(*both: Deployment) -> tuple[Any, Any]:
    """Over the same seconds, so that whatever else the machine does affects both alike."""
    time.sleep(WARM_UP_SECONDS)
    before, began, memory = [each.cpu_seconds() for each in both], time.monotonic(), []
    while time.monotonic() < began + COST_SECONDS:
        memory.append([each.megabytes() for each in both])
        time.sleep(0.25)
    seconds = time.monotonic() - began
    cores = ((each.cpu_seconds() - was) / seconds for each, was in zip(both, before, strict=True))
    return tuple(cores), tuple(map(mean, zip(*memory, strict=True)))


def measure(kind: str, folder: Path, exporters: Mapping[Exporter, int], sink: Sink) -> Figures:
    sizes = {exporter.address: size for exporter, size in exporters.items()}
    with Deployment(folder / f"{kind}-reports", sizes, reports={"enabled": True}) as reporting:
        with Deployment(folder / f"{kind}-counting", sizes) as counting:
            for each in counting, reporting:
                each.start_collectors(kind, sink)
            for each in counting, reporting:
                each.wait_for_samples(sink)
            wait_until(lambda: reporting.fleet().measured_targets == len(sizes), "the reports")
            by_count = wait_until(counting.peak, "the first placement")
            if reporting.peak() != by_count:
                raise RuntimeError("the two fleets were placed differently, so costs would differ")
            cores, megabytes = costs(counting, reporting)
        by_reports = reporting.rebalance()

    with Deployment(folder / f"{kind}-sampling", sizes, sampling={"enabled": True}) as sampling:
        by_sampling = wait_until(sampling.peak, "the first placement")
        placed = time.time()
        sampling.start_collectors(kind, sink)
        sampling.wait_for_samples(sink)
        wait_until(lambda: all(max(e.scraped_at) > placed for e in exporters), "every scrape")
    return Figures(by_count, by_reports, by_sampling, cores, megabytes)


@contextlib.contextmanager
def fleet() -> Iterator[dict[Exporter, int]]:
    with contextlib.ExitStack() as servers:
        yield {servers.enter_context(Exporter.of_size(size)): size for size in fleet_sizes()}


def main() -> bool:
    skipping.require(find_otelcol(), "scripts/get-otelcol")
    skipping.require_prometheus()
    with tempfile.TemporaryDirectory() as folder, fleet() as exporters, Sink() as sink:
        found = {name: measure(kind, Path(folder), exporters, sink) for kind, name in KINDS.items()}

    table = terminal.table("", "Goal", *found, numeric=("Goal", *found))
    rows = [
        ("Peak / bound, counting", None, lambda f: f.counting),
        ("  with reports", REPORTS_GOAL, lambda f: f.reports),
        ("  first placement, with sampling", SAMPLING_GOAL, lambda f: f.sampling),
        ("Cores per collector, without reports", None, lambda f: f.cores[0]),
        ("  with / without", COST_GOAL, lambda f: f.cores[1] / f.cores[0]),
        ("MB per collector, without reports", None, lambda f: f.megabytes[0]),
        ("  with / without", COST_GOAL, lambda f: f.megabytes[1] / f.megabytes[0]),
    ]
    for name, goal, figure in rows:
        table.add_row(name, str(goal or ""), *(f"{figure(each):.3f}" for each in found.values()))
    sizes = fleet_sizes()
    title = f"{len(sizes)} targets with {sum(sizes):,} samples, on {len(COLLECTORS)} collectors"
    terminal.console().print(title, table, "", sep="\n")
    return all(figure(each) <= goal for _, goal, figure in rows if goal for each in found.values())
