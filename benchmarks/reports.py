"""What it costs the real allocator to take a report of every target every 30 s."""

import gzip
import json
import struct
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cramjam
import urllib3

from benchmarks import large_fleet
from benchmarks.large_fleet import COLLECTORS, JOB, SEED, TARGETS
from lab import fleet, report_bodies, usage
from lab.processes import wait_until
from lab.report_bodies import Scrape
from lab.servers import Daemon
from steelyard import terminal

GOAL_CORES, GOAL_MEGABYTES = 0.25, 50
INTERVAL = 30
ROUNDS = 2
_NOISE = 1.01  # of every size, in every second round
_TIME_MARK = 1_234_567_890_123  # in milliseconds; replaced as a body is sent
_COPIED = {
    "namespace": "namespace",
    "pod_name": "pod",
    "pod_node_name": "node",
    "pod_container_name": "container",
}


@dataclass(frozen=True)
class Protocol:
    name: str
    path: str
    batch_seconds: int  # as `steelyard collector-config` has it
    encode: Callable[[Sequence[Scrape]], bytes]
    encode_time: Callable[[int], bytes]
    compression: str
    compress: Callable[[bytes], bytes]


PROTOCOLS = (
    Protocol(
        "OTLP",
        "/v1/metrics",
        5,
        report_bodies.otlp_protobuf,
        lambda milliseconds: struct.pack("<Q", milliseconds * 10**6),
        "gzip",
        lambda body: gzip.compress(body, 1),
    ),
    Protocol(
        "Remote write",
        "/api/v1/write",
        5,
        report_bodies.remote_write,
        report_bodies.varint,
        "snappy",
        lambda body: bytes(cramjam.snappy.compress_raw(body)),
    ),
)

Batch = tuple[str, bytes]  # a collector, and its body before compression


def _series_labels(target: fleet.Target, collector: str) -> dict[str, str]:
    """What `fleet.relabel_chain` leaves, and the collector's external label."""
    labels = {"job": JOB, "instance": target.address, "collector": collector}
    for name, value in fleet.labels(target, annotate=False).items():
        name = name.removeprefix(fleet.META)
        if name in _COPIED or name.startswith("pod_label_"):
            labels[_COPIED.get(name, name.removeprefix("pod_label_"))] = value
    return labels


def _batches(
    protocol: Protocol, held: Mapping[str, Sequence[fleet.Target]], factor: float
) -> Iterator[Batch]:
    """One round's, in the order in which they are sent."""
    count = INTERVAL // protocol.batch_seconds
    for number in range(count):
        for collector, targets in held.items():
            scrapes = [
                Scrape(
                    _series_labels(target, collector),
                    _TIME_MARK,
                    report_bodies.healthy(int(target.samples * factor)),
                )
                for target in targets[number::count]
            ]
            yield collector, protocol.encode(scrapes)


class _Collectors:
    """Polls and reports for all of them, evenly over each interval."""

    def __init__(self, daemon: Daemon, protocol: Protocol) -> None:
        self._url, self._protocol = daemon.url, protocol
        self._pool = urllib3.PoolManager(maxsize=COLLECTORS, retries=False)

    def round(self, batches: Sequence[Batch] = ()) -> None:
        names, began = large_fleet.names(), time.monotonic()
        work = [(n / len(names), self._poll, name) for n, name in enumerate(names)]
        work += [(n / len(batches), self.report, batch) for n, batch in enumerate(batches)]
        with ThreadPoolExecutor(COLLECTORS) as threads:
            sent = []
            for share, send, what in sorted(work, key=lambda each: each[0]):
                time.sleep(max(0, began + share * INTERVAL - time.monotonic()))
                sent.append(threads.submit(send, what))
            for each in sent:
                each.result()
        time.sleep(max(0, began + INTERVAL - time.monotonic()))

    def report(self, batch: Batch) -> None:
        (collector, body), protocol = batch, self._protocol
        now = protocol.encode_time(int(time.time() * 1000))
        body = protocol.compress(body.replace(protocol.encode_time(_TIME_MARK), now))
        headers = {
            "Content-Type": "application/x-protobuf",
            "Content-Encoding": protocol.compression,
        }
        self._ask("POST", f"{protocol.path}?collector_id={collector}", body=body, headers=headers)

    def _poll(self, collector: str) -> None:
        self._ask("GET", large_fleet.poll_path(collector))

    def _ask(self, method: str, path: str, **content: object) -> None:
        reply = self._pool.request(method, self._url + path, **content)
        if reply.status >= 300:
            raise RuntimeError(f"{path} was answered {reply.status}: {reply.data[:200]!r}")


