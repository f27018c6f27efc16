"""AllocatorService over a socket, and the commands that call it."""

import json
import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from allocator.placement.model import CONFIRMED_CRASH_COUNT, Reason, WeightSource
from allocator.targets.target import WEIGHT_ANNOTATION
from lab import stack
from lab.processes import free_port, wait_until
from lab.servers import run
from lab.simulation import Simulation
from steelyard.connection import Endpoint
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub
from tests.support.allocators import served
from tests.support.credentials import key_pairs

HOSTILE = "[red]x\x1b[2J:smile:"
GROUPS = [
    {"targets": [f"small-{n}" for n in range(8)]},
    {
        "targets": ["heavy"],
        "labels": {WEIGHT_ANNOTATION: "8", "__meta_kubernetes_pod_name": "db-0"},
    },
    {"targets": ["mistaken"], "labels": {WEIGHT_ANNOTATION: "500", "note": HOSTILE}},
    {"targets": ["unwanted"], "labels": {"env": "test"}},
]


@pytest.fixture
def config(tmp_path):
    stack.write_yaml(tmp_path / "targets.yaml", GROUPS)
    config = stack.allocator_config({"app": []}, ["c0", "c1"], "1s")
    config["config"]["scrape_configs"][0] |= {
        "file_sd_configs": [{"files": ["targets.*.json", "targets.yaml"]}],
        "relabel_configs": [{"source_labels": ["env"], "regex": "test", "action": "drop"}],
    }
    return stack.write_yaml(tmp_path / "allocator.yaml", config)


@pytest.fixture
def daemon(config, tmp_path, start_allocator):
    return start_allocator(config, f"--state-dir={tmp_path / 'state'}", ready=False)


@pytest.fixture
def channel(daemon):
    with grpc.insecure_channel(daemon.grpc_address) as channel:
        grpc.channel_ready_future(channel).result(30)
        yield channel


@pytest.fixture
def stub(channel):
    return AllocatorServiceStub(channel)


@pytest.fixture
def cli(daemon):
    daemon.wait_ready()

    def cli(*arguments):
        result = daemon.cli(*arguments)
        return result.stdout if result.returncode == 0 else f"{result.returncode} {result.stderr}"

    return cli


def test_the_proto_names_every_reason_and_source():
    assert {f"PLACEMENT_REASON_{r.name}" for r in Reason} < set(pb.PlacementReason.keys())
    assert {f"WEIGHT_SOURCE_{s.name}" for s in WeightSource} < set(pb.WeightSource.keys())


def test_health_and_reflection(channel):
    service = "steelyard.v1.AllocatorService"
    statuses = health_pb2_grpc.HealthStub(channel).Watch(
        health_pb2.HealthCheckRequest(service=service), timeout=30
    )
    assert any(reply.status == reply.SERVING for reply in statuses)
    assert service in ProtoReflectionDescriptorDatabase(channel).get_services()


@pytest.mark.parametrize("heaviest_first", [False, True])
def test_paging_sees_each_target_once(stub, heaviest_first):
    request, seen = pb.ListTargetsRequest(page_size=3, heaviest_first=heaviest_first), []
    for _ in range(4):
        page = stub.ListTargets(request)
        seen += page.targets
        request.page_token = page.next_page_token
    assert (len({t.assignment.target_id for t in seen}), page.total_size, page.next_page_token) == (
        10,
        10,
        "",
    )
    order = [-t.weight if heaviest_first else t.assignment.target_id for t in seen]
    assert order == sorted(order)


