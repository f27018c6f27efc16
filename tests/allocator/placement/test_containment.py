"""One bad target or collector harms nobody else."""

import random

import pytest

from allocator.placement import events
from allocator.placement.model import LossCause, Reason
from lab.simulated_fleet import SimulatedFleet, Steelyard

HOUR = 3600
UNMEASURED = {"metricsd": {}}


def fleet_of(collectors, sizes, workloads=None, settle=900, **settings):
    fleet = SimulatedFleet(Steelyard(**settings), dict(sizes), workloads=workloads or {})
    return fleet.start(collectors, settle=settle), fleet.allocator.simulation


def small(count, size=1000):
    return {f"t{n}": size for n in range(count)}


def beside(fleet, target):
    return {t for name in fleet.scrapers(target) for t in fleet.collectors[name].targets} - {target}


def losses(simulation):
    return list(simulation.table.history.newest_losses())[::-1]


def run_checking(fleet, seconds, check):
    for _ in range(seconds // 15):
        fleet.tick()
        assert check(), f"at {fleet.now} s"


@pytest.mark.parametrize(
    "settings",
    [{}, {"rebalance": {"enabled": False}}, UNMEASURED, {"kubernetes": False}],
    ids=["measured", "without rebalancing", "unmeasured", "by polls alone"],
)
@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_killer_harms_only_those_that_shared_its_first_collector(settings, from_the_start):
    sizes = small(85) | {"ksm": 80_000}
    fleet, simulation = fleet_of(4, sizes, settle=15 if from_the_start else 900, **settings)
    if not settings.get("kubernetes", True):
        fleet.crash = lambda name: fleet.stop(name, 200)  # a slow restart, or polls show nothing
    first = simulation.owners()
    fleet.killers = {"ksm"}
    fleet.run(2 * HOUR)

    assert {first[target] for target in fleet.missed} == {first["ksm"]}
    assert fleet.unscraped == {"ksm"}
    assert simulation.table.suspects == {simulation.assignment("ksm")}

    fleet.killers = set()
    fleet.run(HOUR + 600)
    assert not (fleet.unscraped)
    assert not (simulation.table.suspects)
    assert not any(collector.quarantine for collector in simulation.table.collectors.values())


def test_a_collector_is_emptied_before_it_gets_a_lost_giant():
    fleet, _ = fleet_of(4, small(85) | {"ksm": 80_000})
    fleet.stop(*fleet.scrapers("ksm"))
    run_checking(fleet, 900, lambda: not beside(fleet, "ksm"))
    assert not fleet.unscraped
    assert fleet.missed.keys() == {"ksm"}


def test_a_collector_is_emptied_before_two_giants_are_parted():
    fleet, simulation = fleet_of(4, small(80))
    first, second = sorted(fleet.collectors["c0"].targets)[:2]
    fleet.sizes |= {first: 90_000, second: 80_000}
    for _ in range(60):
        fleet.tick()
        for name in (fleet.scrapers(first) | fleet.scrapers(second)) - {"c0"}:
            assert len(fleet.collectors[name].targets) == 1
    assert sorted(simulation.loads().values()) == [39_000, 39_000, 80_000, 90_000]
    assert not fleet.missed


def test_an_owner_that_is_killed_and_polls_again_at_once_is_noticed():
    fleet, simulation = fleet_of(4, small(85) | {"ksm": 80_000}, rebalance={"enabled": False})
    (owner,) = fleet.scrapers("ksm")
    fleet.crash(owner)
    fleet.run(60)
    (loss,) = losses(simulation)
    assert (loss.collector, loss.cause) == (owner, LossCause.OOM_KILLED)
    assert (loss.suspect.instance, loss.suspect.weight) == ("ksm", 80_000)
    fleet.run(600)
    assert fleet.scrapers("ksm") == {owner}
    assert not (beside(fleet, "ksm"))
    assert not (simulation.table.suspects)


@pytest.mark.parametrize("reason", ["OOMKilled", "Error"])
def test_one_crash_that_points_at_no_target_moves_nothing(reason):
    fleet, simulation = fleet_of(4, small(80))
    owners = simulation.owners()
    fleet.crash("c1", reason)
    fleet.run(900)
    assert simulation.owners() == owners
    assert [(loss.collector, loss.suspect) for loss in losses(simulation)] == [("c1", None)]


def test_a_collector_that_keeps_crashing_by_itself_loses_its_targets():
    fleet, simulation = fleet_of(4, small(80))
    for _ in range(10):
        fleet.crash("c1", "Error")
        fleet.run(120)
    assert not (fleet.unscraped)
    assert not (fleet.collectors["c1"].targets)
    assert not (simulation.table.suspects)


def test_no_target_is_blamed_when_every_collector_runs_out_of_memory():
    fleet, simulation = fleet_of(4, small(80))
    for _ in range(5):
        for name in fleet.collectors:
            fleet.crash(name)
            fleet.run(15)
        fleet.run(300)
    assert not (fleet.unscraped)
    assert not (simulation.table.suspects)


@pytest.mark.parametrize("overrides", [[], [{"match": {"instance": "ksm.*"}, "dedicated": True}]])
@pytest.mark.parametrize("overlap", [30, 600], ids=["rollout", "both stay"])
def test_the_new_pod_of_a_large_target_never_shares(overrides, overlap):
    workloads = {"ksm-old": "ksm", "ksm-new": "ksm"}
    sizes = small(85) | {"ksm-old": 80_000}
    fleet, simulation = fleet_of(4, sizes, workloads, weight_overrides=overrides)
    moves = simulation.moves()

    fleet.sizes["ksm-new"] = 80_000
    fleet.discover()
    run_checking(fleet, overlap, lambda: not beside(fleet, "ksm-new"))
    assert bool(fleet.scrapers("ksm-new")) == (overlap == 600)
    del fleet.sizes["ksm-old"]
    fleet.discover()
    run_checking(fleet, 600, lambda: not beside(fleet, "ksm-new"))
    assert not fleet.unscraped
    assert overlap == 600 or simulation.moves() == moves


def test_a_load_counts_what_is_being_handed_off():
    _, simulation = fleet_of(2, small(10))
    simulation.drain("c0")
    summary = simulation.published.latest.summary
    assert {name: c.load for name, c in summary.collectors.items()} == {"c0": 5000, "c1": 10_000}


def test_the_new_pod_of_a_killer_is_tried_alone():
    workloads = {"old": "ksm", "new": "ksm"}
    fleet, _ = fleet_of(4, small(85) | {"old": 5000}, workloads)
    fleet.killers = {"old", "new"}
    fleet.run(HOUR)
    fleet.missed.clear()
    fleet.sizes["new"] = 5000
    fleet.discover()
    fleet.run(30)
    del fleet.sizes["old"]
    fleet.discover()
    fleet.run(HOUR)
    assert fleet.missed.keys() == {"old", "new"}


@pytest.mark.parametrize("kubernetes", [True, False])
@pytest.mark.parametrize("settle", [30, 900])
@pytest.mark.parametrize("seed", range(3))
def test_flapping_collectors_are_not_refilled_and_strand_no_target(kubernetes, settle, seed):
    rng = random.Random(seed)
    sizes = {f"t{n}": round(rng.lognormvariate(7, 0.7)) for n in range(300)}
    fleet, simulation = fleet_of(5, sizes, settle=settle, kubernetes=kubernetes)
    next_flap = {"c0": fleet.now, "c1": fleet.now + rng.uniform(120, 240)}
    for tick in range(HOUR // 15):
        for name in [name for name, at in next_flap.items() if at <= fleet.now]:
            fleet.stop(name, down := rng.uniform(120, 240))
            next_flap[name] = fleet.now + down + rng.uniform(120, 240)
        fleet.tick()
        assert tick < 60 or not fleet.unscraped
    fleet.stop("c0")
    fleet.stop("c1")
    fleet.run(300)
    assert not (fleet.unscraped)
    assert not (simulation.table.suspects)


def test_each_loss_soon_after_a_probation_doubles_the_next():
    fleet, _ = fleet_of(3, small(30))
    waits = []
    for _ in range(3):
        fleet.stop("c0", 120)
        fleet.run(120)
        back = fleet.now
        while not fleet.collectors["c0"].targets:
            fleet.tick()
        waits.append((fleet.now - back) // 60)
        fleet.run(400)
    assert waits == [5, 10, 20]


def test_probation_is_waived_when_most_collectors_are_on_it():
    fleet, _ = fleet_of(4, small(40))
    for name in "c1", "c2", "c3":
        fleet.stop(name, 120)
    fleet.run(270)
    assert fleet.counts() == [10, 10, 10, 10]


def test_an_operator_can_clear_suspects():
    fleet, simulation = fleet_of(4, small(85) | {"ksm": 80_000})
    fleet.killers = {"ksm"}
    fleet.run(300)
    fleet.killers = set()
    assert simulation.assignment("ksm").reason is Reason.AWAITING_TRIAL
    simulation.emit(events.SuspectsCleared({simulation.assignment("t0").target.id}))
    assert simulation.assignment("ksm").suspect
    simulation.emit(events.SuspectsCleared({simulation.assignment("ksm").target.id}))
    fleet.run(120)
    assert not (fleet.unscraped)
    assert not (simulation.table.suspects)


def test_oversize_targets_get_only_the_collectors_that_the_rest_can_spare():
    fleet, simulation = fleet_of(10, small(500), max_load=100_000)
    grown = {min(fleet.collectors[f"c{n}"].targets) for n in range(9)}
    fleet.sizes |= dict.fromkeys(grown, 110_000)
    fleet.run(900)
    assert fleet.missed.keys() == fleet.unscraped < grown
    assert len(fleet.unscraped) == 4
    moves = simulation.moves()
    fleet.run(HOUR)
    assert simulation.moves() == moves


def test_an_oversize_target_gives_way_when_the_rest_do_not_pack():
    sizes = small(3, 60_000) | {"big": 1000}
    fleet, simulation = fleet_of(3, sizes, max_load=100_000)
    fleet.sizes["big"] = 110_000
    fleet.run(900)
    moves = simulation.moves()
    fleet.run(900)
    assert (fleet.unscraped, simulation.moves()) == ({"big"}, moves)


@pytest.mark.parametrize("shape", [[100] * 15, [3, 10, 30, 60, 100, 80, 55, 35, 20, 12, 7, 4, 2]])
def test_a_target_that_swells_every_hour_settles_at_its_peak(shape):
    fleet, simulation = fleet_of(4, small(86))
    moves = []
    for _ in range(6):
        for factor in [*shape, *[1] * (60 - len(shape))]:
            fleet.sizes["t0"] = 1000 * factor
            fleet.run(60)
        moves.append(simulation.moves())
    assert 0 < moves[1] == moves[-1]
    assert simulation.assignment("t0").weight == 100_000
    fleet.run(2 * HOUR)
    assert simulation.assignment("t0").weight == 1000


def test_a_reload_to_hashing_ends_a_quarantine():
    fleet, simulation = fleet_of(4, small(85) | {"ksm": 80_000})
    fleet.killers = {"ksm"}
    fleet.run(300)
    states = simulation.published.latest.summary.collectors
    assert [c.state for c in states.values()].count("quarantine") == 1
    simulation.configure({"allocation_strategy": "consistent-hashing"})
    assert {c.state for c in simulation.published.latest.summary.collectors.values()} == {"active"}


@pytest.mark.parametrize(("collectors", "killers"), [(3, 2), (4, 2), (5, 3), (4, 4)])
@pytest.mark.parametrize("are_new", [True, False])
def test_several_killers_at_once_are_contained(collectors, killers, are_new):
    shards = {f"ksm{n}": 80_000 for n in range(killers)}
    fleet, _ = fleet_of(collectors, small(60) | ({} if are_new else shards))
    fleet.sizes |= shards
    fleet.killers = set(shards)
    fleet.discover()
    fleet.run(3 * HOUR)
    fleet.missed.clear()
    fleet.run(HOUR)
    assert fleet.missed.keys() == shards.keys()
