"""A cold start with a million targets: its peak memory, and the slowest answer to /livez."""

import time
from pathlib import Path

from benchmarks import large_fleet, probes
from benchmarks.large_fleet import SEED
from lab import fleet, usage

TARGETS, FILES = 1_000_000, 10  # together they are over the limit of one file
MEGABYTES_GOAL, PROBE_GOAL_SECONDS = 2000, 0.5
REST_SECONDS = 30


def write_files(folder: Path) -> list[str]:
    targets = fleet.fleet(TARGETS, SEED)
    for n in range(FILES):
        fleet.write(targets[n::FILES], folder / str(n), annotate=True)
    return [str(folder / str(n) / "targets.json") for n in range(FILES)]


def measure(folder: Path, files: list[str]) -> bool:
    job = large_fleet.job(file_sd_configs=[{"files": files, "refresh_interval": "1h"}])
    daemon = large_fleet.allocator(large_fleet.configure(folder, job))
    peaks = []

    def start() -> None:
        large_fleet.await_all_served(daemon, TARGETS)
        print(f"All served after {usage.cpu_seconds(daemon):.0f} CPU seconds.")

    def rest() -> None:
        time.sleep(REST_SECONDS)
        peaks.append(usage.peak_megabytes(daemon))

    waits = probes.waits(daemon, {"start": start, "rest": rest})
    slowest = max(map(max, waits.values()))
    print(f"Peak memory: {peaks[0]:,.0f} MB; the goal is {MEGABYTES_GOAL:,} at most.")
    print(f"Slowest /livez: {slowest:.2f} s; the goal is {PROBE_GOAL_SECONDS} at most.")
    return peaks[0] <= MEGABYTES_GOAL and slowest <= PROBE_GOAL_SECONDS


def main() -> bool:
    print(f"\n{TARGETS:,} targets in {FILES} files, until {REST_SECONDS} s after the last list")
    with large_fleet.scratch_folder() as folder:
        return measure(folder, write_files(folder))
