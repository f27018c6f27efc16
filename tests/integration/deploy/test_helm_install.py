"""`helm install` on a real API server, with the pods that it describes run as processes.

Every pod's address is on loopback, so nothing else is scraped.
"""

import time
from urllib.parse import urlsplit

import pytest

from lab import kubernetes, loopback, stack
from lab.exporters import Exporter, missed_scrapes
from lab.kubelet import NODE, Kubelet
from lab.processes import wait_until
from tests.metricsd.builders import datasource
from tests.support import monitors
from tests.support.deployments import AuditedCluster
from tests.support.helm import STORE, Helm
from tests.support.kubernetes import Namespace
from tests.support.stores import stand_in, vector
from tests.support.tools import require

SCRAPE_SECONDS = 2


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    for program in (*kubernetes.PROGRAMS, "kubectl"):
        require(program, "run scripts/get-kubernetes")
    with AuditedCluster(tmp_path_factory.mktemp("helm")) as cluster:
        yield cluster


@pytest.fixture
def helm(cluster, tmp_path):
    return Helm(tmp_path, cluster.kubeconfig)


@pytest.fixture
def install(cluster, helm):
    """install(namespace, **values) installs or upgrades the release `fleet`."""

    def install(namespace, **values):
        if not cluster.api.get(f"/api/v1/namespaces/{namespace}").ok:
            cluster.create_restricted(namespace)
        result = helm.with_values("upgrade", "--install", "-n", namespace, "fleet", **values)
        assert "Warning" not in result.stderr  # of an unknown field, or of pod security

    return install


def test_with_only_an_image_and_a_store_it_measures_balances_and_rolls_without_a_gap(
    cluster, install, otelcol, start, start_prometheus, tmp_path
):
    store = start_prometheus({}, "--web.enable-remote-write-receiver")
    exporters = [start(Exporter.of_size(n)) for n in (3000, *[500] * 6)]
    shop = Namespace(cluster.api)
    for n, each in enumerate(exporters):
        scraped = {"prometheus.io/scrape": "true", "prometheus.io/port": str(each.server_port)}
        shop.pod(f"app-{n}", "127.0.0.1", {"annotations": scraped})
    # The rest only shortens the waits, and stands in for a scheduler.
    quick = {
        "config": {"global": {"scrape_interval": f"{SCRAPE_SECONDS}s"}},
        "steelyard": {"rebalance": {"interval": "1s", "cooldown": "0s", "max_moved": 1}},
    }
    collectors = {"replicas": 2, "pollSeconds": 1, "podSpec": {"nodeName": NODE}}
    collectors["podAnnotations"] = {"prometheus.io/scrape": "false"}  # new pods delay rebalancing
    install("whole", allocator={"config": quick}, collectors=collectors)

    leader, follower = (cluster.pod_of("whole", "fleet-allocator", {}) for _ in range(2))
    for replica in leader, follower:
        start(replica).wait_ready()
    template = cluster.get("whole", "statefulset", "fleet-collector")["spec"]["template"]
    stand_ins = {
        template["spec"]["containers"][0]["image"]: otelcol,
        "http://fleet-allocator": follower.url,
        STORE: store.url,
    }
    start(Kubelet(tmp_path, cluster.api, "whole", stand_ins))
    start(kubernetes.ControllerManager(tmp_path, cluster.kubeconfig, "statefulset-controller"))

    def loads():
        names = "fleet-collector-0", "fleet-collector-1"
        return [leader.metric("steelyard_allocator_collector_load", collector=c) for c in names]

    wait_until(lambda: loads() == [3000, 3000], "one target to balance six", 120, pause=0.5)
    wait_until(lambda: len(store.values("up", by="collector")) == 2, "samples from both")
    pod = cluster.get("whole", "pod", "fleet-collector-0")
    (container,) = pod["spec"]["containers"]
    address = f"{pod['status']['podIP']}:{container['ports'][0]['containerPort']}"
    with loopback.session() as session:
        assert session.get(f"http://{address}{container['readinessProbe']['httpGet']['path']}").ok

    def uid():
        pod = cluster.api.get("/api/v1/namespaces/whole/pods/fleet-collector-1").json()
        return pod["metadata"].get("uid")

    began, old = time.time(), uid()
    install("whole", allocator={"config": quick}, collectors=collectors | {"podLabels": {"v": "2"}})
    wait_until(lambda: uid() not in (old, None), "the first pod to be replaced", 120, pause=0.5)
    ended = time.time()
    for each in exporters:
        times = [began, *(at for at in each.scraped_at if began < at < ended), ended]
        assert missed_scrapes(times, SCRAPE_SECONDS) == 0
    assert not leader.metric("steelyard_allocator_report_requests_total", outcome="unauthenticated")
    cluster.assert_uses_exactly_its_rights("whole", "fleet-allocator")
    assert cluster.granted("whole", "fleet-collector") == set()


