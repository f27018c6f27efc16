"""The whole loop, and short forms of the trials that `make bench` runs at length."""

from concurrent.futures import ThreadPoolExecutor

from lab import crash_trial, handoff_trial, soak
from tests.support.tools import require


def test_a_drain_misses_no_scrape_where_an_immediate_one_does(tmp_path):
    require("prometheus", "run scripts/get-prometheus")
    with ThreadPoolExecutor() as pool:
        overlap, immediate = pool.map(
            lambda mode: handoff_trial.trial(tmp_path / mode, mode, targets=12, reshuffles=0),
            ["overlap", "immediate"],
        )
    assert overlap.moves == 4
    assert (overlap.missed_scrapes, overlap.lost_samples, overlap.counted_twice) == (0, 0, 0)
    assert immediate.missed_scrapes > 0


def test_kill_9_moves_nothing_and_shortens_no_list(tmp_path):
    witness = crash_trial.trial(tmp_path, kills=7)
    assert witness.faults == []
    assert witness.kills_mid_handoff > 0


def test_every_fault_once_loses_nothing_and_needs_no_help(tmp_path):
    require("prometheus", "run scripts/get-prometheus")
    report = soak.trial(tmp_path, seconds=0.5, rounds=1)
    assert report.faults == set()
    assert report.moves > 0
