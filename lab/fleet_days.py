"""A seeded day of faults in a simulated fleet. A seed gives every allocator the same faults."""

import heapq
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from lab.simulated_fleet import Allocator, LeastCount, SimulatedFleet, Steelyard
from lab.simulation import SCRAPE_SECONDS

MINUTE, HOUR, DAY = 60, 3600, 86_400
INCIDENTS = 5
LAST_INCIDENT_AT, SETTLED_AT = 10 * HOUR, 21 * HOUR
HEALTHY_AFTER = 5 * MINUTE  # a collector that has been up for so long
LONGEST_GAP = 10 * MINUTE
LONGEST_GAP_AS_SUSPECT = 90 * MINUTE  # a killer that has been cured may wait an hour for its retry
_CALM_TICKS = 8  # after so many with no change, time passes in longer steps
_LONGEST_STEP = 5 * MINUTE


@dataclass
class Outcome:
    """An innocent target is one that neither kills collectors nor is too large for them."""

    missed: int = 0  # scrapes of innocent targets
    due: int = 0
    kills: int = 0
    # The longest that one was unscraped while a healthy collector had room for it.
    longest_gap: float = 0.0
    longest_gap_as_suspect: float = 0.0
    unscraped_at_end: int = 0
    late_changes: int = 0  # of a collector's list, after SETTLED_AT
    incidents: list[str] = field(default_factory=list)

    def faults(self) -> list[str]:
        checks = {
            "an innocent target stayed unscraped": self.longest_gap > LONGEST_GAP,
            "a suspect was not cleared": self.longest_gap_as_suspect > LONGEST_GAP_AS_SUSPECT,
            "a target was unscraped at the end": self.unscraped_at_end,
            "targets still moved after the faults had ended": self.late_changes,
        }
        return [fault for fault, is_found in checks.items() if is_found]


