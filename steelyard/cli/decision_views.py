"""Records of decisions, as `steelyard decisions` prints them."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from steelyard import instants, rule_findings
from steelyard.cli import metricsd_views
from steelyard.phrases import counted
from steelyard.terminal import printable, table
from steelyard.v1 import metricsd_pb2 as pb


def records(reply: pb.ListDecisionsResponse, host: str, *, in_full: bool) -> Group:
    """`host` is the one that was searched for, if any."""
    blocks: list[RenderableType] = []
    if not reply.records:
        held = "There are none at all."
        if reply.HasField("oldest"):
            held = f"The oldest that is kept is from {instants.spell(reply.oldest.seconds)}."
        return Group(f"No record matches; names and ids must be given whole. {held}")
    if in_full:
        for record in reply.records:
            blocks += [*_whole(record), ""]
    else:
        blocks += [_list(reply, host), "", "For the reasons, give --id or --full."]
    if reply.more:
        blocks.append("Older records match too: raise --limit, or give --until.")
    return Group(*blocks, rule_findings.OUR_RANKING)


def _list(reply: pb.ListDecisionsResponse, host: str) -> RenderableType:
    about_host = [printable(host)] if host else []
    rows = table(
        "time", "pipeline", "id", "asked by", "first", "passed", *about_host, numeric=("passed",)
    )
    for record in reply.records:
        rows.add_row(
            instants.spell(record.time.seconds),
            printable(record.pipeline),
            printable(record.pod or record.id or "-"),
            printable(record.source),
            printable(record.hosts[0].explanation.host if record.hosts else "-"),
            f"{record.passed:,} of {record.passed + record.refused:,}",
            *([printable(rule_findings.place_of(record, host))] if host else []),
        )
    return rows


def _whole(record: pb.DecisionRecord) -> Iterator[RenderableType]:
    yield printable(f"{instants.spell(record.time.seconds)}  {rule_findings.outcome(record)}")
    facts = rule_findings.facts(record)
    yield from (printable(f"  {name:<12}{value}") for name, value in facts.items())
    if record.hosts:
        places = [(each.place, each.explanation.host, each.score) for each in record.hosts]
        yield from ("", metricsd_views.scores(places, step_columns(record)))
    if record.rejected:
        yield from ("", metricsd_views.rejections(record.rejected))
    if rest := record.refused - len(record.rejected):
        yield f"and {counted(rest, 'more refusal')}, not recorded"
    if remarks := rule_findings.remarks(record):
        yield from ("", *map(printable, remarks))


def step_columns(record: pb.DecisionRecord) -> list[tuple[str, list[str]]]:
    """A heading and a cell for each ranked host: the filters' values, then the score's parts."""
    filters = sorted({step for each in record.hosts for step in each.filter_values})
    columns = [(f"{step} (filter)", [_value(h, step) for h in record.hosts]) for step in filters]
    return columns + metricsd_views.score_parts([each.explanation for each in record.hosts])


def _value(host: pb.RankedHost, step: str) -> str:
    return f"{host.filter_values[step]:.6g}" if step in host.filter_values else "-"
