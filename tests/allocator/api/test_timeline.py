"""The last hours, from the summaries to the paths that are drawn."""

import re
from types import SimpleNamespace

from allocator.api.pages import plots
from allocator.api.timeline import KEPT_SECONDS, STEP_SECONDS, Timeline

START = 1_700_000_000


def summary(*loads, failing=0, unassigned=0, leads=True):
    unscraped = {"failing": {"app": failing}, "unassigned": {"app": 99}}
    return SimpleNamespace(
        collectors={n: SimpleNamespace(load=load) for n, load in enumerate(loads)},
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
