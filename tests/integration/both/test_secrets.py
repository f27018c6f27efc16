"""Secrets are planted wherever one can be given, well or badly, and looked for in all output."""

import contextlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import structlog.testing
from google.protobuf import message_factory

from allocator.inputs.adoption import Adoption
from lab import stack
from lab.processes import free_port, wait_until
from lab.servers import run
from steelyard.connection import Endpoint
from tests.metricsd.builders import datasource, pipeline, step, write
from tests.support.leaks import FAILURES, crawl, echoing_upstream, leaks, secret
from tests.support.rpcs import first_reply, path_of, reflected_methods

# A value for each request field of that name, so that RPCs get past their checks.
REQUEST = {"pipeline": "p", "hosts": ["a"], "explain": True, "target": "found:1", "name": "c0"}


@pytest.fixture
def upstream(start):
    return start(echoing_upstream())


@pytest.fixture
def plant(tmp_path):
    """Writes a secret to a file, and returns the file's name."""

    def plant(place, template="{}\n"):
        (tmp_path / place).write_bytes(template.format(secret(place)).encode("latin-1"))
        return str(tmp_path / place)

    return plant


def bases(upstream):
    """HOST:PORT/PATH for each way in which an upstream can fail."""
    failing = {how: f"{upstream.address}/{how}" for how in FAILURES}
    return failing | {"absent": f"127.0.0.1:{free_port()}"}


def printed(*commands):
    """The output of these commands, each given as (arguments, variables)."""

    def output(command):
        result = run(*command[0], env=os.environ | command[1])
        assert "Traceback" not in result.stderr
        return result.stdout + result.stderr

    with ThreadPoolExecutor(2) as pool:
        return "\n".join(pool.map(output, commands))


def rpc_replies(daemon):
    replies = []
    with Endpoint(daemon.grpc_address).channel() as channel:
        for method in reflected_methods(channel):
            if method.full_name.startswith("steelyard."):
                fields = {k: v for k, v in REQUEST.items() if k in method.input_type.fields_by_name}
                request = message_factory.GetMessageClass(method.input_type)(**fields)
                try:
                    reply = first_reply(channel, path_of(method), request.SerializeToString())
                    replies.append(reply.decode(errors="replace"))
                except grpc.RpcError as error:
                    replies.append(error.details())
    return "\n".join(replies)


def assert_no_leak(**outputs):
    assert all(outputs.values())
    found = [f"{name}: {leak}" for name, text in outputs.items() for leak in leaks(text)]
    assert not found, "\n".join(found)


def test_metricsd(upstream, plant, tmp_path, start_metricsd):
    credentials = {
        "basic": {"basicAuth": {"username": "u", "passwordFile": plant("password")}},
        "bearer": {"bearerTokenFile": plant("bearer")},
        "header": {"headers": {"X-Key": secret("header")}},
    }
    sources = [
        datasource(f"{how}-{kind}", url=f"http://{base}", **settings)
        for how, base in bases(upstream).items()
        for kind, settings in credentials.items()
    ]
    not_pem = plant("not-pem")
    sources += [
        datasource("two-lines", bearerTokenFile=plant("two-lines", "{0}\n{0}")),
        datasource("not-text", bearerTokenFile=plant("not-text", "\xff{}")),
        datasource("key", url=f"https://{upstream.address}", certFile=not_pem, keyFile=not_pem),
    ]
    weighers = [step(source["metadata"]["name"]) for source in sources]
    config = write(tmp_path / "config.yaml", *sources, pipeline(weighers=weighers))
    url = f"http://{upstream.address}/refuses"
    metricsd = start_metricsd(config, url, "--log-level=debug")
    assert all(source.error for source in metricsd.status().datasources)
    assert all(place in str(leaks(upstream.heard)) for place in ("password", "bearer", "header"))

    daemon = ["steelyard-metricsd", f"--config-file={config}", f"--prometheus-url={url}"]
    dry_runs = printed(([*daemon, "--check"], {}), ([*daemon, "--once", "--log-level=debug"], {}))
    misplaced = datasource("d", password=secret("reload"), url=f"http://u:{secret('reload')}@a")
    metricsd.reload(misplaced, outcome="reload refused")
    variables = {"STEELYARD_METRICSD": metricsd.grpc_address}
    commands = "status", "status --json", "rank p a --explain"
    posts = "/scheduler/nova/external", "/extender/p/filter", "/extender/p/prioritize"
    body = {"hosts": [{"host": "a"}], "NodeNames": ["a"]}
    assert_no_leak(
        dry_runs=dry_runs,
        commands=printed(*((["steelyard", *each.split()], variables) for each in commands)),
        rpcs=rpc_replies(metricsd),
        pages="\n".join(crawl(metricsd, "/", "/livez", "/readyz", "/metrics").values()),
        posts="\n".join(metricsd.post(path, body).text for path in posts),
        log=metricsd.output(),
    )


