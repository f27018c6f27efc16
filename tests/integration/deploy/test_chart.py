"""What the chart renders, beside Kustomize's manifests and the programs' own rules."""

import json
import re

import pytest
import yaml

from lab import stack
from lab.servers import run
from steelyard.cli.collector_config import otel
from steelyard.cli.collector_config.model import Choices, Setup
from steelyard.kubernetes.selectors import LabelSelector
from tests.support.helm import CHART, LEAST, STORE, Helm, by_name
from tests.support.tools import require

ALLOCATOR, METRICSD, COLLECTOR = "steelyard-allocator", "steelyard-metricsd", "steelyard-collector"
WITH_METRICSD = {"enabled": True, "prometheusUrl": STORE}
AUTOSCALED = {"enabled": True, "targetLoad": 2_000_000}


@pytest.fixture(scope="module")
def helm(tmp_path_factory):
    return Helm(tmp_path_factory.mktemp("helm"))


@pytest.fixture
def kustomize(tmp_path):
    kubectl = require("kubectl", "run scripts/get-kubernetes")
    (tmp_path / "deploy").symlink_to(CHART)

    def build(*components):
        paths = [f"deploy/components/{name}" for name in components]
        own = {"namespace": "steelyard", "resources": ["deploy/base"], "components": paths}
        stack.write_yaml(tmp_path / "kustomization.yaml", own)
        return by_name(run(kubectl, "kustomize", tmp_path, check=True).stdout)

    return build


def file_of(objects, name):
    (text,) = objects["ConfigMap", name]["data"].values()
    return yaml.safe_load(text)


def job(**keys):
    return {"config": {"scrape_configs": [{"job_name": "j", **keys}]}}


