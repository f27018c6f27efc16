"""Zones, pools, plans and sizing, through a running allocator."""

from lab import stack
from lab.processes import wait_until
from tests.support.allocators import served

ZONE = "topology.kubernetes.io/zone"


def test_zones_come_from_nodes_and_pools_from_pod_labels(control_plane, namespace, start_allocator):
    nodes = {zone: f"{namespace.name}-{zone}" for zone in "ab"}
    for zone, name in nodes.items():
        namespace.api.call(
            "POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": {ZONE: zone}}}
        )
        namespace.pod(f"c-{zone}", "127.0.0.1", {"labels": {"role": "collector"}}, nodeName=name)
    oob = {"labels": {"role": "collector", "network": "oob"}}
    namespace.pod("oob", "127.0.0.1", oob, nodeName=nodes["a"])
    for n in range(9):
        labels = {"labels": {"role": "target"}}
        namespace.pod(f"t{n}", f"127.0.9.{n}", labels, nodeName=nodes["ab"[n % 2]])
    source = {
        "role": "pod",
        "namespaces": {"names": [namespace.name]},
        "selectors": [{"role": "pod", "label": "role=target"}],
    }
    pool = {"name": "x", "targets": {"instance": r".*\.8:9100"}, "collectors": {"network": "oob"}}
    allocator = start_allocator(
        {
            "allocation_strategy": "least-weighted",
            "collector_namespace": namespace.name,
            "collector_selector": {"matchLabels": {"role": "collector"}},
            "kube_config_file_path": str(control_plane.kubeconfig),
            "config": {"scrape_configs": [{"job_name": "app", "kubernetes_sd_configs": [source]}]},
            "steelyard": {"zones": {"enabled": True}, "pools": [pool]},
        }
    )

    def addresses(*numbers):
        return {f"127.0.9.{n}:9100" for n in numbers}

    expected = {"c-a": addresses(0, 2, 4, 6), "c-b": addresses(1, 3, 5, 7), "oob": addresses(8)}
    wait_until(lambda: served(allocator) == expected, "each target in its zone and pool")
    assert allocator.metric("steelyard_allocator_cross_zone_load_ratio") == 0
    plan = " ".join(allocator.cli("plan", "--without-zone=a").stdout.split())
    assert "5 of 9 targets would move" in plan
    assert "1 target would have no collector" in plan
    assert served(allocator) == expected
    for name in nodes.values():
        namespace.api.call("DELETE", f"/api/v1/nodes/{name}")


def test_a_plan_and_the_desired_count(start_allocator):
    targets = {"app": [f"t{n}" for n in range(40)]}
    settings = {"sizing": {"target_load": 10}, "rebalance": {"enabled": True}}
    allocator = start_allocator(stack.allocator_config(targets, ["c0", "c1"], "1s", **settings))
    sizing = wait_until(lambda: allocator.get("/sizing").json().get("pools"), "the first sizing")
    assert sizing == {"default": {"desired_collectors": 5, "needed_collectors": 5, "collectors": 2}}
    assert allocator.get("/sizing", pool="default").json()["desired_collectors"] == 5
    assert allocator.metric("steelyard_allocator_desired_collectors") == 5
    unknown = allocator.get("/sizing", pool="defualt")
    assert unknown.status_code == 404
    assert "did you mean 'default'" in unknown.json()["error"]

    plan = " ".join(allocator.cli("plan", "--collectors=5", "--without=c0").stdout.split())
    assert "c4 new 10 10 c0 20 gone" in plan
    assert "Above the target_load" not in plan
    assert "Above the target_load of 10: c0" in allocator.cli("plan").stdout
    assert "did you mean 'c1'" in allocator.cli("plan", "--without=c-1").stderr
    assert "grow: must be from" in allocator.cli("plan", "--grow=nan").stderr


def test_one_pools_surplus_does_not_hide_anothers_shortage(start_allocator):
    pool = {"name": "x", "targets": {"job": "big"}, "collectors": {"network": "oob"}}
    targets = {"app": ["a"], "big": [f"t{n}" for n in range(20)]}
    names, settings = [f"c{n}" for n in range(9)], {"sizing": {"target_load": 10}, "pools": [pool]}
    allocator = start_allocator(stack.allocator_config(targets, names, "1m", **settings))

    def missing(pool):
        return allocator.metric("steelyard_allocator_pool_missing_collectors", pool=pool)

    wait_until(lambda: missing("x") == 3, "two collectors and a spare to be missing")
    assert missing("default") == 0
    assert allocator.metric("steelyard_allocator_needed_collectors") < len(names)
