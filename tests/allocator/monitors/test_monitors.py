"""From a monitor to its jobs."""

import pytest
import yaml

from allocator.config.monitors import PrometheusCr
from allocator.config.settings import Discovery
from allocator.monitors.generation import KINDS, Monitor
from allocator.targets.target import Dropped, TargetBuilder
from steelyard.daemon import documents, schema
from steelyard.daemon.fields import sections
from tests.support.monitors import assert_prometheus_accepts

CONTENTS = {
    "Secret shop/login": {
        "user": b"ann",
        "password": b"hunter2",
        "binary": b"hunter2\xff",
        "control": b"hunter2\x7f",
    },
    "ConfigMap shop/trust": {"ca": b"the CA"},
}
USER, PASSWORD = "{name: login, key: user}", "{name: login, key: password}"
CLASSES = """
scrape_classes:
- name: plain
  default: true
  relabelings: [{targetLabel: class, replacement: plain}]
  metricRelabelings: [{action: labeldrop, regex: noise}]
  fallbackScrapeProtocol: PrometheusText0.0.4
  attachMetadata: {node: true}
- name: mesh
  tlsConfig: {caFile: /mesh/ca, certFile: /mesh/cert, keyFile: /mesh/key, serverName: mesh}
  authorization: {credentialsFile: /mesh/token}
"""


def settings_from(text):
    return schema.validate(PrometheusCr, documents.parse(text, "file")[0])


def generate(kind, spec, settings="{}", **limits):
    kind = next(each for each in KINDS if each.name == kind)
    spec = yaml.safe_load(spec) if isinstance(spec, str) and ": " in spec else spec
    monitor = Monitor(kind, "shop", "web", spec, settings_from(settings), Discovery(**limits))
    return monitor.generate({each: CONTENTS.get(str(each), "gone") for each in monitor.holders})


def job_of(kind, spec, settings="{}"):
    outcome = generate(kind, spec, settings)
    assert outcome.problems == ()
    (job,) = outcome.jobs
    return job


def served(job):
    return job.for_collectors(reveal_secrets=True)


def final_labels(job, address="198.51.100.1:80", **meta):
    """None if the target is dropped."""
    discovered = {f"__meta_kubernetes_{name}": value for name, value in meta.items()}
    target = TargetBuilder(job).build({"__address__": address, **discovered})
    if isinstance(target, Dropped):
        return None
    shown = ("__address__", "__param_target") if "__param_target" in target.labels else ()
    return {k: v for k, v in target.labels.items() if k in shown or not k.startswith("__")}


def labelled(kind, **labels):
    return {f"{kind}_label_{key}": value for key, value in labels.items()} | {
        f"{kind}_labelpresent_{key}": "true" for key in labels
    }


def test_a_bare_interval_in_the_settings_is_nanoseconds():
    settings = "{scrape_interval: 15000000000, evaluation_interval: 30000000000}"
    assert job_of("ServiceMonitor", "endpoints: [{}]", settings).scrape_interval == 15


def test_each_endpoint_is_a_job_that_needs_no_global_section():
    spec = "endpoints: [{}, {interval: 5s, scrapeProtocols: [ignored]}, {scrapeTimeout: 20s}]"
    jobs = generate("ServiceMonitor", spec, "scrape_interval: 1m0s").jobs

    assert [(job.job_name, job.scrape_interval, job.scrape_timeout) for job in jobs] == [
        ("serviceMonitor/shop/web/0", 60, 10),
        ("serviceMonitor/shop/web/1", 5, 5),
        ("serviceMonitor/shop/web/2", 60, 20),
    ]
    assert jobs[1].scrape_protocols[0] == "OpenMetricsText1.0.0"