def rights(objects):
    """What the roles that are bound allow."""
    bound = [each["roleRef"] for each in objects.values() if "roleRef" in each]
    return {
        (ref["kind"], verb, group, resource, *rule.get("resourceNames", ()))
        for ref in bound
        for rule in objects[ref["kind"], ref["name"]]["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def without_names(value):
    """Leaves out what only tells one release, or one version of a file, from another."""
    if isinstance(value, list):
        return [without_names(each) for each in value if not str(each).startswith("--lease-name")]
    if not isinstance(value, dict):
        return value
    own = "app.kubernetes.io/instance", "checksum/config", "image", "imagePullPolicy", "configMap"
    return {key: without_names(each) for key, each in value.items() if key not in own}


def test_it_passes_lint_and_has_the_projects_version(helm):
    assert "WARNING" not in helm.with_values("lint", "--strict", "--kube-version=1.30.0").stdout
    printed = run("steelyard", "--version").stdout
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] in printed


def test_a_packaged_chart_has_every_file_that_it_reads(helm, tmp_path):
    helm("package", CHART, "--destination", tmp_path)
    values = LEAST | {
        "tokensSecret": "mine",
        "metricsd": WITH_METRICSD,
        "rbac": {"allDiscovery": True},
        "alerts": {"enabled": True},
        "dashboard": {"enabled": True},
    }
    flags = "--kube-version=1.30.0", "--namespace=steelyard", "--values=-"
    (package,) = tmp_path.glob("*.tgz")
    objects = by_name(
        helm("template", "steelyard", package, *flags, input=json.dumps(values)).stdout
    )
    assert objects == helm.render(**values)
    shipped = CHART / "monitoring"
    rules = yaml.safe_load((shipped / "alerts.yaml").read_text())
    assert objects["PrometheusRule", "steelyard"]["spec"] == rules
    dashboard = objects["ConfigMap", "steelyard-dashboard"]["data"]["steelyard.json"]
    assert dashboard == (shipped / "dashboard.json").read_text()


def test_its_daemons_are_those_of_kustomize(helm, kustomize):
    ours = helm.render("--include-crds", metricsd=WITH_METRICSD, collectors={"enabled": False})
    theirs = kustomize()
    assert {kind for kind, _ in ours} == {kind for kind, _ in theirs} | {"Secret"}
    for name in ALLOCATOR, METRICSD:
        for kind in "Deployment", "Service", "PodDisruptionBudget", "NetworkPolicy":
            specs = [without_names(each[kind, name]["spec"]) for each in (ours, theirs)]
            if (kind, name) == ("NetworkPolicy", METRICSD):  # the chart's follows the store's URL
                specs = [spec | {"egress": None} for spec in specs]
            assert specs[0] == specs[1], (kind, name)
    config = file_of(ours, ALLOCATOR)
    assert not config["steelyard"].pop("reports")["enabled"]
    assert config == yaml.safe_load((CHART / "base/config/targetallocator.yaml").read_text())


@pytest.mark.parametrize(
    ("components", "allocator"),
    [
        ([], {}),
        (["create-lease"], {"createLease": True}),
        (["zones"], {"config": {"steelyard": {"zones": {"enabled": True}}}}),
        (["prometheus-cr"], {"config": {"prometheus_cr": {"enabled": True}}}),
        (["all-discovery"], {"config": job(kubernetes_sd_configs=[{"role": "node"}])}),
        (
            ["all-discovery"],
            {
                "config": job(
                    kubernetes_sd_configs=[{"role": "pod", "attach_metadata": {"node": 1}}]
                )
            },
        ),
    ],
)
def test_its_rights_follow_the_config_and_are_those_of_kustomize(
    helm, kustomize, components, allocator
):
    objects = helm.render(allocator=allocator, metricsd=WITH_METRICSD)
    assert rights(objects) == rights(kustomize(*components))


@pytest.mark.parametrize(("role", "components"), [("pod", []), ("node", ["all-discovery"])])
def test_its_rights_follow_the_roles_that_find_collectors(helm, kustomize, role, components):
    config = {"steelyard": {"collectors_from": {"kubernetes_sd_configs": [{"role": role}]}}}
    objects = helm.render(
        allocator={"config": config}, collectors={"enabled": False}, metricsd=WITH_METRICSD
    )
    assert rights(objects) == rights(kustomize(*components))


@pytest.mark.parametrize(
    ("config", "watched"),
    [
        ({}, "steelyard"),
        ({"collector_namespace": "shop"}, "shop"),
        ({"prometheus_cr": {"secret_namespaces": []}}, "steelyard"),
        ({"prometheus_cr": {"secret_namespaces": ["shop"]}}, "shop"),
    ],
)
def test_it_may_watch_secrets_only_where_the_allocator_does(helm, config, watched):
    for namespace in "steelyard", "shop":
        objects = helm.render(
            allocator={"config": config},
            collectors={"enabled": False},
            rbac={"secretNamespaces": [namespace]},
        )
        assert (("Role", "watch", "", "secrets") in rights(objects)) == (namespace == watched)


@pytest.mark.parametrize(
    ("component", "kind"), [("keda", "ScaledObject"), ("hpa", "HorizontalPodAutoscaler")]
)
def test_its_autoscalers_are_those_of_kustomize(helm, kustomize, component, kind):
    ours, theirs = helm.render(autoscaling=AUTOSCALED | {"kind": kind}), kustomize(component)
    specs = [each[kind, COLLECTOR]["spec"] for each in (ours, theirs)]
    our_target, their_target = (spec.pop("scaleTargetRef") for spec in specs)
    assert specs[0] == specs[1]
    assert "replicas" not in ours[our_target["kind"], our_target["name"]]["spec"]
    example = by_name((CHART / "opentelemetry/collectors.yaml").read_text())
    assert (their_target["kind"], their_target["name"]) in example
    policies = [each["NetworkPolicy", ALLOCATOR]["spec"]["ingress"] for each in (ours, theirs)]
    assert without_names(policies[0]) == policies[1]


@pytest.mark.parametrize(("reports", "label"), [(True, True), (False, True), (True, False)])
@pytest.mark.parametrize("key", ["remote_write_url", "otlp_url"])
def test_the_collectors_config_is_the_one_that_the_command_prints(helm, key, reports, label):
    urls = (
        {"remoteWriteUrl": STORE} if key != "otlp_url" else {"remoteWriteUrl": "", "otlpUrl": STORE}
    )
    settings = {"config": {"steelyard": {"reports": {"enabled": reports}}}}
    values = urls if label else urls | {"externalLabel": False}
    config = file_of(helm.render(collectors=values, allocator=settings), COLLECTOR)
    text = json.dumps(config).replace("${env:POD_NAME}", "c0").replace("${env:POD_IP}", "localhost")
    choices = Choices("c0", f"http://{ALLOCATOR}", external_label=label, **{key: STORE})
    setup = Setup({}, reports=reports, reports_need_token=True)
    assert json.loads(text) == otel.render(choices, setup, None).config


@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        ({}, 138),
        ({"collectors": {"pollSeconds": 30}}, 70 + 108),  # the table in docs/guides/deploy.md
        ({"allocator": {"config": job(scrape_interval="1m40s")}}, 45 + 310),
        ({"allocator": {"config": {"config": {"global": {"scrape_interval": "500ms"}}}}}, 47),
        (
            {
                "allocator": {
                    "config": {"prometheus_cr": {"enabled": True, "scrape_interval": "1m"}}
                }
            },
            231,
        ),
        ({"collectors": {"preStopSeconds": 20}}, 20),
    ],
)
def test_a_terminating_collector_sleeps_for_as_long_as_its_drain_takes(helm, values, seconds):
    pod = helm.render(**values)["StatefulSet", COLLECTOR]["spec"]["template"]["spec"]
    assert pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"] == seconds
    assert pod["terminationGracePeriodSeconds"] == seconds + 30


