import pytest

from allocator.api import messages
from allocator.config.settings import ListedCollector
from allocator.placement import events
from allocator.placement.model import CollectorPod
from lab.simulation import Simulation
from steelyard import findings
from steelyard.v1 import allocator_pb2 as pb

MB = 10**6


def limited_to(*limits, giant):
    simulation = Simulation(0, top_level={"collector_namespace": "lab"}, reports={"enabled": True})
    pods = {f"c{n}": CollectorPod(str(n), memory_limit=mb * MB) for n, mb in enumerate(limits)}
    simulation.emit(events.CollectorsChanged([ListedCollector(name=n) for n in pods], (), pods))
    simulation.discover(["ksm"])
    simulation.measure({"ksm": giant})
    return simulation


def warnings(simulation):
    fleet = messages.collectors(
        pb.ListCollectorsRequest(), simulation.allocation, 0, simulation.now
    )
    return list(findings.of_memory(fleet.health.memory))


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (140_000, []),
        (150_000, [("warning", "ksm in job app is about to outgrow every collector.")]),
        (200_000, [("error", "ksm in job app has outgrown every collector.")]),
    ],
)
def test_a_target_is_named_before_it_outgrows_the_largest_collector(samples, expected):
    found = warnings(limited_to(250, 500, giant=samples))
    assert [(each.severity, each.title) for each in found] == expected


def test_a_collector_with_no_limit_has_room_for_anything():
    assert warnings(limited_to(250, 0, giant=10**6)) == []


def test_the_cost_of_a_sample_is_learned_from_reported_memory():
    simulation = limited_to(500, giant=100_000)
    assert warnings(simulation) == []
    own = events.CollectorReport(simulation.now, memory_bytes=484 * MB)
    simulation.emit(events.ScrapesReported("c0", [], own))
    (warning,) = warnings(simulation)
    assert "at 2,000 bytes a sample (as the collectors report)" in warning.detail
