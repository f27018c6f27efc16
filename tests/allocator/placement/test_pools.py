import pytest

from allocator.config.settings import ListedCollector
from allocator.placement import events
from allocator.placement.model import Reason
from allocator.placement.placer import Refused
from lab.simulation import Simulation
from steelyard.daemon.documents import ConfigError

SNMP = {"name": "snmp", "targets": {"job": "snmp"}, "collectors": {"network": "oob"}}
STRATEGIES = ["least-weighted", "consistent-hashing"]


def collectors(oob, plain):
    listed = [{"name": f"oob{n}", "labels": {"network": "oob"}} for n in range(oob)]
    return [*listed, *({"name": f"c{n}"} for n in range(plain))]


def pooled(listed, strategy="least-weighted", pools=(SNMP,), **settings):
    top_level = {"allocation_strategy": strategy}
    simulation = Simulation(
        listed, jobs=["app", "snmp"], top_level=top_level, pools=list(pools), **settings
    )
    simulation.discover([f"app{n}" for n in range(60)])
    simulation.discover([f"snmp{n}" for n in range(20)], "snmp")
    simulation.run(600)
    return simulation


def pairs(simulation):
    digits = "0123456789"
    return {(t.rstrip(digits), c and c.rstrip(digits)) for t, c in simulation.owners().items()}


APART = {("app", "c"), ("snmp", "oob")}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_pools_targets_and_collectors_get_only_each_other(strategy):
    simulation = pooled(collectors(2, 2), strategy)
    assert pairs(simulation) == APART
    assert all(simulation.loads().values())
    assert simulation.moves() == 0


def test_fair_shares_and_giants_are_worked_out_within_each_pool():
    simulation = pooled(collectors(3, 2))
    sizes = {name: 1000 if name.startswith("app") else 10 for name in simulation.owners()}
    simulation.measure(sizes | {"snmp0": 500})
    simulation.run(1800)
    assert sorted(simulation.loads().values()) == [90, 100, 500, 30_000, 30_000]
    assert simulation.published.latest.summary.imbalance < 1.1


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_pool_with_no_collector_leaves_its_targets_unassigned(strategy):
    simulation = pooled(collectors(1, 2), strategy)
    simulation.configure(collectors=collectors(0, 2))
    assert pairs(simulation) == {("app", "c"), ("snmp", None)}
    assert simulation.assignment("snmp0").reason is Reason.NO_COLLECTOR_IN_POOL
    problems = simulation.allocation.partition_problems
    assert "pool 'snmp': it has no collector, so its targets are not scraped" in problems
    simulation.configure(collectors=collectors(1, 2))
    assert pairs(simulation) == APART


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_new_pool_takes_its_targets_by_handoff(strategy):
    simulation = pooled(collectors(2, 2), strategy, pools=())
    owners = simulation.owners()
    simulation.configure(pools=[SNMP])
    assert pairs(simulation) == APART
    moved = {name for name, owner in simulation.owners().items() if owner != owners[name]}
    assert len(simulation.table.handoffs) == len(moved) > 0
    assert simulation.table.moves[Reason.JOINED_POOL] == len(moved)


def test_a_new_pool_with_no_collector_takes_its_targets_off_the_others():
    simulation = pooled(collectors(0, 2), pools=())
    simulation.configure(pools=[SNMP])
    assert pairs(simulation) == {("app", "c"), ("snmp", None)}


def test_a_drain_stays_in_the_pool():
    simulation = pooled(collectors(2, 2))
    simulation.drain("oob0")
    assert simulation.loads()["oob1"] == 20
    with pytest.raises(Refused, match="no other collector of its pool is in service"):
        simulation.drain("oob1")


def test_suspects_are_tried_in_their_own_pool():
    simulation = pooled(collectors(4, 2))
    for name in "oob0", "oob1":
        simulation.silent.add(name)
        simulation.run(150)
    simulation.table.set_crash_count(simulation.assignment("snmp0"), 2)
    simulation.table.assign(simulation.assignment("snmp0"), None, Reason.NO_ROOM, simulation.now)
    simulation.run(150)
    owner = simulation.assignment("snmp0").owner
    assert owner.quarantine
    assert pairs(simulation) == APART


