"""Steelyard's image as Kubernetes runs it, and Prometheus's in the place of the program."""

import base64
import contextlib
import os
import re
import signal
import sys
import tomllib

import pytest
import trustme
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from lab import stack
from lab.containers import Container, Server
from lab.exporters import Exporter
from lab.processes import CHECKOUT, wait_until
from tests.support.allocators import served


def pins(lock):
    return dict(re.findall(r"^(\S+)==(\S+)", (CHECKOUT / "requirements" / lock).read_text(), re.M))


def test_the_image_has_the_versions_that_are_tested():
    runtime = pins("runtime.lock")
    assert runtime.items() <= pins("dev.lock").items(), "run make lock"
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"]):
        assert runtime[canonicalize_name(needed.name)] in needed.specifier


def test_with_no_command_it_is_the_allocator_that_the_operator_expects(
    steelyard_image, start, tmp_path
):
    config = stack.allocator_config({"app": ["127.0.0.1:1"]}, ["c0"], "1m")
    stack.write_yaml(tmp_path / "targetallocator.yaml", config).chmod(0o644)
    tmp_path.chmod(0o755)
    allocator = Server(steelyard_image, [], 8080, "/readyz", volumes=[(tmp_path, "/conf")])
    start(allocator).wait_ready()
    assert served(allocator) == {"c0": {"127.0.0.1:1"}}
    assert allocator.docker.attrs["Config"]["User"] == "65532:65532"
    allocator.docker.stop()
    assert allocator.wait() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="a pipe does not reach into Docker's VM")
def test_it_can_be_stopped_while_it_starts(steelyard_image, start, tmp_path):
    config = tmp_path / "targetallocator.yaml"
    os.mkfifo(config)  # reading it blocks, so the allocator never finishes starting
    for path in tmp_path, config:
        path.chmod(0o755)
    allocator = start(
        Container(steelyard_image, network_mode="none", volumes=[(tmp_path, "/conf")])
    )

    def open_once_read():
        with contextlib.suppress(OSError):
            return os.open(config, os.O_WRONLY | os.O_NONBLOCK)

    with os.fdopen(wait_until(open_once_read, "the allocator to open its file"), "w"):
        allocator.docker.stop()
    assert allocator.wait() == 128 + signal.SIGINT


def test_arguments_go_to_the_allocator(steelyard_image, start):
    container = start(Container(steelyard_image, ["--config-file=/absent"], network_mode="none"))
    assert container.wait() == 2
    assert "/absent" in container.output()


def test_its_prometheus_checks_other_kinds_of_discovery(steelyard_image, start, tmp_path):
    config = stack.allocator_config({"app": ["127.0.0.1:1"]}, ["c0"], "1m")
    config["config"]["scrape_configs"][0]["eureka_sd_configs"] = [{"server": "http://127.0.0.1:1"}]
    stack.write_yaml(tmp_path / "targetallocator.yaml", config).chmod(0o644)
    tmp_path.chmod(0o755)
    settings = {"network_mode": "none", "volumes": [(tmp_path, "/conf")]}
    check = start(Container(steelyard_image, ["--check"], **settings))
    assert check.wait() == 0, check.output()


def test_a_kubeconfig_with_inline_certificates_needs_no_writable_root(
    steelyard_image, start, tmp_path
):
    authority = base64.b64encode(trustme.CA().cert_pem.bytes()).decode()
    cluster = {"server": "https://127.0.0.1:1", "certificate-authority-data": authority}
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": {"token": "t"}}],
    }
    stack.write_yaml(tmp_path / "kubeconfig", kubeconfig).chmod(0o644)
    tmp_path.chmod(0o755)
    script = (
        "import asyncio, pathlib; from steelyard.kubernetes import access; "
        "print(asyncio.run(access.from_kubeconfig(pathlib.Path('/conf/kubeconfig'))).url)"
    )
    settings = {"entrypoint": "python", "network_mode": "none", "volumes": [(tmp_path, "/conf")]}
    python = start(Container(steelyard_image, ["-c", script], **settings))
    assert python.wait() == 0, python.output()
    assert cluster["server"] in python.output()


def test_starting_compiles_nothing(steelyard_image, start):
    imports = "import allocator.main, metricsd.main, steelyard.cli.main"
    python = Container(
        steelyard_image, ["-v", "-c", imports], entrypoint="python", network_mode="none"
    )
    assert start(python).wait() == 0
    loaded = re.findall(r"^# code object from '?([^'\n]+)", python.output(), re.M)
    assert len(loaded) > 100
    assert [path for path in loaded if not path.endswith(".pyc")] == []


def test_a_container_can_take_the_prometheus_programs_place(container_prometheus, start, tmp_path):
    exporter = start(Exporter.of_size(7))
    job = {"job_name": "j", "static_configs": [{"targets": [exporter.address]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    prometheus = start(container_prometheus(tmp_path / "prometheus", config))
    query = "max_over_time(scrape_samples_scraped[5m])"
    assert wait_until(lambda: prometheus.values(query, by="job"), "a scrape") == {"j": 7}
    assert prometheus.stop() == 0

    exporter.text = ""
    prometheus.start()
    assert prometheus.values(query, by="job") == {"j": 7}
