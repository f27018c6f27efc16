"""A mistyped threshold, caught before it applies and after, on a real Prometheus."""

import socket
import time

import pytest

from lab import stack
from lab.processes import wait_until
from lab.servers import run
from steelyard import instants
from tests.metricsd.builders import datasource, pipeline, step
from tests.metricsd.history import prometheus_with

DEGREES = {"a": 40, "b": 50, "c": 60, "d": 70, "e": 80, "f": 90}


@pytest.fixture(scope="module")
def prometheus(module_servers, tmp_path_factory):
    gauges = {f'temp{{instance="{host}"}}': degrees for host, degrees in DEGREES.items()}
    rates = {'age{instance="a"}': 1}  # It was 0 ten minutes ago.
    return module_servers.start(prometheus_with(rates, tmp_path_factory.mktemp("history"), gauges))


def rules(threshold, **params):
    return [
        datasource("hot", f"temp > {threshold}"),
        datasource("temp", "temp"),
        pipeline(filters=[step("hot", **params)], weighers=[step("temp", weight=-1)]),
    ]


def once(prometheus, path, *flags):
    return run(
        "steelyard-metricsd",
        "--config-file",
        path,
        "--prometheus-url",
        prometheus.url,
        "--once",
        *flags,
    )


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_diff_lists_the_hosts_that_a_change_affects(prometheus, tmp_path):
    old = stack.write_yaml(tmp_path / "old.yaml", *rules(85), pipeline("gone"))
    new = stack.write_yaml(tmp_path / "new.yaml", *rules(65))
    result = once(prometheus, new, "--diff", old)
    assert result.returncode == 0
    assert [line for line in lines(result.stdout) if "excluded by" in line] == [
        "d #4 excluded by hot: the query returned it, with value 70",
        "e #5 excluded by hot: the query returned it, with value 80",
    ]
    assert "Changes in gone\nIt is removed." in result.stdout
    assert "No verdict or rank changes." in once(prometheus, new, "--diff", new).stdout
    assert "nothing to compare" in once(prometheus, new, "--diff", old, "--at", "1d").stdout
    typo = stack.write_yaml(tmp_path / "typo.yaml", *rules(8.5))
    assert [once(prometheus, each, "--strict").returncode for each in (new, typo)] == [0, 1]


def test_at_evaluates_a_past_instant(prometheus, tmp_path):
    began = time.time() - float(prometheus.query("age")[0]["value"][1])
    path = stack.write_yaml(
        tmp_path / "rules.yaml", datasource("old", "age > 300"), pipeline(filters=[step("old")])
    )
    assert "1 subjects, 1 excluded" in once(prometheus, path).stdout
    then = instants.spell(began + 100)
    printed = once(prometheus, path, "--at", then).stdout
    assert f"As of {then}" in printed
    assert "0 subjects, 0 excluded" in printed
    future = once(prometheus, path, "--at", "2999-01-01")
    assert (future.returncode, "in the future" in future.stderr) == (2, True)


def test_excluding_every_host_is_loud_and_max_excluded_prevents_it(prometheus, start_metricsd):
    metricsd = start_metricsd(rules(85), prometheus.url)
    assert metricsd.cli("status", "--strict").returncode == 0

    metricsd.reload(*rules(8.5))
    wait_until(lambda: metricsd.events("excludes every host"), "the log line")
    wait_until(lambda: metricsd.metric("steelyard_pipeline_excludes_all"), "the metric")
    strict = metricsd.cli("status", "--strict")
    assert strict.returncode == 1
    assert (
        "excludes every host that it knows. No request can be placed: hot excludes 6"
        in strict.stdout
    )
    assert metricsd.cli("status").returncode == 0

    metricsd.reload(*rules(8.5, maxExcluded=0.5))
    reply = metricsd.rank(DEGREES)
    assert (reply.hosts, reply.suspended_filters) == ([*DEGREES], ["hot"])
    assert metricsd.events("is suspended")[0]["excluded"] == 6
    assert metricsd.metric("steelyard_step_suspended") == 1
    assert "It would exclude 6 of 6 hosts" in metricsd.cli("status").stdout
    assert "is suspended" in metricsd.get("/").text

    metricsd.reload(*rules(85, maxExcluded=0.5))
    wait_until(lambda: metricsd.rank(DEGREES).rejected, "the filter to apply again")
    assert metricsd.cli("status", "--strict").returncode == 0


def test_a_filter_that_cannot_see_the_fleet_is_caught_by_its_requests(prometheus, start_metricsd):
    hot, _, _ = rules(8.5)
    metricsd = start_metricsd(
        [hot, pipeline(filters=[step("hot", maxExcluded=0.5)])], prometheus.url
    )
    assert [metricsd.rank(DEGREES).hosts for _ in range(3)] == [[]] * 3
    printed = metricsd.cli("status").stdout
    assert "left its last 3 requests with no host" in printed
    assert "cannot apply its maxExcluded" in printed
    assert len(metricsd.events("left with no host")) == 1


def test_a_shadow_step_is_counted_and_has_no_effect(prometheus, start_metricsd):
    metricsd = start_metricsd(rules(55, shadow=True), prometheus.url)
    assert [metricsd.rank(hosts).hosts[0] for hosts in ("ab", "af", "ef")] == ["a", "a", "e"]
    result = metricsd.cli("status", "--strict")
    assert result.returncode == 0
    assert (
        "Shadow hot: it would now exclude 4; of 3 requests, it would have changed the winner in 0, "
        "and left no host in 1"
    ) in result.stdout
    assert "left no host in 1" in metricsd.get("/ui/pipeline", name="p").text
    assert (
        "Shadow filter hot would not have changed the winner"
        in once(prometheus, metricsd.config).stdout
    )


def test_a_shadow_steps_slow_query_holds_nothing_up(prometheus, start_metricsd):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        *sources, written = rules(85)
        written["spec"]["weighers"].append(step("slow", shadow=True))
        slow = datasource("slow", url=url, timeout="1h")
        metricsd = start_metricsd([*sources, slow, written], prometheus.url)
        reply = metricsd.rank("af")
        assert (reply.hosts, reply.stale_steps) == (["a"], [])


def test_status_shows_replicas_whose_rules_differ(prometheus, start_metricsd):
    first, second = (start_metricsd(rules(each), prometheus.url) for each in (85, 86))
    both = f"--metricsd={first.grpc_address},{second.grpc_address}"
    hash = first.status().config_hash
    assert first.metric("steelyard_config_info", hash=hash) == 1
    assert first.rank("a").config_hash == hash
    result = run("steelyard", "status", "--strict", both)
    assert result.returncode == 1
    assert f"configurations differ: {first.grpc_address} has {hash}" in result.stdout
    second.reload(*reversed(rules(85)))
    assert run("steelyard", "status", "--strict", both).returncode == 0
