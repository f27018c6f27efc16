"""Searching what jobs drop of a cluster that they share."""

from types import SimpleNamespace

import pytest

from allocator.api import job_messages
from allocator.config.jobs import Global, Job
from allocator.targets.label_sets import LabelChanges
from allocator.targets.packing import entry_of
from allocator.targets.target import TargetBuilder
from allocator.targets.target_set import TargetSet
from steelyard.v1 import allocator_pb2 as pb

POD = "__meta_kubernetes_pod_name"


class Cluster:
    passes = 0
    found = tuple(entry_of({"__address__": f"10.0.0.{n}:80", POD: f"web-{n}"}) for n in range(12))

    @property
    def entries(self):
        self.passes += 1
        return self.found


def running(cluster):
    """Each job keeps web-10, and has one dropped target of its own."""
    jobs = {}
    for name in "abc":
        rule = {"source_labels": [POD], "regex": "web-10", "action": "keep"}
        job = Job.model_validate({"job_name": name, "relabel_configs": [rule]}).inheriting(Global())
        target_set = TargetSet(TargetBuilder(job))
        listed = [{"__address__": "kept", POD: "web-10"}, {"__address__": "old-web-1"}]
        target_set.commit({"file": target_set.prepare("file", listed)})
        in_cluster = LabelChanges(cluster, cluster.found, None)
        target_set.commit({"cluster": target_set.prepare("cluster", in_cluster)})
        jobs[name] = SimpleNamespace(job=job, target_set=target_set)
    return jobs


def pages(jobs, **fields):
    request, found = pb.ListDroppedTargetsRequest(**fields), []
    while not found or request.page_token:
        page = job_messages.dropped_targets(request, jobs)
        found.append([(t.job, t.discovered_labels["__address__"]) for t in page.targets])
        request.page_token = page.next_page_token
    return found


@pytest.mark.parametrize(
    ("seconds", "size", "page_count"), [(60, 100, 1), (60, 2, 5), (0, 100, 3 * 3 + 1)]
)
def test_part_of_a_name_finds_each_once_wherever_the_search_pauses(
    monkeypatch, seconds, size, page_count
):
    monkeypatch.setattr(job_messages, "_SEARCH_SECONDS", seconds)
    found = pages(running(Cluster()), search="web-1", page_size=size)
    addresses = "old-web-1", "10.0.0.1:80", "10.0.0.11:80"
    assert [each for page in found for each in page] == [(j, a) for j in "abc" for a in addresses]
    assert len(found) == page_count


def test_a_search_reads_a_shared_cluster_once():
    assert pages(running(cluster := Cluster()), search="nothing") == [[]]
    assert cluster.passes == 1


def test_so_does_an_explanation_which_takes_only_whole_names():
    jobs, request = running(cluster := Cluster()).values(), pb.ExplainTargetRequest(target="web-1")
    dropped = job_messages.explain_dropped(request, jobs)
    assert [each.discovered_labels[POD] for each in dropped] == ["web-1"] * 3
    assert cluster.passes == 1
