"""Follows the three guides on the real programs, from the installation to the result."""

import os
import sys
from pathlib import Path

import pytest
import requests
import yaml

from lab import loopback, nova, stack
from lab.cloud import Cloud
from lab.exporters import Exporter, exposition
from lab.processes import CHECKOUT, wait_until
from lab.servers import run
from tests.metricsd.history import node_rates, prometheus_with
from tests.support.allocators import served
from tests.support.pages import Reader
from tests.support.tools import missing, require

INSTALL = "python3 -m venv", ". ", "pip install", "steelyard --version"


@pytest.fixture(scope="module")
def installations():
    """The environment that each way to install gave. It is slow, so equal ways share one."""
    return {}


@pytest.fixture
def follow(servers, installations, tmp_path_factory):
    """follow(page, *programs) does the page's installation, and returns its Reader."""

    def follow(page, *programs):
        reader = Reader(page, servers, os.environ)
        script = "\n".join(reader.take(*INSTALL))
        if script not in installations:
            home = tmp_path_factory.mktemp("home")
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            env = os.environ | {"PATH": path, "PIP_COMPILE": "false"}
            moved = script.replace("~/", f"{home}/") + '\necho "$VIRTUAL_ENV"'
            done = run("bash", "-ec", moved, cwd=CHECKOUT, env=env)
            assert done.returncode == 0, done.stderr
            installations[script] = Path(done.stdout.splitlines()[-1])
            assert (installations[script] / "bin/steelyard").is_relative_to(home)
        folders = installations[script] / "bin", *(Path(each).parent for each in programs)
        reader.env["PATH"] = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
        return reader

    return follow


def wait_for(server, url):
    def answers():
        server.check_running()
        try:
            with loopback.session() as session:
                return session.get(url, timeout=30).ok
        except requests.ConnectionError:
            return False

    wait_until(answers, url)


def test_prometheus(follow, start, promtool, tmp_path):
    prometheus = require("prometheus", "run scripts/get-prometheus")
    reader = follow("guides/prometheus.md", prometheus, promtool)
    sizes = {"web-1.example.org:9100": 800, "web-2.example.org:9100": 1000}
    sizes |= {"web-3.example.org:9100": 1200, "db.example.org:9187": 3000}
    reader.places |= {name: start(Exporter.of_size(n)).address for name, n in sizes.items()}
    (tmp_path / "allocator.yaml").write_text(reader.snippet("scrape_configs:"))

    reader.run("steelyard-allocator")
    ports = {"STEELYARD_LISTEN_ADDR": "127.0.0.1:8080", "STEELYARD_GRPC_ADDR": "127.0.0.1:8081"}
    allocator = reader.start("steelyard-allocator", **ports)
    store = reader.start("prometheus")
    wait_for(allocator, reader.here("http://127.0.0.1:8080/readyz"))
    wait_for(store, reader.here("http://127.0.0.1:9090/-/ready"))
    for _ in range(2):
        reader.run("steelyard collector-config")
    for _ in range(2):
        reader.start("prometheus")

    reader.run("promtool query")
    reader.run("steelyard collectors")
    reader.run("steelyard explain")
    reader.finish()


