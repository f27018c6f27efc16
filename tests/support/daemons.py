"""The allocator and metricsd as processes, and the fixtures that start them.

A test takes `start_allocator` or `start_metricsd`. A fixture that a whole file shares takes
`module_servers`, and calls its methods of the same names.

PYTEST_DONT_REWRITE, since a module may import this one before it is loaded as a plugin.
"""

import contextlib
import itertools
import json
import signal
from pathlib import Path

import grpc
import pytest

from lab import loopback, stack
from lab.processes import free_port, wait_until
from lab.servers import Daemon, Prometheus, run
from steelyard.connection import Endpoint
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub
from steelyard.v1.metricsd_pb2_grpc import MetricsServiceStub
from tests.support.tools import require


class Allocator(Daemon):
    def __init__(self, config, *flags, env=None):
        super().__init__("allocator", config, *flags, env=env)

    def call(self, method, request):
        with grpc.insecure_channel(self.grpc_address) as channel:
            return getattr(AllocatorServiceStub(channel), method)(request, 30, wait_for_ready=True)

    def cli(self, *arguments):
        return run("steelyard", *arguments, f"--allocator={self.grpc_address}")


class Metricsd(Daemon):
    probe = "/readyz"

    def __init__(self, config, prometheus_url, *flags):
        super().__init__("metricsd", config, f"--prometheus-url={prometheus_url}", *flags)
        self.endpoint = Endpoint(self.grpc_address)

    def rank(self, hosts, pipeline="p", **fields):
        request = pb.RankRequest(pipeline=pipeline, hosts=list(hosts), **fields)
        with self.endpoint.channel() as channel:
            return MetricsServiceStub(channel).Rank(request, timeout=30)

    def status(self):
        with self.endpoint.channel() as channel:
            return MetricsServiceStub(channel).GetStatus(pb.GetStatusRequest(), timeout=30)

    def decisions(self, **wanted):
        request = pb.ListDecisionsRequest(**wanted)
        with self.endpoint.channel() as channel:
            return list(MetricsServiceStub(channel).ListDecisions(request, timeout=30).records)

    def post(self, path, body):
        with loopback.session() as session:
            data = body if isinstance(body, bytes) else json.dumps(body)
            return session.post(self.url + path, data=data, timeout=30)

    def cli(self, *arguments):
        return run("steelyard", *arguments, "--metricsd", self.grpc_address)

    def reload(self, *resources, outcome="configuration reloaded"):
        before = len(self.events(outcome))
        stack.write_yaml(self.config, *resources)
        self.child.send_signal(signal.SIGHUP)
        wait_until(lambda: len(self.events(outcome)) > before, outcome)


class Servers(contextlib.ExitStack):
    """Starts servers with their files in `folder`, and stops them in reverse order on exit."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._numbers = itertools.count()

    def start(self, server):
        """For any Process, Daemon or Exporter."""
        return self.enter_context(server)

    def start_allocator(self, config, *flags, env=None, ready=True):
        """`config` is a path, or the document to write to a new file.

        Waits for /readyz, or with ready=False only for /livez.
        """
        path = config if isinstance(config, Path) else self._write("allocator", config)
        allocator = self.start(Allocator(path, *flags, env=env))
        if ready:
            allocator.wait_ready()
        return allocator

    def start_metricsd(self, config, prometheus_url=None, *flags, ready=True):
        """`config` is a path, or the list of resources to write to a new file.

        Without `prometheus_url`, every query is refused. Waits for /readyz, or with ready=False
        only for /livez.
        """
        path = config if isinstance(config, Path) else self._write("metricsd", *config)
        metricsd = Metricsd(path, prometheus_url or f"http://127.0.0.1:{free_port()}", *flags)
        if not ready:
            metricsd.probe = "/livez"
        return self.start(metricsd)

    def start_prometheus(self, config, *flags, server=Prometheus):
        if server is Prometheus:
            require("prometheus", "run scripts/get-prometheus")
        return self.start(server(self.folder / f"prometheus-{next(self._numbers)}", config, *flags))

    def _write(self, name, *documents):
        return stack.write_yaml(self.folder / f"{name}-{next(self._numbers)}.yaml", *documents)


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path) as servers:
        yield servers


@pytest.fixture(scope="module")
def module_servers(request, tmp_path_factory):
    with Servers(tmp_path_factory.mktemp(request.path.stem)) as servers:
        yield servers


@pytest.fixture
def start(servers):
    """start(server) starts a Process, Daemon or Exporter, and stops it after the test."""
    return servers.start


@pytest.fixture
def start_allocator(servers):
    return servers.start_allocator


@pytest.fixture
def start_metricsd(servers):
    return servers.start_metricsd
