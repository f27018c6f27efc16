"""From launch until every list is fetched, beside the Target Allocator with the same file."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.parse import quote_plus

import requests

from benchmarks import clusters, large_fleet, skipping
from benchmarks.clusters import COLLECTORS, Cluster
from benchmarks.large_fleet import TIMEOUT_SECONDS
from lab import loopback, target_allocator, usage
from lab.pod_server import PodServer
from lab.processes import wait_until
from lab.servers import HttpServer
from lab.stack import write_yaml
from lab.target_allocator import TargetAllocator
from steelyard import terminal

RUNS = 3
_PLACED = "opentelemetry_allocator_targets_per_collector"


class Case(NamedTuple):
    name: str
    cluster: Callable[[Path], Cluster]
    cpu_goal: float  # as a share of the Target Allocator's
    memory_goal: float


CASES = (
    Case("200 monitors, 10,000 endpoints", lambda _: clusters.of_services(200, 10_000), 0.10, 0.30),
    Case("50,000 pods in one job", lambda _: clusters.of_pods(50_000), 0.30, 0.25),
    Case("50,000 targets in a file", lambda folder: clusters.in_a_file(50_000, folder), 0.25, 0.15),
)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def ours(config: Path, kubeconfig: Path) -> HttpServer:
    return large_fleet.allocator(config, f"--kubeconfig-path={kubeconfig}")


def start(program: Callable[[Path, Path], HttpServer], cluster: Cluster) -> Cost:
    others = cluster.others | clusters.collector_pods()
    with large_fleet.scratch_folder() as folder, PodServer(cluster.pods, others) as api:
        files = _write_config(folder, cluster, api.url), _write_kubeconfig(folder, api.url)
        launched_at = time.monotonic()
        with program(*files) as server:
            wait_until(lambda: _placed(server) == cluster.kept, _PLACED, TIMEOUT_SECONDS, pause=1)
            if (served := _count_served(server, cluster)) != cluster.kept:
                raise RuntimeError(f"{served:,} of {cluster.kept:,} targets were served")
            seconds = time.monotonic() - launched_at
            return Cost(seconds, usage.cpu_seconds(server), usage.peak_megabytes(server))


def _placed(server: HttpServer) -> float | None:
    try:
        return server.metric(_PLACED)
    except requests.Timeout:  # on a busy machine
        return None


def _count_served(server: HttpServer, cluster: Cluster) -> int:
    served = 0
    with loopback.session() as session:
        for job in cluster.jobs:
            for collector in COLLECTORS:
                path = large_fleet.poll_path(collector, quote_plus(job["job_name"]))
                served += sum(
                    len(each["targets"]) for each in session.get(server.url + path).json()
                )
    return served


def _write_config(folder: Path, cluster: Cluster, api_url: str) -> Path:
    jobs = json.loads(json.dumps(cluster.jobs))  # a copy in which YAML finds nothing to alias
    for job in jobs:
        for source in job.get("kubernetes_sd_configs", ()):
            source["api_server"] = api_url
    config = {
        "allocation_strategy": "least-weighted",
        "collector_namespace": clusters.COLLECTOR_NAMESPACE,
        "collector_selector": {"matchlabels": clusters.COLLECTOR_LABELS},
        "config": {"scrape_configs": jobs},
    }
    return write_yaml(folder / "allocator.yaml", config)


def _write_kubeconfig(folder: Path, api_url: str) -> Path:
    config = {
        "clusters": [{"name": "lab", "cluster": {"server": api_url}}],
        "users": [{"name": "lab", "user": {}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    }
    return write_yaml(folder / "kubeconfig", config)


def measure(case: Case) -> list[Cost]:
    """Ours and theirs, started in turn."""
    with large_fleet.scratch_folder() as folder:
        cluster = case.cluster(folder)
        runs = [(start(ours, cluster), start(TargetAllocator, cluster)) for _ in range(RUNS)]
    return [Cost(*map(median, zip(*each, strict=True))) for each in zip(*runs, strict=True)]


def main() -> bool:
    print(f"\nCold start, until every list is fetched; the median of {RUNS} runs")
    skipping.require(target_allocator.find_target_allocator(), target_allocator.INSTALLER)
    columns = "Seconds", "CPU seconds", "Peak MB"
    table, met = terminal.table("", *columns, numeric=columns), True
    for case in CASES:
        own, peer = measure(case)
        share = Cost(*(mine / theirs for mine, theirs in zip(own, peer, strict=True)))
        table.add_row(case.name)
        table.add_row("  Steelyard", *(f"{figure:,.1f}" for figure in own))
        table.add_row("  Target Allocator", *(f"{figure:,.1f}" for figure in peer))
        table.add_row("  Ratio", *(f"{figure:.3f}" for figure in share))
        table.add_row("  Goal", "", f"{case.cpu_goal:.3f}", f"{case.memory_goal:.3f}")
        met &= share.cpu_seconds <= case.cpu_goal and share.megabytes <= case.memory_goal
    terminal.console().print(table)
    return met
