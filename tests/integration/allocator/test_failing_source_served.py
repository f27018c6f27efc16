"""A job with a static target and an `http_sd` URL that refuses, through restarts and reloads."""

import json
import signal

import pytest

from lab import loopback, stack
from lab.processes import free_port, wait_until
from tests.support.allocators import served

LISTED = {f"127.0.0.1:{port}" for port in range(1000, 1450)}  # more than one piece of a reply


class Inventory(loopback.Handler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps([{"targets": sorted(LISTED)}]).encode())


@pytest.fixture
def port():
    return free_port()


def config(port, static):
    job = {
        "static_configs": [{"targets": [static]}],
        "http_sd_configs": [{"url": f"http://127.0.0.1:{port}/targets?token=hunter2"}],
    }
    document = stack.allocator_config({}, ["c0", "c1"], "15s")
    document["config"]["scrape_configs"] = [{"job_name": "app", **job}]
    document["steelyard"]["discovery"] = {"deadline": "200ms"}
    return document


def wait_served(allocator, static):
    """Each collector's share of the inventory, once `static` is the only other target."""

    def shares():
        lists = served(allocator)
        return lists and set().union(*lists.values()) - LISTED == {static} and lists

    return {name: share & LISTED for name, share in wait_until(shares, static).items()}


def test_the_working_source_is_served_and_the_other_joins_it(start_allocator, port):
    allocator = start_allocator(config(port, "old:1"))
    assert wait_served(allocator, "old:1") == {"c0": set(), "c1": set()}
    assert allocator.metric("steelyard_allocator_failing_sources") == 1
    with loopback.Server(Inventory, ("127.0.0.1", port)):
        wait_until(lambda: sum(map(len, served(allocator).values())) == len(LISTED) + 1, "all")


def test_the_failing_sources_targets_stay_put_through_reloads_and_restarts(
    start_allocator, port, tmp_path
):
    state = f"--state-dir={tmp_path / 'state'}"
    with loopback.Server(Inventory, ("127.0.0.1", port)):
        allocator = start_allocator(config(port, "old:1"), state)
        before = wait_served(allocator, "old:1")
    assert set().union(*before.values()) == LISTED

    stack.write_yaml(allocator.config, config(port, "reloaded:1"))
    allocator.child.send_signal(signal.SIGHUP)
    assert wait_served(allocator, "reloaded:1") == before

    for static in "restarted:1", "twice:1":
        allocator.stop()
        allocator = start_allocator(config(port, static), state)
        assert wait_served(allocator, static) == before

    adopter = start_allocator(config(port, "adopted:1"), f"--adopt-from={allocator.url}")
    assert wait_served(adopter, "adopted:1") == before

    allocator.stop()
    [saved] = (tmp_path / "state/last-served").iterdir()
    saved.write_bytes(saved.read_bytes()[:20])
    allocator = start_allocator(config(port, "damaged:1"), state)
    assert wait_served(allocator, "damaged:1") == {"c0": set(), "c1": set()}
    assert allocator.events("cannot read the targets last served")
