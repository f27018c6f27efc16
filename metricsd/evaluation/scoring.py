"""From query results to a pipeline's decisions. No step looks at the candidates of a request."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import add

from metricsd.config import loading as config
from metricsd.config.resources import Fallback, RequestSize
from metricsd.evaluation.mapping import Mapped, Series, Table, learn_table, map_series
from steelyard.attributes import Size
from steelyard.decisions import Decisions, Filter, Key, Scale, Weigher

Values = Mapping[Key, float]
Results = Mapping[str, Sequence[Series]]
"""Each datasource's series. A stale datasource is absent."""

_REDUCERS: dict[str, Callable[[list[float]], float]] = {
    # fsum is exact, so the order of the series cannot change a result.
    "mean": lambda values: math.fsum(values) / len(values),
    "sum": math.fsum,
    "min": min,
    "max": max,
    # A filter keeps the value that comes closest to excluding the subject.
    "present": max,
    "nonzero": lambda values: max(sorted(values), key=abs),
    "zero": lambda values: min(sorted(values), key=abs),
}


@dataclass(frozen=True)
class StepReport:
    id: str
    datasource: str
    stale: bool
    mapped: Mapped
    out_of_range: int = 0


@dataclass(frozen=True)
class Evaluation:
    decisions: Decisions
    filters: Sequence[StepReport]
    weighers: Sequence[StepReport]
    excluded: int


def build_table(knowledge: config.Knowledge, results: Results) -> Table | None:
    """None if the table is built from a datasource that is stale."""
    spec = knowledge.spec
    if not (knowledge.datasource and spec.from_label and spec.to_label):
        return Table(spec.mapping or {})
    if knowledge.datasource not in results:
        return None
    return learn_table(results[knowledge.datasource], spec.from_label, spec.to_label)


def evaluate(
    pipeline: config.Pipeline,
    results: Results,
    tables: Mapping[str, Table | None],
    before: Evaluation | None = None,
) -> Evaluation:
    """`before`, the pipeline's last evaluation, saves time and never changes the result."""

    def report(
        step: config.FilterStep | config.WeigherStep, reducer: str, earlier: Sequence[StepReport]
    ) -> StepReport:
        mapping = step.params.mapping
        table = tables[mapping.knowledge_ref] if mapping.knowledge_ref else None
        if step.datasource not in results or (mapping.knowledge_ref and table is None):
            return StepReport(step.id, step.datasource, stale=True, mapped=Mapped({}))
        last = next((each.mapped for each in earlier if each.id == step.id), None)
        mapped = map_series(results[step.datasource], mapping, table, _REDUCERS[reducer], last)
        return StepReport(step.id, step.datasource, False, mapped, _out_of_range(step, mapped))

    filters, weighers = (before.filters, before.weighers) if before else ((), ())
    filter_reports = [report(step, step.exclude, filters) for step in pipeline.filters]
    weigher_reports = [report(step, step.params.reduce, weighers) for step in pipeline.weighers]
    decisions = _decide(
        pipeline,
        tuple(map(_filter, pipeline.filters, filter_reports)),
        tuple(map(_weigher, pipeline.weighers, weigher_reports)),
    )
    excluded = sum(map(decisions.excludes, decisions.scores)) if pipeline.filters else 0
    return Evaluation(decisions, filter_reports, weigher_reports, excluded)


def _decide(
    pipeline: config.Pipeline, filters: tuple[Filter, ...], weighers: tuple[Weigher, ...]
) -> Decisions:
    unknown = lowest = highest = 0.0
    # Every total adds the weighers in the same order, so rounding cannot break a tie or a bound.
    for weigher in weighers:
        ends = [weigher.weight * end for end in _scaled_range(weigher.scale, weigher.values)]
        unknown += weigher.weight * weigher.fallback
        lowest += min(ends)
        highest += max(ends)
    penalty = pipeline.spec.placement_penalty
    return Decisions(
        pipeline=pipeline.name,
        key_labels=pipeline.key_labels,
        filters=filters,
        weighers=weighers,
        scores=_scores(filters, weighers),
        unknown_score=unknown,
        min_score=lowest,
        max_score=highest,
        input_weight=pipeline.spec.input_weight,
        penalty_amount=penalty.amount if penalty else 0.0,
        penalty_window=penalty.window if penalty else 0.0,
        penalty_size=_size(penalty.size if penalty else None),
    )


def _size(size: RequestSize | None) -> Size | None:
    return Size(size.attribute, size.factor) if size else None


def _scores(filters: tuple[Filter, ...], weighers: tuple[Weigher, ...]) -> Values:
    steps: list[Filter | Weigher] = [*weighers, *filters]
    match steps:
        case [Weigher(weight=1, scale=None) as only]:  # the scores equal the values: share them
            return only.values
    subjects = dict.fromkeys(chain.from_iterable(step.values for step in steps))
    totals = [0.0] * len(subjects)
    for weigher in weighers:
        totals = list(map(add, totals, map(weigher.score, subjects)))
    return dict(zip(subjects, totals, strict=True))


def _filter(step: config.FilterStep, report: StepReport) -> Filter:
    policy = step.params.on_stale if report.stale else step.params.on_missing
    return Filter(
        id=step.id,
        values=report.mapped.values,
        stale=report.stale,
        exclude=step.exclude,
        soft=step.params.soft,
        excludes_unknown=policy == "exclude",
    )


def _weigher(step: config.WeigherStep, report: StepReport) -> Weigher:
    values, scaling = report.mapped.values, step.params.scale
    scale = scaling if isinstance(scaling, Scale) else None
    if scaling == "minmax":
        scale = _span(values)
    policy = step.params.on_stale if report.stale else step.params.on_missing
    fallback = _fallback(policy, step.weight, scale, values)
    return Weigher(step.id, values, report.stale, step.weight, scale, fallback, scaling == "minmax")


def _fallback(policy: Fallback, weight: float, scale: Scale | None, values: Values) -> float:
    if policy != "neutral":
        low, high = _scaled_range(scale, values)
        return high if (policy == "best") == (weight >= 0) else low
    if not values:
        return 0.5
    return statistics.median(map(scale.apply, values.values()) if scale else values.values())


def _scaled_range(scale: Scale | None, values: Values) -> Scale:
    return Scale(0.0, 1.0) if scale else _span(values)


def _span(values: Values) -> Scale:
    return Scale(min(values.values(), default=0.0), max(values.values(), default=1.0))


def _out_of_range(step: config.FilterStep | config.WeigherStep, mapped: Mapped) -> int:
    if isinstance(step, config.WeigherStep) and isinstance(step.params.scale, Scale):
        low, high = step.params.scale
        return sum(not low <= value <= high for value in mapped.values.values())
    return 0
