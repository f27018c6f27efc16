"""The examples that see the request, unchanged, on real Prometheus."""

import re
import shutil

import pytest

from lab.processes import CHECKOUT
from lab.servers import run
from steelyard.cli.metricsd_views import MOST_ROWS
from tests.metricsd.builders import constant, datasource, pipeline, step, write
from tests.metricsd.history import prometheus_with

GIB = 1024
FREE_MB = {"small": 10 * GIB, "medium": 70 * GIB, "large": 500 * GIB}
HOSTS = list(FREE_MB)
VMS = [
    ("small", "red", 8),
    ("medium", "red", 2),
    ("medium", "red", 2),
    ("large", "blue", 12),
    ("medium", "blue", 3),
    ("quiet", "red", 0.1),
]


def history():
    rates, gauges = {}, {}
    for n, (host, project, cores) in enumerate(VMS):
        labels = f'instance="{host}.example.org:9177",domain="instance-{n}"'
        rates[f"libvirt_domain_info_cpu_time_seconds_total{{{labels}}}"] = cores
        gauges[f'libvirt_domain_openstack_info{{{labels},project_id="{project}"}}'] = 1
    for host in (*HOSTS, "quiet", "empty"):
        gauges[f'libvirt_up{{instance="{host}.example.org:9177"}}'] = 1
    for host, free in FREE_MB.items():
        gauges[f'node_memory_MemAvailable_bytes{{instance="{host}:9100"}}'] = free * 2**20
        labels = f'{{hostname="{host}.example.org",resourcetype="MEMORY_MB"}}'
        for name, value in {"total": 513 * GIB, "reserved": GIB, "usage": 512 * GIB - free}.items():
            gauges[f"openstack_placement_resource_{name}{labels}"] = value
    return rates, gauges


@pytest.fixture(scope="module")
def prometheus(module_servers):
    rates, gauges = history()
    return module_servers.start(prometheus_with(rates, module_servers.folder, gauges))


@pytest.fixture(scope="module")
def metricsd(tmp_path_factory, module_servers, prometheus):
    rules = tmp_path_factory.mktemp("rules")
    for name in ("noisy-projects", "flavor-headroom", "bin-packing"):
        shutil.copy(CHECKOUT / f"examples/{name}.yaml", rules)
    return module_servers.start_metricsd(rules, prometheus.url)


@pytest.mark.parametrize(
    ("pipeline", "attributes", "expected"),
    [
        ("noisy-projects", {"project_id": "red"}, ["large", "medium", "small"]),
        ("noisy-projects", {"project_id": "blue"}, ["small", "medium", "large"]),
        ("flavor-headroom", {"flavor": "hana.xl", "memory_mb": "65536"}, ["large"]),
        ("flavor-headroom", {"flavor": "m1.xl", "memory_mb": "65536"}, ["medium", "large"]),
        ("flavor-headroom", {"flavor": "hana.xl", "memory_mb": "999999"}, []),
        ("flavor-headroom", {"flavor": "m1.xl", "memory_mb": "999999"}, HOSTS),
        ("bin-packing", {"memory_mb": "4096"}, ["small", "medium", "large"]),
        ("bin-packing", {"memory_mb": "65536"}, ["medium", "large"]),
    ],
)
def test_each_example_ranks_by_the_request(metricsd, pipeline, attributes, expected):
    # Both orders, so that a tie could not pass for a preference.
    for candidates in (HOSTS, HOSTS[::-1]):
        reply = metricsd.rank(candidates, pipeline, attributes=attributes)
        if pipeline == "flavor-headroom":  # It has no weigher.
            assert reply.hosts == sorted(expected, key=candidates.index)
        else:
            assert reply.hosts == expected


def test_a_host_with_no_noisy_project_is_known_and_preferred(metricsd):
    candidates = ["small", "quiet", "empty", "misnamed"]
    reply = metricsd.rank(candidates, "noisy-projects", attributes={"project_id": "red"})
    assert reply.hosts == ["quiet", "empty", "misnamed", "small"]
    assert reply.unknown_hosts == ["misnamed"]


