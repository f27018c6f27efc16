"""The commands that call metricsd."""

import time
from typing import Annotated

import typer

from steelyard import _stream, terminal
from steelyard.cli import common
from steelyard.cli import metricsd_views as views
from steelyard.decisions import Decisions, Filter, Key, Weigher
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1.metricsd_pb2_grpc import MetricsServiceStub

app = typer.Typer()

_PANEL = "metricsd"
_DEFAULT_ADDRESS = "127.0.0.1:8091"

Address = Annotated[str, terminal.option("metricsd", "Its gRPC address.", metavar="HOST:PORT")]
Pipeline = Annotated[str, typer.Argument(help="The pipeline's name.")]


@app.command(rich_help_panel=_PANEL, epilog="Example: steelyard rank my-pipeline a b c --explain")
def rank(
    pipeline: Pipeline,
    hosts: Annotated[list[str], typer.Argument(help="The candidates.")],
    explain: Annotated[bool, terminal.option("explain", "Show each score's parts.")] = False,
    metricsd: Address = _DEFAULT_ADDRESS,
    json: common.Json = False,
    ca_file: common.CaFile = None,
    cert_file: common.CertFile = None,
    key_file: common.KeyFile = None,
    token_file: common.TokenFile = None,
) -> None:
    """Filter and order hosts as a scheduler would. It reserves nothing."""
    request = pb.RankRequest(pipeline=pipeline, hosts=hosts, explain=explain)
    with (
        common.calling("metricsd", metricsd, ca_file, cert_file, key_file, token_file) as endpoint,
        endpoint.channel() as channel,
    ):
        reply = MetricsServiceStub(channel).Rank(
            request, metadata=endpoint.metadata(), timeout=common.CALL_SECONDS
        )
    common.show(reply, views.ranking, as_json=json)


@app.command(rich_help_panel=_PANEL, epilog="Example: steelyard watch my-pipeline")
def watch(
    pipeline: Pipeline,
    metricsd: Address = _DEFAULT_ADDRESS,
    json: common.Json = False,
    ca_file: common.CaFile = None,
    cert_file: common.CertFile = None,
    key_file: common.KeyFile = None,
    token_file: common.TokenFile = None,
) -> None:
    """Print a pipeline's decisions, then each change, until Ctrl-C."""
    request = pb.WatchDecisionsRequest(pipeline=pipeline)
    held = None
    with (
        common.calling("metricsd", metricsd, ca_file, cert_file, key_file, token_file) as endpoint,
        endpoint.channel() as channel,
    ):
        stub = MetricsServiceStub(channel)
        # A stream can have no deadline, so this is what notices a server that does not answer.
        stub.GetStatus(
            pb.GetStatusRequest(), metadata=endpoint.metadata(), timeout=common.CALL_SECONDS
        )
        for message in stub.WatchDecisions(request, metadata=endpoint.metadata()):
            if json:
                common.print_json(message, one_line=True)
            elif (decisions := _stream.advance(held, message)) is not held:
                _print_change(held, decisions)
                held = decisions


@app.command(rich_help_panel=_PANEL, epilog="Example: steelyard status --metricsd 127.0.0.1:8091")
def status(
    metricsd: Address = _DEFAULT_ADDRESS,
    json: common.Json = False,
    ca_file: common.CaFile = None,
    cert_file: common.CertFile = None,
    key_file: common.KeyFile = None,
    token_file: common.TokenFile = None,
) -> None:
    """Show each query's health, and how well its series map to hosts."""
    with (
        common.calling("metricsd", metricsd, ca_file, cert_file, key_file, token_file) as endpoint,
        endpoint.channel() as channel,
    ):
        reply = MetricsServiceStub(channel).GetStatus(
            pb.GetStatusRequest(), metadata=endpoint.metadata(), timeout=common.CALL_SECONDS
        )
    common.show(reply, views.status, as_json=json)


def _print_change(old: Decisions | None, new: Decisions) -> None:
    changed = [key for key in new.scores if old is None or _row(old, key) != _row(new, key)]
    facts = [f"{len(new.scores):,} subjects"]
    if old:
        facts += [
            f"{len(changed):,} changed",
            f"{len(old.scores.keys() - new.scores.keys()):,} gone",
        ]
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
