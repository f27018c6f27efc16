"""The examples in health replies quote labels, but name no target."""

from types import SimpleNamespace

from allocator.api import health_messages, messages
from allocator.placement.events import ScrapeReport, ScrapesReported
from allocator.targets import shown
from allocator.targets.packing import pack
from allocator.targets.target import Target
from lab.simulation import Simulation
from steelyard.v1 import allocator_pb2 as pb

LABELS = pack({"instance": "sw-hunter2", "__param_community": "hunter2"})
HELD = {1: SimpleNamespace(target=Target(1, "snmp", None, LABELS), load_key=("sw-hunter2",))}


def test_a_load_key_is_masked_with_or_without_a_target():
    table = SimpleNamespace(assignments=HELD)
    allocation = SimpleNamespace(table=table, load_key_labels=("instance",))
    assert health_messages.load_key(("sw-hunter2",), allocation, True) == ["sw-<secret>"]
    assert health_messages.load_key(("http://u:pw@a",), allocation, True) == ["http://u:xxxxx@a"]
    assert health_messages.load_key(("sw-hunter2",), allocation, False) == ["sw-hunter2"]


def test_an_unmatched_report_is_masked_by_one_pass_a_minute_over_its_collector(monkeypatch):
    simulation = Simulation(1, reports={"enabled": True})
    simulation.discover([{"__address__": "a", "__param_community": "hunter2"}, "b"])
    looked_at, secrets = [], shown.secrets
    monkeypatch.setattr(shown, "secrets", lambda each: looked_at.append(each) or secrets(each))

    def example_after(instance, mask=True):
        now, request = simulation.now, pb.ListCollectorsRequest(mask_secrets=mask)
        simulation.emit(ScrapesReported("c0", [ScrapeReport({"instance": instance}, now, up=True)]))
        [collector] = messages.collectors(request, simulation.allocation, now, now).collectors
        return collector.reports.unmatched_example["instance"]

    assert example_after("sw-hunter2") == example_after("other") == "sw-<secret>"
    assert example_after("other", mask=False) == "sw-hunter2"
    assert len(looked_at) == 2
    simulation.run(61)
    assert example_after("other") == "other"
