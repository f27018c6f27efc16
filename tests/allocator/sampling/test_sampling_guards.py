"""The URL and the guards, as plain functions. Nothing here opens a socket."""

from pathlib import Path

import pytest

from allocator.config.jobs import Global, Job
from allocator.config.settings import Sampling
from allocator.sampling import guards, urls
from allocator.targets.target import TargetBuilder
from steelyard.daemon import credentials


def job_of(**keys):
    return Job.model_validate({"job_name": "app", **keys}).inheriting(Global())


def final_labels(job, address="app:1", **labels):
    return TargetBuilder(job).build({"__address__": address, **labels}).labels


@pytest.mark.parametrize(
    ("keys", "address", "labels", "url"),
    [
        ({}, "app:9100", {}, "http://app:9100/metrics"),
        ({}, "app", {}, "http://app:80/metrics"),
        ({"scheme": "https"}, "[::1]", {}, "https://[::1]:443/metrics"),
        ({}, "app", {"__scheme__": "https", "__metrics_path__": "m"}, "https://app:443/m"),
        ({"metrics_path": "/a b?c#d%"}, "app:1", {}, "http://app:1/a%20b%3Fc%23d%25"),
        ({"metrics_path": "//other/"}, "app:1", {}, "http://app:1//other/"),
        ({"metrics_path": "@other"}, "app:1", {}, "http://app:1/@other"),
        (
            {"params": {"z": ["1", "2"], "a[]": ["x y"]}},
            "app:1",
            {"__param_z": "9", "__param_m": "&"},
            "http://app:1/metrics?a%5B%5D=x+y&m=%26&z=9&z=2",
        ),
        (
            {"relabel_configs": [{"target_label": "__address__", "replacement": "other:2"}]},
            "app:1",
            {},
            "http://other:2/metrics",
        ),
    ],
)
def test_the_url_comes_from_the_final_labels(keys, address, labels, url):
    job = job_of(**keys)
    assert urls.scrape_url(job, final_labels(job, address, **labels)) == url


@pytest.mark.parametrize(
    "address", ["me:secret@app:1", "app:0", "app:65536", "::1", ":1", "a b", "a#b", "a?b", "a\n"]
)
def test_an_address_is_only_a_host_and_port(address):
    with pytest.raises(ValueError, match=r"^its address is not a host and port$"):
        urls.scrape_url(job_of(), {"__scheme__": "http", "__address__": address})


def test_only_http_is_fetched():
    with pytest.raises(ValueError, match="scheme"):
        urls.scrape_url(job_of(), {"__scheme__": "file", "__address__": "app"})


def test_only_the_text_formats_of_the_job_are_asked_for():
    job = job_of(scrape_protocols=["PrometheusProto", "PrometheusText0.0.4"])
    assert urls.accept_header(job) == "text/plain;version=0.0.4;q=0.9,text/plain;q=0.8,*/*;q=0.7"
    assert urls.accept_header(job_of()).startswith("application/openmetrics-text;version=1.0.0")


@pytest.mark.parametrize(
    "address",
    [
        *("169.254.169.254", "169.254.0.1", "2852039166", "0xa9fea9fe", "0251.0376.0251.0376"),
        *("169.254.43518", "fe80::1", "FE80::1%eth0", "febf::1", "::ffff:169.254.169.254"),
        *("::ffff:a9fe:a9fe", "::a9fe:a9fe", "::ffff:0:a9fe:a9fe", "64:ff9b::a9fe:a9fe"),
        *("2002:a9fe:a9fe::1", "2001:0:1:1::5601:5601", "fd00:ec2::254", "fd20:ce::254"),
        *("100.100.100.200", "168.63.129.16", "192.0.0.192", "::ffff:100.100.100.200"),
    ],
)
def test_link_local_and_metadata_addresses_need_a_setting(address):
    assert "allow_link_local" in guards.address_refusal(address, Sampling())
    assert guards.address_refusal(address, Sampling(allow_link_local=True)) is None


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "::1", "10.0.0.1", "169.255.0.1", "fd00::a9fe:a9fe", "::ffff:10.0.0.1"]
)
def test_other_addresses_pass(address):
    assert guards.address_refusal(address, Sampling()) is None


@pytest.mark.parametrize("address", ["", "name", "1.2.3.4.5", "\0"])
def test_what_is_not_an_address_is_refused(address):
    assert guards.address_refusal(address, Sampling(allow_link_local=True))


def test_jobs_that_are_never_sampled():
    assert guards.job_refusal(job_of(), relabels=True) is None
    assert "filter_strategy" in guards.job_refusal(job_of(), relabels=False)
    for keys in {"proxy_url": "http://me:secret@proxy"}, {"proxy_from_environment": True}:
        refusal = guards.job_refusal(job_of(**keys), relabels=True)
        assert "proxy" in refusal
        assert "secret" not in refusal


@pytest.mark.parametrize(
    ("keys", "labels"), [({"params": {"target": ["x"]}}, {}), ({}, {"__param_target": "x"})]
)
def test_probes_need_a_setting(keys, labels):
    job = job_of(**keys)
    labels = final_labels(job, **labels)
    assert "allow_probes" in guards.target_refusal(job, labels, Sampling())
    assert guards.target_refusal(job, labels, Sampling(allow_probes=True)) is None


def test_the_systems_authorities_do_not_stand_in_for_a_ca_file():
    def refusal(scheme, **tls):
        job = job_of(scheme=scheme, tls_config={"ca_file": "ca.pem", **tls})
        return guards.target_refusal(job, final_labels(job), Sampling())

    assert "ca_file" in refusal("https")
    assert refusal("https", insecure_skip_verify=True) is refusal("http") is None


@pytest.mark.parametrize(
    ("keys", "sent", "withheld"),
    [
        ({}, [], None),
        ({"bearer_token": "t"}, ["Bearer t"], None),
        ({"basic_auth": {"username": "u", "password": "p"}}, ["Basic dTpw"], None),
        ({"bearer_token_file": "f"}, [], "credential from a file"),
        ({"authorization": {"credentials_file": "f"}}, [], "credential from a file"),
        ({"basic_auth": {"username": "u", "password_file": "f"}}, [], "credential from a file"),
        ({"basic_auth": {"username_file": "f", "password": "p"}}, [], "credential from a file"),
        (
            {"http_headers": {"X": {"values": ["v"], "files": ["f"]}}},
            ["v"],
            "credential from a file",
        ),
        ({"oauth2": {"client_id": "c", "token_url": "http://auth"}}, [], "OAuth 2 token"),
        ({"tls_config": {"cert_file": "f", "key_file": "f"}}, [], "client certificate"),
    ],
)
def test_no_credential_comes_from_a_file(keys, sent, withheld):
    job = job_of(**keys)
    headers = credentials.headers(guards.inline_credentials(job), Path("/nonexistent"))
    assert [value for _, value in headers] == sent
    assert guards.withheld_credential(job) == withheld
