"""The last hours, from the summaries to the paths that are drawn."""

import re
from types import SimpleNamespace

from allocator.api import messages
from allocator.api.pages import chart, plots
from allocator.api.timeline import KEPT_SECONDS, STEP_SECONDS, Timeline
from allocator.placement.summary import summarize
from lab.simulation import Simulation
from steelyard.v1 import allocator_pb2 as pb

START = 1_700_000_000


def summary(*loads, failing=0, unassigned=0, leads=True):
    unscraped = {"failing": {"app": failing}, "unassigned": {"app": 99}}
    return SimpleNamespace(
        collectors={n: SimpleNamespace(load=load, leaving_load=0) for n, load in enumerate(loads)},
        unassigned=unassigned,
        health=SimpleNamespace(unscraped=unscraped) if leads else None,
    )


def timeline(summaries):
    """`summaries` are by the seconds since the start."""
    found = Timeline()
    for seconds, each in summaries.items():
        found.note(each, START + seconds)
    return found.message()


def test_a_step_keeps_its_highest_values():
    noted = {0: summary(1, 2), 1: summary(5, 0, failing=2, unassigned=1), 2: summary(3, 3)}
    points = timeline(noted | {STEP_SECONDS: summary(1)}).points
    assert [(p.load, p.fullest_load, p.unscraped_targets) for p in points] == [(6, 5, 3), (1, 1, 0)]


def test_only_the_last_hours_are_kept_and_a_spike_survives_the_drawing():
    noted = {at: summary(at % 70) for at in range(0, 2 * KEPT_SECONDS, STEP_SECONDS // 2)}
    noted[KEPT_SECONDS * 3 // 2] = summary(1, failing=40)
    message = timeline(noted)
    assert len(message.points) == KEPT_SECONDS // STEP_SECONDS
    unscraped, load, _ = plots.draw(message).each
    [spike] = re.findall(r"H([0-9.]+)V0\.0", unscraped.line)
    assert (unscraped.highest, round(float(spike) / 10)) == (40, 5)
    assert len(load.line) < 3000


def test_what_a_follower_did_not_know_is_a_gap_and_not_zero():
    noted = {at: summary(7, leads=at >= 50) for at in range(0, 100, STEP_SECONDS)}
    unscraped, load, _ = plots.draw(timeline(noted)).each
    assert (unscraped.line.split()[0], load.line.split()[0]) == ("M50.0", "M0.0")


def test_a_time_with_no_points_breaks_the_line():
    _, load, _ = plots.draw(timeline({0: summary(4), 90: summary(2)})).each
    assert load.line == "M0.0 0.0H10.0M90.0 50.0H100.0"


def test_a_target_in_a_handoff_counts_once_in_the_total_and_under_its_job_in_both_bars():
    simulation = Simulation(2)
    simulation.discover(["t"])
    simulation.measure({"t": 70})
    simulation.run(30)
    simulation.drain(simulation.owners()["t"])
    [point] = timeline({0: summarize(simulation.allocation)}).points
    assert point.load == 70
    request = pb.ListCollectorsRequest(include_breakdown=True)
    fleet = messages.collectors(request, simulation.allocation, 0, simulation.now).collectors
    bars = chart.draw(fleet, fleet).bars
    assert [[(s.job, s.load) for s in bar.segments] for bar in bars] == [[("app", 70)]] * 2
