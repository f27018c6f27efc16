"""Short forms of the benchmarks `roll` and `giant`. They mostly wait, so they run side by side."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import collector_set, giant_trial, roll_trial
from lab.collector_set import Spec

ROLL = Spec(replicas=3, scrape_seconds=2, poll_seconds=1, pre_stop_seconds=15)
GIANT = Spec(replicas=3, scrape_seconds=3, poll_seconds=1, memory_limit=giant_trial.MEMORY_LIMIT)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("trials")


@pytest.fixture(scope="module")
def trials(control_plane, otelcol, folder):
    plane = control_plane
    with collector_set.controller(folder, plane), ThreadPoolExecutor() as pool:
        yield {
            "roll": pool.submit(
                roll_trial.trial, folder / "roll", plane, ROLL, targets=12, rolled=1
            ),
            "giant": pool.submit(
                giant_trial.trial, folder / "giant", plane, GIANT, targets=12, seconds=40
            ),
        }


def test_a_roll_and_a_scale_in_miss_no_scrape_and_leave_even_lists(trials):
    assert trials["roll"].result() == roll_trial.Outcome(0, [4, 4, 4], 0, [6, 6])


def test_a_target_that_kills_its_collector_harms_no_other_collectors_targets(trials, folder):
    outcome = trials["giant"].result()
    assert (outcome.collectors_killed, outcome.missed_by_others) == (1, [0] * 8)
    (log,) = folder.glob("giant/allocator-*.log")
    assert '"cause": "oom_killed"' in log.read_text()
