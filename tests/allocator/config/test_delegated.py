"""Loading the kinds of discovery that Prometheus runs. Nothing here discovers anything."""

import textwrap

import pytest
import yaml

from allocator.config import delegated
from allocator.config.jobs import Job
from allocator.config.loading import ConfigSource
from lab.inventories import OFFLINE_AWS
from lab.servers import run
from steelyard.daemon.documents import ConfigError

HEAD = """\
steelyard: {collectors: [{name: c0}]}
config:
  scrape_configs:
  - job_name: app
"""
TOKEN = "authorization: {credentials: t}"
EVERY_KIND = {
    "aws": "role: ec2, region: r",
    "azure": "subscription_id: s, authentication_method: SDK",
    "consul": "server: 'c:8500', services: [web], allow_stale: no",
    "digitalocean": TOKEN,
    "docker": "host: 'tcp://d:2375'",
    "dockerswarm": "host: 'tcp://d:2375', role: tasks",
    "ec2": "region: r, port: 9100, filters: [{name: 'tag:v', values: [1.10]}]",
    "ecs": "region: r",
    "elasticache": "region: r",
    "eureka": "server: 'http://e/eureka'",
    "gce": "project: p, zone: z",
    "hetzner": f"role: hcloud, {TOKEN}",
    "ionos": f"datacenter_id: d, {TOKEN}",
    "kuma": "server: 'http://k:5676'",
    "lightsail": "region: r",
    "linode": TOKEN,
    "marathon": "servers: ['http://m']",
    "msk": "region: r",
    "nerve": "servers: [z], paths: [/p]",
    "nomad": "server: 'http://n:4646'",
    "oci": "region: r, auth: instance_principal, compartments: [c]",
    "openstack": "role: instance, region: r",
    "outscale": "region: r, access_key: a, secret_key: s",
    "ovhcloud": "service: vps, application_key: a, application_secret: s, consumer_key: c",
    "puppetdb": "url: 'http://p', query: q",
    "rds": "region: r",
    "scaleway": "role: instance, access_key: SCW00000000000000000, "
    "project_id: &id 00000000-0000-0000-0000-000000000000, secret_key: *id",
    "serverset": "servers: [z], paths: [/p]",
    "stackit": "project: 00000000-0000-0000-0000-000000000000, region: r",
    "triton": "account: a, dns_suffix: d, endpoint: e",
    "uyuni": "server: 'http://u', username: u, password: p",
    "vultr": TOKEN,
}
OUR_OWN_KINDS = {
    "dns": "names: [_metrics._tcp.example]",
    "file": "files: [targets/*.json]",
    "http": "url: 'http://sd.example/targets'",
    "kubernetes": "role: endpointslice",
}


@pytest.fixture(autouse=True)
def no_cloud_metadata(monkeypatch):
    for name, value in OFFLINE_AWS.items():
        monkeypatch.setenv(name, value)


def load(folder, keys, prometheus):
    (path := folder / "a.yaml").write_text(HEAD + textwrap.indent(keys, "    "))
    return ConfigSource(path, prometheus=str(prometheus)).load()


def test_every_kind_loads_and_none_is_sent_to_collectors(tmp_path, current_prometheus):
    keys = "\n".join(f"{kind}_sd_configs: [{{{own}}}]" for kind, own in EVERY_KIND.items())
    config, warnings = load(tmp_path, keys, current_prometheus)
    [job] = config.config.jobs()
    assert (warnings, job.has_secrets) == ([], False)
    assert len(list(job.delegated(tmp_path))) == len(delegated.DelegatedKinds.model_fields)
    assert not [key for key in job.for_collectors(reveal_secrets=True) if "_sd_" in key]


