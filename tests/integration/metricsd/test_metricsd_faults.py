"""metricsd and its clients while data, configuration and processes come and go."""

import asyncio
import contextlib
import re
import signal
import socket
import sys

import grpc
import pytest

from lab.exporters import Exporter
from lab.processes import CHECKOUT, Process, wait_until
from lab.servers import run
from steelyard import client
from steelyard.v1 import metricsd_pb2 as pb
from tests.metricsd.builders import constant, datasource, pipeline, step, write

IDLE = datasource("idle", constant(a=1, b=2))
DOWN = datasource("down", f"({constant(a=1, b=0)}) == 0")
FILTERED = [IDLE, DOWN, pipeline(filters=[step("down")], weighers=[step("idle")])]
UNFILTERED = [IDLE, pipeline(weighers=[step("idle")])]


@pytest.fixture
def prometheus(start_prometheus):
    return start_prometheus({})


@pytest.fixture
def metricsd(prometheus, start_metricsd):
    return start_metricsd(FILTERED, prometheus.url)


@pytest.fixture
def start_follower(metricsd, start):
    def start_follower(max_age):
        follower = client.Follower(metricsd.endpoint, "p", max_age=max_age)
        wait_until(start(contextlib.closing(follower)).latest, "a snapshot")
        return follower

    return start_follower


@pytest.fixture
def follower(start_follower):
    return start_follower(max_age=600)


