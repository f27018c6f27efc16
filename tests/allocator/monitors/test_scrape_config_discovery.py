"""A ScrapeConfig's discovery, and the limits on it. Nothing here discovers anything."""

from pathlib import Path

import pydantic
import pytest
import yaml

from allocator.config import prometheus_check
from allocator.config.monitors import PrometheusCr
from allocator.config.settings import Discovery
from allocator.monitors import delegated_specs
from allocator.monitors.generation import KINDS, Monitor
from lab.inventories import OFFLINE_AWS

UUID = "00000000-0000-0000-0000-000000000000"
SECRET = "{name: login, key: token}"
BEARER = f"authorization: {{credentials: {SECRET}}}"
EVERY_KIND = f"""
azureSDConfigs: [{{subscriptionID: s, tenantID: t, clientID: c, clientSecret: {SECRET},
  authenticationMethod: OAuth, environment: AzurePublicCloud, resourceGroup: g, port: 80}}]
consulSDConfigs: [{{server: "sd.test:8500", tokenRef: {SECRET}, scheme: HTTPS, nodeMeta: {{a: b}},
  pathPrefix: /c, datacenter: d, namespace: m, partition: p, services: [web], tags: [t],
  filter: f, healthFilter: h, allowStale: false, tagSeparator: ";", enableHTTP2: false,
  tlsConfig: {{insecureSkipVerify: true}}, refreshInterval: 5s}}]
digitalOceanSDConfigs: [{{{BEARER}, proxyUrl: "http://sd.test"}}]
dockerSDConfigs: [{{host: "tcp://sd.test", hostNetworkingHost: h, matchFirstNetwork: true,
  filters: [{{name: a, values: [b]}}]}}]
dockerSwarmSDConfigs: [{{host: "tcp://sd.test", role: Tasks}}]
ec2SDConfigs: [{{region: r, accessKey: {SECRET}, secretKey: {SECRET}, roleARN: a}}]
eurekaSDConfigs: [{{server: "http://sd.test", basicAuth: {{username: {SECRET}}}}}]
gceSDConfigs: [{{project: p, zone: z}}]
hetznerSDConfigs: [{{role: Hcloud, labelSelector: a, {BEARER}}}]
ionosSDConfigs: [{{datacenterID: d, {BEARER}}}]
kumaSDConfigs: [{{server: "http://sd.test", clientID: c, fetchTimeout: 1m}}]
lightSailSDConfigs: [{{region: r, endpoint: "https://sd.test"}}]
linodeSDConfigs: [{{oauth2: {{clientId: {{secret: {SECRET}}}, clientSecret: {SECRET},
  tokenUrl: "https://sd.test"}}}}]
nomadSDConfigs: [{{server: "http://sd.test"}}]
openstackSDConfigs: [{{role: LoadBalancer, region: r, identityEndpoint: "https://sd.test",
  username: u, userid: i, password: {SECRET}, domainName: d, domainID: d, projectName: p,
  projectID: p, applicationCredentialName: a, applicationCredentialId: a, allTenants: true,
  applicationCredentialSecret: {SECRET}, availability: Internal}}]
ovhcloudSDConfigs: [{{applicationKey: a, applicationSecret: {SECRET}, consumerKey: {SECRET},
  service: DedicatedServer}}]
puppetDBSDConfigs: [{{url: "https://sd.test", query: q, includeParameters: true}}]
scalewaySDConfigs: [{{accessKey: SCW00000000000000000, secretKey: {SECRET}, projectID: {UUID},
  role: Baremetal, apiURL: "https://sd.test", nameFilter: m, tagsFilter: [t]}}]
"""
OTHER_KINDS = [key.removesuffix("_sd_configs") for key in delegated_specs.Kinds.model_fields]
ALL_KINDS = ["http", "dns", "kubernetes", *OTHER_KINDS]
HOSTS = ["sd.test", "*.svc.test", "192.0.2.1:8500"]


def generate(spec, **limits):
    settings = PrometheusCr(), Discovery(**limits)
    monitor = Monitor(KINDS[-1], "shop", "web", yaml.safe_load(spec), *settings)
    return monitor.generate({each: {"token": UUID.encode()} for each in monitor.holders})


