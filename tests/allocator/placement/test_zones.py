import pytest

from allocator.config.settings import ListedCollector
from allocator.placement import events
from allocator.placement.model import Reason
from lab.simulation import Simulation
from lab.zoned_fleet import ZonedFleet

STRATEGIES = ["least-weighted", "consistent-hashing"]


def zoned(per_zone, counts, strategy="least-weighted", zones=None, **settings):
    """Collectors and targets are named for their zone. Those of the zone x have none."""
    collectors = [{"name": f"{z}{n}", "zone": z} for z in "abc" for n in range(per_zone)]
    simulation = Simulation(
        collectors,
        top_level={"allocation_strategy": strategy},
        zones={"enabled": True, "target_label": "zone", **(zones or {})},
        **settings,
    )
    discover(simulation, counts)
    simulation.run(60)
    return simulation


def discover(simulation, counts):
    simulation.discover(
        {"__address__": f"{zone}-{n}", "zone": zone.replace("x", "")}
        for zone, count in counts.items()
        for n in range(count)
    )


def abroad(simulation):
    return {t for t, owner in simulation.owners().items() if t[0] not in ("x", owner[0])}


def by_zone(simulation):
    loads = simulation.loads().items()
    return [sum(load for name, load in loads if name[0] == zone) for zone in "abc"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_within_the_tolerance_every_target_stays_in_its_zone(strategy):
    simulation = zoned(2, {"a": 124, "b": 100, "c": 76}, strategy)
    simulation.run(600)
    assert (abroad(simulation), simulation.moves()) == (set(), 0)
    assert simulation.allocation.health.cross_zone_ratio == 0
    assert "zone" in simulation.groups("a0")[0]["labels"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_only_the_excess_spills_and_it_comes_back_when_it_can(strategy):
    simulation = zoned(2, {"a": 200, "b": 50, "c": 50}, strategy)
    assert by_zone(simulation) == [125, 88, 87]
    assert simulation.allocation.health.cross_zone_ratio == 75 / 300
    discover(simulation, {"a": 200, "b": 200, "c": 200})
    simulation.run(300)
    assert abroad(simulation) == set()
    assert simulation.table.moves[Reason.OWN_ZONE] == 75


def test_a_zone_that_grows_spills_by_handoff():
    simulation = zoned(2, {"a": 100, "b": 100, "c": 100})
    simulation.measure({name: 300 if name[0] == "a" else 100 for name in simulation.owners()})
    simulation.run(60)
    assert simulation.table.handoffs
    simulation.run(1800)
    share = sum(by_zone(simulation)) / 6
    assert 1.15 * share < max(simulation.loads().values()) <= 1.25 * share
    assert {name[0] for name in abroad(simulation)} == {"a"}


@pytest.mark.parametrize("settings", [{}, {"metricsd": {}}], ids=["rebalancing", "none"])
def test_targets_with_no_zone_fill_the_gaps(settings):
    simulation = zoned(2, {"a": 100, "b": 60, "c": 20, "x": 120}, **settings)
    assert (by_zone(simulation), abroad(simulation)) == ([100, 100, 100], set())


def test_targets_with_no_zone_make_way_for_a_zones_own():
    simulation = zoned(2, {"x": 150})
    discover(simulation, {"x": 150, "a": 75})
    simulation.run(600)
    assert abroad(simulation) == set()
    assert by_zone(simulation) == pytest.approx([75, 75, 75], abs=6)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("settings", [{}, {"metricsd": {}}], ids=["rebalancing", "none"])
def test_a_lost_zones_targets_go_elsewhere_at_once_and_return_with_it(strategy, settings):
    simulation = zoned(2, {"a": 60, "b": 60, "c": 60}, strategy, **settings)
    simulation.run(600)
    owners = simulation.owners()
    simulation.silent = {"a0", "a1"}
    simulation.run(120)
    assert by_zone(simulation) == [0, 90, 90]
    simulation.silent = set()
    simulation.run(600)
    assert simulation.owners() == owners


def test_the_last_collector_of_a_zone_can_be_drained():
    simulation = zoned(1, {"a": 10, "b": 10, "c": 10})
    simulation.drain("a0")
    assert (by_zone(simulation), len(simulation.table.handoffs)) == ([0, 15, 15], 10)


def test_a_giant_counts_as_one_collector_of_its_zone():
    simulation = zoned(3, {"a": 61, "b": 90, "c": 90})
    simulation.measure(dict.fromkeys(simulation.owners(), 1000) | {"a-0": 500_000})
    simulation.run(1800)
    assert abroad(simulation) == set()
    assert simulation.assignment("a-0").owner.has_one_target


def test_what_max_load_keeps_out_of_a_zone_is_scraped_from_another():
    simulation = zoned(1, {"a": 12, "b": 9, "c": 9}, max_load=10)
    assert by_zone(simulation) == [10, 10, 10]


def test_turning_zones_on_moves_by_handoff_and_turning_them_off_moves_nothing():
    simulation = zoned(2, {"a": 60, "b": 60, "c": 60}, zones={"enabled": False})
    count = len(abroad(simulation))
    simulation.configure(zones={"enabled": True, "target_label": "zone"})
    assert (abroad(simulation), len(simulation.table.handoffs)) == (set(), count)
    simulation.run(1800)
    owners = simulation.owners()
    simulation.configure(zones={})
    simulation.run(600)
    assert simulation.owners() == owners


@pytest.mark.parametrize("blow", [Simulation.restart, Simulation.fail_over])
def test_a_restart_or_a_failover_moves_nothing(blow, tmp_path):
    simulation = zoned(2, {"a": 200, "b": 50, "c": 50, "x": 30}, state_dir=tmp_path)
    simulation.run(600)
    owners = simulation.owners()
    blow(simulation)
    simulation.run(600)
    assert simulation.owners() == owners
    simulation.close()


def test_in_kubernetes_both_zones_come_from_the_nodes():
    simulation = Simulation(0, top_level={"collector_namespace": "lab"}, zones={"enabled": True})
    simulation.emit(events.NodesChanged({"n1": "a", "n2": "b", "n3": "a", "n4": "b"}))
    members = [ListedCollector(name="a0", node="n1"), ListedCollector(name="b0", node="n2")]
    simulation.emit(events.CollectorsChanged(members))
    node = "__meta_kubernetes_pod_node_name"
    simulation.discover(
        {"__address__": f"{zone}-{n}", node: name}
        for zone, name in (("a", "n3"), ("b", "n4"))
        for n in range(10)
    )
    assert abroad(simulation) == set()
    simulation.emit(events.NodesChanged({"n1": "a", "n2": "b", "n3": "b", "n4": "a"}))
    simulation.run(60)
    assert len(abroad(simulation)) == 20


@pytest.mark.parametrize("shares", [(1, 1, 1), (3, 1, 1)])
def test_noise_moves_nothing(shares):
    fleet = ZonedFleet.measured(600, 9, seed=1, enabled=True, shares=shares)
    fleet.shake(10, seed=1)
    assert fleet.shake(20, seed=2) == 0


def test_it_is_a_problem_that_no_target_has_a_zone():
    simulation = Simulation([{"name": "a0", "zone": "a"}], zones={"enabled": True})
    assert not simulation.allocation.partition_problems
    discover(simulation, {"a": 3})
    (problem,) = simulation.allocation.partition_problems
    assert problem.startswith("steelyard.zones: no target has a zone;")
    simulation.emit(events.NodesChanged({"n1": "a"}))
    simulation.discover([{"__address__": "t", "__meta_kubernetes_pod_node_name": "n1"}])
    assert not simulation.allocation.partition_problems


def test_a_misspelt_label_or_zone_is_named_with_the_nearest():
    simulation = zoned(1, {"a": 3}, zones={"target_label": "zoen"})
    assert simulation.allocation.partition_problems == [
        "steelyard.zones.target_label: no target has the label 'zoen'; did you mean 'zone'?"
    ]
    listed = [{"name": "c0", "zone": "eu-west-1a"}]
    simulation.configure(collectors=listed, zones={"enabled": True, "target_label": "zone"})
    simulation.discover([{"__address__": "t", "zone": "eu-west1a"}])
    simulation.run(60)
    (problem,) = simulation.allocation.partition_problems
    assert problem.startswith("zone 'eu-west1a': it has targets and no collector")
    assert problem.endswith("did you mean 'eu-west-1a'?")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_load": 70_000},
        {"weight_overrides": [{"match": {"instance": "a-0"}, "dedicated": True}]},
    ],
    ids=["giant", "oversize", "dedicated"],
)
def test_a_zones_only_collector_can_be_given_to_one_target(settings):
    simulation = zoned(1, {"a": 21, "b": 20, "c": 20}, **settings)
    simulation.measure(dict.fromkeys(simulation.owners(), 1000) | {"a-0": 80_000})
    simulation.run(600)
    assert simulation.loads() == {"a0": 80_000, "b0": 30_000, "c0": 30_000}
    moves = simulation.moves()
    simulation.run(1800)
    assert simulation.moves() == moves


def test_a_lost_zones_giant_gets_an_emptied_collector_elsewhere():
    simulation = zoned(1, {"a": 1, "b": 20, "c": 20})
    simulation.measure(dict.fromkeys(simulation.owners(), 1000) | {"a-0": 80_000})
    simulation.silent = {"a0"}
    for _ in range(20):
        simulation.run(30)
        assert all(
            simulation.served(c) == {"a-0"} for c in ("b0", "c0") if "a-0" in simulation.served(c)
        )
    assert sorted(simulation.loads().values()) == [0, 40_000, 80_000]
