"""What a target weighs: its measurement, else an override, its annotation, an estimate, or 1."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from allocator.config.settings import MAX_WEIGHT, WeightOverride
from allocator.placement.model import Assignment, WeightSource
from allocator.placement.sizes import Sizes

Loads = Mapping[tuple[str, ...], float]

_ANNOTATION = re.compile(r"\+?0*(100|[1-9][0-9]?)")


def annotated_weight(annotation: str | None) -> int | None:
    """The annotation's value, if it is an integer from 1 to 100."""
    match = _ANNOTATION.fullmatch(annotation) if annotation else None
    return int(match[1]) if match else None


def has_invalid_annotation(assignment: Assignment) -> bool:
    return (
        assignment.target.annotation is not None
        and annotated_weight(assignment.target.annotation) is None
    )


class WeightResolver:
    def __init__(self) -> None:
        self.overrides: Sequence[WeightOverride] = ()
        self.key_labels: tuple[str, ...] = ()
        self.loads: Loads = {}
        self.unit = 1  # what one unit of static weight is worth
        self._sizes = Sizes()
        self._by_job: dict[str, int] = {}  # medians
        self._by_workload: dict[tuple[str, str], int | None] = {}  # medians, as they are needed
        self._changed: set[tuple[str, ...]] = set()  # keys, since the last calibration

    @property
    def has_measured(self) -> bool:
        return bool(self._by_job)

    def set_loads(self, loads: Loads) -> None:
        before, self.loads = self.loads.get, loads
        self._changed.update([key for key, load in loads.items() if before(key) != load])

    def enter(self, assignment: Assignment) -> None:
        """Find a target's override and its load, and count it among the sizes."""
        self._sizes.add(assignment)
        if assignment.discovered:
            labels = assignment.target.labels if self.key_labels or self.overrides else {}
            assignment.load_key = tuple([labels.get(name, "") for name in self.key_labels])
            assignment.override = next(
                (rule for rule in self.overrides if rule.matches(labels)), None
            )
            self._measure(assignment)

    def leave(self, assignment: Assignment) -> None:
        """Call it before a slot is removed, or given another target."""
        self._sizes.discard(assignment)

    def start_over(self, assignments: Iterable[Assignment]) -> None:
        """For when the key labels or the overrides have changed."""
        self._sizes = Sizes()
        self._changed.clear()
        for assignment in assignments:
            self.enter(assignment)

    def update_estimates(self, assignments: Iterable[Assignment]) -> list[Assignment]:
        """Take in the new loads, and learn what to expect of the targets that have none.

        Returns the slots whose weight may have changed.
        """
        changed, self._changed = self._changed, set()
        unsettled = [
            assignment
            for assignment in assignments
            if not assignment.measured or assignment.load_key in changed
        ]
        for assignment in unsettled:
            self._measure(assignment)
        overall, self._by_job = self._sizes.medians()
        self.unit, self._by_workload = overall or 1, {}
        return unsettled

    def weigh(self, assignment: Assignment) -> tuple[int, WeightSource]:
        target = assignment.target
        if assignment.measured:
            return assignment.measured, WeightSource.MEASURED
        if assignment.override and assignment.override.weight:
            return min(assignment.override.weight * self.unit, MAX_WEIGHT), WeightSource.OVERRIDE
        if annotated := annotated_weight(target.annotation):
            return min(annotated * self.unit, MAX_WEIGHT), WeightSource.ANNOTATION
        estimate = assignment.inherited or self._like_its_siblings(target.job, target.workload)
        return (estimate, WeightSource.ESTIMATE) if estimate else (self.unit, WeightSource.DEFAULT)

    def _measure(self, assignment: Assignment) -> None:
        """A target that is down reads 0. That means unknown, so the last value stands."""
        load = self.loads.get(assignment.load_key, 0)
        if load > 0:
            self._sizes.resize(assignment, math.ceil(load) if load < MAX_WEIGHT else MAX_WEIGHT)

    def _like_its_siblings(self, job: str, workload: str) -> int | None:
        if job not in self._by_job:
            return None
        if workload and (job, workload) not in self._by_workload:
            self._by_workload[job, workload] = self._sizes.workload_median(job, workload)
        return self._by_workload.get((job, workload)) or self._by_job[job]
