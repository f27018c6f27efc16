"""The engine's state as a GetStatus reply, which --once prints too."""

import time
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from google.protobuf.duration_pb2 import Duration

from metricsd import limits
from metricsd.config import linked as config
from metricsd.datasources.poller import Poller
from metricsd.engine import Engine
from metricsd.evaluation.mapping import Table
from metricsd.evaluation.scoring import StepReport
from metricsd.pipelines.encoding import EXCLUDE_RULES
from metricsd.pipelines.state import PipelineState
from metricsd.pipelines.usage import Usage
from steelyard import __version__
from steelyard.decisions import Filter, Weigher
from steelyard.v1 import metricsd_pb2 as pb


def describe(engine: Engine) -> pb.GetStatusResponse:
    now = time.monotonic()
    return pb.GetStatusResponse(
        server_version=__version__,
        ready=engine.ready.is_set(),
        reload_errors=engine.reload_errors,
        config_warnings=map(str, engine.config.warnings),
        config_hash=engine.config.hash,
        resource_errors=map(str, engine.config.refused),
        cluster_problems=engine.cluster_problems,
        peer_problems=engine.peer_problems.values(),
        record_problems=engine.recorder.problems,
        datasources=[_datasource(poller, now) for poller in engine.pollers.values()],
        knowledges=[
            _knowledge(knowledge, engine.tables[name])
            for name, knowledge in engine.config.knowledges.items()
        ],
        pipelines=[
            _pipeline(pipeline, engine.pipeline_states[name], now)
            for name, pipeline in engine.config.pipelines.items()
        ],
    )


def _datasource(poller: Poller, now: float) -> pb.DatasourceStatus:
    datasource, result = poller.datasource, poller.result
    if poller.fresh_result(now):
        state = pb.DATASOURCE_STATE_FRESH
    else:
        state = pb.DATASOURCE_STATE_STALE if poller.tried else pb.DATASOURCE_STATE_PENDING
    return pb.DatasourceStatus(
        name=datasource.name,
        alias=datasource.spec.alias or "",
        query=datasource.spec.query,
        url=datasource.url,
        state=state,
        age=_duration(now - poller.received_at) if result else None,
        interval=_duration(datasource.spec.interval),
        max_age=_duration(datasource.max_age),
        error=poller.error,
        warnings=result.warnings if result else (),
        series=len(result.series) if result else 0,
        unmatched_selectors=poller.selectors.unmatched,
    )


def _knowledge(knowledge: config.Knowledge, table: Table | None) -> pb.KnowledgeStatus:
    known = table or Table({})
    return pb.KnowledgeStatus(
        name=knowledge.name,
        datasource=knowledge.datasource or "",
        stale=table is None,
        entries=len(known.entries),
        ambiguous=len(known.ambiguous),
        ambiguous_examples=known.ambiguous[: limits.EXAMPLES],
    )


def _pipeline(pipeline: config.Pipeline, state: PipelineState, now: float) -> pb.PipelineStatus:
    status = pb.PipelineStatus(
        name=pipeline.name,
        scheduling_domain=pipeline.spec.scheduling_domain,
        key_labels=pipeline.key_labels,
        unknown_candidates=state.usage.unknown_candidates,
        unknown_examples=state.usage.unknown_examples(now),
        watchers=state.watchers,
        unusable_attributes=sum(state.usage.skipped_steps[c] for c in ("missing", "malformed")),
        unusable_example=state.usage.unusable_example(now),
        refused_in_a_row=state.usage.refused_in_a_row(now),
    )
    if evaluation := state.evaluation:
        status.version = state.decisions.version
        status.subjects = len(state.decisions.scores)
        status.excluded = evaluation.excluded
        status.reservations = state.count_reservations()
        status.known_subjects = len(evaluation.known)
        status.excludes_all = evaluation.excludes_all
        status.filters.extend(_step(each, "filter", state.usage) for each in evaluation.filters)
        status.weighers.extend(_step(each, "weigher", state.usage) for each in evaluation.weighers)
        if state.decisions.request_steps:
            status.outdated_watchers = state.outdated_watchers
        filters = [rule for rule in evaluation.rules if isinstance(rule, Filter)]
        weighers = [rule for rule in evaluation.rules if isinstance(rule, Weigher)]
        for step, rule in zip(status.filters, filters, strict=True):
            step.exclude = EXCLUDE_RULES[rule.exclude]
            if mismatch := _name_mismatch(rule, weighers):
                step.name_mismatch.CopyFrom(mismatch)
    return status


def _name_mismatch(rule: Filter, weighers: Sequence[Weigher]) -> pb.NameMismatch | None:
    weighed = [step.values.keys() for step in weighers if step.values]
    # A stale weigher has no names to compare. Do not report an outage as a naming mismatch.
    if not (rule.values and weighed) or any(step.stale for step in weighers):
        return None
    if not all(keys.isdisjoint(rule.values.keys()) for keys in weighed):
        return None
    return pb.NameMismatch(
        filter_example=",".join(min(rule.values)), weigher_example=",".join(min(weighed[0]))
    )


def _step(report: StepReport, kind: str, usage: Usage) -> pb.StepStatus:
    effects = usage.shadows.get((kind, report.id), Counter())
    shadow = pb.ShadowCounts(
        requests=effects.total(),
        changed_winner=effects["changed_winner"],
        left_no_host=effects["left_no_host"],
    )
    return pb.StepStatus(
        id=report.id,
        datasource=report.datasource,
        stale=report.stale,
        subjects=len(report.mapped.values),
        unmapped=report.mapped.unmapped,
        unmapped_examples=report.mapped.unmapped_examples,
        non_finite=report.mapped.non_finite,
        out_of_range=report.out_of_range,
        unmatched=report.mapped.unmatched,
        shadow=shadow if report.shadow else None,
        excluded=report.excluded,
        max_excluded=report.max_excluded,
        suspended=report.suspended,
    )


def _duration(seconds: float) -> Duration:
    duration = Duration()
    duration.FromTimedelta(timedelta(seconds=seconds))
    return duration
