"""Replicas of metricsd that see each other's reservations."""

import signal
from collections import Counter

import pytest

from lab.processes import free_port, wait_until
from tests.metricsd.builders import constant, datasource, pipeline, step, write
from tests.support.credentials import SERVER_NAME, Credentials
from tests.support.daemons import Metricsd
from tests.support.stores import stand_in, vector

IDLE = {"a": 0.9, "b": 0.8, "c": 0.7}
RULES = [
    datasource("idle", constant(**IDLE)),
    pipeline(
        weighers=[step("idle", scale=[0, 1])], placementPenalty={"amount": 0.051, "window": "1h"}
    ),
]


@pytest.fixture
def replicas(start, start_prometheus, tmp_path):
    """Both have the same list of peers, which holds themselves too."""
    url, config = start_prometheus({}).url, write(tmp_path / "rules.yaml", *RULES)
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    flags = [
        *Credentials(tmp_path / "credentials").server_flags("mtls", "token"),
        f"--peers={','.join(addresses)}",
        f"--peer-server-name={SERVER_NAME}",
    ]
    return [start(Metricsd(config, url, *flags, f"--grpc-addr={each}")) for each in addresses]


def place(replica, instance):
    body = {"hosts": [{"host": host} for host in IDLE], "spec": {"instance_uuid": instance}}
    return replica.post("/scheduler/nova/external", body).json()["hosts"][0]


def wait_for_reservations(count, *replicas):
    wait_until(
        lambda: {each.metric("steelyard_pipeline_reservations") for each in replicas} == {count},
        f"{count} reservations",
    )


def test_calls_spread_as_if_there_were_one_replica_and_a_restart_forgets_nothing(replicas):
    first, second = replicas
    placed = Counter()
    for n in range(12):
        placed[place(replicas[n % 2], f"vm-{n}")] += 1
        wait_for_reservations(n + 1, *replicas)
    assert placed == {"a": 6, "b": 4, "c": 2}

    first.stop(signal.SIGKILL)
    wait_until(lambda: second.events("cannot see a peer"), "a warning")
    assert place(second, "while-alone")
    first.start()
    wait_for_reservations(13, *replicas)
    assert (first.stop(), second.stop()) == (0, 0)


def test_a_peer_is_a_problem_until_it_answers(start, start_metricsd):
    store, address = start(stand_in(lambda _: (200, vector("a"), {}))), f"127.0.0.1:{free_port()}"
    metricsd = start_metricsd(RULES, store.url, f"--peers={address}")
    wait_until(lambda: metricsd.status().peer_problems, "the problem")
    assert f"peer {address}: " in metricsd.cli("status").stdout.partition("Problems:")[2]
    page = metricsd.get("/").text
    assert "A peer cannot be followed." in page
    assert address in page

    start(Metricsd(metricsd.config, store.url, f"--grpc-addr={address}"))
    wait_until(lambda: not metricsd.status().peer_problems, "the problem to clear")
