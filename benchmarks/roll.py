"""A roll and a scale-in of real collectors, under Steelyard and under the Target Allocator."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks import skipping
from lab import collector_set, roll_trial
from lab.collector_set import Spec
from steelyard import terminal

TARGETS = 30
OURS = Spec(replicas=3, scrape_seconds=2, pre_stop_seconds=25)
SPECS = {
    "Steelyard": OURS,
    "Target Allocator": replace(OURS, uses_target_allocator=True),
    "Steelyard, no preStop": replace(OURS, pre_stop_seconds=0),
    "Target Allocator, no preStop": replace(OURS, pre_stop_seconds=0, uses_target_allocator=True),
}


def main() -> bool:
    skipping.require_collector_pods()
    with tempfile.TemporaryDirectory() as folder, collector_set.cluster(Path(folder)) as plane:

        def run(name: str) -> roll_trial.Outcome:
            own_folder, spec = Path(folder, name), SPECS[name]
            return roll_trial.trial(own_folder, plane, spec, targets=TARGETS, rolled=spec.replicas)

        with ThreadPoolExecutor(len(SPECS)) as pool:
            outcomes = dict(zip(SPECS, pool.map(run, SPECS), strict=True))
    columns = "Missed in the roll", "Targets after it", "Missed in the scale-in", "Targets after"
    table = terminal.table("Allocator", *columns, numeric=columns)
    for name, o in outcomes.items():
        rolled, scaled = ("/".join(map(str, each)) for each in (o.after_roll, o.after_scale_in))
        table.add_row(name, str(o.missed_in_roll), rolled, str(o.missed_in_scale_in), scaled)
    title = f"{TARGETS} targets scraped every {OURS.scrape_seconds}s, {OURS.replicas} collectors"
    terminal.console().print(title, table, "", sep="\n")
    return outcomes["Steelyard"] == roll_trial.Outcome(0, [10, 10, 10], 0, [15, 15])