def test_bad_requests_are_refused_with_the_cause(stub):
    bad_regex = pb.WeightOverride(match={"job": "("}, weight=1)
    for call, request, code, cause in [
        (stub.ListTargets, pb.ListTargetsRequest(page_token="x"), "INVALID_ARGUMENT", "page_token"),
        (stub.ListTargets, pb.ListTargetsRequest(condition=99), "INVALID_ARGUMENT", "condition 99"),
        (stub.ListTargets, pb.ListTargetsRequest(job="apps"), "NOT_FOUND", "did you mean 'app'?"),
        (stub.ExplainTarget, pb.ExplainTargetRequest(target="x" * 10**5), "NOT_FOUND", "no target"),
        (stub.UndrainCollector, pb.UndrainCollectorRequest(name="c9"), "NOT_FOUND", "'c9'"),
        (stub.SetWeightOverride, pb.SetWeightOverrideRequest(), "INVALID_ARGUMENT", "match"),
        (
            stub.SetWeightOverride,
            pb.SetWeightOverrideRequest(override=bad_regex),
            "INVALID_ARGUMENT",
            "invalid regex",
        ),
    ]:
        with pytest.raises(grpc.RpcError) as refusal:
            call(request)
        assert refusal.value.code().name == code
        assert cause in refusal.value.details()


def test_a_watcher_keeps_a_true_table_through_large_and_small_changes(stub, tmp_path):
    stream, table = stub.WatchAssignments(pb.WatchAssignmentsRequest(), timeout=60), {}

    def read_until(size):
        for message in stream:
            if message.reset:
                table.clear()
            for target_id in message.removed_target_ids:
                table.pop(target_id, None)
            table.update({a.target_id: a for a in message.assignments})
            if not message.more and len(table) == size:
                return message
        return None

    first = read_until(10)
    assert first.reset
    (tmp_path / "targets.more.json").write_text(
        json.dumps([{"targets": list(map(str, range(5000)))}])
    )
    read_until(5010)
    (tmp_path / "targets.more.json").write_text(json.dumps([{"targets": ["7"]}]))
    last = read_until(11)
    assert last.version > first.version
    assert not last.reset
    listed = stub.ListTargets(pb.ListTargetsRequest()).targets
    assert table == {target.assignment.target_id: target.assignment for target in listed}


def test_collectors_and_targets(cli):
    assert "invalid annotations: 1" in cli("collectors")
    fleet = json.loads(cli("collectors", "--json"))["collectors"]
    assert [(c["name"], c["load"]) for c in fleet] == [("c0", "9"), ("c1", "8")]

    assert cli("targets", "--limit=1").splitlines()[2].split() == [
        "app",
        "heavy",
        "8",
        "annotation",
        "c0",
    ]
    assert "invalid annotation '500'" in cli("targets", "--only=invalid-annotation")
    assert (
        len(json.loads(cli("targets", "--search=small-", "--collector=c0", "--json"))["targets"])
        <= 1
    )
    assert cli("targets", "--search=__address__").startswith("No targets.")


def test_explain(cli):
    assert "its pod's annotation says 8" in cli("explain", "db-0")
    dropped = cli("explain", "unwanted")
    assert "dropped by relabel_configs[0]" in dropped
    assert '"regex":"test"' in dropped
    mistaken = cli("explain", "mistaken")
    assert "'500' is not an integer from 1 to 100" in mistaken
    assert r"[red]x\x1b[2J:smile:" in mistaken
    assert cli("explain", "nothing").startswith("1 error: no target has")


def test_an_override_is_set_survives_a_restart_and_is_cleared(cli, daemon):
    assert "Targets matched: 2." in cli("weight", "instance=small-[01]", "--set=40")
    daemon.stop()
    daemon.start()
    daemon.wait_ready()
    assert cli("weight").splitlines()[2].split() == ["instance=small-[01]", "40", "RPC"]
    assert "the override for instance=small-[01] says 40" in cli("explain", "small-1")
    cli("weight", "instance=small-[01]", "--clear")
    assert cli("weight") == "No overrides.\n"


def test_a_dry_run_tells_what_the_real_one_does_and_changes_nothing(cli):
    def owners():
        listed = json.loads(cli("targets", "--json"))["targets"]
        return {each["assignment"]["instance"]: each["assignment"]["collector"] for each in listed}

    command, before = ("weight", "instance=mistaken", "--dedicated"), owners()
    forecast = json.loads(cli(*command, "--dry-run", "--json"))["forecast"]
    moves = {move["instance"]: move["toCollector"] for move in forecast["moves"]}
    said = cli(*command, "--dry-run")
    assert said.startswith("Dry run: nothing has changed. Targets matched: 1.")
    assert f"{len(moves)} of 10 targets would move" in said
    assert (cli("weight"), owners()) == ("No overrides.\n", before)
    assert f"{len(moves)} of 10 targets will move" in cli(*command)
    wait_until(lambda: owners() == before | moves != before, "the moves that were forecast")
    refused = cli("weight", "job=other", "--clear", "--dry-run")
    assert refused.startswith("1 error: no override has exactly these patterns")


