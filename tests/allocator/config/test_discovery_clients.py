"""The HTTP clients that the allocator runs itself get warnings for what a job's is refused for."""

import pytest

from allocator.config.loading import ConfigSource
from steelyard.daemon import credentials
from steelyard.daemon.http_client import TlsConfig

PLACES = {
    "job": "config: {scrape_configs: [{job_name: a, %s}]}",
    "collectors_from": "steelyard: {collectors_from: {%s}}\n"
    "config: {scrape_configs: [{job_name: a}]}",
}
KINDS = {
    "http_sd_configs": "url: 'https://a/sd'",
    "kubernetes_sd_configs": "role: pod, api_server: 'https://a'",
}
MISTAKES = {
    "proxy_url: 'proxy:3128'": ("proxy_url",),
    "proxy_url: 'socks5://proxy:1080'": ("proxy_url",),
    "proxy_url: 'http://p', proxy_from_environment: true": ("proxy_from_environment",),
    "tls_config: {min_version: TLS1.2}": ("tls_config", "min_version"),
    "tls_config: {min_version: TLS13, max_version: TLS12}": ("tls_config", "max_version"),
    "http_headers: {Host: {values: [b]}}": ("http_headers", "Host"),
    "basic_auth: {username: u, password_ref: r}": ("basic_auth", "password_ref"),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", KINDS)
def test_each_mistake_is_named_and_good_settings_load(place, kind, tmp_path):
    def load(keys):
        (path := tmp_path / "a.yaml").write_text(
            PLACES[place] % f"{kind}: [{{{KINDS[kind]}, {keys}}}]"
        )
        return [each for each in ConfigSource(path).load()[1] if kind in each.key]

    assert not load("proxy_url: 'http://proxy:3128', tls_config: {min_version: TLS12}")
    for keys, key in MISTAKES.items():
        problem = load(keys)[-1]
        assert problem.key[-len(key) - 2 :] == (kind, 0, *key)
        assert "global" not in problem.message


def test_tls_versions_are_applied(tmp_path):
    newest = credentials.tls_context(TlsConfig(min_version="TLS13"), tmp_path)
    older = credentials.tls_context(TlsConfig(max_version="TLS12"), tmp_path)
    assert (newest.minimum_version.name, older.maximum_version.name) == ("TLSv1_3", "TLSv1_2")
