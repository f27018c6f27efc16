"""Collectors on a simulated clock that poll, scrape, run out of memory, restart and are rolled.

It counts the scrapes that each target misses. The allocator is the real core, or for comparison one
that counts targets.
"""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from allocator.config.settings import ListedCollector
from allocator.placement import events
from allocator.placement.model import CollectorPod, Poll
from lab.simulation import POLL_SECONDS, SCRAPE_SECONDS, Simulation

UNREADY_GRACE = 30.0
PRE_STOP_SECONDS = 75.0  # a poll, the time to apply it, and a scrape, with a margin
_LONGEST_BACKOFF = 300.0
_BACKOFF_RESET = 600.0


class Allocator(Protocol):
    def set_time(self, now: float) -> None: ...
    def set_collectors(self, event: events.CollectorsChanged) -> None: ...
    def set_targets(self, workloads: Mapping[str, str]) -> None: ...
    def set_sizes(self, sizes: Mapping[str, int]) -> None: ...
    def poll(self, names: Collection[str]) -> dict[str, frozenset[str]]: ...
    def suspects(self) -> set[str]: ...
    def is_moving_targets(self) -> bool: ...
    def fail_over(self) -> None: ...


class Steelyard:
    def __init__(self, *, kubernetes: bool = True, **settings: Any) -> None:
        """Outside Kubernetes it learns of the collectors once, and then sees only their polls."""
        top_level = {"collector_namespace": "lab"} if kubernetes else {}
        self.simulation = Simulation(0, top_level=top_level | settings.pop("top", {}), **settings)
        self._kubernetes, self._began = kubernetes, self.simulation.now
        self._instances: dict[int, str] = {}

    def set_time(self, now: float) -> None:
        self.simulation.now = self._began + now

    def set_collectors(self, event: events.CollectorsChanged) -> None:
        if self._kubernetes:
            self.simulation.emit(event)
        elif not self.simulation.table.collectors:
            self.simulation.configure(collectors=[member.name for member in event.members])

    def set_targets(self, workloads: Mapping[str, str]) -> None:
        controller = "__meta_kubernetes_pod_controller_name"
        self.simulation.discover({"__address__": t, controller: w} for t, w in workloads.items())
        assignments = self.simulation.table.assignments
        self._instances = {i: each.target.labels["instance"] for i, each in assignments.items()}

    def set_sizes(self, sizes: Mapping[str, int]) -> None:
        if self.simulation.config.steelyard.measures:
            self.simulation.measure(sizes)

    def poll(self, names: Collection[str]) -> dict[str, frozenset[str]]:
        simulation, collectors = self.simulation, self.simulation.table.collectors
        lists = {
            name: frozenset(self._instances[a.target.id] for a in collectors[name].listed("app"))
            for name in names
            if name in collectors
        }
        revision = simulation.published.latest.number
        polls = [Poll(name, "app", revision, simulation.now, POLL_SECONDS) for name in lists]
        simulation.emit(events.CollectorsPolled(polls))
        return lists

    def suspects(self) -> set[str]:
        return {self._instances[each.target.id] for each in self.simulation.table.suspects}

    def is_moving_targets(self) -> bool:
        table = self.simulation.table
        return bool(table.handoffs) or any(each.owner for each in table.suspects)

    def fail_over(self) -> None:
        self.simulation.fail_over()


class LeastCount:
    """Gives a target with no owner to the ready collector with the fewest, and moves no other."""

    def __init__(self) -> None:
        self._ready: list[str] = []
        self._owners: dict[str, str | None] = {}

    def set_time(self, now: float) -> None:
        pass

    def set_sizes(self, sizes: Mapping[str, int]) -> None:
        pass

    def suspects(self) -> set[str]:
        return set()

    def is_moving_targets(self) -> bool:
        return False

    def fail_over(self) -> None:
        pass

    def set_collectors(self, event: events.CollectorsChanged) -> None:
        self._ready = [
            name
            for name, pod in event.pods.items()
            if not (pod.terminating or name in event.unready)
        ]
        self.set_targets(dict.fromkeys(self._owners, ""))

    def set_targets(self, workloads: Mapping[str, str]) -> None:
        self._owners = {target: self._owners.get(target) for target in workloads}
        counts = Counter(self._owners.values())
        for target, owner in self._owners.items():
            if owner not in self._ready:
                chosen = min(self._ready, key=counts.__getitem__, default=None)
                self._owners[target] = chosen
                counts[chosen] += 1

    def poll(self, names: Collection[str]) -> dict[str, frozenset[str]]:
        owners = self._owners.items()
        return {name: frozenset(t for t, owner in owners if owner == name) for name in names}


@dataclass
class Process:
    """A collector's container."""

    pod: CollectorPod
    next_poll: float
    targets: frozenset[str] = frozenset()
    down_since: float | None = None
    starts_at: float = math.inf
    started_at: float = 0.0
    backoff: float = 0.0
    deleted_at: float = math.inf  # when its pod will have gone
    is_replaced: bool = True  # whether another pod then takes its name