def test_a_drain_reports_progress_and_ends_if_it_is_undone(stub, cli, daemon):
    progress = stub.DrainCollector(pb.DrainCollectorRequest(name="c0"), timeout=60)
    first = next(progress).collector
    assert (first.draining, first.targets, first.leaving_targets, first.safe_to_stop) == (
        True,
        0,
        2,
        False,
    )
    assert "no other collector is in service" in cli("drain", "c1")
    assert "moving from c0" in cli("targets", "--only=moving")

    assert cli("undrain", "c0") == "c0 may take targets again\n"
    with pytest.raises(grpc.RpcError) as ending:
        list(progress)
    assert ending.value.code() == grpc.StatusCode.ABORTED


def test_sigterm_ends_it_cleanly_with_a_stream_open(stub, daemon):
    stream = stub.WatchAssignments(pb.WatchAssignmentsRequest())
    next(stream)
    assert daemon.stop() == 0
    assert "Traceback" not in daemon.output()


def test_an_absent_daemon_is_one_line_and_a_failure():
    result = run("steelyard", "collectors", f"--allocator=127.0.0.1:{free_port()}")
    assert result.returncode == 1
    assert result.stderr.startswith("error: no answer from the allocator")
    assert result.stderr.count("\n") == 1


def test_mutual_tls_and_a_token_are_each_required(config, tmp_path, start_allocator):
    files = dict(zip(("ca", "server", "client"), key_pairs(tmp_path), strict=True))
    _, _, files["stranger"] = key_pairs(tmp_path / "stranger")
    for name, content in ("token", b"hunter2\r\n"), ("wrong", b"guess"):
        files[name] = tmp_path / name
        files[name].write_bytes(content)
    flags = {"ca": "ca", "cert": "server", "key": "server", "token": "token"}
    daemon = start_allocator(config, *(f"--grpc-{f}-file={files[n]}" for f, n in flags.items()))

    def status(certificate, token):
        pem = files.get(certificate)
        endpoint = Endpoint(daemon.grpc_address, files["ca"], pem, pem, files.get(token))
        with endpoint.channel() as channel:
            call = AllocatorServiceStub(channel).ListCollectors
            return call.future(pb.ListCollectorsRequest(), metadata=endpoint.metadata()).code().name

    assert status("client", "token") == "OK"
    assert status("client", None) == status("client", "wrong") == "UNAUTHENTICATED"
    assert status(None, "token") == status("stranger", "token") == "UNAVAILABLE"
    assert "hunter2" not in daemon.output()


def test_the_command_clears_a_stored_suspect(start_allocator, tmp_path):
    simulation = Simulation(["c0"], state_dir=tmp_path / "state", metricsd={})
    simulation.discover(["ksm", "t0"])
    simulation.table.set_crash_count(simulation.assignment("ksm"), CONFIRMED_CRASH_COUNT)
    simulation.table.assign(simulation.assignment("ksm"), None, Reason.AWAITING_TRIAL, time.time())
    simulation.commit()
    simulation.close()
    config = {
        "allocation_strategy": "least-weighted",
        "steelyard": {"collectors": [{"name": "c0"}]},
    }
    job = {"job_name": "app", "static_configs": [{"targets": ["ksm", "t0"]}]}
    config["config"] = {"global": {"scrape_interval": "15s"}, "scrape_configs": [job]}
    allocator = start_allocator(config, f"--state-dir={tmp_path / 'state'}")

    assert served(allocator) == {"c0": {"t0"}}
    assert "no suspect has" in allocator.cli("clear-suspects", "t0").stderr
    assert "cleared 1 suspect" in allocator.cli("clear-suspects", "ksm").stdout
    assert served(allocator) == {"c0": {"ksm", "t0"}}
