"""What needs attention, worst first, each with its consequence and what to check."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from metricsd.api.pages import wording
from metricsd.api.pages.steps import Step
from steelyard import rule_findings
from steelyard.daemon.pages.parts import Problem, address
from steelyard.decisions import Decisions, Ranking, Weigher
from steelyard.phrases import counted, shortened, some
from steelyard.v1 import metricsd_pb2 as pb


def find(report: pb.GetStatusResponse, steps: Sequence[Step]) -> list[Problem]:
    found = [Problem(*each) for each in rule_findings.of_daemon(report)]
    found += [*of_datasources(report.datasources), *of_knowledges(report.knowledges)]
    by_pipeline = defaultdict(list)
    for step in steps:
        by_pipeline[step.pipeline.name].append(step)
    for pipeline in report.pipelines:
        found += of_pipeline(pipeline, by_pipeline[pipeline.name])
    return worst_first(found)


def worst_first(found: Iterable[Problem]) -> list[Problem]:
    return sorted(found, key=lambda problem: problem.severity != "error")


def of_datasources(sources: Sequence[pb.DatasourceStatus]) -> Iterator[Problem]:
    by_error = defaultdict(list)  # one wrong URL fails every query alike
    for source in sources:
        by_error[source.error].append(source)
    by_error.pop("", None)
    for error, failing in by_error.items():
        is_stale = any(source.state != pb.DATASOURCE_STATE_FRESH for source in failing)
        names = some([source.name for source in failing])
        yield Problem(
            "error" if is_stale else "warning",
            f"Datasource {names} fails:" if len(failing) == 1 else f"Datasources {names} fail:",
            error,
            address("datasource", name=failing[0].name),
        )
    for source in sources:
        place = address("datasource", name=source.name)
        for warning in source.warnings:
            yield Problem("warning", f"The server warns about {source.name}:", warning, place)
        for selector in source.unmatched_selectors:
            title = f"Datasource {source.name} selects a metric that is misspelt, or not scraped."
            yield Problem("warning", title, f"No series matches {selector}.", place)


def of_knowledges(knowledges: Iterable[pb.KnowledgeStatus]) -> Iterator[Problem]:
    for table in knowledges:
        place = address("datasource", name=table.datasource) if table.datasource else None
        if table.ambiguous:
            title = (
                f"Knowledge {table.name} leaves out {counted(table.ambiguous, 'ambiguous name')}."
            )
            detail = f"Each maps to several others, such as {some(table.ambiguous_examples[:3])}."
            yield Problem("warning", title, detail, place)
        elif table.datasource and not (table.entries or table.stale):
            detail = "Check that its datasource's series have the labels in from and to."
            yield Problem("error", f"Knowledge {table.name} has no entries.", detail, place)


def of_pipeline(pipeline: pb.PipelineStatus, steps: Sequence[Step]) -> Iterator[Problem]:
    name, place = f"Pipeline {shortened(pipeline.name)}", address("pipeline", name=pipeline.name)
    if not pipeline.version:
        detail = "Until each has been tried once, it gives no answer."
        yield Problem("warning", f"{name} waits for its first queries.", detail)
    if stale := [step.status.id for step in steps if step.status.stale and not step.is_shadow]:
        detail = f"These steps follow their onStale: {some(stale)}."
        yield Problem("error", f"{name} decides without fresh data.", detail, place)
    exclusions = rule_findings.of_exclusions(pipeline, wording.noun(pipeline))
    for finding in (*exclusions, *rule_findings.of_refusals(pipeline)):
        yield Problem(*finding, address=place)
    for step in steps:
        yield from of_step(step)
    if pipeline.unusable_example:
        title = f"{name} skipped a step for want of a usable attribute."
        yield Problem("warning", title, pipeline.unusable_example, place)
    if count := pipeline.outdated_watchers:
        title = f"{name} is followed by {counted(count, 'outdated client')}."
        detail = "Until it is upgraded, a client leaves out steps with when, match or subtract."
        yield Problem("warning", title, detail, place)
    if pipeline.unknown_examples:
        count = pipeline.unknown_candidates
        detail = (
            f"The latest: {some(pipeline.unknown_examples)}. If those are real hosts, the caller "
            "names them differently from the mapping. This clears 15 minutes after the last."
        )
        title = f"{name} was asked about {counted(count, 'candidate')} that no step knew."
        yield Problem("warning", title, detail, place)


def of_step(step: Step) -> Iterator[Problem]:
    status, noun = step.status, wording.noun(step.pipeline)
    name = f"Step {shortened(status.id)} of {shortened(step.pipeline.name)}"
    place = address("datasource", name=status.datasource)
    check = f"Check its mapping ({wording.mapping(step.mapping)})."
    if status.stale:
        return
    if status.unmapped:
        if (keys := rule_findings.unmapped_by(status)) != "mapping":
            check = f"Check its {keys}."
        yield Problem(
            "warning" if status.subjects else "error",
            f"{name} maps {status.unmapped:,} of {step.series:,} series to no {noun}.",
            f"{check} Unmapped: {some(status.unmapped_examples[:3])}.",
            place,
        )
    elif isinstance(step.rule, Weigher) and status.subjects == 1 < step.series - status.non_finite:
        only = shortened(", ".join(next(iter(step.rule.values))))
        title = f"{name} maps all {step.series:,} series to one {noun}, {only}."
        yield Problem("warning", title, check, place)
    elif status.HasField("name_mismatch"):
        names = map(
            shortened, (status.name_mismatch.filter_example, status.name_mismatch.weigher_example)
        )
        detail = "It has {} and they have {}. ".format(*names) + check
        yield Problem("warning", f"{name} shares no {noun} with the weighers.", detail, place)
    elif not (step.series or step.lists_offenders):
        yield Problem("warning", f"{name} has no data.", "Its query returns no series.", place)
    elif step.selector:
        pass  # It may well be meant for only some hosts.
    elif (lacking := step.pipeline.subjects - status.subjects) and not step.lists_offenders:
        title = f"{name} has no value for {lacking:,} of {counted(step.pipeline.subjects, noun)}."
        place_of_hosts = address("pipeline", name=step.pipeline.name)
        yield Problem("warning", title, "Those follow its onMissing.", place_of_hosts)
    if status.non_finite:
        title = f"{name} gets {counted(status.non_finite, 'value')} of NaN or infinity."
        yield Problem("warning", title, "Those count as missing.", place)
    if status.out_of_range:
        title = f"{name} clamps {counted(status.out_of_range, 'value')} to its scale."
        yield Problem("warning", title, address=place)


def of_ranking(ranking: Ranking, decisions: Decisions) -> Iterator[Problem]:
    if ranking.rejected and not ranking.hosts:
        yield Problem("error", "Every one of these hosts is refused.")
    if stale := decisions.stale_steps:
        detail = f"These steps follow their onStale: {some(stale)}."
        yield Problem("error", "This is decided without fresh data.", detail)
    if suspended := decisions.suspended_filters:
        detail = "A filter excludes nothing while it is past its maxExcluded."
        yield Problem("error", f"Suspended: {some(suspended)}.", detail)
    if unknown := ranking.unknown_hosts:
        known = next((step.values for step in decisions.weighers if step.values), decisions.scores)
        example = f"The names that it knows look like {shortened(min(known)[0])}." if known else ""
        yield Problem("warning", f"No step has a value for {some(unknown)}.", example)
    for step, reason, _, _ in ranking.skipped_steps:
        yield Problem("warning", f"Did not apply: {shortened(step)}.", reason)
    if skipped := ranking.skipped_filters:
        detail = "A soft filter gives way when it would leave no host."
        yield Problem("warning", f"Skipped: {some(skipped)}.", detail)
