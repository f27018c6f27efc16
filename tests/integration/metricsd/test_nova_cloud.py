"""A whole Nova with Placement, set up from the manual, on a real metricsd and Prometheus."""

import contextlib

import pytest
import yaml

from lab import herding, nova
from lab.cloud import SMALL, Cloud
from lab.exporters import Exporter
from lab.processes import wait_until
from tests.metricsd.builders import constant, datasource, pipeline, step
from tests.metricsd.history import node_rates, prometheus_with
from tests.support.pages import snippet
from tests.support.tools import missing

CONF = snippet("guides/nova.md", "[filter_scheduler]")
RULES = snippet("guides/nova.md", "metadata: {name: compute}")
SAFE_FORM = snippet("reference/metricsd.md", "temp_c")
FLEETS = ("multi", "turns", "overlap", "drain")


@pytest.fixture(scope="module")
def cloud(module_servers):
    python = nova.find_python("newest") or missing("Nova not found: run scripts/get-nova")
    return module_servers.start(Cloud(python, module_servers.folder / "cloud"))


@pytest.fixture(scope="module")
def metricsd(cloud, module_servers, tmp_path_factory):
    rates = {}
    for fleet in FLEETS:
        for host, idle in herding.hosts(fleet).items():
            rates |= node_rates(host, busy=1 - idle, cpus=1)
    prometheus = module_servers.start(prometheus_with(rates, tmp_path_factory.mktemp("history")))
    resources = list(yaml.safe_load_all(RULES))
    # So that nothing goes stale or is forgotten, however slowly the tests run.
    resources[-1]["spec"]["placementPenalty"]["window"] = "1h"
    for source in resources[:-1]:
        source["spec"]["prometheus"] |= {"interval": "1h", "timeout": "1m"}
    return module_servers.start_metricsd(resources, prometheus.url)


def schedule_by(cloud, metricsd, name="compute", **workers):
    conf = f"{CONF}address = {metricsd.grpc_address}\npipeline = {name}\nmax_age = 600\n"
    cloud.restart_schedulers(conf, **workers)
    [status] = [each for each in metricsd.status().pipelines if each.name == name]
    cloud.wait_for_decisions(status.version)


@pytest.fixture(scope="module")
def multi_create(cloud, metricsd):
    schedule_by(cloud, metricsd)
    return herding.multi_create(cloud, "multi")


def test_a_multi_create_spreads_by_the_penalty(multi_create):
    assert herding.distance(multi_create, [9, 8, 6, 4, 3]) <= 1


def test_boots_in_turn_on_two_machines_spread_as_a_multi_create(cloud, metricsd, multi_create):
    schedule_by(cloud, metricsd, machines=2)
    assert herding.distance(herding.in_turn(cloud, "turns"), multi_create) <= 2


def test_overlapping_boots_on_four_workers_spread_as_a_multi_create(cloud, metricsd, multi_create):
    schedule_by(cloud, metricsd, workers=4)
    assert herding.distance(herding.overlapping(cloud, "overlap"), multi_create) <= 2


def test_a_drain_on_four_workers_spreads_by_the_penalty(cloud, metricsd):
    schedule_by(cloud, metricsd, workers=4)
    spread = herding.drain(cloud, "drain")
    assert sum(spread) == herding.MIGRATIONS
    assert herding.distance(spread, [6, 4, 2, 0, 0]) <= 1


def test_only_the_safe_form_avoids_a_hot_host_whose_exporter_stops(
    cloud, start, start_prometheus, start_metricsd
):
    running = start(contextlib.ExitStack())
    exporters = {
        "hot": running.enter_context(Exporter("temp_c 95\n")),
        "cool": start(Exporter("temp_c 40\n")),
    }
    groups = [
        {"targets": [exporter.address], "labels": {"instance": f"{host}.example.org:9100"}}
        for host, exporter in exporters.items()
    ]
    job = {"job_name": "node", "scrape_interval": "1s", "static_configs": groups}
    prometheus = start_prometheus({"scrape_configs": [job]})
    source, safe = yaml.safe_load_all(SAFE_FORM)
    source["spec"]["prometheus"] |= {"interval": "200ms", "maxAge": "1h"}
    query = source["spec"]["prometheus"]["query"].replace(" bool", "")
    mapping = safe["spec"]["filters"][0]["params"]["mapping"]
    unsafe = [
        datasource("offenders", query, interval="200ms", maxAge="1h"),
        pipeline("unsafe", filters=[step("offenders", mapping=mapping)]),
    ]
    metricsd = start_metricsd([source, safe, *unsafe], prometheus.url)

    def wait_for(*expected):
        names = "cool-hosts", "unsafe"
        wait_until(
            lambda: tuple(metricsd.rank(exporters, name).hosts for name in names) == expected,
            f"the pipelines to pass {expected}",
        )

    wait_for(["cool"], ["cool"])
    running.close()
    wait_for(["cool"], ["hot", "cool"])

    # Nova's own weighers now prefer the hot host, which is the emptier.
    cloud.replace_hosts([*exporters])
    schedule_by(cloud, metricsd, "cool-hosts")
    assert [*cloud.boot(zone="nova:cool").values()] == ["cool"]
    assert [*cloud.boot().values()] == ["cool"]
    schedule_by(cloud, metricsd, "unsafe")
    assert [*cloud.boot().values()] == ["hot"]


