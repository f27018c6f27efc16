"""The calls that show what loads are made of, what discovery found, and what moved."""

import grpc
import pytest

from allocator.targets.target import WEIGHT_ANNOTATION
from lab import stack
from lab.processes import wait_until
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub

RULES = [{"source_labels": ["env"], "regex": "test", "action": "drop"}]
JOBS = {
    "app": [
        {"targets": [f"app-{n}" for n in range(8)]},
        {"targets": ["app-0"], "labels": {"__meta_kubernetes_pod_name": "twin-pod"}},
        {"targets": [f"unwanted-{n}" for n in range(5)], "labels": {"env": "test"}},
    ],
    "db": [
        {"targets": ["giant"], "labels": {WEIGHT_ANNOTATION: "50"}},
        {"targets": ["replica"], "labels": {WEIGHT_ANNOTATION: "2"}},
        {"targets": ["unwanted-db"], "labels": {"env": "test"}},
    ],
}


@pytest.fixture(scope="module")
def daemon(module_servers):
    config = stack.allocator_config({}, ["c0", "c1", "c2"], "1s")
    config["steelyard"]["lost_after"] = "2s"
    config["config"]["scrape_configs"] = [
        *({"job_name": j, "static_configs": g, "relabel_configs": RULES} for j, g in JOBS.items()),
        {"job_name": "unreadable", "file_sd_configs": [{"files": ["broken.json"]}]},
    ]
    folder = module_servers.folder
    (folder / "broken.json").write_text("[")
    return module_servers.start_allocator(config)


@pytest.fixture
def stub(daemon):
    with grpc.insecure_channel(daemon.grpc_address) as channel:
        yield AllocatorServiceStub(channel)


def test_the_fair_share_leaves_out_a_giant(stub):
    assert not stub.ListCollectors(pb.ListCollectorsRequest()).collectors[0].HasField("breakdown")
    fleet = stub.ListCollectors(pb.ListCollectorsRequest(include_breakdown=True)).collectors
    parts = [collector.breakdown for collector in fleet]
    assert [(p.fair_share, p.holds_giant) for p in parts] == [(5, True), (5, False), (5, False)]
    assert [(j.job, j.load, j.targets) for j in parts[1].heaviest_jobs] == [
        ("app", 3, 3),
        ("db", 2, 1),
    ]
    assert sum(p.load_by_count for p in parts) == 60
    assert max(p.load_by_count for p in parts) > 50


def test_a_jobs_counts_add_up(stub):
    app, _, unreadable = stub.ListJobs(pb.ListJobsRequest()).jobs
    counts = app.discovered_targets, app.dropped_targets, app.duplicate_targets, app.kept_targets
    assert (counts, app.load, app.known, list(app.rules)) == ((14, 5, 1, 8), 8, True, [])
    assert not unreadable.known
    assert "broken.json" in unreadable.problems[0]
    [db] = stub.ListJobs(pb.ListJobsRequest(job="db")).jobs
    assert (db.load, '"regex":"test"' in db.rules[0]) == (52, True)


@pytest.mark.parametrize("size", [1, 2, 5, 6])
def test_paging_sees_each_dropped_target_once(stub, size):
    request, seen = pb.ListDroppedTargetsRequest(search="wanted", page_size=size), []
    while not seen or request.page_token:
        page = stub.ListDroppedTargets(request)
        assert len(page.targets) <= size
        seen += [target.discovered_labels["__address__"] for target in page.targets]
        request.page_token = page.next_page_token
    assert seen == [*(f"unwanted-{n}" for n in range(5)), "unwanted-db"]


def test_a_search_reads_values_and_names_of_targets_but_not_names_of_labels(stub):
    def kept(text):
        return [t.assignment for t in stub.ListTargets(pb.ListTargetsRequest(search=text)).targets]

    [twin] = kept("twin")
    assert kept(twin.target_id) == [twin]
    assert kept("kubernetes") == []
    assert not stub.ListDroppedTargets(pb.ListDroppedTargetsRequest(search="env")).targets
    with pytest.raises(grpc.RpcError, match="page_token"):
        stub.ListDroppedTargets(pb.ListDroppedTargetsRequest(page_token="x"))


def test_a_drain_shows_as_moves_in_handoff(stub):
    assert not stub.ListMoves(pb.ListMovesRequest()).moves
    drained = next(stub.DrainCollector(pb.DrainCollectorRequest(name="c2"))).collector
    reply = stub.ListMoves(pb.ListMovesRequest())
    assert len(reply.moves) == reply.total_moves == drained.leaving_targets == 5
    assert {(m.from_collector, m.to_collector, m.reason, m.in_handoff) for m in reply.moves} == {
        ("c2", "c1", pb.PLACEMENT_REASON_DRAINED, True)
    }


def test_a_collector_is_silent_even_if_no_other_polls(stub, daemon):
    """Last in the file: once c0 has polled, the others may be lost and their targets moved."""

    def states():
        return [(c.silent, c.lost) for c in stub.ListCollectors(request).collectors]

    request = pb.ListCollectorsRequest()
    wait_until(lambda: states() == [(True, False)] * 3, "silence")

    def state_after_a_poll():
        daemon.get("/jobs/app/targets", collector_id="c0")
        return states()[0]

    wait_until(lambda: state_after_a_poll() == (False, False), "c0 to be heard")
