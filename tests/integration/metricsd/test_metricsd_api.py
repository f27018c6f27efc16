"""Calls to a running metricsd, over gRPC and HTTP."""

import asyncio
import math

import grpc
import pytest

from lab.processes import wait_until
from metricsd import limits
from steelyard.daemon.serving import MAX_REQUEST_BYTES
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1.metricsd_pb2_grpc import MetricsServiceStub
from tests.metricsd.builders import constant, datasource, pipeline, resource, step

TEN = {f"h{n}": 0.8 + n / 1000 for n in range(10)}


def penalised(name, source, window="1h"):
    penalty = {"amount": 0.05, "window": window}
    return pipeline(name, weighers=[step(source, scale="raw")], placementPenalty=penalty)


RESOURCES = [
    datasource("idle", constant(a=0.90, b=0.78, c=0.5, hot=1)),
    datasource("hot", f"({constant(hot=9, warm=9)}) > 5"),
    datasource("ten", constant(**TEN)),
    datasource("odd", constant(a="NaN", b="+Inf", c="-Inf", d=1)),
    datasource("empty", "no_such_metric"),
    datasource("scalar", "1"),
    datasource("matrix", "vector(1)[1m:]"),
    datasource("string", '"text"'),
    datasource("refused", "no_such_function(up)", checkQuery=False),
    datasource("warns", "quantile(2, vector(1))"),
    pipeline("nova-external-scheduler", filters=[step("hot")], weighers=[step("idle")]),
    datasource("uname", f'label_replace({constant(a=1)}, "nodename", "node-a", "", "")'),
    resource("Knowledge", "names", datasource="uname", **{"from": "instance", "to": "nodename"}),
    pipeline("learnt", weighers=[step("idle", scale="raw", mapping={"knowledgeRef": "names"})]),
    pipeline("hard", filters=[step("hot")]),
    pipeline("soft", filters=[step("hot", soft=True)]),
    pipeline("gaps", weighers=[step("odd"), step("empty")]),
    pipeline("compound", weighers=[step("idle", mapping={"labels": ["job", "instance"]})]),
    resource("Pipeline", "only", schedulingDomain="cinder", weighers=[step("idle", weight=-1)]),
    *(penalised(name, "idle") for name in ("herd", "retry")),
    penalised("brief", "idle", window="200ms"),
    penalised("spread", "ten"),
]


@pytest.fixture(scope="module")
def metricsd(module_servers):
    return module_servers.start_metricsd(RESOURCES, module_servers.start_prometheus({}).url)


def named(statuses, name):
    return next(status for status in statuses if status.name == name)


def cortex(*hosts, **body):
    return {"hosts": [{"host": h} for h in hosts], "weights": dict.fromkeys(hosts, 1.0), **body}


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("scalar", "gives a scalar, but must give an instant vector"),
        ("matrix", "gives a matrix"),
        ("string", "gives a string"),
        ("refused", 'unknown function with name "no_such_function"'),
    ],
)
def test_a_query_that_gives_no_vector_says_why(metricsd, name, error):
    assert error in named(metricsd.status().datasources, name).error
    assert metricsd.metric("steelyard_datasource_stale", datasource=name) == 1


def test_a_table_can_come_from_a_query(metricsd):
    reply = metricsd.rank(["node-a", "a"], "learnt")
    assert (reply.scores[0], reply.unknown_hosts) == (0.9, ["a"])
    assert metricsd.metric("steelyard_knowledge_entries", knowledge="names") == 1


async def test_streams_past_the_limit_are_refused_and_closed_ones_are_freed(metricsd):
    request = pb.WatchDecisionsRequest(pipeline="soft")
    async with metricsd.endpoint.async_channel() as channel:
        stub = MetricsServiceStub(channel)
        calls = [stub.WatchDecisions(request) for _ in range(limits.STREAMS + 1)]
        firsts = await asyncio.gather(*(call.read() for call in calls), return_exceptions=True)
    refusals = [first.code() for first in firsts if isinstance(first, grpc.RpcError)]
    assert refusals == [grpc.StatusCode.RESOURCE_EXHAUSTED]
    wait_until(lambda: metricsd.metric("steelyard_pipeline_watchers") == 0, "streams to close")


