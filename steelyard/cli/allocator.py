"""The commands that call the allocator."""

import re
import shlex
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Annotated, Any, TypeVar

import grpc
import typer

from steelyard import findings, terminal
from steelyard.cli import allocator_views as views
from steelyard.cli import explain_views, history_views, preview_views
from steelyard.cli.common import Daemon
from steelyard.cli.session import CallError, Session, print_json_line, report
from steelyard.daemon.schema import suggest
from steelyard.phrases import counted
from steelyard.terminal import printable
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub

_PAGE_SIZE = 1000
_DRY_RUN_SECONDS = 120.0  # it takes about ten for 100,000 targets
_PREVIEW_SECONDS = 10.0  # before a real change, which should not wait long
_PREVIEW_FAULTS = {
    grpc.StatusCode.UNIMPLEMENTED: "the allocator is too old for that",
    grpc.StatusCode.DEADLINE_EXCEEDED: "it took too long",
    grpc.StatusCode.UNKNOWN: "see the allocator's log",
}

daemon = Daemon("allocator", "the allocator", "127.0.0.1:8081", AllocatorServiceStub)

Page = TypeVar("Page", pb.ListTargetsResponse, pb.ListDroppedTargetsResponse)
Allocator = Session[AllocatorServiceStub]
CollectorName = Annotated[str, typer.Argument(help="The collector's name.")]
Limit = Annotated[int, terminal.option("limit", "How many to show; 0 for all.", min=0)]
Job = Annotated[str, terminal.option("job", "Only this job_name.")]


class Condition(StrEnum):
    UNSCRAPED = "unscraped"
    FAILING = "failing"
    UNASSIGNED = "unassigned"
    OVERSIZE = "oversize"
    INVALID_ANNOTATION = "invalid-annotation"
    UNMEASURED = "unmeasured"
    STALE_SIZE = "stale-size"
    SHARED_LOAD_KEY = "shared-load-key"
    SUSPECT = "suspect"
    MOVING = "moving"
    DROPPED = "dropped"


@daemon.command("collectors", "collectors --allocator ta-0:8081,ta-1:8081 --token-file token")
def collectors(allocator: Allocator) -> None:
    """Show each collector's load beside one possible deal by count, and any problems."""
    request = pb.ListCollectorsRequest(include_breakdown=True)
    allocator.show(allocator.call(allocator.stub.ListCollectors, request), views.collectors)


@daemon.command("targets --collector collector-0 --limit 10", "targets --only dropped --job node")
def targets(
    allocator: Allocator,
    job: Job = "",
    collector: Annotated[str, terminal.option("collector", "Only this collector's.")] = "",
    search: Annotated[str, terminal.option("search", "Text in a label, or a scrape URL.")] = "",
    only: Annotated[Condition | None, terminal.option("only", "Only in this state.")] = None,
    limit: Limit = 50,
) -> None:
    """List targets, heaviest first, with their weights and owners."""
    if only is Condition.DROPPED:
        if collector:
            raise typer.BadParameter("a dropped target has no --collector")
        fetch_dropped = partial(allocator.call, allocator.stub.ListDroppedTargets)
        wanted = pb.ListDroppedTargetsRequest(job=job, search=search)
        allocator.show(_pages(fetch_dropped, wanted, limit), views.dropped)
        return
    request = pb.ListTargetsRequest(
        job=job, collector=collector, search=search, heaviest_first=True
    )
    if only in findings.NEED_HEALTH:
        _require_health(allocator)
    if only:
        request.condition = pb.ListTargetsRequest.Condition.Value(f"CONDITION_{only.name}")
    fetch = partial(allocator.call, allocator.stub.ListTargets)
    view = partial(views.targets, searched=bool(search) and not (collector or only), only=only)
    allocator.show(_pages(fetch, request, limit), view)


@daemon.command("explain 10.0.0.5:9100", "explain postgres-0 --job databases")
def explain(
    allocator: Allocator,
    target: Annotated[str, typer.Argument(help="Its instance, address, URL, pod name or id.")],
    job: Job = "",
    everything: Annotated[
        bool, typer.Option("--all", help="Explain every match, with its labels.")
    ] = False,
) -> None:
    """Tell whether a target is scraped and why it is where it is, or which rule dropped it."""
    request = pb.ExplainTargetRequest(target=target, job=job)
    view = explain_views.everything if everything else explain_views.answer
    allocator.show(allocator.call(allocator.stub.ExplainTarget, request), view)


