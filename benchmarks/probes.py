"""The slowest answer to /livez while the allocator is at its busiest, beside that at rest."""

import contextlib
import functools
import http.client
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks import large_fleet
from benchmarks.large_fleet import COLLECTORS, SEED, TARGETS, TIMEOUT_SECONDS
from lab import fleet
from lab.pod_server import PodServer
from lab.processes import Process, wait_until
from lab.servers import Daemon
from steelyard import terminal

GOAL_SECONDS = 0.25
PAUSE_SECONDS = 0.02
REST_SECONDS = 5
MORE_COLLECTORS = 250

# Rebalance every second, with no limit on the load that one round moves.
_REBALANCE = {"enabled": True, "interval": "1s", "max_moved": 1}


class _Trial:
    """Each step ends once its outcome has been fetched."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._job = large_fleet.job_from_file(TARGETS, folder)
        self.daemon = large_fleet.allocator(large_fleet.configure(folder, self._job))

    def start(self) -> None:
        large_fleet.await_all_served(self.daemon, TARGETS)

    def rest(self) -> None:
        time.sleep(REST_SECONDS)

    def reload(self) -> None:
        """Adds a rule that changes every target's id, and one that drops a pod to mark the end."""
        pod = fleet.fleet(TARGETS, SEED)[0].pod
        self._job["relabel_configs"] += [
            {"target_label": "cluster", "replacement": "west"},
            {"source_labels": ["pod"], "regex": pod, "action": "drop"},
        ]
        self._configure()
        self._await_served(TARGETS - 1)

    def replace_file(self) -> None:
        fleet.write(fleet.fleet(TARGETS, SEED + 1), self._folder, annotate=True)
        self._await_served(TARGETS)

    def rebalance(self) -> None:
        self._configure()
        self._await(lambda: self.daemon.metric("steelyard_allocator_moves_total"), "moves")
        self._await_served(TARGETS)

    def _configure(self) -> None:
        large_fleet.configure(
            self._folder, self._job, collectors=MORE_COLLECTORS, rebalance=_REBALANCE
        )

    def _await_served(self, targets: int) -> None:
        self._await(lambda: self.daemon.metric("steelyard_allocator_targets") == targets, "targets")
        for _ in large_fleet.fetch_lists(self.daemon, MORE_COLLECTORS):
            pass

    def _await(self, condition: Callable[[], object], what: str) -> None:
        wait_until(condition, what, TIMEOUT_SECONDS, pause=0.5)


def _probe(address: str) -> None:
    """Gets /livez on a new connection each time, as the kubelet does. Prints time and latency."""
    print(flush=True)
    is_listening = False
    while True:
        began = time.monotonic()
        try:
            with contextlib.closing(http.client.HTTPConnection(address)) as connection:
                connection.request("GET", "/livez")
                if (status := connection.getresponse().status) != 200:
                    sys.exit(f"/livez answered {status}")
            print(began, time.monotonic() - began, flush=True)
            is_listening = True
        except ConnectionRefusedError:
            if is_listening:
                raise
        time.sleep(PAUSE_SECONDS)


def _from_a_file(folder: Path) -> dict[str, list[float]]:
    trial = _Trial(folder)
    steps = {
        "A cold start": trial.start,
        "Rest": trial.rest,
        f"A rebalance from {COLLECTORS} to {MORE_COLLECTORS} collectors": trial.rebalance,
        "A reload that changes every target": trial.reload,
        "A new file that changes every target": trial.replace_file,
    }
    return waits(trial.daemon, steps)


def _from_kubernetes(folder: Path) -> dict[str, list[float]]:
    with PodServer(fleet.fleet(TARGETS, SEED)) as api:
        daemon = large_fleet.allocator(
            large_fleet.configure(folder, large_fleet.job_from_pods(api))
        )
        start = functools.partial(large_fleet.await_all_served, daemon, TARGETS)
        return waits(daemon, {"A cold start from Kubernetes": start})


def waits(daemon: Daemon, steps: dict[str, Callable[[], None]]) -> dict[str, list[float]]:
    """The prober is a process of its own, so that the work done here cannot delay it."""
    periods, log = {}, daemon.log.with_name("probes")
    address = daemon.url.removeprefix("http://")
    with Process(sys.executable, "-m", __name__, address, log=log) as prober:
        wait_until(prober.output, "the prober")
        began = time.monotonic()
        with daemon:
            for name, step in steps.items():
                step()
                periods[name] = began, (began := time.monotonic())
            so_far = prober.output()
            wait_until(lambda: prober.output() != so_far, "the last probe")
            prober.check_running()
            prober.stop()
    probes = [tuple(map(float, line.split())) for line in prober.output().splitlines()[1:]]
    return {
        name: [wait for at, wait in probes if began <= at < ended]
        for name, (began, ended) in periods.items()
    }


def main() -> bool:
    print(f"\n/livez with {TARGETS:,} targets, asked every {PAUSE_SECONDS} s")
    steps = {}
    for measure in _from_a_file, _from_kubernetes:
        with large_fleet.scratch_folder() as folder:
            steps |= measure(folder)
    columns = "Probes", "Median, ms", "Slowest, ms"
    table = terminal.table("During", *columns, numeric=columns)
    for name, times in steps.items():
        table.add_row(name, f"{len(times):,}", *(f"{f(times) * 1e3:.1f}" for f in (median, max)))
    terminal.console().print(table, f"The goal is {GOAL_SECONDS} s at most.", sep="\n")
    return max(map(max, steps.values())) <= GOAL_SECONDS


if __name__ == "__main__":
    _probe(sys.argv[1])
