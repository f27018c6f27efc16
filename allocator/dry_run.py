"""`--once`: discover, place and print, without serving or storing anything."""

import asyncio
from pathlib import Path

from allocator.config.settings import ConfigFile
from allocator.engine import Engine
from allocator.placement.allocation import Allocation
from allocator.placement.summary import loads_by_count, summarize
from steelyard import terminal


async def report(config: ConfigFile, folder: Path) -> bool:
    """Returns whether every source answered."""
    engine = Engine(config, folder, None, warm_up_seconds=None)
    async with asyncio.TaskGroup() as group:
        running = group.create_task(engine.run())
        await engine.ready.wait()
        await engine.writer.read(lambda allocation, _: _print(allocation, engine))
        problems = engine.problems()
        running.cancel()
    for problem in problems:
        terminal.console().print(f"problem: {terminal.printable(problem)}", style="red")
    return not problems


def _print(allocation: Allocation, engine: Engine) -> None:
    console, summary = terminal.console(), summarize(allocation)
    columns = "Discovered", "Dropped", "Duplicates", "Kept"
    jobs = terminal.table("Job", *columns, numeric=columns)
    for name, job in engine.jobs.items():
        found, kept, distinct = job.catalog.discovered, job.catalog.kept, len(job.catalog.targets())
        counts = found, found - kept, kept - distinct, distinct
        jobs.add_row(terminal.printable(name), *(f"{count:,}" for count in counts))

    counted = loads_by_count(allocation.ledger)
    full = max([*counted.values(), *(c.load for c in summary.collectors.values())], default=0)
    figures = "Targets", "Load", "By count"
    loads = terminal.table("Collector", "Targets", "Load", "", "By count", "", numeric=figures)
    for name, collector in summary.collectors.items():
        loads.add_row(
            terminal.printable(name),
            f"{collector.targets:,}",
            f"{collector.load:,}",
            terminal.bar(collector.load, full, 16),
            f"{counted[name]:,}",
            terminal.bar(counted[name], full, 16),
        )

    sources = ", ".join(f"{n:,} {source}" for source, n in summary.targets.items() if n)
    console.print(jobs, "", loads, "")
    console.print(
        f"Strategy: {allocation.config.allocation_strategy}. Weights: {sources or 'none'}."
    )
    for count, what in (
        (summary.unassigned, "Unassigned targets"),
        (summary.oversize, "Targets above max_load"),
        (summary.invalid_annotations, "Weight annotations that are not from 1 to 100"),
    ):
        if count:
            console.print(f"{what}: {count:,}", style="yellow")