async def test_the_load_example_follows_a_targets_size(
    start, start_prometheus, tmp_path, start_metricsd
):
    exporter = start(Exporter.of_size(7))
    job = {"job_name": "j", "static_configs": [{"targets": [exporter.address]}]}
    prometheus = start_prometheus({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    example = (CHECKOUT / "examples/target-load.yaml").read_text()
    config = tmp_path / "config.yaml"
    config.write_text(example.replace("    query:", "    interval: 500ms\n    query:"))
    metricsd = start_metricsd(config, prometheus.url)

    async with (
        asyncio.timeout(60),
        contextlib.aclosing(client.follow(metricsd.endpoint, "target-load")) as stream,
    ):
        for size in (7, 30):
            exporter.text = "".join(f'm{{n="{n}"}} 1\n' for n in range(size))
            async for decisions in stream:
                if decisions.weighers[0].values == {("j", exporter.address, ""): size}:
                    break
    assert decisions.key_labels == ("job", "instance", "metrics_path")


def test_old_values_last_until_max_age_and_no_longer(prometheus, start_metricsd):
    query = constant(a=0, b=0)
    config = [
        datasource("brief", query, interval="200ms", maxAge="3s"),
        datasource("lasting", constant(a=1, b=2), interval="200ms", maxAge="1h"),
        pipeline(filters=[step("brief", onStale="exclude")]),
        pipeline("lasting", weighers=[step("lasting")]),
    ]
    metricsd = start_metricsd(config, prometheus.url)
    wait_until(lambda: metricsd.rank("ab").hosts, "fresh data")

    prometheus.stop()
    wait_until(
        lambda: all("Connection refused" in each.error for each in metricsd.status().datasources),
        "both queries to fail",
    )
    wait_until(lambda: metricsd.rank("ab").stale_steps == ["brief"], "stale data")
    assert [each.reason for each in metricsd.rank("ab").rejected] == ["stale", "stale"]
    assert metricsd.rank("ab", "lasting").hosts == ["b", "a"]
    assert metricsd.status().datasources[1].state == pb.DATASOURCE_STATE_FRESH
    assert metricsd.metric("steelyard_pipeline_unknown_candidates_total") == 0
    assert metricsd.get("/readyz").ok

    prometheus.start()
    wait_until(lambda: metricsd.rank("ab").hosts, "fresh data again")


def test_a_silent_server_delays_readiness_but_not_an_exit(start, start_metricsd):
    silent = start(socket.create_server(("127.0.0.1", 0)))
    config = [
        datasource("patient", timeout="10m"),
        datasource("hasty", timeout="200ms"),
        pipeline(weighers=[step("patient")]),
    ]
    metricsd = start_metricsd(config, f"http://127.0.0.1:{silent.getsockname()[1]}", ready=False)
    wait_until(lambda: metricsd.events("listening"), "the gRPC port")
    wait_until(lambda: "within 200ms" in metricsd.status().datasources[1].error, "a time-out")
    assert metricsd.get("/readyz").status_code == 503
    assert metricsd.post("/extender/p/filter", {"NodeNames": []}).status_code == 503
    with pytest.raises(grpc.RpcError, match="waiting for its first queries"):
        metricsd.rank("a")
    assert metricsd.stop() == 0


def test_removing_a_filter_reaches_the_next_call_and_open_streams(
    metricsd, prometheus, follower, start, tmp_path
):
    arguments = ["watch", "p", "--metricsd", metricsd.grpc_address]
    watch = start(Process("steelyard", *arguments, log=tmp_path / "watch.log"))
    wait_until(lambda: "version 1: 2 subjects" in watch.output(), "the first table")
    assert metricsd.rank("ab").hosts == follower.latest().rank(["a", "b"]).hosts == ["a"]

    prometheus.stop()  # A datasource that has not changed needs no new query.
    metricsd.reload(*UNFILTERED)
    assert metricsd.rank("ab").hosts == ["b", "a"]
    wait_until(
        lambda: follower.latest().rank(["a", "b"]).hosts == ["b", "a"], "the stream to change"
    )
    wait_until(lambda: "version 2" in watch.output(), "the second table")
    assert metricsd.metric("steelyard_datasource_series", datasource="down") is None
    assert metricsd.stop() == 0
    assert "Traceback" not in metricsd.output()


def test_a_new_query_does_not_look_stale_while_it_runs(metricsd, prometheus):
    prometheus.child.send_signal(signal.SIGSTOP)
    new = datasource("new", constant(a=1), timeout="5m")
    metricsd.reload(new, pipeline(filters=[step("new", onStale="exclude")]))
    assert metricsd.rank("ab").hosts == ["a"]
    prometheus.child.send_signal(signal.SIGCONT)
    wait_until(lambda: metricsd.rank("ab").hosts == ["b"], "the new filter")


def test_a_bad_reload_changes_nothing_and_a_removed_pipeline_ends_its_streams(metricsd, follower):
    metricsd.reload(*UNFILTERED, datasource("broken", "("), outcome="reload refused")
    assert metricsd.rank("ab").hosts == ["a"]
    refusal = rf"reload was refused.*{metricsd.config.name}:\d+: .*PromQL"
    assert re.search(refusal, metricsd.cli("status").stdout)
    metricsd.reload(pipeline("other"))
    assert not metricsd.status().reload_errors
    wait_until(lambda: "NOT_FOUND" in (follower.error or ""), "the stream to end")


def test_a_follower_outlives_a_frozen_and_a_killed_server(metricsd, start_follower):
    follower = start_follower(max_age=3)
    metricsd.child.send_signal(signal.SIGSTOP)
    wait_until(lambda: follower.latest() is None, "the snapshot to age")
    wait_until(lambda: follower.error, "a reason")
    metricsd.stop(signal.SIGKILL)
    wait_until(lambda: "UNAVAILABLE" in (follower.error or ""), "the cause")
    metricsd.start()
    assert wait_until(follower.latest, "data to return").rank(["a", "b"]).hosts == ["a"]
    wait_until(lambda: follower.error is None, "the error to clear")


async def test_follow_reports_an_outage_and_reconnects(metricsd):
    errors = []
    stream = client.follow(metricsd.endpoint, "p", on_error=errors.append)
    async with asyncio.timeout(90), contextlib.aclosing(stream):
        assert (await anext(stream)).excludes(("b",))
        metricsd.stop(signal.SIGKILL)
        write(metricsd.config, *UNFILTERED)
        after_restart, _ = await asyncio.gather(anext(stream), asyncio.to_thread(metricsd.start))
    assert not after_restart.excludes(("b",))
    assert errors[0].startswith("UNAVAILABLE")


FORKING_PROGRAM = """
import os, sys, time
from steelyard.client import Endpoint, Follower

assert not {"aiohttp", "pydantic", "rich", "structlog", "typer", "yaml"} & sys.modules.keys()
follower = Follower(Endpoint(sys.argv[1]), "p")
child = os.fork()
while not (decisions := follower.latest()):
    time.sleep(0.05)
if child:
    os.waitpid(child, 0)
print(*decisions.rank(["a", "b"]).hosts)
"""


def test_a_follower_made_before_a_fork_works_on_both_sides(metricsd):
    result = run(sys.executable, "-c", FORKING_PROGRAM, metricsd.grpc_address)
    assert (result.returncode, result.stdout) == (0, "a\na\n"), result.stderr


def test_status_reports_a_filter_that_shares_no_subject_with_the_weighers(metricsd):
    def filter_on(name, **values):
        return datasource(name, f"({constant(**values)}) > 0")

    sources = [
        filter_on("unmapped", **{"a:9100": 1}),
        filter_on("partly", a=1, elsewhere=1),
        filter_on("healthy", a=0),
    ]
    filters = [step(source["metadata"]["name"]) for source in sources]
    metricsd.reload(IDLE, *sources, pipeline(filters=filters, weighers=[step("idle")]))
    wait_until(lambda: len(metricsd.status().pipelines[0].filters) == 3, "the new filters")
    [problem] = metricsd.cli("status").stdout.partition("Problems:\n")[2].splitlines()
    assert "p/unmapped: shares no subject with the weighers: it has a:9100 and they" in problem


def test_a_grpc_call_to_the_http_port_is_one_short_warning(metricsd):
    run("steelyard", "status", "--metricsd", metricsd.url.removeprefix("http://"))
    event = wait_until(lambda: metricsd.events("is it a gRPC client?"), "the warning")[0]
    assert event["level"] == "warning"
    assert "Traceback" not in metricsd.output()
    assert "PRI" not in metricsd.output()