def test_an_upgrade_keeps_the_tokens_the_lease_and_the_number_of_collectors(cluster, helm, install):
    def state(namespace="kept"):
        objects = "secret/fleet-tokens", "lease/fleet-allocator", "sts/fleet-collector"
        secret, lease, collectors = cluster.get(namespace, *objects)["items"]
        return secret["data"], lease["spec"], collectors["spec"]["replicas"]

    install("kept", collectors={"replicas": 5})
    leader = {"holderIdentity": "a"}
    lease = "/apis/coordination.k8s.io/v1/namespaces/kept/leases/fleet-allocator"
    cluster.api.call("PATCH", lease, {"spec": leader})
    tokens, *_ = state()

    autoscaling = {"enabled": True, "kind": "HorizontalPodAutoscaler", "targetLoad": 100_000}
    install("kept", autoscaling=autoscaling)
    assert state() == (tokens, leader, 5)
    cluster.kubectl("scale", "-n", "kept", "sts/fleet-collector", "--replicas=7")
    install("kept", autoscaling=autoscaling, image={"tag": "next"})
    assert state() == (tokens, leader, 7)

    install("beside")
    assert len({*tokens.values(), *state("beside")[0].values()}) == 6
    helm("uninstall", "-n", "beside", "fleet")
    assert ("list", "pods") in cluster.granted("kept", "fleet-allocator")
    assert cluster.granted("beside", "fleet-allocator") == set()


def test_the_tokens_outlive_being_named_as_the_users_own_and_an_uninstall(cluster, helm, install):
    def tokens():
        return cluster.get("named", "secret", "fleet-tokens")["data"]

    install("named")
    first = tokens()
    install("named", tokensSecret="fleet-tokens")
    assert tokens() == first
    install("named")
    helm("uninstall", "-n", "named", "fleet")
    assert tokens() == first
    install("named")
    assert tokens() == first


def test_turning_autoscaling_off_needs_force_to_change_the_number(cluster, helm, install):
    autoscaling = {"enabled": True, "kind": "HorizontalPodAutoscaler", "targetLoad": 100_000}
    install("fixed")  # so that the chart has set the number once
    install("fixed", autoscaling=autoscaling)
    cluster.kubectl("scale", "-n", "fixed", "sts/fleet-collector", "--replicas=7")
    upgrade, four = ("upgrade", "-n", "fixed", "fleet"), {"replicas": 4}
    refused = helm.with_values(*upgrade, collectors=four, check=False)
    assert refused.returncode == 1
    assert "conflict" in refused.stderr
    assert ".spec.replicas" in refused.stderr
    install("fixed", collectors={"replicas": 7})
    helm.with_values(*upgrade, "--force-conflicts", collectors=four)
    assert cluster.get("fixed", "sts", "fleet-collector")["spec"]["replicas"] == 4