@pytest.mark.parametrize(
    ("role", "meta"), [("EndpointSlice", "endpointslice"), ("Endpoints", "endpoint")]
)
def test_a_service_monitor_labels_its_targets(role, meta):
    job = job_of(
        "ServiceMonitor",
        f"""
        serviceDiscoveryRole: {role}
        jobLabel: app.kubernetes.io/name
        targetLabels: [team, unset]
        podTargetLabels: [example.com/tier]
        endpoints: [{{port: http}}]
        """,
    )
    found = {
        "namespace": "shop",
        "service_name": "front",
        "pod_container_name": "app",
        f"{meta}_port_name": "http",
        f"{meta}_address_target_kind": "Pod",
        f"{meta}_address_target_name": "front-0",
        "pod_name": "front-0",
        **labelled("service", team="a"),
        **labelled("pod", example_com_tier="gold"),
    }

    assert job.kubernetes_sd_configs[0].role == role.lower()
    assert final_labels(job, **found) == {
        "job": "front",
        "instance": "198.51.100.1:80",
        "namespace": "shop",
        "service": "front",
        "pod": "front-0",
        "container": "app",
        "endpoint": "http",
        "team": "a",
        "example_com_tier": "gold",
    }
    named = labelled("service", app_kubernetes_io_name="store")
    assert final_labels(job, **found, **named)["job"] == "store"
    assert final_labels(job, **found, pod_phase="Succeeded") is None
    assert final_labels(job, **found | {f"{meta}_port_name": "http2"}) is None


@pytest.mark.parametrize(
    ("endpoint", "matching", "label"),
    [
        ("{port: http}", {"pod_container_port_name": "http"}, "http"),
        ("{portNumber: 80}", {"pod_container_port_number": "80"}, None),
        ("{targetPort: 80}", {"pod_container_port_number": "80"}, "80"),
        ("{targetPort: http}", {"pod_container_port_name": "http"}, "http"),
    ],
)
def test_a_pod_monitor_picks_a_port(endpoint, matching, label):
    job = job_of("PodMonitor", f"podMetricsEndpoints: [{endpoint}]")
    labels = final_labels(job, **matching)

    assert (job.job_name, labels["job"]) == ("podMonitor/shop/web/0", "shop/web")
    assert labels.get("endpoint") == label
    assert final_labels(job, pod_container_port_name="x", pod_container_port_number="8") is None


SELECTOR = """
selector:
  matchLabels: {app: web}
  matchExpressions:
  - {key: tier, operator: In, values: [a, b]}
  - {key: stage, operator: NotIn, values: [test]}
  - {key: owner, operator: Exists}
  - {key: paused, operator: DoesNotExist}
podMetricsEndpoints: [{}]
"""


@pytest.mark.parametrize(
    ("change", "is_kept"),
    [
        ({}, True),
        ({"stage": "live", "tier": "a"}, True),
        ({"app": "web2"}, False),
        ({"tier": "c"}, False),
        ({"stage": "test"}, False),
        ({"owner": None}, False),
        ({"paused": ""}, False),
    ],
)
def test_a_selector_becomes_rules(change, is_kept):
    labels = {"app": "web", "tier": "b", "owner": ""} | change
    meta = labelled("pod", **{key: value for key, value in labels.items() if value is not None})
    assert (final_labels(job_of("PodMonitor", SELECTOR), **meta) is not None) == is_kept


def test_a_role_selector_moves_into_discovery():
    job = job_of("PodMonitor", SELECTOR + "selectorMechanism: RoleSelector")
    (selector,) = job.kubernetes_sd_configs[0].selectors

    assert selector.label == "app=web,tier in (a,b),stage notin (test),owner,!paused"
    assert final_labels(job) is not None


@pytest.mark.parametrize(
    ("selector", "names"),
    [("{}", ["shop"]), ("{matchNames: [a, b]}", ["a", "b"]), ("{any: true, matchNames: [a]}", [])],
)
def test_a_monitor_looks_in_its_own_namespace_by_default(selector, names):
    job = job_of("ServiceMonitor", f"{{namespaceSelector: {selector}, endpoints: [{{}}]}}")
    assert job.kubernetes_sd_configs[0].namespaces.names == names


