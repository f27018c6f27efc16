import json
import textwrap

import pytest

from allocator.config.loading import ConfigSource
from steelyard.daemon.documents import ConfigError

MINIMAL = """\
allocation_strategy: least-weighted
steelyard:
  collectors: [{name: c0}]
config:
  scrape_configs:
    - job_name: app
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, **settings):
        path = tmp_path / "ta.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        config, warnings = ConfigSource(path.relative_to(tmp_path), **settings).load()
        return config, list(map(str, warnings))

    return load


def with_job(text):
    """The text starts on line 7."""
    return MINIMAL + textwrap.indent(textwrap.dedent(text), " " * 6) + "\n"


def with_rule(rule):
    return with_job(f"relabel_configs: [{rule}]")


def with_setting(line):
    """The line is line 3."""
    return MINIMAL.replace("steelyard:\n", f"steelyard:\n  {line}\n")


def with_https(keys):
    files = "ca_file_path: a, tls_cert_file_path: b, tls_key_file_path: c"
    return MINIMAL + f"https: {{enabled: true, {files}, {keys}}}"


def with_fallback(name):
    section = f"{{per_node: {{fallback_strategy: {{name: {name}}}}}}}"
    return MINIMAL + f"allocation_strategy_config: {section}\n"


def with_exporter(exporter):
    return MINIMAL + f"telemetry: {{metrics: {{readers: [periodic: {{exporter: {exporter}}}]}}}}"


def served(config, reveal=False):
    return config.config.jobs()[0].for_collectors(reveal_secrets=reveal)


JOB = "ta.yaml:7: config.scrape_configs[0]."
RULE = JOB + "relabel_configs[0]."


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "ta.yaml: the file is empty"),
        ("- a list", "ta.yaml:1: expected a mapping"),
        ("config: {}", "ta.yaml:1: config.scrape_configs: at least one job is required"),
        (MINIMAL + "---\na: b", "ta.yaml:8: a second YAML document"),
        (
            MINIMAL.replace("least-weighted", "least"),
            "ta.yaml:1: allocation_strategy: should be 'least-weighted', ",
        ),
        (MINIMAL + "listen_addr: 8080", "ta.yaml:7: listen_addr: '8080' is not an address"),
        (MINIMAL + "https: {enabled: true}", "ta.yaml:7: https.ca_file_path: required when"),
        (with_https("min_version: TLS13"), "https.min_version: should be one of VersionTLS10, "),
        (
            with_https("cipher_suites: [TLS_AES_128_GCM]"),
            "https.cipher_suites[0]: unknown cipher suite 'TLS_AES_128_GCM'; did you mean",
        ),
        (with_https("curve_preferences: [23, 7]"), "https.curve_preferences[1]: unknown curve"),
        (with_https("curve_preferences: [4588]"), "cannot be limited to post-quantum curves"),
        (with_fallback("per-node"), "per_node.fallback_strategy.name: should be 'least-weighted'"),
        (with_exporter("{}"), "periodic.exporter: needs exactly one of otlp_grpc and otlp_http"),
        (with_exporter("{otlp_http: {endpoint: 'otel:4318'}}"), "endpoint: write it like https"),
        (with_exporter("{otlp_grpc: {endpoint: '${env:UNSET_}'}}"), "otlp_grpc.endpoint: empty"),
        (with_job("sample_limit: 1.5e+00"), JOB + "sample_limit: should be a valid integer"),
        (with_job("sample_limit: 1e+19"), JOB + "sample_limit: should be less than"),
        (MINIMAL + "collector_selector: {}", "collector_selector: needs collector_namespace"),
        (
            MINIMAL + "    - job_name: app",
            "ta.yaml:7: config.scrape_configs[1].job_name: another job",
        ),
        (
            with_setting("rebalanse: {}"),
            "ta.yaml:3: steelyard.rebalanse: unknown key; did you mean 'rebalance'?",
        ),
        (with_setting("rebalance: {cooldwn: 1m}"), "did you mean 'cooldown'?"),
        (
            with_setting("rebalance: {interval: 60}"),
            "steelyard.rebalance.interval: '60' is not a duration",
        ),
        (with_setting("rebalance: {tolerance: 10}"), "tolerance: should be less than 1, not '10'"),
        (
            with_setting("max_load: lots"),
            "ta.yaml:3: steelyard.max_load: should be a valid integer, not 'lots'",
        ),
        (with_setting("weight_overrides: [{match: {a: b}}]"), "needs a weight, or dedicated"),
        (
            with_setting("weight_overrides: [{match: {a: '('}, weight: 1}]"),
            "match.a: invalid regex '('",
        ),
        (
            MINIMAL.replace("{name: c0}", "{name: c0}, {name: c0}"),
            "collectors[1].name: another collector",
        ),
        (
            with_job("cosnul_sd_configs: []"),
            JOB + "cosnul_sd_configs: no such kind of discovery; did you mean 'consul_sd_configs'?",
        ),
        (
            with_job("scrape_timeout: 2m"),
            JOB + "scrape_timeout: longer than the scrape interval of 1m",
        ),
        (with_job("scrape_interval: 1.5s"), JOB + "scrape_interval: '1.5s' is not a duration"),
        (with_job("scrape_protocols: [JSON]"), JOB + "scrape_protocols[0]: should be"),
        (
            with_job("bearer_token: x\nbasic_auth: {username: u}"),
            JOB + "bearer_token: cannot be set together",
        ),
        (with_job("tls_config: {min_version: TLS1.2}"), JOB + "tls_config.min_version: should be"),
        (with_job("proxy_url: 127.0.0.1:3128"), JOB + "proxy_url: write it like http://"),
        (with_job("no_proxy: a.example"), JOB + "no_proxy: applies only together with proxy_url"),
        (with_job("http_headers: {host: {values: [a]}}"), JOB + "http_headers.host: Prometheus"),
        (
            with_job("scrape_protocols: [PrometheusProto, PrometheusProto]"),
            JOB + "scrape_protocols: must list at least one protocol, and none twice",
        ),
        (
            with_job(
                "oauth2: {client_id: a, token_url: u, client_secret: s, client_secret_file: f}"
            ),
            JOB + "oauth2.client_secret_file: cannot be set together with client_secret",
        ),
        (
            MINIMAL + "  global: {metric_name_escaping_scheme: dashes}",
            "underscores, dots, values (it comes from global)",
        ),
        (with_job("file_sd_configs: [{files: [a.txt]}]"), "files[0]: 'a.txt' must end in .json"),
        (with_job("http_sd_configs: [{url: 'sd:80'}]"), "url: must start with http://"),
        (with_rule("{action: swap}"), RULE + "action: should be 'replace'"),
        (with_rule("{regex: a}"), RULE + "target_label: required by the action replace"),
        (with_rule("{action: hashmod, target_label: a}"), RULE + "modulus: required"),
        (with_rule("{action: keep, regex: '(?<=a)'}"), RULE + "regex: invalid regex '(?<=a)'"),
        (
            with_rule("{action: keepequal, target_label: a, regex: (.*)}"),
            RULE + "regex: cannot be set",
        ),
        (
            with_rule("{action: labeldrop, source_labels: []}"),
            RULE + "source_labels: cannot be set",
        ),
        (
            with_rule("{action: lowercase, target_label: a, replacement: b}"),
            RULE + "replacement: cannot",
        ),
    ],
    ids=lambda value: value.strip().rpartition("\n")[2].strip()[-40:],
)
def test_an_error_names_the_place_and_the_cause(load, text, error):
    with pytest.raises(ConfigError) as refusal:
        load(text)
    assert error in str(refusal.value)


def test_every_error_is_reported_at_once(load):
    with pytest.raises(ConfigError) as refusal:
        load(with_job("scheme: ftp\nsample_limit: -1").replace("{name: c0}", "{nam: c0}"))
    assert [problem.line for problem in refusal.value.problems] == [3, 3, 7, 8]


def test_an_error_never_quotes_a_secret(load):
    with pytest.raises(ConfigError) as refusal:
        load(with_job("basic_auth: hunter2\nauthorization: {credentials: [hunter2]}"))
    assert len(refusal.value.problems) == 2
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (
            MINIMAL + "filter_stratgy: x",
            "ta.yaml:7: filter_stratgy: unknown key; did you mean 'filter_strategy'?",
        ),
        (with_rule("{action: keep, source_label: [a]}"), "did you mean 'source_labels'?"),
        (
            with_setting("max_load: 5").replace("allocation_strategy: least-weighted", ""),
            "consistent-hashing ignores weights",
        ),
        (MINIMAL + "filter_strategy: relabel", "neither relabel-config nor none"),
        (with_https("min_version: VersionTLS10"), "nothing older than 1.2"),
        (with_https("cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]"), "lacks TLS_RSA_WITH_RC4_128_SHA"),
        (with_https("curve_preferences: [4588, 29, 24]"), "only 29 (X25519) is offered"),
        (MINIMAL.replace("[{name: c0}]", "[]"), "no collector is listed"),
        (with_job("basic_auth: {username: u, password: p}"), "the secrets of job 'app' are masked"),
    ],
)
def test_a_likely_mistake_gets_one_warning(load, text, warning):
    (found,) = load(text)[1]
    assert warning in found


def test_a_file_from_the_operator_loads_without_a_word(load):
    operators = """\
