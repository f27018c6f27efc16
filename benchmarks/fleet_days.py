"""1,000 simulated days of faults: the scrapes that innocent targets miss, beside least-count."""

from concurrent.futures import ProcessPoolExecutor

from lab.fleet_days import MINUTE, Day, Outcome
from steelyard import terminal

DAYS = 1000


def both(seed: int) -> tuple[Outcome, Outcome]:
    return Day(seed).run(), Day(seed, by_count=True).run()


def figures(days: list[Outcome]) -> dict[str, str]:
    missed, due = sum(day.missed for day in days), sum(day.due for day in days)
    gap = max(day.longest_gap for day in days) / MINUTE
    as_suspect = max(day.longest_gap_as_suspect for day in days) / MINUTE
    return {
        "Scrapes that innocent targets missed": f"{missed:,}",
        "  per million": f"{1e6 * missed / due:,.0f}",
        "Collectors killed by a target": f"{sum(day.kills for day in days):,}",
        "Longest gap beside a collector with room, min": f"{gap:.1f}",
        "  of a target that was a suspect": f"{as_suspect:.1f}",
        "Days that end with a target unscraped": str(sum(d.unscraped_at_end > 0 for d in days)),
        "Days on which moves do not stop": str(sum(day.late_changes > 0 for day in days)),
    }


def main() -> bool:
    with ProcessPoolExecutor(2) as pool:
        ours, by_count = map(list, zip(*pool.map(both, range(DAYS)), strict=True))
    columns = "Steelyard", "Least count"
    table = terminal.table("", *columns, numeric=columns)
    theirs = figures(by_count)
    for name, figure in figures(ours).items():
        table.add_row(name, figure, theirs[name])
    ratio = sum(day.missed for day in ours) / sum(day.missed for day in by_count)
    faults = [f"seed {seed}: {fault}" for seed, day in enumerate(ours) for fault in day.faults()]
    title = f"{DAYS:,} fleet-days: {ratio:.2f} of least-count's missed scrapes"
    terminal.console().print(title, table, *faults, "", sep="\n")
    return not faults
