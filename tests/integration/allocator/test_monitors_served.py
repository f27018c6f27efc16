"""Monitors shaped like kube-prometheus-stack's, through the daemon. Nothing is scraped."""

import grpc

from lab import stack
from lab.processes import wait_until
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub
from tests.support import monitors

NAME = "app.kubernetes.io/name"
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
KUBELET_PATHS = ("/metrics", "/metrics/cadvisor", "/metrics/probes")
KUBELET = """
jobLabel: k8s-app
selector: {matchLabels: {k8s-app: kubelet}}
endpoints:""" + "".join(
    f"""
- port: https-metrics
  path: {path}
  scheme: https
  honorLabels: true
  bearerTokenFile: {ACCOUNT}/token
  tlsConfig: {{caFile: {ACCOUNT}/ca.crt, insecureSkipVerify: true}}
  relabelings: [{{action: replace, sourceLabels: [__metrics_path__], targetLabel: metrics_path}}]
  metricRelabelings: [{{action: drop, sourceLabels: [id, pod], regex: ".+;"}}]"""
    for path in KUBELET_PATHS
)
SERVICE_MONITORS = {
    "kubelet": KUBELET,
    "state": f"""
        jobLabel: {NAME}
        selector: {{matchLabels: {{{NAME}: kube-state-metrics}}}}
        endpoints: [{{port: http, honorLabels: true}}]
    """,
    "nodes": f"""
        jobLabel: jobLabel
        selector: {{matchLabels: {{{NAME}: prometheus-node-exporter}}}}
        endpoints:
        - port: http
          relabelings: [{{sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}}]
    """,
    "broken": "endpoints: [{relabelings: [{action: keep, regex: '('}]}]",
}
SHOP = f"""
selector: {{matchLabels: {{{NAME}: shop}}}}
podTargetLabels: [team]
podMetricsEndpoints:
- port: metrics
  interval: 5s
  basicAuth: {{username: {{name: login, key: user}}, password: {{name: login, key: password}}}}
"""
PROBE = """
module: http_2xx
prober: {url: "198.51.100.5:9115"}
targets: {staticConfig: {static: ["https://shop.example"]}}
"""
SCRAPE_CONFIG = """
jobName: legacy
staticConfigs: [{targets: ["198.51.100.6:9100"], labels: {site: cellar}}]
kubernetesSDConfigs:
- {role: Pod, namespaces: {names: [%s]}, selectors: [{role: Pod, field: metadata.name=shop-0}]}
"""


def add_service(namespace, name, labels, port, ip, kind, target):
    namespace.create("services", name, {"labels": labels}, spec={"clusterIP": "None"})
    reference = {"kind": kind, "name": target, "namespace": namespace.name if kind == "Pod" else ""}
    namespace.create(
        "discovery.k8s.io/v1/endpointslices",
        name,
        {"labels": {"kubernetes.io/service-name": name}},
        addressType="IPv4",
        ports=[port, {"name": "unmonitored", "port": 1}],
        endpoints=[{"addresses": [ip], "targetRef": reference}],
    )


def add_workloads(namespace):
    http, https = {"name": "http", "port": 9100}, {"name": "https-metrics", "port": 10250}
    add_service(namespace, "kubelet", {"k8s-app": "kubelet"}, https, "198.51.100.1", "Node", "n1")
    for name, ip, labels in (
        ("state", "198.51.100.2", {NAME: "kube-state-metrics"}),
        ("nodes", "198.51.100.1", {NAME: "prometheus-node-exporter", "jobLabel": "node-exporter"}),
    ):
        namespace.pod(f"{name}-0", ip, nodeName="n1")
        add_service(namespace, name, labels, http, ip, "Pod", f"{name}-0")
    shop = {"labels": {NAME: "shop", "team": "sales"}}
    namespace.pod("shop-0", "198.51.100.3", shop)
    namespace.pod("shop-done", "198.51.100.4", shop, status={"phase": "Succeeded"})
    namespace.create("secrets", "login", data=monitors.secret_data(user="u", password="hunter2"))


