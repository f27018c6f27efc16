"""A secret that relabeling puts into `instance`, wherever a kept target is shown."""

import html
import re

import grpc
import pytest

from lab import stack
from lab.processes import wait_until
from lab.servers import run
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub

SECRET = "hunter2"
URL = f"http://u:{SECRET}@shop:81/x?token={SECRET}"
SHOWN_URL = "http://u:xxxxx@shop:81/x?token=<secret>"


def copy(source, to):
    return {"source_labels": [source], "target_label": to}


def job(name, address, labels, *rules):
    group = {"targets": [address], "labels": labels}
    return {"job_name": name, "static_configs": [group], "relabel_configs": list(rules)}


JOBS = [
    job(
        "blackbox",
        URL,
        {},
        copy("__address__", "__param_target"),
        copy("__param_target", "instance"),
        {"target_label": "__address__", "replacement": "prober:9115"},
    ),
    job("snmp", "switch:161", {"__param_community": SECRET}, copy("__param_community", "instance")),
    job("login", "app:80", {"__meta_login": SECRET}, copy("__meta_login", "__param_password")),
    job("dropped", URL, {}, {"action": "drop"}),
]


def config(*collectors):
    document = stack.allocator_config({}, list(collectors), "30s")
    document["config"]["scrape_configs"] = JOBS
    return document


@pytest.fixture(scope="module")
def daemon(module_servers):
    """Every target has moved once."""
    allocator = module_servers.start_allocator(config("c0"))
    stack.write_yaml(allocator.config, config("c1", "c2"))
    wait_until(lambda: len(allocator.call("ListMoves", pb.ListMovesRequest()).moves) == 3, "moves")
    return allocator


def test_every_page_opens_and_none_shows_it(daemon):
    waiting, pages = ["/ui/targets", "/ui/dropped", "/ui/jobs", "/ui/moves"], {}
    while waiting:
        if (path := waiting.pop()) not in pages:
            reply = daemon.get(path)
            assert (path, reply.status_code) == (path, 200)
            pages[path] = html.unescape(reply.text)
            links = re.findall(r'href="(?:[./]*ui/|\./)?(\w+\?[^"#]*)', reply.text)
            waiting += (f"/ui/{html.unescape(link)}" for link in links)
    assert sum(path.startswith("/ui/target?") for path in pages) == len(JOBS)
    assert SHOWN_URL in pages["/ui/targets"]
    assert [path for path, text in pages.items() if SECRET in text] == []


@pytest.mark.parametrize("mask", [True, False])
def test_a_reply_holds_it_unless_the_request_asks_for_masking(daemon, mask):
    override = pb.WeightOverride(match={"job": ".*"}, weight=2)
    calls = [
        ("ListTargets", pb.ListTargetsRequest()),
        ("ListMoves", pb.ListMovesRequest()),
        ("Plan", pb.PlanRequest(without=["c1", "c2"])),
        ("PreviewWeightOverride", pb.PreviewWeightOverrideRequest(override=override)),
        *(("ExplainTarget", pb.ExplainTargetRequest(target=n)) for n in (URL, SECRET, "app:80")),
    ]
    for method, request in calls:
        request.mask_secrets = mask
        reply = str(daemon.call(method, request))
        assert (method, "<secret>" in reply, SECRET in reply) == (method, mask, not mask)


def test_a_watch_gets_the_real_instances(daemon):
    with grpc.insecure_channel(daemon.grpc_address) as channel:
        stream = AllocatorServiceStub(channel).WatchAssignments(pb.WatchAssignmentsRequest(), 30)
        assert {each.instance for each in next(stream).assignments} == {URL, SECRET, "app:80"}


@pytest.mark.parametrize("command", ["targets", "moves --each", "explain switch:161"])
def test_tables_are_masked_and_json_is_not(daemon, command):
    table, as_json = (daemon.cli(*command.split(), *more).stdout for more in ([], ["--json"]))
    assert ("<secret>" in table, SECRET in table) == (True, False)
    assert f'"instance": "{SECRET}"' in as_json


@pytest.mark.parametrize("name", [URL, SHOWN_URL])
def test_a_target_is_found_as_it_is_shown_and_as_it_was_written(daemon, name):
    explained = daemon.call(
        "ExplainTarget", pb.ExplainTargetRequest(target=name, mask_secrets=True)
    )
    assert (len(explained.kept), len(explained.dropped)) == (1, 1)
    assert (
        daemon.call("ListTargets", pb.ListTargetsRequest(search=name, mask_secrets=True)).total_size
        == 1
    )
    dropped = daemon.call(
        "ListDroppedTargets", pb.ListDroppedTargetsRequest(search=name, mask_secrets=True)
    )
    assert len(dropped.targets) == 1


def test_a_search_does_not_confirm_a_guess(daemon):
    def found(text):
        return daemon.call(
            "ListTargets", pb.ListTargetsRequest(search=text, mask_secrets=True)
        ).total_size

    assert (found("shop:8"), found("hunt"), found("u:h")) == (1, 0, 0)
    assert found("?token=h") == found("?token=z")


def test_collectors_get_the_real_values(daemon):
    for name in "blackbox", "snmp", "login":
        assert SECRET in daemon.get(f"/jobs/{name}/targets").text


def test_a_dry_run_does_not_show_it(daemon, tmp_path):
    path = stack.write_yaml(tmp_path / "allocator.yaml", config())
    flags = f"--config-file={path}", f"--adopt-from={daemon.url}", "--once"
    printed = run("steelyard-allocator", *flags).stdout
    assert "unassigned targets: <secret> in job snmp" in printed
    assert SECRET not in printed