def test_the_first_pool_wins_and_pools_may_share_collectors():
    some = {"name": "some", "targets": {"instance": "(app|snmp)1"}, "collectors": {"role": "x"}}
    also = {**SNMP, "name": "also", "targets": {"instance": "app2"}}
    listed = [*collectors(1, 1), {"name": "x0", "labels": {"role": "x"}}]
    owners = pooled(listed, pools=[SNMP, some, also]).owners()
    assert [owners[name] for name in ("snmp1", "app1", "app2")] == ["oob0", "x0", "oob0"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_pools_combine_with_zones(strategy):
    listed = [each | {"zone": "ab"[n % 2]} for n, each in enumerate(collectors(2, 2))]
    simulation = pooled(listed, strategy, zones={"enabled": True, "target_label": "zone"})
    for job in "app", "snmp":
        found = [{"__address__": f"{job}{n}", "zone": "ab"[n % 2]} for n in range(20)]
        simulation.discover(found, job)
    simulation.run(600)
    assert pairs(simulation) == APART
    assert all(int(t[-1]) % 2 == int(c[-1]) for t, c in simulation.owners().items())


def test_a_new_leader_waits_for_the_pods_labels():
    simulation = Simulation(0, jobs=["snmp"], top_level={"collector_namespace": "x"}, pools=[SNMP])
    members = [ListedCollector.model_validate(each) for each in collectors(1, 1)]
    simulation.emit(events.CollectorsChanged(members))
    simulation.discover(["snmp0"], "snmp")
    simulation.fail_over()
    simulation.run(60)
    simulation.emit(events.CollectorsChanged(members))
    assert simulation.owners() == {"snmp0": "oob0"}
    assert not simulation.table.history.entries


def test_a_pool_that_matches_no_target_is_named_with_the_nearest_value():
    wrong = SNMP | {"name": "wrong", "targets": {"instance": ".*", "job": "snpm"}}
    shadowed = SNMP | {"name": "shadowed"}
    simulation = pooled(collectors(1, 1), pools=[SNMP, wrong, shadowed])
    assert simulation.allocation.partition_problems == [
        "steelyard.pools[1].targets: no target matches instance='.*' and job='snpm'; "
        "did you mean 'snmp'?"
    ]
    simulation.discover([{"__address__": "t", "job": "snpm"}])
    assert not simulation.allocation.partition_problems


def test_a_suggested_value_is_never_a_secret():
    pool = SNMP | {"targets": {"__param_password": "hunter3"}}
    simulation = Simulation(collectors(1, 1), pools=[pool])
    simulation.discover([{"__address__": "t", "__param_password": "hunter2"}])
    (problem,) = simulation.allocation.partition_problems
    assert "no target matches" in problem
    assert "hunter" not in problem


def test_a_misspelt_label_is_named_with_the_nearest():
    wrong = SNMP | {"targets": {"jbo": "snmp"}, "collectors": {"netwrok": "oob"}}
    assert pooled(collectors(1, 1), pools=[wrong]).allocation.partition_problems == [
        "steelyard.pools[0].targets: no target has the label 'jbo'; did you mean 'job'?",
        "steelyard.pools[0].collectors: no collector has the label 'netwrok'; "
        "did you mean 'network'?",
    ]


@pytest.mark.parametrize(
    ("pools", "error"),
    [
        ([SNMP, SNMP], r"pools\[1\].name: another pool is already named 'snmp'"),
        ([SNMP | {"name": "default"}], r"pools\[0\].name: 'default' is the name of"),
        ([SNMP | {"targets": {"__meta_x": "y"}}], "pools see final labels only"),
    ],
)
def test_a_bad_pool_is_refused(pools, error):
    with pytest.raises(ConfigError, match=error):
        Simulation(1, pools=pools)
