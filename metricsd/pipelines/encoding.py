"""Writes Decisions as messages of the WatchDecisions stream."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import timedelta
from itertools import chain, filterfalse, repeat

from steelyard.attributes import Size
from steelyard.decisions import Decisions, Filter, Key, RequestStep, Weigher
from steelyard.v1 import metricsd_pb2 as pb

EXCLUDE_RULES = {
    "negative": pb.EXCLUDE_RULE_NEGATIVE,
    "nonzero": pb.EXCLUDE_RULE_NONZERO,
    "present": pb.EXCLUDE_RULE_PRESENT,
    "zero": pb.EXCLUDE_RULE_ZERO,
}
_FALLBACKS = {"neutral": pb.FALLBACK_NEUTRAL, "worst": pb.FALLBACK_WORST, "best": pb.FALLBACK_BEST}

_UNKNOWN_SUBJECT: Key = ()

_Column = Mapping[Key, float]


def heartbeat(version: int) -> bytes:
    message = pb.WatchDecisionsResponse(version=version, heartbeat=pb.DecisionHeartbeat())
    return message.SerializeToString()


def snapshot(decisions: Decisions) -> bytes:
    message = pb.WatchDecisionsResponse(version=decisions.version)
    message.snapshot.rules.CopyFrom(_rules(decisions))
    _fill(message.snapshot.subjects, decisions, decisions.scores)
    for step in decisions.request_steps:
        _fill_request_step(message.request_steps.add(), step, with_slices=True)
    for step in decisions.shadow_steps:
        _fill_request_step(message.shadow_steps.add(), step, with_slices=True)
    return message.SerializeToString()


def delta(old: Decisions, new: Decisions) -> bytes | None:
    """The encoded change. None if the steps or most subjects changed: send a snapshot then."""
    if _shape(old) != _shape(new):
        return None
    touched: dict[Key, None] = {}  # not a set: insertion order is faster to encode and apply
    # The scores may be the same dict as a weigher's values. Compare it only once.
    pairs = {(id(a), id(b)): (a, b) for a, b in zip(_columns(old), _columns(new), strict=True)}
    for before, after in pairs.values():
        touched |= dict.fromkeys(_differences(before, after))
    if len(touched) > len(new.scores) / 2:
        return None
    changed = {key: score for key in touched if (score := new.scores.get(key)) is not None}
    message = pb.WatchDecisionsResponse(version=new.version)
    message.delta.base_version = old.version
    message.delta.rules.CopyFrom(_rules(new))
    _fill(message.delta.changed, new, changed)
    message.delta.removed_keys.extend(chain.from_iterable(touched.keys() - changed.keys()))
    for held, step in zip(old.request_steps, new.request_steps, strict=True):
        _fill_request_step(
            message.request_steps.add(), step, with_slices=held.slices != step.slices
        )
    for held, step in zip(old.shadow_steps, new.shadow_steps, strict=True):
        _fill_request_step(message.shadow_steps.add(), step, with_slices=held.slices != step.slices)
    return message.SerializeToString()


def _differences(before: _Column, after: _Column) -> list[Key]:
    changed = [key for key, value in after.items() if before.get(key) != value]
    return [*changed, *filterfalse(after.__contains__, before)]


def _shape(decisions: Decisions) -> object:
    """The rules that a delta cannot change, because they affect rows that it does not send."""
    return (
        decisions.key_labels,
        [replace(step, values={}) for step in decisions.filters],
        [(step.id, step.stale) for step in decisions.weighers],
        len(decisions.request_steps),
        len(decisions.shadow_steps),
    )


def _columns(decisions: Decisions) -> list[_Column]:
    return [
        decisions.scores,
        *(step.values for step in decisions.filters),
        *(step.values for step in decisions.weighers),
    ]


def _rules(decisions: Decisions) -> pb.PipelineRules:
    rules = pb.PipelineRules(
        pipeline=decisions.pipeline,
        key_labels=decisions.key_labels,
        filters=map(_filter_rule, decisions.filters),
        weighers=map(_weigher_rule, decisions.weighers),
        unknown_verdict=_verdicts(decisions, [_UNKNOWN_SUBJECT])[0],
        unknown_score=decisions.unknown_score,
        min_score=decisions.min_score,
        max_score=decisions.max_score,
        input_weight=decisions.input_weight,
        penalty_amount=decisions.penalty_amount,
        penalty_size=_size(decisions.penalty_size),
        config_hash=decisions.config_hash,
    )
    rules.penalty_window.FromTimedelta(timedelta(seconds=decisions.penalty_window))
    return rules


def _filter_rule(step: Filter) -> pb.FilterRule:
    return pb.FilterRule(
        id=step.id,
        stale=step.stale,
        exclude=EXCLUDE_RULES[step.exclude],
        soft=step.soft,
        excludes_unknown=step.excludes_unknown,
        suspended=step.suspended,
    )


def _weigher_rule(step: Weigher) -> pb.WeigherRule:
    return pb.WeigherRule(
        id=step.id,
        stale=step.stale,
        weight=step.weight,
        scale=pb.Scale(low=step.scale.low, high=step.scale.high) if step.scale else None,
        fallback=step.fallback,
        minmax=step.minmax,
    )


def _fill_request_step(message: pb.RequestStep, step: RequestStep, *, with_slices: bool) -> None:
    if isinstance(step.rule, Filter):
        message.filter.CopyFrom(_filter_rule(step.rule))
    else:
        message.weigher.CopyFrom(_weigher_rule(step.rule))
        message.fallback = _FALLBACKS[step.policy]
    message.position = step.position
    for attribute, (pattern, states, start) in step.selector.when:
        encoded = (pb.AutomatonState(**state._asdict()) for state in states)
        message.when.add(attribute=attribute, pattern=pattern, states=encoded, start=start)
    message.match.extend(step.selector.match)
    if size := _size(step.selector.subtract):
        message.subtract.CopyFrom(size)
    if with_slices:
        keys = dict.fromkeys(chain.from_iterable(step.slices.values()))
        index = {key: number for number, key in enumerate(keys)}
        message.slices.SetInParent()  # No values at all differs from no change.
        message.slices.hosts.extend(chain.from_iterable(keys))
        for labels, values in step.slices.items():
            hosts = map(index.__getitem__, values)
            message.slices.slices.add(labels=labels, hosts=hosts, values=values.values())


def _size(size: Size | None) -> pb.RequestSize | None:
    return pb.RequestSize(attribute=size.attribute, factor=size.factor) if size else None


def _fill(table: pb.SubjectTable, decisions: Decisions, scores: _Column) -> None:
    """A row for each subject in `scores`."""
    table.keys.extend(chain.from_iterable(scores))
    table.verdicts.extend(_verdicts(decisions, scores))
    table.scores.extend(scores.values())
    table.filters.extend(_column(step, decisions.scores, scores) for step in decisions.filters)
    table.weighers.extend(_column(step, decisions.scores, scores) for step in decisions.weighers)


def _column(step: Filter | Weigher, all_scores: _Column, rows: _Column) -> pb.StepColumn:
    values = step.values
    if values is all_scores:
        return pb.StepColumn(states=[pb.VALUE_STATE_FRESH] * len(rows), values=rows.values())
    absent = pb.VALUE_STATE_STALE if step.stale else pb.VALUE_STATE_MISSING
    return pb.StepColumn(
        states=[pb.VALUE_STATE_FRESH if key in values else absent for key in rows],
        values=map(values.get, rows, repeat(0.0)),
    )


def _verdicts(decisions: Decisions, keys: Collection[Key]) -> list[pb.Verdict.ValueType]:
    verdicts = [pb.VERDICT_KEPT] * len(keys)
    for step in decisions.filters:
        verdict = pb.VERDICT_AVOIDED if step.soft else pb.VERDICT_EXCLUDED
        for index, key in enumerate(keys):
            if verdicts[index] != pb.VERDICT_EXCLUDED and step.reason(key):
                verdicts[index] = verdict
    return verdicts
