"""A real metricsd and Prometheus that score a fleet by two filters and three weighers."""

import contextlib
import random
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from benchmarks import scraping
from lab.exporters import Exporter
from lab.servers import Daemon

PIPELINE = "fleet"
RESERVING_PIPELINE = "fleet-reserving"
"""The same rules, kept apart so that its reservations do not touch the other."""
REQUEST_PIPELINE = "fleet-requests"
"""The same rules, and two more with when, match and subtract. It needs `projects`."""

# Each filter excludes about one host in fifty.
_FILTERS = {"irq": "irq > 0.98", "heat": "heat > bool 0.98"}
_WEIGHERS = {"cpu": "cpu", "memory": "memory", "power": "power"}


def host_names(count: int) -> list[str]:
    return [f"compute-{n:05}.region-1.example.org" for n in range(count)]


@contextlib.contextmanager
def metricsd_for(
    hosts: list[str], projects: int = 0, flags: Sequence[str] = ()
) -> Iterator[Daemon]:
    values = random.Random(0)
    metrics = [*_FILTERS, *_WEIGHERS]
    text = "".join(f'{m}{{host="{host}"}} {values.random()}\n' for m in metrics for host in hosts)
    text += "".join(
        f'noise{{host="{host}",project="project-{n}"}} {values.random():.3f}\n'
        for n in range(projects)
        for host in hosts
    )
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        prometheus = stack.enter_context(
            scraping.prometheus_for(Exporter(text), folder, "30s" if projects else "5s")
        )
        config = folder / "metricsd.yaml"
        config.write_text(yaml.safe_dump_all(_resources(projects)))
        metricsd = Daemon("metricsd", config, f"--prometheus-url={prometheus.url}", *flags)
        stack.enter_context(metricsd).wait_ready()
        yield metricsd


def resource(kind: str, name: str, **spec: object) -> dict[str, object]:
    header = {"apiVersion": "steelyard.dev/v1", "kind": kind, "metadata": {"name": name}}
    return {**header, "spec": spec}


def _resources(projects: int) -> Iterator[dict[str, object]]:
    def step(name: str, **params: object) -> dict[str, object]:
        params |= {"datasource": name, "mapping": {"label": "host"}}
        return {"name": "generic", "params": params}

    for name, query in (_FILTERS | _WEIGHERS).items():
        yield resource("Datasource", name, prometheus={"query": query})
    for name in (PIPELINE, RESERVING_PIPELINE):
        yield resource(
            "Pipeline",
            name,
            schedulingDomain="nova",
            filters=[step(each) for each in _FILTERS],
            weighers=[step(each) for each in _WEIGHERS],
            placementPenalty={"amount": 0.05, "window": "5m"},
        )
    if projects:
        yield resource("Datasource", "noise", prometheus={"query": "noise", "timeout": "2m"})
        headroom = step("memory", subtract={"attribute": "memory_mb", "factor": 1e-5})
        apart = step("noise", match={"project": "project_id"}, scale=[0, 1], onMissing="best")
        yield resource(
            "Pipeline",
            REQUEST_PIPELINE,
            filters=[*map(step, _FILTERS), headroom | {"when": {"flavor": r"(m1|hana)\..*"}}],
            weighers=[*map(step, _WEIGHERS), apart | {"weight": -1}],
            placementPenalty={"amount": 0.05, "window": "5m"},
        )
