"""From query results to a pipeline's decisions. No step looks at the candidates of a request."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import add

from metricsd.config import loading as config
from metricsd.evaluation.mapping import Mapped, Series, Table, learn_table, map_series
from steelyard.decisions import Decisions, Fallback, Filter, Key, RequestStep, Scale, Weigher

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
    "negative": min,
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
    rules: Sequence[Filter | Weigher]
    """Every filter and then every weigher. One that depends on the request has all its subjects."""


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
        series, match = results[step.datasource], tuple(step.params.match)
        mapped = map_series(series, mapping, table, _REDUCERS[reducer], last, match)
        return StepReport(step.id, step.datasource, False, mapped, _out_of_range(step, mapped))

    filters, weighers = (before.filters, before.weighers) if before else ((), ())
    filter_reports = [report(step, step.exclude, filters) for step in pipeline.filters]
    weigher_reports = [report(step, step.params.reduce, weighers) for step in pipeline.weighers]
    rules: list[Filter | Weigher] = [
        *map(_filter, pipeline.filters, filter_reports),
        *map(_weigher, pipeline.weighers, weigher_reports),
    ]
    decisions = _decide(pipeline, rules, [*filter_reports, *weigher_reports])
    excluded = sum(map(decisions.excludes, decisions.scores)) if decisions.filters else 0
    return Evaluation(decisions, filter_reports, weigher_reports, excluded, rules)


def _decide(
    pipeline: config.Pipeline, rules: Sequence[Filter | Weigher], reports: Sequence[StepReport]
) -> Decisions:
    plain, request_steps = [], []
    steps: list[tuple[int, config.FilterStep | config.WeigherStep]]
    steps = [*enumerate(pipeline.filters), *enumerate(pipeline.weighers)]
    for (position, step), rule, report in zip(steps, rules, reports, strict=True):
        if step.selector is None:
            plain.append(rule)
            continue
        slices: Mapping[tuple[str, ...], Values]
        slices = report.mapped.slices if step.params.match else {(): rule.values}
        policy = _policy(step, report) if isinstance(step, config.WeigherStep) else "neutral"
        bare = replace(rule, values={})
        request_steps.append(RequestStep(bare, position, step.selector, slices, policy))
    weighers = tuple(rule for rule in plain if isinstance(rule, Weigher))

    unknown = lowest = highest = 0.0
    # Every total adds the weighers in the same order, so rounding cannot break a tie or a bound.
    for weigher in weighers:
        least, most = weigher.bounds()
        unknown, lowest, highest = unknown + weigher.score(()), lowest + least, highest + most
    penalty = pipeline.spec.placement_penalty
    return Decisions(
        pipeline=pipeline.name,
        key_labels=pipeline.key_labels,
        filters=tuple(rule for rule in plain if isinstance(rule, Filter)),
        weighers=weighers,
        scores=_scores(rules, weighers),
        unknown_score=unknown,
        min_score=lowest,
        max_score=highest,
        input_weight=pipeline.spec.input_weight,
        penalty_amount=penalty.amount if penalty else 0.0,
        penalty_window=penalty.window if penalty else 0.0,
        penalty_size=config.size_of(penalty.size if penalty else None),
        request_steps=tuple(request_steps),
    )


def _scores(rules: Sequence[Filter | Weigher], weighers: tuple[Weigher, ...]) -> Values:
    """The sum over `weighers`, for each subject that any of `rules` knows."""
    match weighers:
        case [Weigher(weight=1, scale=None) as only] if len(rules) == 1:
            return only.values  # The scores equal the values, so share them.
    subjects = dict.fromkeys(chain.from_iterable(step.values for step in (*weighers, *rules)))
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
    scaling = step.params.scale
    scale = scaling if isinstance(scaling, Scale) else None
    rule = Weigher(step.id, {}, report.stale, step.weight, scale, 0.0, scaling == "minmax")
    return rule.with_values(report.mapped.values, _policy(step, report))


def _policy(step: config.WeigherStep, report: StepReport) -> Fallback:
    return step.params.on_stale if report.stale else step.params.on_missing


def _out_of_range(step: config.FilterStep | config.WeigherStep, mapped: Mapped) -> int:
    if step.params.subtract or step.params.match:  # It depends on the request.
        return 0
    if isinstance(step, config.WeigherStep) and isinstance(step.params.scale, Scale):
        low, high = step.params.scale
        return sum(not low <= value <= high for value in mapped.values.values())
    return 0
