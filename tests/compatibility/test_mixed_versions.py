"""A release's own code, running beside today's."""

import html
import json
import os
import sys

import pytest

from lab import nova, stack
from lab.failover_trial import election_flags
from lab.processes import Process, wait_until
from tests.compatibility import reports
from tests.compatibility.releases import FOLDER
from tests.metricsd.builders import constant, datasource, pipeline, step
from tests.support.tools import missing

HOSTS = ["a", "b", "c", "d"]
# The query for each host's score, the host that is filtered out, and the ranking that follows.
ROUNDS = [
    (constant(a=0.1, b=0.9, c=0.5, d=0.7), "d", ["b", "c", "a"]),
    (constant(a=0.8, b=0.2, d=0.7), "c", ["a", "d", "b"]),
]

NOVA_CONF = """
[filter_scheduler]
available_filters = steelyard.nova.SteelyardFilter
enabled_filters = SteelyardFilter
weight_classes = steelyard.nova.SteelyardWeigher
[steelyard]
pipeline = p
address = {}
"""


def rules(scores, stalled):
    return [
        datasource("idle", scores),
        datasource("stalled", constant(**{stalled: 1})),
        # A reader that took either request step for a plain one would give another ranking.
        pipeline(
            filters=[step("stalled"), step("idle", subtract={"attribute": "vcpus"})],
            weighers=[step("idle", id="reversed", weight=-9, when={"flavor": "x"}), step("idle")],
        ),
    ]


@pytest.fixture
def metricsd(start_metricsd, start_prometheus):
    return start_metricsd(rules(*ROUNDS[0][:2]), start_prometheus({}).url)


def each_ranking(metricsd):
    """Changes the rules under whoever follows them."""
    for scores, stalled, ranking in ROUNDS:
        metricsd.reload(*rules(scores, stalled))
        yield ranking


@pytest.mark.parametrize("way", ["follow", "Follower"])
def test_the_released_client_follows_todays_metricsd(released_code, metricsd, start, tmp_path, way):
    arguments = FOLDER / "client_program.py", way, metricsd.grpc_address, *HOSTS
    client = start(Process(sys.executable, *arguments, log=tmp_path / "log", env=released_code.env))

    def latest():
        client.check_running()
        lines = [line for line in client.output().split("\n")[:-1] if line.startswith("[")]
        return json.loads(lines[-1]) if lines else None

    for ranking in each_ranking(metricsd):
        wait_until(lambda ranking=ranking: metricsd.rank(HOSTS).hosts == ranking, "the new rules")
        expected = [ranking, list(metricsd.rank(HOSTS).scores)]
        wait_until(lambda expected=expected: latest() == expected, f"the client to say {expected}")
    assert released_code.ran("steelyard", client.output())
    assert metricsd.metric("steelyard_pipeline_outdated_watchers") == 1


@pytest.mark.parametrize(("age", "eventlet"), [("oldest", True), ("newest", False)])
def test_the_released_nova_plugin_follows_todays_metricsd(
    released_code, metricsd, start, tmp_path, monkeypatch, age, eventlet
):
    python = nova.find_python(age) or missing("Nova not found: run scripts/get-nova")
    conf = NOVA_CONF.format(metricsd.grpc_address)
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", os.environ | released_code.env)
        scheduler = nova.Scheduler(python, tmp_path / "nova", conf, eventlet=eventlet)
    start(scheduler)
    for ranking in each_ranking(metricsd):
        wait_until(lambda ranking=ranking: scheduler.boot(HOSTS).ranking == ranking, str(ranking))
    assert released_code.ran("steelyard", scheduler.output())


