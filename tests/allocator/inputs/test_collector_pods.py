import math
from datetime import UTC, datetime

import msgspec
import pytest

from allocator.config.settings import ListedCollector
from allocator.inputs.collector_pods import Fleet, fleet_of
from allocator.inputs.pod_details import DetailedPod
from allocator.placement import events
from lab.simulation import Simulation

NOW = 1000


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).isoformat()


def pod(*, node="n0", phase="Running", started=500, unready_for=None, **metadata):
    ready = {
        "type": "Ready",
        "status": str(unready_for is None),
        "lastTransitionTime": ago(unready_for or 0),
    }
    status = {"phase": phase, "startTime": ago(started), "conditions": [ready]}
    return msgspec.convert(
        {"metadata": {"name": "c0", **metadata}, "spec": {"nodeName": node}, "status": status},
        DetailedPod,
    )


@pytest.mark.parametrize(
    ("given", "grace", "state", "next_change"),
    [
        (pod(), 30, "in service", math.inf),
        (pod(node=""), 30, "absent", math.inf),
        (pod(deletionTimestamp=ago(-40)), 30, "in service", NOW + 40),
        (pod(deletionTimestamp=ago(-40), unready_for=99), 30, "in service", NOW + 40),
        (pod(deletionTimestamp=ago(-40), phase="Succeeded"), 30, "absent", math.inf),
        (pod(deletionTimestamp=ago(0)), 30, "absent", math.inf),
        (pod(unready_for=10), 30, "in service", NOW + 20),
        (pod(unready_for=30), 30, "unready", math.inf),
        (pod(unready_for=99), 0, "in service", math.inf),
        (pod(phase="Pending", started=5), 30, "in service", NOW + 25),
        (pod(phase="Pending", started=31), 30, "unready", math.inf),
    ],
    ids=[
        "ready",
        "unscheduled",
        "terminating",
        "terminating and unready",
        "terminated",
        "terminating for ever",
        "in grace",
        "past grace",
        "no grace",
        "new",
        "stuck",
    ],
)
def test_which_pods_are_collectors(given, grace, state, next_change):
    fleet = fleet_of([given, pod(name="other")], grace, NOW, Fleet())
    found = "absent" if len(fleet.members) == 1 else "unready" if fleet.unready else "in service"
    assert (found, fleet.next_change) == (state, next_change)


def test_when_none_is_ready_all_keep_their_targets_and_get_a_new_grace_period():
    down = [pod(name=name, unready_for=99) for name in ("c0", "c1")]
    outage = fleet_of(down, 30, NOW, Fleet())
    first_back = fleet_of([pod(), down[1]], 30, NOW, outage)
    assert outage.unready == first_back.unready == set()
    assert first_back.next_change == NOW + 30
    assert fleet_of([pod(), down[1]], 30, NOW + 30, first_back).unready == {"c1"}


def test_a_terminating_pod_does_not_count_as_the_one_that_is_ready():
    pods = pod(deletionTimestamp=ago(-40)), pod(name="c1", unready_for=99)
    fleet = fleet_of(pods, 30, NOW, Fleet())
    assert (fleet.unready, fleet.pods["c0"].terminating) == (set(), True)


def test_an_unready_pod_is_lost_even_if_it_polls_and_is_back_once_ready():
    simulation, members = Simulation(2), [ListedCollector(name=name) for name in ("c0", "c1")]
    simulation.discover(["a", "b"])
    simulation.emit(events.CollectorsChanged(members, unready={"c0"}))
    simulation.run(600)
    assert simulation.loads() == {"c0": 0, "c1": 2}
    simulation.emit(events.CollectorsChanged(members))
    simulation.run(330)
    assert simulation.loads() == {"c0": 1, "c1": 1}
