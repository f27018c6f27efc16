"""The commands that call metricsd."""

import time
from typing import Annotated

import typer

from steelyard import _stream, attributes, terminal
from steelyard.cli import metricsd_views as views
from steelyard.cli.common import Daemon
from steelyard.cli.session import Session, print_json_line
from steelyard.decisions import Decisions, Filter, Key, Weigher
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1.metricsd_pb2_grpc import MetricsServiceStub

daemon = Daemon("metricsd", "metricsd", "127.0.0.1:8091", MetricsServiceStub)

Metricsd = Session[MetricsServiceStub]
Pipeline = Annotated[str, typer.Argument(help="The pipeline's name.")]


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
        elif (decisions := _stream.advance(held, message)) is not held:
            _print_change(held, decisions)
            held = decisions


@daemon.command("status", "status --metricsd ctl-1:8091,ctl-2:8091 --token-file token")
def status(metricsd: Metricsd) -> None:
    """Show each query's health, and how well its series map to hosts."""
    metricsd.show(metricsd.call(metricsd.stub.GetStatus, pb.GetStatusRequest()), views.status)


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
