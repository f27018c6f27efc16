"""The allocator's real core on a simulated clock, with collectors that poll and do nothing else."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from allocator.config.settings import ConfigFile
from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment, Poll
from allocator.placement.table import AssignmentTable, Changes
from allocator.replication import records
from allocator.state.publishing import Published, commit
from allocator.state.shadow import Shadow
from allocator.state.store import Store
from allocator.targets.target import TargetBuilder
from allocator.targets.target_set import TargetSet
from steelyard.daemon import documents, schema

POLL_SECONDS = 30
SCRAPE_SECONDS = 15


class Simulation:
    def __init__(
        self,
        collectors: int | Sequence[str | dict[str, Any]],
        *,
        jobs: Sequence[str | dict[str, Any]] = ("app",),
        top_level: Mapping[str, Any] | None = None,
        state_dir: Path | None = None,
        **settings: Any,
    ) -> None:
        """`settings` are keys of the `steelyard:` section. Collectors are named c0, c1..."""
        self.now = 1_000_000.0
        self.silent: set[str] = set()  # collectors that do not poll
        self._jobs = [{"job_name": job} if isinstance(job, str) else job for job in jobs]
        self._top_level = {"allocation_strategy": "least-weighted", **(top_level or {})}
        self._settings = {"metricsd": {"load_pipeline": "load"}}
        self._state_dir = state_dir
        self._discovered: dict[str, list[dict[str, str]]] = {}
        self.config = self._config(collectors=collectors, **settings)
        self.store: Store | None = None
        self._shadow = Shadow(self.config, AssignmentTable(), self.now)
        self._mirrored = Published(commit(self._shadow, None, self.now))
        self.restart()

    def restart(self, *, rediscover: bool = True) -> None:
        self.close()
        self.store = Store(self._state_dir) if self._state_dir else None
        table = self.store.load() if self.store else AssignmentTable()
        self.allocation = Allocation(self.config, table, self.now)
        self.table = table
        self.published = Published(commit(self.allocation, self.store, self.now))
        self._begin_term(rediscover)

    def mirror(self) -> tuple[Allocation, Published]:
        """Brings a follower up to date, and returns what it holds and what it serves."""
        self._shadow.configure(self.config, self.now)
        for message in records.capture(self.allocation, self._pending).messages():
            self._assembly.apply(message, self._shadow)
        self._pending = Changes()
        self._mirrored.apply(commit(self._shadow, None, self.now))
        return self._shadow, self._mirrored

    def fail_over(self) -> None:
        """The leader and the follower change places. The store stays with the leader."""
        self.mirror()
        deposed = Shadow.of(self.allocation, self.now)
        self.allocation, self._shadow = self._shadow.promoted(self.now), deposed
        self.published, self._mirrored = self._mirrored, self.published
        self.table = self.allocation.table
        self._begin_term(rediscover=True)

    def _begin_term(self, rediscover: bool) -> None:
        self._pending: Changes | None = None
        self._assembly = records.Assembly()
        self._target_sets: dict[str, TargetSet] = {}
        for job, found in self._discovered.items() if rediscover else ():
            self.discover(found, job, reconcile=False)
        self.reconcile()

    def close(self) -> None:
        if self.store:
            self.store.close()

    def configure(self, **settings: Any) -> None:
        self.config = self._config(**settings)
        self.allocation.configure(self.config, self.now)
        self.reconcile()

    def discover(
        self, targets: Iterable[str | dict[str, str]], job: str = "app", *, reconcile: bool = True
    ) -> None:
        """These addresses or label sets are now all of the job's targets."""
        found = [{"__address__": t} if isinstance(t, str) else t for t in targets]
        self._discovered[job] = found
        is_first = job not in self._target_sets
        if is_first:
            config = next(j for j in self.config.config.jobs() if j.job_name == job)
            self._target_sets[job] = TargetSet(TargetBuilder(config, relabels=self.config.relabels))
        target_set = self._target_sets[job]
        difference = target_set.commit({"": target_set.prepare("", found)})
        if is_first:
            self.allocation.set_job(job, target_set.targets(), self.now)
        else:
            self.allocation.update_targets(difference.changed, difference.removed, self.now)
        if reconcile:
            self.reconcile()

    def measure(self, loads: Mapping[str, float]) -> None:
        """metricsd reports these loads, by instance."""
        self.allocation.set_loads(("instance",), {(name,): load for name, load in loads.items()})
        self.reconcile()

    def drain(self, name: str, draining: bool = True) -> None:
        self.allocation.set_draining(self.table.collectors[name], draining)
        self.reconcile()

    def reconcile(self) -> None:
        changes = self.table.changes
        self.published.apply(commit(self.allocation, self.store, self.now))
        if self._pending is not None:
            self._pending.add_targets_of(changes)

    def poll(self, *names: str) -> None:
        latest = self.published.latest
        jobs = [(job, latest.number) for job in sorted(latest.known_jobs)] or [("", -1)]
        self.allocation.note_polls(
            Poll(name, job, revision, self.now, POLL_SECONDS)
            for name in names
            for job, revision in jobs
        )
        self.reconcile()

    def wait(self, seconds: float) -> None:
        """Time passes, and nobody polls."""
        self.now += seconds
        self.reconcile()

    def run(self, seconds: float) -> None:
        """Time passes, and every collector that is not silent polls every 30 s."""
        for _ in range(round(seconds / POLL_SECONDS)):
            self.now += POLL_SECONDS
            self.poll(*(name for name in self.table.collectors if name not in self.silent))

    def assignment(self, instance: str) -> Assignment:
        (found,) = (
            s for s in self.table.assignments.values() if s.target.labels["instance"] == instance
        )
        return found

    def owners(self) -> dict[str, str | None]:
        """By instance."""
        assignments = self.table.assignments.values()
        return {
            s.target.labels["instance"]: s.owner and s.owner.name
            for s in assignments
            if s.discovered
        }

    def loads(self) -> dict[str, int]:
        return {name: collector.load for name, collector in self.table.collectors.items()}

    def moves(self) -> int:
        return self.table.moves.total()

    def groups(self, collector: str, job: str = "app") -> list[dict[str, Any]]:
        """What a poll would get."""
        return msgspec.json.decode(self.published.target_list(job, collector).body)

    def served(self, collector: str, job: str = "app") -> set[str]:
        return {group["targets"][0] for group in self.groups(collector, job)}

    def _config(self, **settings: Any) -> ConfigFile:
        if (listed := settings.get("collectors")) is not None:
            listed = [f"c{n}" for n in range(listed)] if isinstance(listed, int) else listed
            settings["collectors"] = [{"name": c} if isinstance(c, str) else c for c in listed]
        self._settings |= settings
        prometheus = {
            "global": {"scrape_interval": f"{SCRAPE_SECONDS}s"},
            "scrape_configs": self._jobs,
        }
        text = yaml.safe_dump(
            {**self._top_level, "config": prometheus, "steelyard": self._settings}
        )
        return schema.validate(ConfigFile, documents.parse(text, "simulation")[0])
