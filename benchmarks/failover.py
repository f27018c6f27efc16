"""Two replicas that keep losing their leader, beside two that know nothing of each other."""

import tempfile
from pathlib import Path
from statistics import median

from benchmarks import skipping
from lab.failover_trial import election_flags, trial
from lab.kubernetes import ControlPlane
from lab.processes import find_program
from steelyard import terminal

ROUNDS = 20
GOAL_SECONDS = 20


def main() -> bool:
    skipping.require(find_program("kube-apiserver"), "scripts/get-kubernetes")
    with tempfile.TemporaryDirectory() as name, ControlPlane(folder := Path(name)) as cluster:
        elected = trial(folder, election_flags(cluster.kubeconfig, "default", "10s"), ROUNDS)
        independent = trial(folder, [], 2)

    columns = (
        "Rounds",
        "Lists checked",
        "503s from the survivor",
        "Faults",
        "Median gap",
        "Longest gap",
    )
    table = terminal.table("Replicas", *columns, numeric=columns)
    for name, seen in ("--leader-elect", elected), ("independent", independent):
        counts = len(seen.recoveries), seen.replies.total(), seen.in_gaps["503s"], len(seen.faults)
        gaps = median(seen.recoveries), max(seen.recoveries)
        table.add_row(name, *(f"{count:,}" for count in counts), *(f"{gap:.1f}s" for gap in gaps))
    note = (
        "A fault is an empty list, or a target that moved or left its list. The gap lasts from "
        f"the blow until new targets are served (goal: {GOAL_SECONDS}s).\n"
    )
    terminal.console().print("Killing and freezing the leader", table, note, sep="\n")
    return (
        not elected.faults and bool(independent.faults) and max(elected.recoveries) <= GOAL_SECONDS
    )
