"""What a strategy is given to work on."""

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass

from allocator.config.settings import DEFAULT_POOL, Settings
from allocator.placement import suspects
from allocator.placement.model import Assignment, Collector, PoolKey, Reason
from allocator.placement.replacements import ReplacementTracker
from allocator.placement.table import AssignmentTable


@dataclass(frozen=True)
class Pool:
    """Some collectors, and the targets to be shared among them.

    Each zone of each configured pool is one. With neither, the whole fleet is.

    A strategy finds collectors and targets here, and changes them through `table`. The collections
    are live views, so they show each change at once.
    """

    table: AssignmentTable
    key: PoolKey
    settings: Settings
    collectors: Mapping[str, Collector]
    assignments: Mapping[int, Assignment]
    unassigned: Collection[Assignment]
    exclusive: Collection[Assignment]  # dedicated or oversize
    suspects: Collection[Assignment]
    giants: Collection[Assignment]  # by the measure of all zones; the strategy finds any others
    strays: Collection[Assignment]  # those that another pool's or zone's collector still owns
    displaced: Mapping[str, Collection[Assignment]]  # by each of their former owners
    placing_since: float
    filtered_out: Container[str]  # collectors that should get no new targets
    replacements: ReplacementTracker
    may_rebalance: bool
    heeds_faults: bool  # false while most collectors have one: the rest could not take it all

    # Since the strategy was last called:
    fleet_changed: bool  # the collectors or the settings did; always true at its first call
    fleet_has_grown: bool
    preferred: Mapping[Assignment, str | None]  # replacements, with their predecessors' owners
    orphans: Collection[Assignment]  # those whose owner was lost or removed
    evacuees: Collection[Assignment]  # those whose owner fails them: move them if possible

    def in_service(self) -> list[Collector]:
        return [collector for collector in self.collectors.values() if collector.in_service]

    def without_faults(self, collectors: list[Collector]) -> list[Collector]:
        """All of them, if each has a fault."""
        return [
            collector for collector in collectors if not self.is_faulty(collector)
        ] or collectors

    def without_probation(self, collectors: list[Collector]) -> list[Collector]:
        """All of them, if most are on probation: the rest could not be asked to carry it all."""
        stable = [collector for collector in collectors if not collector.on_probation]
        return stable if 2 * len(stable) >= len(collectors) else collectors

    def has(self, assignment: Assignment) -> bool:
        """One of its collectors may still own a target that now belongs elsewhere."""
        return assignment.pool_key == self.key

    @property
    def why_none(self) -> Reason:
        """Why a target has no owner, when no collector is in service."""
        is_default = self.key.pool == DEFAULT_POOL
        return Reason.NO_COLLECTOR if is_default else Reason.NO_COLLECTOR_IN_POOL

    def is_faulty(self, collector: Collector) -> bool:
        return self.heeds_faults and collector.fault is not None

    def may_hold(self, assignment: Assignment, collector: Collector) -> bool:
        """Whether the scrape reports allow it. If no collector may, a target stays where it is."""
        if collector is assignment.owner:
            return assignment not in self.evacuees
        return not (self.is_faulty(collector) or assignment.avoids(collector))

    def move(
        self, assignment: Assignment, owner: Collector | None, reason: Reason, now: float
    ) -> None:
        """A planned change of owner, with a handoff if the settings ask for one."""
        overlap = self.settings.handoff == "overlap"
        if assignment in self.evacuees:
            reason = Reason.OWNER_FAILING
            # Only while both scrape it can the reports show which is at fault.
            overlap |= assignment.owner is not None and assignment.fails_on(assignment.owner)
        last = assignment.owner
        if owner and last and last.pool_key != owner.pool_key and last.in_service:
            reason = _why_it_crosses(assignment, last, owner) or reason
        if last and assignment.crash_count:
            suspects.clear_survivors(self.table, [assignment], self.settings.stable_after)
        self.table.assign(assignment, owner, reason, now, overlap=overlap)
        if last and last.is_emptying:
            self.table.add_former_owner(assignment, last.name)


def _why_it_crosses(assignment: Assignment, last: Collector, owner: Collector) -> Reason | None:
    if last.pool_key.pool != owner.pool_key.pool:
        return Reason.JOINED_POOL
    if not assignment.home.zone or last.fault:
        return None
    return Reason.OWN_ZONE if owner.pool_key == assignment.home else Reason.SPILLED
