"""The allocator as a process: its HTTP routes, discovery, reloads and start-up."""

import json
import signal

import pytest
import requests
import yaml

from lab import stack
from lab.exporters import Exporter
from lab.processes import free_port, wait_until
from lab.servers import run
from tests.support.allocators import served
from tests.support.daemons import Metricsd


@pytest.fixture
def configure(tmp_path):
    def configure(*jobs, collectors=("c0", "c1"), top_level=None, **settings):
        config = stack.allocator_config({}, collectors, "15s", **settings) | (top_level or {})
        config["config"]["scrape_configs"] = list(jobs)
        return stack.write_yaml(tmp_path / "allocator.yaml", config)

    return configure


def static(name, *addresses, **more):
    return {"job_name": name, "static_configs": [{"targets": list(addresses)}], **more}


def owners(daemon, job="app"):
    """By address, or None while the job's targets are not known."""
    lists = served(daemon, job)
    return lists and {address: name for name in lists for address in lists[name]}


def wait_for_targets(daemon, *addresses, job="app"):
    wait_until(
        lambda: (found := owners(daemon, job)) is not None and set(found) == set(addresses),
        f"targets {addresses}",
    )


def test_the_routes_answer_as_the_target_allocators_do(configure, start_allocator):
    odd = "serviceMonitor/a b/c+d/{0}%2F"
    daemon = start_allocator(configure(static(odd, "a:1"), static("empty")))
    link = "/jobs/serviceMonitor%2Fa+b%2Fc%2Bd%2F%7B0%7D%252F/targets"
    group = {"targets": ["a:1"], "labels": {"__address__": "a:1"}}

    assert daemon.get("/jobs").json() == {odd: {"_link": link}}
    assert list(daemon.get("/scrape_configs").json()) == [odd, "empty"]
    reply = daemon.get(link + "?collector_id=c0&collector_id=c1")
    assert (reply.json(), reply.headers["Content-Type"]) == ([group], "application/json")
    assert "Content-Encoding" not in reply.headers
    assert daemon.get(link).json() == {
        "c0": {"_link": link + "?collector_id=c0", "targets": [group]},
        "c1": {"_link": link + "?collector_id=c1", "targets": []},
    }
    for path in (
        link + "?collector_id=",
        link + "?collector_id=x",
        "/jobs/x/targets?collector_id=c0",
    ):
        assert daemon.get(path).json() == []
    assert daemon.get("/elsewhere").status_code == 404
    assert [event["collector"] for event in daemon.events("not listed")] == ["x"]


def test_real_prometheus_polls_an_escaped_job_and_accepts_its_config(
    configure, start_allocator, start, start_prometheus, promtool
):
    exporter, name = start(Exporter.of_size(3)), "serviceMonitor/a b/c+d/0"
    rules = [
        {"source_labels": ["__address__"], "target_label": "copy"},
        {"action": "keepequal", "source_labels": ["__address__"], "target_label": "copy"},
        {"action": "labeldrop", "regex": "unused"},
    ]
    job = static(
        name, exporter.address, relabel_configs=rules, scrape_interval="1s", bearer_token="t"
    )
    daemon = start_allocator(configure(job), "--allow-insecure-auth-secrets")

    # What the OpenTelemetry collector does: take the job as served, and add a poll.
    as_served = yaml.safe_load(daemon.get("/scrape_configs").text)[name]
    url = daemon.url + daemon.get("/jobs").json()[name]["_link"] + "?collector_id=c0"
    prometheus = start_prometheus(
        {"scrape_configs": [as_served | {"http_sd_configs": [{"url": url}]}]}
    )
    assert wait_until(lambda: prometheus.values("up", by="copy"), "a scrape") == {
        exporter.address: 1
    }
    assert exporter.last_headers["Authorization"] == "Bearer t"
    assert run(promtool, "check", "metrics", input=daemon.get("/metrics").text).returncode == 0


