"""The main job on real OpenTelemetry collectors, judged by what exporters and the store see."""

import base64
import itertools
import signal

import pytest
import yaml

from lab import stack
from lab.exporters import Exporter
from lab.otelcol import collector_config, otlp, remote_write
from lab.processes import CHECKOUT, free_port, wait_until
from lab.servers import Prometheus, run
from tests.support import monitors
from tests.support.allocators import served
from tests.support.credentials import key_pairs
from tests.support.tools import require

INTERVAL = "1s"
# A collector applies a new list within 10 s, so by this many scrapes it has acted on a reply.
SCRAPES_TO_APPLY = 12


@pytest.fixture
def store(otelcol, servers):
    """Never a container, which could not be reached on loopback."""
    require("prometheus", "run scripts/get-prometheus")
    return servers.start_prometheus({}, stack.RECEIVER_FLAG, server=Prometheus)


@pytest.fixture
def start_collector(start_otelcol, store):
    def start_collector(name, allocator_url, **settings):
        exporter = remote_write(store.url, name)
        return start_otelcol(name, collector_config(name, allocator_url, exporter, **settings))

    return start_collector


def wait(condition, what):
    return wait_until(condition, what, timeout=120, pause=0.25)


def addresses(exporters):
    return [exporter.address for exporter in exporters]


def config_for(exporters, collectors, **settings):
    return stack.allocator_config({"app": addresses(exporters)}, collectors, INTERVAL, **settings)


def scraped(store, promql="up == 1"):
    """The instances in this query's result, by collector."""
    found = {}
    for series in store.query(promql):
        found.setdefault(series["metric"]["collector"], set()).add(series["metric"]["instance"])
    return found


def wait_until_scraped_as_served(store, allocator):
    def agree():
        return scraped(store) == {name: share for name, share in served(allocator).items() if share}

    wait(agree, "each collector to scrape just what it is served")


def wait_for_more_scrapes(exporters, count):
    wanted = {exporter: len(exporter.scraped_at) + count for exporter in exporters}
    wait(lambda: all(len(e.scraped_at) >= n for e, n in wanted.items()), f"{count} more scrapes")


def test_a_file_job_and_its_rules_reach_the_collectors_and_so_does_a_later_job(
    start, start_allocator, start_otelcol, start_current_prometheus, tmp_path
):
    *kept, dropped, later = (start(Exporter("wanted 1\nunwanted 1\n")) for _ in range(6))
    groups = [
        {"targets": addresses(kept), "labels": {"__meta_team": "shop"}},
        {"targets": [dropped.address], "labels": {"__meta_team": "test"}},
    ]
    job = {
        "job_name": "files/a b",  # it has to be escaped in the collector's URL
        "file_sd_configs": [{"files": [str(stack.write_yaml(tmp_path / "targets.yaml", groups))]}],
        "relabel_configs": [
            {"source_labels": ["__meta_team"], "regex": "test", "action": "drop"},
            {"source_labels": ["__meta_team"], "target_label": "team", "replacement": "the-$1"},
        ],
        "metric_relabel_configs": [
            {"source_labels": ["__name__"], "regex": "unwanted", "action": "drop"}
        ],
    }
    config = stack.allocator_config({}, ["c0", "c1"], INTERVAL)
    config["config"]["scrape_configs"] = [job]
    store = start_current_prometheus({}, "--web.enable-otlp-receiver")
    allocator = start_allocator(config)
    for name in "c0", "c1":
        start_otelcol(name, collector_config(name, allocator.url, otlp(store.url)))

    def stored(selector):
        return set(store.values(selector, by="instance"))

    selector = 'wanted{job="files/a b", team="the-shop"}'
    wait(lambda: stored(selector) == set(addresses(kept)), "the file's targets in the store")
    assert [len(share) for share in served(allocator, job["job_name"]).values()] == [2, 2]
    assert {e.last_headers["X-Prometheus-Scrape-Timeout-Seconds"] for e in kept} == {"1"}

    later_job = {"job_name": "later", "static_configs": [{"targets": [later.address]}]}
    config["config"]["scrape_configs"].append(later_job)
    stack.write_yaml(allocator.config, config)
    wait(lambda: stored('unwanted{job="later"}'), "the later job in the store")
    assert stored("unwanted") == {later.address}
    assert not dropped.scraped_at


POD_MONITOR = r"""
selector: {matchLabels: {app: shop}}
podTargetLabels: [team]
podMetricsEndpoints:
- port: metrics
  interval: 1s
  relabelings: [{action: keep, sourceLabels: [__address__], regex: '127\.0\.0\.1:\d+'}]
"""


