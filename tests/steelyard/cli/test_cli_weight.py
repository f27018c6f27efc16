"""`steelyard weight`, with an allocator that has no dry run, as the first release has none."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1 import allocator_pb2_grpc
from tests.support.commands import invoke


class OldAllocator(allocator_pb2_grpc.AllocatorServiceServicer):
    def __init__(self):
        self.changes, self.measured = [], 0

    def SetWeightOverride(self, request, _context):
        self.changes.append(request)
        return pb.SetWeightOverrideResponse(matched_targets=2, measured_targets=self.measured)


@pytest.fixture
def old(monkeypatch):
    monkeypatch.setattr("steelyard.connection.Endpoint.is_ready", lambda *_: True)
    server, allocator = grpc.server(ThreadPoolExecutor(1)), OldAllocator()
    allocator_pb2_grpc.add_AllocatorServiceServicer_to_server(allocator, server)
    monkeypatch.setenv(
        "STEELYARD_ALLOCATOR", f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    )
    server.start()
    yield allocator
    server.stop(0)


def test_a_dry_run_is_refused_and_changes_nothing(old):
    result = invoke("weight", "job=app", "--dedicated", "--dry-run")
    assert (result.exit_code, old.changes) == (1, [])
    assert "is too old for this" in result.stderr


def test_an_override_is_still_set(old):
    result = invoke("weight", "job=app", "--dedicated")
    assert (result.exit_code, len(old.changes)) == (0, 1)
    assert result.stdout == "Override set. Targets matched: 2.\n"
    assert "could not tell what will move" in result.stderr


def words(text):
    return " ".join(text.replace("│", " ").split())


@pytest.mark.parametrize(("measured", "which"), [(1, "1 of them"), (2, "any of them")])
def test_a_weight_is_said_to_have_no_effect_on_measured_targets(old, measured, which):
    old.measured = measured
    assert f"has no effect on {which}:" in words(invoke("weight", "job=app", "--set=5").stdout)
    assert "no effect" not in invoke("weight", "job=app", "--dedicated").stdout
    assert "no effect on a measured target" in words(invoke("weight", "--help").stdout)


@pytest.mark.parametrize(
    ("given", "hint"),
    [
        ("127.0.0.1:9100", "give instance=127.0.0.1:9100."),
        ("http://h:1/probe?module=a", "give instance=h:1."),
        ("[::1]:9100", r"give 'instance=\[::1\]:9100'."),
        ("web", "give instance=web; for a job, job=web."),
    ],
)
def test_a_target_with_no_label_gets_a_suggestion(old, given, hint):
    result = invoke("weight", given, "--set=5")
    assert (result.exit_code, old.changes) == (2, [])
    assert hint in words(result.stderr)
