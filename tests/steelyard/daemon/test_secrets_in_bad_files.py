"""A secret that is written badly, or in the wrong place, is not quoted in the complaint."""

import pytest

from allocator.config.loading import ConfigSource
from metricsd.config import loading as config
from steelyard.daemon.documents import ConfigError
from tests.support.leaks import leaks, secret

# S stands for the secret.
BAD_YAML = [
    "password: *S",
    "password: @S",
    "password: %S",
    'password: "S',
    'password: "\\qS"',
    "password: S: x",
    "password: {S}",
    "password: [S]",
    "password: S, password: S",
    "password:S",
    "password: \x01S",
]
BAD_JOBS = [
    "basic_auth: S",
    "basic_auth: [u, S]",
    "basic_auth: {password: S, password_file: f}",
    "authorization: Bearer S",
    "bearer_token: {value: S}",
    "http_headers: {X-Key: S}",
    "http_headers: {X-Key: {secrets: S}}",
    "oauth2: {client_secret: S}",
    "tls_config: {key: S}",
    "consul_sd_configs: [{token: S, tokn: S}]",
    "http_sd_configs: ['http://u:S@a']",
    "http_sd_configs: [{url: 'u:S@a'}]",
    "http_sd_configs: [{url: 'http://u:[S]@a'}]",
    "http_sd_configs: [{url: 'http://u:S\u2100@a'}]",
    "kubernetes_sd_configs: [{role: pod, bearer_token: S}]",
    "static_configs: [{targets: [a], token: S}]",
]
BAD_DATASOURCES = [
    "url: 'http://u:S@a'",
    "url: 'http://u:S/@a'",
    "url: 'http://a?token=S'",
    "basicAuth: {username: u, password: S}",
    "basicAuth: 'u:S'",
    "bearerToken: S",
    "headers: ['Authorization: Bearer S']",
    "headers: {Authorization:Bearer S}",
    'headers: {X-Key: "S\\n"}',
    "headers: {X-Key: [S]}",
]
BAD_SETTINGS = [
    "S",
    "metricsd: {token: S}",
    "metricsd: 'u:S@a:1'",
    "metricsd: {address: 'u:S@a:1'}",
    "metricsd: {address: ['http://a:1?token=S']}",
]


def planted(text):
    return text.replace("S", secret("value"))


def allocator_complaints(tmp_path, job="", settings=None):
    path = tmp_path / "allocator.yaml"
    path.write_text(
        f"config: {{scrape_configs: [{{job_name: j, {job}}}]}}\n"
        "steelyard: {collectors: [{name: c}]}"
    )
    try:
        return "\n".join(map(str, ConfigSource(path, settings).load()[1]))
    except ConfigError as error:
        return str(error)


def check(complaints):
    assert complaints
    assert leaks(complaints) == []


@pytest.mark.parametrize("keys", [*BAD_JOBS, *(f"basic_auth: {{{each}}}" for each in BAD_YAML)])
def test_a_job(tmp_path, keys):
    check(allocator_complaints(tmp_path, job=planted(keys)))


@pytest.mark.parametrize("settings", BAD_SETTINGS)
def test_the_settings_variable(tmp_path, settings):
    check(allocator_complaints(tmp_path, settings=planted(settings)))


@pytest.mark.parametrize("keys", BAD_DATASOURCES)
def test_a_datasource(tmp_path, keys):
    path = tmp_path / "metricsd.yaml"
    path.write_text(
        "apiVersion: steelyard.dev/v1\nkind: Datasource\nmetadata: {name: d}\n"
        f"spec: {{prometheus: {{query: up, {planted(keys)}}}}}"
    )
    with pytest.raises(ConfigError) as caught:
        config.load(path, "http://127.0.0.1:9090")
    check(str(caught.value))
