"""What `steelyard plan` costs on a large fleet, beside that fleet's first placement."""

import gc
import time
from collections.abc import Callable
from statistics import median

from allocator.placement import events, what_if
from allocator.placement.plans import Plan
from allocator.state.core import Core
from benchmarks import large_fleet
from benchmarks.large_fleet import COLLECTORS, JOB, SEED, TARGETS
from lab import fleet
from lab.simulation import Simulation
from steelyard import terminal

GOAL = 1
RUNS = 3


def cpu_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS):
        gc.collect()
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return median(times)


def main() -> bool:
    pods, names = fleet.fleet(TARGETS, SEED), large_fleet.names()
    simulation = Simulation(names, jobs=[large_fleet.job()])
    simulation.measure({pod.address: pod.samples for pod in pods})
    simulation.discover(({"__address__": p.address, **fleet.labels(p, False)} for p in pods), JOB)
    simulation.run(180)
    allocation, now = simulation.allocation, simulation.now
    targets = [assignment.target for assignment in allocation.table.assignments.values()]

    def first_placement() -> None:
        """From relabeled targets to the lists, with no store."""
        core = Core(simulation.config, None, now)
        core.apply(events.LoadsReported(allocation.load_key_labels, allocation.loads), now)
        core.apply(events.TargetsListed(JOB, targets), now)
        core.commit(now)

    def copy() -> what_if.Snapshot:
        return simulation.leader.core.snapshot(now)

    plans = {
        f"--collectors {COLLECTORS * 11 // 10}": Plan(collectors=COLLECTORS * 11 // 10),
        "--without": Plan(without=names[:1]),
        "--grow 1.3": Plan(growth=1.3),
    }
    first = cpu_seconds(first_placement)
    costs = {name: cpu_seconds(lambda p=p: what_if.plan(copy(), p)) for name, p in plans.items()}
    table = terminal.table("", "CPU s", "Ratio", numeric=("CPU s", "Ratio"))
    rows = {
        "A first placement": first,
        **costs,
        "The copy, which pauses placing": cpu_seconds(copy),
    }
    for name, seconds in rows.items():
        table.add_row(name, f"{seconds:.2f}", f"{seconds / first:.2f}")
    title = (
        f"Plans for {TARGETS:,} targets on {COLLECTORS} collectors; the goal is a ratio of {GOAL}"
    )
    terminal.console().print(title, table, "", sep="\n")
    return max(costs.values()) <= GOAL * first