def test_the_servers_warnings_show(metricsd):
    [warning] = named(metricsd.status().datasources, "warns").warnings
    assert "quantile value should be between 0 and 1" in warning


def test_values_that_are_not_numbers_are_missing_and_an_empty_vector_covers_no_host(metricsd):
    odd, empty = named(metricsd.status().pipelines, "gaps").weighers
    assert (odd.subjects, odd.non_finite, empty.subjects, empty.stale) == (1, 3, 0, False)
    assert metricsd.metric("steelyard_step_subjects", step="empty") == 0
    assert metricsd.rank("cd", "gaps").unknown_hosts == ["c"]
    assert metricsd.metric("steelyard_pipeline_unknown_candidates_total", pipeline="gaps") == 1


def test_with_every_host_over_the_limit_only_a_soft_filter_keeps_them(metricsd):
    soft, hard = (metricsd.rank(["hot", "warm"], name) for name in ("soft", "hard"))
    assert (soft.hosts, soft.skipped_filters) == (["hot", "warm"], ["hot"])
    assert (hard.hosts, [each.host for each in hard.rejected]) == ([], ["hot", "warm"])
    reply = metricsd.post("/scheduler/nova/external?pipeline=hard", cortex("hot", "warm"))
    assert reply.text == '{"hosts":[]}'
    assert metricsd.rank([], "hard").hosts == []
    assert metricsd.metric("steelyard_pipeline_all_rejected_total", pipeline="hard") == 2


def test_calls_are_timed_by_method_and_by_route(metricsd):
    def counts():
        grpc_calls = metricsd.metric("steelyard_grpc_request_duration_seconds_count", method="Rank")
        labels = {"route": "/extender/{pipeline}/filter", "code": "404"}
        http_calls = metricsd.metric("steelyard_http_request_duration_seconds_count", **labels)
        return grpc_calls or 0, http_calls or 0

    grpc_before, http_before = counts()
    metricsd.rank("a", "soft")
    metricsd.post("/extender/typo/filter", {"NodeNames": []})
    assert counts() == (grpc_before + 1, http_before + 1)


def test_each_reservation_costs_the_winner(metricsd):
    winners = [metricsd.rank("ab", "herd", reserve_id=f"vm-{n}").reserved_host for n in range(4)]
    assert winners == list("aaab")
    penalties = [each.penalty for each in metricsd.rank("ab", "herd", explain=True).explanations]
    assert penalties == pytest.approx([0.15, 0.05])


def test_a_retry_reserves_once_and_http_never_does(metricsd):
    for _ in range(5):
        assert metricsd.rank("ab", "retry", reserve_id="vm").hosts[0] == "a"
        assert metricsd.post("/scheduler/nova/external?pipeline=retry", cortex("a", "b")).ok
    with pytest.raises(grpc.RpcError):
        metricsd.rank("ab", "retry", reserve_id="vm", weights=[1])
    assert named(metricsd.status().pipelines, "retry").reservations == 1


def test_a_reservation_ends_with_its_window(metricsd):
    assert metricsd.rank("a", "brief", reserve_id="vm").reserved_host == "a"
    wait_until(lambda: metricsd.rank("a", "brief").scores == [0.9], "the full score")


def test_a_burst_spreads_over_near_equal_hosts(metricsd):
    winners = {metricsd.rank(TEN, "spread", reserve_id=f"vm-{n}").hosts[0] for n in range(20)}
    assert winners == set(TEN)


@pytest.mark.parametrize(
    ("fields", "code", "message"),
    [
        ({"pipeline": "typo"}, "NOT_FOUND", "the pipelines are: brief, compound"),
        ({"pipeline": ""}, "INVALID_ARGUMENT", "no pipeline is named ''"),
        ({"pipeline": "compound"}, "INVALID_ARGUMENT", "compound keys (job, instance)"),
        ({"hosts": ["a" * 4097]}, "INVALID_ARGUMENT", "name is over the limit"),
        ({"weights": [1]}, "INVALID_ARGUMENT", "1 weights for 2 hosts"),
        ({"weights": [1, math.nan]}, "INVALID_ARGUMENT", "finite"),
        ({"reserve_id": "x" * 257}, "INVALID_ARGUMENT", "reserve_id is over the limit"),
        ({"hosts": "a" * (limits.HOSTS_PER_CALL + 1)}, "INVALID_ARGUMENT", "limit of 50,000"),
        ({"hosts": ["a" * MAX_REQUEST_BYTES]}, "RESOURCE_EXHAUSTED", "larger than max"),
    ],
)
def test_a_bad_call_names_its_fault(metricsd, fields, code, message):
    with pytest.raises(grpc.RpcError) as caught:
        metricsd.rank(**{"hosts": "ab", "pipeline": "soft", **fields})
    assert caught.value.code().name == code
    assert message in caught.value.details()


