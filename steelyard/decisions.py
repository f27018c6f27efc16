"""A pipeline's decisions at one moment, and the ranking that follows from them.

metricsd and its clients run this same code, which is why they agree. It is loaded into Nova, so it
imports only the standard library and keeps to Python 3.9.
"""

from __future__ import annotations

import math
import operator
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from steelyard.attributes import Attributes, Cause, Selection, Selector, Size, UnusableError

__all__ = [
    "Contribution",
    "Decisions",
    "Filter",
    "Filtering",
    "Key",
    "Ranking",
    "Rejection",
    "RequestStep",
    "Scale",
    "ShadowOutcome",
    "SkippedStep",
    "Weigher",
]

Key = tuple[str, ...]
"""A subject's name: one string per key label."""

ExcludeRule = Literal["negative", "nonzero", "present", "zero"]
Fallback = Literal["neutral", "worst", "best"]

_T = TypeVar("_T")
_REMEMBERED_REQUESTS = 16


class _Cached(Generic[_T]):
    """`functools.cached_property` without its lock, which a fork or eventlet could leave held."""

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> _T:
        if instance is None:
            raise AttributeError(self._compute.__name__)
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


class Scale(NamedTuple):
    """Maps `low` to 0 and `high` to 1, and clamps."""

    low: float
    high: float

    def apply(self, value: float) -> float:
        low, high = self
        if low == high:
            return 0.5
        if value <= low:
            return 0.0
        return 1.0 if value >= high else (value - low) / (high - low)


@dataclass(frozen=True)
class Filter:
    """A filter's rule and its fresh values. A stale filter has no values."""

    id: str
    values: Mapping[Key, float] = field(repr=False)
    stale: bool
    exclude: ExcludeRule
    soft: bool
    excludes_unknown: bool
    suspended: bool = False
    """Set while it is past its `maxExcluded`. It then has no values, and excludes nothing."""
    subtracted: float = 0.0
    """The request's size, which has already been taken off each value."""

    def reason(self, key: Key) -> str | None:
        """Why this filter excludes the subject, or None if it does not."""
        value = self.values.get(key)
        if value is None:
            if not self.excludes_unknown:
                return None
            return "stale" if self.stale else "missing"
        if self.exclude == "present":
            return f"the query returned it, with value {value:.6g}"
        if self.subtracted and value < 0:
            needed = self.subtracted
            return f"it has {value + needed:.6g}, and the request needs {needed:.6g}"
        if self.exclude == "negative":
            return f"value is {value:.6g}" if value < 0 else None
        return f"value is {value:.6g}" if (value == 0) == (self.exclude == "zero") else None

    @_Cached
    def offenders(self) -> dict[str, Rejection]:
        """The hosts that have a value, and are excluded by it."""
        reasons = ((key[0], self.reason(key)) for key in self.values)
        return {host: Rejection(host, self.id, why) for host, why in reasons if why}

    def _rejections(self, hosts: Mapping[str, object]) -> list[Rejection]:
        offenders = self.offenders
        # An intersection walks the smaller side, and offenders are usually few.
        found = [offenders[host] for host in offenders.keys() & hosts.keys()]
        if why := self.reason(()):
            found += [Rejection(host, self.id, why) for host in hosts if (host,) not in self.values]
        return sorted(found)


@dataclass(frozen=True)
class Weigher:
    """A weigher's rule and its fresh raw values. A stale weigher has no values."""

    id: str
    values: Mapping[Key, float] = field(repr=False)
    stale: bool
    weight: float
    scale: Scale | None
    """None if values are used as they are."""
    fallback: float
    """The scaled value of a subject that has no fresh one."""
    minmax: bool = False
    """Whether the scale follows the values, and is not a fixed one."""

    def score(self, key: Key) -> float:
        """What this weigher adds to the subject's score."""
        value = self.values.get(key)
        if value is None:
            return self.weight * self.fallback
        return self.weight * (value if self.scale is None else self.scale.apply(value))

    def with_values(self, values: Mapping[Key, float], policy: Fallback) -> Weigher:
        """This rule on these values, with the scale and the fallback that follow from them."""
        scale = _span(values) if self.minmax else self.scale
        if policy != "neutral":
            low, high = Scale(0.0, 1.0) if scale else _span(values)
            fallback = high if (policy == "best") == (self.weight >= 0) else low
        elif values:
            raw = values.values()
            fallback = statistics.median(map(scale.apply, raw) if scale else raw)
        else:
            fallback = 0.5
        return replace(self, values=values, scale=scale, fallback=fallback)

    def bounds(self) -> tuple[float, float]:
        """The least and the most that it can add to a score."""
        ends = [self.weight * end for end in ((0.0, 1.0) if self.scale else _span(self.values))]
        return min(ends), max(ends)


