"""From query results to a pipeline's decisions. No step looks at the candidates of a request."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import add

from metricsd.config import linked as config
from metricsd.evaluation import exclusions
from metricsd.evaluation.mapping import Mapped, Series, Table, learn_table, map_series
from steelyard.attributes import Selector
from steelyard.decisions import Decisions, Fallback, Filter, Key, RequestStep, Scale, Weigher

Values = Mapping[Key, float]
Results = Mapping[str, Sequence[Series]]
"""Each datasource's series. A stale datasource is absent."""

_EVERY_REQUEST = Selector(when=(), match=(), subtract=None)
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
    shadow: bool = False
    excluded: int = 0
    """The subjects that a filter's rule excludes, even if it is a shadow or is suspended."""
    max_excluded: float = 0.0
    suspended: bool = False


@dataclass(frozen=True)
class Evaluation:
    decisions: Decisions
    filters: Sequence[StepReport]
    weighers: Sequence[StepReport]
    excluded: int
    rules: Sequence[Filter | Weigher]
    """Every filter and then every weigher, with all of its values, whether it applies or not."""
    fleet: Sequence[exclusions.Listing]
    known: Collection[Key]
    """The subjects of which `maxExcluded` is a share."""
    excludes_all: bool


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
    config_hash: str = "",
) -> Evaluation:
    """`before` is the pipeline's last evaluation. It saves time, and remembers the known hosts."""

    def report(
        step: config.FilterStep | config.WeigherStep, reducer: str, earlier: Sequence[StepReport]
    ) -> StepReport:
        mapping = step.params.mapping
        table = tables[mapping.knowledge_ref] if mapping.knowledge_ref else None
        if step.datasource not in results or (mapping.knowledge_ref and table is None):
            return StepReport(step.id, step.datasource, True, Mapped({}), shadow=step.shadow)
        last = next((each.mapped for each in earlier if each.id == step.id), None)
        series, match = results[step.datasource], tuple(step.params.match)
        mapped = map_series(series, mapping, table, _REDUCERS[reducer], last, match)
        clamped = _out_of_range(step, mapped)
        return StepReport(step.id, step.datasource, False, mapped, clamped, step.shadow)

    filters, weighers = (before.filters, before.weighers) if before else ((), ())
    filter_reports = [report(step, step.exclude, filters) for step in pipeline.filters]
    weigher_reports = [report(step, step.params.reduce, weighers) for step in pipeline.weighers]
    filter_rules = list(map(_filter, pipeline.filters, filter_reports))
    rules: list[Filter | Weigher] = [
        *filter_rules,
        *map(_weigher, pipeline.weighers, weigher_reports),
    ]
    live = [each for each in zip(pipeline.steps, rules, strict=True) if not each[0].shadow]
    in_force = [rule for _, rule in live]
    fleet = exclusions.listings(live, before.fleet if before else ()) if filter_rules else []
    known = exclusions.known_subjects(fleet, in_force)
    filter_reports = [
        _with_exclusions(step, rule, each, known)
        for step, rule, each in zip(pipeline.filters, filter_rules, filter_reports, strict=True)
    ]
    reports = [*filter_reports, *weigher_reports]
    decisions = replace(_decide(pipeline, rules, reports, in_force), config_hash=config_hash)
    return Evaluation(
        decisions=decisions,
        filters=filter_reports,
        weighers=weigher_reports,
        excluded=sum(map(decisions.excludes, decisions.scores)) if decisions.filters else 0,
        rules=rules,
        fleet=fleet,
        known=known,
        excludes_all=exclusions.excludes_all(decisions.filters, known),
    )


def _with_exclusions(
    step: config.FilterStep, rule: Filter, report: StepReport, known: Collection[Key]
) -> StepReport:
    if step.params.match:  # It depends on the request.
        return report
    excluded, most = exclusions.count(rule, known), step.params.max_excluded
    suspended = exclusions.is_too_many(rule, excluded, known, most)
    return replace(report, excluded=excluded, max_excluded=most or 0.0, suspended=suspended)


def _decide(
    pipeline: config.Pipeline,
    rules: Sequence[Filter | Weigher],
    reports: Sequence[StepReport],
    in_force: Sequence[Filter | Weigher],
) -> Decisions:
    plain: list[Filter | Weigher] = []
    request_steps: list[RequestStep] = []
    shadow_steps: list[RequestStep] = []
    positions: Counter[type] = Counter()
    for step, written, report in zip(pipeline.steps, rules, reports, strict=True):
        rule = written
        if isinstance(rule, Filter) and report.suspended:
            rule = replace(rule, values={}, excludes_unknown=False, suspended=True)
        position = positions[type(step)]
        positions[type(step)] += not step.shadow
        if step.selector is None and not step.shadow:
            plain.append(rule)
            continue
        slices: Mapping[tuple[str, ...], Values]
        slices = report.mapped.slices if step.params.match else {(): rule.values}
        policy = _policy(step, report) if isinstance(step, config.WeigherStep) else "neutral"
        selector = step.selector or _EVERY_REQUEST
        deferred = RequestStep(replace(rule, values={}), position, selector, slices, policy)
        (shadow_steps if step.shadow else request_steps).append(deferred)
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
        scores=_scores(in_force, weighers),
        unknown_score=unknown,
        min_score=lowest,
        max_score=highest,
        input_weight=pipeline.spec.input_weight,
        penalty_amount=penalty.amount if penalty else 0.0,
        penalty_window=penalty.window if penalty else 0.0,
        penalty_size=config.size_of(penalty.size if penalty else None),
        request_steps=tuple(request_steps),
        # A pipeline with compound keys ranks nothing, so there is nothing to try them on.
        shadow_steps=tuple(shadow_steps) if len(pipeline.key_labels) == 1 else (),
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
