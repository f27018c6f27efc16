"""What one pod's arrival or departure costs in a large fleet, beside its cost in a small one."""

import contextlib
import time
from collections.abc import Iterator
from statistics import median

from benchmarks import large_fleet
from benchmarks.large_fleet import FEWER_TARGETS, SEED, TARGETS
from lab import fleet, usage
from lab.pod_server import PodServer
from lab.servers import Daemon
from steelyard import terminal
from steelyard.connection import Endpoint
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1 import allocator_pb2_grpc as rpc

GOAL = 2
PODS = 50  # each is deleted, and added again
PAUSE_SECONDS = 0.15  # discovery takes events that are closer than 0.1 s together


class _Cluster:
    def __init__(
        self, api: PodServer, daemon: Daemon, stream: Iterator[pb.WatchAssignmentsResponse]
    ):
        self.api, self.daemon = api, daemon
        self.costs: list[tuple[float, float]] = []  # seconds, and the allocator's CPU seconds
        self._stream = stream
        self._owners: dict[str, str] = {}  # by address
        while self._hear().more:
            pass

    def time_event(self, change: str, pod: fleet.Target) -> None:
        """The stream of assignments tells which collector's list to fetch, and when."""
        began, cpu_before = time.perf_counter(), usage.cpu_seconds(self.daemon)
        self.api.announce(change, pod)
        while not ((message := self._hear()).assignments or message.removed_target_ids):
            pass
        served = self.daemon.get(large_fleet.poll_path(self._owners[pod.address])).content
        seconds = time.perf_counter() - began
        self.costs.append((seconds, usage.cpu_seconds(self.daemon) - cpu_before))
        if (pod.pod.encode() in served) != (change == "ADDED"):
            raise RuntimeError(f"{pod.pod} was {change}, and its collector's list disagrees")

    def _hear(self) -> pb.WatchAssignmentsResponse:
        message = next(self._stream)
        self._owners |= {each.instance: each.collector for each in message.assignments}
        return message


@contextlib.contextmanager
def _cluster(targets: int) -> Iterator[_Cluster]:
    with large_fleet.scratch_folder() as folder, PodServer(fleet.fleet(targets, SEED)) as api:
        job = large_fleet.job_from_pods(api)
        with (
            large_fleet.allocator(large_fleet.configure(folder, job)) as daemon,
            Endpoint(daemon.grpc_address).channel() as channel,
        ):
            large_fleet.await_all_served(daemon, targets)
            stream = rpc.AllocatorServiceStub(channel).WatchAssignments(
                pb.WatchAssignmentsRequest()
            )
            yield _Cluster(api, daemon, stream)


def main() -> bool:
    print(f"\nOne pod event, until its collector has fetched it; the median of {2 * PODS}")
    with _cluster(FEWER_TARGETS) as small, _cluster(TARGETS) as large:
        for index in range(PODS):
            for change in "DELETED", "ADDED":
                for cluster in small, large:
                    time.sleep(PAUSE_SECONDS)
                    cluster.time_event(change, cluster.api.pods[index])
        peaks = [usage.peak_megabytes(cluster.daemon) for cluster in (small, large)]

    columns = "Pods", "ms", "Allocator's CPU, ms", "Peak MB"
    table = terminal.table(*columns, numeric=columns)
    costs = [list(map(median, zip(*cluster.costs, strict=True))) for cluster in (small, large)]
    for pods, cost, peak in zip((FEWER_TARGETS, TARGETS), costs, peaks, strict=True):
        table.add_row(f"{pods:,}", *(f"{seconds * 1e3:.1f}" for seconds in cost), f"{peak:,.0f}")
    ratios = [many / few for few, many in zip(*costs, strict=True)]
    table.add_row("Ratio", *(f"{ratio:.2f}" for ratio in ratios))
    terminal.console().print(table, f"The goal is a ratio of {GOAL} at most.", sep="\n")
    return max(ratios) <= GOAL
