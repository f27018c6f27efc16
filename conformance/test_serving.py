"""Both programs on the same file, arguments and environment: jobs, targets, owners and routes."""

from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from conformance.comparing import assert_agree, assert_same, jobs_as_read, owners, targets
from conformance.conftest import COLLECTOR_LABELS
from lab.processes import wait_until
from lab.target_allocator import TargetAllocator

KINDS = {"serviceMonitor", "podMonitor", "probe", "scrapeConfig"}
FALLBACK = """
allocation_fallback_strategy: consistent-hashing
allocation_strategy_config:
  per_node:
    fallback_strategy:
      name: least-weighted
"""


def strategy(name, filter_strategy="relabel-config"):
    return f"allocation_strategy: {name}\nfilter_strategy: {filter_strategy}\n"


@pytest.fixture(scope="module")
def both(cluster, module_servers):
    return cluster.start_both(module_servers, strategy("consistent-hashing"))


@pytest.mark.parametrize("reveal", [False, True])
def test_a_collector_reads_the_same_jobs(cluster, servers, start_current_prometheus, reveal):
    keys = strategy("consistent-hashing") + "allow_insecure_auth_secrets: true\n" * reveal
    both = cluster.start_both(servers, keys)
    names = assert_agree(
        both,
        lambda each: set(each.get("/scrape_configs").json() if each.answers("/readyz") else ()),
    )
    assert {name.partition("/")[0] for name in names} > KINDS
    served = [each.get("/scrape_configs").text for each in both]
    theirs, ours = (jobs_as_read(text, start_current_prometheus) for text in served)
    assert_same(theirs, ours)
    assert ("hunter2" in str(ours)) is reveal
    assert not [
        e for e in both.ours.events("check the configuration") if "masked" not in e["problem"]
    ]


@pytest.mark.parametrize(
    ("name", "filter_strategy"),
    [
        ("consistent-hashing", "relabel-config"),
        ("consistent-hashing", '""'),
        ("least-weighted", "relabel-config"),
        ("least-weighted", "none"),
    ],
)
def test_the_same_targets_each_have_one_owner(cluster, servers, name, filter_strategy):
    both = cluster.start_both(servers, strategy(name, filter_strategy))
    served = assert_agree(both, targets)
    assert {job.partition("/")[0] for job, *_ in served} > KINDS
    is_filtered = not any(address == "t1:80" for _, address, _ in served)
    assert is_filtered is (filter_strategy == "relabel-config")
    for each in both:
        assert {len(names) for names in owners(each).values()} == {1}
        shares = Counter(name for (name,) in owners(each).values())
        assert shares.keys() == {"c0", "c1", "c2"}
        if name == "least-weighted":
            assert max(shares.values()) - min(shares.values()) <= 1


def test_per_node_gives_the_same_owners(cluster, servers):
    def gauge(name):
        return lambda program: program.metric(f"opentelemetry_allocator_{name}")

    both = cluster.start_both(servers, strategy("per-node"))
    served = assert_agree(both, owners)
    assert {name for (name,) in served.values()} == {"c0", "c1", "c2"}
    unassigned = gauge("targets_remaining")(both.ours) - len(served)
    assert gauge("targets_unassigned")(both.ours) == unassigned > 0

    # The Target Allocator counts only the targets that it last tried to place, which come in
    # batches. A new collector makes it try them all. This one's node has no targets.
    cluster.add_pod("monitoring", "idle", "192.0.2.59", "node-9", COLLECTOR_LABELS)
    servers.callback(cluster.delete_pod, "monitoring", "idle")
    wait_until(lambda: gauge("collectors_discovered")(both.theirs) == 4, "the new collector")
    assert assert_agree(both, gauge("targets_unassigned")) == unassigned


def test_per_node_falls_back_for_the_same_targets(cluster, servers):
    served = assert_agree(cluster.start_both(servers, strategy("per-node") + FALLBACK), targets)
    addresses = {address for _, address, _ in served}
    assert "t0:80" in addresses, "which has no node"
    assert "192.0.2.103:10250" not in addresses, "whose node has no collector"


