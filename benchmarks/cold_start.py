"""From launch until every target of a file is served, beside Prometheus loading the same file."""

import time
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks import large_fleet, skipping
from benchmarks.large_fleet import FEWER_TARGETS, TARGETS, TIMEOUT_SECONDS
from lab import usage
from lab.processes import Process, wait_until
from lab.servers import Prometheus
from steelyard import terminal

CPU_GOAL, MEMORY_GOAL, GROWTH_GOAL = 0.5, 0.35, 11
RUNS = 3


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    @classmethod
    def of(cls, process: Process, launched_at: float) -> "Cost":
        seconds = time.monotonic() - launched_at
        return cls(seconds, usage.cpu_seconds(process), usage.peak_megabytes(process))

    @classmethod
    def median(cls, runs: tuple["Cost", ...]) -> "Cost":
        return cls(*map(median, zip(*runs, strict=True)))

    def over(self, other: "Cost") -> "Cost":
        return Cost(*(mine / theirs for mine, theirs in zip(self, other, strict=True)))


def start_allocator(job: dict[str, Any], targets: int) -> Cost:
    with large_fleet.scratch_folder() as folder:
        config = large_fleet.configure(folder, job)
        launched_at = time.monotonic()
        with large_fleet.allocator(config) as daemon:
            large_fleet.await_all_served(daemon, targets)
            return Cost.of(daemon, launched_at)


def start_prometheus(job: dict[str, Any], targets: int) -> Cost:
    """A last rule drops every target, so that nothing is scraped."""
    job = job | {"relabel_configs": [*job["relabel_configs"], {"action": "drop"}]}
    with large_fleet.scratch_folder() as folder:
        launched_at = time.monotonic()
        with Prometheus(folder, {"scrape_configs": [job]}) as server:
            wait_until(lambda: _has_synced(server, targets), "a sync", TIMEOUT_SECONDS, pause=0.5)
            return Cost.of(server, launched_at)


def _has_synced(server: Prometheus, targets: int) -> bool:
    if server.metric("prometheus_sd_discovered_targets", name="scrape") != targets:
        return False
    # Ignore the sync of an empty list, which Prometheus may do first and which takes microseconds.
    return (server.metric("prometheus_target_sync_length_seconds_sum") or 0) > targets * 1e-6


def _measure(folder: Path) -> list[Cost]:
    small = large_fleet.job_from_file(FEWER_TARGETS, folder / "small")
    large = large_fleet.job_from_file(TARGETS, folder / "large")
    runs = [
        (
            start_allocator(small, FEWER_TARGETS),
            start_allocator(large, TARGETS),
            start_prometheus(large, TARGETS),
        )
        for _ in range(RUNS)
    ]
    return [Cost.median(each) for each in zip(*runs, strict=True)]


def main() -> bool:
    print(f"\nCold start from a file, until every list is fetched; the median of {RUNS} runs")
    skipping.require_prometheus()
    with large_fleet.scratch_folder() as folder:
        small, large, peer = _measure(folder)
    share, growth = large.over(peer), large.over(small)

    columns = "Seconds", "CPU seconds", "Peak MB"
    table = terminal.table("", *columns, numeric=columns)
    for name, cost in (
        (f"Allocator, {FEWER_TARGETS:,} targets", small),
        (f"Allocator, {TARGETS:,} targets", large),
        (f"Prometheus, {TARGETS:,} targets", peer),
        ("Allocator / Prometheus", share),
        (f"{TARGETS:,} / {FEWER_TARGETS:,}", growth),
    ):
        table.add_row(name, *(f"{figure:,.2f}" for figure in cost))
    terminal.console().print(table)
    print(
        f"Goals: at most {CPU_GOAL} of Prometheus's CPU time and {MEMORY_GOAL} of its memory, "
        f"and growth of {GROWTH_GOAL} at most."
    )
    is_lean = share.cpu_seconds <= CPU_GOAL and share.megabytes <= MEMORY_GOAL
    return is_lean and max(growth) <= GROWTH_GOAL
