"""`--once`: shows what a configuration would decide, and serves nothing."""

import asyncio

from rich.console import Group

from metricsd.api import grpc_api, status
from metricsd.config.loading import Config
from metricsd.engine import Engine
from metricsd.pipelines.state import PipelineState
from steelyard import terminal
from steelyard.attributes import Attributes
from steelyard.cli import metricsd_views as views
from steelyard.decisions import Decisions
from steelyard.v1 import metricsd_pb2 as pb

_DEFAULTS = {"operation": "create"}
"""Unless --attr says otherwise, the request that is ranked is for a new instance or pod."""


async def report(config: Config, attributes: Attributes) -> bool:
    """Prints the status and each pipeline's ranking. Returns whether every query worked."""
    engine = Engine(config)
    async with asyncio.TaskGroup() as group:
        running = group.create_task(engine.run(), name="engine")
        await engine.ready.wait()
        running.cancel()

    console = terminal.console()
    daemon_status = status.describe(engine)
    console.print(views.status(daemon_status))
    for state in engine.pipeline_states.values():
        ranks = bool(state.decisions.weighers or state.decisions.request_steps)
        heading = "Ranking by" if ranks else "Filtering by"
        console.print(f"\n{heading} {terminal.printable(state.name)}", style="bold")
        console.print(
            _ranking(state, {**_DEFAULTS, **attributes}) if ranks else _verdicts(state.decisions)
        )
    return not any(datasource.error for datasource in daemon_status.datasources)


def _verdicts(decisions: Decisions) -> Group:
    """For a pipeline with no weighers, whose queries may return only the excluded subjects."""
    stale = [step for step in decisions.filters if step.stale]
    fresh = [step for step in decisions.filters if not step.stale]
    notes = [
        f"{terminal.printable(step.id)} is stale, so its onStale decides: it "
        f"{'excludes' if step.excludes_unknown else 'keeps'} every subject."
        for step in stale
    ]
    if fresh and not any(step.excludes_unknown for step in stale):
        others = "is excluded" if any(step.excludes_unknown for step in fresh) else "passes"
        queries = "other queries" if stale else "queries"
        notes.append(f"A subject for which the {queries} return nothing {others}.")
    return Group(views.subjects(decisions, decisions.scores), "", *notes)


def _ranking(state: PipelineState, attributes: Attributes) -> object:
    decisions = state.decisions.for_request(attributes)
    if len(decisions.key_labels) > 1 or len(decisions.scores) > views.MOST_ROWS:
        skipped = [
            views.not_applied(each.step, each.reason) for each in decisions.skipped_steps or ()
        ]
        return Group(views.subjects(decisions, decisions.scores), *skipped)
    hosts = sorted(name for (name,) in decisions.scores)
    request = pb.RankRequest(hosts=hosts, attributes=attributes, explain=True)
    return views.ranking(grpc_api.rank(state, request))
