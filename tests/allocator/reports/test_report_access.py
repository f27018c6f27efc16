import pytest

from allocator.config.loading import ConfigSource
from allocator.reports.access import Access
from lab import stack
from steelyard.daemon.documents import ConfigError

HTTPS = {"enabled": True, "ca_file_path": "a", "tls_cert_file_path": "b", "tls_key_file_path": "c"}


@pytest.mark.parametrize(
    ("access", "header", "certificate", "allowed"),
    [
        (Access(listens_on_loopback=True), "", False, True),
        (Access(False), "", False, False),
        (Access(False), "Bearer ", False, False),
        (Access(False), "Bearer None", False, False),
        (Access(False), "", True, True),
        (Access(False, allow_unauthenticated=True), "", False, True),
        (Access(False, token="s3cret"), "Bearer s3cret", False, True),
        (Access(False, token="s3cret"), "bearer  s3cret", False, True),
        (Access(False, token="s3cret"), "", True, True),
        (Access(False, token="s3cret"), "Basic s3cret", False, False),
        (Access(False, token="s3cret"), "Bearer s3cre", False, False),
        (Access(False, token="s3cret"), "Bearer s3cret\udcff", False, False),
        (Access(True, token="s3cret"), "", False, False),
        (Access(False, allow_unauthenticated=True, token="s3cret"), "", False, False),
    ],
)
def test_who_may_report(access, header, certificate, allowed):
    reason = access.why_refused(header, has_client_certificate=certificate)
    assert (reason is None) == allowed
    assert "s3cre" not in f"{reason} {access}"


@pytest.fixture
def load(tmp_path):
    def load(reports, keys=None, **source):
        config = stack.allocator_config({"app": []}, ["c0"], "1s", reports=reports) | (keys or {})
        return ConfigSource(stack.write_yaml(tmp_path / "a.yaml", config), **source).load()

    return load


def test_a_config_that_anyone_could_report_to_is_refused_where_it_was_written(load):
    with pytest.raises(ConfigError, match=r"a.yaml:\d+: steelyard.reports: refusing .* on :8080"):
        load({"enabled": True})
    with pytest.raises(ConfigError, match=r"STEELYARD_SETTINGS:1: reports: .*_REPORTS_TOKEN"):
        load({}, settings="reports: {enabled: true}")


def test_each_way_to_guard_reports_loads(load):
    on = {"enabled": True}
    load({"enabled": False})
    load(on | {"token_file": "token"})
    load(on | {"allow_unauthenticated": True})
    load(on, reports_token="s3cret")
    load(on, {"https": HTTPS})
    load(on, flags={"listen_addr": "[::1]:8080"})


def test_a_token_that_no_header_could_hold_is_refused_and_not_shown(load):
    with pytest.raises(ConfigError, match="STEELYARD_REPORTS_TOKEN: a token must be") as caught:
        load({"enabled": True}, reports_token="s3cret\nmore")
    assert "s3cret" not in str(caught.value)
