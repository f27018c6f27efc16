import pytest

from allocator.api import messages
from allocator.placement import events
from allocator.placement.model import Poll
from lab.simulation import Simulation


def running(collectors, targets=60):
    simulation = Simulation(collectors)
    simulation.discover([f"t{n}" for n in range(targets)])
    simulation.run(600)
    return simulation


def lost(simulation):
    return {name for name, collector in simulation.table.collectors.items() if collector.lost}


def test_after_three_missed_polls_only_its_targets_move_and_at_once():
    simulation = running(4)
    before = simulation.owners()
    simulation.silent = {"c2"}
    simulation.run(60)
    assert simulation.owners() == before
    simulation.run(60)
    assert simulation.loads() == {"c0": 20, "c1": 20, "c2": 0, "c3": 20}
    assert not simulation.table.handoffs
    simulation.run(600)
    assert all(old in ("c2", simulation.owners()[name]) for name, old in before.items())


@pytest.mark.parametrize(("period", "timeout"), [(2, 90), (120, 360)])
def test_patience_is_three_polls_and_ninety_seconds_at_least(period, timeout):
    simulation = Simulation(2)
    began = simulation.now
    simulation.emit(events.CollectorsPolled([Poll("c1", "app", 0, began, period)]))
    while not lost(simulation):
        simulation.emit(events.CollectorsPolled([Poll("c0", "app", 0, simulation.now, 2)]))
        simulation.wait(2)
    assert timeout < simulation.now - began <= timeout + 4


@pytest.mark.parametrize(("period", "timeout"), [(2, 90), (120, 360)])
def test_it_is_called_silent_after_the_same_patience(period, timeout):
    simulation = Simulation(1)
    allocation, began = simulation.allocation, simulation.now
    simulation.emit(events.CollectorsPolled([Poll("c0", "app", 0, began, period)]))
    reports = [
        messages.collector(simulation.table.collectors["c0"], allocation, began, began + seconds)
        for seconds in (timeout, timeout + 1)
    ]
    assert [report.silent for report in reports] == [False, True]


def test_nobody_is_lost_when_nobody_can_reach_the_allocator():
    simulation = running(3)
    simulation.wait(3600)
    simulation.poll("c0")
    simulation.wait(29)
    simulation.poll("c1")
    assert not lost(simulation)


def test_a_collector_that_never_polls_is_lost():
    simulation = Simulation(2)
    simulation.silent = {"c1"}
    simulation.run(150)
    assert lost(simulation) == {"c1"}


@pytest.mark.parametrize(("fetched", "is_blamed"), [("app", False), ("new", True)])
def test_only_targets_whose_list_it_had_fetched_are_blamed(fetched, is_blamed):
    simulation = Simulation(3, jobs=["app", "new"])
    simulation.discover([f"t{n}" for n in range(6)])
    simulation.measure({f"t{n}": 100 for n in range(6)})
    simulation.run(600)
    simulation.discover([f"n{n}" for n in range(6)], "new")
    simulation.wait(1)
    revision = simulation.published.latest.number
    simulation.emit(events.CollectorsPolled([Poll("c0", fetched, revision, simulation.now, 30)]))
    simulation.silent = {"c0"}
    simulation.run(150)
    assert lost(simulation) == {"c0"}
    assert any(each.suspect for each in simulation.table.assignments.values()) == is_blamed


def test_a_collector_that_returns_is_filled_again():
    simulation = running(3)
    simulation.silent = {"c0"}
    simulation.run(600)
    simulation.silent = set()
    simulation.run(600)
    assert simulation.loads() == {"c0": 20, "c1": 20, "c2": 20}


def crash_loop(simulation, minutes, *, restart_after):
    """Whoever fetches t0 dies, and is back after so many seconds. Returns who has died."""
    victims, died_at = set(), {}
    for _ in range(2 * minutes):
        simulation.silent = {c for c, at in died_at.items() if simulation.now - at < restart_after}
        fetching = [c for c in simulation.table.collectors if "t0" in simulation.served(c)]
        simulation.run(30)
        for name in set(fetching) - simulation.silent:
            died_at[name] = simulation.now
            victims.add(name)
    return victims


def test_a_target_that_crashes_its_owners_does_not_tour_the_fleet():
    simulation = Simulation(8)
    simulation.discover([f"t{n}" for n in range(400)])
    victims = crash_loop(simulation, 25, restart_after=10**6)
    assert len(victims) == 3
    stranded = simulation.table.unassigned
    assert simulation.assignment("t0") in stranded
    assert all(assignment.suspect for assignment in stranded)
    assert len(stranded) == simulation.published.latest.summary.suspects <= 20


def test_the_targets_that_travelled_with_it_are_cleared_in_the_end():
    simulation = Simulation(8)
    simulation.discover([f"t{n}" for n in range(400)])
    victims = crash_loop(simulation, 120, restart_after=200)
    assert len(victims) <= 3
    others = [
        s for s in simulation.table.assignments.values() if s is not simulation.assignment("t0")
    ]
    assert simulation.assignment("t0").suspect
    assert all(
        assignment.owner and not assignment.owner.lost and not assignment.suspect
        for assignment in others
    )


def test_suspects_are_kept_together_and_cleared_if_their_collector_lives():
    simulation = Simulation(5)
    simulation.discover([f"t{n}" for n in range(100)])
    for name in "c0", "c1":
        simulation.run(30)
        simulation.silent.add(name)
        simulation.run(120)
    suspects = [
        assignment for assignment in simulation.table.assignments.values() if assignment.suspect
    ]
    assert len(suspects) == 5
    simulation.run(90)
    (owner,) = {assignment.owner for assignment in suspects}
    assert set(owner.assignments()) == set(suspects)
    simulation.run(360)
    assert simulation.published.latest.summary.suspects == 0
    assert not any(collector.quarantine for collector in simulation.table.collectors.values())


def test_suspects_are_tried_on_the_last_collector_if_no_other_returns():
    simulation = Simulation(3)
    simulation.discover([f"t{n}" for n in range(60)])
    for name in "c0", "c1":
        simulation.run(30)
        simulation.silent.add(name)
        simulation.run(120)
    assert simulation.published.latest.summary.unassigned == 10
    simulation.run(360)
    assert simulation.loads()["c2"] == 60
