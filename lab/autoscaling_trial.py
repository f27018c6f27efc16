"""A StatefulSet of real collectors follows `/sizing` while its targets triple, and go again."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

from lab import collector_set
from lab.collector_set import CollectorSet, Spec
from lab.exporters import Exporter, missed_scrapes
from lab.kubernetes import ControlPlane
from lab.processes import wait_until

TARGETS, SAMPLES, TARGET_LOAD = 12, 500, 5000
SMALL, LARGE = 3, 5  # the collectors that 6,000 and 18,000 samples need, with one spare
SPEC = Spec(
    replicas=SMALL,
    max_replicas=LARGE + 2,
    scrape_seconds=5,
    pre_stop_seconds=40,
    settings={
        "reports": {"enabled": True},
        "rebalance": {"interval": "10s", "cooldown": "20s", "max_moved": 1},
        "sizing": {"target_load": TARGET_LOAD, "max": LARGE + 2, "scale_down_after": "30s"},
    },
)
_STEADY_SECONDS = 90  # three times `scale_down_after`


@dataclass(frozen=True)
class Outcome:
    replicas: list[int]  # each count that the StatefulSet was given, in turn
    heaviest_at_peak: int
    missed: int


def trial(folder: Path, plane: ControlPlane) -> Outcome:
    with contextlib.ExitStack() as running:
        exporters = [running.enter_context(Exporter.of_size(SAMPLES)) for _ in range(3 * TARGETS)]
        steady, replicas = exporters[:TARGETS], [SMALL]
        collectors = running.enter_context(collector_set.running(folder, plane, SPEC, steady))
        _follow(collectors, replicas)
        collectors.set_targets(exporters)
        _follow(collectors, replicas)
        heaviest = SAMPLES * max(map(len, collectors.lists().values()))
        missed = _missed(exporters[TARGETS:])
        collectors.set_targets(steady)
        _follow(collectors, replicas)
        return Outcome(replicas, heaviest, missed + _missed(steady))


def _follow(collectors: CollectorSet, replicas: list[int]) -> None:
    """Does what KEDA and the HPA would, with no damping of their own, until the count is steady."""
    changed_at = time.monotonic()

    def is_steady() -> bool:
        nonlocal changed_at
        desired = collectors.allocator.get("/sizing").json()["desired_collectors"]
        if desired != replicas[-1]:
            replicas.append(desired)
            collectors.scale(desired)
            changed_at = time.monotonic()
        return time.monotonic() - changed_at >= _STEADY_SECONDS

    wait_until(is_steady, "the count to settle", timeout=900, pause=1)


def _missed(exporters: list[Exporter]) -> int:
    now = time.time()  # a gap can be measured only once it has ended
    wait_until(lambda: all(e.scraped_at and e.scraped_at[-1] > now for e in exporters), "scrapes")
    return sum(missed_scrapes(list(e.scraped_at), SPEC.scrape_seconds) for e in exporters)
