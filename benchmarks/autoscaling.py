"""Real collectors follow the desired count while the load triples and falls again."""

import tempfile
from pathlib import Path

from benchmarks import skipping
from lab import autoscaling_trial, collector_set
from lab.autoscaling_trial import LARGE, SMALL, TARGET_LOAD


def main() -> bool:
    skipping.require_collector_pods()
    with tempfile.TemporaryDirectory() as folder, collector_set.cluster(Path(folder)) as plane:
        seen = autoscaling_trial.trial(Path(folder, "set"), plane)
    peak = seen.replicas.index(max(seen.replicas))
    rise, fall = seen.replicas[: peak + 1], seen.replicas[peak:]
    oscillates = rise != sorted(rise) or fall != sorted(fall, reverse=True)
    print(f"\nCollectors, in turn: {seen.replicas}. The load needs {SMALL}, {LARGE}, {SMALL}.")
    print(f"The heaviest at the peak had {seen.heaviest_at_peak / TARGET_LOAD:.2f} of target_load.")
    print(f"Scrapes missed: {seen.missed}.")
    is_right = (rise[-1], fall[-1]) == (LARGE, SMALL) and seen.heaviest_at_peak <= TARGET_LOAD
    return is_right and not (oscillates or seen.missed)
