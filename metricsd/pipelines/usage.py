"""What a pipeline's requests have come to, for its status and metrics."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from metricsd import limits
from steelyard.decisions import Ranking

_REFUSALS_THAT_WORRY = 3

StepKey = tuple[str, str]
"""A step's kind and id."""


@dataclass
class Usage:
    """Every `now` is a reading of the monotonic clock."""

    rankings: int = 0
    all_rejected: int = 0
    skipped_filters: int = 0
    unknown_candidates: int = 0
    skipped_steps: Counter[str] = field(default_factory=Counter)
    """By cause."""
    shadows: dict[StepKey, Counter[str]] = field(default_factory=dict)
    """For each shadow step, its requests by effect."""
    _shadow_forms: Mapping[StepKey, object] = field(default_factory=dict)
    _latest_unusable: str = ""
    _unusable_at: float = 0.0
    _latest_unknown: list[str] = field(default_factory=list)
    _unknown_at: float = 0.0
    _refusals: int = 0
    _refused_at: float = 0.0

    def unknown_examples(self, now: float) -> list[str]:
        """The latest unknown candidates. They expire, so that one typo does not warn forever."""
        return self._latest_unknown if now - self._unknown_at < limits.PROBLEM_SECONDS else []

    def unusable_example(self, now: float) -> str:
        """The latest step that was meant for a request, but could not use its attributes."""
        return self._latest_unusable if now - self._unusable_at < limits.PROBLEM_SECONDS else ""

    def refused_in_a_row(self, now: float) -> int:
        """0 unless there are several: one request for an unfit host says nothing of the rules."""
        is_recent = now - self._refused_at < limits.PROBLEM_SECONDS
        return self._refusals if is_recent and self._refusals >= _REFUSALS_THAT_WORRY else 0

    def follow_shadows(self, forms: Mapping[StepKey, object]) -> None:
        """`forms` are the shadow steps as written. One that has changed is counted from zero."""
        self.shadows = {
            key: self.shadows[key] if self._shadow_forms.get(key) == form else Counter()
            for key, form in forms.items()
        }
        self._shadow_forms = forms

    def count_call(self, ranking: Ranking, now: float, *, stale: bool) -> None:
        """For a ranking that metricsd made itself."""
        self.skipped_filters += len(ranking.skipped_filters)
        for step, reason, cause, by_when in ranking.skipped_steps:
            self.skipped_steps[cause] += 1
            if not by_when:
                self._latest_unusable, self._unusable_at = f"{step}: {reason}", now
        # Hosts look unknown while a step is stale. Do not count an outage as a naming mismatch.
        if (unknown := ranking.unknown_hosts) and not stale:
            self.unknown_candidates += len(unknown)
            self._latest_unknown, self._unknown_at = unknown[: limits.EXAMPLES], now

    def count_outcome(
        self, passed: int, refused: int, effects: Iterable[tuple[StepKey, str]], now: float
    ) -> None:
        """For every ranking, including those that a scheduler made and reported."""
        self.rankings += 1
        if passed:
            self._refusals = 0
        elif refused:
            self.all_rejected += 1
            self._refusals, self._refused_at = self._refusals + 1, now
        for key, effect in effects:
            if key in self.shadows and effect in ("none", "changed_winner", "left_no_host"):
                self.shadows[key][effect] += 1
