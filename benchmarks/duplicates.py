"""What a move costs in the store, with an external label on each collector and without."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import skipping
from lab import host_names
from lab.duplicates_trial import SCRAPE_SECONDS, TARGETS, Choice, Miscount, Outcome, trial
from lab.otelcol import find_otelcol
from steelyard import terminal

COLLECTORS = {"otel": "OpenTelemetry collectors", "prometheus": "Prometheus agents"}
CHOICES = {
    "a label each": Choice(label=True, out_of_order=False),
    "out of order": Choice(label=False, out_of_order=True),
    "in order": Choice(label=False, out_of_order=False),
    "one host name": Choice(label=False, out_of_order=True, one_host=True),
}


def main() -> bool:
    skipping.require_prometheus()
    skipping.require(find_otelcol(), "scripts/get-otelcol")
    skipping.require(host_names.can_be_set(), "it where `unshare --uts` is allowed")
    console, verdicts = terminal.console(), []
    for format, kind in COLLECTORS.items():
        outcomes = _side_by_side(format)
        table = terminal.table("", *CHOICES, numeric=tuple(CHOICES))
        columns = [_figures(outcome) for outcome in outcomes.values()]
        for figure in columns[0]:
            table.add_row(figure, *(str(column[figure]) for column in columns))
        title = f"One of 3 {kind} is drained; {TARGETS} targets, scraped every {SCRAPE_SECONDS}s"
        console.print(title, table, "Only the first column has a label.\n", sep="\n")
        verdicts.append(_meets_goals(outcomes))
    return all(verdicts)


def _side_by_side(format: str) -> dict[str, Outcome]:
    """A trial mostly waits, so each choice gets a fleet and a store of its own at the same time."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(CHOICES)) as pool:
        runs = {
            name: pool.submit(trial, Path(folder, name), format, choice)
            for name, choice in CHOICES.items()
        }
        return {name: run.result() for name, run in runs.items()}


def _figures(outcome: Outcome) -> dict[str, object]:
    return {
        "Targets moved": outcome.moved,
        "Scrapes": outcome.scrapes,
        "Scrapes missed": outcome.missed_scrapes,
        "Lost, of moved targets": outcome.lost_of_moved,
        "Lost, of the others": outcome.lost_of_others,
        "Batches refused": outcome.refused_batches,
        "count(), live": _spell(outcome.live),
        "count(), afterwards": _spell(outcome.afterwards),
        "Series started anew": outcome.new_series,
        "False counter resets": outcome.false_resets,
    }


def _spell(count: Miscount) -> str:
    return f"{count.lowest}-{count.highest}, {count.seconds:.1f}s" if count.seconds else "right"


def _meets_goals(outcomes: dict[str, Outcome]) -> bool:
    """Both safe choices lose nothing, and the in-order store shows that there was a collision."""
    labelled, out_of_order = outcomes["a label each"], outcomes["out of order"]
    is_lossless = not any(
        each.missed_scrapes or each.lost_of_moved or each.lost_of_others or each.refused_batches
        for each in (labelled, out_of_order)
    )
    return is_lossless and not out_of_order.new_series and outcomes["in order"].refused_batches > 0