def test_a_probe_sends_static_targets_to_its_prober():
    job = job_of(
        "Probe",
        """
        jobName: sites
        module: http_2xx
        params: [{name: module, values: [other]}, {name: debug, values: ["1"]}]
        prober: {url: "prober:9115"}
        targets: {staticConfig: {static: ["https://a.example/x"]}, ingress: {}}
        """,
    )

    assert (job.job_name, job.metrics_path) == ("probe/shop/web", "/probe")
    assert job.params == {"module": ["http_2xx"], "debug": ["1"]}
    assert (job.static_configs[0].labels, job.kubernetes_sd_configs) == ({"namespace": "shop"}, [])
    assert final_labels(job, "https://a.example/x") == {
        "job": "sites",
        "instance": "https://a.example/x",
        "__param_target": "https://a.example/x",
        "__address__": "prober:9115",
    }


def test_a_probe_builds_the_urls_of_ingresses():
    spec = "{prober: {url: prober}, targets: {ingress: {selector: {matchLabels: {public: 'y'}}}}}"
    job = job_of("Probe", spec)
    found = {"namespace": "shop", "ingress_name": "front"}
    found |= {"ingress_scheme": "https", "ingress_path": "/cart"}

    assert final_labels(job, "a.example", **found) is None
    assert final_labels(job, "a.example", **found, **labelled("ingress", public="y")) == {
        "job": "probe/shop/web",
        "instance": "https://a.example/cart",
        "namespace": "shop",
        "ingress": "front",
        "__param_target": "https://a.example/cart",
        "__address__": "prober",
    }


def test_a_scrape_config_has_every_kind_of_discovery():
    job = job_of(
        "ScrapeConfig",
        f"""
        jobName: mine
        staticConfigs: [{{targets: ["a:1"], labels: {{zone: z}}}}]
        fileSDConfigs: [{{files: [/targets/*.json], refreshInterval: 1m}}]
        dnsSDConfigs: [{{names: [a.example], type: A, port: 80}}]
        httpSDConfigs: [{{url: "http://sd.example", authorization: {{credentials: {PASSWORD}}}}}]
        kubernetesSDConfigs:
        - role: EndpointSlice
          kubeconfigFile: /never/read
          kubeconfig_file: /never/read
          namespaces: {{names: [a]}}
          selectors: [{{role: Pod, label: a=b}}]
        """,
    )
    (kubernetes,) = job.kubernetes_sd_configs

    assert (job.job_name, final_labels(job)["job"]) == ("scrapeConfig/shop/web", "mine")
    assert job.static_configs[0].labels == {"zone": "z"}
    assert (job.file_sd_configs[0].refresh_interval, job.dns_sd_configs[0].port) == (60, 80)
    assert job.http_sd_configs[0].authorization.credentials.get_secret_value() == "hunter2"
    assert (kubernetes.role, kubernetes.selectors[0].role) == ("endpointslice", "pod")
    assert kubernetes.kubeconfig_file is None
    assert not any(section.model_extra for _, section in sections(job))


EVERY_SETTING = f"""
scrapeInterval: 1m
scrapeTimeout: 30s
metricsPath: /m
scheme: HTTPS
params: {{a: [b]}}
honorLabels: true
honorTimestamps: false
trackTimestampsStaleness: true
enableCompression: false
enableHTTP2: false
followRedirects: false
sampleLimit: 1
targetLimit: 2
labelLimit: 3
labelNameLengthLimit: 4
labelValueLengthLimit: 5
keepDroppedTargets: 6
bodySizeLimit: 1.5MB
scrapeProtocols: [PrometheusProto]
fallbackScrapeProtocol: PrometheusText1.0.0
scrapeClassicHistograms: true
convertClassicHistogramsToNHCB: true
nativeHistogramBucketLimit: 7
nativeHistogramMinBucketFactor: 1100m
nameValidationScheme: Legacy
nameEscapingScheme: Dots
proxyUrl: http://proxy:3128
noProxy: a.example
proxyConnectHeader: {{Pass: [{PASSWORD}]}}
bearerTokenSecret: {{key: ""}}
oauth2:
  clientId: {{secret: {USER}}}
  clientSecret: {PASSWORD}
  tokenUrl: https://id.example
  scopes: [read]
tlsConfig:
  ca: {{configMap: {{name: trust, key: ca}}}}
  cert: {{secret: {USER}}}
  keySecret: {PASSWORD}
  minVersion: TLS12
relabelings: [{{action: Replace, targetLabel: a, replacement: "", regex: "", new: 1}}]
metricRelabelings: [{{action: LabelDrop, regex: id, sourceLabels: []}}]
fieldOfTheFuture: true
"""


