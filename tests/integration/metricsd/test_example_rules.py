"""The example rules, unchanged, on real Prometheus."""

import platform
import shutil

import pytest

from lab.processes import CHECKOUT, Process, free_port, wait_until
from tests.metricsd.history import node_rates, prometheus_with
from tests.support.tools import require

RATES = {
    **node_rates("asleep", busy=0.01, socket_watts=[10, 10]),
    **node_rates("frugal", busy=0.5, socket_watts=[100]),
    # Each socket draws less than frugal's, so only their sum ranks this host lower.
    **node_rates("hungry", busy=0.52, socket_watts=[80, 80], stalled=0.02),
    **node_rates("full", busy=0.9, socket_watts=[110], stalled=0.004),
}
HOSTS = ["full", "hungry", "frugal", "asleep"]


@pytest.fixture(scope="module")
def metricsd(tmp_path_factory, module_servers):
    """It reads the examples as one folder, as an operator who copied them all would."""
    rules = tmp_path_factory.mktemp("rules")
    for name in ("idle-cpu", "irq-pressure", "energy-aware", "node-names"):
        shutil.copy(CHECKOUT / f"examples/{name}.yaml", rules)
    prometheus = module_servers.start(prometheus_with(RATES, module_servers.folder))
    return module_servers.start_metricsd(rules, prometheus.url)


def test_idle_cpu_scores_each_host_by_its_idle_share(metricsd):
    reply = metricsd.rank(HOSTS, "idle-cpu")
    assert reply.hosts == ["asleep", "frugal", "hungry", "full"]
    assert reply.scores == pytest.approx([0.99, 0.5, 0.48, 0.1])


def test_irq_pressure_excludes_a_stalled_host_unless_it_is_the_last(metricsd):
    assert metricsd.rank(HOSTS, "irq-pressure").hosts == ["full", "frugal", "asleep"]
    assert metricsd.rank(["hungry"], "irq-pressure").hosts == ["hungry"]


def test_energy_aware_fills_efficient_hosts_before_it_wakes_an_idle_one(metricsd):
    reply = metricsd.rank(HOSTS, "energy-aware", explain=True)
    assert reply.hosts == ["frugal", "hungry", "asleep"]
    assert [(each.host, each.step) for each in reply.rejected] == [("full", "nearly-full")]
    per_watt = [each.contributions[0].value for each in reply.explanations]
    assert per_watt == pytest.approx([2 / 100, 2.08 / 160, 0.04 / 20])


def test_node_names_learns_this_machines_name_from_a_real_node_exporter(
    start, start_prometheus, tmp_path, start_metricsd
):
    program = require("prometheus-node-exporter", "run scripts/get-node-exporter")
    address = f"127.0.0.1:{free_port()}"
    collectors = ["--collector.disable-defaults", "--collector.uname", "--collector.meminfo"]
    start(Process(program, f"--web.listen-address={address}", *collectors, log=tmp_path / "log"))
    job = {"job_name": "node", "scrape_interval": "1s", "static_configs": [{"targets": [address]}]}
    prometheus = start_prometheus({"scrape_configs": [job]})
    wait_until(lambda: prometheus.query("node_uname_info"), "the first scrape")
    config = tmp_path / "config.yaml"
    shutil.copy(CHECKOUT / "examples/node-names.yaml", config)

    metricsd = start_metricsd(config, prometheus.url)
    reply = metricsd.rank([platform.node(), address], "node-names", explain=True)
    assert reply.unknown_hosts == [address]
    [memory] = next(e for e in reply.explanations if e.host == platform.node()).contributions
    assert 0 < memory.value < 1
