"""What an operator reads while a collector dies, from the core to the sentences."""

import time
from contextlib import closing

import pytest
from rich.console import Console

from allocator.api import messages
from allocator.api.pages import problems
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
    assert says in " ".join(each.title + " " + each.detail for each in of_polls(simulation))
    simulation.restart()
    assert says in " ".join(each.title + " " + each.detail for each in of_polls(simulation))
    c0, c1 = map(findings.last_poll, fleet(simulation).collectors)
    assert (c0, c1.endswith("m ago")) == ("not since the allocator started", True)


def of_polls(simulation):
    reply = fleet(simulation)
    return findings.of_polls(reply.collectors, reply)
