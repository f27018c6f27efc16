"""Two replicas as the operator runs them, with no election, on a real API server."""

import pytest

from lab import stack
from lab.processes import wait_until


@pytest.mark.parametrize("strategy", ["consistent-hashing", "least-weighted"])
def test_each_learns_of_the_other(strategy, control_plane, namespace, start_allocator):
    def allocator_pod(name, revision):
        versioned = dict.fromkeys(["pod-template-hash", "app.kubernetes.io/version"], revision)
        labels = {"component": "allocator", **versioned}
        namespace.pod(name, "127.0.0.1", {"labels": labels}, nodeName="n1")

    for name in "c0", "c1":
        namespace.pod(name, "127.0.0.1", {"labels": {"component": "collector"}}, nodeName="n1")
    allocator_pod("allocator-a", "1")
    config = stack.allocator_config({"app": [f"t{n}" for n in range(60)]}, [], "1s") | {
        "allocation_strategy": strategy,
        "collector_namespace": namespace.name,
        "collector_selector": {"matchLabels": {"component": "collector"}},
        "kube_config_file_path": str(control_plane.kubeconfig),
    }
    allocator = start_allocator(config, env={"HOSTNAME": "allocator-a"})

    def status():
        return " ".join(allocator.cli("collectors").stdout.split())

    assert "not polled since" in status()
    assert "no election" not in status()
    allocator_pod("allocator-b", "2")
    wait_until(lambda: "not polled since" not in status(), "the second replica to be seen")
    assert ("2 run with no election" in status()) == (strategy == "least-weighted")
    assert "--leader-elect" in allocator.cli("drain", "c0").stderr
