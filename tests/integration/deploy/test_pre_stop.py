"""The shipped collectors' preStop sleep, beside the time that a drain takes in the simulation."""

import pytest
import yaml

from allocator.placement.handoffs import safe_to_stop
from lab.processes import CHECKOUT
from lab.simulation import POLL_SECONDS, Simulation
from steelyard.durations import parse_prometheus

DEPLOY = CHECKOUT / "deploy"


def first_document(path):
    return next(yaml.safe_load_all((DEPLOY / path).read_text()))


def drain_seconds(scrape_interval, phase):
    """The new owner has only just polled. The drained one polls `phase` seconds after it."""
    simulation = Simulation(2, jobs=[{"job_name": "app", "scrape_interval": scrape_interval}])
    simulation.discover(["a", "b"])
    simulation.run(600)
    began = simulation.now
    simulation.drain("c0")
    while not safe_to_stop(simulation.table.collectors["c0"], simulation.now):
        simulation.wait(1)
        second = (simulation.now - began) % POLL_SECONDS
        simulation.poll(*(name for name, at in [("c0", phase), ("c1", 0)] if at == second))
    return simulation.now - began


@pytest.mark.parametrize("name", ["collectors.yaml", "drop-in.yaml"])
def test_the_sleep_outlasts_the_slowest_drain_and_not_by_much(name):
    spec = first_document(f"opentelemetry/{name}")["spec"]
    receiver = spec["config"]["receivers"]["prometheus"]
    assert "http_sd_config" not in receiver.get("target_allocator", {}), "it may not poll every 30s"
    jobs = receiver["config"]["scrape_configs"] or [
        first_document("base/config/targetallocator.yaml")["config"]["global"]
    ]
    interval = max((job["scrape_interval"] for job in jobs), key=parse_prometheus)
    slowest = max(drain_seconds(interval, phase) for phase in range(POLL_SECONDS))
    sleep = spec["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert slowest <= sleep <= slowest + 10
    assert spec["terminationGracePeriodSeconds"] >= sleep + 30
