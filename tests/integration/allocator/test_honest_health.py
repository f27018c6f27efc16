"""Three ways to lose scrapes unseen, on real Prometheus collectors, as the overview shows them."""

import html
import re
import signal

import pytest

from lab import stack
from lab.exporters import Exporter
from lab.processes import free_port, wait_until
from tests.support.allocators import served
from tests.support.commands import invoke

INTERVAL = "2s"
REPORTS = {"reports": {"enabled": True}, "rebalance": {"enabled": False}, "lost_after": "1h"}


def wait(condition, what):
    return wait_until(condition, what, timeout=120, pause=0.25)


@pytest.fixture
def addresses(start):
    return lambda count: [start(Exporter("orders 1\n")).address for _ in range(count)]


@pytest.fixture
def start_collector(servers):
    def start_collector(name, allocator, *, reports=True, **job_settings):
        config = stack.collector_config(
            name, allocator.url, ["app"], allocator, INTERVAL, forward="up|scrape_.*"
        )
        config["scrape_configs"][0] |= job_settings
        config["remote_write"][0]["url"] += f"?collector_id={name}"
        if not reports:
            del config["remote_write"]
        return servers.start_prometheus(config)

    return start_collector


def opening(allocator):
    """The overview's problems in order, or what it says in their place."""
    page = allocator.get("/").text
    top = page.partition("<main>")[2].partition('<dl class="figures">')[0]
    parts = re.findall("<p.*?</p>", top, re.DOTALL) or [""]
    return [html.unescape(re.sub("<[^>]*>", "", part)) for part in parts]


def wait_for_opening(allocator, text):
    wait(lambda: opening(allocator)[0].startswith(text), f"the overview to open with {text!r}")


def unscraped(allocator, **labels):
    return allocator.metric("steelyard_allocator_unscraped_targets", **labels)


def cli(allocator, *arguments):
    return " ".join(invoke(*arguments, f"--allocator={allocator.grpc_address}").output.split())


def test_a_collector_that_fails_every_scrape_gets_nothing_new_and_hands_its_targets_on(
    addresses, start_allocator, start_collector
):
    names, first, later = ["broken", "c0", "c1"], addresses(15), addresses(4)
    allocator = start_allocator(stack.allocator_config({"app": first}, names, INTERVAL, **REPORTS))
    assert len(served(allocator)["broken"]) == 5
    start_collector("broken", allocator, proxy_url=f"http://127.0.0.1:{free_port()}")

    # No other collector runs yet, so none can take the targets over before the page is read.
    failing = r"unscraped: scrapes fail\. Job: app\."
    wait(lambda: re.search(failing, " ".join(opening(allocator))), "the failures on the page")
    for name in "c0", "c1":
        start_collector(name, allocator)

    wait(lambda: not served(allocator)["broken"], "its targets to be handed on")
    wait_for_opening(allocator, "broken fails scrapes that work elsewhere.")
    assert allocator.metric("steelyard_allocator_collector_fault", collector="broken") == 1
    assert "owner failing" in cli(allocator, "moves")

    config = stack.allocator_config({"app": first + later}, names, INTERVAL, **REPORTS)
    stack.write_yaml(allocator.config, config)
    wait(lambda: set(later) <= set().union(*served(allocator).values()), "the new targets")
    assert not served(allocator)["broken"]
    wait(lambda: unscraped(allocator) == 0, "every target to be scraped")


def test_a_job_that_no_collector_polls_is_the_first_problem_even_without_reports(
    addresses, start_allocator, start_collector
):
    jobs = {"app": addresses(2), "forgotten": addresses(1)}
    allocator = start_allocator(stack.allocator_config(jobs, ["c0"], INTERVAL))
    start_collector("c0", allocator, reports=False)

    wait_for_opening(
        allocator,
        "1 target is unscraped: the owner does not poll the job. Job: forgotten. Collector: c0.",
    )
    wait(lambda: unscraped(allocator, cause="not_polled") == 1, "the metric")
    [address] = jobs["forgotten"]
    assert address in allocator.get("/ui/targets", only="unscraped").text
    assert address in cli(allocator, "targets", "--only=unscraped")
    assert "Scrapes" in cli(allocator, "explain", address)

    del jobs["forgotten"]
    stack.write_yaml(allocator.config, stack.allocator_config(jobs, ["c0"], INTERVAL))
    wait_for_opening(allocator, "No problems that polls can show.")


def test_a_dead_collector_is_the_first_problem_long_before_it_is_lost(
    addresses, start_allocator, start_collector
):
    config = stack.allocator_config({"app": addresses(4)}, ["c0", "dead"], INTERVAL, **REPORTS)
    allocator = start_allocator(config)
    start_collector("c0", allocator)
    dead = start_collector("dead", allocator)
    wait_for_opening(allocator, "No problems. Collectors report a recent scrape of every target.")
    assert re.search(r"reports, \w+ ago", allocator.get("/ui/targets").text)

    dead.stop(signal.SIGKILL)
    says = r"2 targets are unscraped: .* Job: app\. Collector: dead\."
    wait_for_opening(allocator, "dead has stopped polling.")
    wait(lambda: re.match(says, opening(allocator)[1]), "its targets to come next")
    wait(lambda: unscraped(allocator) == 2, "the metric")
    assert "2 of its targets are unscraped" in allocator.get("/ui/collector", name="dead").text
