import contextlib
import itertools

import hypothesis
import pytest

from lab.servers import Prometheus
from tests.support.tools import require

pytest_plugins = ["tests.support.kubernetes"]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def start():
    """start(server) starts a Process, Daemon or Exporter, and stops it after the test."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture(scope="session")
def promtool():
    return require("promtool", "run scripts/get-prometheus")


@pytest.fixture
def start_prometheus(start, tmp_path):
    """start_prometheus(config, *flags) starts a real Prometheus."""
    require("prometheus", "run scripts/get-prometheus")
    folders = (tmp_path / f"prometheus-{n}" for n in itertools.count())
    return lambda config, *flags: start(Prometheus(next(folders), config, *flags))
