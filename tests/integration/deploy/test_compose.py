"""compose.yaml as a user runs it."""

import json
import os
import re
import subprocess
import uuid

import grpc
import pytest

from lab import demo, loopback
from lab.processes import CHECKOUT, find_program, free_port
from lab.servers import PrometheusApi, run
from steelyard.connection import Endpoint
from steelyard.v1 import allocator_pb2 as pb
from tests.support.compose_processes import SERVICES, ComposeProcesses
from tests.support.containers import docker
from tests.support.demo_stack import RANKING, SIZES, UNDER_PRESSURE, DemoStack, wait
from tests.support.tools import missing, require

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

    def local(self, address):
        """What the stack's own services call SERVICE:PORT."""
        return address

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


@pytest.fixture
def processes(tmp_path):
    require("prometheus", "run scripts/get-prometheus")
    processes = ComposeProcesses(tmp_path / "stack")
    yield processes
    processes("down")
    print(processes.logs())


def test_the_stack_in_containers(compose, tmp_path):
    check_the_tour(compose, tmp_path)


def test_the_stack_as_processes(processes, tmp_path):
    check_the_tour(processes, tmp_path)


def api(compose, name):
    server = PrometheusApi()
    server.url = f"http://{compose.address(name)}"
    return server


def check_the_tour(compose, tmp_path):
    """What docs/guides/containers.md has the reader do."""
    compose.up()
    stack = connect(compose, tmp_path)
    check_rankings(compose, stack)
    check_sizes(stack)
    check_a_loss(compose, stack)

    before = stack.placement()
    compose("down")
    compose.up()
    wait(stack.follows_fresh_loads, "the allocator to follow metricsd")
    stack.wait_for_scrapes(before)
    assert stack.placement() == before
    assert stack.allocator.metric("steelyard_allocator_moves_total") == 0
    assert "node-4" in compose("exec", "-T", "metricsd", "steelyard", "decisions", "--id", "vm-1")


def connect(compose, tmp_path):
    token = tmp_path / "token"
    token.write_text(compose("exec", "-T", "allocator", "cat", "/run/steelyard/token"))
    addresses = compose.address("ALLOCATOR_GRPC"), compose.address("METRICSD_GRPC")
    apis = api(compose, "PROMETHEUS"), api(compose, "ALLOCATOR")
    sizes = {compose.local(address): size for address, size in SIZES.items()}
    stack = DemoStack(*apis, *(Endpoint(address, token_file=token) for address in addresses), sizes)
    stranger = DemoStack(*apis, *map(Endpoint, addresses))
    for call in stranger.rank, stranger.fleet:
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            call()
    for daemon in "ALLOCATOR", "METRICSD":
        assert "<html" in api(compose, daemon).get("/").text
    return stack


def check_rankings(compose, stack):
    wait(stack.ranks_on_fresh_data, "a ranking on fresh data")
    steelyard = "exec", "-T", "metricsd", "steelyard"
    rank = "rank", demo.PIPELINE, *demo.HOSTS, f"--attr=memory_mb={demo.SMALL_VM_MB}", "--json"
    ranking = json.loads(compose(*steelyard, *rank))
    assert ranking["hosts"] == RANKING
    assert [each["host"] for each in ranking["rejected"]] == [UNDER_PRESSURE]

    url = f"http://{compose.address('METRICSD')}/scheduler/nova/external"
    with loopback.session() as session:
        reply = session.post(url, json=demo.nova_request("vm-1"), timeout=30)
    assert reply.json()["hosts"] == RANKING[1:]  # the idlest has no room
    assert re.search(r"node-3 +free-memory-mb", compose(*steelyard, "decisions", "--id", "vm-1"))


def check_sizes(stack):
    sources = {
        "kube-state-metrics": {pb.SIZE_SOURCE_LOAD_PIPELINE},
        "ingress": {pb.SIZE_SOURCE_LOAD_PIPELINE},
        "apps": {pb.SIZE_SOURCE_REPORTS},
    }
    wait(lambda: stack.size_sources() == sources, "sizes from both metricsd and reports")
    wait(stack.is_balanced, "balance by measured size")
    assert {name: each.weight for name, each in stack.targets().items()} == stack.sizes
    stack.wait_for_scrapes(stack.placement())
    self_metrics = stack.prometheus.values("steelyard_build_info", by="job")
    assert self_metrics == {"steelyard-allocator": 1, "steelyard-metricsd": 1}


def check_a_loss(compose, stack):
    victim = "collector-1"
    compose("stop", victim)
    assert [loss.collector for loss in wait(stack.losses, "a loss")] == [victim]
    assert {owner for owner, *_ in stack.placement().values()} == set(demo.COLLECTORS) - {victim}
    assert "polling" in compose("exec", "-T", "allocator", "steelyard", "moves", "--limit", "1")

    compose("start", victim)
    wait(stack.is_balanced, "all three to share the load again")
    stack.wait_for_scrapes(stack.placement())


def test_ports_are_published_on_loopback_only():
    published = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert [port.split(":")[0] for port in published] == ["127.0.0.1"] * len(PORTS)


@pytest.mark.parametrize("name", ["allocator", "metricsd"])
def test_the_daemons_accept_their_files(name):
    check = run(f"steelyard-{name}", "--check", f"--config-file={CHECKOUT}/compose/{name}.yaml")
    assert check.returncode == 0, check.stderr