def test_the_command_says_which_steps_did_not_apply_and_status_counts_them(metricsd):
    attributes = "--attr", "flavor=m1.xl", "--attr", "memory_mb=4G"
    printed = metricsd.cli("rank", "flavor-headroom", *HOSTS, *attributes, "--explain").stdout
    assert "Did not apply: hana-headroom, because flavor is 'm1.xl'" in printed
    assert "Did not apply: room, because memory_mb is '4G', not a number" in printed
    assert "such as room: memory_mb is '4G'" in " ".join(metricsd.cli("status").stdout.split())
    name = "steelyard_pipeline_skipped_steps_total"
    assert metricsd.metric(name, pipeline="flavor-headroom", cause="malformed") == 1

    refused = metricsd.cli("rank", "flavor-headroom", *HOSTS, "--attr", "flavor")
    assert refused.returncode == 2
    assert "KEY=VALUE" in refused.stderr


def test_the_pages_show_the_rule_and_rank_with_attributes(metricsd):
    page = metricsd.get("/ui/pipeline?name=flavor-headroom").text
    assert "when flavor matches hana.*" in page
    query = (
        "pipeline=flavor-headroom&hosts=small&attributes=flavor%3Dhana.xl%0D%0Amemory_mb%3D65536"
    )
    assert "Every one of these hosts is refused" in metricsd.get(f"/ui/rank?{query}").text


@pytest.mark.parametrize("others", [1, MOST_ROWS], ids=["ranking", "long-list"])
def test_a_dry_run_ranks_a_create(prometheus, tmp_path, others):
    idle = constant(warm=1, **{f"host{n}": 0 for n in range(others)})
    filters = [
        step("hot", id=f"on-{operation}", when={"operation": operation})
        for operation in ("move", "create")
    ]
    sources = datasource("hot", constant(warm=1)), datasource("idle", idle)
    rules = write(tmp_path / "c.yaml", *sources, pipeline(filters=filters, weighers=[step("idle")]))
    flags = f"--config-file={rules}", f"--prometheus-url={prometheus.url}"
    printed = run("steelyard-metricsd", *flags, "--once", check=True).stdout
    [row] = (line for line in printed.partition("Ranking by")[2].splitlines() if "warm" in line)
    assert "on-create" in row
    assert "on-move" not in row
    assert "Did not apply: on-move, because operation is 'create'" in printed


@pytest.mark.parametrize(
    ("example", "attributes", "expected"),
    [
        ("noisy-projects", ["project_id=blue"], r"medium.*large"),
        ("flavor-headroom", ["flavor=hana.xl", "memory_mb=65536"], r"rejected.*medium +hana-"),
        ("bin-packing", ["memory_mb=65536"], r"medium.*large.*rejected.*small"),
    ],
)
def test_a_dry_run_takes_attributes(prometheus, example, attributes, expected):
    flags = [
        f"--config-file={CHECKOUT}/examples/{example}.yaml",
        f"--prometheus-url={prometheus.url}",
    ]
    flags += [f"--attr={each}" for each in attributes]
    printed = run("steelyard-metricsd", *flags, "--once", check=True).stdout
    assert re.search(expected, printed.partition("Ranking by")[2], re.DOTALL)
    assert "Did not apply" not in printed


@pytest.mark.parametrize(
    ("flags", "error"),
    [(["--once", "--attr=flavor"], "KEY=VALUE"), (["--check", "--attr=a=b"], "needs --once")],
)
def test_a_misused_attr_is_refused(tmp_path, flags, error):
    refused = run("steelyard-metricsd", f"--config-file={tmp_path}", *flags)
    assert refused.returncode == 2
    assert error in refused.stderr


def test_check_warns_of_a_template_in_a_query(tmp_path):
    config = write(tmp_path / "c.yaml", datasource("d", 'cpu{project="{{ .project_id }}"}'))
    checked = run("steelyard-metricsd", f"--config-file={config}", "--check", check=True)
    assert "spec.prometheus.query: {{ .project_id }} is not filled in" in checked.stderr


def test_a_match_label_that_the_series_lack_is_not_blamed_on_the_mapping(
    prometheus, start_metricsd
):
    match = {"tenant": "project_id"}
    steps = [step("d", match=match), step("d", id="e", match=match, mapping={"label": "node"})]
    rules = [datasource("d", constant(a=1)), pipeline(weighers=steps)]
    metricsd = start_metricsd(rules, prometheus.url)
    printed = " ".join(metricsd.cli("status").stdout.split())
    assert "(no label tenant to match; has instance); check its match" in printed
    assert "(no label node; has instance); check its mapping" in printed
    assert metricsd.get("/").text.count("Check its match.") == 1
