"""The shipped alerts and dashboard, held against what the daemons really export."""

import contextlib
import itertools
import json
import re
import time

import promql_parser
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families
from promql_parser import MatchOp

from lab import loopback, stack
from lab.demo import HOSTS, PIPELINE, Demo
from lab.exporters import Exporter
from lab.processes import CHECKOUT, wait_until
from lab.servers import run
from tests.support.tools import require

FOLDER = CHECKOUT / "deploy/monitoring"
RULES = {
    rule["alert"]: rule["expr"]
    for group in yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
    for rule in group["rules"]
}
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())
VARIABLES = [each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]


def as_grafana_sends(query):
    for variable in VARIABLES:
        query = query.replace(f"${variable['name']}", variable["allValue"])
    return query.replace("$__rate_interval", "1m")


QUERIES = [
    (panel["title"], as_grafana_sends(target["expr"]), target["legendFormat"])
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", ())
]


def test_each_alert_fires_when_it_should_and_only_then(promtool):
    result = run(promtool, "test", "rules", FOLDER / "alerts-test.yaml")
    assert result.returncode == 0, result.stdout + result.stderr

    tests = yaml.safe_load((FOLDER / "alerts-test.yaml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == RULES.keys()
    assert {case["alertname"] for case in cases if "exp_alerts" not in case} == RULES.keys()


def test_the_manual_names_only_commands_and_options_that_exist():
    manual = (CHECKOUT / "docs/guides/monitoring.md").read_text()
    words = {}
    for command, rest in re.findall(r"`steelyard ([a-z-]+)([^`]*)`", manual):
        words.setdefault(command, set()).update(re.findall(r"--[a-z-]+|(?<=--only )\S+", rest))
    assert {"--only", "unassigned"} <= words["targets"]
    for command, named in words.items():
        usage = run("steelyard", command, "--help", check=True).stdout
        assert named <= set(re.findall(r"[a-z-]+", usage)), command


def test_the_manual_covers_each_alert():
    manual = (CHECKOUT / "docs/guides/monitoring.md").read_text()
    assert set(re.findall(r"^\| `(Steelyard\w+)`", manual, re.MULTILINE)) == RULES.keys()


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    require("prometheus", "run scripts/get-prometheus")
    with contextlib.ExitStack() as running:
        demo = Demo(tmp_path_factory.mktemp("demo"), running)
        demo.start()
        demo.show_weighing()
        demo.show_ranking()
        yield demo


# The series of features that the demo need not use, and of faults that it does not have.
NOT_IN_THE_DEMO = re.compile(
    "reported_scrapes_total|report_requests_total|collector_fault|collector_memory_bytes"
    "|(needed|desired)_collectors|cross_zone|step_shadow|peer_connected"
)


@pytest.fixture(scope="module")
def troubled(module_servers):
    """An allocator, and a function by which its collector reports that it refuses data."""
    config = stack.allocator_config(
        {"app": ["a:1"]},
        ["c0"],
        "1s",
        reports={"enabled": True},
        sizing={"target_load": 1000},
        zones={"enabled": True, "target_label": "job"},
    )
    allocator = module_servers.start_allocator(config)
    rising = itertools.count(1)

    def report():
        point = {"timeUnixNano": str(time.time_ns()), "asDouble": next(rising)}
        own = [
            {"name": "otelcol_process_memory_rss", "gauge": {"dataPoints": [point]}},
            {"name": "otelcol_receiver_refused_metric_points", "sum": {"dataPoints": [point]}},
        ]
        scope = {"name": "go.opentelemetry.io/collector/service"}
        body = {"resourceMetrics": [{"scopeMetrics": [{"scope": scope, "metrics": own}]}]}
        with loopback.session() as session:
            url = f"{allocator.url}/v1/metrics?collector_id=c0"
            session.post(url, json=body, timeout=30).raise_for_status()
        return allocator.metric("steelyard_allocator_collector_fault")

    return allocator, report


def resource(kind, name, **spec):
    return {
        "apiVersion": "steelyard.dev/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }


@pytest.fixture(scope="module")
def trying(demo, module_servers):
    """A metricsd with a peer, and with a shadow step beside one that is in force."""

    def step(name, **more):
        return {
            "params": {"datasource": name, "mapping": {"knowledgeRef": f"{name}-hosts"}},
            **more,
        }

    resources = [resource("Datasource", "unused", prometheus={"query": "up"})]
    for name in "live", "tried":
        table = {"datasource": f"{name}-names", "from": "instance", "to": "job"}
        resources += [
            resource("Datasource", name, prometheus={"query": "up"}),
            resource("Datasource", f"{name}-names", prometheus={"query": "up"}),
            resource("Knowledge", f"{name}-hosts", **table),
        ]
    steps = {"filters": [step("tried", shadow=True)], "weighers": [step("live")]}
    resources.append(resource("Pipeline", "vms", schedulingDomain="nova", **steps))
    peers = f"--peers={demo.metricsd.grpc_address}"
    metricsd = module_servers.start_metricsd(resources, demo.central.url, peers)
    wait_until(lambda: metricsd.metric("steelyard_peer_connected"), "its peer")
    return metricsd


def test_only_steps_in_force_put_a_datasource_in_use(trying):
    expected = {"live": 1, "live-names": 1, "tried": 0, "tried-names": 0, "unused": 0}
    found = {n: trying.metric("steelyard_datasource_in_use", datasource=n) for n in expected}
    assert found == expected


@pytest.mark.parametrize(("strategy", "agree"), [("consistent-hashing", 1), ("least-weighted", 0)])
def test_an_allocator_says_whether_its_replicas_can_agree(start_allocator, strategy, agree):
    config = stack.allocator_config({"app": ["a:1"]}, ["c0"], "1s")
    allocator = start_allocator({**config, "allocation_strategy": strategy})
    assert allocator.metric("steelyard_allocator_replicas_can_agree") == agree


def failing_inputs(allocator):
    return {
        name
        for name in ("collectors", "zones", "monitors")
        if allocator.metric("steelyard_allocator_input_problems", input=name)
    }


def test_each_input_from_a_cluster_that_is_away_is_counted(tmp_path, start_allocator):
    config = {
        "kube_config_file_path": str(tmp_path / "absent"),
        "collector_namespace": "monitoring",
        "collector_selector": {"matchLabels": {"app": "collector"}},
        "prometheus_cr": {"enabled": True, "pod_monitor_selector": {}},
        "steelyard": {"zones": {"enabled": True}},
    }
    allocator = start_allocator(config, ready=False)
    wait_until(lambda: len(failing_inputs(allocator)) == 3, "three failing inputs")


def test_a_broken_list_of_collectors_is_counted_until_it_is_mended(tmp_path, start_allocator):
    listing = stack.write_yaml(tmp_path / "collectors.yaml", "not a list")
    source = {"file_sd_configs": [{"files": [str(listing)], "refresh_interval": "1s"}]}
    config = stack.allocator_config({"app": ["a:1"]}, [], "1s", collectors_from=source)
    allocator = start_allocator(config, ready=False)
    wait_until(lambda: failing_inputs(allocator) == {"collectors"}, "a failing input")
    stack.write_yaml(listing, [{"targets": ["c0:1"]}])
    wait_until(lambda: not failing_inputs(allocator), "no failing input")


def selectors(promql):
    """Each selector in a query, as a metric's name and the labels that it asks to be equal."""
    found = []

    def visit(node):
        node = getattr(node, "vector_selector", node)
        if isinstance(node, promql_parser.VectorSelector):
            equal = [each for each in node.matchers.matchers if each.op == MatchOp.Equal]
            found.append((node.name, {each.name: each.value for each in equal}))
        for part in ("expr", "lhs", "rhs"):
            if child := getattr(node, part, None):
                visit(child)
        for argument in getattr(node, "args", ()):
            visit(argument)

    visit(promql_parser.parse(promql))
    return found


def test_every_series_that_a_rule_names_is_exported(
    demo, troubled, trying, tmp_path, start_allocator
):
    # The demo has no monitors. This allocator would, if its kubeconfig were there.
    config = {
        "kube_config_file_path": str(tmp_path / "absent"),
        "prometheus_cr": {"enabled": True, "pod_monitor_selector": {}},
    }
    with_monitors = start_allocator(config, ready=False)
    with_a_fault, report = troubled
    wait_until(report, "a fault", pause=0.25)
    daemons = with_a_fault, demo.allocator, demo.metricsd, with_monitors, trying
    wait_until(lambda: with_a_fault.metric("steelyard_allocator_needed_collectors"), "advice")

    for alert, promql in RULES.items():
        assert selectors(promql), alert
        for name, labels in selectors(promql):
            values = (daemon.metric(name, **labels) for daemon in daemons)
            assert name == "up" or any(value is not None for value in values), (alert, name)


def test_no_rule_finds_fault_with_the_demo(demo):
    def faults():
        return [alert for alert, promql in RULES.items() if demo.central.query(promql)]

    with contextlib.suppress(TimeoutError):
        wait_until(lambda: not faults(), "a scrape after the last handoff", timeout=20, pause=0.5)
    assert faults() == []
    groups = demo.central.get("/api/v1/rules").json()["data"]["groups"]
    assert {rule["name"] for group in groups for rule in group["rules"]} == RULES.keys()


def check_panels(store, queries, stir):
    """`stir` makes something happen, since a rate needs events on both sides of a scrape."""

    def numbers(promql):
        return [series for series in store.query(promql) if series["value"][1] != "NaN"]

    def empty():
        stir()
        return [title for title, promql, _ in queries if not numbers(promql)]

    with contextlib.suppress(TimeoutError):
        wait_until(lambda: not empty(), "two scrapes", timeout=60, pause=0.25)
    assert empty() == []
    for title, promql, legend in queries:
        shown = set(re.findall(r"\{\{(\w+)\}\}", legend))
        assert all(shown <= series["metric"].keys() for series in numbers(promql)), title


def test_every_panel_has_data_and_the_labels_that_its_legend_shows(demo):
    def rank():
        run("steelyard", "rank", PIPELINE, *HOSTS, f"--metricsd={demo.metricsd.grpc_address}")

    check_panels(demo.central, [q for q in QUERIES if not NOT_IN_THE_DEMO.search(q[1])], rank)


def test_so_does_every_panel_that_the_demo_leaves_empty(troubled, trying, servers):
    allocator, report = troubled
    targets = [daemon.url.removeprefix("http://") for daemon in (allocator, trying)]
    job = {"job_name": "ta", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
    store = servers.start_prometheus({"scrape_configs": [job]})
    check_panels(store, [q for q in QUERIES if NOT_IN_THE_DEMO.search(q[1])], report)


def test_the_dashboards_menus_offer_both_daemons(demo):
    offered = {}
    for variable in VARIABLES:
        query = as_grafana_sends(variable["query"])
        match, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
        reply = demo.central.get(f"/api/v1/label/{label}/values", **{"match[]": match})
        offered[label] = reply.json()["data"]
    assert offered == {
        "cluster": [],
        "namespace": [],
        "job": ["steelyard-allocator", "steelyard-metricsd"],
    }


def follower_far_behind(leader):
    """A follower's placement gauges, of which none agrees with the leader's."""
    leaders_own = re.compile(r"leader|failing_sources|metricsd_connected")
    lines = ["steelyard_allocator_leader 0"]
    for family in text_string_to_metric_families(leader.get("/metrics").text):
        name = family.name.removeprefix("steelyard_allocator_")
        if name != family.name and family.type == "gauge" and not leaders_own.fullmatch(name):
            for sample in family.samples:
                labels = ",".join(f'{key}="{value}"' for key, value in sample.labels.items())
                lines.append(f"{sample.name}{{{labels}}} {sample.value + 1000}")
    return "\n".join(lines) + "\n"


def test_a_second_replica_changes_no_figure(demo, start):
    follower = start(Exporter(follower_far_behind(demo.allocator)))
    daemons = ("allocator", demo.allocator.url), ("metricsd", demo.metricsd.url)
    demo.watch(*daemons, ("allocator", f"http://{follower.address}"))
    try:
        seen = wait_until(lambda: demo.central.query("steelyard_allocator_leader == 0"), "a scrape")
    finally:
        demo.watch(*daemons)

    def result(promql):
        reply = demo.central.get("/api/v1/query", query=promql, time=seen[0]["value"][0])
        return sorted(reply.json()["data"]["result"], key=str)

    def without_follower(promql):
        return promql.replace('job=~".*"', f'instance!="{follower.address}"')

    changed = [title for title, q, _ in QUERIES if result(q) != result(without_follower(q))]
    assert changed == ["Replicas"]
