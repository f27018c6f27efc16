import contextlib

import pytest

from allocator.config.discovery import HttpSdConfig
from allocator.config.jobs import Global, Job
from allocator.config.settings import WeightOverride
from allocator.discovery import http
from allocator.discovery.shared_lists import SharedLists
from allocator.placement.events import OverrideRequested
from allocator.placement.placer import MAX_OVERRIDES, Refused
from allocator.targets import label_sets, target_set
from allocator.targets.target import TargetBuilder
from lab.exporters import Exporter
from lab.simulation import Simulation


def test_targets_from_one_source(monkeypatch):
    monkeypatch.setattr(label_sets, "MAX_TARGETS_PER_SOURCE", 3)
    found = target_set.TargetSet(TargetBuilder(Job(job_name="j").inheriting(Global())))
    assert len(found.prepare("file", ({"__address__": name} for name in "abc")).kept) == 3
    with pytest.raises(ValueError, match="limit of 3 targets"):
        found.prepare("file", ({"__address__": name} for name in "abcd"))


def test_label_bytes_from_one_source(monkeypatch):
    monkeypatch.setattr(label_sets, "MAX_BYTES_PER_SOURCE", 25_000)
    found = target_set.TargetSet(TargetBuilder(Job(job_name="j").inheriting(Global())))
    fat = [{"__address__": name, "note": "x" * 10_000} for name in "abc"]
    assert len(found.prepare("file", fat[:2]).kept) == 2
    with pytest.raises(ValueError, match="limit of 25,000 bytes"):
        found.prepare("file", fat)


def test_label_bytes_after_relabeling(monkeypatch):
    monkeypatch.setattr(label_sets, "MAX_BYTES_PER_SOURCE", 25_000)
    job = Job(job_name="j", relabel_configs=[{"target_label": "a", "replacement": "x" * 10_000}])
    found = target_set.TargetSet(TargetBuilder(job.inheriting(Global())))
    assert len(found.prepare("file", ({"__address__": name} for name in "ab")).kept) == 2
    with pytest.raises(ValueError, match="limit of 25,000 bytes"):
        found.prepare("file", ({"__address__": name} for name in "abc"))


def test_at_the_limit_an_override_can_be_changed_but_not_added():
    def override(n, weight=2):
        match = {"job": str(n)}
        return OverrideRequested(match, WeightOverride(match=match, weight=weight))

    simulation = Simulation(0)
    simulation.table.set_overrides([override(n).override for n in range(1, MAX_OVERRIDES)])
    simulation.emit(override(0))
    with pytest.raises(Refused, match="limit of 1,000"):
        simulation.emit(override(MAX_OVERRIDES))
    simulation.emit(override(0, weight=3))
    assert (len(simulation.table.overrides), simulation.table.overrides[0].weight) == (1000, 3)


async def test_the_size_of_a_reply_to_http_discovery(monkeypatch, start, tmp_path):
    monkeypatch.setattr(http, "MAX_BYTES", 1000)
    server = start(Exporter("", "application/json"))
    config = HttpSdConfig(url=f"http://{server.address}/")

    async def fetch(size):
        server.text = '[{"targets": ["a"]}]'.ljust(size)
        source = http.HttpSource(config, tmp_path, SharedLists())
        async with contextlib.aclosing(source.updates()) as updates:
            [found] = (await anext(updates)).values()
        return found

    assert [labels["__address__"] for labels in await fetch(1000)] == ["a"]
    assert "larger than the limit" in str(await fetch(1001))
