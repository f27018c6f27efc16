"""The records that placement works on. Change their stored fields only through AssignmentTable."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import msgspec

from allocator.config.settings import DEFAULT_POOL, WeightOverride
from allocator.placement.outcomes import (
    REFUSING_SECONDS,
    CollectorReports,
    Fault,
    ScrapeHistory,
    ScrapeLog,
)
from allocator.targets.target import Target

SUSPECT_CRASH_COUNT = 2
CONFIRMED_CRASH_COUNT = 100  # more than any group reaches by being halved


class WeightSource(StrEnum):
    MEASURED = "measured"
    OVERRIDE = "override"
    ANNOTATION = "annotation"
    ESTIMATE = "estimate"
    DEFAULT = "default"


class SizeSource(StrEnum):
    """What measured a target, in order of precedence."""

    LOAD_PIPELINE = "load_pipeline"
    REPORTS = "reports"
    SAMPLING = "sampling"


class Reason(StrEnum):
    """Why a target is where it is. The values are stored, and are metric labels."""

    LEAST_LOADED = "least_loaded"
    PREDECESSOR = "predecessor"
    HASHED = "hashed"
    SAME_NODE = "same_node"
    ALONE = "alone"
    ADOPTED = "adopted"
    OWNER_LOST = "owner_lost"
    MOVE_CALLED_OFF = "move_called_off"
    QUARANTINED = "quarantined"
    REBALANCED = "rebalanced"
    MADE_ROOM = "made_room"
    DRAINED = "drained"
    OVER_MAX_LOAD = "over_max_load"
    OWNER_FAILING = "owner_failing"
    RETURNED = "returned"
    JOINED_POOL = "joined_pool"
    OWN_ZONE = "own_zone"
    SPILLED = "spilled"
    # Why it has no owner.
    NO_COLLECTOR = "no_collector"
    NO_ROOM = "no_room"
    NO_COLLECTOR_ON_NODE = "no_collector_on_node"
    AWAITING_TRIAL = "awaiting_trial"
    AWAITING_COLLECTOR = "awaiting_collector"
    NO_COLLECTOR_IN_POOL = "no_collector_in_pool"


PLANNED_MOVES = (Reason.REBALANCED, Reason.MADE_ROOM, Reason.DRAINED, Reason.OVER_MAX_LOAD)


class LossCause(StrEnum):
    """Why a collector stopped scraping. The values are stored."""

    STOPPED_POLLING = "stopped_polling"
    NOT_READY = "not_ready"  # its pod
    REMOVED = "removed"  # from the list, or its pod is gone
    OOM_KILLED = "oom_killed"
    CRASHED = "crashed"  # its container ended for another reason


@dataclass(frozen=True, slots=True)
class Loss:
    """A collector stopped scraping its targets, if only until its container had restarted."""

    collector: str
    at: float
    cause: LossCause
    load: int  # what it was scraping
    suspect: Target | None = None  # the target that most likely did it
    suspect_weight: int = 0
    memory_limit: int = 0  # of its container, in bytes; 0 if unknown
    while_lost: bool = False  # the collector was lost already, so this is not why
    last_poll: float | None = None


@dataclass(frozen=True, slots=True)
class CollectorPod:
    """What Kubernetes says of a collector. Its container is the one that scrapes."""

    uid: str
    keeps_name: bool = False  # a StatefulSet's pod, so its replacement is the same collector
    terminating: bool = False
    has_pre_stop: bool = False  # so it goes on scraping for a while once it is terminating
    memory_limit: int = 0  # bytes; 0 if it has none
    restarts: int = 0  # times that its container has ended, even if it has not yet started again
    last_exit: str = ""  # the kubelet's reason for the latest of those, such as OOMKilled


class PoolKey(NamedTuple):
    pool: str = DEFAULT_POOL
    zone: str = ""  # empty if it has none, or zones are off


WHOLE_FLEET = PoolKey()


class Unfetched(NamedTuple):
    """A job's list has lost a target since the collector last fetched it."""

    revision: int  # the first one without that target
    scrape_interval: float  # the longest among the targets that it lost


@dataclass(slots=True, eq=False)
class Collector:
    name: str
    node: str = ""
    capacity: float = 1.0
    zone: str = ""  # as listed; `pool_key` has its node's, too
    labels: Mapping[str, str] = field(default_factory=dict)
    pool_key: PoolKey = WHOLE_FLEET
    last_poll: float | None = None
    job_polls: dict[str, "Poll"] = field(default_factory=dict)  # the last that got each job's list
    reports: CollectorReports | None = None
    fault: Fault | None = None
    pod: CollectorPod | None = None
    terminating: bool = False  # its pod is being deleted, so it is drained while it lives
    away_since: float | None = None  # its pod has gone, and another of that name is expected
    crashed_at: float = 0.0  # when its container last ended
    on_probation: bool = False  # it was lost, and has yet to prove stable

    # Stored.
    lost: bool = False
    draining: bool = False
    quarantine: bool = False  # it holds the targets that are suspected of crashing collectors
    unfetched: dict[str, Unfetched] = field(default_factory=dict)  # by job
    quiet_at: float = 0.0  # by then it has sent stale markers for the targets that it has dropped

    # Derived from the assignments. Both indexes are by job, then by target id.
    load: int = 0
    leaving_load: int = 0
    owned: dict[str, dict[int, "Assignment"]] = field(default_factory=dict)
    leaving: dict[str, dict[int, "Assignment"]] = field(default_factory=dict)  # being handed off

    @property
    def in_service(self) -> bool:
        return not (self.lost or self.draining or self.terminating)

    @property
    def is_emptying(self) -> bool:
        return self.draining or self.terminating

    @property
    def is_being_replaced(self) -> bool:
        """A pod on a dead node stays terminating, but is lost."""
        return (self.terminating or self.away_since is not None) and not self.lost

    @property
    def is_empty(self) -> bool:
        return not (self.owned or self.leaving)

    @property
    def has_one_target(self) -> bool:
        return len(self.owned) == 1 and self.target_count == 1

    @property
    def scraped_load(self) -> int:
        """What it owns, and what it is still handing off."""
        return self.load + self.leaving_load

    @property
    def memory_limit(self) -> int:
        return self.pod.memory_limit if self.pod else 0

    @property
    def level(self) -> float:
        """Load per unit of capacity, which is what balancing evens out."""
        return self.load / self.capacity

    @property
    def target_count(self) -> int:
        return sum(map(len, self.owned.values()))

    @property
    def reports_scrapes(self) -> bool:
        """Once it has reported a scrape, its silence counts against it."""
        return self.reports is not None and self.reports.scrapes_at > 0

    def is_refusing(self, now: float) -> bool:
        return self.reports is not None and now - self.reports.refused_at < REFUSING_SECONDS

    def assignments(self) -> Iterator["Assignment"]:
        for of_job in self.owned.values():
            yield from of_job.values()

    def leaving_assignments(self) -> Iterator["Assignment"]:
        for of_job in self.leaving.values():
            yield from of_job.values()

    def listed(self, job: str) -> list["Assignment"]:
        """What it must scrape for this job."""
        return [*self.owned.get(job, {}).values(), *self.leaving.get(job, {}).values()]


