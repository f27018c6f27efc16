"""The whole loop, and short forms of the trials that `make bench` runs at length."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from lab import crash_trial, handoff_trial, soak
from lab.processes import CHECKOUT
from lab.servers import run
from tests.support.tools import require


def test_the_demo_balances_real_collectors_ranks_hosts_and_leaves_nothing(tmp_path, monkeypatch):
    require("prometheus", "run scripts/get-prometheus")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # Not by run(), whose time limit is too short for the demo on a busy machine.
    command = sys.executable, "-m", "lab.demo", "--once"
    demo = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=480)
    assert demo.returncode == 0, demo.stdout + demo.stderr

    by_count, by_size = map(float, re.findall(r"carries ([0-9.]+) x the mean", demo.stdout))
    assert by_count > 1.2
    assert by_size <= 1.05
    assert re.findall(r"compute-node-0(\d)", demo.stdout) == ["3", "4", "1", "2"]
    assert "node-irq-pressure-filter" in demo.stdout
    assert not list(tmp_path.iterdir())
    assert str(tmp_path) not in run("ps", "-A", "-ww", "-o", "args").stdout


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
