"""Finds the target that a collector's report is about."""

import functools
from collections.abc import Iterable, Mapping

from allocator.placement.model import Assignment


class TargetIndex:
    """Discovered targets, by their `job` and `instance` labels."""

    def __init__(self, assignments: Iterable[Assignment]) -> None:
        # Keyed by a hash, and without a list for a lone target, to halve the memory.
        self._entries: dict[int, Assignment | list[Assignment]] = {}
        for assignment in assignments:
            self.add(assignment)

    def add(self, assignment: Assignment) -> None:
        if assignment.discovered:
            key = _key_of(assignment)
            others = self._get(key)
            self._entries[key] = [*others, assignment] if others else assignment

    def remove(self, assignment: Assignment) -> None:
        if assignment.discovered:
            key = _key_of(assignment)
            if others := [each for each in self._get(key) if each is not assignment]:
                self._entries[key] = others
            else:
                del self._entries[key]

    def find(self, reported: Mapping[str, str]) -> list[Assignment]:
        """The targets whose public labels are all in the report, which may add external ones.

        Of several, those with the most labels. There is more than one only if they differ in
        nothing but private labels, such as the path.
        """
        job, instance = reported.get("job", ""), reported.get("instance", "")
        found = self._best(job, instance, reported)
        if not found and "/" in job:
            # An OpenTelemetry collector that knows the namespace writes `namespace/job`.
            return self._best(job.partition("/")[2], instance, reported)
        return found

    def _best(self, job: str, instance: str, reported: Mapping[str, str]) -> list[Assignment]:
        best: list[Assignment] = []
        most = 0
        for assignment in self._get(hash((job, instance))):
            labels = assignment.target.labels
            if labels.pop("job", "") != job:
                continue
            for name in _private_among(tuple(labels)):
                del labels[name]
            if len(labels) >= most and labels.items() <= reported.items():
                best = [*best, assignment] if len(labels) == most else [assignment]
                most = len(labels)
        return best

    def _get(self, key: int) -> list[Assignment]:
        entry = self._entries.get(key, [])
        return entry if isinstance(entry, list) else [entry]


@functools.lru_cache(maxsize=1024)  # a fleet has few distinct sets of label names
def _private_among(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.startswith("__")]


def _key_of(assignment: Assignment) -> int:
    labels = assignment.target.labels
    return hash((labels.get("job", ""), labels.get("instance", "")))
