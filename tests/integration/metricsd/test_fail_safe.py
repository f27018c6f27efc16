"""Results that look like "all is well" and are not, on a real Prometheus."""

import pytest

from lab.exporters import Exporter
from lab.processes import free_port, wait_until
from lab.servers import run
from tests.metricsd.builders import datasource, pipeline, step, write
from tests.metricsd.history import prometheus_with
from tests.support.stores import stand_in, vector

# Each query, and those of its selectors that match nothing.
UNMATCHED = {
    "max by (instance) (temp_c) > 1e9": [],
    "max by (instance) (tmep_c) > 85": ["tmep_c"],
    'rate(temp_c{chip="cpu"}[5m]) > 1e9': [],
    'rate(temp_c{chip="gpu"}[5m]) > 1': ['temp_c{chip="gpu"}[5m]'],
    "temp_c > 1 or fan_rpm == 0 or fan_rpm > 9": ["fan_rpm"],
    r'temp_c{chip=~`c\w+`, instance!~"b|", path="C:\\a \"é\""} > 1e9': [],
    r'temp_c{chip=~"g\\w+"} > 1': [r'temp_c{chip=~"g\\w+"}'],
    'max_over_time(({__name__="nope"} > 1)[5m:1m])': ['{__name__="nope"}'],
    "absent(nope) > 1": [],
    'ALERTS{alertstate="firing"}': [],
}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    rates = {r'temp_c{instance="a",chip="cpu",path="C:\\a \"é\""}': 1}
    with prometheus_with(rates, tmp_path_factory.mktemp("prometheus")) as server:
        yield server


def test_status_names_each_selector_that_matches_nothing(prometheus, start_metricsd):
    sources = [datasource(f"d{n}", query) for n, query in enumerate(UNMATCHED)]
    metricsd = start_metricsd(sources, prometheus.url, "--log-level=debug")
    found = {each.query: each.unmatched_selectors for each in metricsd.status().datasources}
    assert found == UNMATCHED
    assert not metricsd.events("cannot check the selectors")
    assert "d1: no series matches tmep_c" in metricsd.cli("status").stdout
    assert "No series matches tmep_c." in metricsd.get("/").text
    assert metricsd.metric("steelyard_datasource_unmatched_selectors", datasource="d1") == 1


def test_a_dry_run_tells_a_misspelt_metric_from_a_healthy_fleet(prometheus, tmp_path):
    sources = [datasource("right", "temp_c > 1e9"), datasource("wrong", "tmep_c > 1e9")]
    rules = write(tmp_path / "c.yaml", *sources, pipeline(filters=[step("right"), step("wrong")]))
    flags = f"--config-file={rules}", f"--prometheus-url={prometheus.url}"
    printed = run("steelyard-metricsd", *flags, "--once").stdout
    [problem] = printed.partition("Problems:\n")[2].partition("\n\n")[0].splitlines()
    assert "wrong: no series matches tmep_c" in problem


def test_a_metric_that_comes_and_goes_is_logged(start, start_prometheus, start_metricsd):
    exporter = start(Exporter.of_size(1))
    exporter.text = "temp_c 40\n"
    job = {"job_name": "j", "static_configs": [{"targets": [exporter.address]}]}
    prometheus = start_prometheus({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    metricsd = start_metricsd([datasource("d", "temp_c > 85", interval="100ms")], prometheus.url)
    wait_until(lambda: metricsd.events("every selector matches again"), "the first scrape")
    exporter.text = "renamed 40\n"
    wait_until(lambda: len(metricsd.events("no series matches")) == 2, "a second warning")


def test_a_failed_remote_read_is_a_partial_reply(start_prometheus, start_metricsd):
    remote = {"url": f"http://127.0.0.1:{free_port()}/read", "read_recent": True}
    prometheus = start_prometheus({"remote_read": [remote]})
    sources = [datasource("strict", "x"), datasource("lenient", "x", allowPartial=True)]
    strict, lenient = start_metricsd(sources, prometheus.url).status().datasources
    assert strict.error.startswith("the reply is partial")
    assert "connection refused" in strict.error
    assert (lenient.error, len(lenient.warnings)) == ("", 1)


def test_the_last_whole_result_stands_and_then_on_stale(start, start_metricsd):
    store = start(stand_in(lambda _: (200, vector("hot"), {})))
    config = [
        datasource("lasting", "x > 85", interval="100ms", maxAge="1h"),
        datasource("brief", "x > 85", interval="100ms", maxAge="1s"),
        pipeline(filters=[step("lasting")]),
        pipeline("brief", filters=[step("brief", onStale="exclude")]),
    ]
    metricsd = start_metricsd(config, store.url)
    store.answer = lambda _: (200, vector(isPartial=True), {})
    wait_until(lambda: all(each.error for each in metricsd.status().datasources), "the failures")
    assert metricsd.rank(["hot", "cool"]).hosts == ["cool"]
    wait_until(lambda: not metricsd.rank(["hot", "cool"], "brief").hosts, "onStale to apply")


@pytest.mark.parametrize("policy", ["keep", "exclude"])
def test_a_dry_run_says_that_on_stale_decides_after_a_partial_reply(start, tmp_path, policy):
    store = start(stand_in(lambda _: (200, vector(isPartial=True), {})))
    config = datasource("hot", "x > 85"), pipeline(filters=[step("hot", onStale=policy)])
    flags = f"--config-file={write(tmp_path / 'c.yaml', *config)}", f"--prometheus-url={store.url}"
    printed = run("steelyard-metricsd", *flags, "--once").stdout
    assert f"hot is stale, so its onStale decides: it {policy}s every subject." in printed
    assert "return nothing" not in printed
