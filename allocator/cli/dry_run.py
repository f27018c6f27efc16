"""`--once`: discover, place and print, without serving or storing anything."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Sequence

import msgspec

from allocator.config.loading import ConfigSource
from allocator.config.top_level import ConfigFile
from allocator.engine import Engine
from allocator.inputs.adoption import Adoption
from allocator.inputs.jobs import JobDiscovery
from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment, Reason
from allocator.placement.summary import loads_by_count, summarize
from allocator.state.core import Core
from allocator.targets import shown
from allocator.targets.target import Dropped
from allocator.targets.target_set import LabelFilter
from steelyard import terminal
from steelyard.daemon import clock
from steelyard.daemon.label_secrets import masked_rule, masked_text
from steelyard.phrases import BY_COUNT, some

_ROWS = 50
_ROUNDS = 100
_DROPS_EXAMINED = 1000  # of each job, since each is relabeled again
_CAUSES_TOLD = 3


async def report(config: ConfigFile, source: ConfigSource, adoption: Adoption | None) -> bool:
    """Returns whether there was no problem, such as a failing source. Warnings do not count."""
    core = Core(config, None, clock.now())
    engine = Engine(
        core, source.folder, adoption, prometheus=source.prometheus, waits_for_inputs=True
    )
    async with asyncio.TaskGroup() as group:
        running = group.create_task(engine.run())
        await engine.ready.wait()
        problems = engine.problems()
        running.cancel()
    engine.writer.close()
    core.commit(clock.now())
    _print(core.allocation, engine)
    for warning in core.allocation.partition_problems:
        terminal.console().print(f"warning: {terminal.printable(warning)}", style="yellow")
    if adoption:
        _print_migration(adoption, core)
    for problem in problems:
        terminal.console().print(f"problem: {terminal.printable(problem)}", style="red")
    return not problems


def _print(allocation: Allocation, engine: Engine) -> None:
    console, summary = terminal.console(), summarize(allocation)
    columns = "Discovered", "Dropped", "Duplicates", "Kept"
    jobs = terminal.table("Job", *columns, numeric=columns)
    for name, job in engine.jobs.items():
        found, kept = job.target_set.discovered, job.target_set.kept
        duplicates = job.target_set.duplicates
        counts = found, found - kept, duplicates, kept - duplicates
        jobs.add_row(terminal.printable(name), *(f"{count:,}" for count in counts))

    counted = Counter(loads_by_count(allocation.table))
    full = max([*counted.values(), *(c.load for c in summary.collectors.values())], default=0)
    figures = "Targets", "Load", "By count"
    loads = terminal.table("Collector", "Targets", "Load", "", "By count", "", numeric=figures)
    for name, collector in summary.collectors.items():
        loads.add_row(
            terminal.printable(
                name if collector.state == "active" else f"{name} ({collector.state})"
            ),
            f"{collector.targets:,}",
            f"{collector.load:,}",
            terminal.bar(collector.load, full, 16),
            f"{counted[name]:,}",
            terminal.bar(counted[name], full, 16),
        )

    sources = ", ".join(f"{n:,} {source}" for source, n in summary.targets.items() if n)
    console.print(jobs, "", loads, "")
    console.print(BY_COUNT, style="dim")
    console.print(
        f"Strategy: {allocation.config.allocation_strategy}. Weights: {sources or 'none'}."
    )
    for what, names in _warnings(allocation, engine).items():
        if names:
            line = f"warning: {what}: {some(sorted(names))}"
            console.print(terminal.printable(line), style="yellow")
    for name, job in engine.jobs.items():
        if job.target_set.discovered and not job.target_set.kept:
            line = f"warning: job {name} drops every target: {_why_dropped(job)}"
            console.print(terminal.printable(line), style="yellow")


def _why_dropped(job: JobDiscovery) -> str:
    everything = LabelFilter(lambda _: True)
    outcomes = itertools.islice(job.target_set.outcomes(everything), _DROPS_EXAMINED)
    causes = Counter((each.reason, each.rule) for each in outcomes if isinstance(each, Dropped))
    told = []
    for (reason, index), count in causes.most_common(_CAUSES_TOLD):
        told.append(f"{count:,} {reason}")
        if index is not None:
            rule = masked_rule(job.job.relabel_configs[index].as_written())
            told[-1] += f" {msgspec.json.encode(rule).decode()}"
    is_sample = job.target_set.discovered > _DROPS_EXAMINED
    return (f"of the first {_DROPS_EXAMINED:,}, " if is_sample else "") + "; ".join(told)


def _warnings(allocation: Allocation, engine: Engine) -> dict[str, list[str]]:
    def named(assignment: Assignment) -> str:
        return f"{shown.instance(assignment.target)} in job {assignment.target.job}"

    table = allocation.table
    return {
        "jobs that found nothing": [
            n for n, j in engine.jobs.items() if not j.target_set.discovered
        ],
        "jobs whose collectors would get 503 until a source answers": [
            name for name in engine.jobs if name not in allocation.known_jobs
        ],
        "unassigned targets": list(map(named, table.unassigned)),
        "targets above max_load": list(map(named, filter(table.is_oversize, table.exclusive))),
        "targets that could not be sampled": [
            f"{named(assignment)} ({assignment.sampling_error})"
            for assignment in table.assignments.values()
            if assignment.sampling_error
        ],
        "weight annotations that are not from 1 to 100": [
            f"{named(assignment)} has {assignment.target.annotation!r}"
            for assignment in table.badly_annotated
        ],
    }


def _print_migration(adoption: Adoption, core: Core) -> None:
    """Compares what the two allocators serve, then lets rebalancing run on a simulated clock."""
    allocation, now = core.allocation, clock.now()
    console, assignments = terminal.console(), allocation.table.assignments
    waiting = (allocation.jobs or {}).keys() - allocation.known_jobs
    seen, rows, held = set(), [], 0
    for job, served_as, collector, target_id in adoption.entries():
        assignment = assignments.get(target_id) if target_id else None
        seen.add(target_id)
        address = masked_text(served_as, shown.secrets(assignment.target) if assignment else ())
        if job in waiting:
            held += 1  # on a 503, collectors keep the lists that they have
        elif not (assignment and assignment.discovered):
            rows.append((job, address, collector, "", "not a target here"))
        elif assignment.reason is not Reason.ADOPTED:
            owner = assignment.owner.name if assignment.owner else ""
            rows.append((job, address, collector, owner, assignment.reason.replace("_", " ")))

    unmoved = sum(a.reason is Reason.ADOPTED and a.discovered for a in assignments.values())
    new = [
        (a.target.job, shown.instance(a.target), a.owner.name if a.owner else "")
        for target_id, a in assignments.items()
        if target_id not in seen
    ]
    counts = f"{unmoved + held:,} stay, {len(rows):,} move or stop, {len(new):,} are new"
    console.print(f"\nOn adoption: {counts}.")
    _print_rows(("Job", "Address", "From", "To", "Why"), rows)
    _print_rows(("Job", "New target", "To"), new)

    owners = {assignment: assignment.owner for assignment in assignments.values()}
    for _ in range(_ROUNDS):
        now += allocation.config.steelyard.rebalance.interval + 1
        moves = allocation.table.moves.total()
        core.commit(now)
        if allocation.table.moves.total() == moves:
            break
    if moved := [a.weight for a, owner in owners.items() if a.owner is not owner]:
        share = sum(moved) / sum(assignment.weight for assignment in owners)
        console.print(f"Rebalancing would then move {len(moved):,}, with {share:.0%} of the load.")


def _print_rows(columns: Sequence[str], rows: Sequence[tuple[str, ...]]) -> None:
    """Each row starts with its job."""
    if not rows:
        return
    table, rows = terminal.table(*columns), sorted(rows)
    for row in rows[:_ROWS]:
        table.add_row(*map(terminal.printable, row))
    terminal.console().print(table)
    if rest := Counter(row[0] for row in rows[_ROWS:]):
        jobs = some([f"{count:,} in {job}" for job, count in rest.most_common()])
        terminal.console().print(terminal.printable(f"and {rest.total():,} more: {jobs}"))
