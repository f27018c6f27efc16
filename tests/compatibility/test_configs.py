"""Today's daemons on the config files that a release shipped."""

import os

import pytest

from lab.servers import run
from tests.compatibility import reports
from tests.compatibility.releases import RELEASES

pytestmark = pytest.mark.integration

CONFIGS = [
    pytest.param(daemon, release / "configs" / name, warnings, id=f"{release.name}-{name}")
    for release in RELEASES
    for daemon, files in reports.read(release / "configs/warnings.json").items()
    for name, warnings in files.items()
]


def check(daemon, config, *flags, **variables):
    env = os.environ | {"OTELCOL_NAMESPACE": "monitoring"} | variables
    return run(f"steelyard-{daemon}", f"--config-file={config}", "--check", *flags, env=env)


@pytest.mark.parametrize(("daemon", "config", "warnings"), CONFIGS)
def test_a_released_config_loads(daemon, config, warnings):
    done = check(daemon, config)
    assert done.returncode == 0, done.stderr
    # Outside `steelyard:`, a key that is no longer known gets only a warning.
    assert done.stderr.count("warning:") <= warnings, done.stderr


def test_the_flags_and_variables_that_help_does_not_list(release):
    done = check(
        "allocator",
        release / "configs/examples-allocator.yaml",
        "--enable-prometheus-cr-watcher=true",
        "--zap-log-level=debug",
        STEELYARD_SETTINGS="collectors: [{name: a}, {name: b}, {name: c}]",
    )
    assert "prometheus_cr, collectors: 3" in done.stdout, done.stderr