def scrape_settings(upstream):
    """Secrets that the allocator never uses itself, and only passes on to collectors."""
    proxy = f"@{upstream.address}"
    oauth2 = {
        "client_id": "c",
        "token_url": f"http://u:{secret('token-url')}{proxy}",
        "client_secret": secret("client-secret"),
        "client_certificate_key": secret("client-key"),
    }
    return [
        {"basic_auth": {"username": "u", "password": secret("password")}},
        {"authorization": {"credentials": secret("credentials")}},
        {"bearer_token": secret("bearer")},
        {"oauth2": oauth2},
        {"tls_config": {"cert": "c", "key": secret("key")}},
        {"http_headers": {"X-Key": {"secrets": [secret("header")]}}},
        {
            "proxy_url": f"http://u:{secret('proxy')}{proxy}",
            "proxy_connect_header": {"X-Key": [secret("connect-header")]},
        },
        {"password": secret("too-shallow"), "bearer_tokn": secret("misspelt")},
        {"basic_auth": {"username": "u", "pasword": secret("misspelt-inside")}},
        {"basicAuth": {"password": secret("other-case")}},
        {"headers": {"Authorization": f"Bearer {secret('other-section')}"}},
    ]


def discovery_settings(upstream, plant, tmp_path):
    def kubeconfig(name, base, **user):
        content = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://{base}"}}],
            "users": [{"name": "u", "user": user}],
        }
        return str(stack.write_yaml(tmp_path / f"kubeconfig-{name}", content))

    http, clusters = [], []
    for how, base in (bases(upstream) | {"works": f"{upstream.address}/works"}).items():
        in_url = f"http://u:{secret('sd-url')}@{base}"
        bearer = {"authorization": {"credentials": secret("sd-credentials")}}
        header = {"http_headers": {"X-Key": {"files": [plant("sd-header")]}}}
        http += [
            {"url": f"{in_url}?token={secret('sd-query')}"},
            {"url": f"http://{secret('sd-user')}@{base}"},
            {"url": in_url, **bearer},
            {"url": f"http://{base}", "basic_auth": {"password": secret("sd-password")}, **header},
        ]
        clusters += [
            {"api_server": in_url},
            {"api_server": f"http://{base}", **bearer, **header},
            {"kubeconfig_file": kubeconfig(how, base, token=secret("kubeconfig"))},
        ]
    url, not_pem = f"http://{upstream.address}/refuses", plant("not-pem")
    http += [
        {"url": url, "proxy_url": f"http://u:{secret('sd-proxy')}@127.0.0.1:{free_port()}"},
        {"url": url, "bearer_token_file": plant("two-lines", "{0}\n{0}")},
        {"url": url, "bearer_token_file": plant("not-text", "\xff{}")},
        {"url": f"https://{upstream.address}", "tls_config": {"ca_file": not_pem}},
    ]
    broken = {"unclosed": 'token: "{}', "bare": "{}", "misshapen": "users: {0}\ncontexts: {0}"}
    clusters += [{"kubeconfig_file": plant(name, text)} for name, text in broken.items()]
    return [
        *({"http_sd_configs": [each]} for each in http),
        *({"kubernetes_sd_configs": [{"role": "pod", **each}]} for each in clusters),
    ]


