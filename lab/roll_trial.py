"""Rolls a StatefulSet of real collectors, scales it in by one, and counts the missed scrapes."""

import time
from dataclasses import dataclass
from pathlib import Path

from lab import collector_set, loopback
from lab.collector_set import CollectorSet, Spec
from lab.exporters import Exporter, missed_scrapes
from lab.kubernetes import ControlPlane
from lab.processes import wait_until

_EVENING_OUT_SECONDS = 90


@dataclass(frozen=True)
class Outcome:
    missed_in_roll: int
    after_roll: list[int]  # each pod's number of targets
    missed_in_scale_in: int
    after_scale_in: list[int]


def trial(folder: Path, plane: ControlPlane, spec: Spec, *, targets: int, rolled: int) -> Outcome:
    """`rolled` is how many of the pods are replaced."""
    exporters = [Exporter.of_size(10) for _ in range(targets)]
    with (
        loopback.serving(exporters),
        collector_set.running(folder, plane, spec, exporters) as collectors,
    ):

        def missed_so_far() -> int:
            now = time.time()  # a gap can be measured only once it has ended
            wait_until(lambda: all(e.scraped_at[-1] > now for e in exporters), "scrapes", 300)
            return sum(missed_scrapes(list(e.scraped_at), spec.scrape_seconds) for e in exporters)

        collectors.roll(rolled)
        after_roll, missed_in_roll = _counts(collectors, targets), missed_so_far()
        collectors.scale(spec.replicas - 1)
        after_scale_in, missed = _counts(collectors, targets), missed_so_far()
        return Outcome(missed_in_roll, after_roll, missed - missed_in_roll, after_scale_in)


def _counts(collectors: CollectorSet, targets: int) -> list[int]:
    """Once they are even and no target is in two lists, or else after a fair wait."""
    deadline = time.monotonic() + _EVENING_OUT_SECONDS

    def final_counts() -> list[int] | None:
        counts = [len(listed) for listed in collectors.lists().values()]
        is_even = sum(counts) == targets and max(counts) - min(counts) <= 1
        return counts if is_even or time.monotonic() > deadline else None

    return wait_until(final_counts, "the lists", timeout=2 * _EVENING_OUT_SECONDS, pause=1)
