"""Generated jobs, judged by the loader and by promtool."""

import json
import random
import re

import pytest

from allocator.config.loading import ConfigSource
from lab.servers import run
from steelyard.daemon.documents import ConfigError

JWT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
PROTOCOLS = ["PrometheusProto", "PrometheusText0.0.4", "OpenMetricsText1.0.0"]
PROXY = {
    "proxy_url": [
        *("", "http://proxy:3128", "socks5://u:p%40@[::1]:1080/", "https://proxy"),
        *("127.0.0.1:3128", "http://proxy:port", "http://u:100%@proxy", "http://a b", "http://[x]"),
    ],
    "no_proxy": ["", "a.example"],
    "proxy_from_environment": [True, False],
    "proxy_connect_header": [{}, {"A": ["b"]}],
}
TLS = {
    "min_version": ["TLS10", "TLS12", "TLS1.2", "tls12", "VersionTLS12", ""],
    "max_version": ["TLS12", "TLS13", "1.3"],
    "insecure_skip_verify": [True, "maybe"],
    # No inline cert or key: promtool, unlike a collector, refuses one beside the other's file.
    **{key: ["x"] for key in ("ca", "ca_file", "cert_file", "key_file")},
}
OAUTH2 = {
    "grant_type": [JWT, "client_credentials"],
    "signature_algorithm": ["RS512", "HS256"],
    "client_id": [""],
    "token_url": [""],
    "tls_config": [TLS],
    "client_secret": ["x"],
    "client_secret_file": ["x"],
    "client_certificate_key": ["x"],
    "client_certificate_key_file": ["x"],
    **PROXY,
}
RULE = {
    "action": ["replace", "keep", "hashmod", "labelmap", "labeldrop", "lowercase", "keepequal"],
    "source_labels": [["a"], ["a.b"], [""], []],
    "target_label": ["a", "a.b", "${1}_x", "$1.x", "1a", "$"],
    "replacement": ["$1", "a.b", "x_${1}", ""],
    "regex": ["(.+)", "(", "$(SHARD)", "[$(SHARD)-+]"],
    "modulus": [0, 1e06, -1],
    "separator": [";", "|"],
}
INHERITED = {
    "scrape_interval": ["0s", "5s", "1d", "1.5s", "300y"],
    "scrape_timeout": ["0s", "1s", "30s", "2m"],
    "scrape_protocols": [[], PROTOCOLS, PROTOCOLS[:1] * 2, ["JSON"], ["OpenMetricsText2.0.0"]],
    "metric_name_validation_scheme": ["utf8", "legacy", "legacy", "ascii"],
    "metric_name_escaping_scheme": ["", "allow-utf-8", "underscores", "dots", "values", "dashes"],
    "body_size_limit": ["0", "10MB", "1.5GiB", "1MB1B", "1MB1KiB", "1.2.3MB", ".B", "9EB", "10"],
    "sample_limit": [0, 5, 1e06, 1e18, -1],
}
JOB = {
    **INHERITED,
    **PROXY,
    "fallback_scrape_protocol": ["PrometheusText0.0.4", "JSON"],
    "tls_config": [TLS] * 3,
    "oauth2": [OAUTH2] * 3,
    "basic_auth": [{key: ["x"] for key in ("username", "username_file", "password_file")}],
    "authorization": [{"type": ["Bearer", " Basic ", ""], "credentials_file": ["x"]}],
    "bearer_token": ["", "x"],
    "http_headers": [
        {name: {"values": ["x"]}}
        for name in ("Host", "accept", "USER-AGENT", "X-Amz-Date", "X-Tenant", "authorization")
    ],
    "relabel_configs": [RULE] * 6,
    "metric_relabel_configs": [RULE] * 2,
}
REQUIRED = {"oauth2": {"client_id": "a", "token_url": "u"}, "rule": {"target_label": "a"}}


def section(rng, choices, most):
    keys = rng.choices(list(choices), [len(values) for values in choices.values()], k=most)
    return {key: value(rng, key, rng.choice(choices[key])) for key in keys[: rng.randint(1, most)]}


def value(rng, key, choice):
    if choice is RULE:
        return [rng.choice([{}, REQUIRED["rule"], REQUIRED["rule"]]) | section(rng, RULE, 3)]
    if key in ("tls_config", "oauth2", "basic_auth", "authorization"):
        return REQUIRED.get(key, {}) | section(rng, choice, 3)
    return choice


def generated(rng):
    job = {"job_name": "a"} | section(rng, JOB, 3)
    defaults = rng.choice([{}, {"metric_name_validation_scheme": "legacy"}])
    return {
        "global": defaults | (section(rng, INHERITED, 2) if rng.random() < 0.3 else {}),
        "scrape_configs": [job],
    }


def accepted_by(promtool, folder, configs):
    """The numbers of those that it loads, with $(SHARD) replaced as a collector does."""
    folder.mkdir()
    for number, config in configs.items():
        (folder / str(number)).write_text(json.dumps(config).replace("$(SHARD)", "0"))
    done = run(promtool, "check", "config", "--syntax-only", *map(str, configs), cwd=folder)
    return set(map(int, re.findall(r"SUCCESS: (\d+) is valid", done.stdout)))


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """The configs, and for each either what collectors would be served, or the loader's error."""
    rng, path = random.Random(1), tmp_path_factory.mktemp("jobs") / "allocator.yaml"
    configs, served, errors = {n: generated(rng) for n in range(3000)}, {}, {}
    for number, config in configs.items():
        path.write_text(json.dumps({"config": config}))
        try:
            (job,) = ConfigSource(path).load()[0].config.jobs()
            served[number] = {"scrape_configs": [job.for_collectors(reveal_secrets=True)]}
        except ConfigError as error:
            errors[number] = error.problems[0]
    assert min(len(served), len(errors)) > 600
    return configs, served, errors


def test_nothing_that_prometheus_loads_is_refused_and_all_that_is_served_loads(
    verdicts, current_promtool, tmp_path
):
    configs, served, errors = verdicts
    valid = accepted_by(current_promtool, tmp_path / "written", configs)
    assert [(configs[number], str(errors[number])) for number in errors.keys() & valid] == []
    loaded = accepted_by(current_promtool, tmp_path / "served", served)
    assert [served[number] for number in served.keys() - loaded] == []


def test_an_older_prometheus_loads_what_is_served_too(verdicts, promtool_3, tmp_path):
    newer = re.compile(r"OpenMetricsText2|grant_type|client_certificate_key|signature_algorithm")
    served = {n: config for n, config in verdicts[1].items() if not newer.search(str(config))}
    loaded = accepted_by(promtool_3, tmp_path / "served", served)
    assert [served[number] for number in served.keys() - loaded] == []
