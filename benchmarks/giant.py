"""A target that kills any real collector, under Steelyard and under the Target Allocator."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks import skipping
from lab import collector_set, giant_trial
from lab.collector_set import Spec
from lab.giant_trial import GIANT_SAMPLES, MEMORY_LIMIT
from steelyard import terminal

TARGETS = 86
SECONDS = 1500
OURS = Spec(replicas=4, scrape_seconds=5, memory_limit=MEMORY_LIMIT)
SPECS = {
    "Steelyard": OURS,
    "Steelyard with reports": replace(OURS, settings={"reports": {"enabled": True}}),
    "Target Allocator": replace(OURS, uses_target_allocator=True),
}


def main() -> bool:
    skipping.require_collector_pods()
    with tempfile.TemporaryDirectory() as folder, collector_set.cluster(Path(folder)) as plane:

        def run(name: str) -> giant_trial.Outcome:
            own_folder, spec = Path(folder, name), SPECS[name]
            return giant_trial.trial(own_folder, plane, spec, targets=TARGETS, seconds=SECONDS)

        with ThreadPoolExecutor(len(SPECS)) as pool:
            outcomes = dict(zip(SPECS, pool.map(run, SPECS), strict=True))
    columns = "Kills", "Pods killed", "Neighbours", "They missed", "Others missed", "Recovery"
    table = terminal.table("Allocator", *columns, numeric=columns)
    for name, o in outcomes.items():
        missed = sum(o.missed_by_neighbours), sum(o.missed_by_others)
        row = o.kills, o.collectors_killed, len(o.missed_by_neighbours), *missed
        recovery = "none" if o.recovery is None else f"{o.recovery:.0f}s"
        table.add_row(name, *(f"{count:,}" for count in row), recovery)
    title = f"{SECONDS}s after one of {TARGETS} targets has grown to {GIANT_SAMPLES:,} samples"
    note = "Neighbours shared its first collector. Recovery is when the last was scraped again.\n"
    terminal.console().print(title, table, note, sep="\n")
    ours = [o for name, o in outcomes.items() if not SPECS[name].uses_target_allocator]
    return all(not any(o.missed_by_others) and o.recovery is not None for o in ours)
