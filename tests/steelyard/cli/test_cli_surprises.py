"""The command line, given replies that it does not expect."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from steelyard import terminal
from steelyard.cli import allocator_views, history_views, metricsd_views
from steelyard.v1 import allocator_pb2, metricsd_pb2, metricsd_pb2_grpc
from tests.support.commands import invoke


@pytest.mark.parametrize(
    ("view", "reply"),
    [
        (
            allocator_views.targets,
            allocator_pb2.ListTargetsResponse(targets=[{"weight_source": 99}]),
        ),
        (history_views.history, allocator_pb2.ListMovesResponse(moves=[{"reason": 99}])),
        (metricsd_views.status, metricsd_pb2.GetStatusResponse(datasources=[{"state": 99}])),
    ],
    ids=["targets", "moves", "status"],
)
def test_a_new_enum_value_is_shown_by_its_number(view, reply, capsys):
    terminal.console().print(view(reply))
    assert "unknown (99)" in capsys.readouterr().out


def test_watch_says_why_it_tries_again_and_why_it_gives_up(monkeypatch):
    class Later(metricsd_pb2_grpc.MetricsServiceServicer):
        is_up = False

        def WatchDecisions(self, _request, context):
            if not self.is_up:
                self.is_up = True
                context.abort(grpc.StatusCode.UNAVAILABLE, "it is restarting")
            yield metricsd_pb2.WatchDecisionsResponse(
                snapshot={"rules": {"filters": [{"exclude": 99}]}, "subjects": {"filters": [{}]}}
            )

    monkeypatch.setattr("steelyard.cli.session._REOPEN_SECONDS", 0)
    monkeypatch.setattr("steelyard.connection.Endpoint.is_ready", lambda *_: True)
    server = grpc.server(ThreadPoolExecutor(1))
    metricsd_pb2_grpc.add_MetricsServiceServicer_to_server(Later(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        result = invoke("watch", "p", f"--metricsd={address}")
    finally:
        server.stop(0)
    assert result.exit_code == 1
    assert result.stderr.splitlines() == [
        f"warning: no answer from metricsd at {address}: it is restarting; trying again",
        "error: a filter has an exclude rule that this client does not know",
    ]
