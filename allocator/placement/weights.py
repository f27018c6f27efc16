"""What a target weighs: its measurement, else an override, its annotation, an estimate, or 1."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median_low

from allocator.config.settings import MAX_WEIGHT, WeightOverride
from allocator.placement.model import Slot, WeightSource

Loads = Mapping[tuple[str, ...], float]

_ANNOTATION = re.compile(r"\+?0*(100|[1-9][0-9]?)")


def annotated_weight(annotation: str | None) -> int | None:
    """The annotation's value, if it is an integer from 1 to 100."""
    match = _ANNOTATION.fullmatch(annotation) if annotation else None
    return int(match[1]) if match else None


def has_invalid_annotation(slot: Slot) -> bool:
    return slot.target.annotation is not None and annotated_weight(slot.target.annotation) is None


class Scales:
    def __init__(self) -> None:
        self.overrides: Sequence[WeightOverride] = ()
        self.key_labels: tuple[str, ...] = ()
        self.loads: Loads = {}
        self.unit = 1  # what one unit of static weight is worth
        self._typical: dict[tuple[str, str], int] = {}  # by job and workload; "" is the whole job

    @property
    def has_measured(self) -> bool:
        return bool(self._typical)

    def read_labels(self, slot: Slot) -> None:
        """Find the target's key among the loads, and its override. Redo it if those change."""
        labels = slot.target.labels if self.key_labels or self.overrides else {}
        slot.load_key = tuple([labels.get(name, "") for name in self.key_labels])
        slot.override = next((rule for rule in self.overrides if rule.matches(labels)), None)

    def measure(self, slot: Slot) -> None:
        """A target that is down reads 0. That means unknown, so the last value stands."""
        load = self.loads.get(slot.load_key, 0)
        if load > 0:
            slot.measured = math.ceil(min(load, MAX_WEIGHT))

    def calibrate(self, slots: Iterable[Slot]) -> None:
        """Learn from the measured targets what to expect of the others."""
        sizes = defaultdict(list)
        everything = []
        for slot in slots:
            if slot.measured:
                everything.append(slot.measured)
                sizes[slot.target.job, ""].append(slot.measured)
                if slot.target.workload:
                    sizes[slot.target.job, slot.target.workload].append(slot.measured)
        self.unit = median_low(everything or [1])
        self._typical = {family: median_low(values) for family, values in sizes.items()}

    def weigh(self, slot: Slot) -> tuple[int, WeightSource]:
        target = slot.target
        if slot.measured:
            return slot.measured, WeightSource.MEASURED
        if slot.override and slot.override.weight:
            return min(slot.override.weight * self.unit, MAX_WEIGHT), WeightSource.OVERRIDE
        if annotated := annotated_weight(target.annotation):
            return min(annotated * self.unit, MAX_WEIGHT), WeightSource.ANNOTATION
        estimate = (
            slot.inherited
            or self._typical.get((target.job, target.workload))
            or self._typical.get((target.job, ""))
        )
        return (estimate, WeightSource.ESTIMATE) if estimate else (self.unit, WeightSource.DEFAULT)
