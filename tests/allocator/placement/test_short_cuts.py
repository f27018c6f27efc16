"""Placement's quick paths, each beside the plain one that it stands for."""

import random

import pytest

from allocator.placement.least_loaded import LeastLoaded
from allocator.placement.model import Assignment, Collector, Reason, heaviest_first
from allocator.placement.strategies.least_weighted import _in_order
from allocator.placement.table import AssignmentTable
from allocator.targets.packing import entry_of
from allocator.targets.target import Target
from lab.simulation import Simulation

NOW = 5.0


def waiting_fleet(seed):
    """Few weights and capacities, so that ties are common. Some targets are placed already."""
    chance, table = random.Random(seed), AssignmentTable()
    for n in range(chance.randint(1, 6)):
        table.collectors[f"c{n}"] = Collector(f"c{n}", capacity=chance.choice([1, 1, 1, 2]))
    for n in range(60):
        table.add(
            assignment := Assignment(
                Target(n, chance.choice("ab")), weight=chance.choice([1, 1, 2, 7])
            )
        )
        if chance.random() < 0.1:
            table.assign(assignment, chance.choice([*table.collectors.values()]), Reason.ADOPTED, 0)
    table.close_revision()
    waiting = sorted(table.unassigned, key=lambda s: (-s.weight, s.target.job, s.target.id))
    return table, waiting, LeastLoaded(table.collectors.values(), chance.choice([None, 20, 50]))


def state(table):
    return (
        {i: (s.owner and s.owner.name, s.reason, s.since) for i, s in table.assignments.items()},
        {n: (c.load, {s.target.id for s in c.assignments()}) for n, c in table.collectors.items()},
        {assignment.target.id for assignment in table.unassigned},
        table.changes,
    )


def test_waiting_targets_are_taken_heaviest_first():
    chance, entry = random.Random(1), entry_of({"__address__": "a"})
    targets = [Target(n, chance.choice("ab"), entry) for n in chance.sample(range(1000), 200)]
    found = [Assignment(target, weight=chance.choice([1, 1, 2, 7])) for target in targets]
    undiscovered = Assignment(Target(1000, "a"))
    assert _in_order([*found, undiscovered]) == sorted(found, key=heaviest_first)


def test_placing_a_batch_leaves_the_table_as_choosing_one_by_one_does():
    for seed in range(200):
        batched, waiting, chooser = waiting_fleet(seed)
        batched.assign_new(chooser.choose_each(waiting), NOW)

        chosen, waiting, chooser = waiting_fleet(seed)
        for assignment in waiting:
            if owner := chooser.choose(assignment):
                chosen.assign(assignment, owner, Reason.LEAST_LOADED, NOW)
        assert state(batched) == state(chosen), f"seed {seed}"


@pytest.mark.parametrize("seed", range(5))
def test_weighing_what_changed_gives_what_weighing_everything_does(seed):
    chance, simulation = random.Random(seed), Simulation(3)
    names, loads = [f"t{n}" for n in range(12)], {}

    def pod(name):
        return {"__address__": name, "__meta_kubernetes_pod_controller_name": chance.choice("xy")}

    def weights():
        return {
            i: (assignment.weight, assignment.source)
            for i, assignment in simulation.table.assignments.items()
        }

    for _ in range(10):
        for _ in range(4):
            simulation.discover(map(pod, chance.sample(names, 9)), commit=chance.random() < 0.5)
            loads |= {name: chance.choice([0, 10, 200, 3000]) for name in chance.sample(names, 3)}
            loads.pop(chance.choice(names), None)
            simulation.measure(loads)
        by_changes = weights()
        simulation.configure()  # a reload weighs every target afresh
        assert weights() == by_changes


@pytest.mark.parametrize("seed", range(20))
def test_skipping_a_round_of_an_even_fleet_changes_nothing(seed, monkeypatch):
    def owners():
        rng, simulation = random.Random(seed), Simulation(2 + seed % 5)
        sizes = {f"t{n}": rng.lognormvariate(7, 1.5) for n in range(100)}
        simulation.discover(list(sizes))
        for _ in range(30):
            sizes = {name: size * rng.uniform(0.85, 1.15) for name, size in sizes.items()}
            simulation.measure(sizes)
            simulation.run(120)
            yield simulation.owners()

    expected = list(owners())
    monkeypatch.setattr("allocator.placement.strategies.least_weighted._is_even", lambda *_: False)
    assert list(owners()) == expected