@dataclass
class SimulatedFleet:
    """Change `sizes` and `killers` at will, but call `discover` when the targets change."""

    allocator: Allocator
    sizes: dict[str, int]
    has_pre_stop: bool = True
    killers: set[str] = field(default_factory=set)  # these kill whoever scrapes them
    workloads: dict[str, str] = field(default_factory=dict)
    # The size that a target is known to come back to, and until when room is kept for that.
    peaks: dict[str, tuple[int, float]] = field(default_factory=dict)

    now: float = 0.0
    collectors: dict[str, Process] = field(default_factory=dict)
    missed: Counter[str] = field(default_factory=Counter)  # scrapes, by target
    unscraped: set[str] = field(default_factory=set)  # at the last tick
    kills: list[str] = field(default_factory=list)  # the collector, each time one ran out of memory
    list_changes: int = 0

    def __post_init__(self) -> None:
        self._uids = map(str, itertools.count())
        self._told: events.CollectorsChanged | None = None
        self._measured: dict[str, int] = {}

    def start(self, collectors: int, *, settle: float = 900.0) -> "SimulatedFleet":
        """Runs until the fleet has settled, and counts from there."""
        for number in range(collectors):
            self._create(f"c{number}", first_poll=number % 2 * SCRAPE_SECONDS)
        self._tell()
        self.discover()
        self.run(settle)
        self.missed.clear()
        return self

    def discover(self) -> None:
        self.allocator.set_targets({t: self.workloads.get(t, "") for t in self.sizes})

    def scrapers(self, target: str) -> set[str]:
        return {name for name, process in self.collectors.items() if target in process.targets}

    def peak_size(self, target: str) -> int:
        peak, until = self.peaks.get(target, (0, 0.0))
        return max(self.sizes.get(target, 0), peak if self.now < until else 0)

    def counts(self) -> list[int]:
        return [len(self.collectors[name].targets) for name in sorted(self.collectors)]

    # What can befall a collector

    def add(self, name: str) -> None:
        self._create(name, first_poll=self.now)
        self._tell()

    def stop(self, name: str, seconds: float = math.inf) -> None:
        """As when its node fails: no exit is reported."""
        process = self.collectors[name]
        process.targets, process.starts_at = frozenset(), self.now + seconds
        process.down_since = process.down_since or self.now

    def crash(self, name: str, reason: str = "OOMKilled") -> None:
        """The kubelet starts it again, after a wait that doubles each time."""
        process = self.collectors[name]
        has_lasted = self.now - process.started_at >= _BACKOFF_RESET
        process.backoff = min(10.0 if has_lasted else 2 * process.backoff or 10.0, _LONGEST_BACKOFF)
        restarts = process.pod.restarts + 1
        process.pod = dataclasses.replace(process.pod, restarts=restarts, last_exit=reason)
        self.stop(name, process.backoff)

    def delete(self, name: str, *, is_replaced: bool = True) -> None:
        process = self.collectors[name]
        process.pod = dataclasses.replace(process.pod, terminating=True)
        process.deleted_at = self.now + (PRE_STOP_SECONDS if self.has_pre_stop else 0)
        process.is_replaced = is_replaced
        self._tell()

    def roll(self) -> None:
        """As a StatefulSet does: from the last to the first, each once the one before is ready."""
        for name in sorted(self.collectors, reverse=True):
            old = self.collectors[name]
            self.delete(name)
            while self.collectors[name] is old:
                self.tick()

    def fail_over(self) -> None:
        """The new leader lists the pods, and is sent the sizes, afresh."""
        self.allocator.fail_over()
        self._told, self._measured = None, {}
        self._tell()

    # Time

    def next_change(self) -> float:
        """When a collector next starts, or a pod has gone."""
        processes = self.collectors.values()
        starts = (each.starts_at for each in processes if each.down_since is not None)
        return min([*starts, *(each.deleted_at for each in processes)], default=math.inf)

    def run(self, seconds: float) -> None:
        for _ in range(round(seconds / SCRAPE_SECONDS)):
            self.tick()

    def tick(self, seconds: float = SCRAPE_SECONDS) -> None:
        """Each collector scrapes what it fetched earlier, and then polls if that is due."""
        self.now += seconds
        self.allocator.set_time(self.now)
        self._run_kubelet()
        self._scrape(round(seconds / SCRAPE_SECONDS))
        self._tell()
        running = (name for name, process in self.collectors.items() if process.down_since is None)
        due = [name for name in running if self.collectors[name].next_poll <= self.now]
        for name, targets in self.allocator.poll(due).items():
            process = self.collectors[name]
            self.list_changes += targets != process.targets
            process.targets, process.next_poll = targets, self.now + POLL_SECONDS

    def _run_kubelet(self) -> None:
        for name, process in list(self.collectors.items()):
            if self.now >= process.deleted_at:
                del self.collectors[name]
                self._tell()
                if process.is_replaced:
                    self._create(name, first_poll=self.now)
            elif process.down_since is not None and self.now >= process.starts_at:
                process.down_since = None
                process.started_at = process.next_poll = self.now

    def _scrape(self, times: int) -> None:
        scraped: set[str] = set()
        for name, process in self.collectors.items():
            targets = process.targets & self.sizes.keys()
            if targets & self.killers:
                self.kills.append(name)
                self.crash(name)
            else:
                scraped |= targets
        self.unscraped = self.sizes.keys() - scraped
        self.missed.update(dict.fromkeys(self.unscraped, times))
        if any(self._measured.get(target) != self.sizes[target] for target in scraped):
            self._measured = {target: self.sizes[target] for target in scraped}
            self.allocator.set_sizes(self._measured)

    def _create(self, name: str, first_poll: float) -> None:
        pod = CollectorPod(next(self._uids), keeps_name=True, has_pre_stop=self.has_pre_stop)
        self.collectors[name] = Process(pod, first_poll, started_at=self.now)

    def _tell(self) -> None:
        """Sends what a watch of the pods would."""
        pods = {name: process.pod for name, process in sorted(self.collectors.items())}
        unready = {
            name
            for name, process in self.collectors.items()
            if process.down_since is not None
            and self.now - process.down_since >= UNREADY_GRACE
            and not process.pod.terminating
        }
        if not (self._told and (self._told.pods, self._told.unready) == (pods, unready)):
            members = [ListedCollector(name=name) for name in pods]
            self._told = events.CollectorsChanged(members, unready, pods)
            self.allocator.set_collectors(self._told)
