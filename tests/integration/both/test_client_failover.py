"""Each client, given several addresses, while replicas are killed, frozen or not yet ready."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import time

import pytest

from lab import stack
from lab.processes import Process, free_port, wait_until
from lab.servers import run
from steelyard.client import Endpoint, Follower, follow
from tests.metricsd.builders import datasource, pipeline, step


def rules(name, **settings):
    """A pipeline with one filter, `name`, by which a test sees which replica a client follows."""
    return [datasource(name, **settings), pipeline(filters=[step(name)])]


def joined(*daemons):
    return ",".join(daemon.grpc_address for daemon in daemons)


@pytest.fixture(scope="module")
def unready(module_servers):
    """A metricsd that never gets ready, because its Prometheus never answers."""
    silent = module_servers.start(socket.create_server(("127.0.0.1", 0)))
    url = f"http://127.0.0.1:{silent.getsockname()[1]}"
    metricsd = module_servers.start_metricsd(rules("unready", timeout="1h"), url, ready=False)
    wait_until(lambda: metricsd.events("listening"), "the gRPC port")
    return metricsd


def test_streams_move_to_whichever_replica_works(
    unready, start, tmp_path, start_allocator, start_metricsd
):
    first, second = start_metricsd(rules("first")), start_metricsd(rules("second"))
    addresses = joined(unready, first, second)
    follower = start(contextlib.closing(Follower(Endpoint(addresses), "p")))
    link = {"address": addresses.split(","), "collector_pipeline": "p"}
    config = stack.allocator_config({"app": ["a:1"]}, ["c0"], "1s", metricsd=link)
    allocator = start_allocator(config, ready=False)
    arguments = "watch", "p", f"--metricsd={addresses}"
    watch = start(Process("steelyard", *arguments, log=tmp_path / "watch.log"))

    def all_three_follow(metricsd):
        name = "first" if metricsd is first else "second"
        wait_until(lambda: metricsd.metric("steelyard_pipeline_watchers") == 3, name)
        wait_until(lambda: follower.latest().stale_steps == [name], f"{name}'s decisions")
        wait_until(lambda: watch.output().endswith(f"stale: {name}\n"), f"{name}'s table")

    wait_until(follower.latest, "a snapshot")
    all_three_follow(first)
    first.child.send_signal(signal.SIGSTOP)
    all_three_follow(second)
    first.child.send_signal(signal.SIGCONT)
    wait_until(lambda: first.metric("steelyard_pipeline_watchers") == 0, "the old streams to end")
    second.stop(signal.SIGKILL)
    all_three_follow(first)
    assert follower.error is None
    assert not allocator.events("no fresh data")

    first.stop(signal.SIGKILL)
    error = wait_until(lambda: follower.error, "the outage")
    assert f"{unready.grpc_address}: not ready" in error
    assert f"{second.grpc_address}: UNAVAILABLE" in error
    wait_until(lambda: allocator.events("no fresh data"), "the allocator's warning")
    second.start()
    wait_until(lambda: follower.error is None, "the outage to end")


def test_a_command_takes_a_ready_replica_or_else_one_that_answers(unready, start_metricsd):
    ready = start_metricsd(rules("ready"))
    absent = f"127.0.0.1:{free_port()}"

    def status():
        variable = {"STEELYARD_METRICSD": f"{absent}, {joined(unready, ready)},"}
        result = run("steelyard", "status", "--json", env=os.environ | variable, check=True)
        assert result.stderr.startswith(f"warning: no answer from metricsd at {absent}")
        return json.loads(result.stdout)["datasources"][0]["name"]

    wait_until(ready.endpoint.is_ready, "its health service")
    assert status() == "ready"
    ready.child.send_signal(signal.SIGSTOP)
    assert status() == "unready"


def test_allocator_commands_pass_over_frozen_and_killed_replicas(start_allocator):
    first, second = (
        start_allocator(stack.allocator_config({"app": ["a:1"]}, [collector], "1s"))
        for collector in ("of-first", "of-second")
    )

    def collectors():
        return run("steelyard", "collectors", f"--allocator={joined(first, second)}")

    assert "of-first" in collectors().stdout
    first.child.send_signal(signal.SIGSTOP)
    assert "of-second" in collectors().stdout
    second.stop(signal.SIGKILL)
    result = collectors()
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == (
        f"error: no answer from the allocator at {first.grpc_address}: timed out; "
        f"nor at {second.grpc_address}: connection refused\n"
    )


@pytest.mark.parametrize("address", ["", " , ", "http://a:1", "a:1,HTTPS://b:1", "user:pw@a:1"])
def test_what_is_not_an_address_is_refused(address):
    with pytest.raises(ValueError, match="as HOST:PORT"):
        Endpoint(address)


def test_a_channel_needs_one_replica():
    endpoint = Endpoint("a:1, b:1, a:1", token_file="token")
    assert endpoint.replicas == [Endpoint(each, token_file="token") for each in ("a:1", "b:1")]
    with pytest.raises(ValueError, match="one of the endpoint's replicas"):
        endpoint.channel()


async def test_follow_can_be_cancelled_at_any_step_of_a_failing_try():
    """Before Python 3.12, wait_for loses a cancellation that arrives with the result."""
    endpoint = Endpoint(f"127.0.0.1:{free_port()}")
    for steps in range(40):
        task = asyncio.create_task(anext(follow(endpoint, "p")))
        for _ in range(steps):
            time.sleep(0.002)  # noqa: ASYNC251 (a busy loop, while gRPC's thread goes on)
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task], timeout=5)
        assert task.cancelled(), steps