def test_every_setting_reaches_the_job_and_prometheus_accepts_it(promtool_3, tmp_path):
    job = job_of("ScrapeConfig", EVERY_SETTING)

    assert served(job) == yaml.safe_load("""
        job_name: scrapeConfig/shop/web
        scrape_interval: 1m
        scrape_timeout: 30s
        metrics_path: /m
        scheme: https
        params: {a: [b]}
        honor_labels: true
        honor_timestamps: false
        track_timestamps_staleness: true
        enable_compression: false
        enable_http2: false
        follow_redirects: false
        sample_limit: 1
        target_limit: 2
        label_limit: 3
        label_name_length_limit: 4
        label_value_length_limit: 5
        keep_dropped_targets: 6
        body_size_limit: 1.5MB
        scrape_protocols: [PrometheusProto]
        fallback_scrape_protocol: PrometheusText1.0.0
        always_scrape_classic_histograms: true
        convert_classic_histograms_to_nhcb: true
        native_histogram_bucket_limit: 7
        native_histogram_min_bucket_factor: 1.1
        metric_name_validation_scheme: legacy
        metric_name_escaping_scheme: dots
        proxy_url: http://proxy:3128
        no_proxy: a.example
        proxy_connect_header: {Pass: [hunter2]}
        oauth2:
          {client_id: ann, client_secret: hunter2, token_url: "https://id.example", scopes: [read]}
        tls_config: {ca: the CA, cert: ann, key: hunter2, min_version: TLS12}
        relabel_configs:
        - {action: replace, source_labels: [job], target_label: __tmp_prometheus_job_name}
        - {action: replace, target_label: a, replacement: ""}
        metric_relabel_configs: [{action: labeldrop, regex: id}]
    """)
    assert "hunter2" not in str(job.for_collectors(reveal_secrets=False))
    assert_prometheus_accepts(promtool_3, tmp_path, [served(job)])


def variations(value):
    """`value` with each of its parts in turn removed, or replaced by something awkward."""
    yield from (None, "", " ", "0", "$(SHARD)", "%zz", "a b\n", "\u2028😀", -1, 2**64, True, [], {})
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: other} for other in variations(item))
    elif isinstance(value, list):
        yield value * 2
        yield from ([other] for other in variations(value[0] if value else None))


def test_whatever_is_not_skipped_is_acceptable_to_prometheus(promtool_3, tmp_path):
    jobs = [
        served(job) | {"job_name": str(number)}
        for number, spec in enumerate(variations(yaml.safe_load(EVERY_SETTING)))
        for job in generate("ScrapeConfig", spec).jobs
    ]
    assert len(jobs) > 100
    assert_prometheus_accepts(promtool_3, tmp_path, jobs)


def test_the_default_class_comes_before_the_monitors_own_rules():
    rules = "relabelings: [{sourceLabels: [class], targetLabel: seen}]"
    metric_rules = "metricRelabelings: [{action: drop}]"
    job = job_of("ServiceMonitor", f"endpoints: [{{{rules}, {metric_rules}}}]", CLASSES)

    assert final_labels(job)["seen"] == "plain"
    assert [rule.action for rule in job.metric_relabel_configs] == ["labeldrop", "drop"]
    assert job.fallback_scrape_protocol == "PrometheusText0.0.4"
    assert job.kubernetes_sd_configs[0].attach_metadata.node