def shape(value):
    """Without what depends on the owners."""
    if isinstance(value, dict):
        return {key: "a list" if key == "targets" else shape(item) for key, item in value.items()}
    return value


@pytest.mark.parametrize(
    "path",
    [
        "/jobs",
        "/jobs/static+a%2Fb/targets",
        "/jobs/static%20a%2Fb/targets",
        "/jobs/nothing/targets",
        "/jobs/nothing/targets?collector_id=c0",
        "/jobs/unknown/targets",
        "/jobs/unknown/targets?collector_id=c0",
        "/jobs/pods/targets?collector_id=bystander",
        "/jobs/pods/targets?collector_id=",
    ],
)
def test_a_route_answers_alike(both, path):
    def answer(program):
        reply = program.get(path)
        return reply.status_code, reply.headers["Content-Type"].split(";")[0], shape(reply.json())

    assert_agree(both, targets)
    assert assert_agree(both, answer)[0] == 200


def test_every_link_leads_to_that_collectors_list(both):
    assert_agree(both, targets)
    for each in both:
        for share in each.get("/jobs/static+a%2Fb/targets").json().values():
            assert sorted(map(str, each.get(share["_link"]).json())) == sorted(
                map(str, share["targets"])
            )


@pytest.mark.parametrize(
    "path",
    [
        *("/", "/livez", "/readyz", "/metrics", "/scrape_configs", "/missing", "/jobs/pods"),
        *("/debug/jobs", "/debug/targets", "/debug/scrape_configs"),
        *("/debug/job?job_id=pods", "/debug/collector?collector_id=c0"),
    ],
)
def test_a_route_has_the_same_status(both, path):
    assert_agree(both, lambda each: each.get(path).status_code)


def gauges(program):
    """Without those of single collectors, whose values depend on the owners."""
    found = Counter()
    for family in text_string_to_metric_families(program.get("/metrics").text):
        if family.type == "gauge" and family.name.startswith("opentelemetry_allocator_"):
            for name, labels, value, *_ in family.samples:
                kept = (
                    (key, text)
                    for key, text in sorted(labels.items())
                    if text and key != "collector_name" and not key.startswith("otel_scope_")
                )
                found[name, *kept] += value
    if isinstance(program, TargetAllocator):  # which counts t9:80, listed twice, as two
        job, name = ("job_name", "static a/b"), "opentelemetry_allocator_targets"
        for series in (name, job), (f"{name}_remaining",), (f"{name}_remaining", job):
            found[series] -= bool(found[series])
    return {series: value for series, value in found.items() if value}


def test_the_gauges_agree(both):
    assert len(assert_agree(both, gauges)) > 10


def test_the_gauges_agree_under_the_feature_gate(cluster, servers):
    gate = "--feature-gates=targetallocator.targetsremainingattributes"
    both = cluster.start_both(servers, strategy("least-weighted"), gate)
    assert "k8s_namespace_name" in str(assert_agree(both, gauges))


def test_both_follow_pods_monitors_and_collectors(both, cluster):
    def collectors(program):
        return {name for names in owners(program).values() for name in names}

    before = assert_agree(both, targets)
    cluster.add_pod("shop", "web-new", "192.0.2.40", "node-0", {"app": "web"})
    cluster.delete_pod("shop", "web-7")
    cluster.kubectl("label", "-n", "shop", "servicemonitor", "not-selected", "release=prod")
    cluster.kubectl("delete", "-n", "shop", "probe", "sites")
    cluster.add_pod("monitoring", "c3", "192.0.2.53", "node-3", COLLECTOR_LABELS)
    cluster.delete_pod("monitoring", "c0")
    for each in both:
        wait_until(lambda each=each: collectors(each) == {"c1", "c2", "c3"}, "the new collectors")
        wait_until(lambda each=each: "not-selected" in each.get("/jobs").text, "the new job")
    after = assert_agree(both, targets)
    assert "192.0.2.40:9100" in {address for _, address, _ in after - before}
    assert "probe/shop/sites" in {job for job, *_ in before - after}
