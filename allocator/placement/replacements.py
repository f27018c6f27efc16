"""Pairs new targets with those that they replace, since every rollout changes addresses."""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from itertools import takewhile

import msgspec

from allocator.placement.model import Assignment
from allocator.targets.target import Target

REMEMBER_SECONDS = 900.0  # how long a departed target can be a predecessor
ROLLOUT_SECONDS = 120.0  # how long an arrival or a departure may be half of a replacement

_WorkloadKey = tuple[str, str]  # job, workload


class Predecessor(msgspec.Struct, frozen=True, gc=False):
    owner: str | None
    weight: int
    size: int  # as measured or inherited; 0 if unknown
    left_at: float
    was_suspect: bool


class ReplacementTracker:
    """The old pod may leave first, as in a StatefulSet, or the new one come first, as in a
    Deployment. Either way, each predecessor is given to one successor."""

    def __init__(self) -> None:
        # Departed targets that have no successor yet, oldest first, by workload and replica key.
        self._departed: OrderedDict[tuple[_WorkloadKey, str], Predecessor] = OrderedDict()
        self._replica_keys: dict[_WorkloadKey, dict[str, None]] = {}
        # Recent arrivals whose predecessor may not have left yet, oldest first, with their times.
        self.early: dict[Assignment, tuple[_WorkloadKey, float]] = {}
        self._early_by_workload: dict[_WorkloadKey, dict[Assignment, None]] = {}

    def claim(self, arrivals: Sequence[Target]) -> dict[int, Predecessor]:
        """Each arrival's predecessor: the one with its replica key, else any of its workload."""
        if not self._departed:
            return {}
        found: dict[int, Predecessor] = {}
        for key_of in workload_key, _workload_key_without_port:
            for target in arrivals:
                key = key_of(target), target.replica_key
                if target.id not in found and key in self._departed:
                    found[target.id] = self._take(*key)
            for target in arrivals:
                if target.id not in found and (keys := self._replica_keys.get(key_of(target))):
                    found[target.id] = self._take(key_of(target), next(iter(keys)))
        return found

    def note_arrival(self, assignment: Assignment, now: float) -> None:
        """For a new target for which `claim` found no predecessor."""
        if assignment.target.workload:
            workload = workload_key(assignment.target)
            self.early[assignment] = workload, now
            self._early_by_workload.setdefault(workload, {})[assignment] = None

    def note_departure(self, gone: Assignment, now: float) -> tuple[Assignment, Predecessor] | None:
        """Returns the target's successor, if that has arrived already."""
        workload, replica = workload_key(gone.target), gone.target.replica_key
        owner = gone.owner.name if gone.owner else None
        size = gone.measured or gone.inherited
        predecessor = Predecessor(owner, gone.weight, size, now, gone.suspect)
        if gone in self.early:
            self._forget_arrival(gone)
        elif successor := next(iter(self._early_by_workload.get(workload, ())), None):
            self._forget_arrival(successor)
            return successor, predecessor
        self._departed[workload, replica] = predecessor
        self._departed.move_to_end((workload, replica))
        self._replica_keys.setdefault(workload, {})[replica] = None
        return None

    def forget_old(self, now: float) -> None:
        expired = takewhile(lambda a: now - self.early[a][1] >= ROLLOUT_SECONDS, self.early)
        for assignment in list(expired):
            self._forget_arrival(assignment)
        while self._departed:
            key, oldest = next(iter(self._departed.items()))
            if now - oldest.left_at < REMEMBER_SECONDS:
                return
            self._take(*key)

    def load_in_rollout(self, now: float) -> Counter[str | None]:
        """By collector, the load that has just come or gone, and that a rollout may yet undo."""
        load: Counter[str | None] = Counter()
        for arrival in self.early:
            if arrival.owner:
                load[arrival.owner.name] = max(load[arrival.owner.name], arrival.weight)
        for predecessor in reversed(self._departed.values()):
            if now - predecessor.left_at >= ROLLOUT_SECONDS:
                break
            load[predecessor.owner] += predecessor.weight
        return load

    def _forget_arrival(self, assignment: Assignment) -> None:
        workload, _ = self.early.pop(assignment)
        del self._early_by_workload[workload][assignment]
        if not self._early_by_workload[workload]:
            del self._early_by_workload[workload]

    def _take(self, workload: _WorkloadKey, replica: str) -> Predecessor:
        del self._replica_keys[workload][replica]
        if not self._replica_keys[workload]:
            del self._replica_keys[workload]
        return self._departed.pop((workload, replica))


def workload_key(target: Target) -> _WorkloadKey:
    return target.job, target.workload


def _workload_key_without_port(target: Target) -> _WorkloadKey:
    """As release bc246d2 stored it, for the pods that are replaced during an upgrade."""
    return target.job, target.workload.partition(":")[0]