def test_a_secret_is_masked_over_plain_http_with_one_warning(configure, start_allocator):
    daemon = start_allocator(
        configure(static("app", basic_auth={"username": "u", "password": "hunter2"}))
    )
    for _ in range(2):
        assert daemon.get("/scrape_configs").json()["app"]["basic_auth"]["password"] == "<secret>"
    (warning,) = daemon.events("check the configuration")
    assert "job 'app'" in warning["problem"]
    assert "hunter2" not in daemon.output()


def test_file_discovery_follows_changes_and_outlasts_a_bad_file(
    configure, start_allocator, tmp_path
):
    one, two = tmp_path / "sd-1.json", tmp_path / "sd-2.yaml"
    one.write_text(json.dumps([{"targets": ["a", "b"]}]), encoding="utf-8-sig")
    job = {"job_name": "app", "file_sd_configs": [{"files": ["sd-**.json", "sd-*.yaml"]}]}
    daemon = start_allocator(configure(job))
    before = owners(daemon)
    assert set(before) == {"a", "b"}

    two.write_bytes(
        b"---\r\n- targets: [c]\r\n  labels: {version: 1.10, canary: true, none: }\r\n---\r\n"
    )
    wait_for_targets(daemon, "a", "b", "c")
    groups = daemon.get("/jobs/app/targets", collector_id=owners(daemon)["c"]).json()
    labels = {"version": "1.10", "canary": "true", "none": "", "__meta_filepath": str(two)}
    assert {"targets": ["c"], "labels": labels | {"__address__": "c"}} in groups

    one.write_text("[" * 50_000)
    two.write_text("- targets: [c]\n  lables: {}")
    wait_until(lambda: daemon.metric("steelyard_allocator_failing_sources") == 2, "both errors")
    errors = {event["source"]: event["error"] for event in daemon.events("discovery failed")}
    assert errors[str(two)] == "line 2: [0].lables: unknown key; did you mean 'labels'?"
    assert owners(daemon).items() > before.items()

    one.write_text(json.dumps([{"targets": ["b"]}]))
    two.unlink()
    wait_for_targets(daemon, "b")
    assert owners(daemon) == {"b": before["b"]}
    wait_until(lambda: daemon.metric("steelyard_allocator_failing_sources") == 0, "recovery")


def test_a_job_is_503_until_http_discovery_answers_and_then_outlasts_it(
    configure, start_allocator, start
):
    server = start(Exporter("garbage", "application/json"))
    source = {
        "url": f"http://{server.address}/sd?token=hunter2",
        "refresh_interval": "1s",
        "authorization": {"credentials": "hunter2"},
    }
    daemon = start_allocator(
        configure(static("app", "fixed", http_sd_configs=[source]), static("other", "o"))
    )
    reply = daemon.get("/jobs/app/targets", collector_id="c0")
    assert (reply.status_code, reply.text[:9]) == (503, "not ready")
    assert set(owners(daemon, "other")) == {"o"}

    server.text = json.dumps([{"targets": ["found"], "labels": None}])
    wait_for_targets(daemon, "fixed", "found")
    assert server.last_headers["Authorization"] == "Bearer hunter2"

    server.text = json.dumps([{"targets": []}, {"targets": ["x"], "labels": {"n": [1]}}])
    wait_until(lambda: "group 1: the label 'n' must be a string" in daemon.output(), "the error")
    assert set(owners(daemon)) == {"fixed", "found"}
    assert "hunter2" not in daemon.output()


