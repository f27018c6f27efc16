import functools
import re

import hypothesis
import pytest

from lab.containers import engine_problem
from lab.processes import find_program
from lab.servers import Prometheus, run
from tests.support.tools import missing, require

pytest_plugins = [
    "tests.support.browser",
    "tests.support.containers",
    "tests.support.daemons",
    "tests.support.kubernetes",
    "tests.support.markers",
    "tests.support.otelcol",
    "tests.support.parallel",
]

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    # Nothing may depend on the clock, since other tests compete for the cores.
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def promtool():
    return require("promtool", "run scripts/get-prometheus")


@pytest.fixture(scope="session")
def is_version_3(promtool):
    printed = run(promtool, "--version")
    return int(re.search(r"version (\d+)", printed.stdout + printed.stderr)[1]) >= 3


@pytest.fixture(scope="session")
def promtool_3(promtool, is_version_3):
    return promtool if is_version_3 else missing(f"{promtool} is older than Prometheus 3")


@pytest.fixture
def start_prometheus(request, servers):
    """start_prometheus(config, *flags) starts Prometheus, in Docker if it is not installed."""
    if find_program("prometheus"):
        server = Prometheus
    elif not engine_problem():
        server = request.getfixturevalue("container_prometheus")
    else:
        missing("prometheus not found: run scripts/get-prometheus, or start Docker")
    return functools.partial(servers.start_prometheus, server=server)
