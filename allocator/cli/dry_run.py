"""`--once`: discover, place and print, without serving or storing anything."""

import asyncio
from collections import Counter

from allocator.config.loading import ConfigSource
from allocator.config.top_level import ConfigFile
from allocator.engine import Engine
from allocator.inputs.adoption import Adoption
from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment, Reason
from allocator.placement.summary import loads_by_count, summarize
from allocator.state.core import Core
from allocator.targets import shown
from steelyard import terminal
from steelyard.daemon import clock
from steelyard.daemon.label_secrets import masked_text
from steelyard.phrases import BY_COUNT, some

_ROWS = 50
_ROUNDS = 100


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


def _warnings(allocation: Allocation, engine: Engine) -> dict[str, list[str]]:
    def named(assignment: Assignment) -> str:
        return f"{shown.instance(assignment.target)} in job {assignment.target.job}"

    table = allocation.table
    return {
        "jobs that found nothing": [
            n for n, j in engine.jobs.items() if not j.target_set.discovered
        ],
        "jobs that drop every target (see steelyard targets --only dropped)": [
            n for n, j in engine.jobs.items() if j.target_set.discovered and not j.target_set.kept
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
    seen, rows = set(), []
    for job, served_as, collector, target_id in adoption.entries():
        assignment = assignments.get(target_id) if target_id else None
        seen.add(target_id)
        address = masked_text(served_as, shown.secrets(assignment.target) if assignment else ())
        if not (assignment and assignment.discovered):
            rows.append((job, address, collector, "", "not a target here"))
        elif assignment.reason is not Reason.ADOPTED:
            owner = assignment.owner.name if assignment.owner else ""
            rows.append((job, address, collector, owner, assignment.reason.replace("_", " ")))

    unmoved = sum(a.reason is Reason.ADOPTED and a.discovered for a in assignments.values())
    new = len(assignments.keys() - seen)
    console.print(f"\nOn adoption: {unmoved:,} stay, {len(rows):,} move or stop, {new:,} are new.")
    if rows:
        table = terminal.table("Job", "Address", "From", "To", "Why")
        for row in sorted(rows)[:_ROWS]:
            table.add_row(*map(terminal.printable, row))
        console.print(table, *([f"and {len(rows) - _ROWS:,} more"] if rows[_ROWS:] else []))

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
