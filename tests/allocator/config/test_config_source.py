"""Which files a loaded configuration watches, and whom it blames for a flag's value."""

import pytest

from allocator.config.loading import ConfigSource
from lab.servers import run
from steelyard.daemon.files import stamps


def test_files_that_were_just_read_have_not_changed(tmp_path):
    for name in "a.yaml", "b.yaml", "main.yaml":
        (tmp_path / name).write_text("scrape_configs: []")
    source = ConfigSource(tmp_path / "main.yaml")
    for name in "a.yaml", "b.yaml":
        source.path.write_text(f"config: {{scrape_config_files: [{name}]}}")
        source.watch.stamps |= stamps([source.path])  # as when it reports that change
        source.load()
        assert source.watch.stamps == stamps([source.path, tmp_path / name])

    source.path.write_text("config: {scrape_configs: [{job_name: a}]}")
    source.load()
    assert source.watch.stamps != stamps(source.files()), "it may have changed after it was read"


@pytest.mark.parametrize(
    ("flag", "start"),
    [
        ("--https-min-version=TLS1.2", "--https-min-version: should be one of"),
        ("--https-min-version=VersionTLS10", "warning: --https-min-version: Python's TLS"),
        ("--https-cipher-suites=TLS_AES_128_GCM_SHA256,x", "--https-cipher-suites: unknown"),
        ("--https-ca-file=", "--https-ca-file: required"),
    ],
)
def test_a_flag_is_blamed_for_its_own_value(flag, start, tmp_path):
    (path := tmp_path / "a.yaml").write_text(
        "https: {enabled: true, min_version: VersionTLS12, ca_file_path: a,"
        " tls_cert_file_path: b, tls_key_file_path: c}\n"
        "config: {scrape_configs: [{job_name: a}]}"
    )
    assert start in run("steelyard-allocator", f"--config-file={path}", "--check", flag).stderr
