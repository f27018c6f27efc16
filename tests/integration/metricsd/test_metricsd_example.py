"""examples/nova-pipeline.yaml, unchanged, on a Prometheus that holds node-exporter's counters."""

import json

import pytest

from lab.processes import CHECKOUT, free_port
from lab.servers import run
from steelyard.v1 import metricsd_pb2 as pb
from tests.metricsd.history import prometheus_with

EXAMPLE = CHECKOUT / "examples/nova-pipeline.yaml"
PIPELINE = "nova-external-scheduler"
NODES = [f"compute-node-0{n}" for n in (1, 2, 3, 4)]

# The share of time that each host is busy, and stalled on IRQs. The last is not in the table.
FLEET = {5: (0.57, 0), 6: (0.05, 0.02), 7: (0.1, 0.001), 8: (0.3, 0), 9: (0.2, 0)}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    rates = {}
    for host, (busy, stalled) in FLEET.items():
        instance = f'instance="10.0.0.{host}:9100"'
        rates[f'node_cpu_seconds_total{{{instance},mode="user"}}'] = busy
        rates[f'node_cpu_seconds_total{{{instance},mode="idle"}}'] = 1 - busy
        rates[f"node_pressure_irq_stalled_seconds_total{{{instance}}}"] = stalled
    with prometheus_with(rates, tmp_path_factory.mktemp("prometheus")) as server:
        yield server


@pytest.fixture(scope="module")
def metricsd(prometheus, module_servers):
    config = module_servers.folder / "config.yaml"
    config.write_bytes(EXAMPLE.read_bytes())
    return module_servers.start_metricsd(config, prometheus.url)


def test_the_idlest_host_that_is_free_of_irq_pressure_wins(metricsd):
    reply = metricsd.rank(NODES, PIPELINE, explain=True)
    assert reply.hosts == [NODES[2], NODES[3], NODES[0]]
    assert [(r.host, r.step) for r in reply.rejected] == [(NODES[1], "node-irq-pressure-filter")]
    idle = [each.contributions[0].value for each in reply.explanations]
    assert idle == pytest.approx([0.8, 0.4, -0.14])


def test_it_works_the_same_with_a_bool_comparison(metricsd, prometheus, tmp_path, start_metricsd):
    config = tmp_path / "config.yaml"
    config.write_text(EXAMPLE.read_text().replace("> 0.005", "> bool 0.005"))
    with_bool = start_metricsd(config, prometheus.url)
    assert with_bool.rank(NODES, PIPELINE).hosts == metricsd.rank(NODES, PIPELINE).hosts
    rules = [daemon.status().pipelines[0].filters[0].exclude for daemon in (metricsd, with_bool)]
    assert rules == [pb.EXCLUDE_RULE_PRESENT, pb.EXCLUDE_RULE_NONZERO]


def test_a_host_that_the_table_lacks_is_reported(metricsd):
    assert metricsd.status().pipelines[0].weighers[0].unmapped_examples == ["10.0.0.9:9100"]
    assert metricsd.metric("steelyard_step_unmapped_series", kind="weigher") == 1
    assert "1 unmapped series, such as 10.0.0.9:9100" in metricsd.cli("status").stdout


def test_the_rank_command_gives_reasons_and_keeps_names_as_text(metricsd):
    printed = metricsd.cli("rank", PIPELINE, *NODES, "[red]\x1b[2J", "--explain").stdout
    assert printed.splitlines()[2].split() == ["1", NODES[2], "0.904", "0.8", "→", "+0.904"]
    assert "the query returned it, with value 0.02" in printed
    assert "No step has data for: [red]\\x1b[2J" in printed
    as_json = json.loads(metricsd.cli("rank", PIPELINE, *NODES, "--json").stdout)
    assert as_json["hosts"][0] == NODES[2]


@pytest.mark.parametrize("command", ["rank typo a", "watch typo"])
def test_a_failed_command_is_one_line(metricsd, command):
    result = metricsd.cli(*command.split())
    assert result.returncode == 1
    assert result.stderr == f"error: no pipeline is named 'typo'; the pipelines are: {PIPELINE}\n"


def test_once_prints_what_would_be_decided(prometheus):
    flags = ["--config-file", EXAMPLE, "--once", "--prometheus-url"]
    result = run("steelyard-metricsd", *flags, prometheus.url)
    assert result.returncode == 0
    assert "10.0.0.9:9100" in result.stdout
    assert ["1", NODES[2]] in [line.split()[:2] for line in result.stdout.splitlines()]

    failed = run("steelyard-metricsd", *flags, f"http://127.0.0.1:{free_port()}")
    assert failed.returncode == 1
    assert "Connection refused" in failed.stdout


def test_once_shows_what_a_lone_soft_filter_excludes(prometheus):
    flags = ["--config-file", EXAMPLE.with_name("irq-pressure.yaml"), "--once"]
    printed = run("steelyard-metricsd", *flags, "--prometheus-url", prometheus.url).stdout
    assert ["10.0.0.6", "0.000", "1", "irq-stalled"] in map(str.split, printed.splitlines())
    assert "return nothing passes" in printed
    assert "Skipped" not in printed


def test_check_exits_with_0_or_2(tmp_path):
    assert run("steelyard-metricsd", "--config-file", EXAMPLE, "--check").returncode == 0
    broken = tmp_path / "broken.yaml"
    broken.write_text(EXAMPLE.read_text().replace("weight:", "wieght:"))
    result = run("steelyard-metricsd", "--config-file", broken, "--check")
    assert result.returncode == 2
    assert result.stderr.endswith("weighers[0].wieght: unknown key; did you mean 'weight'?\n")