@daemon.command("moves --limit 10", "moves --collector collector-0 --each")
def moves(
    allocator: Allocator,
    collector: Annotated[str, terminal.option("collector", "Only this collector's.")] = "",
    each: Annotated[
        bool, terminal.option("each", "A line for each target, of the last 200 at most.")
    ] = False,
    limit: Limit = 50,
) -> None:
    """List the latest losses of collectors and changes of owner, newest first, with the reasons."""
    request = pb.ListMovesRequest(collector=collector, limit=min(limit or _PAGE_SIZE, _PAGE_SIZE))
    reply = allocator.call(allocator.stub.ListMoves, request)
    # An older allocator takes no notice of the request.
    selected = [m for m in reply.moves if collector in ("", m.from_collector, m.to_collector)]
    reply.ClearField("moves")
    reply.moves.extend(selected[: limit or None])
    allocator.show(reply, history_views.single_moves if each else history_views.history)
    # One that has left the fleet may still have a history, so an unknown name is no error.
    if collector and not (reply.moves or reply.batches or reply.losses):
        fleet = allocator.call(allocator.stub.ListCollectors, pb.ListCollectorsRequest())
        if collector not in (names := [known.name for known in fleet.collectors]):
            report("warning", f"no collector is named {collector!r}{suggest(collector, names)}")


@daemon.command("drain collector-2")
def drain(allocator: Allocator, collector: CollectorName) -> None:
    """Empty a collector, and return when it is safe to stop. Ctrl-C does not cancel the drain."""
    request, last_line = pb.DrainCollectorRequest(name=collector), None
    for progress in allocator.stream(lambda stub: stub.DrainCollector, request):
        if allocator.as_json:
            print_json_line(progress)
        elif (line := views.drain_progress(progress)) != last_line:
            terminal.console().print(printable(last_line := line))


@daemon.command("undrain collector-2")
def undrain(allocator: Allocator, collector: CollectorName) -> None:
    """Let a drained collector take targets again."""
    request = pb.UndrainCollectorRequest(name=collector)
    reply = allocator.call(allocator.stub.UndrainCollector, request)
    allocator.show(reply, lambda _: printable(f"{collector} may take targets again"))


@daemon.command("clear-suspects", "clear-suspects kube-state-metrics-0")
def clear_suspects(
    allocator: Allocator,
    target: Annotated[
        str, typer.Argument(help="Its instance, address, pod name or id. Without it, all.")
    ] = "",
    job: Job = "",
) -> None:
    """Place the targets that are suspected of crashing collectors like any other, now."""
    request = pb.ClearSuspectsRequest(target=target, job=job)
    reply = allocator.call(allocator.stub.ClearSuspects, request)
    allocator.show(reply, lambda _: f"cleared {counted(reply.cleared_targets, 'suspect')}")


@daemon.command(
    "weight job=ingress-nginx --set 60",
    "weight job=kube-state-metrics --dedicated --dry-run",
    "weight job=ingress-nginx --clear",
)
def weight(
    allocator: Allocator,
    match: Annotated[
        list[str] | None,
        typer.Argument(metavar="LABEL=REGEX", help="The final labels that targets must have."),
    ] = None,
    value: Annotated[
        int | None,
        typer.Option(
            "--set",
            help="Count each as this many typical targets. It has no effect on a measured target.",
            min=1,
            max=10**12,
        ),
    ] = None,
    dedicated: Annotated[bool, typer.Option("--dedicated", help="Give each a collector.")] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Remove this override.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only tell what it matches and would move.")
    ] = False,
) -> None:
    """Set or clear a weight override. With no arguments, list the overrides."""
    sets = bool(value or dedicated)
    if (sets and clear) or bool(match) != (sets or clear) or (dry_run and not match):
        raise typer.BadParameter("give LABEL=REGEX with --set or --dedicated, or else with --clear")
    if not match:
        listed = allocator.call(allocator.stub.ListWeightOverrides, pb.ListWeightOverridesRequest())
        allocator.show(listed, views.overrides)
        return
    override = pb.WeightOverride(match=_patterns(match), weight=value or 0, dedicated=dedicated)
    request = pb.SetWeightOverrideRequest(override=override, clear=clear)
    replaced = None if clear or allocator.as_json else _replaced_by(allocator, override)
    if dry_run:
        previewed = _preview(allocator, request, _DRY_RUN_SECONDS)
        allocator.show(previewed, partial(preview_views.dry_run, request, replaced=replaced))
        return
    preview = None if allocator.as_json else _preview_if_possible(allocator, request)
    reply = allocator.call(allocator.stub.SetWeightOverride, request)
    allocator.show(reply, lambda reply: preview_views.done(request, reply, preview, replaced))


