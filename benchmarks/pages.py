"""The pages on 100,000 targets and 10,000 hosts, beside reading all that data by the API."""

import contextlib
import json
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from allocator.api.pages.views import LONGEST_REUSE_SECONDS
from allocator.targets.target import WEIGHT_ANNOTATION
from benchmarks import skipping
from benchmarks.scored_hosts import PIPELINE, host_names, metricsd_for
from lab import stack
from lab.processes import wait_until
from lab.servers import Daemon
from lab.usage import cpu_seconds
from steelyard.connection import Endpoint
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1.metricsd_pb2_grpc import MetricsServiceStub

GOAL = 1.0
TARGETS, JOBS, COLLECTORS, HOSTS = 100_000, 100, 100, 10_000
ROUNDS = 5


def main() -> bool:
    skipping.require_prometheus()
    print(f"\nThe allocator's pages: {TARGETS:,} targets, {JOBS} jobs, {COLLECTORS} collectors")
    with _allocator() as allocator:
        addresses = [
            "/",
            "/ui/collector?name=collector-7",
            "/ui/jobs",
            "/ui/job?name=job-7",
            "/ui/targets",
            "/ui/targets?search=pod-7-",
            "/ui/targets?search=10.",
            "/ui/targets?search=http://10.7.0.7:8080/metrics",
            "/ui/target?job=job-7&name=10.7.0.7:8080",
        ]
        # Time the making of the overview, not the reuse of its counts.
        pauses = {"/": LONGEST_REUSE_SECONDS}
        met = _compare(allocator, "every job's list, parsed", _read_lists, addresses, pauses)

    print(f"\nmetricsd's pages: {HOSTS:,} hosts, two filters and three weighers")
    with metricsd_for(host_names(HOSTS)) as metricsd:
        addresses = [
            "/",
            f"/ui/pipeline?name={PIPELINE}",
            "/ui/datasource?name=cpu",
            f"/ui/rank?pipeline={PIPELINE}&hosts={','.join(host_names(50))}",
        ]
        met &= _compare(metricsd, "Rank on all, explained", _rank_all, addresses, {})
    print(f"The goal for each page is a ratio of {GOAL:g} at most.")
    return met


def _compare(
    daemon: Daemon,
    name: str,
    read_all: Callable[[Daemon], int],
    pages: list[str],
    pauses: dict[str, float],
) -> bool:
    """The wait for /livez shows whether the event loop keeps serving during the read."""

    def page(address: str) -> Callable[[Daemon], int]:
        return lambda daemon: len(_body(daemon, address))

    readers = {name: read_all} | {address[:40]: page(address) for address in pages}
    runs: dict[str, list[tuple[float, ...]]] = {each: [] for each in readers}
    for _ in range(ROUNDS):
        for each, reader in readers.items():
            runs[each].append(_run(daemon, reader, pauses.get(each, 0)))
    medians = {each: list(map(median, zip(*found, strict=True))) for each, found in runs.items()}
    baseline = medians[name][1]
    print(f"{'':<42}{'kB':>8}{'ms':>8}{'ratio':>8}{'server CPU ms':>15}{'/livez ms':>11}")
    for each, (size, wait, cpu, probe) in medians.items():
        times = f"{wait * 1e3:>8.0f}{wait / baseline:>8.2f}{cpu * 1e3:>15.0f}{probe * 1e3:>11.0f}"
        print(f"{each:<42}{size / 1e3:>8,.0f}{times}")
    return all(wait <= GOAL * baseline for _, wait, *_ in medians.values())


def _run(daemon: Daemon, reader: Callable[[Daemon], int], pause: float) -> tuple[float, ...]:
    """Bytes, seconds, the daemon's CPU, and the longest wait for /livez in a second reading."""
    time.sleep(pause)
    cpu_before, began = cpu_seconds(daemon), time.perf_counter()
    size = reader(daemon)
    seconds, cpu, probes = time.perf_counter() - began, cpu_seconds(daemon) - cpu_before, [0.0]
    time.sleep(pause)
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(reader, daemon)
        while not reading.done():
            began = time.perf_counter()
            _body(daemon, "/livez")
            probes.append(time.perf_counter() - began)
        reading.result()
    return size, seconds, cpu, max(probes)


def _body(daemon: Daemon, address: str) -> bytes:
    while "Refresh" in (reply := daemon.get(address)).headers:
        pass  # the page is still being built; the next request gets it
    reply.raise_for_status()
    return reply.content


def _read_lists(allocator: Daemon) -> int:
    size = 0
    for n in range(JOBS):
        json.loads(body := _body(allocator, f"/jobs/job-{n}/targets"))
        size += len(body)
    return size


def _rank_all(metricsd: Daemon) -> int:
    request = pb.RankRequest(pipeline=PIPELINE, hosts=host_names(HOSTS), explain=True)
    with Endpoint(metricsd.grpc_address).channel() as channel:
        return MetricsServiceStub(channel).Rank(request, timeout=60).ByteSize()


@contextlib.contextmanager
def _allocator() -> Iterator[Daemon]:
    chance = random.Random(0)
    config = stack.allocator_config({}, [f"collector-{n}" for n in range(COLLECTORS)], "1m")
    with tempfile.TemporaryDirectory() as folder:
        for job in range(JOBS):
            groups = [
                {
                    "targets": [f"10.{job}.{n // 256}.{n % 256}:8080"],
                    "labels": {
                        "__meta_kubernetes_pod_name": f"pod-{job}-{n}",
                        WEIGHT_ANNOTATION: str(chance.randint(1, 100)),
                    },
                }
                for n in range(TARGETS // JOBS)
            ]
            Path(folder, f"{job}.json").write_text(json.dumps(groups))
            config["config"]["scrape_configs"].append(
                {"job_name": f"job-{job}", "file_sd_configs": [{"files": [f"{job}.json"]}]}
            )
        with Daemon("allocator", stack.write_yaml(Path(folder, "a.yaml"), config)) as daemon:
            wait_until(lambda: f"{TARGETS:,}" in daemon.get("/").text, "placement", 300, pause=1)
            yield daemon