def test_the_network_policies_allow_each_call_that_is_made_and_no_other(helm):
    objects = helm.render(
        metricsd=WITH_METRICSD,
        autoscaling=AUTOSCALED,
        networkPolicy={"clientNamespaces": ["monitoring"]},
    )
    workloads = [each for each in objects.values() if "template" in each.get("spec", {})]
    pods = {
        each["metadata"]["name"]: ("steelyard", each["spec"]["template"]["metadata"]["labels"])
        for each in workloads
    }
    pods |= {namespace: (namespace, {}) for namespace in ("keda", "monitoring", "shop")}

    def selects(peer, namespace, labels):
        if "podSelector" in peer:
            return namespace == "steelyard" and LabelSelector(**peer["podSelector"]).matches(labels)
        named = {"kubernetes.io/metadata.name": namespace}
        return LabelSelector(**peer["namespaceSelector"]).matches(named)

    def admits(name, direction, side, other, port):
        if not (policy := objects.get(("NetworkPolicy", name))):
            return True
        assert LabelSelector(**policy["spec"]["podSelector"]).matches(pods[name][1])
        return any(
            ("ports" not in rule or port in [each["port"] for each in rule["ports"]])
            and (side not in rule or any(selects(peer, *pods[other]) for peer in rule[side]))
            for rule in policy["spec"][direction]
        )

    def callers(callee, port):
        return {
            caller
            for caller in pods
            if admits(caller, "egress", "to", callee, port)
            and admits(callee, "ingress", "from", caller, port)
        }

    clients = {COLLECTOR, METRICSD, "monitoring"}
    assert callers(ALLOCATOR, 8080) == clients | {"keda"}
    assert callers(ALLOCATOR, 8081) == {ALLOCATOR}
    assert callers(METRICSD, 8091) == clients | {ALLOCATOR}
    assert callers(METRICSD, 8090) == callers(COLLECTOR, 8888) == clients
    assert callers("shop", 9100) == callers("monitoring", 9090) == pods.keys() - {ALLOCATOR}
    assert callers("shop", 53) == callers("shop", 6443) == pods.keys()