def test_a_pod_monitors_pods_are_scraped_as_they_come_and_go(
    control_plane, namespace, start, start_allocator, start_collector, store
):
    def add_pod(name, app):
        exporter = start(Exporter("orders 1\n"))
        ports = [{"name": "metrics", "containerPort": exporter.server_port}]
        containers = [{"name": "app", "image": "app:1", "ports": ports}]
        metadata = {"labels": {"app": app, "team": "sales"}}
        namespace.pod(name, "127.0.0.1", metadata, containers=containers)
        return exporter

    def pods():
        labels = f'job="{namespace.name}/shop", namespace="{namespace.name}", team="sales"'
        found = store.query(f'orders{{{labels}, container="app", endpoint="metrics"}}')
        return sorted(each["metric"]["pod"] for each in found)

    monitors.install(control_plane.api, "PodMonitor")
    monitors.create(namespace, "PodMonitor", "shop", POD_MONITOR)
    add_pod("shop-0", "shop")
    add_pod("shop-1", "shop")
    unselected = add_pod("other", "other")
    selection = {"enabled": True, "allow_namespaces": [namespace.name], "pod_monitor_selector": {}}
    allocator = start_allocator(
        stack.allocator_config({}, ["c0", "c1"], INTERVAL)
        | {"kube_config_file_path": str(control_plane.kubeconfig), "prometheus_cr": selection}
    )
    for name in "c0", "c1":
        start_collector(name, allocator.url)

    wait(lambda: pods() == ["shop-0", "shop-1"], "both pods in the store")
    namespace.delete("pods", "shop-0")
    add_pod("shop-2", "shop")
    wait(lambda: pods() == ["shop-1", "shop-2"], "the pod's replacement")
    assert not unselected.scraped_at


def test_sizes_that_the_collectors_report_give_the_giant_a_collector_to_itself(
    start, start_allocator, start_metricsd, start_collector, store
):
    giant, *small = exporters = [start(Exporter.of_size(n)) for n in (300, 60, 60, 60, 60, 60)]
    metricsd = start_metricsd(stack.example_resources("target-load.yaml"), store.url)
    config = config_for(
        exporters,
        ["c0", "c1"],
        metricsd={"address": metricsd.grpc_address, "load_pipeline": "target-load"},
        rebalance={"interval": "1s", "cooldown": "0s", "max_moved": 1},
    )
    allocator = start_allocator(config)
    assert [len(share) for share in served(allocator).values()] == [3, 3]
    for name in "c0", "c1":
        start_collector(name, allocator.url)

    def is_balanced():
        loads = [
            allocator.metric("steelyard_allocator_collector_load", collector=name)
            for name in ("c0", "c1")
        ]
        shares = sorted(scraped(store).values(), key=len)
        return loads == [300, 300] and shares == [{giant.address}, set(addresses(small))]

    wait(is_balanced, "the collectors to scrape equal loads")


def test_a_drain_loses_no_scrape(start, start_allocator, start_collector, store):
    def numbering_exporter():
        numbers = itertools.count(1)
        return Exporter(lambda: f"scrape_number {next(numbers)}\n")

    def history(name, instance, collector=".+"):
        """The (time, value) pairs in the store."""
        found = store.query(f'{name}{{instance="{instance}", collector=~"{collector}"}}[1h]')
        return [(at, float(value)) for series in found for at, value in series["values"]]

    exporters = [start(numbering_exporter()) for _ in range(6)]
    allocator = start_allocator(config_for(exporters, ["old", "new"]))
    old = start_collector("old", allocator.url)
    # The new owner learns of the move long after the old one, which opens a gap in a careless move.
    start_collector("new", allocator.url, refresh="30s")
    wait_until_scraped_as_served(store, allocator)
    moved = served(allocator)["old"]
    assert len(moved) == 3

    drained = allocator.cli("drain", "old")
    assert drained.returncode == 0, drained.stderr
    old.stop()
    totals = {exporter.address: len(exporter.scraped_at) for exporter in exporters}

    def has_caught_up():
        latest = store.values('scrape_number{collector="new"}', by="instance")
        return all(latest.get(address, 0) > total for address, total in totals.items())

    wait(has_caught_up, "the store to have later scrapes of every target")
    for address in moved:
        last_by_old, _ = max(history("up", address, "old"))
        first_by_new, _ = min(history("up", address, "new"))
        assert first_by_new <= last_by_old, "nobody scraped it in between"
    for address, total in totals.items():
        lost = set(range(1, total + 1)) - {value for _, value in history("scrape_number", address)}
        # On a busy machine a scrape may time out, and the collector then reports that.
        timed_out = [at for at, value in history("up", address) if not value]
        assert len(lost) <= len(timed_out)
    assert scraped(store, "up").keys() == {"new"}, "the old series must have been marked stale"


