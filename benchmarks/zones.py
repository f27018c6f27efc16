"""The load that crosses zones, and what keeping it at home costs in balance. Worst of the seeds."""

from lab.zoned_fleet import ZonedFleet
from steelyard import terminal

TARGETS, COLLECTORS, SEEDS = 5000, 21, range(1, 9)
GOALS = {
    "Load that crosses zones": 0.02,
    "Heaviest collector / bound": 1.25,
    "A zone is lost: targets unassigned": 0,
    "It is back: load that crosses zones": 0.02,
}


def measure(seed: int, *, enabled: bool) -> list[float]:
    fleet = ZonedFleet.measured(TARGETS, COLLECTORS, seed, enabled=enabled)
    figures = [fleet.crossing(), fleet.peak()]
    fleet.lose_zone("a")
    fleet.simulation.run(90)  # a giant waits for a collector to be emptied
    figures.append(len(fleet.simulation.table.unassigned))
    fleet.simulation.silent = set()
    fleet.run_until_even()
    return [*figures, fleet.crossing()]


def main() -> bool:
    columns = "Goal", "With zones", "Without"
    table = terminal.table("", *columns, numeric=columns)
    with_zones, without = (
        list(map(max, *(measure(seed, enabled=enabled) for seed in SEEDS)))
        for enabled in (True, False)
    )
    for (name, goal), *figures in zip(GOALS.items(), with_zones, without, strict=True):
        table.add_row(name, f"<= {goal}", *(f"{figure:.3f}" for figure in figures))
    title = f"{TARGETS:,} targets on {COLLECTORS} collectors, worst of {len(SEEDS)} seeds"
    terminal.console().print(title, table, "", sep="\n")
    return all(figure <= goal for figure, goal in zip(with_zones, GOALS.values(), strict=True))