def test_a_named_class_fills_in_only_what_the_monitor_lacks():
    spec = f"""
    scrapeClass: mesh
    endpoints:
    - {{}}
    - tlsConfig: {{ca: {{configMap: {{name: trust, key: ca}}}}, cert: {{}}}}
      basicAuth: {{username: {USER}, password: {PASSWORD}}}
    """
    bare, own = map(served, generate("ServiceMonitor", spec, CLASSES).jobs)
    files = {"cert_file": "/mesh/cert", "key_file": "/mesh/key"}

    assert bare["tls_config"] == files | {"ca_file": "/mesh/ca", "server_name": "mesh"}
    assert bare["authorization"] == {"type": "Bearer", "credentials_file": "/mesh/token"}
    assert bare["metric_relabel_configs"] == []
    assert own["tls_config"] == files | {"ca": "the CA"}
    assert own["basic_auth"] == {"username": "ann", "password": "hunter2"}
    assert "authorization" not in own


@pytest.mark.parametrize(
    ("endpoint", "problem"),
    [
        (
            "interval: 5s, scrapeTimeout: 6s",
            ".scrapeTimeout: longer than the scrape interval of 5s",
        ),
        ("scrapeTimeout: 31s", ".scrapeTimeout: longer than the scrape interval of 30s"),
        ("interval: soon", ".interval: 'soon' is not a duration"),
        ("scheme: ftp", ".scheme: should be 'http' or 'https'"),
        ("relabelings: [{regex: '(', action: drop}]", ".relabelings[0].regex: invalid regex"),
        (
            "relabelings: [{regex: '[$(SHARD)-+]', action: drop}]",
            ".relabelings[0].regex: invalid regex",
        ),
        ("relabelings: [{action: hashmod}]", ".relabelings[0].targetLabel: required by"),
        ("bearerTokenSecret: {name: other, key: k}", ".bearerTokenSecret: gone"),
        ("bearerTokenSecret: {name: .., key: k}", ".bearerTokenSecret.name: "),
        (
            "basicAuth: {password: {name: login, key: pass}}",
            ".basicAuth.password: Secret shop/login has no key 'pass'",
        ),
        ("bearerTokenSecret: {name: login, key: binary}", ".bearerTokenSecret: 'binary' of Secret"),
        ("bearerTokenSecret: {name: login, key: control}", ": it or one of its secrets holds a"),
        (f"params: {{? {'k' * 1100} : [v]}}", ": it or one of its secrets holds a"),
        (f"basicAuth: {{}}, bearerTokenSecret: {PASSWORD}", ".bearerToken: cannot be set together"),
        ("authorization: {type: ' basic'}", ".authorization.type: cannot be Basic"),
        (f"tlsConfig: {{keySecret: {PASSWORD}}}", ".tlsConfig: a client certificate and its key"),
        ("tlsConfig: {minVersion: TLS13, maxVersion: TLS12}", ".tlsConfig.maxVersion: lower"),
        ("proxyUrl: 'http://u:hunter2@proxy:port'", ".proxyUrl: must be a URL"),
        ("noProxy: a", ".noProxy: applies only together with proxyUrl"),
    ],
    ids=lambda value: value[:40],
)
def test_one_bad_endpoint_skips_the_resource_and_names_the_field(endpoint, problem):
    outcome = generate("ServiceMonitor", f"endpoints: [{{}}, {{{endpoint}}}]")

    assert outcome.jobs == ()
    (sentence,) = outcome.problems
    assert sentence.startswith(f"ServiceMonitor shop/web is skipped: spec.endpoints[1]{problem}")
    assert "hunter2" not in sentence


