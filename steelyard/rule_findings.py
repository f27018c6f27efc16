"""metricsd's problems and records, in the words that the pages and the command line share."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from steelyard.phrases import counted
from steelyard.v1 import metricsd_pb2 as pb

_SOURCES = {
    "rank": "a Rank call",
    "cortex": "the external scheduler route",
    "extender-filter": "kube-scheduler's filter call",
    "extender-prioritize": "kube-scheduler's prioritize call",
    "nova": "Nova",
}
OUR_RANKING = "This is Steelyard's ranking. A scheduler combines it with its own."


class Finding(NamedTuple):
    severity: Literal["error", "warning"]
    title: str
    detail: str


def of_daemon(report: pb.GetStatusResponse) -> Iterator[Finding]:
    for error in report.reload_errors:
        yield Finding(
            "error", "The last reload was refused, so the old configuration stays.", error
        )
    for error in report.resource_errors:
        yield Finding("error", "A resource is left out, or keeps its last good form.", error)
    for problem in report.cluster_problems:
        yield Finding("error", "The cluster's resources cannot be followed.", problem)
    for warning in report.config_warnings:
        yield Finding("warning", "Check the configuration.", warning)
    for problem in report.peer_problems:
        yield Finding("warning", "A peer cannot be followed.", problem)
    for problem in report.record_problems:
        yield Finding("warning", "Decisions may lack their records.", problem)


def of_refusals(pipeline: pb.PipelineStatus) -> Iterator[Finding]:
    if (count := pipeline.refused_in_a_row) and not pipeline.excludes_all:
        title = f"Pipeline {pipeline.name} left its last {count:,} requests with no host."
        yield Finding("error", title, "Their records say which filter refused each host.")


def of_exclusions(pipeline: pb.PipelineStatus, noun: str = "host") -> Iterator[Finding]:
    name, known = f"Pipeline {pipeline.name}", pipeline.known_subjects
    has_weigher = any(not step.HasField("shadow") for step in pipeline.weighers)
    if pipeline.excludes_all:
        counts = [
            f"{step.id} is stale" if step.stale else f"{step.id} excludes {step.excluded:,}"
            for step in pipeline.filters
            if (step.excluded or step.stale) and not (step.suspended or step.HasField("shadow"))
        ]
        detail = f"No request can be placed: {', '.join(counts) or 'a filter has no data'}."
        yield Finding("error", f"{name} excludes every {noun} that it knows.", detail)
    for step in pipeline.filters:
        about = f"Filter {step.id} of {pipeline.name}"
        if step.suspended:
            of_all = counted(max(known, step.excluded), noun)
            detail = (
                f"It would exclude {step.excluded:,} of {of_all}, "
                f"which is past its maxExcluded of {step.max_excluded:g}, so it excludes none. "
                "Check its query and its data."
            )
            if step.HasField("shadow"):
                yield Finding("warning", f"{about} would be suspended, were it in force.", detail)
            else:
                yield Finding("error", f"{about} is suspended.", detail)
        elif step.max_excluded and not (known or has_weigher or is_stale(pipeline)):
            detail = (
                f"No query of the pipeline returns the healthy {noun}s, so there is nothing to "
                "take a share of. Compare with `bool`, or add a weigher."
            )
            yield Finding("warning", f"{about} cannot apply its maxExcluded.", detail)


def unmapped_by(step: pb.StepStatus) -> str:
    """Which of a step's keys left series unmapped."""
    counts = {"mapping": step.unmapped - step.unmatched, "match": step.unmatched}
    return " and ".join(key for key, series in counts.items() if series)


def shadow_counts(counts: pb.ShadowCounts) -> str:
    if not counts.requests:
        return "no request yet"
    return (
        f"of {counted(counts.requests, 'request')}, it would have changed the winner in "
        f"{counts.changed_winner:,}, and left no host in {counts.left_no_host:,}"
    )


def shadow_outcome(step: str, kind: str, effect: str, winner: str) -> str:
    would = {"changed_winner": f"have put {winner} first", "left_no_host": "have left no host"}
    return f"Shadow {kind} {step} would {would.get(effect, 'not have changed the winner')}."


def outcome(record: pb.DecisionRecord) -> str:
    """The record's answer, in one sentence."""
    candidates = counted(record.passed + record.refused, "candidate")
    if record.hosts:
        first = record.hosts[0].explanation.host
        return f"{first} came first; {record.passed:,} of {candidates} passed."
    if record.refused:
        return f"No host was left of {candidates}."
    return "Nothing was ranked."


def facts(record: pb.DecisionRecord) -> dict[str, str]:
    """What was asked, and by whom."""
    found = {
        "id": record.id,
        "pod": record.pod,
        "request": record.request_id,
        "asked by": _SOURCES.get(record.source, record.source),
        "pipeline": record.pipeline,
        "config": record.config_hash,
        "attributes": " ".join(map("=".join, sorted(record.attributes.items()))),
    }
    return {name: value for name, value in found.items() if value}


def place_of(record: pb.DecisionRecord, host: str) -> str:
    places = (f"#{each.place}" for each in record.hosts if each.explanation.host == host)
    refusals = (f"refused by {r.step}: {r.reason}" for r in record.rejected if r.host == host)
    return next(places, "") or next(refusals, "")


def remarks(record: pb.DecisionRecord) -> list[str]:
    """What else shaped the ranking, or followed from it."""
    found = [f"Note: {record.note}."] if record.note else []
    if record.expected_host:
        found.append(f"With Nova's other weighers counted, {record.expected_host} led.")
    named = {
        "Reserved": [record.reserved_host] if record.reserved_host else [],
        "Stale, and so following onStale": record.stale_steps,
        "Suspended by maxExcluded": record.suspended_filters,
        "Skipped, because no host would be left": record.skipped_filters,
    }
    found += [f"{what}: {', '.join(names)}." for what, names in named.items() if names]
    found += [
        f"Did not apply: {each.step}, because {each.reason}." for each in record.skipped_steps
    ]
    found += [shadow_outcome(s.step, s.kind, s.effect, s.winner) for s in record.shadows]
    return found


def is_stale(pipeline: pb.PipelineStatus) -> bool:
    steps = *pipeline.filters, *pipeline.weighers
    return any(step.stale and not step.HasField("shadow") for step in steps)
