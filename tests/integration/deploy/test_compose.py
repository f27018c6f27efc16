"""compose.yaml as a user runs it."""

import json
import os
import subprocess
import uuid

import grpc
import pytest
import yaml

from lab import demo
from lab.processes import CHECKOUT, find_program, free_port
from lab.servers import PrometheusApi, run
from steelyard.connection import Endpoint
from tests.support.containers import docker
from tests.support.demo_stack import RANKING, UNDER_PRESSURE, DemoStack, wait
from tests.support.tools import missing

SERVICES = yaml.safe_load((CHECKOUT / "compose.yaml").read_text())["services"]
PORTS = "ALLOCATOR", "ALLOCATOR_GRPC", "METRICSD", "METRICSD_GRPC", "PROMETHEUS"


class Compose:
    def __init__(self, program, images):
        self._project = f"steelyard-test-{uuid.uuid4().hex[:8]}"
        self._command = [*program, "--project-name", self._project, "--file", "compose.yaml"]
        self._ports = {f"{name}_PORT": str(free_port()) for name in PORTS}
        self._env = {**os.environ, **images, **self._ports}

    def __call__(self, *arguments):
        command = [*self._command, *arguments]
        done = subprocess.run(command, cwd=CHECKOUT, env=self._env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def address(self, name):
        return f"127.0.0.1:{self._ports[f'{name}_PORT']}"

    def api(self, name):
        api = PrometheusApi()
        api.url = f"http://{self.address(name)}"
        return api

    def up(self):
        self("up", "--detach")
        project = f"--filter=label=com.docker.compose.project={self._project}"
        name = '--format={{.Label "com.docker.compose.service"}}'

        def healthy():
            return set(docker("ps", project, "--filter=health=healthy", name).stdout.split())

        wait(lambda: healthy() == set(SERVICES) - {"token"}, "every service to be healthy")

    def remove(self):
        self("down", "--volumes", "--timeout=0")
        # Not by --rmi, which removes them all at once and trips over the layers that they share.
        images = docker("images", "--format={{.Repository}}", f"{self._project}*").stdout.split()
        docker("image", "rm", *images)


@pytest.fixture
def compose(base_images, steelyard_image):
    """Depends on steelyard_image, which skips if no build is possible and caches the layers."""
    if docker("compose", "version").returncode == 0:
        program = ["docker", "compose"]
    else:
        program = [find_program("docker-compose") or missing("Docker Compose not found")]
    compose = Compose(program, base_images)
    yield compose
    print(compose("logs", "--tail=20"))  # pytest shows it after a failure
    compose.remove()


def test_the_stack_balances_and_ranks_and_a_restart_moves_nothing(compose, tmp_path):
    compose.up()
    token = tmp_path / "token"
    token.write_text(compose("exec", "-T", "allocator", "cat", "/run/steelyard/token"))
    addresses = compose.address("ALLOCATOR_GRPC"), compose.address("METRICSD_GRPC")
    apis = compose.api("PROMETHEUS"), compose.api("ALLOCATOR")
    stack = DemoStack(*apis, *(Endpoint(address, token_file=token) for address in addresses))
    stranger = DemoStack(*apis, *map(Endpoint, addresses))
    for call in stranger.rank, stranger.fleet:
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            call()

    wait(stack.ranks_on_fresh_data, "a ranking on fresh data")
    rank = "steelyard", "rank", demo.PIPELINE, *demo.HOSTS, "--json"
    ranking = json.loads(compose("exec", "-T", "metricsd", *rank))
    assert ranking["hosts"] == RANKING
    assert [each["host"] for each in ranking["rejected"]] == [UNDER_PRESSURE]
    self_metrics = stack.prometheus.values("steelyard_build_info", by="job")
    assert self_metrics == {"steelyard-allocator": 1, "steelyard-metricsd": 1}

    for daemon in "ALLOCATOR", "METRICSD":
        assert "<html" in compose.api(daemon).get("/").text

    wait(stack.is_balanced, "balance by measured size")
    before = stack.placement()
    stack.wait_for_scrapes(before)

    compose("down")
    compose.up()
    wait(stack.follows_fresh_loads, "the allocator to follow metricsd")
    stack.wait_for_scrapes(before)
    assert stack.placement() == before
    assert stack.allocator.metric("steelyard_allocator_moves_total") == 0


def test_ports_are_published_on_loopback_only():
    published = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert [port.split(":")[0] for port in published] == ["127.0.0.1"] * len(PORTS)


@pytest.mark.parametrize("name", ["allocator", "metricsd"])
def test_the_daemons_accept_their_files(name):
    check = run(f"steelyard-{name}", "--check", f"--config-file={CHECKOUT}/compose/{name}.yaml")
    assert check.returncode == 0, check.stderr
