"""How a whole Nova spreads bursts of placements, with Steelyard's weigher and without."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import skipping
from lab import herding
from lab.cloud import Cloud
from lab.exporters import Exporter
from lab.nova import find_python
from lab.processes import wait_until
from lab.servers import Daemon, Prometheus

MULTI_CREATE = [9, 8, 6, 4, 3]
DRAIN = [6, 4, 2, 0, 0]
# Each row: the trial, the machines and each one's workers, the spread that the penalty implies,
# and by how much a host may differ from that.
ROWS: dict[str, tuple[herding.Trial, int, int, list[int], int | None]] = {
    "one multi-create": (herding.multi_create, 1, 1, MULTI_CREATE, 1),
    "in turn, 3 machines": (herding.in_turn, 3, 1, MULTI_CREATE, 2),
    "overlapping, 4 workers": (herding.overlapping, 1, 4, MULTI_CREATE, 2),
    "overlapping, 3 machines": (herding.overlapping, 3, 1, MULTI_CREATE, None),
    "drain, 4 workers": (herding.drain, 1, 4, DRAIN, 1),
    "drain, 3 machines": (herding.drain, 3, 1, DRAIN, None),
    "the same, with refreshes": (partial(herding.drain, refresh=True), 3, 1, DRAIN, 1),
}
CONF = """
[filter_scheduler]
weight_classes = nova.scheduler.weights.all_weighers,steelyard.nova.SteelyardWeigher

[steelyard]
address = {address}
pipeline = compute
weight_multiplier = 10
max_age = 600
"""
# As in docs/guides/nova.md, but with times that no trial outlasts on a slow machine.
RULES = """
apiVersion: steelyard.dev/v1
kind: Datasource
metadata: {name: idle}
spec:
  prometheus: {query: idle_share, maxAge: 1h}
---
apiVersion: steelyard.dev/v1
kind: Pipeline
metadata: {name: compute}
spec:
  weighers:
  - params: {datasource: idle, scale: [0, 1], mapping: {label: host}}
  placementPenalty: {amount: 0.05, window: 1h}
"""


def main() -> bool:
    print("\nServers per host in a whole Nova, idlest host first")
    python = find_python("newest")
    skipping.require(python, "scripts/get-nova")
    skipping.require_prometheus()
    shares = "".join(
        f'idle_share{{host="{host}"}} {idle}\n'
        for row in range(len(ROWS))
        for host, idle in herding.hosts(f"row{row}").items()
    )
    with tempfile.TemporaryDirectory() as name, Exporter(shares) as exporter:
        folder = Path(name)
        job = {"job_name": "hosts", "static_configs": [{"targets": [exporter.address]}]}
        scraping = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
        (folder / "rules.yaml").write_text(RULES)
        with Prometheus(folder / "prometheus", scraping) as prometheus:
            wait_until(lambda: prometheus.query("idle_share"), "the first scrape")
            with (
                Daemon(
                    "metricsd", folder / "rules.yaml", f"--prometheus-url={prometheus.url}"
                ) as metricsd,
                Cloud(python, folder / "stock") as stock,
                Cloud(python, folder / "ours") as ours,
            ):
                return _report(stock, ours, CONF.format(address=metricsd.grpc_address))


def _report(stock: Cloud, ours: Cloud, conf: str) -> bool:
    print(f"{'':<25}{'stock Nova':>14}{'Steelyard':>14}{'implied':>14}{'off by':>8}{'goal':>6}")
    is_met = True
    for row, (name, (trial, machines, workers, implied, goal)) in enumerate(ROWS.items()):
        stock.restart_schedulers("", machines=machines, workers=workers)
        ours.restart_schedulers(conf, machines=machines, workers=workers)
        ours.wait_for_decisions()
        with ThreadPoolExecutor() as pool:
            theirs, spread = pool.map(trial, (stock, ours), [f"row{row}"] * 2)
        off_by = herding.distance(spread, implied)
        is_met &= goal is None or off_by <= goal
        cells = "".join(f"{'/'.join(map(str, each)):>14}" for each in (theirs, spread, implied))
        print(f"{name:<25}{cells}{off_by:>8}{goal or '-':>6}", flush=True)
    return is_met
