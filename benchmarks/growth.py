"""Costs that must not grow faster than the work: each with few of something, and with many."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import large_fleet
from benchmarks.large_fleet import SEED
from lab import fleet, usage
from lab.exporters import Exporter
from lab.processes import wait_until
from lab.servers import Daemon
from lab.simulation import Simulation
from steelyard import terminal

IDLE_SECONDS = 10
SHARED_TARGETS, KEPT = 3000, 17  # 6 MB of JSON


class Case(NamedTuple):
    name: str
    cost: Callable[[int, Path], float]
    few: int
    many: int
    goal: float  # for the ratio of the two costs


def _await_placed(daemon: Daemon, targets: int) -> None:
    wait_until(lambda: daemon.metric("steelyard_allocator_targets") == targets, "targets", 300, 0.5)
    daemon.wait_ready()


def idle_cores(jobs: int, folder: Path) -> float:
    """Each job has a file of its own."""
    for n in range(jobs):
        (folder / f"{n}.json").write_text(json.dumps([{"targets": [f"127.0.0.1:{n + 1}"]}]))
    configs = [
        {"job_name": f"job-{n}", "file_sd_configs": [{"files": [f"{n}.json"]}]} for n in range(jobs)
    ]
    with large_fleet.allocator(large_fleet.configure(folder, *configs, collectors=10)) as daemon:
        _await_placed(daemon, jobs)
        before = usage.cpu_seconds(daemon)
        time.sleep(IDLE_SECONDS)
        return (usage.cpu_seconds(daemon) - before) / IDLE_SECONDS


def _sharing(jobs: int, folder: Path, **source: Any) -> float:
    pods = [target.pod for target in fleet.fleet(SHARED_TARGETS, SEED)]
    keep = {"action": "keep", "source_labels": [fleet.META + "pod_name"]}
    configs = [
        {
            "job_name": f"job-{n}",
            "relabel_configs": [keep | {"regex": "|".join(pods[n * KEPT : (n + 1) * KEPT])}],
            **source,
        }
        for n in range(jobs)
    ]
    with large_fleet.allocator(large_fleet.configure(folder, *configs, collectors=10)) as daemon:
        _await_placed(daemon, jobs * KEPT)
        return usage.peak_megabytes(daemon)


def sharing_a_file(jobs: int, folder: Path) -> float:
    fleet.write(fleet.fleet(SHARED_TARGETS, SEED), folder, annotate=True)
    return _sharing(jobs, folder, file_sd_configs=[{"files": ["targets.json"]}])


def sharing_a_url(jobs: int, folder: Path) -> float:
    fleet.write(fleet.fleet(SHARED_TARGETS, SEED), folder, annotate=True)
    with Exporter((folder / "targets.json").read_text(), "application/json") as server:
        return _sharing(jobs, folder, http_sd_configs=[{"url": f"http://{server.address}/"}])


def reload_seconds(overrides: int, _: Path) -> float:
    simulation = Simulation(10)
    targets = fleet.fleet(5000, SEED)
    simulation.discover({"__address__": each.address, "pod": each.pod} for each in targets)
    rules = [{"match": {"pod": f"app-{n}-.*"}, "weight": 2} for n in range(overrides)]
    began = time.process_time()
    simulation.configure(weight_overrides=rules)
    return time.process_time() - began


def round_seconds(collectors: int, _: Path) -> float:
    """The targets were placed by count, and have just been measured."""
    simulation = Simulation(collectors, lost_after="1h")
    targets = fleet.fleet(10_000, SEED)
    simulation.discover(each.address for each in targets)
    simulation.measure({each.address: each.samples for each in targets})
    simulation.now += simulation.config.steelyard.rebalance.interval
    began = time.process_time()
    simulation.commit()
    seconds = time.process_time() - began
    if not simulation.table.moves:
        raise RuntimeError("the round moved nothing")
    return seconds


CASES = (
    Case("Cores while idle, by file_sd jobs", idle_cores, 10, 1000, 10),
    Case("Peak MB, by jobs that share a file", sharing_a_file, 1, 100, 1.25),
    Case("Peak MB, by jobs that share a URL", sharing_a_url, 1, 100, 1.25),
    Case("CPU seconds of a reload, by overrides", reload_seconds, 10, 999, 10),
    Case("CPU seconds of a round, by collectors", round_seconds, 200, 2000, 20),
)


def main() -> bool:
    print("\nHow costs grow")
    columns = "Few", "Cost", "Many", "Cost ", "Ratio", "Goal"
    table, met = terminal.table("", *columns, numeric=columns), True
    for case in CASES:
        costs = []
        for count in case.few, case.many:
            with large_fleet.scratch_folder() as folder:
                costs.append(case.cost(count, folder))
        few, many = costs
        figures = f"{case.few:,}", f"{few:.3g}", f"{case.many:,}", f"{many:.3g}"
        table.add_row(case.name, *figures, f"{many / few:.2f}", f"{case.goal:g}")
        met &= many / few <= case.goal
    terminal.console().print(table)
    return met
