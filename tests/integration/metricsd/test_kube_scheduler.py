"""A real kube-scheduler, configured as the manual says, with metricsd as its extender."""

import itertools

import pytest
import yaml

from lab import kubernetes
from lab.processes import wait_until
from tests.metricsd.builders import constant, datasource, pipeline, step
from tests.support.pages import snippet
from tests.support.tools import require

IDLE = {"busy": 0.1, "fair": 0.5, "good": 0.8, "hot": 1.0}
PODS = "/api/v1/namespaces/default/pods"

pod_names = (f"pod-{n}" for n in itertools.count())


def rules(**idle):
    return [
        datasource("idle", constant(**idle)),
        datasource("pressure", f"({constant(hot=9, good=1)}) > 5"),
        pipeline(filters=[step("pressure")], weighers=[step("idle")]),
    ]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    for program in kubernetes.PROGRAMS:
        require(program, "run scripts/get-kubernetes")
    with kubernetes.ControlPlane(tmp_path_factory.mktemp("kubernetes")) as cluster:
        for name in IDLE:
            metadata = {"name": name, "labels": {"name": name}}
            status = {"allocatable": {"cpu": "64", "memory": "256Gi", "pods": "110"}}
            cluster.api.call("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
        yield cluster


@pytest.fixture
def metricsd(start_prometheus, start_metricsd):
    return start_metricsd(rules(**IDLE), start_prometheus({}).url)


@pytest.fixture
def start_scheduler(cluster, metricsd, start, tmp_path):
    def start_scheduler(**changes):
        text = snippet("metricsd-api.md", "KubeSchedulerConfiguration")
        text = text.replace("http://127.0.0.1:8090", metricsd.url).replace("PIPELINE", "p")
        config = yaml.safe_load(text)
        # After the manual's short time-out, a loaded machine would schedule without metricsd.
        config["extenders"][0].update(changes, httpTimeout="60s")
        return start(kubernetes.Scheduler(tmp_path, cluster.kubeconfig, config))

    yield start_scheduler
    cluster.api.call("DELETE", f"{PODS}?gracePeriodSeconds=0")


def schedule(cluster, **spec):
    """Makes a pod, and gives its node, or else the scheduler's reason for finding none."""
    name = next(pod_names)
    spec["containers"] = [{"name": "app", "image": "app"}]
    cluster.api.call("POST", PODS, {"metadata": {"name": name}, "spec": spec})

    def outcome():
        pod = cluster.api.call("GET", f"{PODS}/{name}")
        conditions = pod["status"].get("conditions", [])
        return pod["spec"].get("nodeName") or " ".join(c["message"] for c in conditions)

    return wait_until(outcome, f"a decision on {name}")


@pytest.mark.parametrize("names_only", [True, False])
def test_pods_go_to_the_best_node_and_never_to_an_excluded_one(
    cluster, metricsd, start_scheduler, names_only
):
    start_scheduler(nodeCacheCapable=names_only)
    assert [schedule(cluster) for _ in range(5)] == ["good"] * 5

    metricsd.reload(*rules(**IDLE | {"busy": 0.95, "good": 0.2}))
    wait_until(lambda: metricsd.rank(IDLE).hosts[0] == "busy", "the new query's result")
    assert [schedule(cluster) for _ in range(5)] == ["busy"] * 5

    refusal = schedule(cluster, nodeSelector={"name": "hot"})
    assert "pressure: the query returned it, with value 9" in refusal


def test_pods_are_still_placed_while_metricsd_is_away(cluster, metricsd, start_scheduler):
    start_scheduler()
    metricsd.stop()
    assert schedule(cluster) in IDLE


def test_the_scheduler_carries_on_after_the_apiserver_restarts(cluster, start_scheduler):
    start_scheduler()
    assert schedule(cluster) == "good"
    cluster.api.stop()
    cluster.api.start()
    assert schedule(cluster) == "good"
