"""What an operator reads while a collector dies, from the core to the sentences."""

import time
from contextlib import closing

import pytest
from rich.console import Console

from allocator.api import messages
from allocator.api.pages import problems
from allocator.placement.events import CollectorsPolled
from allocator.placement.model import Poll
from lab.simulation import Simulation
from steelyard import findings
from steelyard.cli import allocator_views
from steelyard.phrases import time_of_day
from steelyard.v1 import allocator_pb2 as pb


def working(_collector, _instance):
    return 100


@pytest.fixture
def simulation(tmp_path):
    settings = {"reports": {"enabled": True}, "metricsd": {}, "state_dir": tmp_path}
    with closing(Simulation(2, jobs=["app", "new"], **settings)) as simulation:
        simulation.now = float(int(time.time()) - 600)
        simulation.discover([f"t{n}" for n in range(4)])
        simulation.scrape(120, working)
        yield simulation


def fleet(simulation):
    allocation, request = simulation.allocation, pb.ListCollectorsRequest()
    return messages.collectors(request, allocation, allocation.placing_since, simulation.now)


def told(simulation):
    """The page's problems. The command line must begin with the same one."""
    reply = fleet(simulation)
    found = [f"{each.title} {each.detail}" for each in problems.find(reply, [])]
    console = Console(width=1000)
    with console.capture() as capture:
        console.print(allocator_views.collectors(reply))
    after_totals = capture.get().partition("least-weighted;")[2].splitlines()[1]
    assert after_totals[:20] == found[0][:20]
    return found


def lose(simulation, name):
    simulation.silent = {name}
    while not simulation.table.collectors[name].lost:
        simulation.now += 15
        simulation.report("c0", dict.fromkeys(simulation.served("c0"), 100))
        simulation.poll("c0")


def test_a_loss_says_when_the_last_poll_was_even_after_a_restart(simulation):
    died = simulation.now
    lose(simulation, "c1")
    says = f"it stopped polling. Its last poll was at {time_of_day(died)}, 1m45s earlier."
    assert says in told(simulation)[0]
    simulation.restart()
    assert says in told(simulation)[0]
    c0, c1 = map(findings.last_poll, fleet(simulation).collectors)
    assert (c0, c1.endswith("m ago")) == ("not since the allocator started", True)


def test_a_dead_collector_is_told_from_one_that_lacks_a_job(simulation):
    died, simulation.silent = simulation.now, {"c1"}
    simulation.scrape(75, working)
    stopped, unscraped, *_ = told(simulation)
    assert stopped.startswith("c1 has stopped polling.")
    assert f"move soon after {time_of_day(died + 90)}, when steelyard.lost_after" in stopped
    assert "the owner polls nothing at all. Job: app. Collector: c1." in unscraped
    assert "its config has the job" not in unscraped


def test_no_move_is_promised_while_no_collector_polls(simulation):
    simulation.wait(75)
    assert told(simulation)[0].startswith("c0, c1 have stopped polling.")
    assert "move" not in told(simulation)[0]


def test_the_loss_comes_first_and_the_new_owner_is_blamed_only_once_it_has_had_time(simulation):
    own = dict.fromkeys(simulation.served("c0"), 100)
    lose(simulation, "c1")
    simulation.wait(2)
    loss, moved = told(simulation)[:2]
    assert loss.startswith("c1 was lost at")
    assert moved.startswith("2 targets are unscraped: the new owner has had no time to scrape.")
    assert [c.unscraped_targets for c in fleet(simulation).collectors] == [0, 0]
    for _ in range(3):
        simulation.run(30)
        simulation.report("c0", own)
    simulation.wait(2)
    assert "the owner reports no scrape. Job: app. Collector: c0." in told(simulation)[1]


def poll_only_app(simulation, seconds):
    """Both collectors lack the job `new`, and t0 is down."""
    for _ in range(seconds // 15):
        simulation.now += 15
        number = simulation.published.latest.number
        polls = [Poll(name, "app", number, simulation.now, 30) for name in ("c0", "c1")]
        simulation.emit(CollectorsPolled(polls))
        for name in "c0", "c1":
            sizes = {each: None if each == "t0" else 100 for each in simulation.served(name)}
            simulation.report(name, sizes)


def test_each_of_several_causes_names_its_collectors(simulation):
    simulation.discover(["n"], "new")
    poll_only_app(simulation, 120)
    found, owners = " ".join(told(simulation)), simulation.owners()
    assert f"does not poll the job. Job: new. Collector: {owners['n']}. Check" in found
    assert f"scrapes fail. Job: app. Collector: {owners['t0']}. Check" in found