def _span(values: Mapping[Key, float]) -> Scale:
    return Scale(min(values.values(), default=0.0), max(values.values(), default=1.0))


@dataclass(frozen=True)
class RequestStep:
    """A step that a request makes into a Filter or a Weigher.

    It has `when`, `match` or `subtract`, or is a shadow step.
    """

    rule: Filter | Weigher
    """It has no values."""
    position: int
    """Among the pipeline's filters, or its weighers, not counting other shadow steps."""
    selector: Selector
    slices: Mapping[tuple[str, ...], Mapping[Key, float]] = field(repr=False)
    """Fresh values, by the values of the labels that it matches on. Without `match`, by ()."""
    policy: Fallback = "neutral"
    """How a weigher scores a subject that has no value."""

    @property
    def kind(self) -> Literal["filter", "weigher"]:
        return "filter" if isinstance(self.rule, Filter) else "weigher"

    def resolve(self, selection: Selection) -> Filter | Weigher:
        values = self.slices.get(selection.labels, {})
        if amount := selection.subtract:
            values = {key: value - amount for key, value in values.items()}
        if isinstance(self.rule, Filter):
            return replace(self.rule, values=values, subtracted=amount)
        return self.rule.with_values(values, self.policy)


class SkippedStep(NamedTuple):
    """A step that did not apply to a request, or the penalty's size if the request had none."""

    step: str
    reason: str
    cause: Cause
    by_when: bool
    """Whether its `when` left it out. If not, it was meant for the request, but cannot run."""


class ShadowOutcome(NamedTuple):
    """What a request would have got, had one shadow step been in force."""

    step: str
    kind: Literal["filter", "weigher"]
    effect: Literal["none", "changed_winner", "left_no_host"]
    winner: str
    """Empty if no host would have passed."""


class Rejection(NamedTuple):
    """A candidate, and the first filter that excluded it."""

    host: str
    step: str
    reason: str


class Filtering(NamedTuple):
    """The candidates that passed, in the caller's order, and what became of the others."""

    hosts: list[str]
    rejected: list[Rejection]
    skipped_filters: list[str]


class Contribution(NamedTuple):
    """One weigher's part in a score. `value` is the raw value, if fresh."""

    step: str
    state: Literal["fresh", "missing", "stale"]
    value: float | None
    score: float


@dataclass(frozen=True)
class Ranking:
    """The candidates that passed, best first, and what became of the others."""

    hosts: list[str]
    scores: list[float]
    rejected: list[Rejection]
    skipped_filters: list[str]
    unknown_hosts: list[str]
    inputs: Mapping[str, float]
    """What the caller's own weights added to each score."""
    skipped_steps: tuple[SkippedStep, ...] = ()

    @property
    def winner(self) -> str:
        """Empty if no host passed."""
        return self.hosts[0] if self.hosts else ""


