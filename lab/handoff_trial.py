"""Moves targets among real collectors, and checks every scrape against a real central store."""

import contextlib
import itertools
from dataclasses import dataclass
from pathlib import Path

import grpc

from lab import stack
from lab.exporters import Exporter, missed_scrapes
from lab.processes import wait_until
from lab.servers import Daemon, Prometheus, run
from steelyard.v1.allocator_pb2 import ListCollectorsRequest
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub

SCRAPE_SECONDS = 2
# Real collectors poll at different times, which is why a move without a handoff leaves a gap.
REFRESH = {"c0": "1s", "c1": "3s", "c2": "12s"}


@dataclass(frozen=True)
class Outcome:
    moves: int
    scrapes: int
    missed_scrapes: int
    longest_gap: float  # in scrape intervals
    lost_samples: int  # served by an exporter, and not in the store
    counted_twice: int  # targets with two live series after the drained collector has stopped


def trial(folder: Path, handoff: str, *, targets: int, reshuffles: int) -> Outcome:
    """Shift most targets to each collector in turn, `reshuffles` times; then drain and stop one."""
    folder.mkdir(exist_ok=True)
    interval = f"{SCRAPE_SECONDS}s"
    with contextlib.ExitStack() as running:
        start = running.enter_context
        exporters = [start(_counting_exporter()) for _ in range(targets)]

        def configure(favourite: str | None) -> Path:
            jobs = {"app": [exporter.address for exporter in exporters]}
            rebalance = {"enabled": True, "interval": "1s", "cooldown": "0s", "max_moved": 1}
            config = stack.allocator_config(
                jobs, list(REFRESH), interval, handoff=handoff, rebalance=rebalance
            )
            for collector in config["steelyard"]["collectors"]:
                collector["capacity"] = 4 if collector["name"] == favourite else 1
            return stack.write_yaml(folder / "allocator.yaml", config)

        def start_collector(name: str) -> Prometheus:
            config = stack.collector_config(
                name, allocator.url, ["app"], central, interval, refresh=REFRESH[name]
            )
            return start(Prometheus(folder / name, config))

        def moves() -> int:
            return int(allocator.metric("steelyard_allocator_moves_total"))

        def is_settled() -> bool:
            lists = allocator.get("/jobs/app/targets").json()
            return not allocator.metric("steelyard_allocator_moving_targets") and all(
                {group["targets"][0] for group in lists[name]["targets"]}
                == {instance for instance, size in stack.scraped_sizes(server).items() if size}
                for name, server in collectors.items()
            )

        central = start(Prometheus(folder / "central", {}, stack.RECEIVER_FLAG))
        allocator = start(Daemon("allocator", configure(None)))
        allocator.wait_ready()
        collectors = {name: start_collector(name) for name in REFRESH}
        wait_until(is_settled, "the first scrapes", pause=0.5)

        for favourite in itertools.islice(itertools.cycle(reversed(REFRESH)), reshuffles):
            before = moves()
            configure(favourite)
            wait_until(lambda before=before: moves() > before, "a round of moves")
            wait_until(is_settled, "the handoffs", timeout=120, pause=0.5)

        _just_after_a_poll_by(allocator, "c2")
        run("steelyard", "drain", "c0", f"--allocator={allocator.grpc_address}", check=True)
        collectors.pop("c0").stop()
        wait_until(is_settled, "the drained targets", pause=0.5)
        return _audit(exporters, central, moves())


def _counting_exporter() -> Exporter:
    """Each scrape gets a value of its own, so that each can be looked for in the store."""
    numbers = itertools.count(1)
    return Exporter(lambda: f"scrape_number {next(numbers)}\n")


def _just_after_a_poll_by(allocator: Daemon, name: str) -> None:
    """The worst moment for a move: this collector will be the last to learn of it."""
    with grpc.insecure_channel(allocator.grpc_address) as channel:

        def last_poll() -> int:
            fleet = AllocatorServiceStub(channel).ListCollectors(ListCollectorsRequest())
            return next(c.last_poll_time.seconds for c in fleet.collectors if c.name == name)

        before = last_poll()
        wait_until(lambda: last_poll() != before, f"a poll by {name}")


def _audit(exporters: list[Exporter], central: Prometheus, moves: int) -> Outcome:
    times = {exporter.address: list(exporter.scraped_at) for exporter in exporters}
    stored: dict[str, set[int]] = {address: set() for address in times}

    def has_caught_up() -> bool:
        for series in central.query("scrape_number[1h]"):
            stored[series["metric"]["instance"]].update(int(v) for _, v in series["values"])
        return all(max(stored[address], default=0) > len(times[address]) for address in times)

    wait_until(has_caught_up, "the store to catch up", pause=0.5)
    gaps = [(b - a) / SCRAPE_SECONDS for ts in times.values() for a, b in itertools.pairwise(ts)]
    return Outcome(
        moves=moves,
        scrapes=sum(map(len, times.values())),
        missed_scrapes=sum(missed_scrapes(each, SCRAPE_SECONDS) for each in times.values()),
        longest_gap=max(gaps),
        lost_samples=sum(len(set(range(1, len(times[a]) + 1)) - stored[a]) for a in times),
        counted_twice=len(central.query("count by (instance) (up) > 1")),
    )
