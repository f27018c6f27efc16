"""What needs attention in metricsd's status, a line for each, as the command line says it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from steelyard import rule_findings
from steelyard.phrases import counted
from steelyard.terminal import listed
from steelyard.v1 import metricsd_pb2 as pb


def of_replicas(replies: Mapping[str, pb.GetStatusResponse]) -> list[str]:
    """`replies` are by address. A problem that not all of them have says which do."""
    having = defaultdict(list)
    for address, reply in replies.items():
        for problem in dict.fromkeys(find(reply)):
            having[problem].append(address)
    found = [
        problem if len(addresses) == len(replies) else f"at {', '.join(addresses)}: {problem}"
        for problem, addresses in having.items()
    ]
    hashes = {address: each.config_hash for address, each in replies.items() if each.config_hash}
    if len(set(hashes.values())) > 1:
        each = ", ".join(f"{address} has {hash}" for address, hash in hashes.items())
        found.insert(0, f"the replicas' configurations differ: {each}")
    return found


def find(reply: pb.GetStatusResponse) -> Iterator[str]:
    findings = [*rule_findings.of_daemon(reply)]
    for pipeline in reply.pipelines:
        findings += [*rule_findings.of_exclusions(pipeline), *rule_findings.of_refusals(pipeline)]
    yield from (f"{title} {detail}" for _, title, detail in findings)
    if reply.datasources and not reply.ready:
        yield "not ready: not every query has been tried yet"
    yield from _query_errors(reply.datasources)
    for source in reply.datasources:
        for warning in source.warnings:
            yield f"{source.name}: the server warns: {warning}"
        for selector in source.unmatched_selectors:
            yield f"{source.name}: no series matches {selector}; is it misspelt, or not scraped?"
    for knowledge in reply.knowledges:
        if knowledge.stale:
            yield f"{knowledge.name}: stale, and so is each step that uses it"
        if knowledge.ambiguous:
            examples = listed(knowledge.ambiguous_examples)
            yield f"{knowledge.name}: {knowledge.ambiguous:,} ambiguous names, such as {examples}"
    series = {source.name: source.series for source in reply.datasources}
    for pipeline in reply.pipelines:
        for step in (*pipeline.filters, *pipeline.weighers):
            found = _step_problems(step, series.get(step.datasource, 0))
            yield from (f"{pipeline.name}/{step.id}: {problem}" for problem in found)
        yield from _caller_problems(pipeline)


def _caller_problems(pipeline: pb.PipelineStatus) -> Iterator[str]:
    if example := pipeline.unusable_example:
        count = pipeline.unusable_attributes
        yield f"{pipeline.name}: {count:,} missing or malformed attributes, such as {example}"
    if count := pipeline.outdated_watchers:
        yield (
            f"{pipeline.name}: {count:,} watchers leave out the steps that have when, match or "
            "subtract; upgrade those clients"
        )
    if pipeline.unknown_examples:
        asked = counted(pipeline.unknown_candidates, "candidate")
        yield (
            f"{pipeline.name}: {asked} that no step knew, such as "
            f"{listed(pipeline.unknown_examples)}; this clears 15 minutes after the last"
        )


def _query_errors(sources: Iterable[pb.DatasourceStatus]) -> Iterator[str]:
    names_by_error = defaultdict(list)  # one wrong URL fails every query alike
    for source in sources:
        if source.error:
            names_by_error[source.error].append(source.name)
    return (f"{listed(names)}: {error}" for error, names in names_by_error.items())


def _step_problems(step: pb.StepStatus, series: int) -> Iterator[str]:
    if step.unmapped:
        examples = listed(step.unmapped_examples)
        keys = rule_findings.unmapped_by(step)
        yield f"{step.unmapped:,} unmapped series, such as {examples}; check its {keys}"
    elif not step.exclude and step.subjects == 1 < series - step.non_finite:
        yield f"all {series:,} series map to one subject; check its mapping's label"
    if step.HasField("name_mismatch"):
        names = step.name_mismatch
        yield (
            f"shares no subject with the weighers: it has {names.filter_example} and they have "
            f"{names.weigher_example}; if those are named differently, check its mapping"
        )
    if step.non_finite:
        yield f"{step.non_finite:,} series are NaN or infinite"
    if step.out_of_range:
        yield f"{step.out_of_range:,} values are out of range, and were clamped"
    if not (series or step.stale or step.exclude == pb.EXCLUDE_RULE_PRESENT):
        yield "its query returns no series"