def test_a_forced_host_bypasses_a_hard_filter_which_then_blocks_a_drain(
    cloud, start_prometheus, start_metricsd
):
    config = [
        datasource("bad", constant(left=1, right=1), interval="1h"),
        pipeline("hard", filters=[step("bad")]),
        pipeline("soft", filters=[step("bad", soft=True)]),
    ]
    metricsd = start_metricsd(config, start_prometheus({}).url)
    cloud.replace_hosts(["left", "right"])
    schedule_by(cloud, metricsd, "hard")
    assert cloud.boot() == {}
    [server] = cloud.boot(zone="nova:left")
    assert cloud.live_migrate(server) == "left"
    schedule_by(cloud, metricsd, "soft")
    assert cloud.live_migrate(server) == "right"


def test_rules_see_the_flavor_the_project_and_the_operation(
    cloud, start_prometheus, start_metricsd
):
    def of_project(project, host):
        return f'label_replace({constant(**{host: 1})}, "project", "{project}", "", "")'

    ours, others = cloud.project_id(), "0" * 32
    config = [
        datasource("liking", constant(best=4, good=3, fair=2, poor=1), interval="1h"),
        datasource(
            "noisy", f"{of_project(ours, 'best')} or {of_project(others, 'good')}", interval="1h"
        ),
        datasource("free_mb", constant(best=1e6, good=9000, fair=10_000, poor=1e6), interval="1h"),
        datasource("slow_link", constant(fair=1), interval="1h"),
    ]
    headroom = {"subtract": {"attribute": "memory_mb", "factor": 1.2}, "exclude": "negative"}
    filters = [
        step("noisy", match={"project": "project_id"}),
        step("free_mb", **headroom) | {"when": {"flavor": "hana.*"}},
        step("slow_link") | {"when": {"operation": "move"}},
    ]
    rules = pipeline(filters=filters, weighers=[step("liking")])
    metricsd = start_metricsd([*config, rules], start_prometheus({}).url)
    cloud.replace_hosts(["best", "good", "fair", "poor"])
    for name in "hana.large", "plain.large":
        cloud.add_flavor(name, vcpus=2, memory_mb=8192)
    schedule_by(cloud, metricsd, "p")

    [(server, host)] = cloud.boot("plain.large").items()
    assert host == "good"
    assert [*cloud.boot("hana.large").values()] == ["fair"]
    assert cloud.live_migrate(server) == "poor"


def test_each_server_has_one_record_and_shadow_steps_are_only_counted(
    cloud, start_prometheus, start_metricsd
):
    idle = {"first": 0.9, "second": 0.5, "warm": 1}
    config = [
        datasource("idle", constant(**idle), interval="1h"),
        datasource("hot", constant(warm=1), interval="1h"),
        datasource("typo", constant(**idle), interval="1h"),
        pipeline(
            filters=[step("hot"), step("typo", shadow=True)],
            weighers=[
                step("idle", scale=[0, 1]),
                step("idle", id="pack", weight=-3, scale=[0, 1], shadow=True),
            ],
            placementPenalty={"amount": 0.01, "window": "1h"},
        ),
        pipeline("closed", filters=[step("typo")]),
    ]
    metricsd = start_metricsd(config, start_prometheus({}).url)
    cloud.replace_hosts([*idle])
    schedule_by(cloud, metricsd, "p")
    servers = cloud.boot(count=2)
    assert [*servers.values()] == ["first", "first"]
    schedule_by(cloud, metricsd, "closed")
    assert cloud.boot() == {}
    wait_until(lambda: len(metricsd.decisions()) >= 3, "the records")

    [refusal] = metricsd.decisions(pipeline="closed")
    assert {(each.host, each.step) for each in refusal.rejected} == {(h, "typo") for h in idle}
    penalties = []
    for server in servers:
        [record] = metricsd.decisions(id=server)
        assert record.expected_host == record.hosts[0].explanation.host == "first"
        assert record.attributes["flavor"] == SMALL
        assert record.config_hash == metricsd.status().config_hash
        penalties.append(record.hosts[0].explanation.penalty)
    assert sorted(penalties) == [0, 0.01]
    assert {each.id for each in metricsd.decisions(id=record.request_id)} == {*servers}

    printed = metricsd.cli("decisions", "--id", server).stdout
    assert "Shadow weigher pack would have put second first" in printed
    assert metricsd.metric("steelyard_step_shadow_requests_total", step="pack") == 2
    assert metricsd.metric("steelyard_step_shadow_changed_winner_total", step="pack") == 2
    assert metricsd.metric("steelyard_step_shadow_left_no_host_total", step="typo") == 2
