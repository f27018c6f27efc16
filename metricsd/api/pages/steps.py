"""Joins what is known of a step: its status, its rule as it now stands, and its mapping."""

from collections.abc import Iterator
from dataclasses import dataclass

from metricsd.config import linked as config
from metricsd.config.resources import SubjectMapping
from metricsd.engine import Engine
from steelyard.attributes import Selector
from steelyard.decisions import Filter, Weigher
from steelyard.v1 import metricsd_pb2 as pb


@dataclass(frozen=True)
class Step:
    pipeline: pb.PipelineStatus
    status: pb.StepStatus
    rule: Filter | Weigher
    mapping: SubjectMapping | None
    """None if a reload has removed the step, but the old decisions are still served."""
    series: int
    selector: Selector | None = None
    """Set if the step depends on the request."""

    @property
    def is_shadow(self) -> bool:
        return self.status.HasField("shadow")

    @property
    def lists_offenders(self) -> bool:
        """Whether the query returns only subjects to exclude, so a missing value is normal."""
        return isinstance(self.rule, Filter) and self.rule.exclude == "present"


def steps_of(pipeline: pb.PipelineStatus, engine: Engine) -> Iterator[Step]:
    evaluation = engine.pipeline_state(pipeline.name).evaluation
    if evaluation is None or not pipeline.version:
        return
    spec = engine.config.pipelines[pipeline.name]
    selectors = {
        (type(step.rule), step.rule.id): step.selector
        for step in (*evaluation.decisions.request_steps, *evaluation.decisions.shadow_steps)
        if any(step.selector)
    }
    mappings = {(isinstance(s, config.FilterStep), s.id): s.params.mapping for s in spec.steps}
    for status, rule in zip([*pipeline.filters, *pipeline.weighers], evaluation.rules, strict=True):
        poller = engine.pollers.get(status.datasource)
        series = len(poller.result.series) if poller and poller.result else 0
        mapping = mappings.get((isinstance(rule, Filter), rule.id))
        yield Step(pipeline, status, rule, mapping, series, selectors.get((type(rule), rule.id)))
