"""A file with every key that the OpenTelemetry operator 0.165 can write, in its own forms."""

import pytest

from allocator.config.loading import ConfigSource
from steelyard.daemon.documents import ConfigError

EVERY_KEY = """\
allocation_fallback_strategy: consistent-hashing
allocation_strategy: per-node
allow_insecure_auth_secrets: true
collector_not_ready_grace_period: 1m30s
collector_selector: null
config:
  global:
    external_labels:
      site: east
    scrape_interval: 20s
  scrape_configs:
  - job_name: app
    tls_config:
      min_version: TLS12
filter_strategy: ""
https:
  ca_file_path: /tls/ca.crt
  cipher_suites:
  - TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256
  curve_preferences:
  - 29
  enabled: true
  listen_addr: :8443
  min_version: VersionTLS12
  tls_cert_file_path: /tls/tls.crt
  tls_key_file_path: /tls/tls.key
prometheus_cr:
  allow_namespaces: []
  deny_fs_access_through_sms: true
  deny_namespaces:
  - sandbox
  enabled: true
  evaluation_interval: 30s
  pod_monitor_namespace_selector: null
  pod_monitor_selector: null
  probe_namespace_selector: null
  probe_selector: null
  scrape_classes:
  - attachMetadata:
      node: true
    authorization:
      credentialsFile: /mesh/token
    default: true
    fallbackScrapeProtocol: PrometheusText0.0.4
    metricRelabelings: []
    name: mesh
    relabelings:
    - action: HashMod
      modulus: 2e+06
      targetLabel: bucket
    tlsConfig:
      insecureSkipVerify: true
  scrape_config_namespace_selector: null
  scrape_config_selector: null
  scrape_interval: 1.5s
  scrape_protocols:
  - PrometheusProto
  secret_namespaces:
  - shop
  service_monitor_namespace_selector:
    matchlabels: {}
    matchexpressions: []
  service_monitor_selector:
    matchlabels: {}
    matchexpressions:
    - key: release
      operator: Exists
      values: []
telemetry:
  metrics:
    readers:
    - periodic:
        interval: 15000
        timeout: 5000
        exporter:
          otlp_grpc:
            endpoint: otel.example:4317
            headers:
            - name: x-tenant
              value: ""
            temporality_preference: low_memory
            tls:
              insecure: true
    - periodic:
        exporter:
          otlp_http:
            endpoint: https://otel.example/
"""


def load(folder, text):
    (path := folder / "targetallocator.yaml").write_text(text)
    return ConfigSource(path, flags={"collector_namespace": "monitoring"}).load()


def test_each_key_is_read_with_no_warning(tmp_path):
    config, warnings = load(tmp_path, EVERY_KEY)
    assert warnings == []
    assert (config.fallback_strategy, config.relabels) == ("consistent-hashing", False)
    assert (config.selects_collectors, config.collector_not_ready_grace_period) == (True, 90)
    assert str(config.https.listen_addr) == ":8443"
    monitors = config.prometheus_cr
    assert (monitors.scrape_interval, monitors.service_monitor_selector.query) == (1.5, "release")
    assert monitors.scrape_classes[0].relabelings[0].modulus == 2_000_000
    assert [reader.exporter.chosen.url for reader in config.telemetry.readers] == [
        "http://otel.example:4317",
        "https://otel.example/v1/metrics",
    ]


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("scrape_interval: 1.5s", "scrape_interval: 0s", "prometheus_cr.scrape_interval"),
        ("- PrometheusProto", "- JSON", "prometheus_cr.scrape_protocols[0]"),
        ("allow_namespaces: []", "allow_namespaces: [shop]", "prometheus_cr.deny_namespaces"),
        ("interval: 15000", "interval: -1", "telemetry.metrics.readers[0].periodic.interval"),
    ],
)
def test_a_value_that_cannot_work_is_refused_by_its_key(tmp_path, old, new, key):
    with pytest.raises(ConfigError) as refusal:
        load(tmp_path, EVERY_KEY.replace(old, new))
    [problem] = refusal.value.problems
    assert f" {key}: " in str(problem)