def test_only_a_collector_with_a_client_certificate_scrapes_with_the_real_password(
    start, start_allocator, start_collector, tmp_path
):
    password = "hunter2 $1 ${HOME} \"'\\ ü"  # nothing on the way may expand or unquote it
    exporters = {e.address: e for e in (start(Exporter("orders 1\n")) for _ in range(2))}
    config = config_for(exporters.values(), ["mutual", "plain"])
    config["config"]["scrape_configs"][0]["basic_auth"] = {"username": "u", "password": password}
    ca, server, client = map(str, key_pairs(tmp_path / "keys"))
    address = f"127.0.0.1:{free_port()}"
    files = {"ca_file_path": ca, "tls_cert_file_path": server, "tls_key_file_path": server}
    config["https"] = {"enabled": True, "listen_addr": address, **files}
    allocator = start_allocator(config)
    tls = {"ca_file": ca, "cert_file": client, "key_file": client}
    start_collector("mutual", f"https://{address}", tls=tls)
    start_collector("plain", allocator.url)

    wait(lambda: all(e.last_headers for e in exporters.values()), "a scrape by each collector")
    received = {
        name: base64.b64decode(exporters[target].last_headers["Authorization"].split()[1]).decode()
        for name, [target] in served(allocator).items()
    }
    assert received == {"mutual": f"u:{password}", "plain": "u:<secret>"}


def test_collectors_keep_their_targets_while_the_allocator_is_down_or_not_ready(
    start, start_allocator, start_collector, store, tmp_path
):
    *exporters, added = (start(Exporter("orders 1\n")) for _ in range(5))
    # The collectors join one at a time, so a fresh placement would differ from the stored one.
    allocator = start_allocator(config_for(exporters[:3], ["c0"]), f"--state-dir={tmp_path}/state")
    # Targets that nobody has fetched would be placed afresh.
    wait(lambda: allocator.get("/jobs/app/targets?collector_id=c0").ok, "the first list")
    stack.write_yaml(allocator.config, config_for(exporters, ["c0", "c1"]))
    before = {"c0": set(addresses(exporters[:3])), "c1": {exporters[3].address}}
    wait(lambda: served(allocator) == before, "the second collector's target")
    running = [start_collector(name, allocator.url) for name in before]
    wait_until_scraped_as_served(store, allocator)

    def wait_for_complaints(collectors, text):
        seen = {collector: collector.output().count(text) for collector in collectors}
        wait(lambda: all(c.output().count(text) > n for c, n in seen.items()), f"{text!r} in logs")

    allocator.stop(signal.SIGKILL)
    wait_for_complaints(running, "connection refused")

    # It cannot be ready while it cannot list the monitors.
    config = config_for([*exporters, added], ["c0", "c1", "late"])
    cluster = {"name": "away", "cluster": {"server": f"http://127.0.0.1:{free_port()}"}}
    kubeconfig = {
        "clusters": [cluster],
        "users": [{"name": "away", "user": {"token": "unused"}}],
        "contexts": [{"name": "away", "context": {"cluster": "away", "user": "away"}}],
        "current-context": "away",
    }
    monitors_away = {
        "kube_config_file_path": str(stack.write_yaml(tmp_path / "kubeconfig", kubeconfig)),
        "prometheus_cr": {"enabled": True, "pod_monitor_selector": {}},
    }
    stack.write_yaml(allocator.config, config | monitors_away)
    allocator.start()
    late = start_collector("late", allocator.url)
    # The collector ignores the status of this reply. It keeps its jobs only if the body is invalid.
    wait_for_complaints([*running, late], "Failed to retrieve job list")
    wait_for_more_scrapes(exporters, SCRAPES_TO_APPLY)
    assert allocator.get("/scrape_configs").status_code == 503
    assert not added.scraped_at

    allocator.stop()
    stack.write_yaml(allocator.config, config)
    allocator.start()
    allocator.wait_ready()
    after = before | {"late": {added.address}}
    assert served(allocator) == after
    wait_until_scraped_as_served(store, allocator)
    assert scraped(store, "up[1h]") == after, "no target ever had another owner"


def example(name):
    resource, *_ = yaml.safe_load_all((CHECKOUT / "deploy/opentelemetry" / name).read_text())
    return resource["spec"]["config"]


def test_the_manifests_collector_config_works(start, start_allocator, start_otelcol, store):
    name, config = "scrapers-0", example("collectors.yaml")
    allocator = start_allocator(config_for([start(Exporter("orders 1\n"))], [name]))
    config["receivers"]["prometheus"]["target_allocator"]["endpoint"] = allocator.url
    config["exporters"]["prometheusremotewrite"]["endpoint"] = f"{store.url}/api/v1/write"
    start_otelcol(name, config, {"POD_NAME": name})

    wait_until_scraped_as_served(store, allocator)
    assert scraped(store).keys() == {name}


def test_the_drop_in_manifests_collector_config_is_valid(otelcol, tmp_path):
    """It is not run, because the operator rewrites its receiver first."""
    path = stack.write_yaml(tmp_path / "otelcol.yaml", example("drop-in.yaml"))
    checked = run(otelcol, "validate", f"--config={path}", env={"POD_NAME": "scrapers-0"})
    assert checked.returncode == 0, checked.stderr
