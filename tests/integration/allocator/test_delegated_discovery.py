"""Discovery by a child Prometheus, from a real Consul and from EC2 on moto."""

import json
import os
import signal
from pathlib import Path

import pytest

from lab import loopback, stack
from lab.inventories import OFFLINE_AWS, Consul, Ec2
from lab.processes import free_port, wait_until
from lab.servers import run
from tests.support import monitors
from tests.support.allocators import served
from tests.support.tools import require

TOKEN = "hunter2-for-consul"


@pytest.fixture(scope="module")
def consul(module_servers):
    require("consul", "run scripts/get-consul")
    return module_servers.start(Consul(module_servers.folder, TOKEN))


@pytest.fixture(scope="module")
def ec2(module_servers):
    require("moto_server", "run scripts/get-moto")
    return module_servers.start(Ec2(module_servers.folder))


@pytest.fixture
def scratch(tmp_path):
    """The allocator's TMPDIR, by which its children are told from other tests'."""
    (folder := tmp_path / "scratch").mkdir()
    return folder


@pytest.fixture
def discover(start_allocator, current_prometheus, scratch):
    def discover(jobs, *flags):
        env = OFFLINE_AWS | {"TMPDIR": str(scratch)}
        flags = f"--prometheus-path={current_prometheus}", *flags
        return start_allocator(config(jobs), *flags, env=env)

    return discover


def config(jobs):
    document = stack.allocator_config({}, ["c0"], "15s")
    document["config"]["scrape_configs"] = [{"job_name": k, **keys} for k, keys in jobs.items()]
    document["steelyard"]["discovery"] = {"deadline": "1s"}
    return document


def services(consul, *names, **keys):
    return {"consul_sd_configs": [consul.sd_config(services=list(names), **keys)]}


def ports(allocator, job="app"):
    lists = served(allocator, job)
    return lists and {int(address.rpartition(":")[2]) for address in lists["c0"]}


def wait_served(allocator, expected, job="app"):
    wait_until(lambda: ports(allocator, job) == expected, f"{job} to have {expected}")


def children(scratch):
    """The command lines of Prometheus and its watchdog, by process id."""
    lines = run("ps", "-A", "-ww", "-o", "pid=,args=").stdout.splitlines()
    return {int(line.split()[0]): line for line in lines if str(scratch) in line}


def prometheus_of(scratch):
    [pid] = [pid for pid, line in children(scratch).items() if "--agent" in line]
    return pid


def discovered_by(promtool, path, job):
    def attempt():
        command = "check", "service-discovery", "--timeout=1500ms", path, job
        return json.loads(run(promtool, *command, env=os.environ | OFFLINE_AWS).stdout)

    return [each["discoveredLabels"] for each in wait_until(attempt, "promtool's targets")]


def test_each_kind_gives_the_labels_that_promtool_finds(
    discover, consul, ec2, current_promtool, scratch, tmp_path
):
    class Exporter(loopback.Handler):
        def do_GET(self):
            scrapes.append(self.path)

    scrapes, instance = [], ec2.launch("storage")
    with loopback.Server(Exporter) as exporter:
        consul.register("labeled", exporter.server_port, Tags=["a", "b"], Meta={"owner": "é\n"})
        (tmp_path / "token").write_text(TOKEN)
        from_file = {"token": "", "authorization": {"credentials_file": "token"}}
        own = {"scheme": "https", "metrics_path": "/own", "scrape_interval": "5s"}
        rules = {"relabel_configs": [{"action": "labelmap", "regex": "__(meta_.*|scheme)_*"}]}
        jobs = {
            "consul": services(consul, "labeled", **from_file) | own | rules,
            "ec2": {"ec2_sd_configs": [ec2.sd_config(port=9100)]},
        }
        allocator = discover(jobs)
        theirs = stack.write_yaml(tmp_path / "prometheus.yaml", config(jobs)["config"])
        for job in jobs:
            [expected] = discovered_by(current_promtool, theirs, job)
            wait_until(lambda job=job: ports(allocator, job), job)
            [group] = allocator.get(f"/jobs/{job}/targets", collector_id="c0").json()
            found = {k: v for k, v in expected.items() if k.startswith("__meta_")}
            assert group["targets"] == [expected["__address__"]]
            assert group["labels"] | {"__address__": ""} == found | {"__address__": ""}
    assert (found["__meta_ec2_instance_id"], found["__meta_ec2_tag_team"]) == (instance, "storage")
    assert scrapes == []

    prometheus_of(scratch)  # one for both jobs
    assert [path.stat().st_mode & 0o777 for path in scratch.iterdir()] == [0o700]
    allocator.stop()
    assert (children(scratch), list(scratch.iterdir())) == ({}, [])