@pytest.mark.parametrize(
    ("config", "is_open"),
    [
        (job(dns_sd_configs=[{"names": ["a"]}]), False),
        (job(http_sd_configs=[{"url": "http://a"}]), True),
        (job(ec2_sd_configs=[{}]), True),
        ({"steelyard": {"sampling": {"enabled": True}}}, True),
    ],
)
def test_the_allocator_may_call_anything_only_if_its_config_needs_that(helm, config, is_open):
    policy = helm.render(allocator={"config": config})["NetworkPolicy", ALLOCATOR]
    assert ({} in policy["spec"]["egress"]) == is_open


@pytest.mark.parametrize(
    ("https", "ports"),
    [
        ({"enabled": True}, [8443]),
        ({"enabled": True, "listen_addr": "[::]:9443"}, [9443]),
        ({"listen_addr": ":9443"}, []),
    ],
)
def test_the_https_port_is_on_the_service_and_admitted(helm, https, ports):
    objects = helm.render(allocator={"config": {"https": https}})
    (container,) = objects["Deployment", ALLOCATOR]["spec"]["template"]["spec"]["containers"]
    named = {each["name"]: each["containerPort"] for each in container["ports"]}
    served = objects["Service", ALLOCATOR]["spec"]["ports"]
    assert [named[each["targetPort"]] for each in served if each["port"] == 443] == ports
    clients, _ = objects["NetworkPolicy", ALLOCATOR]["spec"]["ingress"]
    assert [each["port"] for each in clients["ports"]] == [8080, *ports]


@pytest.mark.parametrize(
    ("watch", "ports"),
    [
        ({"enabled": False}, set()),
        ({}, {443, 6443}),
        ({"allowedUrls": ["http://a", "https://b:8481/select"]}, {443, 6443, 80, 8481}),
    ],
)
def test_outside_the_cluster_metricsd_may_call_only_the_ports_that_it_needs(helm, watch, ports):
    objects = helm.render(metricsd=WITH_METRICSD | {"watch": watch})
    egress = objects["NetworkPolicy", METRICSD]["spec"]["egress"]
    anywhere = [rule for rule in egress if "to" not in rule]
    assert {each["port"] for rule in anywhere for each in rule["ports"]} == {53, 5353, 9090, *ports}


def test_a_metricsd_that_watches_nothing_has_no_token_and_no_rights(helm):
    objects = helm.render(metricsd=WITH_METRICSD | {"watch": {"enabled": False}})
    pod = objects["Deployment", METRICSD]["spec"]["template"]["spec"]
    assert pod["automountServiceAccountToken"] is False
    assert rights(objects) == rights(helm.render())


def test_a_release_name_that_yaml_takes_for_a_boolean_stays_text(helm):
    on = {"enabled": True}
    result = helm.with_values("template", "--kube-version=1.30.0", "on", podMonitor=on, alerts=on)
    assert {("PodMonitor", "on"), ("PrometheusRule", "on")} <= by_name(result.stdout).keys()


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"steelyard": {"collectors": ["a"]}}, "steelyard.collectors"),
        (
            {"steelyard": {"collectors_from": {"file_sd_configs": [{"files": ["a.json"]}]}}},
            "steelyard.collectors_from",
        ),
        ({"collector_namespace": "shop"}, "collector_namespace"),
    ],
)
def test_other_collectors_are_refused_only_beside_the_charts_own(helm, config, key):
    allocator = {"config": config}
    with pytest.raises(AssertionError, match=f"allocator.config.{key} would leave .* no targets"):
        helm.render(allocator=allocator)
    assert helm.render(allocator=allocator, collectors={"enabled": False})


