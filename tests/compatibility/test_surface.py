"""Today's public surface holds all of each release's."""

import pytest

from lab import loopback, nova
from lab.processes import CHECKOUT
from tests.compatibility import introspect, surface
from tests.support.tools import missing, require


def assert_kept(release, part, today):
    released = surface.read(release / f"surface/{part}.txt")
    assert released
    assert surface.breaks(released, today) == []


@pytest.fixture(scope="module")
def daemons(module_servers):
    require("prometheus", "run scripts/get-prometheus")
    prometheus = module_servers.start_prometheus({})
    metricsd = module_servers.start_metricsd(surface.metricsd_rules(), prometheus.url)
    return module_servers.start_allocator(surface.allocator_config(metricsd)), metricsd


@pytest.mark.parametrize("part", ["protos", "modules"])
def test_protos_and_python_modules(release, part):
    assert_kept(release, part, surface.introspected(part))


def test_the_nova_plugins_classes_and_options(release):
    python = nova.find_python("newest") or missing("Nova not found: run scripts/get-nova")
    # Nova's environment may have been installed from another checkout.
    assert_kept(
        release, "nova", surface.introspected("nova", {"PYTHONPATH": str(CHECKOUT)}, python)
    )


@pytest.mark.integration
def test_commands_flags_and_variables(release):
    assert_kept(release, "flags", surface.flags())


def test_config_keys(release):
    assert_kept(release, "config", surface.config_keys(CHECKOUT / "schemas"))


def test_routes(release, daemons):
    assert_kept(release, "routes", surface.routes(*daemons))


def test_metrics(release, daemons, start, start_allocator, tmp_path):
    api = start(loopback.Server(loopback.Handler))
    with_monitors = start_allocator(surface.monitors_config(tmp_path, api), ready=False)
    assert_kept(release, "metrics", surface.metrics(*daemons, with_monitors))


def function(parameters):
    return introspect.function_facts("f", eval(f"lambda {parameters}: None"))


def flags(entries):
    return surface.flags_in_help("run", "".join(f"  {entry}\n" for entry in entries))


def keys(section):
    return surface.keys_in_schema("file", {"type": "object", **section}, {})


def metric(family):
    kind, series = family
    return surface.metrics_in_text("daemon", f"# TYPE m {kind}\n{series} 1\n")


A = "--a <str>  Help.  [env var: STEELYARD_A; default: 1]"


@pytest.mark.parametrize(
    ("describe", "released", "added", "broken"),
    [
        (function, "a, b=1", "a=0, b=1, c=2", ["a", "b=1, a=0", "a, b=2", "a, b=1, *, c", "a, b"]),
        (
            flags,
            [A],
            [A, "--b  Help."],
            [[], [A.replace("_A", "_B")], [A.replace("1", "2")], [A, "--b <str>  B.  [required]"]],
        ),
        (
            keys,
            {"properties": {"a": {"enum": ["x"]}}},
            {"properties": {"a": {"enum": ["x", "y"]}, "b": {"required": ["c"]}}},
            [
                {},
                {"properties": {"a": {"enum": ["y"]}}},
                {"properties": {"a": {"enum": ["x"]}}, "required": ["a"]},
            ],
        ),
        (
            metric,
            ("gauge", 'm{a="1"}'),
            ("gauge", 'm{a="2",b="1"}'),
            [("gauge", 'm{b="1"}'), ("counter", 'm{a="1"}'), ("gauge", 'n{a="1"}')],
        ),
    ],
    ids=["function", "flag", "key", "metric"],
)
def test_additions_pass_and_removals_and_changes_fail(describe, released, added, broken):
    then = set(describe(released))
    assert surface.breaks(then, set(describe(added))) == []
    for each in broken:
        assert surface.breaks(then, set(describe(each))), each
