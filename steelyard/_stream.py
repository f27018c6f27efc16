"""Reads the WatchDecisions stream into Decisions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from operator import not_

from steelyard.attributes import Selector, Size
from steelyard.automaton import Automaton, State
from steelyard.decisions import (
    Decisions,
    ExcludeRule,
    Fallback,
    Filter,
    Key,
    RequestStep,
    Scale,
    Weigher,
)
from steelyard.v1 import metricsd_pb2 as pb

_EXCLUDE_RULES: dict[int, ExcludeRule] = {
    pb.EXCLUDE_RULE_NEGATIVE: "negative",
    pb.EXCLUDE_RULE_NONZERO: "nonzero",
    pb.EXCLUDE_RULE_PRESENT: "present",
    pb.EXCLUDE_RULE_ZERO: "zero",
}
_FALLBACKS: dict[int, Fallback] = {pb.FALLBACK_WORST: "worst", pb.FALLBACK_BEST: "best"}


class StreamError(Exception):
    """The stream cannot be used. The reader must start again."""


def advance(held: Decisions | None, message: pb.WatchDecisionsResponse) -> Decisions:
    """The state after `message`. A heartbeat returns `held` itself."""
    kind = message.WhichOneof("update")
    if kind == "snapshot":
        snapshot = message.snapshot
        return _merge(None, snapshot.rules, snapshot.subjects, [], message)
    if held is None:
        raise StreamError("the stream did not begin with a snapshot")
    if kind != "delta":
        return held
    delta = message.delta
    if delta.base_version != held.version:
        raise StreamError(f"got a delta for version {delta.base_version}, not {held.version}")
    removed = _keys(delta.removed_keys, len(held.key_labels))
    return _merge(held, delta.rules, delta.changed, removed, message)


def _merge(
    base: Decisions | None,
    rules: pb.PipelineRules,
    table: pb.SubjectTable,
    removed: list[Key],
    message: pb.WatchDecisionsResponse,
) -> Decisions:
    keys = _keys(table.keys, len(rules.key_labels))

    def values(old: Mapping[Key, float], column: pb.StepColumn) -> dict[Key, float]:
        fresh = [state == pb.VALUE_STATE_FRESH for state in column.states]
        rows = compress(zip(keys, column.values), fresh)  # noqa: B905
        return _patched(old, [*removed, *compress(keys, map(not_, fresh))], rows)

    return Decisions(
        pipeline=rules.pipeline,
        key_labels=tuple(rules.key_labels),
        filters=tuple(
            _filter(rule, values(base.filters[index].values if base else {}, table.filters[index]))
            for index, rule in enumerate(rules.filters)
        ),
        weighers=tuple(
            _weigher(
                rule, values(base.weighers[index].values if base else {}, table.weighers[index])
            )
            for index, rule in enumerate(rules.weighers)
        ),
        scores=_patched(base.scores if base else {}, removed, zip(keys, table.scores)),  # noqa: B905
        unknown_score=rules.unknown_score,
        min_score=rules.min_score,
        max_score=rules.max_score,
        input_weight=rules.input_weight,
        penalty_amount=rules.penalty_amount,
        penalty_window=rules.penalty_window.ToNanoseconds() / 1e9,
        version=message.version,
        penalty_size=_size(rules.penalty_size),
        request_steps=tuple(
            _request_step(step, base.request_steps[index] if base else None)
            for index, step in enumerate(message.request_steps)
        ),
        shadow_steps=tuple(
            _request_step(step, base.shadow_steps[index] if base else None)
            for index, step in enumerate(message.shadow_steps)
        ),
        config_hash=rules.config_hash,
    )


def _filter(rule: pb.FilterRule, values: Mapping[Key, float]) -> Filter:
    if rule.exclude not in _EXCLUDE_RULES:
        raise StreamError("a filter has an exclude rule that this client does not know")
    exclude = _EXCLUDE_RULES[rule.exclude]
    return Filter(
        rule.id, values, rule.stale, exclude, rule.soft, rule.excludes_unknown, rule.suspended
    )


def _weigher(rule: pb.WeigherRule, values: Mapping[Key, float]) -> Weigher:
    scale = Scale(rule.scale.low, rule.scale.high) if rule.HasField("scale") else None
    return Weigher(rule.id, values, rule.stale, rule.weight, scale, rule.fallback, rule.minmax)


def _request_step(step: pb.RequestStep, held: RequestStep | None) -> RequestStep:
    when = tuple((condition.attribute, _automaton(condition)) for condition in step.when)
    return RequestStep(
        rule=_filter(step.filter, {}) if step.HasField("filter") else _weigher(step.weigher, {}),
        position=step.position,
        selector=Selector(when, tuple(step.match), _size(step.subtract)),
        slices=held.slices if held and not step.HasField("slices") else _Slices(step.slices),
        policy=_FALLBACKS.get(step.fallback, "neutral"),
    )


def _automaton(condition: pb.Condition) -> Automaton:
    states = (State(tuple(s.next), tuple(s.bounds), s.assertion) for s in condition.states)
    return Automaton(condition.pattern, tuple(states), condition.start)


class _Slices(Mapping[tuple[str, ...], Mapping[Key, float]]):
    """Decodes a slice only when it is asked for. Most are replaced before any request does."""

    def __init__(self, message: pb.StepSlices) -> None:
        self._keys = _keys(message.hosts, 1)
        self._slices = {tuple(each.labels): each for each in message.slices}

    def __getitem__(self, labels: tuple[str, ...]) -> dict[Key, float]:
        found = self._slices[labels]
        return dict(zip(map(self._keys.__getitem__, found.hosts), found.values))  # noqa: B905

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return iter(self._slices)

    def __len__(self) -> int:
        return len(self._slices)


def _size(size: pb.RequestSize) -> Size | None:
    return Size(size.attribute, size.factor) if size.attribute else None


def _keys(parts: Iterable[str], width: int) -> list[Key]:
    return list(zip(*[iter(parts)] * width))  # noqa: B905


def _patched(
    old: Mapping[Key, float], dropped: list[Key], added: Iterable[tuple[Key, float]]
) -> dict[Key, float]:
    new = dict(old)
    if new:
        for key in dropped:
            new.pop(key, None)
    new.update(added)
    return new
