import pytest

from allocator.placement import events
from allocator.placement.handoffs import safe_to_stop
from allocator.placement.model import Poll, Reason
from allocator.placement.placer import Refused
from lab.simulation import SCRAPE_SECONDS, Simulation

HOLD = 10 + SCRAPE_SECONDS


def moving(collectors=2, **settings):
    """Target t has just begun to move from c0 to c1."""
    simulation = Simulation(collectors, **settings)
    simulation.discover(["t"])
    simulation.poll(*simulation.table.collectors)
    simulation.drain("c0")
    return simulation


def scrapers(simulation):
    return {name for name in simulation.table.collectors if "t" in simulation.served(name)}


def test_the_old_owner_keeps_a_target_until_the_new_one_has_had_time_to_scrape_it():
    simulation = moving()
    simulation.wait(30)
    simulation.poll("c0")
    assert scrapers(simulation) == {"c0", "c1"}
    simulation.poll("c1")
    simulation.wait(HOLD - 1)
    assert scrapers(simulation) == {"c0", "c1"}
    simulation.wait(1)
    assert scrapers(simulation) == {"c1"}


def test_a_fetch_of_an_older_list_or_of_another_job_does_not_count():
    simulation = moving(jobs=["app", "other"])
    revision, now = simulation.published.latest.number, simulation.now
    simulation.emit(
        events.CollectorsPolled(
            [Poll("c1", "app", revision - 1, now, 30), Poll("c1", "other", revision, now, 30)]
        )
    )
    simulation.wait(HOLD * 2)
    assert scrapers(simulation) == {"c0", "c1"}


def test_the_hold_follows_the_targets_own_interval():
    simulation = Simulation(2)
    simulation.discover([{"__address__": "t", "__scrape_interval__": "2m"}])
    simulation.drain("c0")
    simulation.poll("c1")
    simulation.wait(129)
    assert scrapers(simulation) == {"c0", "c1"}


def test_immediate_has_no_overlap():
    assert scrapers(moving(handoff="immediate")) == {"c1"}


def test_the_move_is_called_off_if_the_new_owner_is_lost():
    simulation = moving()
    simulation.silent = {"c1"}
    simulation.run(150)
    assert scrapers(simulation) == {"c0"}
    assert simulation.assignment("t").reason is Reason.MOVE_CALLED_OFF


def test_a_second_move_keeps_the_first_owner_scraping():
    simulation = moving(3)
    simulation.drain("c1")
    assert scrapers(simulation) == {"c0", "c2"}


def test_a_drained_collector_is_safe_once_it_has_marked_its_series_stale():
    simulation = moving()
    drained = simulation.table.collectors["c0"]
    simulation.poll("c1")
    simulation.wait(HOLD + 60)
    assert not safe_to_stop(drained, simulation.now), "it has not fetched its empty list"
    simulation.poll("c0")
    farewell = 10 + 2.1 * SCRAPE_SECONDS + 5
    assert not safe_to_stop(drained, simulation.now + farewell - 1)
    assert safe_to_stop(drained, simulation.now + farewell)


def test_a_drained_collector_gets_nothing_until_it_is_undrained():
    simulation = moving()
    simulation.discover(["t", "u"])
    simulation.run(600)
    assert simulation.loads() == {"c0": 0, "c1": 2}
    simulation.drain("c0", False)
    simulation.run(600)
    assert simulation.loads() == {"c0": 1, "c1": 1}


def test_the_last_collector_cannot_be_drained():
    with pytest.raises(Refused, match="no other collector"):
        moving().drain("c1")


def test_a_drain_waits_for_room_and_drops_nothing():
    simulation = Simulation(2, max_load=2)
    simulation.discover(["a", "b", "c"])
    simulation.drain("c0")
    assert simulation.loads() == {"c0": 1, "c1": 2}
    simulation.configure(collectors=3)
    assert simulation.loads() == {"c0": 0, "c1": 2, "c2": 1}
