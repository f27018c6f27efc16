"""Writes a ranking and its reasons as protobuf messages, for metricsd and for Nova's plugin."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from itertools import islice

from steelyard.attributes import Attributes
from steelyard.decisions import Decisions, Ranking, ShadowOutcome
from steelyard.v1 import metricsd_pb2 as pb

RANKED_HOSTS = 5
REJECTIONS = 1000
ATTRIBUTES = 200
TEXT_LENGTH = 1024

_VALUE_STATES = {
    "fresh": pb.VALUE_STATE_FRESH,
    "missing": pb.VALUE_STATE_MISSING,
    "stale": pb.VALUE_STATE_STALE,
}


def begin(pipeline: str, source: str, attributes: Attributes, **texts: str) -> pb.DecisionRecord:
    """The record of a request that arrives now. `texts` are more of its fields, such as `id`."""
    record = pb.DecisionRecord(pipeline=pipeline, source=source)
    record.time.seconds, record.time.nanos = divmod(time.time_ns(), 10**9)
    for name, text in texts.items():
        setattr(record, name, text[:TEXT_LENGTH])
    for name, value in islice(attributes.items(), ATTRIBUTES):
        if value:
            record.attributes[name[:TEXT_LENGTH]] = value[:TEXT_LENGTH]
    return record


def add_ranking(
    record: pb.DecisionRecord,
    decisions: Decisions,
    ranking: Ranking,
    placements: Mapping[str, float],
    shadows: Iterable[ShadowOutcome],
) -> None:
    """`decisions` are those for the request. Set the record's `expected_host` first, if any."""
    record.passed, record.refused = len(ranking.hosts), len(ranking.rejected)
    add_reasons(record, decisions, ranking, REJECTIONS)
    shown = list(range(min(RANKED_HOSTS, len(ranking.hosts))))
    if record.expected_host and record.expected_host not in ranking.hosts[:RANKED_HOSTS]:
        shown.append(ranking.hosts.index(record.expected_host))
    for index in shown:
        host = ranking.hosts[index]
        ranked = record.hosts.add(place=index + 1, score=ranking.scores[index])
        explain(ranked.explanation, host, decisions, ranking, placements)
        for rule in decisions.filters:
            if (value := rule.values.get((host,))) is not None:
                ranked.filter_values[rule.id] = value + rule.subtracted
    for step, kind, effect, winner in shadows:
        record.shadows.add(step=step, kind=kind, effect=effect, winner=winner)


def add_reasons(
    message: pb.DecisionRecord | pb.RankResponse,
    decisions: Decisions,
    ranking: Ranking,
    most_rejections: int | None = None,
) -> None:
    """Fills the fields that a record and a reply have in common."""
    message.config_hash = decisions.config_hash
    message.skipped_filters.extend(ranking.skipped_filters)
    message.suspended_filters.extend(decisions.suspended_filters)
    message.stale_steps.extend(decisions.stale_steps)
    add = message.rejected.add
    for host, step, reason in ranking.rejected[:most_rejections]:
        add(host=host, step=step, reason=reason)
    for step, reason, cause, _ in ranking.skipped_steps:
        message.skipped_steps.add(step=step, reason=reason, cause=cause)


def explain(
    message: pb.Explanation,
    host: str,
    decisions: Decisions,
    ranking: Ranking,
    placements: Mapping[str, float],
) -> None:
    message.host = host
    message.input = ranking.inputs.get(host, 0.0)
    message.penalty = decisions.penalty_amount * placements.get(host, 0)
    for step, state, value, score in decisions.explain((host,)):
        message.contributions.add(step=step, state=_VALUE_STATES[state], value=value, score=score)
