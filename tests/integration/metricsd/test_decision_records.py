"""Why a request went where it did, asked of real daemons afterwards."""

import json

import grpc
import pytest
from playwright.sync_api import expect

from lab.processes import free_port, wait_until
from lab.servers import run
from steelyard import _record_sender, _records
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1.metricsd_pb2_grpc import MetricsServiceStub
from tests.metricsd.builders import constant, datasource, pipeline, step
from tests.support.browser import follow

IDLE = {"a": 0.9, "b": 0.8, "c": 0.7, "d": 0.6, "e": 0.5, "f": 0.4, "hot": 1}
MARKUP = "<img src=x>\x1b[2J"


def rules(**idle):
    return [
        datasource("idle", constant(**idle or IDLE)),
        datasource("heat", constant(hot=1, a=0)),
        datasource("power", url=f"http://127.0.0.1:{free_port()}"),
        pipeline(
            filters=[step("heat")],
            weighers=[step("idle", weight=2, scale=[0, 1]), step("power", weight=0)],
            placementPenalty={"amount": 0.5, "window": "1h"},
        ),
    ]


@pytest.fixture(scope="module")
def prometheus(module_servers):
    return module_servers.start_prometheus({})


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_the_reasons_outlast_the_data_the_rules_and_the_process(
    prometheus, start_metricsd, tmp_path
):
    state = f"--state-dir={tmp_path / 'state'}"
    metricsd = start_metricsd(rules(), prometheus.url, state)
    hash = metricsd.status().config_hash
    metricsd.rank(IDLE, reserve_id="vm-1")
    metricsd.rank(IDLE, reserve_id="vm-2", attributes={"flavor": MARKUP})
    assert metricsd.stop() == 0

    metricsd = start_metricsd(rules(a=0), prometheus.url, state)
    printed = lines(metricsd.cli("decisions", "--id", "vm-2").stdout)
    assert printed[0].endswith("b came first; 6 of 7 candidates passed.")
    assert {
        f"config {hash}",
        "attributes flavor=<img src=x>\\x1b[2J",
        "1 b 1.600 - 0.8 → +1.600 stale → +0.000 +0.000",
        "3 a 1.300 0 0.9 → +1.800 stale → +0.000 -0.500",
        "hot heat value is 1",
        "Reserved: b.",
        "Stale, and so following onStale: power.",
    } <= set(printed)
    assert "A scheduler combines it with its own" in printed[-1]

    by_host = metricsd.cli("decisions", "--host", "hot", "--since", "1h").stdout
    assert by_host.count("refused by heat") == 2
    assert "No record matches" in metricsd.cli("decisions", "--until", "1h").stdout
    assert metricsd.cli("decisions", "--id", "vm-3").returncode == 1
    assert "is not a time" in metricsd.cli("decisions", "--since", "yesterday").stderr


def test_the_http_routes_are_recorded(prometheus, start_metricsd):
    metricsd = start_metricsd(rules(), prometheus.url)
    body = {"hosts": [{"host": "hot"}, {"host": "a"}], "context": {"request_id": "req-1"}}
    metricsd.post("/scheduler/nova/external", body | {"spec": {"instance_uuid": "vm"}})
    metricsd.post("/scheduler/nova/external", body | {"rebuild": True})
    rebuild, boot = metricsd.decisions(id="req-1")
    assert (boot.source, boot.id, boot.reserved_host, boot.refused) == ("cortex", "vm", "a", 1)
    assert (rebuild.note, rebuild.refused) == ("a rebuild stays on its host", 0)

    pod = {
        "metadata": {"name": "x", "namespace": "ns"},
        "spec": {"nodeSelector": {"kubernetes.io/hostname": "hot"}},
    }
    metricsd.post("/extender/p/filter", {"Pod": pod, "NodeNames": ["hot"]})
    assert [each.note for each in metricsd.decisions(id="x")] == ["the pod is pinned to one node"]


