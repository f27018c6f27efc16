"""The share of a core that the collectors' polls take, and the rate at which they would fill it."""

import contextlib
import itertools
import re
import resource
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from benchmarks import large_fleet
from benchmarks.large_fleet import SEED
from lab import fleet, usage
from lab.servers import Daemon

GOAL = 0.3
COLLECTORS, JOBS, TARGETS = 100, 200, 20_000
PERIOD_SECONDS = 30
ROUNDS = 2
CONNECTIONS = 10_000  # collectors keep one for each list, which many machines would not allow

_REQUEST = "GET {} HTTP/1.1\r\nHost: allocator\r\nX-Prometheus-Refresh-Interval-Seconds: {}\r\n\r\n"
_HEAD = re.compile(rb"HTTP/1.1 200 .*?Content-Length: (\d+).*?\r\n\r\n", re.DOTALL)
_BUFFER_BYTES = 1 << 16


class _Poller(NamedTuple):
    socket: socket.socket
    path: str

    def poll(self) -> int:
        """Returns how many targets it was served."""
        self.socket.sendall(_REQUEST.format(self.path, PERIOD_SECONDS).encode())
        reply = self.socket.recv(_BUFFER_BYTES)
        if not (head := _HEAD.match(reply)):
            raise RuntimeError(f"a poll was answered {reply[:200]!r}")
        while missing := head.end() + int(head[1]) - len(reply):
            if not (more := self.socket.recv(missing)):
                raise RuntimeError("a reply was cut off")
            reply += more
        return reply.count(b'"targets":[')


def _jobs(folder: Path) -> list[dict[str, object]]:
    targets, jobs = fleet.fleet(TARGETS, SEED), []
    for n in range(JOBS):
        fleet.write(targets[n::JOBS], folder / str(n), annotate=True)
        files = [{"files": [str(folder / str(n) / "targets.json")]}]
        jobs.append(large_fleet.job(job_name=f"job-{n}", file_sd_configs=files))
    return jobs


def _share_of_a_core(daemon: Daemon, pollers: Sequence[_Poller]) -> float:
    """CPU time for each period. A round that a busy machine draws out does not count as cheaper."""
    began, cpu_before, served = time.monotonic(), usage.cpu_seconds(daemon), 0
    for n, poller in enumerate([*pollers] * ROUNDS):
        time.sleep(max(began + n * PERIOD_SECONDS / len(pollers) - time.monotonic(), 0))
        served += poller.poll()
    if served != ROUNDS * TARGETS:
        raise RuntimeError(f"{served:,} of {ROUNDS * TARGETS:,} targets were served")
    return (usage.cpu_seconds(daemon) - cpu_before) / (ROUNDS * PERIOD_SECONDS)


def main() -> bool:
    print(f"\n{COLLECTORS} collectors poll {JOBS} jobs every {PERIOD_SECONDS} s")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with large_fleet.scratch_folder() as folder, contextlib.ExitStack() as stack:
        config = large_fleet.configure(folder, *_jobs(folder), collectors=COLLECTORS)
        daemon = stack.enter_context(large_fleet.allocator(config))
        daemon.wait_ready()
        unpolled, address = usage.resident_bytes(daemon), ("127.0.0.1", urlsplit(daemon.url).port)
        sockets = [
            stack.enter_context(socket.create_connection(address, 30)) for _ in range(CONNECTIONS)
        ]
        lists = itertools.product(large_fleet.names(COLLECTORS), range(JOBS))
        paths = (large_fleet.poll_path(collector, f"job-{n}") for collector, n in lists)
        pollers = list(map(_Poller, itertools.cycle(sockets), paths))
        for poller in pollers:
            poller.poll()
        share = _share_of_a_core(daemon, pollers)
        per_connection = (usage.resident_bytes(daemon) - unpolled) / CONNECTIONS
    rate = len(pollers) / PERIOD_SECONDS
    print(f"{rate:,.0f} polls a second take {share:.2f} of a core; the goal is {GOAL} at most.")
    print(f"At that cost, {rate / share:,.0f} a second would fill it.")
    print(f"Each of the {CONNECTIONS:,} connections holds {per_connection / 1e3:.1f} KB.")
    return share <= GOAL