def test_a_reload_applies_whole_or_not_at_all(configure, start_allocator):
    path = configure(static("app", "a", "b"), static("old", "o"))
    daemon = start_allocator(path)
    before = owners(daemon)

    configure(static("app", "a", "b", "c"), static("new", "n"), max_lod=1)
    (refusal,) = wait_until(lambda: daemon.events("reload refused"), "the refusal")
    assert f"{path}:" in refusal["problems"][0]
    assert daemon.metric("steelyard_config_last_reload_successful") == 0
    assert "max_lod" in daemon.cli("collectors").stdout
    assert (owners(daemon), list(daemon.get("/scrape_configs").json())) == (before, ["app", "old"])

    configure(static("app", "a", "b", "c", scrape_interval="20s"), static("new", "n"))
    wait_for_targets(daemon, "a", "b", "c")
    wait_for_targets(daemon, "n", job="new")
    assert owners(daemon).items() > before.items()
    assert owners(daemon, "old") == {}

    daemon.child.send_signal(signal.SIGHUP)
    wait_until(lambda: len(daemon.events("configuration reloaded")) == 2, "a reload on SIGHUP")
    assert daemon.stop() == 0
    assert "Traceback" not in daemon.output()


def test_a_configmap_symlink_swap_is_a_reload(configure, start_allocator, tmp_path):
    for version in "v1", "v2":
        (tmp_path / version).mkdir()
        configure(static("app", version)).rename(tmp_path / version / "ta.yaml")
    (tmp_path / "..data").symlink_to("v1")
    (tmp_path / "ta.yaml").symlink_to("..data/ta.yaml")
    daemon = start_allocator(tmp_path / "ta.yaml")
    assert set(owners(daemon)) == {"v1"}
    (tmp_path / "..new").symlink_to("v2")
    (tmp_path / "..new").replace(tmp_path / "..data")
    wait_for_targets(daemon, "v2")


def test_loads_stream_from_metricsd_and_stand_while_it_or_prometheus_is_away(
    configure, start_allocator, start, start_prometheus, tmp_path
):
    exporters = [start(Exporter.of_size(size)) for size in (900, 300, 300, 300)]
    job = static("app", *(exporter.address for exporter in exporters), scrape_interval="1s")
    prometheus = start_prometheus({"scrape_configs": [job]})
    resources = stack.example_resources("target-load.yaml")
    resources[0]["spec"]["prometheus"]["maxAge"] = "3s"
    metricsd = Metricsd(stack.write_yaml(tmp_path / "m.yaml", *resources), prometheus.url)
    link = {"address": metricsd.grpc_address, "load_pipeline": "target-load"}
    rebalance = {"interval": "200ms", "cooldown": "0s"}
    daemon = start_allocator(
        configure(job, metricsd=link, rebalance=rebalance, handoff="immediate")
    )

    def loads():
        return sorted(
            daemon.metric("steelyard_allocator_collector_load", collector=c) for c in ("c0", "c1")
        )

    def problems():
        return daemon.cli("collectors").stdout

    assert loads() == [2, 2]
    start(metricsd)
    wait_until(lambda: daemon.metric("steelyard_allocator_measured_ratio") == 1, "the loads")
    wait_until(lambda: loads() == [900, 900], "balance")
    before = owners(daemon)

    metricsd.stop(signal.SIGKILL)
    wait_until(lambda: daemon.metric("steelyard_allocator_metricsd_connected") == 0, "the loss")
    metricsd.start()
    wait_until(lambda: daemon.metric("steelyard_allocator_metricsd_connected") == 1, "the return")
    prometheus.stop()
    wait_until(lambda: "stale" in problems(), "stale data")
    assert (loads(), owners(daemon)) == ([900, 900], before)


def test_the_collector_pipeline_steers_new_targets(
    configure, start_allocator, start_prometheus, start_metricsd
):
    prometheus = start_prometheus({})
    query = 'label_replace(vector(1), "collector", "c0", "", "")'
    step = {"name": "generic", "params": {"datasource": "full", "mapping": {"label": "collector"}}}
    specs = {
        "Datasource": {"type": "prometheus", "prometheus": {"query": query}},
        "Pipeline": {"type": "filter-weigher", "filters": [step]},
    }
    resources = (
        {
            "apiVersion": "steelyard.dev/v1",
            "kind": kind,
            "metadata": {"name": "full"},
            "spec": spec | {"schedulingDomain": "targets"},
        }
        for kind, spec in specs.items()
    )
    metricsd = start_metricsd(list(resources), prometheus.url)
    link = {"address": metricsd.grpc_address, "collector_pipeline": "full"}
    daemon = start_allocator(configure(static("app", "a", "b"), metricsd=link))
    assert owners(daemon) == {"a": "c1", "b": "c1"}


