"""Replicas with no election, each of which sees only some of the collectors' polls."""

import pytest

from allocator.config.settings import ListedCollector
from allocator.placement import events
from allocator.placement.placer import Refused
from lab.simulation import Simulation

NAMES = ["c0", "c1", "c2", "c3"]


def replica(count, silent):
    top_level = {"collector_namespace": "lab", "allocation_strategy": "consistent-hashing"}
    simulation = Simulation(0, top_level=top_level, metricsd={})
    simulation.silent = set(silent)
    simulation.emit(events.CollectorsChanged([ListedCollector(name=name) for name in NAMES]))
    if count:
        simulation.emit(events.ReplicasCounted(count))
    simulation.discover([f"t{n}" for n in range(60)])
    simulation.run(600)
    return simulation


def lists(simulation):
    return {name: simulation.served(name) for name in simulation.table.collectors}


@pytest.mark.parametrize("count", [2, 0], ids=["counted", "not known"])
def test_they_agree_through_every_change_of_collectors(count):
    first, second = replica(count, NAMES[:2]), replica(count, NAMES[2:])
    for names, unready in (NAMES, ()), (NAMES, {"c0"}), (NAMES, ()), ([*NAMES, "c4"], ()):
        for each in first, second:
            each.emit(events.CollectorsChanged([ListedCollector(name=n) for n in names], unready))
            each.run(120)
        assert lists(first) == lists(second)
        assert sum(map(len, lists(first).values())) == 60
        assert {name for name, listed in lists(first).items() if not listed} == set(unready)


def test_a_collector_that_polls_the_other_is_no_problem():
    assert replica(2, NAMES[:2]).allocation.health.unscraped == {}


def test_a_lone_replica_still_notices_silence_until_it_has_a_peer():
    simulation = replica(1, ["c0"])
    assert simulation.served("c0") == set()
    simulation.emit(events.ReplicasCounted(2))
    simulation.run(120)
    assert lists(simulation) == lists(replica(2, ["c1"]))


def test_a_drain_that_only_one_would_know_of_is_refused():
    with pytest.raises(Refused, match="--leader-elect"):
        replica(2, []).drain("c0")