@dataclass(frozen=True)
class Decisions:
    """Everything needed to rank hosts. It never changes, so threads may share it.

    `filters`, `weighers` and the scores leave out the steps that depend on the request, until
    `for_request` brings those in.
    """

    pipeline: str
    key_labels: tuple[str, ...]
    filters: tuple[Filter, ...]
    weighers: tuple[Weigher, ...]
    scores: Mapping[Key, float] = field(repr=False)
    """The sum over the weighers, for each subject that any step has a fresh value for."""
    unknown_score: float
    min_score: float
    max_score: float
    input_weight: float
    penalty_amount: float
    penalty_window: float
    """In seconds."""
    version: int = field(default=0, compare=False)
    penalty_size: Size | None = None
    request_steps: tuple[RequestStep, ...] = ()
    skipped_steps: tuple[SkippedStep, ...] | None = None
    """Set only by `for_request`."""
    shadow_steps: tuple[RequestStep, ...] = ()
    """Only `try_shadows` reads these. The result of `for_request` may lack them."""
    config_hash: str = ""

    @property
    def stale_steps(self) -> list[str]:
        return list(dict.fromkeys(rule.id for rule in self._rules if rule.stale))

    @property
    def suspended_filters(self) -> list[str]:
        return [rule.id for rule in self._rules if isinstance(rule, Filter) and rule.suspended]

    def for_request(self, attributes: Attributes | None) -> Decisions:
        """The decisions for one request, with just the steps that apply to it."""
        if self.skipped_steps is not None or not (self.request_steps or self.penalty_size):
            return self
        selections, skipped = self._select(attributes or {})
        # Requests come in runs that are alike: Nova's filter and weigher, or a ReplicaSet's pods.
        remembered, key = self._for_requests, (selections, skipped)
        if (found := remembered.get(key)) is None:
            if len(remembered) >= _REMEMBERED_REQUESTS:
                remembered.clear()
            found = remembered[key] = self._resolve(selections, skipped)
        return found

    def placement_size(self, attributes: Attributes) -> float:
        """How many placements a request counts as. One, if the penalty has no use for its size."""
        try:
            return self.penalty_size.of(attributes) if self.penalty_size else 1.0
        except UnusableError:
            return 1.0

    def excludes(self, key: Key) -> bool:
        """Whether any filter, hard or soft, excludes the subject."""
        self._check_key(key)
        return any(step.reason(key) for step in self.filters)

    def explain(self, key: Key) -> list[Contribution]:
        """Each weigher's part in the subject's score."""
        self._check_key(key)
        return [
            Contribution(
                step.id,
                "fresh" if key in step.values else "stale" if step.stale else "missing",
                step.values.get(key),
                step.score(key),
            )
            for step in self.weighers
        ]

    def rank(
        self,
        hosts: Sequence[str],
        weights: Sequence[float] = (),
        placements: Mapping[str, float] | None = None,
        attributes: Attributes | None = None,
    ) -> Ranking:
        """Filters and orders `hosts`. Ties keep their order, and repeats are dropped.

        `weights` are the caller's own, one per host. `placements` counts the recent ones on each
        host, and each costs it `penalty_amount`. Raises ValueError if the weights are malformed or
        the pipeline has compound keys.
        """
        self._check_hosts(hosts)
        if isinstance(weights, Mapping):
            raise TypeError("weights must be a list in the order of hosts, not a mapping")
        inputs, placements = self._inputs(hosts, weights), placements or {}
        resolved = self.for_request(attributes)
        scores, unknown = resolved._look_up(hosts)
        rejected, skipped = resolved._remove_excluded(scores)
        if inputs:
            scores = {host: score + inputs[host] for host, score in scores.items()}
        for host in placements.keys() & scores.keys():
            scores[host] -= self.penalty_amount * placements[host]
        best_first = sorted(scores, key=scores.__getitem__, reverse=True)
        return Ranking(
            hosts=best_first,
            scores=list(map(scores.__getitem__, best_first)),
            rejected=rejected,
            skipped_filters=skipped,
            unknown_hosts=unknown,
            inputs=inputs,
            skipped_steps=resolved.skipped_steps or (),
        )

    def filter_hosts(self, hosts: Sequence[str], attributes: Attributes | None = None) -> Filtering:
        """The first half of `rank`: which hosts pass. Repeats are dropped."""
        self._check_hosts(hosts)
        candidates = dict.fromkeys(hosts)
        rejected, skipped = self.for_request(attributes)._remove_excluded(candidates)
        return Filtering(list(candidates), rejected, skipped)

    def score_hosts(
        self, hosts: Sequence[str], attributes: Attributes | None = None
    ) -> list[float]:
        """The second half of `rank`: each host's score, before caller's weights and penalty."""
        self._check_hosts(hosts)
        resolved = self.for_request(attributes)
        return list(map(resolved._host_scores.get, hosts, repeat(resolved.unknown_score)))

    def try_shadows(
        self,
        winner: str,
        hosts: Sequence[str],
        weights: Sequence[float] = (),
        placements: Mapping[str, float] | None = None,
        attributes: Attributes | None = None,
    ) -> list[ShadowOutcome]:
        """Ranks again for each shadow step that applies to the request, with that step in force.

        `winner` is that of `rank` for the same arguments.
        """
        outcomes = []
        for step, trial in self._trials:
            try:
                step.selector.select(attributes or {})
            except UnusableError:
                continue
            first = trial.rank(hosts, weights, placements, attributes).winner
            effect: Any = "changed_winner" if first else "left_no_host"
            effect = "none" if first == winner else effect
            outcomes.append(ShadowOutcome(step.rule.id, step.kind, effect, first))
        return outcomes

    @_Cached
    def _trials(self) -> list[tuple[RequestStep, Decisions]]:
        """Each shadow step, with the decisions that would hold if it were in force."""
        trials = []
        for shadow in self.shadow_steps:
            steps = [
                replace(step, position=step.position + 1)
                if step.kind == shadow.kind and step.position >= shadow.position
                else step
                for step in self.request_steps
            ]
            in_order = sorted([*steps, shadow], key=operator.attrgetter("position"))
            trials.append((shadow, replace(self, request_steps=tuple(in_order), shadow_steps=())))
        return trials

    @_Cached
    def _rules(self) -> list[Filter | Weigher]:
        return [*self.filters, *self.weighers, *(step.rule for step in self.request_steps)]

    def _select(
        self, attributes: Attributes
    ) -> tuple[tuple[Selection | None, ...], tuple[SkippedStep, ...]]:
        skipped = []

        def attempt(name: str, read: Callable[[Attributes], _T]) -> _T | None:
            try:
                return read(attributes)
            except UnusableError as error:
                skipped.append(SkippedStep(name, str(error), error.cause, error.by_when))
                return None

        selections = [attempt(step.rule.id, step.selector.select) for step in self.request_steps]
        if self.penalty_size:
            attempt("placementPenalty.size", self.penalty_size.of)
        return tuple(selections), tuple(skipped)

    def _resolve(
        self, selections: Sequence[Selection | None], skipped: tuple[SkippedStep, ...]
    ) -> Decisions:
        filters: list[Filter | None] = [*self.filters]
        weighers: list[Weigher | None] = [*self.weighers]
        scores = self.scores
        unknown, lowest, highest = self.unknown_score, self.min_score, self.max_score
        for step, selection in zip(self.request_steps, selections):  # noqa: B905
            rule: Any = selection and step.resolve(selection)
            (filters if isinstance(step.rule, Filter) else weighers).insert(step.position, rule)
            if isinstance(rule, Weigher):
                # A shadow step may know subjects that no other step does.
                before = {**dict.fromkeys(rule.values, unknown), **scores}
                scores = {key: score + rule.score(key) for key, score in before.items()}
                least, most = rule.bounds()
                unknown, lowest, highest = unknown + rule.score(()), lowest + least, highest + most
        return replace(
            self,
            filters=tuple(filter(None, filters)),
            weighers=tuple(filter(None, weighers)),
            scores=scores,
            unknown_score=unknown,
            min_score=lowest,
            max_score=highest,
            request_steps=(),
            skipped_steps=skipped,
            shadow_steps=(),
        )

    @_Cached
    def _for_requests(self) -> dict[object, Decisions]:
        return {}

    def _remove_excluded(self, candidates: dict[str, _T]) -> tuple[list[Rejection], list[str]]:
        rejected: list[Rejection] = []
        skipped = []
        # Hard filters run first. Otherwise a soft one could leave only hosts that a hard one drops.
        for step in sorted(self.filters, key=lambda step: step.soft):
            rejections = step._rejections(candidates)
            if step.soft and rejections and len(rejections) == len(candidates):
                skipped.append(step.id)
                continue
            rejected += rejections
            for rejection in rejections:
                del candidates[rejection.host]
        return rejected, skipped

    @_Cached
    def _host_scores(self) -> dict[str, float]:
        return {key[0]: score for key, score in self.scores.items()}

    def _check_key(self, key: object) -> None:
        """Rejects a malformed key, which would otherwise look like a subject with no data."""
        if not isinstance(key, tuple):
            raise TypeError(f"a key must be a tuple, such as ('host',), not {key!r}")
        if len(key) != len(self.key_labels):
            raise ValueError(f"a key needs a string for each of {self.key_labels}, not {key!r}")

    def _check_hosts(self, hosts: Sequence[str]) -> None:
        if isinstance(hosts, str):
            raise TypeError(f"hosts must be a list of names, such as [{hosts!r}], not a string")
        if len(self.key_labels) != 1:
            raise ValueError(
                f"pipeline {self.pipeline!r} cannot rank hosts, because its subjects have "
                f"compound keys ({', '.join(self.key_labels)})"
            )

    def _look_up(self, hosts: Sequence[str]) -> tuple[dict[str, float], list[str]]:
        """Each host's score, and the hosts that no step knows."""
        known, default = self._host_scores, self.unknown_score
        scores = {host: known.get(host, default) for host in hosts}
        if not self.weighers and all(step.exclude == "present" for step in self.filters):
            return scores, []  # Its queries return only hosts to exclude, so none is "unknown".
        return scores, [host for host in scores if host not in known]

    def _inputs(self, hosts: Sequence[str], weights: Sequence[float]) -> dict[str, float]:
        if not weights:
            return {}
        if len(weights) != len(hosts):
            raise ValueError(f"got {len(weights)} weights for {len(hosts)} hosts")
        if not all(map(math.isfinite, weights)):
            raise ValueError("weights must be finite numbers")
        # Reversed, so that the first of a repeated host wins. Halved, so that no span overflows.
        halves = {host: w / 2 for host, w in zip(reversed(hosts), reversed(weights))}  # noqa: B905
        low, factor = min(halves.values()), self.input_weight
        span = max(halves.values()) - low
        if not span:
            return dict.fromkeys(halves, factor / 2)
        return {host: factor * ((half - low) / span) for host, half in halves.items()}
