"""Marks each test with the real components that it runs, so that `-m` can select by them.

No test is marked by hand. Whatever needs a component says how to install it, as in
`require("etcd", "run scripts/get-kubernetes")`. A test gets that component's marker if the
installer is named in its own code, in one of its fixtures, or in a function that either calls.
"""

import functools
import inspect
import re
from pathlib import Path

import pytest

from tests.support.daemons import Servers

TESTS = Path(__file__).resolve().parent.parent

# By the end of the installer's name: scripts/get-<key>.
MARKERS = {
    "buf": "buf",
    "chromium": "browser",
    "consul": "consul",
    "current-prometheus": "current_prometheus",
    "helm": "helm",
    "images": "containers",
    "kubernetes": "kubernetes",
    "moto": "moto",
    "node-exporter": "node_exporter",
    "nova": "nova",
    "otelcol": "otelcol",
    "prometheus": "prometheus",
    "victoria-metrics": "victoria_metrics",
}


def pytest_configure(config):
    for installer, marker in MARKERS.items():
        config.addinivalue_line("markers", f"{marker}: needs what scripts/get-{installer} installs")
    config.addinivalue_line("markers", "integration: is in tests/integration, or needs a component")


@pytest.hookimpl(tryfirst=True)  # before -m deselects
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = item._fixtureinfo.name2fixturedefs.values()
        functions = [item.function, *(each.func for overrides in fixtures for each in overrides)]
        names = {MARKERS[name] for each in functions for name in installers_named_by(each)}
        if names or item.path.is_relative_to(TESTS / "integration"):
            names.add("integration")
        for name in sorted(names):
            item.add_marker(name)


@functools.cache
def installers_named_by(function):
    """Follows calls by name to other functions under tests/, and to the methods of Servers."""
    found, queue = set(), [function]
    for each in queue:
        each = inspect.unwrap(each)
        if not (inspect.isfunction(each) and Path(each.__code__.co_filename).is_relative_to(TESTS)):
            continue
        source = inspect.getsource(each)
        found.update(re.findall(r"scripts/get-([a-z-]+)", source))
        known = vars(Servers) | each.__globals__
        called = map(known.get, re.findall(r"(\w+)\(", source))
        queue += [other for other in called if inspect.isfunction(other) and other not in queue]
    return found & MARKERS.keys()
