"""A real Prometheus with one exporter's series in it, for metricsd to query."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from lab.exporters import Exporter
from lab.processes import wait_until
from lab.servers import Prometheus

_TIMEOUT_SECONDS = 300


@contextlib.contextmanager
def prometheus_for(exporter: Exporter, folder: Path, interval: str = "5s") -> Iterator[Prometheus]:
    """Starts both, and waits for the first scrape."""
    job = {
        "job_name": "fleet",
        "honor_labels": True,
        "scrape_interval": interval,
        "static_configs": [{"targets": [exporter.address]}],
    }
    with exporter, Prometheus(folder, {"scrape_configs": [job]}) as prometheus:
        wait_until(lambda: prometheus.query("up == 1"), "the first scrape", _TIMEOUT_SECONDS)
        yield prometheus