def test_a_rolling_update_and_its_rollback_move_nothing(
    release, released_code, state, control_plane, namespace, start_allocator
):
    # A long lease, so that a busy machine causes no election. A leader that stops gives it up.
    election = election_flags(control_plane.kubeconfig, namespace.name, "30s")

    def replica(*flags, released):
        env = released_code.env if released else None
        started = start_allocator(state / "allocator.yaml", *election, *flags, env=env)
        assert released_code.ran("allocator", started.output()) == released
        return started

    def hand_over(leader, follower, expected):
        assert not follower.metric("steelyard_allocator_leader")
        assert reports.report(follower) == expected
        assert leader.stop() == 0
        wait_until(lambda: follower.metric("steelyard_allocator_leader"), "the follower to lead")
        reports.wait_placed(follower)
        assert reports.report(follower) == expected
        assert reports.moves(follower) == []

    def change(leader, follower, weight):
        """Through the follower, which passes the calls on. It gets the results as changes."""
        before = reports.report(leader)
        busiest = max(before["collectors"], key=lambda name: before["collectors"][name]["targets"])
        reports.set_override(follower, match={"instance": "node-9:9100"}, weight=weight)
        # The drain needs somewhere to put the targets.
        idle = next(n for n, c in before["collectors"].items() if "draining" in c["states"])
        reports.undrain(follower, idle)
        reports.drain(follower, busiest)
        after = reports.report(leader)
        assert after["overrides"]["0"]["weight"] == weight
        assert "draining" in after["collectors"][busiest]["states"]
        return after

    # Only the first has a state folder, so the others know only what their leader sent.
    old = replica(f"--state-dir={state}", released=True)
    reports.wait_placed(old)
    new = replica(released=False)
    assert reports.report(new) == reports.read(release / "state/report.json")
    hand_over(old, new, change(old, new, weight=5))

    old_again = replica(released=True)
    hand_over(new, old_again, change(new, old_again, weight=7))


def test_the_release_opens_what_todays_allocator_has_stored(released_code, state, start_allocator):
    new = start_allocator(state / "allocator.yaml", f"--state-dir={state}")
    reports.wait_placed(new)
    collectors = reports.report(new)["collectors"]
    reports.undrain(new, next(n for n, c in collectors.items() if "draining" in c["states"]))
    reports.drain(new, max(collectors, key=lambda name: collectors[name]["targets"]))
    (state / "allocator.db").unlink()  # so that the whole file is today's work
    served, moves = reports.report(new)["served"], reports.moves(new)
    assert moves
    assert new.stop() == 0

    old = start_allocator(state / "allocator.yaml", f"--state-dir={state}", env=released_code.env)
    assert released_code.ran("allocator", old.output())
    assert reports.report(old)["served"] == served
    assert old.stop() == 0

    again = start_allocator(state / "allocator.yaml", f"--state-dir={state}")
    assert reports.moves(again)[-len(moves) :] == moves


def test_todays_pages_and_tables_mask_what_a_released_leader_does_not(
    released_code, control_plane, namespace, start_allocator
):
    config = stack.allocator_config({"app": ["kept:80", "dropped:80"]}, ["c0"], "30s")
    [job] = config["config"]["scrape_configs"]
    job["static_configs"][0]["labels"] = {"__param_token": "hunter2"}
    job["relabel_configs"] = [
        {"source_labels": ["__param_token"], "target_label": "instance"},
        {"source_labels": ["__address__", "instance"], "regex": "dropped.*", "action": "drop"},
    ]
    election = election_flags(control_plane.kubeconfig, namespace.name, "30s")
    old = start_allocator(config, *election, env=released_code.env)
    assert released_code.ran("allocator", old.output())
    new = start_allocator(config, *election)
    assert not new.metric("steelyard_allocator_leader")

    shown = [new.get("/ui/targets").text]
    for name in "kept:80", "dropped:80":
        shown += new.get("/ui/target", job="app", name=name).text, new.cli("explain", name).stdout
        assert "hunter2" in new.cli("explain", name, "--json").stdout
    for text in map(html.unescape, shown):
        assert "<secret>" in text
        assert "hunter2" not in text
