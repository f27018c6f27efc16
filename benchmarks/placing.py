"""The first placement of a whole fleet, beside the textbook loop that it is built on."""

import gc
import heapq
import time
from statistics import median

from allocator.config.settings import ListedCollector
from allocator.placement import events
from allocator.placement.allocation import Allocation
from allocator.placement.placer import Placer
from allocator.placement.table import AssignmentTable
from allocator.targets.target import Target
from benchmarks import large_fleet
from benchmarks.large_fleet import COLLECTORS, JOB, SEED, TARGETS
from lab import fleet
from lab.simulation import Simulation

GOAL = 3
RUNS = 9


def bare_loop(weights: dict[str, int]) -> tuple[float, list[int]]:
    """Returns the CPU time and the loads."""
    gc.collect()
    began = time.process_time()
    heap = sorted((0, name) for name in large_fleet.names())
    owners = {}
    for address in sorted(weights, key=weights.get, reverse=True):
        load, name = heap[0]
        owners[address] = name
        heapq.heapreplace(heap, (load + weights[address], name))
    return time.process_time() - began, sorted(load for load, _ in heap)


def allocator(simulation: Simulation, targets: list[Target]) -> tuple[float, list[int]]:
    """The targets are weighed and waiting when the collectors appear."""
    now, measured = simulation.now, simulation.allocation
    table = AssignmentTable()
    placer = Placer(Allocation(simulation.config, table), now)
    placer.apply(events.LoadsReported(measured.load_key_labels, measured.loads), now)
    placer.apply(events.TargetsListed(JOB, targets), now)
    placer.reconcile(now)
    table.close_revision()
    collectors = [ListedCollector(name=name) for name in large_fleet.names()]

    gc.collect()
    began = time.process_time()
    placer.apply(events.CollectorsChanged(collectors), now)
    placer.reconcile(now)
    seconds = time.process_time() - began
    return seconds, sorted(c.load for c in table.collectors.values())


def main() -> bool:
    print(f"\nPlacing {TARGETS:,} targets on {COLLECTORS} collectors; the median of {RUNS} runs")
    pods = fleet.fleet(TARGETS, SEED)
    simulation = Simulation(0, jobs=[large_fleet.job()])
    simulation.discover(({"__address__": p.address, **fleet.labels(p, False)} for p in pods), JOB)
    weights = {pod.address: pod.samples for pod in pods}
    simulation.measure(weights)
    targets = [assignment.target for assignment in simulation.table.assignments.values()]

    bare_times, our_times = [], []
    for _ in range(RUNS):
        bare_seconds, bare_loads = bare_loop(weights)
        our_seconds, our_loads = allocator(simulation, targets)
        if our_loads != bare_loads:
            raise RuntimeError("the allocator and the bare loop ended with different loads")
        bare_times.append(bare_seconds)
        our_times.append(our_seconds)
    bare, ours = median(bare_times), median(our_times)
    print(f"CPU seconds: {ours:.3f} for the allocator, {bare:.3f} for a bare heap loop.")
    print(f"The ratio is {ours / bare:.2f}, and the goal is {GOAL} at most.")
    return ours <= GOAL * bare