def test_the_target_allocators_gauges_are_kept(configure, start_allocator):
    drop = [{"source_labels": ["__address__"], "regex": "c", "action": "drop"}]
    daemon = start_allocator(configure(static("app", "a", "b", "c", relabel_configs=drop)))
    expected = {
        "targets": 3,
        "targets_remaining": 2,
        "targets_per_collector": 2,
        "targets_unassigned": 0,
        "collectors_discovered": 2,
        "collectors_allocatable": 2,
    }
    assert {name: daemon.metric(f"opentelemetry_allocator_{name}") for name in expected} == expected


def test_variables_beat_the_file_and_flags_beat_variables(configure, start_allocator):
    by_file, by_variable = free_port(), free_port()
    path = configure(static("app", "a"), top_level={"listen_addr": f"127.0.0.1:{by_file}"})
    env = {
        "STEELYARD_LISTEN_ADDR": f"127.0.0.1:{by_variable}",
        "STEELYARD_SETTINGS": "collectors: [{name: x}]",
    }
    daemon = start_allocator(path, env=env, ready=False)
    wait_for_targets(daemon, "a")
    assert owners(daemon) == {"a": "x"}

    daemon.stop()
    daemon.command = [part for part in daemon.command if "--listen-addr" not in part]
    daemon.url = f"http://127.0.0.1:{by_variable}"
    daemon.start()
    with pytest.raises(requests.ConnectionError):
        requests.get(f"http://127.0.0.1:{by_file}/livez")


def test_check_prints_every_error_and_no_traceback(configure):
    path = configure(static("app", scheme="ftp"), {"job_name": "k", "scrape_interval": "soon"})
    result = run("steelyard-allocator", "--config-file", path, "--check")
    assert result.returncode == 2
    assert [line.split(": ")[2] for line in result.stderr.splitlines()] == [
        "config.scrape_configs[0].scheme",
        "config.scrape_configs[1].scrape_interval",
    ]


def test_once_prints_the_loads_of_the_example_beside_counting():
    result = run(
        "steelyard-allocator", "--config-file=examples/allocator.yaml", "--once", cwd=stack.CHECKOUT
    )
    rows = [line.replace("█", "").split() for line in result.stdout.splitlines()]
    assert (result.returncode, result.stderr) == (0, "")
    assert ["apps", "6", "1", "0", "5"] in rows
    weighed, counted = zip(
        *((int(r[2]), int(r[3])) for r in rows if r and r[0].startswith("collector-")), strict=True
    )
    assert weighed == (12, 12)
    assert max(counted) > 12


def test_the_example_collector_config_is_valid(promtool):
    assert (
        run(promtool, "check", "config", stack.CHECKOUT / "examples/collector.yaml").returncode == 0
    )


def test_a_failed_start_is_one_line(configure, start_allocator, tmp_path):
    path = configure(static("app"))
    running = start_allocator(path, f"--state-dir={tmp_path / 'state'}")
    spare = "--listen-addr=127.0.0.1:0", "--grpc-addr=127.0.0.1:0"
    for flag, message in [
        (f"--state-dir={tmp_path / 'state'}", "another allocator is using"),
        (f"--state-dir={path}", "cannot open"),
        (f"--listen-addr={running.url.removeprefix('http://')}", "cannot listen for HTTP"),
        (f"--grpc-addr={running.grpc_address}", "cannot listen for gRPC"),
        ("--grpc-addr=:0", "refusing to serve gRPC"),
    ]:
        result = run("steelyard-allocator", f"--config-file={path}", *spare, flag)
        assert result.returncode == 1
        assert result.stderr.splitlines()[-1].startswith(f"error: {message}")
        assert "Traceback" not in result.stderr
