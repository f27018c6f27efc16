"""The commands that call metricsd."""

import time
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from steelyard import _stream, attributes, instants, terminal
from steelyard.cli import decision_views, metricsd_problems
from steelyard.cli import metricsd_views as views
from steelyard.cli.common import Daemon
from steelyard.cli.session import Session, print_json_line, report
from steelyard.decisions import Decisions, Filter, Key, Weigher
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1.metricsd_pb2_grpc import MetricsServiceStub

daemon = Daemon("metricsd", "metricsd", "127.0.0.1:8091", MetricsServiceStub)

Metricsd = Session[MetricsServiceStub]
Pipeline = Annotated[str, typer.Argument(help="The pipeline's name.")]


def _condition(name: str, help: str, metavar: str) -> Any:
    """It has no variable, since one that was left set would hide records in silence."""
    return terminal.option(name, help, metavar=metavar, envvar=None)


@daemon.command(
    "rank my-pipeline node-1 node-2 --explain",
    "rank my-pipeline node-1 --attr flavor=m1.large --attr vcpus=4",
)
def rank(
    metricsd: Metricsd,
    pipeline: Pipeline,
    hosts: Annotated[list[str], typer.Argument(help="The candidates.")],
    explain: Annotated[bool, terminal.option("explain", "Show each score's parts.")] = False,
    attr: Annotated[
        list[str] | None,
        terminal.option("attr", "An attribute of the request. Repeat it.", metavar="KEY=VALUE"),
    ] = None,
) -> None:
    """Filter and order hosts as a scheduler would. It reserves nothing."""
    try:
        given = attributes.parse(attr or ())
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--attr") from None
    request = pb.RankRequest(pipeline=pipeline, hosts=hosts, explain=explain, attributes=given)
    reply = metricsd.call(metricsd.stub.Rank, request)
    metricsd.show(reply, views.ranking)
    if (reply.stale_steps or reply.unknown_hosts) and not metricsd.as_json:
        terminal.console().print("`steelyard status` shows failing queries and unmapped series.")


@daemon.command("watch my-pipeline", "watch my-pipeline --json")
def watch(metricsd: Metricsd, pipeline: Pipeline) -> None:
    """Print a pipeline's decisions, then each change, until Ctrl-C."""
    request, held = pb.WatchDecisionsRequest(pipeline=pipeline, reads_request_steps=True), None
    for message in metricsd.stream(lambda stub: stub.WatchDecisions, request):
        if metricsd.as_json:
            print_json_line(message)
        elif (latest := _stream.advance(held, message)) is not held:
            _print_change(held, latest)
            held = latest


@daemon.command("status", "status --strict --metricsd ctl-1:8091,ctl-2:8091 --token-file token")
def status(
    metricsd: Metricsd,
    strict: Annotated[bool, terminal.option("strict", "Exit with 1 on any problem.")] = False,
) -> None:
    """Show each query's health, and how well its series map to hosts."""
    replies, failures = metricsd.call_each(lambda stub: stub.GetStatus, pb.GetStatusRequest())
    for failure in failures:
        report("warning", failure)
    # The first ready replica, or else the first that answers, which can say what is wrong.
    shown = max(replies.values(), key=lambda reply: reply.ready)
    problems = metricsd_problems.of_replicas(replies)
    metricsd.show(shown, lambda reply: views.status(reply, failures + problems, len(replies)))
    if strict and (problems or failures):
        if metricsd.as_json:
            for problem in problems:
                report("error", problem)
        raise typer.Exit(1)


@daemon.command(
    "decisions --id 5f1c0e3a-8d52-4b7e-9a61-2c4d7e9b0f13",
    "decisions --id shop/web-0 --metricsd ctl-1:8091,ctl-2:8091",
    "decisions --host node-1 --since 2h",
)
def decisions(
    metricsd: Metricsd,
    id: Annotated[
        str, _condition("id", "An instance's uuid, a request id, a pod or a reserve_id.", "ID")
    ] = "",
    host: Annotated[
        str, _condition("host", "It was among the first, or was refused.", "HOST")
    ] = "",
    pipeline: Annotated[str, _condition("pipeline", "Only this pipeline's.", "NAME")] = "",
    since: Annotated[str, _condition("since", f"Such as {instants.FORMS}.", "TIME")] = "",
    until: Annotated[str, _condition("until", "In the same forms as --since.", "TIME")] = "",
    limit: Annotated[int, terminal.option("limit", "The most to show.", min=1, max=1000)] = 20,
    full: Annotated[bool, terminal.option("full", "Show the reasons, as --id does.")] = False,
) -> None:
    """Show past rankings and their reasons, from every replica, newest first."""
    request = pb.ListDecisionsRequest(id=id, host=host, pipeline=pipeline, limit=limit)
    for flag, text, field in ("--since", since, request.since), ("--until", until, request.until):
        try:
            if text:
                field.FromMicroseconds(round(instants.parse(text, time.time()) * 1e6))
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint=flag) from None
    replies, failures = metricsd.call_each(lambda stub: stub.ListDecisions, request)
    merged = _merged(replies, limit)
    merged.problems.extend(f"{failure}; its records are missing here" for failure in failures)
    for problem in merged.problems:
        report("warning", problem)
    metricsd.show(
        merged, lambda reply: decision_views.records(reply, host, in_full=full or bool(id))
    )
    if id and not merged.records:
        raise typer.Exit(1)


def _merged(
    replies: Mapping[str, pb.ListDecisionsResponse], limit: int
) -> pb.ListDecisionsResponse:
    # Two addresses may lead to one replica.
    distinct = {
        record.SerializeToString(deterministic=True): record
        for reply in replies.values()
        for record in reply.records
    }
    records = sorted(distinct.values(), key=lambda each: each.time.ToNanoseconds(), reverse=True)
    oldest = [reply.oldest for reply in replies.values() if reply.HasField("oldest")]
    return pb.ListDecisionsResponse(
        records=records[:limit],
        more=len(records) > limit or any(reply.more for reply in replies.values()),
        oldest=min(oldest, key=lambda each: each.seconds, default=None),
        problems=[f"{at}: {text}" for at, reply in replies.items() for text in reply.problems],
    )


def _print_change(old: Decisions | None, new: Decisions) -> None:
    changed = [key for key in new.scores if old is None or _row(old, key) != _row(new, key)]
    facts = [f"{len(new.scores):,} subjects"]
    if old:
        facts += [
            f"{len(changed):,} changed",
            f"{len(old.scores.keys() - new.scores.keys()):,} gone",
        ]
    if steps := ", ".join(step.rule.id for step in new.request_steps):
        facts.append(terminal.printable(f"not shown, since they depend on the request: {steps}"))
    if new.suspended_filters:
        facts.append(terminal.printable(f"suspended: {', '.join(new.suspended_filters)}"))
    if new.stale_steps:
        facts.append(terminal.printable(f"stale: {', '.join(new.stale_steps)}"))
    console = terminal.console()
    console.print(f"{time.strftime('%X')} version {new.version}: {', '.join(facts)}", style="bold")
    if changed:
        console.print(views.subjects(new, changed), "")


def _row(decisions: Decisions, key: Key) -> object:
    steps: list[Filter | Weigher] = [*decisions.filters, *decisions.weighers]
    values = [step.values.get(key) for step in steps]
    return decisions.scores.get(key), decisions.excludes(key), values