def _cost(daemon: Daemon, collectors: _Collectors, *rounds: Sequence[Batch]) -> tuple[float, float]:
    """Cores, and the most megabytes that were resident after a round."""
    before, resident = usage.cpu_seconds(daemon), []
    for batches in rounds:
        collectors.round(batches)
        resident.append(usage.resident_bytes(daemon) / 1e6)
    return (usage.cpu_seconds(daemon) - before) / (INTERVAL * len(rounds)), max(resident)


def _transactions(folder: Path) -> int:
    """SQLite's file change counter."""
    with (folder / "state/allocator.db").open("rb") as file:
        return int.from_bytes(file.read(28)[24:])


def measure(protocol: Protocol, targets: int = TARGETS) -> tuple[float, ...]:
    """Requests a second; cores and megabytes without reports, then with them; and writes."""
    by_address = {target.address: target for target in fleet.fleet(targets, SEED)}
    with large_fleet.scratch_folder() as folder:
        job = large_fleet.job_from_file(targets, folder)
        with large_fleet.allocator(large_fleet.configure(folder, job)) as daemon:
            lists = zip(large_fleet.names(), large_fleet.fetch_lists(daemon), strict=True)
            held = {
                name: [by_address[group["targets"][0]] for group in json.loads(body)]
                for name, body in lists
            }
            collectors = _Collectors(daemon, protocol)
            without = _cost(daemon, collectors, ())

            exact, noisy = (list(_batches(protocol, held, factor)) for factor in (1, _NOISE))
            # Moves are writes too, and would leave these bodies with the wrong collectors.
            settings = {"reports": {"enabled": True}, "rebalance": {"enabled": False}}
            large_fleet.configure(folder, job, **settings)
            wait_until(lambda: daemon.events("configuration reloaded"), "reports to be on", 600)
            collectors.round(exact)
            ratio = "steelyard_allocator_measured_ratio"
            wait_until(lambda: daemon.metric(ratio) == 1, "every size to be stored", pause=1)

            before = _transactions(folder)
            cost = _cost(daemon, collectors, *[(noisy, exact)[n % 2] for n in range(ROUNDS)])
            writes = _transactions(folder) - before

            # Shows that a write would have been seen.
            grown = next(_batches(protocol, held, 2))
            wait_until(
                lambda: collectors.report(grown) or _transactions(folder) > before + writes,
                "a real change to be stored",
                pause=1,
            )
    return len(exact) / INTERVAL, *without, *cost, writes


def main() -> bool:
    print(f"\nReports of {TARGETS:,} targets from {COLLECTORS} collectors, every {INTERVAL} s")
    columns = "Requests a second", "Cores without", "More cores", "MB without", "More MB", "Writes"
    table, met = terminal.table("Protocol", *columns, numeric=columns), True
    for protocol in PROTOCOLS:
        rate, idle_cores, idle_megabytes, cores, megabytes, writes = measure(protocol)
        cores, megabytes = cores - idle_cores, megabytes - idle_megabytes
        figures = f"{idle_cores:.3f}", f"{cores:.3f}", f"{idle_megabytes:.0f}", f"{megabytes:.0f}"
        table.add_row(protocol.name, f"{rate:.0f}", *figures, f"{writes:.0f}")
        met &= cores <= GOAL_CORES and megabytes <= GOAL_MEGABYTES and not writes
    goal = f"The goal is at most {GOAL_CORES} cores and {GOAL_MEGABYTES} MB more, and no write."
    terminal.console().print(table, goal, sep="\n")
    return met
