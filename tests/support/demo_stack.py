"""Questions for the stack that compose/ configures, however its containers were started."""

import contextlib
from dataclasses import dataclass, field

import grpc

from lab import demo
from lab.demo_targets import SIZE_BY_PORT
from lab.processes import wait_until
from lab.servers import HttpApi, PrometheusApi
from steelyard.connection import Endpoint
from steelyard.v1 import allocator_pb2, allocator_pb2_grpc, metricsd_pb2, metricsd_pb2_grpc

SIZES = {f"targets:{port}": size for port, size in SIZE_BY_PORT.items()}
RANKING = ["node-3", "node-4", "node-1"]
UNDER_PRESSURE = "node-2"
TOLERANCE = 0.04


def wait(condition, what):
    """Like wait_until, but also retries gRPC errors, which a daemon gives while it starts."""

    def attempt():
        with contextlib.suppress(grpc.RpcError):
            return condition()

    return wait_until(attempt, what, timeout=120, pause=0.25)


@dataclass
class DemoStack:
    prometheus: PrometheusApi
    allocator: HttpApi
    allocator_grpc: Endpoint
    metricsd_grpc: Endpoint
    sizes: dict[str, int] = field(default_factory=SIZES.copy)  # by address

    def rank(self):
        attributes = {"memory_mb": str(demo.SMALL_VM_MB)}
        request = metricsd_pb2.RankRequest(
            pipeline=demo.PIPELINE, hosts=list(demo.HOSTS), attributes=attributes
        )
        return _call(self.metricsd_grpc, metricsd_pb2_grpc.MetricsServiceStub, "Rank", request)

    def ranks_on_fresh_data(self):
        reply = self.rank()
        return reply.hosts == RANKING and not reply.stale_steps

    def fleet(self):
        return self._ask_allocator("ListCollectors", allocator_pb2.ListCollectorsRequest())

    def targets(self):
        reply = self._ask_allocator("ListTargets", allocator_pb2.ListTargetsRequest())
        return {target.assignment.instance: target for target in reply.targets}

    def size_sources(self):
        """The sources of each job's sizes."""
        found = {}
        for target in self.targets().values():
            found.setdefault(target.assignment.job, set()).add(target.size_source)
        return found

    def losses(self):
        return self._ask_allocator("ListMoves", allocator_pb2.ListMovesRequest()).losses

    def placement(self):
        """Each target's (owner, time assigned, weight). The time reveals a move there and back."""
        return {
            name: (each.assignment.collector, each.assignment.since_time.ToSeconds(), each.weight)
            for name, each in self.targets().items()
        }

    def follows_fresh_loads(self):
        connected = self.allocator.metric("steelyard_allocator_metricsd_connected")
        return connected and not self.fleet().problems

    def is_balanced(self):
        fleet = self.fleet()
        share = sum(self.sizes.values()) / len(fleet.collectors)
        return fleet.measured_targets == len(self.sizes) and all(
            abs(each.load / share - 1) <= TOLERANCE and not each.leaving_targets
            for each in fleet.collectors
        )

    def wait_for_scrapes(self, placement):
        """Until the central Prometheus has a new, good scrape of each target from its owner."""
        now = self.prometheus.get("/api/v1/query", query="time()").json()["data"]["result"][0]
        wanted = {(name, owner) for name, (owner, *_) in placement.items()}
        assert {name for name, _ in wanted} == set(self.sizes)

        def scraped():
            found = self.prometheus.query(f'up{{collector!=""}} == 1 and timestamp(up) > {now}')
            return {(each["metric"]["instance"], each["metric"]["collector"]) for each in found}

        wait(lambda: wanted <= scraped(), "a scrape of every target by its owner")

    def wait_for_polls(self):
        """Until the allocator has had a new poll from each collector."""

        def last_polls():
            return [each.last_poll_time.ToMilliseconds() for each in self.fleet().collectors]

        latest = max(wait(last_polls, "the allocator to answer"))
        wait(lambda: min(last_polls()) > latest, "a poll from every collector")

    def _ask_allocator(self, method, request):
        return _call(self.allocator_grpc, allocator_pb2_grpc.AllocatorServiceStub, method, request)


def _call(endpoint, stub, method, request):
    with endpoint.channel() as channel:
        return getattr(stub(channel), method)(request, metadata=endpoint.metadata(), timeout=10)