@pytest.mark.parametrize("method", ["Rank", "WatchDecisions"])
def test_bytes_that_are_no_request_are_the_callers_fault(metricsd, method):
    with metricsd.endpoint.channel() as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary(f"/steelyard.v1.MetricsService/{method}")(b"\xff", timeout=30)
    assert caught.value.code().name == "INVALID_ARGUMENT"
    assert f"{method}Request" in caught.value.details()


@pytest.mark.parametrize(
    ("path", "extra", "expected"),
    [
        ("nova/external", {"spec": {"nova_object.data": {}}, "context": {}}, ["a", "b"]),
        ("nova/external", {"weights": {"b": 9, "hot": 0, "a": 0}}, ["b", "a"]),
        ("nova/external", {"pipeline": "hard"}, ["b", "a"]),
        ("nova/external?pipeline=only", {"pipeline": "hard"}, ["b", "a", "hot"]),
        ("cinder/external", {}, ["b", "a", "hot"]),
        ("nova/external", {"rebuild": True}, ["b", "hot", "a"]),
    ],
)
def test_cortex_protocol(metricsd, path, extra, expected):
    reply = metricsd.post(f"/scheduler/{path}", cortex("b", "hot", "a", **extra))
    assert reply.json() == {"hosts": expected}


def test_the_extender_answers_in_the_form_that_it_was_asked(metricsd):
    path = "/extender/nova-external-scheduler/filter"
    by_name = metricsd.post(path, {"Pod": {}, "Nodes": None, "NodeNames": ["hot", "a"]}).json()
    assert by_name["NodeNames"] == ["a"]
    assert by_name["FailedAndUnresolvableNodes"] == {
        "hot": "hot: the query returned it, with value 9"
    }
    nodes = [{"metadata": {"name": name}, "status": {"x": 1}} for name in ("hot", "a")]
    whole = metricsd.post(path, {"Pod": {}, "Nodes": {"items": nodes}, "NodeNames": None}).json()
    assert whole["Nodes"] == {"items": nodes[1:]}


def test_the_extender_scores_from_0_to_10(metricsd):
    path = "/extender/nova-external-scheduler/prioritize"
    reply = metricsd.post(path, {"NodeNames": ["c", "a", "b", "hot"]}).json()
    assert {each["Host"]: each["Score"] for each in reply} == {"a": 10, "b": 7, "c": 0, "hot": 0}


BAD_REQUESTS = {
    "JSON is malformed": ("/scheduler/nova/external", b"hosts", 400),
    "missing required field `hosts`": ("/scheduler/nova/external", {}, 400),
    "$.hosts[0]": ("/scheduler/nova/external", {"hosts": ["a"]}, 400),
    "'b' must be in both": ("/scheduler/nova/external", cortex("a", "b", weights={"a": 1}), 400),
    "domain 'manila' has 0 pipelines": ("/scheduler/manila/external", cortex("a"), 404),
    "the pipelines are: brief": ("/extender/typo/filter", {"NodeNames": []}, 404),
    "either Nodes or NodeNames": ("/extender/soft/filter", {"Pod": {}}, 400),
    "`metadata`": ("/extender/soft/filter", {"Nodes": {"items": [{}]}}, 400),
    "recursion": ("/extender/soft/filter", b'{"Other":' + b"[" * 100_000, 400),
    "Maximum request body size": ("/extender/soft/filter", b" " * (MAX_REQUEST_BYTES + 1), 413),
}


@pytest.mark.parametrize("message", BAD_REQUESTS)
def test_a_bad_http_request_names_its_fault(metricsd, message):
    path, body, code = BAD_REQUESTS[message]
    reply = metricsd.post(path, body)
    assert reply.status_code == code
    assert message in reply.text
