"""`explain`, `weight` and `collectors` put the answer first, and say what went amiss."""

import pytest

from lab import stack
from lab.processes import wait_until
from tests.support.commands import invoke
from tests.support.reports import report

POD, APP = "__meta_kubernetes_pod_name", "__meta_kubernetes_pod_label_app"
PORTS = {"web-0": 1, "sidecars-0": 9, "forgotten-0": 1}


def keep(label, regex):
    return {"source_labels": [label], "regex": regex, "action": "keep"}


@pytest.fixture(scope="module")
def allocator(module_servers):
    """As with monitors, each of 23 jobs discovers every pod, and keeps only its own."""
    labels = {f"__meta_kubernetes_pod_label_l{n}": "x" for n in range(60)}
    pods = [
        {
            "targets": [f"{pod}.svc:{9000 + n}" for n in range(ports)],
            "labels": labels | {POD: pod, APP: pod.removesuffix("-0")},
        }
        for pod, ports in PORTS.items()
    ]
    rules = {f"monitor-{n}": [keep(APP, f"other-{n}")] for n in range(20)}
    rules |= {"app": [keep(APP, "web")], "mesh": [keep(APP, "sidecars")]}
    rules["nearly"] = [keep(APP, "forgotten"), keep("__address__", ".*:9999")]
    config = stack.allocator_config(
        {}, ["c0", "c1"], "1m", lost_after="1h", reports={"enabled": True}
    )
    config["steelyard"]["rebalance"] = {"enabled": False}
    config["config"]["scrape_configs"] = [
        {"job_name": name, "static_configs": pods, "relabel_configs": each}
        for name, each in rules.items()
    ]
    return module_servers.start_allocator(config)


@pytest.fixture
def cli(allocator):
    return lambda *arguments: invoke(*arguments, f"--allocator={allocator.grpc_address}").output


def test_a_healthy_pod_is_explained_in_ten_lines_and_the_rest_on_request(allocator, cli):
    lines = allocator.cli("explain", "web-0").stdout.splitlines()
    assert len(lines) <= 10
    assert [line.split()[0] for line in lines[:4]] == ["Target", "Scrapes", "Weight", "Owner"]
    assert "22 matches are dropped, in 22 jobs" in lines[-2]
    assert cli("explain", "web-0", "--all").count("dropped by relabel_configs[0]") == 22
    assert f'{APP}="web"' in cli("explain", "web-0", "--job=mesh")


def test_a_pod_with_many_ports_gets_a_line_for_each(cli):
    lines = cli("explain", "sidecars-0").splitlines()
    assert lines[0] == "9 targets are kept."
    assert [line.split()[0] for line in lines[3:9]] == ["mesh"] * 6
    assert lines[9] == "and 3 more"
    assert "at least 100 matches are dropped" in lines[-2]


def test_a_pod_that_no_job_keeps_shows_the_job_that_came_nearest(cli):
    lines = cli("explain", "forgotten-0").splitlines()
    assert len(lines) <= 10
    assert lines[0].startswith("Not scraped: 23 matches are dropped, in 23 jobs.")
    assert "in job nearly" in lines[2]


@pytest.mark.parametrize(
    ("match", "hint"),
    [
        (["jbo=mesh"], "No target has the label 'jbo'; did you mean 'job'?"),
        (["colour=red"], "No target has the label 'colour'. After relabeling, they have instance"),
        (["job=mes"], "No whole value of job matches 'mes'; did you mean 'mesh'?"),
        (["job=xyz"], "Its values are app, mesh."),
        (["job=app", "instance=sidecars.*"], "no target matches all of them"),
    ],
)
def test_an_override_that_matches_nothing_says_why(cli, match, hint):
    assert hint in cli("weight", *match, "--set=2", "--dry-run")
    assert hint in cli("weight", *match, "--set=2")
    cli("weight", *match, "--clear")


def test_a_dry_run_says_when_a_dedicated_collector_cannot_be_had(cli):
    said = cli("weight", "job=mesh", "--dedicated", "--dry-run")
    assert "8 targets would not get a dedicated collector" in said
    assert "not get a dedicated" not in cli("weight", "job=app", "--dedicated", "--dry-run")


def test_a_weight_is_said_with_what_it_counts_as(allocator, cli):
    command = "weight", "job=mesh", "--set=1000"
    assert "counts as 1,000 ordinary targets" in cli(*command, "--dry-run")
    for name in "c0", "c1":
        report(allocator.url, name, {"web-0.svc:9000": 800})
    wait_until(lambda: allocator.metric("steelyard_allocator_measured_ratio"), "the size")
    for said in cli(*command, "--dry-run"), cli(*command):
        assert "counts as 800,000 samples per scrape: 1,000 times the median" in said
        assert "If you meant 1,000 samples, give --set 1." in said
    assert "800,000 samples" in cli("weight")
    explained = cli("explain", "sidecars-0.svc:9000")
    assert "800,000: the override for job=mesh says 1000, times the 800 samples" in explained


def test_an_empty_collector_points_to_rebalancing_until_that_is_on(start_allocator, tmp_path):
    """After a restart, nothing remembers which targets a collector had before it left."""
    config = stack.allocator_config({"app": ["a", "b", "c", "d"]}, ["c0"], "1m", lost_after="1h")
    state = f"--state-dir={tmp_path / 'state'}"
    start_allocator(config, state).stop()
    config["steelyard"]["collectors"].append({"name": "c1"})
    allocator = start_allocator(config, state)
    allocator.get("/jobs/app/targets", collector_id="c1")

    def said():
        return invoke("collectors", f"--allocator={allocator.grpc_address}").output

    assert "c1 stays empty, as rebalancing is off." in said()
    assert "set steelyard.rebalance.enabled to true" in said()
    config["steelyard"]["rebalance"] = {"enabled": True}
    stack.write_yaml(allocator.config, config)
    wait_until(lambda: "stays empty" not in said(), "the hint to go")
