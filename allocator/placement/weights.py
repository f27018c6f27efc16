"""What a target weighs: its measurement, else an override, its annotation, an estimate, or 1."""

import math
from collections.abc import Mapping, Sequence

from allocator.config.settings import MAX_WEIGHT, WeightOverride
from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment, WeightSource
from allocator.placement.sizes import Sizes


class WeightResolver:
    """Keeps the weights in the table up to date. Tell it what changes, then call `update`."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation, self._table = allocation, allocation.table
        self._overrides: Sequence[WeightOverride] = ()
        self._sizes = Sizes()
        self._job_medians: dict[str, int] = {}
        self._workload_medians: dict[tuple[str, str], int | None] = {}  # filled as needed

        # Work that is pending until `update`.
        self._changed_keys: set[tuple[str, ...]] = set()
        self._matches_are_stale = self._estimates_are_stale = False

    @property
    def has_measured(self) -> bool:
        return bool(self._job_medians)

    def invalidate_matches(self) -> None:
        """Has every target's override and load key looked up again."""
        self._matches_are_stale = True

    def invalidate_estimates(self) -> None:
        """Has the medians taken again, and the unmeasured targets weighed by them."""
        self._estimates_are_stale = True

    def set_loads(
        self, key_labels: tuple[str, ...], loads: Mapping[tuple[str, ...], float]
    ) -> None:
        allocation, before = self._allocation, self._allocation.loads.get
        self._matches_are_stale |= key_labels != allocation.load_key_labels
        self._changed_keys.update([key for key, load in loads.items() if before(key) != load])
        allocation.load_key_labels, allocation.loads = key_labels, loads
        self._estimates_are_stale = True

    def forget_loads(self) -> None:
        self.set_loads((), {})
        for assignment in self._table.assignments.values():
            self._table.set_measured(assignment, 0)
            self._table.set_inherited(assignment, 0)
        self.invalidate_matches()

    def add(self, assignment: Assignment) -> None:
        """Call it when a target has been discovered, or has been given other labels."""
        self._match(assignment)
        if assignment.measured or not self._estimates_are_stale:  # `update` weighs the others
            self._weigh(assignment)

    def remove(self, assignment: Assignment) -> None:
        """Call it before a target is removed, or is given other labels."""
        self._sizes.discard(assignment)

    def update(self) -> None:
        if not (self._matches_are_stale or self._estimates_are_stale):
            return
        assignments = self._table.assignments.values()
        if self._matches_are_stale:
            in_file = self._allocation.config.steelyard.weight_overrides
            self._overrides = (*self._table.overrides, *in_file)
            self._sizes = Sizes()
            for assignment in assignments:
                self._match(assignment)
            affected = list(assignments)
        else:
            changed = self._changed_keys
            affected = [a for a in assignments if not a.measured or a.load_key in changed]
            for assignment in affected:
                self._measure(assignment)
        self._update_estimates()
        for assignment in affected:
            if assignment.discovered:
                self._weigh(assignment)
        self._changed_keys = set()
        self._matches_are_stale = self._estimates_are_stale = False

    def _match(self, assignment: Assignment) -> None:
        """Finds a target's override and its load, and counts it in the medians."""
        self._sizes.add(assignment)
        if assignment.discovered:
            key_labels, overrides = self._allocation.load_key_labels, self._overrides
            labels = assignment.target.labels if key_labels or overrides else {}
            assignment.load_key = tuple([labels.get(name, "") for name in key_labels])
            assignment.override = next((rule for rule in overrides if rule.matches(labels)), None)
            self._measure(assignment)

    def _measure(self, assignment: Assignment) -> None:
        """A target that is down reads 0. That means unknown, so its last size stays."""
        load = self._allocation.loads.get(assignment.load_key, 0)
        if load > 0:
            before = assignment.measured
            size = math.ceil(load) if load < MAX_WEIGHT else MAX_WEIGHT
            self._table.set_measured(assignment, size)
            self._sizes.note_resize(assignment, before)

    def _update_estimates(self) -> None:
        overall, self._job_medians = self._sizes.medians()
        self._allocation.weight_unit, self._workload_medians = overall or 1, {}

    def _weigh(self, assignment: Assignment) -> None:
        weight, source = self._weight_of(assignment)
        dedicated = bool(assignment.override and assignment.override.dedicated)
        self._table.set_weight(assignment, weight, source, dedicated)

    def _weight_of(self, assignment: Assignment) -> tuple[int, WeightSource]:
        if assignment.measured:
            return assignment.measured, WeightSource.MEASURED
        target, unit = assignment.target, self._allocation.weight_unit
        if assignment.override and assignment.override.weight:
            return min(assignment.override.weight * unit, MAX_WEIGHT), WeightSource.OVERRIDE
        if annotated := target.annotated_weight:
            return min(annotated * unit, MAX_WEIGHT), WeightSource.ANNOTATION
        estimate = assignment.inherited or self._sibling_median(target.job, target.workload)
        return (estimate, WeightSource.ESTIMATE) if estimate else (unit, WeightSource.DEFAULT)

    def _sibling_median(self, job: str, workload: str) -> int | None:
        """That of the workload's measured targets, else that of the job's."""
        if job not in self._job_medians:
            return None
        if workload and (job, workload) not in self._workload_medians:
            self._workload_medians[job, workload] = self._sizes.workload_median(job, workload)
        return self._workload_medians.get((job, workload)) or self._job_medians[job]
