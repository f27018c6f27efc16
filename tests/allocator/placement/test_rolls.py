"""Collectors are rolled, scaled and started with no human."""

import dataclasses

import pytest

from allocator.config.settings import ListedCollector
from allocator.placement import events
from allocator.placement.model import CollectorPod, LossCause
from lab.simulated_fleet import SimulatedFleet, Steelyard
from lab.simulation import Simulation

DEFAULTS = {"metricsd": {}}  # nothing is measured, so there is no rebalancing
HASHING = DEFAULTS | {"top": {"allocation_strategy": "consistent-hashing"}}


def fleet_of(collectors, sizes, has_pre_stop=True, **settings):
    fleet = SimulatedFleet(Steelyard(**settings), sizes, has_pre_stop=has_pre_stop)
    return fleet.start(collectors), fleet.allocator.simulation


def small(count):
    return {f"t{n}": 1000 for n in range(count)}


@pytest.mark.parametrize(
    "settings", [DEFAULTS, {}, HASHING], ids=["default", "measured", "hashing"]
)
@pytest.mark.parametrize("collectors", [2, 3, 5])
def test_a_roll_misses_no_scrape_and_leaves_every_target_where_it_was(settings, collectors):
    fleet, simulation = fleet_of(collectors, small(30), **settings)
    owners = simulation.owners()
    fleet.roll()
    fleet.run(120)
    assert not fleet.missed
    assert simulation.owners() == owners
    assert not list(simulation.table.history.newest_losses())


def test_a_scale_in_misses_no_scrape():
    fleet, simulation = fleet_of(4, small(30), **DEFAULTS)
    fleet.delete("c3", is_replaced=False)
    fleet.run(150)
    assert (fleet.counts(), fleet.missed) == ([10, 10, 10], {})
    assert "c3" not in simulation.table.collectors
    fleet.roll()
    fleet.run(120)
    assert (fleet.counts(), fleet.missed) == ([10, 10, 10], {})


@pytest.mark.parametrize(
    "settings", [DEFAULTS, {}, HASHING], ids=["default", "measured", "hashing"]
)
def test_without_a_hook_the_new_pods_first_poll_gets_its_list(settings):
    fleet, simulation = fleet_of(3, small(30), has_pre_stop=False, **settings)
    moves, lists = simulation.moves(), {n: c.targets for n, c in fleet.collectors.items()}
    fleet.roll()
    assert {name: collector.targets for name, collector in fleet.collectors.items()} == lists
    assert simulation.moves() == moves


def test_a_pod_that_does_not_come_back_is_lost_and_gets_its_targets_if_it_does_later():
    fleet, simulation = fleet_of(3, small(30), has_pre_stop=False, **DEFAULTS)
    owners = simulation.owners()
    fleet.delete("c2", is_replaced=False)
    fleet.run(15)
    assert simulation.owners() == owners
    fleet.run(15)
    assert simulation.loads() == {"c0": 15, "c1": 15}
    (loss,) = simulation.table.history.newest_losses()
    assert (loss.collector, loss.cause) == ("c2", LossCause.REMOVED)
    fleet.run(3600)
    fleet.add("c2")
    assert simulation.owners() == owners


def test_a_deployments_pod_with_no_hook_loses_its_targets_at_once():
    fleet, simulation = fleet_of(3, small(30), has_pre_stop=False, **DEFAULTS)
    process = fleet.collectors["c2"]
    process.pod = dataclasses.replace(process.pod, keeps_name=False)
    fleet.delete("c2", is_replaced=False)
    assert simulation.loads() == {"c0": 15, "c1": 15}


def test_a_lost_collector_gets_its_targets_back_with_rebalancing_off():
    fleet, simulation = fleet_of(3, small(30), **DEFAULTS)
    owners = simulation.owners()
    fleet.stop("c0", 600)
    fleet.run(600 + 270)
    assert simulation.loads()["c0"] == 0
    fleet.missed.clear()
    fleet.run(180)
    assert (simulation.owners(), fleet.missed) == (owners, {})


@pytest.mark.parametrize("has_pre_stop", [True, False])
@pytest.mark.parametrize("collectors", [3, 4])
@pytest.mark.parametrize(
    "settings",
    [{}, DEFAULTS | {"weight_overrides": [{"match": {"instance": "ksm"}, "weight": 60}]}],
    ids=["measured", "by override"],
)
def test_no_roll_puts_other_targets_beside_a_giant(has_pre_stop, collectors, settings):
    fleet, simulation = fleet_of(collectors, small(85) | {"ksm": 60_000}, has_pre_stop, **settings)
    loads, tick = sorted(simulation.loads().values()), fleet.tick

    def tick_and_check():
        tick()
        assert all(fleet.collectors[name].targets == {"ksm"} for name in fleet.scrapers("ksm"))

    fleet.tick = tick_and_check
    for _ in range(2):
        fleet.roll()
    fleet.run(900)
    assert sorted(simulation.loads().values()) == pytest.approx(loads, rel=0.1)
    assert not has_pre_stop or fleet.missed.keys() <= {"ksm"}


def pods(*limits):
    found = {f"c{n}": CollectorPod(str(n), memory_limit=limit) for n, limit in enumerate(limits)}
    return events.CollectorsChanged([ListedCollector(name=name) for name in found], (), found)


def in_kubernetes(**settings):
    return Simulation(0, top_level={"collector_namespace": "lab"}, **DEFAULTS | settings)


def test_collectors_that_appear_one_by_one_share_the_targets():
    simulation = in_kubernetes()
    simulation.discover([f"t{n}" for n in range(86)])
    for count in range(1, 5):
        simulation.emit(pods(*[0] * count))
        simulation.wait(0.05)
    assert sorted(simulation.loads().values()) == [21, 21, 22, 22]
    assert not (simulation.moves())
    assert not (simulation.table.handoffs)
    assert not (simulation.table.history.entries)


def test_what_has_been_fetched_does_not_move_for_free():
    simulation = in_kubernetes()
    simulation.emit(pods(0))
    simulation.discover([f"t{n}" for n in range(10)])
    simulation.run(30)
    simulation.wait(1)
    simulation.discover([f"t{n}" for n in range(14)])
    simulation.emit(pods(0, 0))
    assert simulation.served("c1") == {"t10", "t11", "t12", "t13"}


def test_capacity_can_come_from_memory_limits():
    simulation = in_kubernetes(capacity_from="memory_limit")
    simulation.emit(pods(2**29, 2**30, 0))
    simulation.discover([f"t{n}" for n in range(50)])
    assert simulation.loads() == {"c0": 10, "c1": 20, "c2": 20}
    simulation.configure(capacity_from="list")
    assert {collector.capacity for collector in simulation.table.collectors.values()} == {1}