def test_prometheus_loads_every_kind_with_all_that_the_resource_gave(
    current_prometheus, monkeypatch
):
    for name, value in OFFLINE_AWS.items():
        monkeypatch.setenv(name, value)
    outcome = generate(EVERY_KIND, scrape_config_kinds=ALL_KINDS, scrape_config_hosts=HOSTS)
    assert outcome.problems == ()
    configs = {each.kind: each for _, each in outcome.jobs[0].delegated(Path("/"))}
    assert prometheus_check.refusals(current_prometheus, list(configs.values())) == {}
    for key, [spec] in yaml.safe_load(EVERY_KIND).items():
        settings = configs.pop(key.removesuffix("SDConfigs").lower()).settings
        assert len(settings.keys() - {"follow_redirects"}) == len(spec), key
        assert settings.get("token", UUID) == UUID
    assert configs == {}


@pytest.mark.parametrize(
    ("spec", "kinds"),
    [
        ("httpSDConfigs: [{url: 'http://sd.test'}]", {"scrape_config_kinds": ["kubernetes"]}),
        ("dnsSDConfigs: [{names: [sd.test]}]", {"scrape_config_kinds": []}),
        ("ec2SDConfigs: [{region: r}]", {}),
        ("dockerSwarmSDConfigs: [{host: 'unix:///a.sock', role: Tasks}]", {}),
    ],
)
def test_a_kind_that_is_not_allowed_skips_the_resource(spec, kinds):
    outcome = generate(spec, **kinds)
    [problem] = outcome.problems
    assert outcome.jobs == ()
    assert f"is skipped: spec.{spec.partition(':')[0]}[0]: " in problem
    assert problem.endswith("is not among the steelyard.discovery.scrape_config_kinds")


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("https://SD.test:8443/targets?a=b", True),
        ("http://a.b.svc.test./", True),
        ("http://192.0.2.1:8500", True),
        ("http://192.0.2.1:22", False),
        ("http://192.0.2.1", False),
        ("http://svc.test", False),
        ("http://notsd.test", False),
        ("http://sd.test.other.test", False),
        ("http://sd.test@other.test", False),
        ("http://other.test\\.svc.test", False),
        ("http://other.test#.svc.test", False),
    ],
)
def test_only_listed_hosts_are_called_and_no_redirect_is_followed(url, is_allowed):
    outcome = generate(f"httpSDConfigs: [{{url: '{url}'}}]", scrape_config_hosts=HOSTS)
    redirects = [job.http_sd_configs[0].follow_redirects for job in outcome.jobs]
    assert redirects == ([False] if is_allowed else [])
    assert all("scrape_config_hosts" in problem for problem in outcome.problems)


@pytest.mark.parametrize(
    ("spec", "key"),
    [
        ("dnsSDConfigs: [{names: [sd.test, other.test]}]", "names[1]"),
        ("httpSDConfigs: [{url: 'http://sd.test', proxyUrl: 'http://other.test'}]", "proxyUrl"),
        ("kubernetesSDConfigs: [{role: Pod, apiServer: 'https://other.test'}]", "apiServer"),
        ("consulSDConfigs: [{server: 'other.test:8500'}]", "server"),
        ("consulSDConfigs: [{services: [web]}]", "server"),
        ("consulSDConfigs: [{server: sd.test, tlsConfig: {keyFile: /key}}]", "tlsConfig.keyFile"),
        ("dockerSDConfigs: [{host: 'unix://sd.test/a.sock'}]", "host"),
        ("lightSailSDConfigs: [{endpoint: 'https://other.test'}]", "endpoint"),
        ("ec2SDConfigs: [{region: other.test/}]", "region"),
        ("openstackSDConfigs: [{identityEndpoint: 'https://other.test'}]", "identityEndpoint"),
        ("scalewaySDConfigs: [{apiURL: 'https://other.test'}]", "apiUrl"),
        (EVERY_KIND.replace('tokenUrl: "https://sd', 'tokenUrl: "https://b'), "oauth2.tokenUrl"),
    ],
)
def test_the_limit_covers_each_place_that_names_an_address_or_a_file(spec, key):
    outcome = generate(spec, scrape_config_kinds=ALL_KINDS, scrape_config_hosts=HOSTS)
    [problem] = outcome.problems
    assert (outcome.jobs, f"SDConfigs[0].{key}: " in problem) == ((), True)


def test_the_own_cluster_and_static_targets_need_no_host():
    spec = "{kubernetesSDConfigs: [{role: Pod}], staticConfigs: [{targets: [other.test]}]}"
    assert len(generate(spec, scrape_config_hosts=[]).jobs) == 1


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"scrape_config_kinds": ["cosnul"]}, "did you mean 'consul'"),
        ({"scrape_config_hosts": ["10.0.*"]}, "write it like"),
        ({"scrape_config_hosts": ["https://sd.test"]}, "write it like"),
    ],
)
def test_a_limit_that_could_match_nothing_is_refused(limits, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        Discovery(**limits)
