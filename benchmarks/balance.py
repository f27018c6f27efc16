"""The heaviest collector's load under each strategy, over the lowest that is possible."""

from statistics import mean

from lab.scenarios import Fleet
from steelyard import terminal

TARGETS, COLLECTORS, SEEDS = 5000, 20, range(1, 9)
GOAL = 1.02


def main() -> bool:
    columns = "Counting", "Hashing", "Measured loads"
    table = terminal.table("Seed", *columns, numeric=columns)
    rows = []
    for seed in SEEDS:
        hashing = Fleet.discovered(TARGETS, COLLECTORS, seed, "consistent-hashing").peak()
        fleet = Fleet.discovered(TARGETS, COLLECTORS, seed)
        counting = fleet.peak()
        rows.append((counting, hashing, fleet.balance()[0]))
        table.add_row(str(seed), *(f"{peak:.3f}" for peak in rows[-1]))
    table.add_row("mean", *(f"{mean(column):.3f}" for column in zip(*rows, strict=True)))
    title = (
        f"Peak over max(mean load, largest target); {TARGETS:,} targets, {COLLECTORS} collectors"
    )
    terminal.console().print(title, table, f"Goal: at most {GOAL} with measured loads.\n", sep="\n")
    return all(measured <= GOAL for _, _, measured in rows)
