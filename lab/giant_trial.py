"""One target grows until it kills whichever real collector scrapes it. Who else is harmed?"""

import bisect
import itertools
import time
from dataclasses import dataclass
from pathlib import Path

from lab import collector_set, loopback
from lab.collector_set import Spec
from lab.exporters import Exporter, exposition, missed_scrapes
from lab.kubernetes import ControlPlane
from lab.processes import wait_until

SMALL_SAMPLES = 100
GIANT_SAMPLES = 80_000
# An idle collector takes about 85 MB, and one that scrapes the giant about 260 MB.
MEMORY_LIMIT = "170Mi"


@dataclass(frozen=True)
class Outcome:
    kills: int
    collectors_killed: int
    # By innocent target. Neighbours are those that shared the giant's first collector.
    missed_by_neighbours: list[int]
    missed_by_others: list[int]
    # Seconds from the first kill to the end of the last gap. None if that gap has not ended.
    recovery: float | None


def trial(folder: Path, plane: ControlPlane, spec: Spec, *, targets: int, seconds: int) -> Outcome:
    """Watches for `seconds` from the first kill."""
    giant, *innocents = exporters = [Exporter.of_size(SMALL_SAMPLES) for _ in range(targets)]
    with (
        giant,  # in a thread of its own, so that its long replies hold up no others
        loopback.serving(innocents),
        collector_set.running(folder, plane, spec, exporters) as collectors,
    ):
        kills = collectors.kubelet.kills

        def first_list() -> set[str] | None:
            lists = collectors.lists().values()
            is_settled = sum(map(len, lists)) == targets
            return next(each for each in lists if giant.address in each) if is_settled else None

        if "reports" in spec.settings:
            measured = "steelyard_allocator_measured_ratio"
            wait_until(lambda: collectors.allocator.metric(measured) == 1, "reports", pause=1)
        neighbours = wait_until(first_list, "any handoffs to end", pause=1)
        if kills:
            raise RuntimeError(f"{spec.memory_limit} is too little even without the giant")
        giant.text = exposition(GIANT_SAMPLES)
        began = wait_until(lambda: kills, "the giant to kill its collector")[0].at
        time.sleep(seconds)
        ended, interval = time.time(), spec.scrape_seconds
        times = {each.address: [*_since(each, began, ended), ended] for each in innocents}
        missed = {address: missed_scrapes(each, interval) for address, each in times.items()}
        gap_ends = (
            end
            for each in times.values()
            for start, end in itertools.pairwise(each)
            if missed_scrapes([start, end], interval)
        )
        last_end = max(gap_ends, default=began)
        return Outcome(
            kills=len(kills),
            collectors_killed=len({kill.pod for kill in kills}),
            missed_by_neighbours=[n for address, n in missed.items() if address in neighbours],
            missed_by_others=[n for address, n in missed.items() if address not in neighbours],
            recovery=None if last_end == ended else last_end - began,
        )


def _since(exporter: Exporter, began: float, ended: float) -> list[float]:
    """Its scrapes between these times, and the last one before them."""
    times = [at for at in exporter.scraped_at if at <= ended]
    return times[bisect.bisect(times, began) - 1 :]
