"""A collector was killed for its memory before this allocator started."""

import time
from contextlib import closing

import pytest

from allocator.placement import events
from allocator.placement.model import CollectorPod
from lab import stack
from lab.simulation import Simulation

GIANT = "<b>[red]giant"
SIZES = {GIANT: 80_000} | {f"t{n}": 1000 for n in range(8)}


@pytest.fixture(scope="module")
def killed(module_servers):
    """The allocator, and the collector's name."""
    state = module_servers.folder / "state"
    with closing(Simulation(3, state_dir=state)) as simulation:
        simulation.now = time.time() - 120
        simulation.discover(SIZES)
        simulation.poll("c0", "c1", "c2")
        simulation.measure(SIZES)
        name, members = simulation.owners()[GIANT], simulation.config.steelyard.collectors
        for restarts in 0, 1:
            pod = CollectorPod("a", memory_limit=1 << 29, restarts=restarts, last_exit="OOMKilled")
            simulation.emit(events.CollectorsChanged(members, pods={name: pod}))
        simulation.configure(collectors=[each.name for each in members if each.name != name])
    config = stack.allocator_config({"app": list(SIZES)}, ["c0", "c1", "c2"], "15s")
    return module_servers.start_allocator(config, f"--state-dir={state}"), name


def test_the_commands_say_what_happened_and_what_would_help(killed):
    allocator, name = killed
    problems = " ".join(allocator.cli("collectors").stdout.split())
    assert f"{name} ran out of memory" in problems
    assert f"The suspect is {GIANT} in job app" in problems
    assert "a larger memory limit than 512 MiB, or shard that exporter" in problems
    assert f"app {GIANT} (80,000)" in allocator.cli("moves").stdout


def test_so_do_the_pages(killed):
    allocator, name = killed
    pages = [
        allocator.get("/"),
        allocator.get("/ui/moves"),
        allocator.get("/ui/collector", name=name),
        allocator.get("/ui/target", job="app", name=GIANT),
    ]
    for page in pages:
        assert "out of memory" in page.text, page.url
        assert "&lt;b&gt;[red]giant" in page.text
        assert GIANT not in page.text
