"""Joins what Nova's filter and weigher each found for one instance into one record."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from steelyard import _records, attributes
from steelyard.decisions import Decisions, Filtering, Ranking
from steelyard.v1 import metricsd_pb2 as pb


@dataclass
class Trace:
    """Nova calls the two classes apart, so this travels from one to the other on the request."""

    instance: str
    decisions: Decisions | None = None
    candidates: Sequence[str] = ()
    filtering: Filtering = field(default_factory=lambda: Filtering([], [], []))
    scores: Mapping[str, float] | None = None
    """Set by the weigher. They include the penalty."""
    placements: Mapping[str, float] = field(default_factory=dict)
    expected_host: str = ""
    note: str = ""
    is_recorded: bool = False

    @classmethod
    def of(cls, spec: Any) -> Trace:
        """A multi-create uses one RequestSpec for all of its instances, changing only the uuid."""
        try:
            instance = attributes.field(spec, "instance_uuid") or ""
            trace: Trace | None = getattr(spec, "_steelyard_trace", None)
            if trace is None or trace.instance != instance:
                trace = spec._steelyard_trace = cls(instance)
        except Exception:  # Whatever a fork has made of RequestSpec, a record must not fail a boot.
            return cls("")
        return trace

    def record(self, pipeline: str, spec: Any) -> pb.DecisionRecord:
        given = attributes.of_request_spec(spec)
        request_id = getattr(getattr(spec, "_context", None), "request_id", None) or ""
        record = _records.begin(
            pipeline, "nova", given, id=self.instance, request_id=request_id, note=self.note
        )
        if (decisions := self.decisions) is None:
            return record
        passed, rejected, skipped = self.filtering
        scores = self.scores
        if scores is None:
            scores = dict(zip(passed, decisions.score_hosts(passed, given)))  # noqa: B905
        order = sorted(scores, key=scores.__getitem__, reverse=True)
        resolved = decisions.for_request(given)
        ranking = Ranking(
            hosts=order,
            scores=list(map(scores.__getitem__, order)),
            rejected=rejected,
            skipped_filters=skipped,
            unknown_hosts=[],
            inputs={},
            skipped_steps=resolved.skipped_steps or (),
        )
        shadows = []
        if decisions.shadow_steps:
            # Not `order[0]`: with the weigher alone, that may be a host that a filter excludes.
            arguments = self.candidates or list(scores), (), self.placements, given
            winner = decisions.rank(*arguments).winner
            shadows = decisions.try_shadows(winner, *arguments)
        record.expected_host = self.expected_host
        _records.add_ranking(record, resolved, ranking, self.placements, shadows)
        return record


def summary(record: pb.DecisionRecord) -> str:
    """The record in one line, for Nova's log. Names are quoted, so that none can forge a line."""
    parts = []
    if record.passed or record.refused:
        parts.append(f"{record.passed} of {record.passed + record.refused} hosts passed")
    if record.hosts:
        best = record.hosts[0]
        parts.append(f"first is {best.explanation.host!r} with {best.score:.3f}")
    if record.expected_host:
        parts.append(f"with Nova's weighers {record.expected_host!r} leads")
    for each in record.shadows:
        if each.effect != "none":
            winner = repr(each.winner) if each.winner else "no host"
            parts.append(f"shadow {each.kind} {each.step!r} would give {winner}")
    if record.config_hash:
        parts.append(f"config {record.config_hash!r}")
    if record.note:
        parts.append(repr(record.note))
    return "; ".join(parts)
