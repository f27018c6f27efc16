"""metricsd on real VictoriaMetrics: what is the same, and each difference that the manual lists."""

import time

import pytest

from lab import loopback
from lab.processes import free_port, wait_until
from lab.servers import HttpServer
from tests.metricsd.builders import constant, datasource, pipeline, step
from tests.support.tools import require

LATENCY_OFFSET = 30
QUERIES = {
    "busy": "rate(busy_total[2m])",
    "hot": "rate(busy_total[2m]) > 2",
    "odd": constant(a="NaN", b="+Inf", c="-Inf", d=1),
    "clock": "busy_total",
    "scalar": "1",
    "string": '"text"',
    "matrix": "busy_total[1m]",
    "doubtful": "quantile(2, vector(1))",
    "long": f'x{{a="{"a" * 16_384}"}}',
}
DIALECT = {"dialect": "range_median(busy_total)", "refused": f'no_such(x{{a="{"a" * 1000}"}})'}


class VictoriaMetrics(HttpServer):
    probe = "/health"

    def __init__(self, folder):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        flags = f"-httpListenAddr={address}", f"-storageDataPath={folder / 'data'}"
        super().__init__("victoria-metrics", *flags, log=folder / "log")

    def store(self, lines):
        with loopback.session() as session:
            url = f"{self.url}/api/v1/import/prometheus"
            session.post(url, data="\n".join(lines).encode(), timeout=30).raise_for_status()

    def series(self, query):
        self.get("/internal/force_flush")
        return self.get("/api/v1/query", query=query, nocache="1").json()["data"]["result"]


@pytest.fixture(scope="module")
def metricsd(module_servers):
    require("victoria-metrics", "run scripts/get-victoria-metrics")
    now = int(time.time())
    rates = {"a": 1, "Zürich": 2, "c": 3}
    server = module_servers.start(VictoriaMetrics(module_servers.folder))
    # Host a's counter is the time, and runs on into the future.
    server.store(
        f'busy_total{{instance="{host}"}} {rate * second} {second * 1000}'
        for second in range(now - 300, now + 300)
        for host, rate in rates.items()
    )
    wait_until(lambda: len(server.series("busy_total")) == len(rates), "the samples")
    config = [
        *(datasource(name, query) for name, query in QUERIES.items()),
        *(datasource(name, query, checkQuery=False) for name, query in DIALECT.items()),
        datasource("path", url=f"{server.url}/api/v1"),
        pipeline(filters=[step("hot")], weighers=[step("busy", scale="raw")]),
        pipeline("odd", weighers=[step("odd"), step("scalar")]),
        pipeline("clock", weighers=[step("clock", scale="raw")]),
    ]
    return module_servers.start_metricsd(config, server.url)


@pytest.fixture(scope="module")
def sources(metricsd):
    return {each.name: each for each in metricsd.status().datasources}


def test_stored_series_are_filtered_and_ranked(metricsd):
    reply = metricsd.rank(["a", "Zürich", "c"])
    assert (reply.hosts, reply.scores) == (["Zürich", "a"], pytest.approx([2, 1]))
    assert [each.host for each in reply.rejected] == ["c"]


def test_it_hides_the_newest_samples(metricsd):
    assert metricsd.rank("a", "clock").scores[0] <= time.time() - LATENCY_OFFSET


def test_nan_is_left_out_and_a_scalar_is_an_unmapped_series(metricsd):
    odd, scalar = metricsd.status().pipelines[1].weighers
    assert (odd.subjects, odd.non_finite) == (1, 2)
    assert (scalar.stale, scalar.unmapped) == (False, 1)


@pytest.mark.parametrize(("name", "series"), [("string", 0), ("doubtful", 1), ("dialect", 3)])
def test_it_answers_without_a_word_where_prometheus_objects(sources, name, series):
    assert (sources[name].series, sources[name].error, sources[name].warnings) == (series, "", [])


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("matrix", "gives a matrix"),
        ("long", "-search.maxQueryLen=16384"),
        ("refused", 'unknown func "no_such"'),
        ("path", "base URL, without /api/v1"),
    ],
)
def test_a_failed_query_says_why(sources, name, error):
    assert error in sources[name].error