def test_with_every_option_the_server_takes_each_object_and_the_daemons_run(
    cluster, helm, install, start, start_prometheus
):
    monitors.install(cluster.api, "ServiceMonitor", "PodMonitor", "Probe")
    monitors.define(cluster.api, "PrometheusRule", "v1")
    api_server = {"addressType": "IPv4", "endpoints": [], "ports": [{"port": 16443}]}
    slices = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
    cluster.api.call("POST", slices, {"metadata": {"name": "kubernetes"}, **api_server})
    on = {"enabled": True}
    install(
        "all",
        allocator={
            "config": {"prometheus_cr": on, "steelyard": {"zones": on}},
            "createLease": True,
        },
        autoscaling={"targetLoad": 2_000_000},
        metricsd=on | {"prometheusUrl": STORE},
        podMonitor=on,
        alerts=on,
        dashboard=on,
    )
    egress = cluster.get("all", "netpol", "fleet-allocator")["spec"]["egress"]
    assert 16443 in [port["port"] for rule in egress for port in rule["ports"]]

    metricsd = start(cluster.pod_of("all", "fleet-metricsd", {STORE: start_prometheus({}).url}))
    addresses = {"fleet-metricsd:8091": metricsd.grpc_address}
    allocator = start(cluster.pod_of("all", "fleet-allocator", addresses))
    allocator.wait_ready()
    wait_until(lambda: allocator.metric("steelyard_allocator_metricsd_connected"), "metricsd")
    assert "podMonitor/all/fleet/0" in allocator.get("/scrape_configs").json()
    trigger = helm.render(autoscaling=on | {"targetLoad": 1})["ScaledObject", "steelyard-collector"]
    asked = trigger["spec"]["triggers"][0]["metadata"]
    wait_until(lambda: allocator.answers(urlsplit(asked["url"]).path), "the advice")
    assert allocator.get("/sizing").json()[asked["valueLocation"]] == 2  # the chart's `min`
    assert ("watch", "nodes") in cluster.used("all", "fleet-allocator")
    assert cluster.used("all", "fleet-allocator", refused=True) == set()


def test_metricsd_follows_another_namespace_and_reads_only_the_secrets_that_are_listed(
    cluster, install, start, tmp_path
):
    store, rules = start(stand_in(lambda _: (200, vector("a"), {}))), Namespace(cluster.api)
    watch = {"namespace": rules.name, "secrets": ["login"], "allowedUrls": [f"{store.url}/other"]}
    install(
        "ruled", metricsd={"enabled": True, "prometheusUrl": f"{store.url}/main", "watch": watch}
    )
    allows = {"annotations": {"steelyard.dev/url": store.url}}
    rules.create("secrets", "login", allows, stringData={"token": "open-sesame"})
    token = {"name": "login", "key": "token"}
    path = stack.write_yaml(
        tmp_path / "rules.yaml",
        datasource("listed", url=f"{store.url}/other", bearerTokenSecret=token),
        datasource("unlisted", bearerTokenSecret=token | {"name": "another"}),
        datasource("barred", url=f"{store.url}/third"),
    )
    cluster.apply("-n", rules.name, "-f", path)
    start(cluster.pod_of("ruled", "fleet-metricsd", {}))
    wait = "wait", "--timeout=60s", "-n", rules.name
    cluster.kubectl(*wait, "--for=condition=Ready", "datasource/listed")
    cluster.kubectl(
        *wait, "--for=condition=Ready=False", "datasource/unlisted", "datasource/barred"
    )
    shown = cluster.kubectl("get", "datasources", "-owide", "-n", rules.name).stdout
    assert "missing permission to get 'another'" in shown
    assert "--allow-url allows only" in shown
    sent = {(each.url.path, each.headers["Authorization"]) for each in store.requests}
    assert {path for path, token in sent if token} == {"/other/api/v1/query"}
    assert cluster.granted("ruled", "fleet-metricsd") == set()  # in its own namespace
