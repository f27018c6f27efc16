"""What planned moves cost on real Prometheus, with a handoff and without."""

import tempfile
from pathlib import Path

from benchmarks import skipping
from lab.handoff_trial import SCRAPE_SECONDS, trial
from steelyard import terminal

TARGETS = 40


def main() -> bool:
    console = terminal.console()
    skipping.require_prometheus()
    columns = "Moves", "Scrapes", "Missed", "Longest gap", "Samples lost", "Counted twice"
    table, outcomes = terminal.table("Handoff", *columns, numeric=columns), {}
    for mode in "overlap", "immediate":
        with tempfile.TemporaryDirectory() as folder:
            o = outcomes[mode] = trial(Path(folder), mode, targets=TARGETS, reshuffles=2)
        gap = f"{o.longest_gap:.2f}"
        row = o.moves, o.scrapes, o.missed_scrapes, gap, o.lost_samples, o.counted_twice
        table.add_row(mode, *map(str, row))
    title = f"{TARGETS} targets scraped every {SCRAPE_SECONDS}s, 3 collectors, one drain"
    console.print(title, table, "Gaps are in scrape intervals.\n", sep="\n")
    safe = outcomes["overlap"]
    is_flawless = not (safe.missed_scrapes or safe.lost_samples or safe.counted_twice)
    return is_flawless and safe.moves >= 30 and outcomes["immediate"].missed_scrapes > 0
