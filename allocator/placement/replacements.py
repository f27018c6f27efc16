"""Pairs new targets with those that they replace, since every rollout changes addresses."""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from itertools import takewhile

import msgspec

from allocator.placement.model import Assignment
from allocator.targets.target import Target

REMEMBER_SECONDS = 900.0
HOLD_PLACE_SECONDS = 120.0

_WorkloadKey = tuple[str, str]  # job, workload


class Predecessor(msgspec.Struct, frozen=True, gc=False):
    owner: str | None
    weight: int
    size: int  # as measured or inherited; 0 if unknown
    left_at: float


class ReplacementTracker:
    def __init__(self) -> None:
        self._by_age: OrderedDict[tuple[_WorkloadKey, str], Predecessor] = OrderedDict()
        self._replica_keys: dict[_WorkloadKey, dict[str, None]] = {}
        # A Deployment starts the new pod first. These may yet turn out to be successors.
        self.early: dict[Assignment, tuple[_WorkloadKey, float]] = {}  # by time of arrival
        self._early_by_workload: dict[_WorkloadKey, dict[Assignment, None]] = {}

    def arrive_early(self, assignment: Assignment, now: float) -> None:
        if assignment.target.workload:
            self.early[assignment] = workload_key_of(assignment.target), now
            self._early_by_workload.setdefault(workload_key_of(assignment.target), {})[
                assignment
            ] = None

    def depart(self, assignment: Assignment, now: float) -> tuple[Assignment, Predecessor] | None:
        """Returns the target's successor, if that is here already."""
        workload_key, replica_key = (
            workload_key_of(assignment.target),
            assignment.target.replica_key,
        )
        owner = assignment.owner.name if assignment.owner else None
        predecessor = Predecessor(
            owner, assignment.weight, assignment.measured or assignment.inherited, now
        )
        if assignment in self.early:
            self._settle_in(assignment)
        elif successor := next(iter(self._early_by_workload.get(workload_key, ())), None):
            self._settle_in(successor)
            return successor, predecessor
        self._by_age[workload_key, replica_key] = predecessor
        self._by_age.move_to_end((workload_key, replica_key))
        self._replica_keys.setdefault(workload_key, {})[replica_key] = None
        return None

    def claim(self, arrivals: Sequence[Target]) -> dict[int, Predecessor]:
        """Each arrival's predecessor: the one from its own seat, else any of its workload."""
        if not self._by_age:
            return {}
        found = {
            target.id: self._take(workload_key_of(target), target.replica_key)
            for target in arrivals
            if (workload_key_of(target), target.replica_key) in self._by_age
        }
        for target in arrivals:
            if target.id not in found and (
                replica_keys := self._replica_keys.get(workload_key_of(target))
            ):
                found[target.id] = self._take(workload_key_of(target), next(iter(replica_keys)))
        return found

    def forget_old(self, now: float) -> None:
        expired = takewhile(lambda s: now - self.early[s][1] >= HOLD_PLACE_SECONDS, self.early)
        for assignment in list(expired):
            self._settle_in(assignment)
        while self._by_age:
            key, oldest = next(iter(self._by_age.items()))
            if now - oldest.left_at < REMEMBER_SECONDS:
                return
            self._take(*key)

    def load_in_flux(self, now: float) -> Counter[str | None]:
        """Per collector, the load that a rollout has just taken, or may only have lent it."""
        flux: Counter[str | None] = Counter()
        for assignment in self.early:
            if assignment.owner:
                flux[assignment.owner.name] = max(flux[assignment.owner.name], assignment.weight)
        for predecessor in reversed(self._by_age.values()):
            if now - predecessor.left_at >= HOLD_PLACE_SECONDS:
                break
            flux[predecessor.owner] += predecessor.weight
        return flux

    def _settle_in(self, assignment: Assignment) -> None:
        workload_key, _ = self.early.pop(assignment)
        del self._early_by_workload[workload_key][assignment]
        if not self._early_by_workload[workload_key]:
            del self._early_by_workload[workload_key]

    def _take(self, workload_key: _WorkloadKey, replica_key: str) -> Predecessor:
        del self._replica_keys[workload_key][replica_key]
        if not self._replica_keys[workload_key]:
            del self._replica_keys[workload_key]
        return self._by_age.pop((workload_key, replica_key))


def workload_key_of(target: Target) -> _WorkloadKey:
    return target.job, target.workload
