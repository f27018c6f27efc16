"""The allocator's real core on a simulated clock, with collectors that poll and do nothing else.

Only the threads, the network and the clock are left out: it sends the events that the inputs send.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from allocator.config.top_level import ConfigFile
from allocator.inputs.job_targets import JobTargets
from allocator.placement import events
from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment, Poll
from allocator.placement.table import AssignmentTable, Changes
from allocator.replication import wire
from allocator.state.core import Core, CoreEvent, RoleChanged
from allocator.state.publishing import Published
from allocator.state.store import Store
from steelyard.daemon import documents, schema

POLL_SECONDS = 30
SCRAPE_SECONDS = 15


class Replica:
    """A core with its store and what it serves, as a Writer holds them."""

    def __init__(self, config: ConfigFile, folder: Path | None, now: float, *, leads: bool) -> None:
        self.folder = folder
        self.store = Store(folder) if folder else None
        try:
            self.core = Core(config, self.store, now, leads=leads)
        except BaseException:
            self.close()
            raise
        self.published = Published(self.core.commit(now))

    @property
    def table(self) -> AssignmentTable:
        return self.core.allocation.table

    def commit(self, now: float) -> Changes:
        revision = self.core.commit(now)
        self.published.apply(revision)
        return revision.changes

    def close(self) -> None:
        if self.store:
            self.store.close()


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
        self._discovered: dict[str, list[dict[str, str]]] = {}
        self.config = self._config(collectors=collectors, **settings)
        self.leader = Replica(self.config, state_dir, self.now, leads=True)
        self._follower: Replica | None = None
        self._begin_term(rediscover=False)

    @property
    def allocation(self) -> Allocation:
        return self.leader.core.allocation

    @property
    def table(self) -> AssignmentTable:
        return self.leader.table

    @property
    def published(self) -> Published:
        return self.leader.published

    def emit(self, event: CoreEvent, *, commit: bool = True) -> None:
        self.leader.core.apply(event, self.now)
        if commit:
            self.commit()

    def commit(self) -> None:
        changes = self.leader.commit(self.now)
        if self._pending is not None:
            self._pending.add_targets_of(changes)

    def restart(self, *, rediscover: bool = True) -> None:
        self.leader.close()
        self.leader = Replica(self.config, self.leader.folder, self.now, leads=True)
        self._begin_term(rediscover)

    def follower(self) -> Replica:
        """A second replica, brought up to date through the messages of the Mirror stream."""
        if self._follower is None:
            folder = self.leader.folder and self.leader.folder / "follower"
            self._follower = Replica(self.config, folder, self.now, leads=False)
        self._follower.core.apply(events.ConfigChanged(self.config), self.now)
        for message in wire.capture(self.allocation, self._pending).messages():
            for event in self._reader.events(message):
                self._follower.core.apply(event, self.now)
        self._pending = Changes()
        self._follower.commit(self.now)
        return self._follower

    def fail_over(self) -> None:
        """The leader and the follower change places."""
        self.leader, self._follower = self.follower(), self.leader
        self._follower.core.apply(RoleChanged(leads=False), self.now)
        self.leader.core.apply(RoleChanged(leads=True), self.now)
        self._begin_term(rediscover=True)

    def _begin_term(self, rediscover: bool) -> None:
        self._pending: Changes | None = None  # what the follower has yet to be sent
        self._reader = wire.Reader()
        self._job_targets: dict[str, JobTargets] = {}
        for job, found in self._discovered.items() if rediscover else ():
            self.discover(found, job, commit=False)
        self.commit()

    def close(self) -> None:
        self.leader.close()
        if self._follower:
            self._follower.close()

    def configure(self, top_level: Mapping[str, Any] | None = None, **settings: Any) -> None:
        self._top_level |= top_level or {}
        self.config = self._config(**settings)
        self.emit(events.ConfigChanged(self.config))

    def discover(
        self, targets: Iterable[str | dict[str, str]], job: str = "app", *, commit: bool = True
    ) -> None:
        """These addresses or label sets are now all of the job's targets."""
        found = [{"__address__": t} if isinstance(t, str) else t for t in targets]
        self._discovered[job] = found
        if job not in self._job_targets:
            config = self.allocation.jobs[job]
            self._job_targets[job] = JobTargets(config, ["file"], relabels=self.config.relabels)
        job_targets = self._job_targets[job]
        self.emit(job_targets.commit(job_targets.prepare("file", {"": found})), commit=commit)

    def measure(self, loads: Mapping[str, float]) -> None:
        """metricsd reports these loads, by instance."""
        self.emit(events.LoadsReported(("instance",), {(k,): load for k, load in loads.items()}))

    def report(self, collector: str, sizes: Mapping[str, int | None], job: str = "app") -> None:
        """It has just scraped these instances. None stands for a failure."""
        scrapes = [
            events.ScrapeReport(
                {"job": job, "instance": instance, "collector": collector},
                self.now,
                up=size is not None,
                samples=size or 0,
            )
            for instance, size in sizes.items()
        ]
        self.emit(events.ScrapesReported(collector, scrapes))

    def scrape(self, seconds: float, size: Callable[[str, str], int | None]) -> None:
        """As `run`, with reports. `size(collector, instance)` is each scrape's result."""
        for _ in range(round(seconds / SCRAPE_SECONDS)):
            self.now += SCRAPE_SECONDS
            alive = [name for name in self.table.collectors if name not in self.silent]
            self.poll(*alive)
            for name, job in itertools.product(alive, self._discovered):
                if listed := sorted(self.served(name, job)):
                    self.report(name, {instance: size(name, instance) for instance in listed}, job)

    def drain(self, name: str, draining: bool = True) -> None:
        self.emit(events.DrainRequested(name, draining))

    def poll(self, *names: str) -> None:
        latest = self.published.latest
        jobs = [(job, latest.number) for job in sorted(latest.known_jobs)] or [("", -1)]
        polls = [Poll(name, *fetched, self.now, POLL_SECONDS) for name in names for fetched in jobs]
        self.emit(events.CollectorsPolled(polls))

    def wait(self, seconds: float) -> None:
        """Time passes, and nobody polls."""
        self.now += seconds
        self.commit()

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
