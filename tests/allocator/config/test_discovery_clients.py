"""The HTTP clients that the allocator runs itself are checked as a job's is."""

import pytest

from allocator.config.loading import ConfigSource
from steelyard.daemon.documents import ConfigError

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
        ConfigSource(path).load()

    load("proxy_url: 'http://proxy:3128', tls_config: {min_version: TLS12}")
    for keys, key in MISTAKES.items():
        with pytest.raises(ConfigError) as raised:
            load(keys)
        [problem] = raised.value.problems
        assert problem.key[-len(key) - 2 :] == (kind, 0, *key)
        assert "global" not in problem.message