def test_the_allocator(upstream, plant, tmp_path, start_allocator):
    static = {"static_configs": [{"targets": ["found:1"]}]}
    settings = [each | static for each in scrape_settings(upstream)]
    settings += discovery_settings(upstream, plant, tmp_path)
    jobs = {f"job-{index}": each for index, each in enumerate(settings)}
    config = stack.allocator_config({}, ["c0"], "1s")
    config["config"]["scrape_configs"] = [{"job_name": n, **each} for n, each in jobs.items()]
    config["config"]["remote_write"] = [{"basic_auth": {"password": secret("remote-write")}}]
    path = stack.write_yaml(tmp_path / "allocator.yaml", config)
    link = {"address": upstream.address, "token_file": plant("link"), "load_pipeline": "p"}
    variables = {"STEELYARD_SETTINGS": json.dumps(config["steelyard"] | {"metricsd": link})}
    allocator = start_allocator(path, "--log-level=debug", env=variables)
    sent = "sd-url", "sd-query", "sd-password", "sd-header", "sd-credentials", "kubeconfig"
    assert all(place in str(leaks(upstream.heard)) for place in sent)

    daemon = ["steelyard-allocator", f"--config-file={path}", "--log-level=debug"]
    dry_runs = printed(([*daemon, "--check"], variables), ([*daemon, "--once"], variables))
    unescaped = {"proxy_url": f"http://u:a/b#{secret('unescaped')}@{upstream.address}"}
    source = {"url": f"http://{upstream.address}", **unescaped}
    config["config"]["scrape_configs"] += [
        {"job_name": "unescaped", **unescaped},
        {"job_name": "sd-unescaped", "http_sd_configs": [source]},
    ]
    stack.write_yaml(path, config | {"steelyard": {"metricsd": {"token": secret("reload")}}})
    wait_until(lambda: allocator.events("reload refused"), "the refusal")
    variables = {"STEELYARD_ALLOCATOR": allocator.grpc_address}
    commands = "collectors", "targets --json", "explain found:1"
    routes = ["/", "/livez", "/readyz", "/metrics", "/scrape_configs", "/jobs"]
    assert_no_leak(
        dry_runs=dry_runs,
        commands=printed(*((["steelyard", *each.split()], variables) for each in commands)),
        rpcs=rpc_replies(allocator),
        pages="\n".join(crawl(allocator, *routes, *(f"/jobs/{j}/targets" for j in jobs)).values()),
        log=allocator.output(),
    )


async def test_adoption(upstream, monkeypatch):
    monkeypatch.setattr("allocator.inputs.adoption._TIMEOUT_SECONDS", 0)
    for base in bases(upstream).values():
        adoption = Adoption(f"http://u:{secret('adoption')}@{base}")
        with structlog.testing.capture_logs() as log:
            await adoption.fetch()
        assert_no_leak(problems="".join(adoption.problems), log=str(log))
    assert leaks(upstream.heard)


def test_flags_variables_and_token_files(plant, tmp_path, start_metricsd):
    config = write(tmp_path / "config.yaml", pipeline())
    unused = f"127.0.0.1:{free_port()}"
    flags = f"--grpc-token-file={plant('right')}", "--log-level=debug"
    metricsd = start_metricsd(config, f"http://{unused}", *flags)
    url, two_lines = f"http://u:{secret('url')}@{unused}", plant("two-lines", "{0}\n{0}")
    status = ["steelyard", "status", f"--metricsd={metricsd.grpc_address}"]
    daemon = ["steelyard-metricsd", *metricsd.command[1:]]
    output = printed(
        ([*status, f"--token-file={plant('wrong')}"], {}),
        ([*status, f"--token-file={two_lines}"], {}),
        ([*status, f"--ca-file={two_lines}"], {}),
        ([*status, f"--token={secret('flag')}"], {}),
        ([*status, "--help"], {"STEELYARD_METRICSD": url}),
        (["steelyard", "status"], {"STEELYARD_METRICSD": url}),
        ([*daemon, f"--prometheus-url={url}"], {}),
        ([*daemon, f"--grpc-cert-file={two_lines}", f"--grpc-key-file={two_lines}"], {}),
        (["steelyard-allocator", "--check"], {"STEELYARD_ADOPT_FROM": url.removeprefix("http")}),
    )
    assert "missing or wrong" in output
    plant("right", "{0}\n{0}")
    with contextlib.suppress(grpc.RpcError):
        metricsd.status()
    assert metricsd.events("keeping the old credentials")
    assert_no_leak(commands=output, log=metricsd.output())
