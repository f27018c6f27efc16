"""`--once`: shows what a configuration would decide, and serves nothing."""

import asyncio
import time

from rich.console import Group

from metricsd.api import grpc_api, status
from metricsd.config.linked import Config
from metricsd.engine import Engine
from metricsd.evaluation import changes
from metricsd.pipelines.state import PipelineState
from steelyard import instants, rule_findings, terminal
from steelyard.attributes import Attributes
from steelyard.cli import metricsd_problems
from steelyard.cli import metricsd_views as views
from steelyard.decisions import Decisions
from steelyard.v1 import metricsd_pb2 as pb

_DEFAULTS = {"operation": "create"}
"""Unless --attr says otherwise, the request that is ranked is for a new instance or pod."""


async def report(
    config: Config, attributes: Attributes, at: float | None, old: Config | None, *, strict: bool
) -> bool:
    """Prints the status, and each pipeline's ranking or how that differs from `old`'s.

    `at` is the Unix time to query. Returns whether every query worked, or if `strict`, whether
    there is no problem at all.
    """
    attributes = {**_DEFAULTS, **attributes}
    # One engine runs both, so that a query that they share gives both the very same result.
    engine = Engine(old or config, at=time.time() if old and at is None else at)
    async with asyncio.TaskGroup() as group:
        running = group.create_task(engine.run(), name="engine")
        await engine.wait_for_queries()
        before = {name: state.decisions for name, state in engine.pipeline_states.items()}
        old_errors = {
            name: each.error for name, each in engine.pollers.items() if old and each.error
        }
        if old:
            await engine.reconfigure(config)
            await engine.wait_for_queries()
        running.cancel()

    console = terminal.console()
    daemon_status = status.describe(engine)
    problems = [*metricsd_problems.find(daemon_status)]
    problems += [f"in the old configuration, {name}: {error}" for name, error in old_errors.items()]
    if at is not None:
        console.print(f"As of {instants.spell(at)}\n", style="bold")
    console.print(views.status(daemon_status, problems))
    if old:
        after = {name: state.decisions for name, state in engine.pipeline_states.items()}
        for name in before | after:
            console.print(f"\nChanges in {terminal.printable(name)}", style="bold")
            console.print(_changes(before.get(name), after.get(name), attributes))
    else:
        for state in engine.pipeline_states.values():
            _print_decisions(state, attributes)
    has_failed = old_errors or any(each.error for each in daemon_status.datasources)
    return not (has_failed or (strict and problems))


def _print_decisions(state: PipelineState, attributes: Attributes) -> None:
    console = terminal.console()
    ranks = bool(state.decisions.weighers or state.decisions.request_steps)
    heading = "Ranking by" if ranks else "Filtering by"
    console.print(f"\n{heading} {terminal.printable(state.name)}", style="bold")
    console.print(_ranking(state, attributes) if ranks else _verdicts(state.decisions))
    for line in _shadows(state.decisions, attributes):
        console.print(terminal.printable(line))


def _changes(old: Decisions | None, new: Decisions | None, attributes: Attributes) -> object:
    if old is None or new is None:
        return "It is new." if new else "It is removed."
    if len(old.key_labels) != len(new.key_labels):
        return "Its subjects have another number of labels, so none can be compared."
    if not (old.scores or new.scores):
        return "No query returns a subject, so there is nothing to compare."
    found = changes.between(old, new, attributes)
    if not found:
        return "No verdict or rank changes."
    rows = terminal.table(*map(terminal.printable, new.key_labels), "before", "after")
    for key, before, after in found:
        rows.add_row(*map(terminal.printable, (*key, _outcome(before), _outcome(after))))
    verdicts = sum(each.before.verdict != each.after.verdict for each in found)
    counts = f"Changed verdicts: {verdicts:,}. Changed ranks alone: {len(found) - verdicts:,}."
    return Group(rows, "", counts)


def _outcome(outcome: changes.Outcome) -> str:
    if outcome.why:
        return f"{outcome.verdict} by {outcome.why}"
    return f"#{outcome.place}" if outcome.place else outcome.verdict


def _shadows(decisions: Decisions, attributes: Attributes) -> list[str]:
    if not (decisions.shadow_steps and decisions.scores):
        return []
    hosts = sorted(name for (name,) in decisions.scores)
    winner = decisions.rank(hosts, attributes=attributes).winner
    outcomes = decisions.try_shadows(winner, hosts, attributes=attributes)
    return [rule_findings.shadow_outcome(*each) for each in outcomes]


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