@pytest.mark.parametrize(
    ("kind", "spec", "problem"),
    [
        ("PodMonitor", [], "spec: expected a mapping"),
        ("PodMonitor", "scrapeClass: mess", "no class is named 'mess'; did you mean 'mesh'?"),
        ("PodMonitor", "selector: {matchLabels: {a: '('}}", "spec.selector.matchLabels.a: "),
        ("PodMonitor", "scrapeProtocols: [PrometheusProto, PrometheusProto]", "listed twice"),
        ("PodMonitor", "bodySizeLimit: 1.2.3MB", "spec.bodySizeLimit: '1.2.3MB' is not a size"),
        ("Probe", "{prober: {url: p}, targets: {}}", "spec.targets: needs staticConfig or ingress"),
        ("Probe", "{prober: {url: 'http://p'}, targets: {}}", "spec.prober.url: "),
        ("ScrapeConfig", "newSDConfigs: [{}]", "spec.newSDConfigs: this kind of discovery is not"),
        ("ScrapeConfig", "dnsSDConfigs: [{names: [a], type: A}]", "spec.dnsSDConfigs[0].port: "),
        ("ScrapeConfig", "dnsSDConfigs: [{names: [a], refreshInterval: 1ms}]", "at least 1s"),
        (
            "ScrapeConfig",
            "{nameValidationScheme: Legacy, relabelings: [{targetLabel: a.b}]}",
            "legacy validation forbids the label 'a.b'",
        ),
        (
            "ScrapeConfig",
            "httpSDConfigs: [{url: 'http://sd.example', bearerTokenFile: /token}]",
            "spec.httpSDConfigs[0].bearerTokenFile: discovery takes credentials only from Secrets",
        ),
        (
            "ScrapeConfig",
            "kubernetesSDConfigs: [{role: Pod, apiServer: 'https://k', tlsConfig: {caFile: /ca}}]",
            "spec.kubernetesSDConfigs[0].tlsConfig.caFile: discovery takes credentials only from",
        ),
    ],
)
def test_a_bad_resource_is_skipped(kind, spec, problem):
    outcome = generate(kind, spec, CLASSES)
    assert outcome.jobs == ()
    assert problem in outcome.problems[0]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ("bearerTokenFile: /token", "bearerTokenFile"),
        ("authorization: {credentialsFile: /token}", "authorization.credentialsFile"),
        ("tlsConfig: {caFile: /ca}", "tlsConfig.caFile"),
        ("scrapeClass: mesh", "tlsConfig.caFile"),
        ("fileSDConfigs: [{files: [/etc/*.yaml]}]", "fileSDConfigs[0].files"),
        (
            "httpSDConfigs: [{url: 'http://sd.example', proxyFromEnvironment: true}]",
            "httpSDConfigs[0].proxyFromEnvironment",
        ),
    ],
)
def test_file_access_can_be_denied(spec, field):
    assert job_of("ScrapeConfig", spec, CLASSES)
    outcome = generate("ScrapeConfig", spec, CLASSES + "deny_fs_access_through_sms: true")
    assert outcome.jobs == ()
    assert f"spec.{field}: deny_fs_access_through_sms forbids" in outcome.problems[0]


def test_a_monitor_has_a_limited_number_of_endpoints():
    (problem,) = generate("ServiceMonitor", {"endpoints": [{}] * 1001}).problems
    assert "spec.endpoints: List should have at most 1000 items" in problem


def test_a_denied_file_costs_only_its_own_endpoint():
    spec = f"endpoints: [{{bearerTokenFile: /token}}, {{bearerTokenSecret: {PASSWORD}}}]"
    outcome = generate("ServiceMonitor", spec, "deny_fs_access_through_sms: true")
    assert [job.job_name for job in outcome.jobs] == ["serviceMonitor/shop/web/1"]


def test_the_section_loads_as_the_operator_writes_it():
    settings = settings_from("""
        enabled: true
        scrape_interval: 1m0s
        scrape_protocols: null
        service_monitor_selector: {matchlabels: {release: a}, matchexpressions: []}
        pod_monitor_selector: {}
        probe_selector: null
        probe_namespace_selector: null
        scrape_classes: [{name: a, default: true, tlsConfig: {ca: {}, cert: {}, caFile: /ca}}]
    """)

    assert settings.service_monitor_selector.query == "release=a"
    assert (settings.pod_monitor_selector.query, settings.probe_selector) == ("", None)
    assert not any(section.model_extra for _, section in sections(settings))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{allow_namespaces: [a], deny_namespaces: [b]}", "deny_namespaces: cannot be set"),
        ("scrape_classes: [{name: a}, {name: a}]", r"scrape_classes\[1\].name: another class"),
        ("scrape_classes: [{name: a, default: true}, {name: b, default: true}]", "already the"),
        ("scrape_classes: [{name: a, relabelings: [{regex: '('}]}]", "regex: invalid regex"),
    ],
)
def test_bad_settings_are_refused(text, problem):
    with pytest.raises(documents.ConfigError, match=problem):
        settings_from(text)