def test_a_file_with_a_job_of_each_kind_passes_the_check(tmp_path, current_prometheus):
    kinds = EVERY_KIND | OUR_OWN_KINDS
    assert {f"{kind}_sd_configs" for kind in kinds} == {k for k in Job.model_fields if "_sd_" in k}
    jobs = (f"  - {{job_name: {k}, {k}_sd_configs: [{{{own}}}]}}\n" for k, own in kinds.items())
    path = tmp_path / "a.yaml"
    path.write_text(HEAD + "    static_configs: [{targets: ['a:80']}]\n" + "".join(jobs))
    flags = f"--config-file={path}", f"--prometheus-path={current_prometheus}"
    done = run("steelyard-allocator", *flags, "--check")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == f"ok (jobs: {len(kinds) + 1}, collectors: 1)\n"


def test_we_have_each_kind_that_prometheus_has(start_current_prometheus):
    features = start_current_prometheus({}).get("/api/v1/features").json()["data"]
    ours = {key.removesuffix("_sd_configs") for key in Job.model_fields if "_sd_" in key}
    assert set(features["service_discovery_providers"]) == ours | {"static"}


def test_each_config_that_prometheus_refuses_is_named(tmp_path, current_prometheus):
    keys = """\
consul_sd_configs:
- {server: good}
- {server: a, servces: [web]}
- {server: a, basic_auth: hunter2}
openstack_sd_configs: [{role: instance}]
"""
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, keys, current_prometheus)
    typo, secret, region = raised.value.problems
    assert (typo.line, typo.key[-2:]) == (7, ("consul_sd_configs", 1))
    assert typo.message.startswith("field servces not found")
    assert (secret.line, "hunter2" in secret.message) == (8, False)
    assert (region.line, "requires a region" in region.message) == (9, True)


@pytest.mark.parametrize(
    ("script", "cause"),
    [(None, "cannot run"), ("echo \"unknown long flag '--agent'\" >&2", "is not Prometheus 3")],
)
def test_without_prometheus_3_the_error_says_what_to_install(script, cause, tmp_path):
    program = tmp_path / "prometheus"
    if script:
        program.write_text(f"#!/bin/sh\n{script}\nexit 2\n")
        program.chmod(0o755)
    load(tmp_path, "consul_sd_configs: []", program)
    with pytest.raises(ConfigError, match=rf":5: .*ec2_sd_configs\[0\]: .*{cause}.*install Prom"):
        load(tmp_path, "ec2_sd_configs: [{region: r}]", program)


def written(settings, folder):
    job = Job.model_validate({"job_name": "app", "consul_sd_configs": [settings]})
    [(_, config)] = job.delegated(folder)
    return config


def test_text_stays_text_and_files_start_from_the_config_files_folder(tmp_path):
    text = {"token": 'a"\n- job_name: b\u2028{x}', "datacenter": "1", "node_meta": {"a_file": "b"}}
    files = {"tls_config": {"ca_file": "ca", "key_file": "/key"}}
    config = written(text | files, tmp_path)
    [job] = yaml.safe_load(delegated.config_file({"p": config}))["scrape_configs"]
    absolute = {"tls_config": {"ca_file": f"{tmp_path}/ca", "key_file": "/key"}}
    assert job["consul_sd_configs"] == [text | absolute]


def test_errors_are_shown_without_secrets(tmp_path):
    config = written({"token": "hunter2", "http_headers": {"X": {"secrets": ["s3cret"]}}}, tmp_path)
    message = 'Get "http://u:pw@host/?token=abc": hunter2 and s3cret are wrong'
    shown = 'Get "http://u:xxxxx@host/?token=xxxxx": xxxxx and xxxxx are wrong'
    assert config.redacted(message) == shown
    assert "hunter2" not in repr(config)


@pytest.mark.parametrize(
    "refusal", ["unknown long flag", '{"err": "field ec2_sd_configs not found in type"}']
)
def test_the_error_names_the_prometheus_that_was_found(refusal, tmp_path, monkeypatch):
    (program := tmp_path / "prometheus").write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo "prometheus, version 3.5.3+ds1 (branch: b)"'
        f" && exit\necho '{refusal}' >&2\nexit 2\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, "ec2_sd_configs: [{region: r}]", "prometheus")
    assert f"{program} (version 3.5.3+ds1) " in str(raised.value)
    assert ("install Prometheus 3" in str(raised.value)) == ("flag" in refusal)
