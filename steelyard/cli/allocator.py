"""The commands that call the allocator."""

import contextlib
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from steelyard import terminal
from steelyard.cli import allocator_views as views
from steelyard.cli import common
from steelyard.terminal import printable
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub

app = typer.Typer()

_DEFAULT_ADDRESS = "127.0.0.1:8081"

Address = Annotated[str, terminal.option("allocator", "Its gRPC address.", metavar="HOST:PORT")]
CollectorName = Annotated[str, typer.Argument(help="The collector's name.")]
Job = Annotated[str, terminal.option("job", "Only this job_name.")]


class Condition(StrEnum):
    UNASSIGNED = "unassigned"
    OVERSIZE = "oversize"
    INVALID_ANNOTATION = "invalid-annotation"
    UNMEASURED = "unmeasured"
    SUSPECT = "suspect"
    MOVING = "moving"


def _command(example: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return app.command(rich_help_panel="allocator", epilog=f"Example: steelyard {example}")


@contextlib.contextmanager
def _connect(
    address: str, *files: Path | None
) -> Iterator[tuple[AllocatorServiceStub, dict[str, Any]]]:
    """Yields the stub, and the options for a call."""
    with (
        common.calling("the allocator", address, *files) as endpoint,
        endpoint.channel() as channel,
    ):
        options = {"metadata": endpoint.metadata(), "timeout": common.CALL_SECONDS}
        yield AllocatorServiceStub(channel), options


@_command("collectors --allocator 127.0.0.1:8081")
def collectors(
    allocator: Address = _DEFAULT_ADDRESS,
    json: common.Json = False,
    ca_file: common.CaFile = None,
    cert_file: common.CertFile = None,
    key_file: common.KeyFile = None,
    token_file: common.TokenFile = None,
) -> None:
    """Show each collector's load, and anything that needs attention."""
    with _connect(allocator, ca_file, cert_file, key_file, token_file) as (stub, options):
        reply = stub.ListCollectors(pb.ListCollectorsRequest(), **options)
    common.show(reply, views.collectors, as_json=json)


@_command("targets --collector collector-0 --limit 10")
def targets(
    job: Job = "",
    collector: Annotated[str, terminal.option("collector", "Only this collector's.")] = "",
    search: Annotated[str, terminal.option("search", "Only with this text in a label.")] = "",
    only: Annotated[Condition | None, terminal.option("only", "Only in this state.")] = None,
    limit: Annotated[int, terminal.option("limit", "How many to show; 0 for all.", min=0)] = 50,
    allocator: Address = _DEFAULT_ADDRESS,
    json: common.Json = False,
    ca_file: common.CaFile = None,
    cert_file: common.CertFile = None,
    key_file: common.KeyFile = None,
    token_file: common.TokenFile = None,
) -> None:
    """List targets, heaviest first, with their weights and owners."""
    request = pb.ListTargetsRequest(
        job=job, collector=collector, search=search, heaviest_first=True
    )
    if only:
        request.condition = pb.ListTargetsRequest.Condition.Value(f"CONDITION_{only.name}")
    reply = pb.ListTargetsResponse()
    with _connect(allocator, ca_file, cert_file, key_file, token_file) as (stub, options):
        while True:
            request.page_size = min(limit - len(reply.targets), 1000) if limit else 1000
            page = stub.ListTargets(request, **options)
            reply.MergeFrom(page)
            request.page_token = reply.next_page_token = page.next_page_token
            if not page.next_page_token or len(reply.targets) == limit:
                break
    common.show(reply, views.targets, as_json=json)


@_command("explain 10.0.0.5:9100")
def explain(
    target: Annotated[str, typer.Argument(help="Its instance, address, pod name or id.")],
    job: Job = "",
    allocator: Address = _DEFAULT_ADDRESS,
    json: common.Json = False,
    ca_file: common.CaFile = None,
    cert_file: common.CertFile = None,
    key_file: common.KeyFile = None,
    token_file: common.TokenFile = None,
) -> None:
    """Tell why a target is where it is, or which rule dropped it."""
    with _connect(allocator, ca_file, cert_file, key_file, token_file) as (stub, options):
        reply = stub.ExplainTarget(pb.ExplainTargetRequest(target=target, job=job), **options)
    common.show(reply, views.explanation, as_json=json)


@_command("drain collector-2")
def drain(
    collector: CollectorName,
    allocator: Address = _DEFAULT_ADDRESS,
    json: common.Json = False,
    ca_file: common.CaFile = None,
    cert_file: common.CertFile = None,
    key_file: common.KeyFile = None,
    token_file: common.TokenFile = None,
) -> None:
    """Empty a collector, and return when it is safe to stop. Ctrl-C does not cancel the drain."""
    request, last_line = pb.DrainCollectorRequest(name=collector), None
    with _connect(allocator, ca_file, cert_file, key_file, token_file) as (stub, options):
        # A drain can have no deadline, so this is what notices a server that does not answer.
        stub.ListCollectors(pb.ListCollectorsRequest(), **options)
        for progress in stub.DrainCollector(request, metadata=options["metadata"]):
            if json:
                common.print_json(progress, one_line=True)
            elif (line := views.drain_progress(progress)) != last_line:
                typer.echo(printable(last_line := line))


@_command("undrain collector-2")
def undrain(
    collector: CollectorName,
    allocator: Address = _DEFAULT_ADDRESS,
    json: common.Json = False,
    ca_file: common.CaFile = None,
    cert_file: common.CertFile = None,
    key_file: common.KeyFile = None,
    token_file: common.TokenFile = None,
) -> None:
    """Let a drained collector take targets again."""
    with _connect(allocator, ca_file, cert_file, key_file, token_file) as (stub, options):
        reply = stub.UndrainCollector(pb.UndrainCollectorRequest(name=collector), **options)
    common.show(reply, lambda _: printable(f"{collector} may take targets again"), as_json=json)


@_command("weight job=ingress-nginx --set 60")
def weight(
    match: Annotated[
        list[str] | None,
        typer.Argument(metavar="LABEL=REGEX...", help="The final labels that targets must have."),
    ] = None,
    value: Annotated[
        int | None, typer.Option("--set", help="Give them this weight.", min=1, max=10**12)
    ] = None,
    dedicated: Annotated[bool, typer.Option("--dedicated", help="Give each a collector.")] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Remove this override.")] = False,
    allocator: Address = _DEFAULT_ADDRESS,
    json: common.Json = False,
    ca_file: common.CaFile = None,
    cert_file: common.CertFile = None,
    key_file: common.KeyFile = None,
    token_file: common.TokenFile = None,
) -> None:
    """Set or clear a weight override. With no arguments, list the overrides."""
    sets = bool(value or dedicated)
    if (sets and clear) or bool(match) != (sets or clear):
        raise typer.BadParameter("give LABEL=REGEX with --set or --dedicated, or else with --clear")
    override = pb.WeightOverride(
        match=_patterns(match or []), weight=value or 0, dedicated=dedicated
    )
    with _connect(allocator, ca_file, cert_file, key_file, token_file) as (stub, options):
        if match:
            request = pb.SetWeightOverrideRequest(override=override, clear=clear)
            reply = stub.SetWeightOverride(request, **options)
            common.show(reply, lambda r: views.override_changed(request, r), as_json=json)
        else:
            overrides = stub.ListWeightOverrides(pb.ListWeightOverridesRequest(), **options)
            common.show(overrides, views.overrides, as_json=json)


def _patterns(arguments: list[str]) -> dict[str, str]:
    for argument in arguments:
        if "=" not in argument:
            raise typer.BadParameter(f"{argument!r} is not LABEL=REGEX")
    return dict(argument.split("=", 1) for argument in arguments)
