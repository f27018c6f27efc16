"""What a target weighs: its measurement, else an override, its annotation, an estimate, or 1."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain
from statistics import median_low

from allocator.config.settings import MAX_WEIGHT
from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment, SizeSource, WeightSource
from allocator.placement.overrides import OverrideMatcher
from allocator.placement.peaks import PeakTracker

# A smaller change in a reported or sampled size is ignored, so that noise is not written to disk.
SIZE_TOLERANCE = 0.02
# How many scrape intervals a size stays fresh for. Sampling comes round about once in a hundred.
_FRESH_INTERVALS = {SizeSource.REPORTS: 5, SizeSource.SAMPLING: 300}
_FRESH_AT_LEAST_SECONDS = 60.0
# Looking up an enum's member is slow, and these two are needed for every target.
_PIPELINE, _MEASURED = SizeSource.LOAD_PIPELINE, WeightSource.MEASURED


def has_fresh_size(assignment: Assignment, allocation: Allocation, now: float) -> bool:
    """Whether any source has a fresh size. A sample still counts once later reports have ended."""
    if has_fresh_source(assignment, allocation, now):
        return True
    sampled_at = assignment.sampled_at
    return sampled_at > 0 and now - sampled_at <= _lifetime(assignment, SizeSource.SAMPLING)


def has_fresh_source(assignment: Assignment, allocation: Allocation, now: float) -> bool:
    """Whether the source of its size still confirms it."""
    source = assignment.size_source
    if source is _PIPELINE:
        return allocation.loads_are_current and assignment.has_load
    return source is not None and now - assignment.measured_at <= _lifetime(assignment, source)


def _lifetime(assignment: Assignment, source: SizeSource) -> float:
    return max(_FRESH_INTERVALS[source] * assignment.target.interval, _FRESH_AT_LEAST_SECONDS)


def size_time(assignment: Assignment, allocation: Allocation, now: float) -> float:
    """When its source last confirmed its size. metricsd sends only changes, so silence confirms."""
    is_streamed = assignment.size_source is _PIPELINE
    is_current = is_streamed and has_fresh_source(assignment, allocation, now)
    return now if is_current else assignment.measured_at


class WeightResolver:
    """Keeps the weights in the table up to date. Tell it what changes, then call `update`."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation, self._table = allocation, allocation.table
        self._overrides = OverrideMatcher()
        self._peaks = PeakTracker()
        self._per_second = False
        self._loads_were_current = False  # just before the latest came
        # Each of these is worked out when an unmeasured target first needs it.
        self._job_medians: dict[str, int] | None = {}
        self._workload_medians: dict[tuple[str, str], int] | None = None
        self._repeated_keys: dict[tuple[str, ...], int] = {}  # with how many targets have each

        # Work that is pending until `update`.
        self._changed_keys: set[tuple[str, ...]] = set()
        self._matches_are_stale = self._estimates_are_stale = False
        self._sizes_changed = self._keys_changed = False  # since the last `review`

    @property
    def has_measured(self) -> bool:
        return bool(self._medians())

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
        changed = [key for key, load in loads.items() if before.get(key) != load]
        self._changed_keys.update(changed)
        added = len(changed) - sum(map(before.__contains__, changed))
        if len(allocation.loads) + added > len(loads):
            self._changed_keys.update(allocation.loads.keys() - loads.keys())
        allocation.load_key_labels, allocation.loads = key_labels, loads
        self._loads_were_current = allocation.loads_are_current
        allocation.loads_at, allocation.loads_are_current = now, True
        self._estimates_are_stale = True

    def scale(self, factor: float) -> None:
        """Until the next measurement. Estimates and static weights follow the sizes."""
        self.update()
        self._peaks = PeakTracker()
        self._allocation.loads = {}
        for each in self._table.assignments.values():
            self._table.set_inherited(each, min(math.ceil(each.inherited * factor), MAX_WEIGHT))
            if each.measured:
                self._table.set_measured(each, min(math.ceil(each.measured * factor), MAX_WEIGHT))
                self._weigh(each)
        self._estimates_are_stale = True

    def interrupt_loads(self, now: float) -> None:
        self.update()
        if self._allocation.loads_are_current:
            self._allocation.loads_are_current = False
            for assignment in self._table.assignments.values():
                if assignment.has_load and assignment.size_source is _PIPELINE:
                    assignment.measured_at = now

    def note_size(
        self, assignment: Assignment, samples: int, source: SizeSource, now: float
    ) -> None:
        """Takes a reported or sampled size, unless a source that ranks higher has a fresh one."""
        if source is SizeSource.SAMPLING:
            assignment.sampled_at = now
        is_reported = assignment.size_source is SizeSource.REPORTS
        if self._has_own_load(assignment) or (
            source is SizeSource.SAMPLING
            and is_reported
            and has_fresh_source(assignment, self._allocation, now)
        ):
            return
        assignment.size_source, assignment.measured_at = source, now
        size = self._peaks.size(assignment, min(max(samples, 1), MAX_WEIGHT), now)
        if abs(size - assignment.measured) > SIZE_TOLERANCE * assignment.measured:
            self._table.set_measured(assignment, size)
            self._weigh(assignment)
            self._sizes_changed = True

    def review(self, now: float) -> None:
        """The work that takes a pass over all targets, and so is not done for each report."""
        allocation = self._allocation
        for assignment, size in self._peaks.expire(now):
            self._table.set_measured(assignment, size)
            self._weigh(assignment)
        self._estimates_are_stale |= self._sizes_changed
        self._sizes_changed = False
        if self._keys_changed and allocation.loads:
            keys = Counter([each.load_key for each in self._table.assignments.values()])
            self._repeated_keys = {key: count for key, count in keys.items() if count > 1}
            self._keys_changed = False
        loads = allocation.loads
        shared = {key: n for key, n in self._repeated_keys.items() if loads.get(key, 0) > 0}
        if no_longer_shared := allocation.shared_load_keys.keys() - shared.keys():
            self._changed_keys |= no_longer_shared
            self._estimates_are_stale = True
        allocation.shared_load_keys = shared

    def forget_sizes(self) -> None:
        for assignment in self._table.assignments.values():
            self.forget_size(assignment)
            self._table.set_inherited(assignment, 0)
        self.invalidate_matches()

    def forget_size(self, assignment: Assignment) -> None:
        self._table.set_measured(assignment, 0)
        self._peaks.forget(assignment)
        assignment.size_source, assignment.sampled_at = None, 0.0

    def add(self, assignment: Assignment) -> None:
        """Call it when a target has been discovered, or has been given other labels."""
        self._keys_changed = True
        self._match(assignment)
        if assignment.measured or not self._estimates_are_stale:  # `update` weighs the others
            self._weigh(assignment)

    def remove(self, assignment: Assignment) -> None:
        self._peaks.forget(assignment)
        self._keys_changed = True

    def update(self) -> None:
        if not (self._matches_are_stale or self._estimates_are_stale):
            return
        assignments = self._table.assignments.values()
        if self._matches_are_stale:
            settings = self._allocation.config.steelyard
            self._overrides = OverrideMatcher([*self._table.overrides, *settings.weight_overrides])
            self._per_second = settings.load_unit == "samples_per_second"
            self._keys_changed = True
            for assignment in assignments:
                self._match(assignment)
            affected = list(assignments)
        else:
            changed = self._changed_keys
            affected = [a for a in assignments if not a.measured or a.load_key in changed]
            for assignment in affected:
                self._measure(assignment)
        self._job_medians = self._workload_medians = None
        for assignment in affected:
            if assignment.discovered:
                self._weigh(assignment)
        self._changed_keys = set()
        self._matches_are_stale = self._estimates_are_stale = False

    def _match(self, assignment: Assignment) -> None:
        """Finds a target's override and its load."""
        if assignment.discovered:
            key_labels, overrides = self._allocation.load_key_labels, self._overrides
            labels = assignment.target.labels if key_labels or overrides else {}
            assignment.load_key = tuple([labels.get(name, "") for name in key_labels])
            assignment.override = overrides.first(labels) if overrides else None
            self._measure(assignment)

    def _measure(self, assignment: Assignment) -> None:
        """A target that is down reads 0. That means unknown, so its last size stays."""
        allocation, source = self._allocation, assignment.size_source
        load = allocation.loads.get(assignment.load_key, 0)
        had_load, assignment.has_load = assignment.has_load, load > 0
        if load > 0 and (source is _PIPELINE or source is None or self._has_own_load(assignment)):
            assignment.size_source, assignment.measured_at = _PIPELINE, allocation.loads_at
            size = math.ceil(load) if load < MAX_WEIGHT else MAX_WEIGHT
            size = self._peaks.size(assignment, size, allocation.loads_at)
            self._table.set_measured(assignment, size)
        elif had_load and source is _PIPELINE and self._loads_were_current:
            assignment.measured_at = allocation.loads_at  # it was good until these loads came

    def _has_own_load(self, assignment: Assignment) -> bool:
        """Whether the load pipeline has a current load for this target, and for no other."""
        allocation = self._allocation
        is_current = allocation.loads_are_current and assignment.has_load
        return is_current and assignment.load_key not in allocation.shared_load_keys

    def _medians(self) -> dict[str, int]:
        """The median size of each job that has one."""
        if self._job_medians is None:
            self._job_medians = self._update_estimates()
        return self._job_medians

    def _update_estimates(self) -> dict[str, int]:
        by_job: defaultdict[str, list[int]] = defaultdict(list)
        for assignment in self._table.assignments.values():
            if assignment.measured:
                by_job[assignment.target.job].append(assignment.measured)
        for sizes in by_job.values():
            sizes.sort()  # once, so that both medians sort what is in order already
        self._allocation.weight_unit = median_low(chain(*by_job.values())) if by_job else 1
        return {job: median_low(sizes) for job, sizes in by_job.items()}

    def _weigh(self, assignment: Assignment) -> None:
        weight, source = assignment.measured, _MEASURED
        if not weight:
            weight, source = self._unmeasured_weight(assignment)
        # Until something is measured, weights are not numbers of samples, so they have no rate.
        if self._per_second and (assignment.measured or assignment.inherited or self.has_measured):
            weight = min(max(round(weight / assignment.target.interval), 1), MAX_WEIGHT)
        dedicated = bool(assignment.override and assignment.override.dedicated)
        self._table.set_weight(assignment, weight, source, dedicated)

    def _unmeasured_weight(self, assignment: Assignment) -> tuple[int, WeightSource]:
        self._medians()  # which also sets the unit
        target, unit = assignment.target, self._allocation.weight_unit
        if assignment.override and assignment.override.weight:
            return min(assignment.override.weight * unit, MAX_WEIGHT), WeightSource.OVERRIDE
        if annotated := target.annotated_weight:
            return min(annotated * unit, MAX_WEIGHT), WeightSource.ANNOTATION
        estimate = assignment.inherited or self._sibling_median(target.job, target.workload)
        return (estimate, WeightSource.ESTIMATE) if estimate else (unit, WeightSource.DEFAULT)

    def _sibling_median(self, job: str, workload: str) -> int | None:
        """That of the workload's measured targets, else that of the job's."""
        if job not in self._medians():
            return None
        if workload and self._workload_medians is None:
            found: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
            for each in self._table.assignments.values():
                if each.measured and each.target.workload:
                    found[each.target.job, each.target.workload].append(each.measured)
            self._workload_medians = {key: median_low(sizes) for key, sizes in found.items()}
        return (self._workload_medians or {}).get((job, workload)) or self._medians()[job]
