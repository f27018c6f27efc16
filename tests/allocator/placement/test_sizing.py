import random

import pytest

from allocator.config.settings import Sizing
from allocator.placement import events, sizing
from lab.simulation import Simulation

TARGET = 100_000


def measured(sizes, collectors=3, sizing=None, labels=None, **settings):
    simulation = Simulation(
        collectors, sizing={"target_load": TARGET, **(sizing or {})}, **settings
    )
    simulation.discover({"__address__": name, **(labels or {}).get(name, {})} for name in sizes)
    simulation.measure(sizes)
    return simulation


def equal(count, size, prefix="t"):
    return {f"{prefix}{n}": size for n in range(count)}


def least(simulation):
    return {pool: need.least for pool, need in sizing.needs(simulation.allocation).by_pool.items()}


@pytest.mark.parametrize(
    ("sizes", "spare", "expected"),
    [
        (equal(300, 1000), 0, 3),
        (equal(301, 1000), 0, 4),
        (equal(301, 1000), 2, 6),
        (equal(5, 60_000), 1, 6),  # their sum would fit on three
        (equal(100, 1000) | {"ksm": 10**9}, 1, 3),
        ({}, 1, 0),
    ],
)
def test_the_least_number_that_keeps_each_under_the_target(sizes, spare, expected):
    assert least(measured(sizes, sizing={"spare": spare})) == {"default": expected}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("zones", [False, True])
def test_at_that_number_any_one_can_be_lost(seed, zones):
    rng = random.Random(seed)
    sizes = {f"t{n}": min(round(rng.lognormvariate(7.5, 1.3)), 90_000) for n in range(150)}
    labels = {name: {"zone": rng.choice("aabc")} for name in sizes}

    def fleet_of(count):
        listed = [{"name": f"c{n}", "zone": "abc"[n % 3]} for n in range(count)]
        settings = {"zones": {"enabled": zones, "target_label": "zone"}}
        return measured(sizes, listed, labels=labels, **settings)

    count = least(fleet_of(3))["default"]
    for lost in range(count):
        simulation = fleet_of(count)
        simulation.run(900)
        simulation.silent = {f"c{lost}"}
        simulation.run(1200)
        assert not simulation.table.unassigned
        assert max(simulation.loads().values()) <= TARGET * 1.1  # the tolerance of rebalancing
    assert zones or (count - 2) * TARGET < sum(sizes.values())


def test_each_pool_has_its_own_spare_and_a_dedicated_target_its_own_collector():
    pool = {"name": "snmp", "targets": {"instance": "s.*"}, "collectors": {"network": "oob"}}
    overrides = [{"match": {"instance": "t0"}, "dedicated": True}]
    sizes = equal(150, 1000) | equal(10, 10, "s")
    simulation = measured(sizes, pools=[pool], weight_overrides=overrides)
    assert least(simulation) == {"default": 4, "snmp": 2}


class Autoscaler:
    def __init__(self, simulation):
        self.simulation, self._sizer = simulation, sizing.Sizer()

    def follow(self, minutes, size=None):
        """The desired count in each minute."""
        simulation, counts = self.simulation, []
        for minute in range(minutes):
            if size:
                simulation.measure(dict.fromkeys(simulation.owners(), size(minute)))
            simulation.run(60)
            found, settings = (
                sizing.needs(simulation.allocation),
                simulation.config.steelyard.sizing,
            )
            counts.append(self._sizer.advise(found, settings, simulation.now).desired)
        return counts


def test_a_new_fleet_keeps_the_pods_that_appear_before_sizes_are_known():
    sizer, settings = sizing.Sizer(), Sizing(target_load=1000)

    def desired(present, doubt):
        found = sizing.Needs({"default": sizing.Need(2, 2, present)}, doubt)
        return sizer.advise(found, settings, 0).desired

    assert [desired(present, "no sizes") for present in (1, 3, 4)] == [2, 3, 4]
    assert desired(4, "") == 4
    assert desired(5, "no sizes") == 4  # a rollout's surge


def test_it_rises_at_once_and_falls_slowly():
    autoscaler = Autoscaler(measured(equal(100, 1500)))
    assert autoscaler.follow(20) == [3] * 20
    assert autoscaler.follow(3, lambda _: 4500) == [6] * 3
    assert autoscaler.follow(16, lambda _: 1500) == [6] * 10 + [5, 5, 4, 4, 3, 3]


def test_a_load_that_wavers_around_a_step_changes_it_once():
    autoscaler = Autoscaler(measured(equal(100, 1950)))
    counts = autoscaler.follow(300, lambda minute: 1950 + 100 * (minute // 30 % 2))
    assert counts == [3] * 30 + [4] * 270


def test_it_starts_at_the_collectors_that_there_are():
    assert Autoscaler(measured(equal(10, 1000), collectors=8)).follow(11) == [8] * 10 + [7]


@pytest.mark.parametrize("cause", ["sizes", "discovery"])
def test_it_does_not_fall_while_something_is_unknown(cause):
    simulation = measured(equal(10, 1000), collectors=8, jobs=["app", "other"])
    if cause == "sizes":
        simulation.discover([], "other")
        simulation.emit(events.LoadsInterrupted())
    assert set(Autoscaler(simulation).follow(60)) == {8}
    doubt = sizing.needs(simulation.allocation).doubt
    assert ("fresh size" if cause == "sizes" else "discovery") in doubt


def test_it_stays_between_min_and_max():
    autoscaler = Autoscaler(measured(equal(100, 10), sizing={"min": 3, "max": 5}))
    assert set(autoscaler.follow(30)) == {3}
    assert autoscaler.follow(1, lambda _: 50_000) == [5]


@pytest.mark.parametrize(("down", "falls"), [(3, True), (20, False)])
def test_a_few_targets_that_are_down_do_not_hold_it_up_but_an_outage_does(down, falls):
    simulation = measured(equal(20, 0), collectors=2, reports={"enabled": True})
    simulation.scrape(300, lambda _, instance: None if int(instance[1:]) < down else 1000)
    assert (sizing.needs(simulation.allocation).doubt == "") == falls