def test_the_command_asks_every_replica_and_names_one_that_is_silent(prometheus, start_metricsd):
    first, second = (start_metricsd(rules(), prometheus.url) for _ in range(2))
    for n, replica in enumerate((first, second, first)):
        replica.rank(IDLE, reserve_id=f"vm-{n}")
    silent, again = f"127.0.0.1:{free_port()}", first.grpc_address.replace("127.0.0.1", "localhost")
    everyone = ",".join([silent, first.grpc_address, second.grpc_address, again])
    result = run("steelyard", "decisions", "--json", "--metricsd", everyone)
    assert [each["id"] for each in json.loads(result.stdout)["records"]] == ["vm-2", "vm-1", "vm-0"]
    assert f"{silent}: connection refused; its records are missing" in result.stderr


@pytest.mark.parametrize("fault", ["damaged", "unwritable"])
def test_a_bad_state_dir_costs_no_ranking(prometheus, start_metricsd, tmp_path, fault):
    folder = tmp_path / "state"
    if fault == "damaged":
        folder.mkdir()
    (folder / "decisions.db" if fault == "damaged" else folder).write_text("not a database" * 99)
    metricsd = start_metricsd(rules(), prometheus.url, f"--state-dir={folder}")
    assert metricsd.rank(IDLE, reserve_id="vm").reserved_host == "a"
    assert [each.id for each in metricsd.decisions()] == ["vm"]
    assert "decisions.db" in metricsd.status().record_problems[0]
    assert metricsd.metric("steelyard_decision_store_failing") == 1
    assert metricsd.events("at risk")


def test_a_sender_keeps_some_records_through_an_outage_and_counts_the_rest(
    prometheus, start_metricsd
):
    metricsd = start_metricsd(rules(), prometheus.url)
    metricsd.stop()
    sender, sent = _record_sender.RecordSender(metricsd.endpoint), 2 * _record_sender.MOST_WAITING
    for n in range(sent):
        sender.send(_records.begin("removed-pipeline", "nova", {}, id=f"vm-{n}"))
    metricsd.start()

    def counts():
        names = "steelyard_decision_records_total", "steelyard_decision_records_dropped_total"
        return [metricsd.metric(name) for name in names]

    wait_until(lambda: sum(counts()) == sent, "every record to be accounted for")
    assert min(counts()) > 0
    assert metricsd.decisions(id="vm-0")
    assert "a scheduler could not deliver them" in metricsd.status().record_problems[0]

    with metricsd.endpoint.channel() as channel, pytest.raises(grpc.RpcError, match="time is"):
        MetricsServiceStub(channel).RecordDecisions(pb.RecordDecisionsRequest(records=[{}]))


def test_the_page(prometheus, start_metricsd, desk):
    metricsd = start_metricsd(rules(), prometheus.url)
    metricsd.rank(["hot"], reserve_id=MARKUP)
    for n in range(50):
        metricsd.rank(IDLE, reserve_id=f"vm-{n}", attributes={"flavor": "m1.large"})
    desk.goto(metricsd.url)
    follow(desk, "Decisions")
    expect(desk.locator("tbody tr")).to_have_count(50)
    follow(desk, "Older")
    expect(desk.locator("tbody tr")).to_have_count(1)
    expect(desk.locator("tbody")).to_contain_text("<img src=x>")
    desk.locator("tbody a").click()
    expect(desk.locator(".decision h2")).to_have_text("No host was left of 1 candidate.")

    desk.get_by_label("Instance, pod or request").fill(" vm-0 ")
    desk.keyboard.press("Enter")
    for text in "a came first", "0.9 → +1.800", "value is 1", "flavor=m1.large":
        expect(desk.locator(".decision")).to_contain_text(text)
    desk.get_by_label("Since").fill("soon")
    desk.keyboard.press("Enter")
    expect(desk.locator(".problems")).to_contain_text("'soon' is not a time")
    expect(desk.get_by_label("Instance, pod or request")).to_have_value("vm-0")
