"""Fixtures for the programs that are built from lab/go: the collector and a current Prometheus."""

import functools

import pytest

from lab.otelcol import OtelCollector, find_otelcol
from lab.servers import Prometheus
from tests.support.tools import missing, require


@pytest.fixture(scope="session")
def otelcol():
    return find_otelcol() or missing("otelcol not found: run scripts/get-otelcol")


@pytest.fixture
def start_otelcol(otelcol, start, tmp_path):
    """start_otelcol(name, config) starts a real OpenTelemetry collector, and does not wait."""
    return lambda name, config, env=None: start(OtelCollector(tmp_path / name, config, env))


@pytest.fixture(scope="session")
def current_promtool():
    return require("promtool-current", "run scripts/get-current-prometheus")


@pytest.fixture(scope="session")
def current_prometheus():
    return require("prometheus-current", "run scripts/get-current-prometheus")


@pytest.fixture
def start_current_prometheus(servers, current_prometheus):
    """As start_prometheus, for what Debian's build lacks, such as the OTLP receiver."""
    server = functools.partial(Prometheus, program=current_prometheus)
    return functools.partial(servers.start_prometheus, server=server)