def expected_labels(namespace):
    def labels(job, instance, endpoint, **more):
        return {
            "job": job,
            "instance": instance,
            "endpoint": endpoint,
            "namespace": namespace,
        } | more

    def behind(service):
        return {"service": service, "pod": f"{service}-0", "container": "app"}

    kubelet = labels("kubelet", "198.51.100.1:10250", "https-metrics", service="kubelet", node="n1")
    return {
        **{
            f"serviceMonitor/{namespace}/kubelet/{index}": [kubelet | {"metrics_path": path}]
            for index, path in enumerate(KUBELET_PATHS)
        },
        f"serviceMonitor/{namespace}/state/0": [
            labels("kube-state-metrics", "198.51.100.2:9100", "http", **behind("state"))
        ],
        f"serviceMonitor/{namespace}/nodes/0": [
            labels("node-exporter", "198.51.100.1:9100", "http", node="n1", **behind("nodes"))
        ],
        f"podMonitor/{namespace}/shop/0": [
            labels(f"{namespace}/shop", "198.51.100.3:9100", "metrics", team="sales")
            | {"pod": "shop-0", "container": "app"}
        ],
        f"probe/{namespace}/site": [
            {
                "job": f"probe/{namespace}/site",
                "instance": "https://shop.example",
                "namespace": namespace,
            }
        ],
        f"scrapeConfig/{namespace}/legacy": [
            {"job": "legacy", "instance": "198.51.100.3:9100"},
            {"job": "legacy", "instance": "198.51.100.6:9100", "site": "cellar"},
        ],
    }


def final_labels(daemon):
    with grpc.insecure_channel(daemon.grpc_address) as channel:
        reply = AllocatorServiceStub(channel).ListTargets(pb.ListTargetsRequest(), timeout=30)
    found = {}
    for target in sorted(reply.targets, key=lambda target: target.assignment.instance):
        labels = {name: value for name, value in target.labels.items() if not name.startswith("__")}
        found.setdefault(target.assignment.job, []).append(labels)
    return found


def test_a_typical_stack_gives_valid_jobs_and_the_usual_labels(
    control_plane, namespace, promtool_3, tmp_path, start_allocator
):
    monitors.install(control_plane.api, *monitors.VERSIONS)
    add_workloads(namespace)
    for name, spec in SERVICE_MONITORS.items():
        monitors.create(namespace, "ServiceMonitor", name, spec)
    monitors.create(namespace, "PodMonitor", "shop", SHOP)
    monitors.create(namespace, "Probe", "site", PROBE)
    monitors.create(namespace, "ScrapeConfig", "legacy", SCRAPE_CONFIG % namespace.name)
    namespace.pod("collector-0", "198.51.100.9", {"labels": {NAME: "collector"}}, nodeName="n1")
    config = {
        "kube_config_file_path": str(control_plane.kubeconfig),
        "collector_namespace": namespace.name,
        "collector_selector": {"matchlabels": {NAME: "collector"}},
        "allow_insecure_auth_secrets": True,
        "prometheus_cr": {
            "enabled": True,
            "allow_namespaces": [namespace.name],
            "service_monitor_selector": {},
            "pod_monitor_selector": {},
            "probe_selector": {},
            "scrape_config_selector": {},
        },
    }
    daemon = start_allocator(config)
    expected, shop = expected_labels(namespace.name), f"podMonitor/{namespace.name}/shop/0"

    jobs = daemon.get("/scrape_configs").json()
    assert jobs.keys() == expected.keys()
    monitors.assert_prometheus_accepts(promtool_3, tmp_path, jobs.values())
    assert jobs[shop]["basic_auth"] == {"username": "u", "password": "hunter2"}
    assert final_labels(daemon) == expected
    assert f"{namespace.name}/broken is skipped" in daemon.output()
    assert "hunter2" not in daemon.output()

    namespace.delete(monitors.plural("PodMonitor"), "shop")
    del expected[shop]
    wait_until(lambda: final_labels(daemon) == expected, "the deleted monitor's target to go")
    assert daemon.get("/scrape_configs").json().keys() == expected.keys()


def test_a_new_discovery_deadline_does_not_have_the_monitors_read_again(
    control_plane, namespace, start_allocator
):
    def add_broken(name):
        monitors.create(namespace, "ServiceMonitor", name, SERVICE_MONITORS["broken"])
        wait_until(lambda: f"/{name} is skipped" in daemon.output(), "the warning")

    monitors.install(control_plane.api, *monitors.VERSIONS)
    selection = {"allow_namespaces": [namespace.name], "service_monitor_selector": {}}
    config = {
        "kube_config_file_path": str(control_plane.kubeconfig),
        "prometheus_cr": {"enabled": True, **selection},
    }
    daemon = start_allocator(config)
    add_broken("first")
    stack.write_yaml(daemon.config, config | {"steelyard": {"discovery": {"deadline": "1m"}}})
    wait_until(lambda: daemon.events("configuration reloaded"), "the reload")
    add_broken("second")
    assert daemon.output().count("/first is skipped") == 1