collector_namespace: monitoring
collector_selector: {matchlabels: {app.kubernetes.io/part-of: opentelemetry}, matchexpressions: []}
filter_strategy: relabel-config
allocation_fallback_strategy: ""
prometheus_cr: {enabled: false, scrape_interval: 30s}
https:
"""
    assert load(MINIMAL + operators)[1] == []


@pytest.mark.parametrize("strategy", ["none", "''"])
def test_filtering_can_be_turned_off(load, strategy):
    config, warnings = load(MINIMAL + f"filter_strategy: {strategy}")
    assert (config.relabels, warnings) == (False, [])


def test_the_newer_key_for_the_fallback_beats_the_older(load):
    older = "allocation_fallback_strategy: consistent-hashing"
    assert load(MINIMAL + older)[0].fallback_strategy == "consistent-hashing"
    config, warnings = load(with_fallback("least-weighted") + older)
    assert (config.fallback_strategy, warnings) == ("least-weighted", [])


@pytest.mark.parametrize(
    ("name", "can_agree"), [("least-weighted", False), ("consistent-hashing", True)]
)
def test_whether_replicas_can_agree_follows_either_key_for_the_fallback(load, name, can_agree):
    for text in with_fallback(name), MINIMAL + f"allocation_fallback_strategy: {name}":
        config, _ = load(text.replace("least-weighted", "per-node", 1))
        assert config.replicas_can_agree == can_agree


def test_large_numbers_are_read_as_the_operator_writes_them(load):
    text = with_job("""\
        sample_limit: 1e+06
        from_the_future: 2.5e+07
        params: {id: [1e+06]}
        relabel_configs: [{action: hashmod, target_label: a, modulus: 1.234567e+06}]
        """)
    job = served(load(text + "  global: {label_limit: 9.007199254740993e+15}")[0])
    numbers = job["sample_limit"], job["from_the_future"], job["relabel_configs"][0]["modulus"]
    assert json.dumps(numbers) == "[1000000, 25000000, 1234567]"
    assert (job["label_limit"], job["params"]) == (2**53 + 1, {"id": ["1e+06"]})


def test_global_is_folded_into_each_job(load):
    config, _ = load(MINIMAL + "  global: {scrape_interval: 90s, sample_limit: 5}")
    job = served(config)
    assert (job["scrape_interval"], job["scrape_timeout"], job["sample_limit"]) == (
        "1m30s",
        "10s",
        5,
    )
    assert served(load(with_job("scrape_interval: 5s"))[0])["scrape_timeout"] == "5s"


@pytest.mark.parametrize(
    ("defaults", "own", "schemes"),
    [
        ("validation_scheme: legacy", "", ("legacy", "underscores")),
        ("", "validation_scheme: legacy", ("legacy", "underscores")),
        ("validation_scheme: legacy", "escaping_scheme: dots", ("legacy", "dots")),
        ("validation_scheme: legacy", "validation_scheme: utf8", ("utf8", None)),
        ("escaping_scheme: allow-utf-8", "validation_scheme: legacy", ("legacy", "underscores")),
        ("escaping_scheme: dots", "", (None, "dots")),
    ],
)
def test_the_escaping_scheme_follows_the_validation_scheme(load, defaults, own, schemes):
    defaults, own = (line and f"metric_name_{line}" for line in (defaults, own))
    job = served(load(with_job(own) + f"  global: {{{defaults}}}")[0])
    assert tuple(job.get(f"metric_name_{k}_scheme") for k in ("validation", "escaping")) == schemes


def test_a_limit_of_zero_takes_the_global_one_but_false_stays_false(load):
    text = with_job("sample_limit: 0\nextra_scrape_metrics: false")
    job = served(load(text + "  global: {sample_limit: 5, extra_scrape_metrics: true}")[0])
    assert (job["sample_limit"], job["extra_scrape_metrics"]) == (5, False)


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("static_configs: [{targets: ['${env:NODE_IP}:10250']}]", "static_configs[0].targets[0]"),
        ("static_configs: [{targets: ['shard-$(SHARD):80']}]", "static_configs[0].targets[0]"),
        ("relabel_configs: [{action: keep, regex: $(NODE)}]", "relabel_configs[0].regex"),
        ("relabel_configs: [{target_label: a, replacement: '${POD}'}]", "[0].replacement"),
        ("relabel_configs: [{target_label: a, replacement: $$1}]", "[0].replacement"),
        ("bearer_token: '${env:hunter2}'", "bearer_token"),
    ],
)
def test_a_placeholder_that_nothing_fills_in_gets_a_warning(load, line, key):
    (warning,) = load(with_job(line) + "allow_insecure_auth_secrets: true")[1]
    assert f"{key}: job 'app' holds " in warning
    assert "hunter2" not in warning


def test_a_rule_is_read_for_shard_0_and_served_as_written(load):
    rule = {
        "action": "replace",
        "source_labels": ["a$(SHARD)"],
        "regex": "(?P<rest>.*)-$(SHARD)",
        "target_label": "b",
        "replacement": "${rest}${1}/$(SHARD)",
    }
    config, warnings = load(with_rule(json.dumps(rule)))
    assert (served(config)["relabel_configs"], warnings) == ([rule], [])
    (read,) = config.config.jobs()[0].relabel_configs
    assert (read.source_labels, read.replacement) == (["a0"], "${rest}${1}/0")
    assert read.regex.matches("x-0")


def test_values_reach_collectors_as_the_types_that_they_expect(load):
    config, _ = load(
        with_job("""\
        honor_labels: yes
        params: {v: [1.10, true]}
        from_the_future: {on: true, n: 3, code: 007, quoted: "4"}
        relabel_configs:
          - {action: KEEP, source_labels: [a], regex: true}
          - {action: keepequal, source_labels: [a], target_label: b}
          - {target_label: a, replacement: }
        """)
    )
    job = served(config)
    assert job["honor_labels"] is True
    assert job["params"] == {"v": ["1.10", "true"]}
    assert job["from_the_future"] == {"on": True, "n": 3, "code": "007", "quoted": "4"}
    assert job["relabel_configs"] == [
        {"action": "keep", "source_labels": ["a"], "regex": "true"},
        {"action": "keepequal", "source_labels": ["a"], "target_label": "b"},
        {"action": "replace", "target_label": "a", "replacement": ""},
    ]


@pytest.mark.parametrize(
    "secret",
    [
        "basic_auth: {username: u, password: hunter2}",
        "authorization: {credentials: hunter2}",
        "bearer_token: hunter2",
        "oauth2: {client_id: c, token_url: u, client_secret: hunter2}",
        "oauth2: {client_id: c, token_url: u, tls_config: {cert: c, key: hunter2}}",
        "tls_config: {cert: c, key: hunter2}",
        "proxy_url: http://proxy\nproxy_connect_header: {A: [hunter2]}",
        "http_headers: {A: {secrets: [hunter2]}}",
        "proxy_url: http://user:hunter2@proxy",
    ],
)
def test_secrets_are_masked_unless_revealed(load, secret):
    config, _ = load(with_job(secret))
    assert "hunter2" not in json.dumps(served(config))
    assert "hunter2" in json.dumps(served(config, reveal=True))


def test_a_bearer_token_is_served_as_authorization(load):
    job = served(load(with_job("bearer_token_file: /token"))[0])
    assert job["authorization"] == {"type": "Bearer", "credentials_file": "/token"}
    assert "bearer_token_file" not in job


def test_the_settings_variable_replaces_the_files_section(load):
    config, _ = load(with_setting("max_load: 5"), settings="collectors: [{name: other}]")
    assert ([c.name for c in config.steelyard.collectors], config.steelyard.max_load) == (
        ["other"],
        None,
    )
    with pytest.raises(ConfigError, match="STEELYARD_SETTINGS:1: handof: unknown key; did you"):
        load(MINIMAL, settings="handof: overlap")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n---\n{text}---\n# the end\n",
        lambda text: text.replace("app", "'app'").replace("5", '"5"'),
    ],
    ids=["CRLF", "BOM", "UTF-16", "empty documents", "quoted"],
)
def test_a_file_as_people_save_it_means_the_same(load, save):
    text = with_job("sample_limit: 5\nstatic_configs: [{targets: [a], labels: {town: Zürich}}]")
    assert load(save(text)) == load(text)
