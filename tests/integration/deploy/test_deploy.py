"""deploy/, on a control plane of its own, since its allocator sees every namespace.

No pod runs and nothing is scraped: the daemons run as processes, from what the API server stored.
"""

import json
import os
import shutil

import jsonschema
import pytest
import yaml

from lab import kubernetes, stack
from lab.exporters import Exporter
from lab.processes import CHECKOUT, free_port, wait_until
from lab.servers import run
from steelyard.kubernetes.selectors import LabelSelector
from tests.metricsd.builders import datasource, pipeline, resource
from tests.support import monitors
from tests.support.allocators import served
from tests.support.deployments import AuditedCluster
from tests.support.kubernetes import Namespace
from tests.support.tools import require

DEPLOY = CHECKOUT / "deploy"
ALLOCATOR, METRICSD = "steelyard-allocator", "steelyard-metricsd"
COLLECTOR_LABELS = {"steelyard.dev/collector": "true"}
SCRAPED = {"annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "9200"}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    for program in (*kubernetes.PROGRAMS, "kubectl"):
        require(program, "run scripts/get-kubernetes")
    with AuditedCluster(tmp_path_factory.mktemp("deploy")) as cluster:
        cluster.prepare("steelyard")
        cluster.apply("-k", DEPLOY / "base")
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield cluster


@pytest.fixture(scope="module")
def shop(cluster):
    """A namespace with four pods that are targets, and one that is not."""
    shop = Namespace(cluster.api)
    for n, ip in enumerate(["10.1.0.1", "10.1.0.2", "fd00::3"]):
        shop.pod(f"web-{n}", ip, SCRAPED)
    shop.pod("no-ports", "10.1.0.4", SCRAPED, containers=[{"name": "app", "image": "app:1"}])
    shop.pod("quiet", "10.1.0.9")
    return shop


def add_collectors(cluster, namespace, labels=COLLECTOR_LABELS):
    # Reuse the allocator's pod spec, since the namespace admits only restricted pods.
    spec = cluster.get("steelyard", "deployment", ALLOCATOR)["spec"]["template"]["spec"]
    pods = f"/api/v1/namespaces/{namespace}/pods"
    for name in ("collector-0", "collector-1"):
        metadata = {"name": name, "labels": labels}
        cluster.api.call("POST", pods, {"metadata": metadata, "spec": spec | {"nodeName": "node"}})
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        cluster.api.call("PATCH", f"{pods}/{name}/status", {"status": ready})


def start_allocator(start, cluster, namespace, metricsd_address):
    addresses = {f"{METRICSD}:8091": metricsd_address}
    allocator = start(cluster.pod_of(namespace, ALLOCATOR, addresses))
    allocator.wait_ready()
    return allocator


def exec_in(daemon, *command):
    """Runs `steelyard` with the pod's variables, as kubectl exec would, on the test's port."""
    addresses = dict.fromkeys(("STEELYARD_ALLOCATOR", "STEELYARD_METRICSD"), daemon.grpc_address)
    return run("steelyard", *command, env=os.environ | daemon.env | addresses)


@pytest.mark.parametrize("name", [ALLOCATOR, METRICSD])
def test_its_pods_are_admitted_and_everything_leads_to_their_ports(cluster, name):
    template = cluster.get("steelyard", "deployment", name)["spec"]["template"]
    pod = {"apiVersion": "v1", "kind": "Pod", **template}
    pod["metadata"]["name"] = name
    create = "create", "-n", "steelyard", "--dry-run=server", "-f-"
    cluster.kubectl(*create, input=json.dumps(pod))
    lax = pod | {"spec": pod["spec"] | {"securityContext": {}}}
    assert "PodSecurity" in cluster.kubectl(*create, input=json.dumps(lax), check=False).stderr

    (container,) = template["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    labels = template["metadata"]["labels"]
    service, policy, budget = (
        cluster.get("steelyard", kind, name)["spec"] for kind in ("service", "netpol", "pdb")
    )
    assert {f"--listen-addr=:{ports['http']}", f"--grpc-addr=:{ports['grpc']}"} <= {
        *container["args"]
    }
    assert template["metadata"]["annotations"]["prometheus.io/port"] == str(ports["http"])
    assert {port["targetPort"] for port in service["ports"]} == ports.keys()
    assert {port["port"] for rule in policy["ingress"] for port in rule["ports"]} == {
        *ports.values()
    }
    assert service["selector"] == labels
    assert policy["podSelector"] == budget["selector"] == {"matchLabels": labels}


def test_two_replicas_work_with_all_of_their_rights_and_no_others(
    cluster, shop, start, start_prometheus
):
    prometheus = start_prometheus({})
    addresses = {"http://prometheus.monitoring:9090": prometheus.url}
    metricsd = start(cluster.pod_of("steelyard", METRICSD, addresses))
    leader = start_allocator(start, cluster, "steelyard", metricsd.grpc_address)
    follower = start_allocator(start, cluster, "steelyard", metricsd.grpc_address)
    add_collectors(cluster, "steelyard")  # only now: collectors wait for a ready allocator

    def everything():
        shares = served(follower, "pods") or {}
        return shares if len(shares) == 2 and sum(map(len, shares.values())) == 4 else None

    shares = wait_until(everything, "the targets")
    wait_until(lambda: leader.metric("steelyard_allocator_metricsd_connected"), "metricsd")
    assert shares.keys() == {"collector-0", "collector-1"}
    listed = exec_in(follower, "targets", "--json").stdout
    for host in ("10.1.0.1", "10.1.0.2", "[fd00::3]", "10.1.0.4"):
        assert f'"{host}:9200"' in listed
    assert json.loads(exec_in(follower, "collectors", "--json").stdout).get("problems", []) == []
    assert exec_in(metricsd, "status").returncode == 0
    assert [each.metric("steelyard_allocator_leader") for each in (leader, follower)] == [1, 0]

    for name, daemon in ((ALLOCATOR, follower), (METRICSD, metricsd)):
        pod = cluster.get("steelyard", "deployment", name)["spec"]["template"]["spec"]
        probes = [v for key, v in pod["containers"][0].items() if key.endswith("Probe")]
        assert [daemon.get(probe["httpGet"]["path"]).status_code for probe in probes] == [200] * 3

    before = cluster.get("steelyard", "lease", ALLOCATOR)["spec"]
    cluster.apply("-k", DEPLOY / "base")  # must not empty the Lease
    after = cluster.get("steelyard", "lease", ALLOCATOR)["spec"]
    assert leader.grpc_address in after["holderIdentity"]
    assert after["acquireTime"] == before["acquireTime"]

    leader.stop()
    wait_until(lambda: follower.metric("steelyard_allocator_leader"), "the failover")
    wait_until(lambda: follower.metric("steelyard_allocator_job_ready"), "its discovery")
    assert served(follower, "pods") == shares
    cluster.assert_uses_exactly_its_rights("steelyard", ALLOCATOR)
    assert "permission" not in leader.output() + follower.output()

    rules = datasource("d"), resource("Knowledge", "k", mapping={"a": "b"}), pipeline()
    path = stack.write_yaml(cluster.folder / "rules.yaml", *rules)
    cluster.apply("-n", "steelyard", "-f", path)
    cluster.kubectl("wait", "--for=condition=Ready", "--timeout=60s", "-n", "steelyard", "-f", path)
    cluster.assert_uses_exactly_its_rights("steelyard", METRICSD)
    assert list((metricsd.config.parent / "state").iterdir())  # its records of decisions


@pytest.mark.parametrize(
    "request_",
    [
        "get secrets/steelyard-tokens -n steelyard",
        "list secrets -A",
        "get configmaps -n steelyard",
        "create leases -n steelyard",
        "update leases/another -n steelyard",
        f"update leases/{ALLOCATOR} -n kube-system",
    ],
)
def test_the_base_refuses(cluster, request_):
    account = f"--as=system:serviceaccount:steelyard:{ALLOCATOR}"
    assert (
        cluster.kubectl("auth", "can-i", *request_.split(), account, check=False).stdout == "no\n"
    )


@pytest.fixture
def overlay(cluster, tmp_path):
    """overlay(namespace, component) applies a copy of deploy/, after a test has edited it."""
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    (tmp_path / "mine").mkdir()

    def apply(namespace, component):
        kustomization = {
            "namespace": namespace,
            "resources": ["../deploy/base"],
            "components": [f"../deploy/components/{component}"],
        }
        stack.write_yaml(tmp_path / "mine/kustomization.yaml", kustomization)
        cluster.prepare(namespace)
        cluster.apply("-k", tmp_path / "mine")
        add_collectors(cluster, namespace)

    yield apply
    cluster.apply("-k", DEPLOY / "base")  # restores the ClusterRoleBinding that the overlay changed


def test_the_prometheus_cr_component_gives_what_monitors_need(cluster, shop, overlay, start):
    monitors.install(cluster.api, "ServiceMonitor", "PodMonitor", "Probe")
    overlay("with-monitors", "prometheus-cr")
    shop.create("secrets", "login", data=monitors.secret_data(token="t"))
    shop.create("configmaps", "trust", data={"ca": "text"})
    endpoint = """{port: metrics, authorization: {credentials: {name: login, key: token}},
        tlsConfig: {ca: {configMap: {name: trust, key: ca}}}}"""
    monitors.create(shop, "ServiceMonitor", "web", f"{{selector: {{}}, endpoints: [{endpoint}]}}")
    binding = (
        "--clusterrole=steelyard-monitor-secrets",
        f"--serviceaccount=with-monitors:{ALLOCATOR}",
    )
    cluster.kubectl("create", "rolebinding", "steelyard", *binding, "-n", shop.name)

    allocator = start_allocator(start, cluster, "with-monitors", f"127.0.0.1:{free_port()}")
    assert f"serviceMonitor/{shop.name}/web/0" in allocator.get("/scrape_configs").json()
    in_shop = {("get", "secrets"), ("get", "configmaps")}
    assert cluster.granted("with-monitors", ALLOCATOR).isdisjoint(in_shop)
    cluster.assert_uses_exactly_its_rights("with-monitors", ALLOCATOR, also=in_shop)


def test_the_all_discovery_component_gives_what_every_role_needs(cluster, overlay, start, tmp_path):
    path = tmp_path / "deploy/base/config/targetallocator.yaml"
    config = yaml.safe_load(path.read_text())
    roles = "pod", "service", "endpoints", "endpointslice", "node", "ingress"
    attached = {"namespace": True, "deployment": True, "cronjob": True}
    sources = [{"role": role, "attach_metadata": attached} for role in roles]
    config["config"]["scrape_configs"] = [{"job_name": "all", "kubernetes_sd_configs": sources}]
    stack.write_yaml(path, config)
    overlay("with-all-roles", "all-discovery")

    allocator = start_allocator(start, cluster, "with-all-roles", f"127.0.0.1:{free_port()}")
    assert allocator.metric("steelyard_allocator_job_ready") == 1
    cluster.assert_uses_exactly_its_rights("with-all-roles", ALLOCATOR)


def test_the_create_lease_component_needs_no_lease_to_be_applied(cluster, overlay, start):
    overlay("with-no-lease", "create-lease")
    assert cluster.get("with-no-lease", "leases")["items"] == []

    allocator = start_allocator(start, cluster, "with-no-lease", f"127.0.0.1:{free_port()}")
    lease = cluster.get("with-no-lease", "lease", ALLOCATOR)
    assert allocator.grpc_address in lease["spec"]["holderIdentity"]
    cluster.assert_uses_exactly_its_rights("with-no-lease", ALLOCATOR)


def test_the_manuals_overlay_takes_effect(cluster, tmp_path):
    mine = shutil.copytree(DEPLOY, tmp_path / "deploy") / "mine"
    mine.mkdir(exist_ok=True)
    manual = (CHECKOUT / "docs/guides/deploy.md").read_text()
    (mine / "kustomization.yaml").write_text(manual.split("```yaml")[1].split("```")[0])
    (mine / "targetallocator.yaml").write_text("my own file")
    built = cluster.kubectl("kustomize", mine).stdout
    assert built.count("image: registry.example/steelyard:") == 2
    assert "targetallocator.yaml: my own file" in built
    assert "- name: STEELYARD_PROMETHEUS_URL\n          value: http://my-prometheus" in built
    assert "http://prometheus.monitoring" not in built


def test_the_operators_collectors_are_those_that_the_base_selects_and_serves(cluster):
    example = yaml.safe_load((DEPLOY / "opentelemetry/collectors.yaml").read_text())
    config = yaml.safe_load((DEPLOY / "base/config/targetallocator.yaml").read_text())
    assert LabelSelector(**config["collector_selector"]).matches(example["metadata"]["labels"])

    endpoint = example["spec"]["config"]["receivers"]["prometheus"]["target_allocator"]["endpoint"]
    service = cluster.get(example["metadata"]["namespace"], "svc", endpoint.removeprefix("http://"))
    assert {port["port"]: port["targetPort"] for port in service["spec"]["ports"]}[80] == "http"


def test_the_drop_in_example_runs_on_the_file_that_the_operator_would_write(
    cluster, shop, start, tmp_path
):
    example, *others = yaml.safe_load_all((DEPLOY / "opentelemetry/drop-in.yaml").read_text())
    namespace, spec = example["metadata"]["namespace"], example["spec"]["targetAllocator"]
    cluster.prepare(namespace)
    cluster.apply("-f", stack.write_yaml(tmp_path / "others.yaml", *others))
    labels = {"app.kubernetes.io/component": "opentelemetry-collector"}
    add_collectors(cluster, namespace, labels)
    config = {
        "allocation_strategy": spec["allocationStrategy"],
        "collector_selector": {"matchlabels": labels},
        "config": example["spec"]["config"]["receivers"]["prometheus"]["config"],
    }
    # It samples its targets, so only those on loopback may stay.
    on_loopback = {"action": "keep", "source_labels": ["__address__"], "regex": r"127\.0\.0\.1:\d+"}
    for job in config["config"]["scrape_configs"]:
        job["relabel_configs"].append(on_loopback)
    ports = [{"name": "metrics", "containerPort": start(Exporter.of_size(4321)).server_port}]
    shop.pod("sized", "127.0.0.1", containers=[{"name": "app", "image": "app:1", "ports": ports}])
    env = {each["name"]: each["value"] for each in spec["env"]} | {"OTELCOL_NAMESPACE": namespace}
    del env["STEELYARD_ADOPT_FROM"]  # there is no earlier pod

    result = run(
        ALLOCATOR,
        "--once",
        f"--config-file={stack.write_yaml(tmp_path / 'targetallocator.yaml', config)}",
        f"--kubeconfig-path={cluster.kubeconfig_of(namespace, spec['serviceAccount'])}",
        env=os.environ | env,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert "collector-1" in result.stdout
    assert "4,321" in result.stdout
    assert cluster.used(namespace, spec["serviceAccount"], refused=True) == set()


@pytest.mark.parametrize("path", sorted(DEPLOY.glob("base/config/*")), ids=lambda path: path.name)
def test_a_config_file_passes_the_schema_that_it_names(path):
    text = path.read_text()
    schema = path.parent / text.partition("$schema=")[2].partition("\n")[0]
    for document in yaml.safe_load_all(text):
        jsonschema.validate(document, json.loads(schema.read_bytes()))


def test_the_load_pipeline_is_the_examples():
    paths = DEPLOY / "base/config/target-load.yaml", CHECKOUT / "examples/target-load.yaml"
    shipped, example = (list(yaml.safe_load_all(path.read_text())) for path in paths)
    assert shipped == example
