"""What `explain` says of a target that is not scraped."""

import pytest
from rich.console import Console

from allocator.api import messages
from allocator.placement.events import CollectorsPolled, TargetsSampled
from allocator.placement.model import Poll
from lab.simulation import Simulation
from steelyard.cli import explain_views
from steelyard.v1 import allocator_pb2 as pb

ON = {"enabled": True}


def explained(simulation, name="t:1", *, mask=True):
    """The printed facts, by their headings."""
    request = pb.ExplainTargetRequest(target=name, mask_secrets=mask)
    reply = messages.explain_kept(request, simulation.allocation, simulation.now)
    console = Console(width=1000)
    with console.capture() as capture:
        console.print(explain_views.answer(reply))
    lines = (line.partition(" ") for line in capture.get().splitlines())
    return {heading: fact.strip() for heading, _, fact in lines}


def test_a_failing_target_has_its_url_and_where_to_find_the_error():
    simulation = Simulation(1, reports=ON, sampling=ON, metricsd={})
    simulation.discover(["t:1"])
    simulation.emit(TargetsSampled({}, {simulation.assignment("t:1").target.id: "HTTP 500"}))
    simulation.scrape(60, lambda *_: None)
    facts = explained(simulation, "http://t:1/metrics")
    assert facts["URL"] == "http://t:1/metrics"
    assert "look on c0's own /targets page, or in its log" in facts["Scrapes"]
    assert facts["Sampling"] == "it could not be sampled: HTTP 500"
    assert "HTTP 500" not in facts["Weight"]
    assert facts["Placement"].startswith("c0 had the lowest load")
    simulation.scrape(15, lambda *_: 5)
    assert "/targets" not in explained(simulation)["Scrapes"]


def test_the_url_is_masked_and_names_its_target():
    params = {"token": ["hunter/2", "hunter/3"], "peer": ["a", "http://me:hunter4@b/"]}
    simulation = Simulation(1, jobs=[{"job_name": "app", "params": params}])
    simulation.discover(["t:1"])
    url = explained(simulation)["URL"]
    assert ("hunter" in url, "token=<secret>" in url) == (False, True)
    assert explained(simulation, url)["URL"] == url
    assert explained(simulation, mask=False)["URL"].count("hunter") == 3


@pytest.mark.parametrize(
    ("job", "says"), [("app", "c0 also scrapes it"), ("", "c0 has not been seen to fetch")]
)
def test_the_old_owner_is_said_to_scrape_only_if_it_polls_the_job(job, says):
    simulation = Simulation(2)
    simulation.discover(["t:1"])
    simulation.emit(CollectorsPolled([Poll("c0", job, 1, simulation.now, 30)]))
    simulation.drain("c0")
    placement = explained(simulation)["Placement"]
    assert says in placement
    assert ("also scrapes" in placement) is bool(job)