class Day:
    def __init__(self, seed: int, *, by_count: bool = False) -> None:
        self._rng = rng = random.Random(seed)
        collectors = rng.randint(4, 8)
        sizes = {f"t{n}": round(rng.lognormvariate(6.7, 0.7)) for n in range(15 * collectors)}
        sizes["ksm-0"] = rng.randint(30_000, 80_000)
        measures, has_max_load, is_dedicated = (rng.random() < p for p in (0.75, 0.3, 0.3))
        self._max_load = 100_000 if measures and has_max_load else math.inf
        dedicated = {"match": {"instance": "ksm.*"}, "dedicated": True}
        settings = {
            "metricsd": {"load_pipeline": "load"} if measures else {},
            "max_load": 100_000 if measures and has_max_load else None,
            "weight_overrides": [dedicated] if is_dedicated else [],
        }
        allocator: Allocator = LeastCount() if by_count else Steelyard(**settings)
        self.fleet = SimulatedFleet(allocator, sizes, has_pre_stop=rng.random() < 0.7)
        self.fleet.workloads["ksm-0"] = "ksm"
        self.fleet.start(collectors)
        self.outcome = Outcome()
        self._gaps: Counter[str] = Counter()
        self._were_suspects: set[str] = set()
        self._dropped: set[str] = set()

    def run(self) -> Outcome:
        fleet, rng, pending = self.fleet, self._rng, []
        at = fleet.now
        for number, incident in enumerate(rng.choices(_INCIDENTS, k=INCIDENTS)):
            # Some follow so closely that they overlap.
            at += rng.uniform(0, rng.choice([10 * MINUTE, LAST_INCIDENT_AT / INCIDENTS]))
            pending.append((at, number, incident(fleet, random.Random(rng.random()))))
            self.outcome.incidents.append(f"{incident.__name__} at {at:.0f}")
        calm = 0
        while fleet.now < DAY:
            while pending and pending[0][0] <= fleet.now:
                _, number, steps = heapq.heappop(pending)
                if (wait := next(steps, None)) is not None:
                    heapq.heappush(pending, (fleet.now + wait, number, steps))
                calm = 0
            step = SCRAPE_SECONDS
            if calm >= _CALM_TICKS:
                until = min(fleet.next_change(), pending[0][0] if pending else math.inf)
                step *= max(min(until - fleet.now, _LONGEST_STEP) // SCRAPE_SECONDS, 1)
            calm = 0 if self._tick(step) else calm + 1
        self.outcome.kills = len(fleet.kills)
        self.outcome.unscraped_at_end = len(fleet.unscraped)
        return self.outcome

    def _tick(self, seconds: float) -> bool:
        """Returns whether anything happened."""
        fleet, outcome = self.fleet, self.outcome
        changes, kills = fleet.list_changes, len(fleet.kills)
        fleet.tick(seconds)
        if fleet.now > SETTLED_AT:
            outcome.late_changes += fleet.list_changes - changes

        guilty = fleet.killers | {t for t, size in fleet.sizes.items() if size > self._max_load}
        # While both pods of a rollout run, a scrape of either will do.
        scraped = {fleet.workloads[t] for t in fleet.workloads.keys() - fleet.unscraped}
        missed = {t for t in fleet.unscraped - guilty if fleet.workloads.get(t) not in scraped}
        scrapes = round(seconds / SCRAPE_SECONDS)
        outcome.missed += scrapes * len(missed)
        outcome.due += scrapes * (len(fleet.sizes) - len(guilty))
        # Nothing can show that a target which was dropped as oversize has shrunk again.
        self._dropped = (self._dropped | guilty - fleet.killers) & fleet.unscraped
        self._note_gaps(missed - self._dropped, seconds)
        has_changed = (changes, kills) != (fleet.list_changes, len(fleet.kills))
        return has_changed or fleet.allocator.is_moving_targets()

    def _note_gaps(self, missed: set[str], seconds: float) -> None:
        fleet, outcome = self.fleet, self.outcome
        self._gaps = Counter({target: self._gaps[target] for target in missed})
        self._were_suspects = (self._were_suspects | fleet.allocator.suspects()) & missed
        loads = (
            sum(map(fleet.peak_size, process.targets))
            for process in (fleet.collectors.values() if missed else ())
            if process.down_since is None and fleet.now - process.started_at >= HEALTHY_AFTER
        )
        room = max((self._max_load - load for load in loads), default=0)
        for target in (target for target in missed if fleet.peak_size(target) <= room):
            self._gaps[target] += seconds
            gap = self._gaps[target]
            if target in self._were_suspects:
                outcome.longest_gap_as_suspect = max(outcome.longest_gap_as_suspect, gap)
            else:
                outcome.longest_gap = max(outcome.longest_gap, gap)


# Each incident yields the seconds until its next step, and leaves things as it found them.
_Steps = Iterator[float]


def _ksm(fleet: SimulatedFleet) -> str:
    return max(fleet.workloads)


def _any_small(fleet: SimulatedFleet, rng: random.Random) -> str:
    return rng.choice([target for target in fleet.sizes if target.startswith("t")])


def _present(fleet: SimulatedFleet, name: str) -> bool:
    return name in fleet.collectors and not fleet.collectors[name].pod.terminating


def a_target_kills(fleet: SimulatedFleet, rng: random.Random) -> _Steps:
    """Mostly the largest. Otherwise a small one has exploded, and dies before it is measured."""
    count = rng.choice([1, 1, 1, 2])
    killers = {_ksm(fleet) if rng.random() < 0.6 else _any_small(fleet, rng) for _ in range(count)}
    fleet.killers |= killers
    yield rng.uniform(20, 120) * MINUTE
    fleet.killers -= killers


def collectors_flap(fleet: SimulatedFleet, rng: random.Random) -> _Steps:
    names = rng.sample(["c0", "c1", "c2", "c3"], rng.choice([1, 1, 2]))
    for cycle in range(rng.randint(3, 10), -1, -1):
        down = rng.uniform(2, 4) * MINUTE if cycle else HOUR
        for name in names:
            if _present(fleet, name):
                fleet.stop(name, down)
            yield rng.uniform(0, 60)
        yield down + rng.uniform(2, 4) * MINUTE


def a_node_fails(fleet: SimulatedFleet, rng: random.Random) -> _Steps:
    if _present(fleet, name := f"c{rng.randrange(4)}"):
        fleet.stop(name, rng.uniform(5, 90) * MINUTE)
    yield 0


def a_collector_crashes(fleet: SimulatedFleet, rng: random.Random) -> _Steps:
    if _present(fleet, name := f"c{rng.randrange(4)}"):
        fleet.crash(name, rng.choice(["OOMKilled", "Error"]))
    yield 0


def collectors_are_rolled(fleet: SimulatedFleet, _: random.Random) -> _Steps:
    for name in sorted(fleet.collectors, reverse=True):
        if _present(fleet, name):
            fleet.delete(name)
        while name in fleet.collectors and fleet.collectors[name].pod.terminating:
            yield SCRAPE_SECONDS


def the_fleet_is_scaled_in(fleet: SimulatedFleet, rng: random.Random) -> _Steps:
    if len(fleet.collectors) > 3 and _present(fleet, name := max(fleet.collectors)):
        fleet.delete(name, is_replaced=False)
        yield rng.uniform(5, 120) * MINUTE
        fleet.add(name)


def the_largest_is_rolled_out(fleet: SimulatedFleet, rng: random.Random) -> _Steps:
    if len(fleet.workloads) == 1:
        old = _ksm(fleet)
        new = f"ksm-{int(old.removeprefix('ksm-')) + 1}"
        fleet.sizes[new], fleet.workloads[new] = fleet.sizes[old], "ksm"
        fleet.discover()
        yield rng.uniform(15, 90)
        del fleet.sizes[old], fleet.workloads[old]
        fleet.killers.discard(old)
        fleet.discover()


def a_target_swells_hourly(fleet: SimulatedFleet, rng: random.Random) -> _Steps:
    target = _any_small(fleet, rng)
    for _ in range(3):
        fleet.sizes[target] += 90_000
        yield 15 * MINUTE
        fleet.peaks[target] = fleet.sizes[target], fleet.now + 2 * HOUR
        fleet.sizes[target] -= 90_000
        yield 45 * MINUTE


def targets_grow_too_large(fleet: SimulatedFleet, rng: random.Random) -> _Steps:
    targets = sorted({_any_small(fleet, rng) for _ in range(rng.randint(1, 6))})
    for target in targets:
        fleet.sizes[target] += 110_000
    yield rng.uniform(30, 120) * MINUTE
    for target in targets:
        fleet.sizes[target] -= 110_000


def the_allocator_fails_over(fleet: SimulatedFleet, _: random.Random) -> _Steps:
    fleet.fail_over()
    yield 0


_INCIDENTS: list[Callable[[SimulatedFleet, random.Random], _Steps]] = [
    a_target_kills,
    collectors_flap,
    a_node_fails,
    a_collector_crashes,
    collectors_are_rolled,
    the_fleet_is_scaled_in,
    the_largest_is_rolled_out,
    a_target_swells_hourly,
    targets_grow_too_large,
    the_allocator_fails_over,
]
