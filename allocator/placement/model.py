"""The records that placement works on. Only the ledger changes who owns what."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from allocator.config.settings import WeightOverride
from allocator.targets.target import Target

SUSPECT_CRASH_COUNT = 2


class WeightSource(StrEnum):
    MEASURED = "measured"
    OVERRIDE = "override"
    ANNOTATION = "annotation"
    ESTIMATE = "estimate"
    DEFAULT = "default"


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
    # Why it is nowhere.
    NO_COLLECTOR = "no_collector"
    NO_ROOM = "no_room"
    NO_COLLECTOR_ON_NODE = "no_collector_on_node"
    AWAITING_TRIAL = "awaiting_trial"


PLANNED_MOVES = (Reason.REBALANCED, Reason.MADE_ROOM, Reason.DRAINED, Reason.OVER_MAX_LOAD)


@dataclass(slots=True, eq=False)
class Collector:
    name: str
    node: str = ""
    capacity: float = 1.0
    lost: bool = False
    draining: bool = False
    quarantine: bool = False

    load: int = 0
    owned: dict[str, dict[int, "Assignment"]] = field(default_factory=dict)  # by job, then id
    leaving: dict[str, dict[int, "Assignment"]] = field(default_factory=dict)  # being handed on

    last_poll: float | None = None
    # Lists that lost a target since it last fetched them: the revision, and the scrape interval.
    unfetched: dict[str, tuple[int, float]] = field(default_factory=dict)
    quiet_at: float = 0.0  # by then it has said goodbye to every target that it knows it lost

    @property
    def in_service(self) -> bool:
        return not (self.lost or self.draining)

    @property
    def level(self) -> float:
        return self.load / self.capacity

    @property
    def target_count(self) -> int:
        return sum(map(len, self.owned.values()))

    def assignments(self) -> Iterator["Assignment"]:
        for assignments in self.owned.values():
            yield from assignments.values()

    def leaving_assignments(self) -> Iterator["Assignment"]:
        for assignments in self.leaving.values():
            yield from assignments.values()

    def listed(self, job: str) -> list["Assignment"]:
        """What it must scrape for this job."""
        return [*self.owned.get(job, {}).values(), *self.leaving.get(job, {}).values()]


@dataclass(slots=True)
class Handoff:
    previous: Collector
    revision: int  # the first in which the new owner's list has the target
    ends_at: float | None = None  # known once the new owner has fetched that list


@dataclass(slots=True, eq=False)
class Assignment:
    """One target's weight and place."""

    target: Target
    weight: int = 1
    source: WeightSource = WeightSource.DEFAULT
    dedicated: bool = False
    measured: int = 0  # the last good measurement; 0 if there has been none
    inherited: int = 0  # its predecessor's
    load_key: tuple[str, ...] = ()
    override: WeightOverride | None = None

    owner: Collector | None = None
    handoff: Handoff | None = None
    reason: Reason = Reason.NO_COLLECTOR
    since: float = 0.0
    former_owner: str = ""
    crash_count: int = 0  # owners in a row that were lost soon after receiving it

    @property
    def discovered(self) -> bool:
        """False after a restart, until discovery confirms it. Meanwhile it holds its place."""
        return bool(self.target.entry)

    @property
    def suspect(self) -> bool:
        return self.crash_count >= SUSPECT_CRASH_COUNT


def heaviest_first(assignment: Assignment) -> tuple[int, str, int]:
    """A sort key that does not depend on the order of discovery."""
    return -assignment.weight, assignment.target.job, assignment.target.id


@dataclass(frozen=True, slots=True)
class Move:
    target: Target
    weight: int
    source: str
    destination: str
    reason: Reason
    at: float


class Poll(NamedTuple):
    """A collector fetched one job's list, as of a revision."""

    collector: str
    job: str
    revision: int
    at: float
    period: float
