import math

import pytest

from allocator.placement import what_if
from allocator.placement.plans import Plan, UnknownName, Unplannable
from lab import fleet
from lab.simulated_fleet import SimulatedFleet, Steelyard
from lab.simulation import Simulation

PODS = fleet.fleet(300, 1)
SIZES = {pod.address: pod.samples for pod in PODS}


def listed(count):
    return [{"name": f"collector-{n}", "zone": f"zone-{'abc'[n % 3]}"} for n in range(count)]


def running(strategy="least-weighted", **settings):
    simulation = Simulation(listed(6), top_level={"allocation_strategy": strategy}, **settings)
    simulation.discover(
        {"__address__": pod.address, "zone": f"zone-{'abc'[n % 3]}"} for n, pod in enumerate(PODS)
    )
    simulation.measure(SIZES)
    simulation.run(3600)
    return simulation


def planned(simulation, plan):
    return what_if.plan(simulation.leader.core.snapshot(simulation.now), plan)


def owners_in(forecast):
    assignments = forecast.allocation.table.assignments.values()
    return {a.target.labels["instance"]: a.owner and a.owner.name for a in assignments}


ZONES = {"zones": {"enabled": True, "target_label": "zone"}}
MAX_LOAD = {"max_load": sum(SIZES.values()) // 5}


@pytest.mark.parametrize(
    ("plan", "collectors"),
    [
        (Plan(collectors=11), listed(11)),
        (Plan(collectors=4), listed(4)),
        (Plan(without=["collector-0"]), listed(6)[1:]),
        (Plan(without_zones=["zone-b"]), [c for c in listed(6) if c["zone"] != "zone-b"]),
        (Plan(growth=1.3), listed(6)),
        (Plan(collectors=7, without=["collector-0"], growth=2), listed(7)[1:]),
    ],
)
@pytest.mark.parametrize(
    "settings",
    [{}, ZONES, MAX_LOAD, ZONES | {"strategy": "consistent-hashing"}],
    ids=["plain", "zones", "max_load", "hashing"],
)
def test_doing_the_thing_gives_what_the_plan_said(plan, collectors, settings):
    simulation = running(**settings)
    before = simulation.owners()
    forecast = planned(simulation, plan)
    assert simulation.owners() == before

    simulation.configure(collectors=collectors)
    simulation.measure({name: math.ceil(size * plan.growth) for name, size in SIZES.items()})
    simulation.run(3600)
    after = simulation.owners()
    assert forecast.is_settled
    assert {a.target.labels["instance"] for a, _ in forecast.moves} == {
        name for name, owner in owners_in(forecast).items() if owner != before[name]
    }
    if plan.growth == 1 or (plan.collectors is None and not plan.without):
        assert owners_in(forecast) == after
    loads = {name: c.load for name, c in forecast.allocation.table.collectors.items()}
    assert sorted(loads.values()) == pytest.approx(sorted(simulation.loads().values()), rel=0.1)


@pytest.mark.parametrize(
    ("plan", "error"),
    [
        (Plan(without=["colector-1"]), "without: no collector .* did you mean 'collector-1'"),
        (Plan(without_zones=["zonea"]), "without_zone: no zone .* did you mean 'zone-a'"),
        (Plan(collectors=3, pool="defualt"), "pool: no pool .* did you mean 'default'"),
    ],
)
def test_an_unknown_name_is_refused_with_the_nearest(plan, error):
    with pytest.raises(UnknownName, match=error):
        planned(running(), plan)


def test_nothing_can_grow_until_something_is_measured():
    simulation = Simulation(2)
    simulation.discover(["t0"])
    with pytest.raises(Unplannable, match="no target has been measured"):
        planned(simulation, Plan(growth=2))


def loads_in(forecast):
    return {name: c.load for name, c in forecast.allocation.table.collectors.items() if c.load}


def test_a_terminating_pod_is_not_counted_on():
    pods = SimulatedFleet(Steelyard(), {f"t{n}": 1000 for n in range(60)}).start(4)
    pods.delete("c3", is_replaced=False)
    forecast = planned(pods.allocator.simulation, Plan(without=["c0"]))
    assert loads_in(forecast) == {"c1": 30_000, "c2": 30_000}


def test_it_waits_for_a_probation_to_end():
    pods = SimulatedFleet(Steelyard(), {f"t{n}": 1000 for n in range(60)}).start(3)
    pods.stop("c1", 120)
    pods.run(180)
    assert set(loads_in(planned(pods.allocator.simulation, Plan())).values()) == {20_000}