@daemon.command("plan --collectors 6", "plan --without-zone eu-west-1a --grow 1.3")
def plan(
    allocator: Allocator,
    collectors: Annotated[
        int | None, terminal.option("collectors", "With this many.", min=1, max=10_000)
    ] = None,
    pool: Annotated[str, terminal.option("pool", "The pool that --collectors resizes.")] = "",
    without: Annotated[
        list[str] | None, typer.Option("--without", metavar="NAME", help="With this one lost.")
    ] = None,
    without_zone: Annotated[
        list[str] | None, typer.Option("--without-zone", metavar="ZONE", help="With this one lost.")
    ] = None,
    grow: Annotated[
        float | None, typer.Option("--grow", help="With every target this many times as large.")
    ] = None,
) -> None:
    """Tell what another fleet, or more load, would lead to. It changes nothing."""
    request = pb.PlanRequest(
        collectors=collectors, pool=pool, without=without, without_zones=without_zone, grow=grow
    )
    reply = allocator.call(allocator.stub.Plan, request, _DRY_RUN_SECONDS)
    allocator.show(reply, preview_views.plan)


def _preview(
    allocator: Allocator, request: pb.SetWeightOverrideRequest, timeout: float
) -> pb.PreviewWeightOverrideResponse:
    asked = pb.PreviewWeightOverrideRequest(override=request.override, clear=request.clear)
    return allocator.call(allocator.stub.PreviewWeightOverride, asked, timeout)


def _preview_if_possible(
    allocator: Allocator, request: pb.SetWeightOverrideRequest
) -> pb.PreviewWeightOverrideResponse | None:
    """An override may be urgent, so it is made even if the allocator cannot preview it."""
    try:
        return _preview(allocator, request, _PREVIEW_SECONDS)
    except grpc.RpcError as error:
        if error.code() not in _PREVIEW_FAULTS:
            raise
        report("warning", f"could not tell what will move: {_PREVIEW_FAULTS[error.code()]}")
        return None


def _replaced_by(allocator: Allocator, override: pb.WeightOverride) -> pb.WeightOverride | None:
    """The override now in force for the same patterns, if it differs and can be read."""
    try:
        listed = allocator.call(allocator.stub.ListWeightOverrides, pb.ListWeightOverridesRequest())
    except grpc.RpcError:
        return None  # the change itself will say what is wrong
    same = (o for o in (*listed.set_by_rpc, *listed.from_config) if o.match == override.match)
    old = next(same, None)
    return None if old == override else old


def _require_health(allocator: Allocator) -> None:
    """Without it the list would be empty, which reads as good news."""
    fleet = allocator.call(allocator.stub.ListCollectors, pb.ListCollectorsRequest())
    if not fleet.HasField("health"):
        why = views.TOO_OLD if views.predates_health(fleet) else findings.HEALTH_UNKNOWN
        raise CallError(f"it is not known which targets are in that state. {why}")


def _pages(fetch: Callable[[Any], Page], request: Any, limit: int) -> Page:
    """Fetches pages and merges them into one reply, up to `limit` targets. 0 means all."""
    request.page_size = min(limit or _PAGE_SIZE, _PAGE_SIZE)
    reply = fetch(request)
    while reply.next_page_token and not 0 < limit <= len(reply.targets):
        request.page_token = reply.next_page_token
        if limit:
            request.page_size = min(limit - len(reply.targets), _PAGE_SIZE)
        reply.ClearField("next_page_token")
        reply.MergeFrom(fetch(request))
    return reply


def _patterns(arguments: list[str]) -> dict[str, str]:
    for argument in arguments:
        if "=" not in argument or "://" in argument.partition("=")[0]:
            raise typer.BadParameter(f"{argument!r} is not LABEL=REGEX. {_pattern_hint(argument)}")
    return dict(argument.split("=", 1) for argument in arguments)


def _pattern_hint(argument: str) -> str:
    """For an address, a URL or a name that was given with no label."""
    address = re.sub(r"^\w+://([^/]*@)?|[/?].*", "", argument)
    pattern = address.replace("[", r"\[").replace("]", r"\]")  # of an IPv6 address
    hint = f"For one target, give {shlex.quote(f'instance={pattern}')}"
    return f"{hint}." if ":" in argument else f"{hint}; for a job, {shlex.quote(f'job={pattern}')}."
