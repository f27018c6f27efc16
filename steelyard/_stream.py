"""Reads the WatchDecisions stream into Decisions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import compress
from operator import not_
from typing import Literal

from steelyard.attributes import Size
from steelyard.decisions import Decisions, Filter, Key, Scale, Weigher
from steelyard.v1 import metricsd_pb2 as pb

_EXCLUDE_RULES: dict[int, Literal["nonzero", "present", "zero"]] = {
    pb.EXCLUDE_RULE_NONZERO: "nonzero",
    pb.EXCLUDE_RULE_PRESENT: "present",
    pb.EXCLUDE_RULE_ZERO: "zero",
}


class StreamError(Exception):
    """The stream cannot be used. The reader must start again."""


def advance(held: Decisions | None, message: pb.WatchDecisionsResponse) -> Decisions:
    """The state after `message`. A heartbeat returns `held` itself."""
    kind = message.WhichOneof("update")
    if kind == "snapshot":
        snapshot = message.snapshot
        return _merge(None, snapshot.rules, snapshot.subjects, [], message.version)
    if held is None:
        raise StreamError("the stream did not begin with a snapshot")
    if kind != "delta":
        return held
    delta = message.delta
    if delta.base_version != held.version:
        raise StreamError(f"got a delta for version {delta.base_version}, not {held.version}")
    removed = _keys(delta.removed_keys, len(held.key_labels))
    return _merge(held, delta.rules, delta.changed, removed, message.version)


def _merge(
    base: Decisions | None,
    rules: pb.PipelineRules,
    table: pb.SubjectTable,
    removed: list[Key],
    version: int,
) -> Decisions:
    if any(rule.exclude not in _EXCLUDE_RULES for rule in rules.filters):
        raise StreamError("a filter has an exclude rule that this client does not know")
    keys = _keys(table.keys, len(rules.key_labels))

    def values(old: Mapping[Key, float], column: pb.StepColumn) -> dict[Key, float]:
        fresh = [state == pb.VALUE_STATE_FRESH for state in column.states]
        rows = compress(zip(keys, column.values), fresh)  # noqa: B905
        return _patched(old, [*removed, *compress(keys, map(not_, fresh))], rows)

    return Decisions(
        pipeline=rules.pipeline,
        key_labels=tuple(rules.key_labels),
        filters=tuple(
            Filter(
                id=rule.id,
                values=values(base.filters[index].values if base else {}, table.filters[index]),
                stale=rule.stale,
                exclude=_EXCLUDE_RULES[rule.exclude],
                soft=rule.soft,
                excludes_unknown=rule.excludes_unknown,
            )
            for index, rule in enumerate(rules.filters)
        ),
        weighers=tuple(
            Weigher(
                id=rule.id,
                values=values(base.weighers[index].values if base else {}, table.weighers[index]),
                stale=rule.stale,
                weight=rule.weight,
                scale=Scale(rule.scale.low, rule.scale.high) if rule.HasField("scale") else None,
                fallback=rule.fallback,
                minmax=rule.minmax,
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
        version=version,
        penalty_size=_size(rules.penalty_size),
    )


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