@dataclass(slots=True)
class Handoff:
    """A move in progress: the previous owner goes on scraping until the new one has begun."""

    previous: Collector
    revision: int  # the first in which the new owner's list has the target
    ends_at: float | None = None  # known once the new owner has fetched that list


class Assignment(msgspec.Struct, eq=False, gc=False):
    """One target, with its weight and its owner.

    The garbage collector does not see these, since a pass over a million would stop every thread
    for a second. So nothing that one refers to may lead back to it, except through a collector's
    `owned` and `leaving`, which the table empties when it is dropped.
    """

    target: Target

    # Stored.
    weight: int = 1
    source: WeightSource = WeightSource.DEFAULT
    dedicated: bool = False
    measured: int = 0  # the last good measurement; 0 if there has been none
    inherited: int = 0  # the size of the target that it replaced; 0 if unknown
    owner: Collector | None = None
    handoff: Handoff | None = None
    reason: Reason = Reason.NO_COLLECTOR
    since: float = 0.0  # when the owner last changed
    crash_count: int = 0  # how strongly it is blamed for crashes: see suspects.py

    # Not stored: a new leader works these out again.
    load_key: tuple[str, ...] = ()  # its values of the labels by which metricsd reports loads
    has_load: bool = False  # whether metricsd's latest loads have that key
    override: WeightOverride | None = None
    first_since: float = 0.0  # `since` as it was before the first move; 0 until then
    size_source: SizeSource | None = None  # of `measured`; None if that comes from storage
    measured_at: float = 0.0  # when that source last confirmed it
    sampled_at: float = 0.0  # when sampling last gave a size, even if another source outranks it
    sampling_error: str = ""  # why the last attempt to sample it failed, or none is made
    outcome: ScrapeHistory | None = None
    avoided: dict[str, float] | None = None  # collectors that failed it, and until when they count
    highest: int = 0  # its largest measurement since it last fell by half
    former_owners: tuple[str, ...] = ()  # it goes back to the first of these that returns
    home: PoolKey = WHOLE_FLEET  # its pool, and its own zone
    pool_key: PoolKey = WHOLE_FLEET  # its pool, and the zone in which it is to be placed

    @property
    def discovered(self) -> bool:
        """False after a restart, until discovery finds it again. Meanwhile it keeps its owner."""
        return self.target.entry is not None

    @property
    def suspect(self) -> bool:
        """Whether it may be what crashed its last owners."""
        return self.crash_count >= SUSPECT_CRASH_COUNT

    @property
    def confirmed(self) -> bool:
        """Whether it has crashed a collector that held nothing else."""
        return self.crash_count >= CONFIRMED_CRASH_COUNT

    @property
    def crosses_zones(self) -> bool:
        zone = self.home.zone
        return bool(zone) and self.owner is not None and self.owner.pool_key.zone != zone

    @property
    def scrapers(self) -> tuple[Collector, ...]:
        """The collectors whose lists have it."""
        if self.owner is None:
            return ()
        return (self.owner, self.handoff.previous) if self.handoff else (self.owner,)

    @property
    def is_listed(self) -> bool:
        """False if it has no owner, or has been removed."""
        return self.owner is not None and self.target.id in self.owner.owned.get(
            self.target.job, ()
        )

    def log_of(self, collector: Collector) -> ScrapeLog | None:
        return self.outcome.log_of(collector.name) if self.outcome else None

    def fails_on(self, collector: Collector) -> bool:
        """Whether the collector reports that its latest scrapes of the target have failed."""
        log = self.log_of(collector)
        return log is not None and log.is_failing

    def avoids(self, collector: Collector) -> bool:
        return self.avoided is not None and collector.name in self.avoided

    def avoids_other_than(self, collector: Collector) -> bool:
        return any(name != collector.name for name in self.avoided or ())


def heaviest_first(assignment: Assignment) -> tuple[int, str, int]:
    """A sort key that does not depend on the order of discovery."""
    return -assignment.weight, assignment.target.job, assignment.target.id


class Poll(NamedTuple):
    """A collector fetched one job's list, as of a revision."""

    collector: str
    job: str  # empty if it got no list
    revision: int
    at: float
    period: float  # how often it says that it polls
