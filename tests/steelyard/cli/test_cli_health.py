"""What the command line says of scrapes, given the replies of an allocator of any age."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from steelyard.cli import allocator_views
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1 import allocator_pb2_grpc
from tests.support.commands import invoke

COLLECTOR = {"name": "c0", "capacity": 1, "targets": 2, "last_poll_time": {"seconds": 1}}
OLD = {"collectors": [COLLECTOR], "targets": 2, "jobs": 1}
LEADERLESS = OLD | {"load_unit": "samples_per_second"}


class Canned(allocator_pb2_grpc.AllocatorServiceServicer):
    def ListCollectors(self, *_):
        return pb.ListCollectorsResponse(**self.fleet)

    def ListTargets(self, request, _):
        failing = {"assignment": {"collector": "c0"}, "unscraped": "UNSCRAPED_CAUSE_FAILING"}
        is_asked = request.condition == request.CONDITION_UNSCRAPED
        return pb.ListTargetsResponse(targets=[failing] if is_asked else [])


@pytest.fixture
def cli(monkeypatch):
    monkeypatch.setattr("steelyard.connection.Endpoint.is_ready", lambda *_: True)
    server, canned = grpc.server(ThreadPoolExecutor(1)), Canned()
    allocator_pb2_grpc.add_AllocatorServiceServicer_to_server(canned, server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()

    def cli(fleet, *arguments):
        canned.fleet = fleet
        result = invoke(*arguments, f"--allocator={address}")
        return result.exit_code, " ".join(result.output.split())

    yield cli
    server.stop(0)


@pytest.mark.parametrize(
    ("fleet", "says"), [(OLD, "too old to tell"), (LEADERLESS, "No leader has worked it out")]
)
def test_without_health_nothing_reads_as_good_news(cli, fleet, says):
    status, printed = cli(fleet, "collectors")
    assert (status, says in printed, "No problems" in printed) == (0, True, False)
    status, printed = cli(fleet, "targets", "--only=unscraped")
    assert (status, says in printed) == (1, True)
    assert cli(fleet, "targets", "--only=unassigned")[0] == 0


def test_no_problems_says_when_it_rests_on_polls(cli):
    _, printed = cli(LEADERLESS | {"health": {"known_by_polls": 2}}, "collectors")
    assert "No problems that polls can show." in printed
    assert "Last report" not in printed


def test_a_failing_collector_leads_to_its_targets(cli):
    failing = COLLECTOR | {
        "fault": "COLLECTOR_FAULT_FAILS_SCRAPES",
        "unscraped_targets": 2,
        "reports": {"matched": 9, "memory_bytes": 300 * 2**20},
    }
    health = {"unscraped": [{"cause": "UNSCRAPED_CAUSE_FAILING", "targets": 2}]}
    fleet = LEADERLESS | {"collectors": [failing], "health": health, "measured_targets": 2}
    _, printed = cli(fleet, "collectors")
    assert "300 MiB fails scrapes, 2 unscraped" in printed
    assert "Loads are in samples per second" in printed
    assert "(steelyard targets --only unscraped)" in printed
    assert "No problems" not in printed
    assert "unscraped: failing" in cli(fleet, "targets", "--only=unscraped")[1]
    assert "No targets match" in cli(fleet, "targets", "--only=stale-size")[1]


@pytest.mark.parametrize(
    ("reports", "step"), [(None, "poll and take over"), ({}, "report a scrape")]
)
def test_a_drain_says_what_a_handoff_waits_for(reports, step):
    progress = pb.DrainCollectorResponse(collector={"leaving_targets": 3, "reports": reports})
    assert f"to {step}: 3" in allocator_views.drain_progress(progress)


def test_a_finished_drain_warns_of_samples_with_timestamps():
    progress = pb.DrainCollectorResponse(collector={"name": "c0", "safe_to_stop": True})
    line = allocator_views.drain_progress(progress)
    assert line.startswith("c0 is safe to stop.")
    assert "track_timestamps_staleness" in line
