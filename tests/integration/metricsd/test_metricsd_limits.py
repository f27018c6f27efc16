"""Each limit on metricsd's calls and queries from both sides, under caps on memory and time."""

import gzip
import threading

import grpc
import pytest

from lab import loopback
from lab.processes import wait_until
from metricsd import limits
from steelyard.daemon.serving import MAX_REQUEST_BYTES
from steelyard.v1 import metricsd_pb2 as pb
from tests.metricsd.builders import datasource, pipeline, step
from tests.support.caps import cap, require_caps


def vector(series, size=0):
    reply = b'{"status":"success","data":{"resultType":"vector","result":[%s]}}' % b",".join(series)
    return reply.ljust(size)


def series(instance="a", value=1):
    return f'{{"metric":{{"instance":"{instance}"}},"value":[0,"{value}"]}}'.encode()


@pytest.fixture(scope="module")
def server():
    """Stands in for Prometheus, which would need minutes to ingest this many series."""

    class Handler(loopback.Handler):
        def do_POST(self):
            self.read_body()
            server.asked.append(self.path)
            server.may_answer.wait()
            self.send_response(200)
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(server.reply)

    with loopback.ThreadingServer(Handler) as server:
        server.asked, server.may_answer = [], threading.Event()
        server.may_answer.set()
        yield server


@pytest.fixture(scope="module")
def metricsd(server, module_servers):
    require_caps()
    daemon = module_servers.start_metricsd([pipeline()], server.url)
    cap(daemon.child.pid)
    return daemon


@pytest.fixture
def query(metricsd, server):
    def query(reply, **params):
        """The status after a new datasource has been given this reply."""
        server.reply, name = gzip.compress(reply, 1), f"d{len(server.asked)}"
        steps = [step(name, **params)] if params else []
        metricsd.reload(datasource(name, interval="1h", timeout="1m"), pipeline(weighers=steps))

        def outcome():
            status = metricsd.status()
            is_tried = status.datasources[0].state != pb.DATASOURCE_STATE_PENDING
            weighers = [each.id for each in status.pipelines[0].weighers]
            return is_tried and weighers == [name] * len(steps) and status

        return wait_until(outcome, "the query")

    yield query
    metricsd.reload(pipeline())


@pytest.mark.parametrize(
    ("limit", "fields"),
    [
        (limits.HOSTS_PER_CALL, lambda n: {"hosts": map(str, range(n))}),
        (limits.NAME_LENGTH, lambda n: {"hosts": ["é" * n]}),
        (limits.RESERVE_ID_LENGTH, lambda n: {"hosts": "a", "reserve_id": "é" * n}),
    ],
    ids=["hosts", "name", "reserve_id"],
)
def test_a_call(metricsd, limit, fields):
    assert metricsd.rank(**fields(limit)).hosts
    with pytest.raises(grpc.RpcError, match=f"(?s)INVALID_ARGUMENT.*over the limit of {limit:,}"):
        metricsd.rank(**fields(limit + 1))


def test_the_size_of_an_http_request(metricsd):
    body = b'{"NodeNames": ["a"]}'.ljust(MAX_REQUEST_BYTES)
    assert metricsd.post("/extender/p/filter", body).json()["NodeNames"] == ["a"]
    assert metricsd.post("/extender/p/filter", body + b" ").status_code == 413


def test_the_size_of_a_grpc_request(metricsd):
    start = pb.RankRequest(pipeline="p", hosts=["a"]).SerializeToString()
    again = b"\x20\x00"  # the field explain=false, which can be repeated as padding
    body = start + again * ((MAX_REQUEST_BYTES - len(start)) // len(again))
    with metricsd.endpoint.channel() as channel:
        rank = channel.unary_unary("/steelyard.v1.MetricsService/Rank")
        assert pb.RankResponse.FromString(rank(body, timeout=30)).hosts == ["a"]
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            rank(body + again, timeout=30)


@pytest.mark.parametrize(
    ("form", "item"), [(b'{"NodeNames":[%s""]}', b'"",'), (b'{"Nodes":{"items":[%s0]}}', b"0,")]
)
def test_a_request_full_of_tiny_items_is_refused(metricsd, form, item):
    body = form % (item * (MAX_REQUEST_BYTES // len(item) - 20))
    assert metricsd.post("/extender/p/filter", body).status_code == 400


def test_series_in_a_result(query):
    most = [series()] * limits.SERIES_PER_QUERY
    assert query(vector(most)).datasources[0].series == limits.SERIES_PER_QUERY
    assert "over the limit of 500,000" in query(vector([*most, series()])).datasources[0].error
    tiny = b"{}," * 20_000_000 + b"{}"
    assert "over the limit of 500,000" in query(vector([tiny])).datasources[0].error


def test_the_size_of_a_reply_counts_what_it_unpacks_to(query):
    within, beyond = (query(vector([series()], limits.REPLY_BYTES + n)) for n in (0, 1))
    assert within.datasources[0].series == 1
    assert "over the limit of 128 MiB" in beyond.datasources[0].error


def test_the_size_of_a_value(query):
    status = query(vector([series("a", "9.9e199"), series("b", "1e200")]), weight=1e15, scale="raw")
    [weigher] = status.pipelines[0].weighers
    assert (weigher.subjects, weigher.non_finite) == (1, 1)


def test_a_pathological_regex_on_the_longest_label(query):
    labels = [series("a" * n) for n in (limits.NAME_LENGTH, limits.NAME_LENGTH + 1, 10**6)]
    transform = "{{ reReplaceAll `(a+)+b|a` `x` .instance }}"
    [weigher] = query(vector(labels), mapping={"transform": transform}).pipelines[0].weighers
    assert (weigher.subjects, weigher.unmapped) == (1, 2)


def test_queries_past_the_limit_wait_their_turn(metricsd, server):
    def failures():
        return [each.name for each in metricsd.status().datasources if each.error]

    server.reply, server.asked = gzip.compress(vector([series()])), []
    patient = [datasource(f"p{n}", timeout="1m") for n in range(limits.QUERIES_PER_SERVER)]
    server.may_answer.clear()
    try:
        metricsd.reload(*patient, datasource("late", timeout="1s"))
        assert wait_until(failures, "the last query to time out") == ["late"]
        wait_until(lambda: len(server.asked) >= len(patient), "the others to be sent")
        assert len(server.asked) == len(patient)
    finally:
        server.may_answer.set()
    wait_until(lambda: not failures(), "its turn")
