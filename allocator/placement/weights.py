"""What a target weighs: its measurement, else an override, its annotation, an estimate, or 1."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from allocator.config.settings import MAX_WEIGHT, WeightOverride
from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment, SizeSource, WeightSource
from allocator.placement.sizes import Sizes

# A smaller change in a reported or sampled size is ignored, so that noise is not written to disk.
SIZE_TOLERANCE = 0.02
# How many scrape intervals a size stays fresh for. Sampling comes round about once in a hundred.
_FRESH_INTERVALS = {SizeSource.REPORTS: 5, SizeSource.SAMPLING: 300}
_FRESH_AT_LEAST_SECONDS = 60.0
_PIPELINE = SizeSource.LOAD_PIPELINE


def has_fresh_size(assignment: Assignment, allocation: Allocation, now: float) -> bool:
    """Whether the source of its size still confirms it."""
    source = assignment.size_source
    if source is _PIPELINE:
        return allocation.loads_are_current and allocation.loads.get(assignment.load_key, 0) > 0
    if source is None:
        return False
    lifetime = _FRESH_INTERVALS[source] * assignment.target.interval
    return now - assignment.measured_at <= max(lifetime, _FRESH_AT_LEAST_SECONDS)


def size_time(assignment: Assignment, allocation: Allocation, now: float) -> float:
    """When its source last confirmed its size. metricsd sends only changes, so silence confirms."""
    is_streamed = assignment.size_source is _PIPELINE
    is_current = is_streamed and has_fresh_size(assignment, allocation, now)
    return now if is_current else assignment.measured_at


class WeightResolver:
    """Keeps the weights in the table up to date. Tell it what changes, then call `update`."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation, self._table = allocation, allocation.table
        self._overrides: Sequence[WeightOverride] = ()
        self._per_second = False
        self._sizes = Sizes()
        self._job_medians: dict[str, int] = {}
        self._workload_medians: dict[tuple[str, str], int | None] = {}  # filled as needed

        # Work that is pending until `update`.
        self._changed_keys: set[tuple[str, ...]] = set()
        self._matches_are_stale = self._estimates_are_stale = False
        self._sizes_changed = False  # since the last `review`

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
        self, key_labels: tuple[str, ...], loads: Mapping[tuple[str, ...], float], now: float
    ) -> None:
        allocation = self._allocation
        # After an interruption, take every load again: another source may have stood in.
        before = allocation.loads if allocation.loads_are_current else {}
        self._matches_are_stale |= key_labels != allocation.load_key_labels
        self._changed_keys.update([key for key, load in loads.items() if before.get(key) != load])
        allocation.load_key_labels, allocation.loads = key_labels, loads
        allocation.loads_at, allocation.loads_are_current = now, True
        self._estimates_are_stale = True

    def note_size(
        self, assignment: Assignment, samples: int, source: SizeSource, now: float
    ) -> None:
        """Takes a reported or sampled size, unless a source that ranks higher has a fresh one."""
        is_reported = assignment.size_source is SizeSource.REPORTS
        if self._has_own_load(assignment) or (
            source is SizeSource.SAMPLING
            and is_reported
            and has_fresh_size(assignment, self._allocation, now)
        ):
            return
        assignment.size_source, assignment.measured_at = source, now
        size = min(max(samples, 1), MAX_WEIGHT)
        if abs(size - assignment.measured) > SIZE_TOLERANCE * assignment.measured:
            self._resize(assignment, size)
            self._weigh(assignment)
            self._sizes_changed = True

    def review(self, now: float) -> None:
        """The work that takes a pass over all targets, and so is not done for each report."""
        allocation = self._allocation
        self._estimates_are_stale |= self._sizes_changed
        self._sizes_changed = False
        shared: dict[tuple[str, ...], int] = {}
        if loads := allocation.loads:
            assignments = self._table.assignments.values()
            keys = Counter([assignment.load_key for assignment in assignments])
            if len(keys) < len(assignments):
                shared = {key: n for key, n in keys.items() if n > 1 and loads.get(key, 0) > 0}
            if allocation.loads_are_current:
                for assignment in assignments:
                    if assignment.size_source is _PIPELINE and assignment.load_key in loads:
                        assignment.measured_at = now
        if no_longer_shared := allocation.shared_load_keys.keys() - shared.keys():
            self._changed_keys |= no_longer_shared
            self._estimates_are_stale = True
        allocation.shared_load_keys = shared

    def forget_sizes(self) -> None:
        for assignment in self._table.assignments.values():
            self._table.set_measured(assignment, 0)
            self._table.set_inherited(assignment, 0)
            assignment.size_source = None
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
            settings = self._allocation.config.steelyard
            self._overrides = (*self._table.overrides, *settings.weight_overrides)
            self._per_second = settings.load_unit == "samples_per_second"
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
        has_other_source = assignment.size_source not in (None, _PIPELINE)
        if load > 0 and (not has_other_source or self._has_own_load(assignment)):
            assignment.size_source, assignment.measured_at = _PIPELINE, self._allocation.loads_at
            self._resize(assignment, math.ceil(load) if load < MAX_WEIGHT else MAX_WEIGHT)

    def _has_own_load(self, assignment: Assignment) -> bool:
        """Whether the load pipeline has a current load for this target, and for no other."""
        allocation, key = self._allocation, assignment.load_key
        is_current = allocation.loads_are_current and allocation.loads.get(key, 0) > 0
        return is_current and key not in allocation.shared_load_keys

    def _resize(self, assignment: Assignment, size: int) -> None:
        before = assignment.measured
        self._table.set_measured(assignment, size)
        self._sizes.note_resize(assignment, before)

    def _update_estimates(self) -> None:
        overall, self._job_medians = self._sizes.medians()
        self._allocation.weight_unit, self._workload_medians = overall or 1, {}

    def _weigh(self, assignment: Assignment) -> None:
        weight, source = self._weight_of(assignment)
        # Until something is measured, weights are not numbers of samples, so they have no rate.
        if self._per_second and (assignment.measured or assignment.inherited or self.has_measured):
            weight = min(max(round(weight / assignment.target.interval), 1), MAX_WEIGHT)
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