def test_settings_that_still_select_the_charts_collectors_are_taken(helm):
    empty = {"collectors": [], "collectors_from": None}
    config = {"collector_namespace": "steelyard", "steelyard": empty}
    assert ("StatefulSet", COLLECTOR) in helm.render(allocator={"config": config})


def test_a_registrys_port_is_not_taken_for_a_tag(helm):
    objects = helm.render(image={"repository": "r:5000/s", "tag": "1.0"})
    (container,) = objects["Deployment", ALLOCATOR]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "r:5000/s:1.0"


def test_a_users_additions_reach_the_pod_and_both_files(helm):
    login = {"headers": {"Authorization": "Bearer ${env:LOGIN}"}}
    selector = {"matchLabels": {"pool": "a: b"}}
    objects = helm.render(
        imagePullSecrets=[{"name": "pull"}],
        allocator={"config": {"collector_selector": selector, "steelyard": {"max_load": 10**7}}},
        collectors={
            "config": {"exporters": {"prometheus_remote_write": login}},
            "env": [{"name": "LOGIN", "value": "{{ x }}"}],
            "podLabels": {"pool": "a", "app.kubernetes.io/name": "would leave the StatefulSet"},
            "podSpec": {"priorityClassName": "high", "securityContext": {"runAsNonRoot": False}},
            "rules": [{"apiGroups": [""], "resources": ["nodes/metrics"], "verbs": ["get"]}],
        },
    )
    config = file_of(objects, ALLOCATOR)
    assert (config["collector_selector"], config["steelyard"]["max_load"]) == (selector, 10**7)
    exporter = file_of(objects, COLLECTOR)["exporters"]["prometheus_remote_write"]
    assert exporter.keys() == {"endpoint", "external_labels", "headers"}
    template = objects["StatefulSet", COLLECTOR]["spec"]["template"]
    labels, pod = template["metadata"]["labels"], template["spec"]
    assert (labels["pool"], labels["app.kubernetes.io/name"]) == ("a", COLLECTOR)
    assert pod["containers"][0]["env"][-1] == {"name": "LOGIN", "value": "{{ x }}"}
    assert (pod["priorityClassName"], pod["imagePullSecrets"]) == ("high", [{"name": "pull"}])
    assert pod["securityContext"]["runAsNonRoot"] is False
    assert pod["automountServiceAccountToken"]
    assert ("ClusterRole", "get", "", "nodes/metrics") in rights(objects)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"image": {"repository": "r/s:1.0"}}, "put that in image.tag"),
        ({"collectors": {"image": {"repository": "r:5000/c:1"}}}, "in collectors.image.tag"),
        ({"collectors": {"remoteWriteUrl": ""}}, "set one of collectors.remoteWriteUrl and"),
        ({"collectors": {"otlpUrl": STORE}}, "set one of collectors.remoteWriteUrl and"),
        ({"collectors": {"remoteWriteUrl": "prometheus:9090"}}, "collectors.remoteWriteUrl"),
        ({"collectors": {"externalLabel": "false"}}, "collectors.externalLabel"),
        ({"collectors": {"replica": 5}}, "collectors.*replica"),
        ({"allocator": {"replicas": 0}}, "allocator.replicas"),
        (
            {"allocator": {"config": {"https": {"enabled": True, "listen_addr": "a"}}}},
            "https.listen_addr must end in a port",
        ),
        ({"metricsd": {"enabled": True}}, "set metricsd.prometheusUrl"),
        ({"autoscaling": {"enabled": True}}, "set autoscaling.targetLoad"),
        ({"autoscaling": AUTOSCALED | {"min": 30}}, "autoscaling.min is above"),
        ({"autoscaling": AUTOSCALED, "collectors": {"enabled": False}}, "needs collectors.enabled"),
    ],
)
def test_bad_values_are_refused_by_name(helm, values, said):
    result = helm.with_values("template", "--kube-version=1.30.0", "s", check=False, **values)
    assert result.returncode == 1
    assert re.search(said, result.stderr), result.stderr