def test_targets_follow_consul_through_a_reload_and_a_crash(discover, consul, scratch):
    consul.register("web", 1)
    consul.register("db", 5)
    jobs = {"app": services(consul, "web")}
    allocator = discover(jobs)
    assert ports(allocator) == {1}
    consul.register("web", 2)
    consul.deregister("web", 1)
    wait_served(allocator, {2})

    first = prometheus_of(scratch)
    stack.write_yaml(allocator.config, config(jobs | {"db": services(consul, "db")}))
    wait_until(lambda: "db" in allocator.get("/jobs").json(), "the reload")
    wait_served(allocator, {5}, "db")
    assert prometheus_of(scratch) == first

    os.kill(first, signal.SIGKILL)
    consul.register("web", 3)
    seen = set()
    wait_until(lambda: seen.add(frozenset(ports(allocator))) or {2, 3} in seen, "the new target")
    assert seen == {frozenset({2}), frozenset({2, 3})}
    assert "ended with status -9" in allocator.events("discovery failed")[0]["error"]
    wait_until(lambda: allocator.metric("steelyard_allocator_failing_sources") == 0, "recovery")

    shown = allocator.output(), allocator.get("/scrape_configs").text, *children(scratch).values()
    assert TOKEN not in "".join(shown)
    allocator.stop(signal.SIGKILL)
    wait_until(lambda: not (children(scratch) or list(scratch.iterdir())), "the watchdog")


def test_no_targets_are_told_from_no_answer(discover, consul, ec2):
    nobody = [{"name": "tag:team", "values": ["nobody"]}]
    refusing = f"127.0.0.1:{free_port()}"
    empty = {
        "no-service": services(consul, "absent"),
        "no-instance": {"ec2_sd_configs": [ec2.sd_config(filters=nobody)]},
    }
    failing = {
        "refusing": services(consul, "absent", server=refusing),
        "wrong-token": services(consul, "absent", token="not-the-token"),
        "no-file": services(consul, "absent", tls_config={"ca_file": "absent"}),
        "no-api": {"ec2_sd_configs": [ec2.sd_config(endpoint=f"{consul.url}/v1/not-ec2")]},
    }
    allocator = discover(empty | failing)
    for job in empty:
        wait_served(allocator, set(), job)
    assert [ports(allocator, job) for job in failing] == [None] * len(failing)
    errors = {line["job"]: line["error"] for line in allocator.events("discovery failed")}
    assert errors.keys() == failing.keys()
    assert "connection refused" in errors["refusing"]


def test_an_outage_keeps_the_last_targets_even_through_a_restart(discover, start, tmp_path):
    require("consul", "run scripts/get-consul")
    consul = start(Consul(tmp_path, TOKEN))
    consul.register("web", 1)
    jobs, state = {"app": services(consul, "web")}, f"--state-dir={tmp_path / 'state'}"
    allocator = discover(jobs, state)
    wait_served(allocator, {1})
    consul.stop(signal.SIGKILL)
    wait_until(lambda: allocator.events("discovery failed"), "the failure")
    assert ports(allocator) == {1}

    allocator.stop()
    jobs["app"]["static_configs"] = [{"targets": ["127.0.0.1:2"]}]
    wait_served(discover(jobs, state), {1, 2})


def test_a_scrape_config_may_use_consul_only_while_the_settings_allow_it(
    control_plane, namespace, consul, start_allocator, current_prometheus
):
    consul.register("tenant", 7)
    monitors.install(control_plane.api, "ScrapeConfig")
    namespace.create("secrets", "consul", data=monitors.secret_data(token=TOKEN))
    keys = f"server: '{consul.address}', services: [tenant], tokenRef: {{name: consul, key: token}}"
    for name, more in {"good": "", "bad": ", region: r"}.items():
        monitors.create(namespace, "ScrapeConfig", name, f"consulSDConfigs: [{{{keys}{more}}}]")
    selection = {"allow_namespaces": [namespace.name], "scrape_config_selector": {}}
    document = config({}) | {
        "kube_config_file_path": str(control_plane.kubeconfig),
        "prometheus_cr": {"enabled": True, **selection},
    }
    limits = document["steelyard"]["discovery"]
    limits |= {"scrape_config_kinds": ["consul"], "scrape_config_hosts": [consul.address]}
    flag = f"--prometheus-path={current_prometheus}"
    allocator = start_allocator(document, flag, env=OFFLINE_AWS)
    wait_served(allocator, {7}, f"scrapeConfig/{namespace.name}/good")
    [failure] = allocator.events("discovery failed")
    assert failure["job"].endswith("/bad")
    assert failure["error"].startswith("field region not found")

    limits["scrape_config_hosts"] = []
    stack.write_yaml(allocator.config, document)
    wait_until(lambda: allocator.get("/scrape_configs").json() == {}, "the jobs to go")
    assert "is not among the steelyard.discovery.scrape_config_hosts" in allocator.output()


def test_a_dry_run_finds_prometheus_on_path(consul, current_prometheus, tmp_path):
    consul.register("once", 1)
    (tmp_path / "prometheus").symlink_to(Path(current_prometheus).resolve())
    path = stack.write_yaml(tmp_path / "a.yaml", config({"app": services(consul, "once")}))
    env = os.environ | OFFLINE_AWS | {"PATH": str(tmp_path)}
    ran = run("steelyard-allocator", f"--config-file={path}", "--once", env=env)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ["app", "1", "0", "0", "1"] in [line.split() for line in ran.stdout.splitlines()]