def test_target_allocator(follow, control_plane, namespace, start, start_allocator, tmp_path):
    """A second Steelyard stands for the Target Allocator, and this test for the operator."""
    reader = follow("guides/target-allocator.md", require("kubectl", "run scripts/get-kubernetes"))
    cluster = {"KUBECONFIG": str(control_plane.kubeconfig), "KUBECACHEDIR": str(tmp_path / "kube")}
    reader.env |= cluster
    reader.places["monitoring"] = namespace.name
    labels = {"app.kubernetes.io/instance": "monitoring.scrapers"}
    for n in range(3):
        namespace.pod(f"scrapers-collector-{n}", "127.0.0.1", {"labels": labels}, nodeName="node")
    pod_env = cluster | {"OTELCOL_NAMESPACE": namespace.name}

    exporters = {each.address: each for each in (start(Exporter.of_size(500)) for _ in range(12))}
    config = stack.allocator_config({"app": [*exporters]}, [], "30s")
    del config["steelyard"]
    config["collector_selector"] = {"matchlabels": labels}
    # It counts where the file says to hash, so that only adoption can give the same owners.
    running = start_allocator(config | {"allocation_strategy": "least-weighted"}, env=pod_env)
    config["allocation_strategy"] = "consistent-hashing"
    before = wait_until(lambda: served(running), "the first allocator's lists")
    exporters[min(before["scrapers-collector-2"])].text = exposition(3500)
    # The dry run must not need the certificates that only the pod has.
    files = {f"{name}_file_path": f"/tls/{name}" for name in ("ca", "tls_cert", "tls_key")}
    written = yaml.safe_dump(config | {"https": {"enabled": True, **files}})
    namespace.create(
        "configmaps", "scrapers-targetallocator", data={"targetallocator.yaml": written}
    )

    def roll(containing):
        """Replaces the allocator's pod with the one that a piece of the manifest describes."""
        reader.cannot_run("kubectl apply", needs="the operator")
        reader.places["http://scrapers-targetallocator"] = running.url
        spec = yaml.safe_load(reader.snippet(containing))["spec"]["targetAllocator"]
        config["allocation_strategy"] = spec.get("allocationStrategy", "consistent-hashing")
        env = pod_env | {each["name"]: each["value"] for each in spec["env"]}
        new = start_allocator(config, env=env)
        running.stop()
        assert served(new) == before
        reader.places["127.0.0.1:8081"] = new.grpc_address
        return new

    in_pod = "kubectl -n monitoring exec deploy/scrapers-targetallocator -- "  # needs a kubelet
    reader.run("kubectl -n monitoring get configmap")
    reader.cannot_run("kubectl -n monitoring port-forward", needs="a kubelet")
    reader.places["http://127.0.0.1:8080"] = running.url
    reader.run("OTELCOL_NAMESPACE=monitoring steelyard-allocator")
    reader.cannot_run("kubectl apply", needs="the operator")
    reader.cannot_run("docker build", needs="Docker")
    reader.cannot_run("docker push", needs="Docker and a registry")
    running = roll("0.2.0\n    env:")
    reader.run("steelyard collectors", without=in_pod)
    running = roll("allocationStrategy:")
    reader.run("steelyard collectors", without=in_pod)
    # The first round of rebalancing is a minute away, so the list is still empty.
    reader.run("steelyard moves", without=in_pod)
    reader.finish()


def copy_of_environment(python, folder):
    """An environment that sees the packages of `python`'s, but has no Steelyard of its own."""
    run(python, "-m", "venv", "--without-pip", folder, check=True)
    [theirs] = Path(python).parent.parent.glob("lib/*/site-packages")
    [ours] = folder.glob("lib/*/site-packages")
    for each in theirs.iterdir():
        if "steelyard" not in each.name:
            (ours / each.name).symlink_to(each)
    return folder


def test_nova(follow, start, tmp_path):
    python = nova.find_python("newest") or missing("Nova not found: run scripts/get-nova")
    reader = follow("guides/nova.md")
    hosts = {"compute-01": 0.1, "compute-02": 0.5, "compute-03": 0.9, "compute-04": 0}
    rates = {}
    for host, busy in hosts.items():
        rates |= node_rates(host, busy=busy, stalled=0 if busy else 0.02, cpus=1)
    reader.places["127.0.0.1:9090"] = start(prometheus_with(rates, tmp_path)).address
    (tmp_path / "rules.yaml").write_text(reader.snippet("kind: Pipeline"))

    reader.run("steelyard-metricsd")
    ports = {"STEELYARD_LISTEN_ADDR": "127.0.0.1:8090", "STEELYARD_GRPC_ADDR": "127.0.0.1:8091"}
    metricsd = reader.start("steelyard-metricsd", **ports)

    reader.places["/opt/nova"] = str(copy_of_environment(python, tmp_path / "nova"))
    reader.run("/opt/nova/bin/python -I -c", cwd=CHECKOUT)
    reader.run("/opt/nova/bin/python -m pip install 'grpcio", cwd=CHECKOUT)
    reader.run("/opt/nova/bin/python -m pip install --no-deps", cwd=CHECKOUT)
    assert reader.run("/opt/nova/bin/python -I -c", cwd=CHECKOUT) == ""
    assert [*tmp_path.glob("nova/lib/*/site-packages/allocator")], "the guide's warning is outdated"

    wait_for(metricsd, reader.here("http://127.0.0.1:8090/readyz"))
    cloud = start(Cloud(python, tmp_path / "cloud"))
    cloud.replace_hosts([*hosts])
    reader.cannot_run("sudo systemctl restart", needs="Nova as a system service")
    cloud.restart_schedulers(reader.snippet("[filter_scheduler]"))
    cloud.wait_for_decisions()
    reader.cannot_run("SERVER=$(openstack server create", needs="Keystone and the openstack client")
    [(reader.env["SERVER"], host)] = cloud.boot().items()
    assert host == "compute-01"
    reader.run("steelyard decisions --id")
    reader.finish()
