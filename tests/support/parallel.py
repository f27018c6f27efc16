"""How pytest-xdist shares out the tests: a whole file to one worker, and the slowest files first.

A file stays whole because its tests share servers, and some rely on running in order.
"""

import math

import pytest

# Started last, one of these would leave the other workers idle. Only speed depends on this list.
SLOWEST_FIRST = [
    "test_trials.py",
    "test_nova.py",
    "test_guides.py",
    "test_compose.py",
    "test_demo.py",
    "test_failover.py",
    "test_deploy.py",
    "test_target_allocator_parity.py",
    "test_packaging.py",
    "test_pages_limits.py",
    "test_config_limits.py",
    "test_allocator.py",
    "test_kubernetes_discovery.py",
    "test_state_machine.py",
]


def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):  # not a parallel run
        return
    ranks = {}
    for item in items:
        # One worker has all of Docker: images share layers, so removing one can break a build.
        group = "containers" if item.get_closest_marker("containers") else item.location[0]
        item.add_marker(pytest.mark.xdist_group(group))
        ranks[item.path] = min(_rank(item), ranks.get(item.path, math.inf))
    items.sort(key=lambda item: ranks[item.path])


def _rank(item):
    if item.get_closest_marker("containers") or item.get_closest_marker("otelcol"):
        return -1
    if item.path.name in SLOWEST_FIRST:
        return SLOWEST_FIRST.index(item.path.name)
    return len(SLOWEST_FIRST) if item.get_closest_marker("integration") else math.inf
