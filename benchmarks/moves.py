"""How much moves after each event, beside the least that would do. Worst case over the seeds."""

from lab.scenarios import Fleet
from steelyard import terminal

SIZES, COLLECTORS, SEEDS = (1000, 5000, 20_000), 20, range(1, 4)
LOST = ("c0", "c1", "c2")  # one after another
GIANTS = (0.97, 1.0, 1.3)  # in fair shares

# What is measured, and the figure that it must not exceed (or, for a share, fall below).
GOALS = {
    "From counting: peak / bound": 1.02,
    "From counting: load moved / excess": 1.05,
    "20 to 21: emptiest newcomer / share": 0.95,
    "20 to 21: load moved / share": 1.1,
    "20 to 25: emptiest newcomer / share": 0.95,
    "20 to 25: load moved / shares": 1.1,
    "One lost, its targets fit: others moved": 0,
    "100 rounds of noise: moves": 0,
    "The same with a giant: moves": 0,
}


def measure(targets: int, seed: int) -> tuple[list[float], list[int]]:
    """One figure per goal, and how many others moved at each loss where a giant needed room."""
    fleet, other, with_giant = (Fleet.discovered(targets, COLLECTORS, seed) for _ in range(3))
    figures = [*fleet.balance()]
    noise = fleet.shake(100, seed)
    fleet.simulation.measure(fleet.samples)
    figures += fleet.grow(1)
    losses = [fleet.lose(name) for name in LOST]

    other.balance()
    figures += other.grow(5)

    with_giant.add_giant(GIANTS[seed % len(GIANTS)])
    with_giant.balance()
    figures += [sum(n for n, giant in losses if not giant), noise, with_giant.shake(100, seed)]
    return figures, [n for n, giant in losses if giant]


def main() -> bool:
    headings = [f"{size:,} targets" for size in SIZES]
    table = terminal.table("", "Goal", *headings, numeric=("Goal", *headings))
    runs = [[measure(size, seed) for seed in SEEDS] for size in SIZES]
    met = True
    for row, (name, goal) in enumerate(GOALS.items()):
        worst = min if "newcomer" in name else max
        figures = [worst(figures[row] for figures, _ in by_seed) for by_seed in runs]
        met &= worst(goal, *figures) == goal
        limit = f"{'>=' if worst is min else '<='} {goal}"
        table.add_row(name, limit, *(f"{f:.3f}" if goal else str(f) for f in figures))
    crowded = [[n for _, moved in by_seed for n in moved] for by_seed in runs]
    table.add_row(
        "Losses where a giant needed room",
        "",
        *(f"{len(c)} of {len(LOST) * len(SEEDS)}" for c in crowded),
    )
    table.add_row("  most others moved", "", *(str(max(c, default=0)) for c in crowded))
    title = f"Moves on {COLLECTORS} collectors, worst of {len(SEEDS)} seeds"
    terminal.console().print(title, table, "", sep="\n")
    return met
