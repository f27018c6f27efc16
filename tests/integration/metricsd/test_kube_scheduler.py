"""A real kube-scheduler, configured as the manual says, with metricsd as its extender."""

import itertools
from collections import Counter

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


NODES = "/api/v1/nodes"
SIZE = {"allocatable": {"cpu": "64", "memory": "256Gi", "pods": "110"}}


def rules(**idle):
    return [
        datasource("idle", constant(**idle)),
        datasource("pressure", f"({constant(hot=9, good=1)}) > 5"),
        pipeline(filters=[step("pressure")], weighers=[step("idle")]),
    ]


def add_node(cluster, node, **labels):
    cluster.api.call("POST", NODES, {"metadata": {"name": node, "labels": labels}, "status": SIZE})


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    for program in kubernetes.PROGRAMS:
        require(program, "run scripts/get-kubernetes")
    with kubernetes.ControlPlane(tmp_path_factory.mktemp("kubernetes")) as cluster:
        for name in IDLE:
            add_node(cluster, name, name=name)
        yield cluster


@pytest.fixture
def metricsd(start_prometheus, start_metricsd):
    return start_metricsd(rules(**IDLE), start_prometheus({}).url)


@pytest.fixture
def start_scheduler(cluster, metricsd, start, tmp_path):
    def start_scheduler(**changes):
        text = snippet("reference/metricsd-api.md", "KubeSchedulerConfiguration")
        text = text.replace("http://127.0.0.1:8090", metricsd.url).replace("PIPELINE", "p")
        config = yaml.safe_load(text)
        # After the manual's short time-out, a loaded machine would schedule without metricsd.
        config["extenders"][0].update(changes, httpTimeout="60s")
        return start(kubernetes.Scheduler(tmp_path, cluster.kubeconfig, config))

    yield start_scheduler
    cluster.api.call("DELETE", f"{PODS}?gracePeriodSeconds=0")


def create(cluster, metadata=None, **spec):
    name = next(pod_names)
    resources = {"requests": {"cpu": "1", "memory": "2Gi"}}
    spec["containers"] = [{"name": "app", "image": "app", "resources": resources}]
    cluster.api.call("POST", PODS, {"metadata": {"name": name, **(metadata or {})}, "spec": spec})
    return name


def schedule(cluster, metadata=None, **spec):
    return decision_on(cluster, create(cluster, metadata, **spec))


def decision_on(cluster, name):
    """The pod's node, or else the scheduler's reason for finding none."""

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

    pod = create(cluster)
    assert decision_on(cluster, pod) == "busy"
    weighed, filtered = metricsd.decisions(id=f"default/{pod}")[:2]
    assert (weighed.source, weighed.hosts[0].explanation.host) == ("extender-prioritize", "busy")
    assert (filtered.source, filtered.rejected[0].host) == ("extender-filter", "hot")
    assert weighed.id == cluster.api.call("GET", f"{PODS}/{pod}")["metadata"]["uid"]


def thirty_at_once(cluster, metricsd, start_scheduler, idle, **spec):
    metricsd.reload(
        datasource("idle", constant(**idle)),
        pipeline(weighers=[step("idle", scale=[0, 1], onMissing="worst")], **spec),
    )
    wait_until(lambda: metricsd.rank(idle).scores == list(idle.values()), "the new query's result")
    pods = [create(cluster) for _ in range(30)]
    start_scheduler()
    return Counter(decision_on(cluster, pod) for pod in pods)


@pytest.mark.parametrize("idle", [(0.8, 0.79, 0.78), (0.76, 0.74, 0.73)])
def test_a_burst_spreads_over_nodes_that_are_nearly_alike(cluster, metricsd, start_scheduler, idle):
    idle = dict(zip(["good", "fair", "busy"], idle, strict=True))
    placed = thirty_at_once(cluster, metricsd, start_scheduler, idle)
    assert placed.keys() == idle.keys()
    assert max(placed.values()) <= 15


def test_the_penalty_spreads_a_burst_over_nodes_that_differ(cluster, metricsd, start_scheduler):
    idle, penalty = {"good": 0.9, "fair": 0.7, "busy": 0.5}, {"amount": 0.05, "window": "5m"}
    placed = thirty_at_once(cluster, metricsd, start_scheduler, idle, placementPenalty=penalty)
    # Once the penalty has levelled the scores, the scheduler's own spreading breaks ties at random.
    assert all(5 <= placed[node] <= 15 for node in idle), placed
    assert metricsd.status().pipelines[0].reservations == 30


def test_a_daemon_sets_pod_reaches_its_excluded_node(cluster, start_scheduler):
    def bound_for(*nodes):
        terms = [
            {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            for node in nodes
        ]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        return schedule(cluster, affinity={"nodeAffinity": required})

    start_scheduler()
    assert bound_for("hot") == "hot"
    assert bound_for("hot", "busy") == "busy"


def test_rules_see_the_pod(cluster, metricsd, start_scheduler):
    when = {"labels.tier": "batch", "namespace": "default"}
    metricsd.reload(
        datasource("idle", constant(**IDLE)),
        datasource("free", constant(busy=3000, fair=2048, good=2047, hot=0)),
        pipeline(
            filters=[step("free", when=when, subtract={"attribute": "memory_mb"})],
            weighers=[step("idle")],
        ),
    )
    wait_until(lambda: metricsd.rank(IDLE).skipped_steps, "the new rules")
    start_scheduler()
    assert schedule(cluster, {"labels": {"tier": "batch"}}) == "fair"
    assert schedule(cluster, {"labels": {"tier": "web"}}) == "hot"


def test_the_only_healthy_nodes_of_a_large_cluster_are_found(cluster, metricsd, start_scheduler):
    healthy = {"many-200": 0, "many-201": 0}
    metricsd.reload(
        datasource("hot", constant(**healthy)),
        pipeline(filters=[step("hot", onMissing="exclude")]),
    )
    wait_until(lambda: metricsd.rank(["good", *healthy]).hosts == list(healthy), "the new rule")
    try:
        for n in range(250):
            add_node(cluster, f"many-{n:03}", many="true")
        start_scheduler()
        assert {schedule(cluster) for _ in range(6)} == healthy.keys()
    finally:
        cluster.api.call("DELETE", f"{NODES}?labelSelector=many")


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
