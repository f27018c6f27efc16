"""`collectors_from`, through a running allocator."""

import json

import pytest

from lab import stack
from lab.exporters import Exporter
from lab.inventories import OFFLINE_AWS, Consul, Ec2
from lab.processes import free_port, wait_until
from lab.servers import run
from steelyard.v1.allocator_pb2 import ListCollectorsRequest
from tests.support.allocators import served
from tests.support.tools import require

TARGETS = [f"t{n}:1" for n in range(6)]


def config(section, **settings):
    return stack.allocator_config({"app": TARGETS}, [], "15s", collectors_from=section, **settings)


def group(*names, **labels):
    return {"targets": names, "labels": labels}


def wait_for_counts(allocator, **counts):
    def has_them():
        shares = served(allocator) or {}
        return {name: len(share) for name, share in shares.items()} == counts

    wait_until(has_them, f"the collectors to have {counts}")


def wait_for_problem(allocator, text):
    def is_shown():
        problems = allocator.call("ListCollectors", ListCollectorsRequest()).problems
        return any(text in each for each in problems)

    wait_until(is_shown, f"the problem {text!r}")


def test_a_file_names_them_with_capacities_and_pools_and_may_break_or_go(start_allocator, tmp_path):
    path = tmp_path / "collectors.json"
    oob = group("oob", network="oob")
    path.write_text(json.dumps([group("a"), group("b", capacity="4"), group("old"), oob]))
    section = {
        "file_sd_configs": [{"files": [path.name]}],
        "relabel_configs": [{"action": "drop", "source_labels": ["__address__"], "regex": "old"}],
    }
    pool = {"name": "x", "targets": {"instance": "t0:1"}, "collectors": {"network": "oob"}}
    document = config(section, pools=[pool])
    allocator = start_allocator(document)
    wait_for_counts(allocator, a=1, b=4, oob=1)
    before = served(allocator)
    assert before["oob"] == {"t0:1"}
    assert "oob" in run("steelyard-allocator", f"--config-file={allocator.config}", "--once").stdout

    path.write_text("[{")
    wait_for_problem(allocator, f"collectors_from: {path}")
    assert served(allocator) == before
    path.unlink()
    wait_for_problem(allocator, "it finds no collector, so the last collectors are kept")
    assert served(allocator) == before
    path.write_text(json.dumps([group("a"), oob]))
    wait_for_counts(allocator, a=5, oob=1)

    assert allocator.get("/jobs/app/targets", collector_id="a").ok  # so that they stay with it
    document["steelyard"]["collectors"] = [{"name": "listed"}]
    stack.write_yaml(allocator.config, document)
    wait_for_counts(allocator, a=5, oob=1, listed=0)
    del document["steelyard"]["collectors_from"], document["steelyard"]["pools"]
    stack.write_yaml(allocator.config, document)
    wait_for_counts(allocator, listed=6)


@pytest.mark.parametrize("settings", [{}, {"zones": {"enabled": True}}], ids=["plain", "zones"])
def test_a_restart_during_a_failed_lookup_removes_nobody(
    start, start_allocator, tmp_path, settings
):
    inventory = start(Exporter(json.dumps([group("a", "b")]), "application/json"))
    section = {
        "static_configs": [{"targets": ["c"]}],
        "http_sd_configs": [{"url": inventory.url, "refresh_interval": "1s"}],
    }
    document = config(section, discovery={"deadline": "0s"}, **settings)
    allocator = start_allocator(document, f"--state-dir={tmp_path / 'state'}")
    wait_for_counts(allocator, a=2, b=2, c=2)
    before = served(allocator)

    inventory.text = "down for maintenance"
    allocator.stop()
    allocator.start()
    allocator.wait_ready()
    wait_for_problem(allocator, f"collectors_from: {inventory.url}")
    assert served(allocator) == before

    inventory.text = json.dumps([group("a")])
    wait_for_counts(allocator, a=3, c=3)


def test_a_first_start_with_no_answer_gives_collectors_no_empty_list(start_allocator):
    url = f"http://127.0.0.1:{free_port()}"
    allocator = start_allocator(config({"http_sd_configs": [{"url": url}]}), ready=False)
    wait_until(lambda: "cannot be listed" in allocator.get("/readyz").text, "the first attempts")
    assert allocator.get("/jobs/app/targets", collector_id="a").status_code == 503


def test_consul_and_ec2_name_them_with_their_zones(
    start, start_allocator, current_prometheus, tmp_path
):
    require("consul", "run scripts/get-consul")
    require("moto_server", "run scripts/get-moto")
    consul, ec2 = start(Consul(tmp_path, "token")), start(Ec2(tmp_path))
    consul.register("otelcol", 8888, Meta={"zone": "rack-1"})
    instance = ec2.launch("collectors")
    sources = {
        "name": ["__meta_consul_node", "__meta_ec2_instance_id"],
        "zone": ["__meta_consul_service_metadata_zone", "__meta_ec2_availability_zone"],
    }
    section = {
        "consul_sd_configs": [consul.sd_config(services=["otelcol"])],
        "ec2_sd_configs": [ec2.sd_config()],
        "relabel_configs": [
            {"source_labels": labels, "separator": "", "target_label": label}
            for label, labels in sources.items()
        ],
    }
    document = config(section, zones={"enabled": True, "target_label": "zone"})
    document["config"]["scrape_configs"][0]["static_configs"] = [
        {"targets": TARGETS[:3], "labels": {"zone": "rack-1"}},
        {"targets": TARGETS[3:], "labels": {"zone": "eu-west-1a"}},
    ]
    flag = f"--prometheus-path={current_prometheus}"
    allocator = start_allocator(document, flag, env=OFFLINE_AWS)
    expected = {"host": set(TARGETS[:3]), instance: set(TARGETS[3:])}
    wait_until(lambda: served(allocator) == expected, "each target in its zone")

    consul.stop()
    wait_for_problem(allocator, "collectors_from: consul_sd_configs[0]")
    assert served(allocator) == expected
