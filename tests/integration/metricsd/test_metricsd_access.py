"""TLS and credentials on both sides of metricsd, and replies that were damaged on the way."""

import contextlib

import pytest
import yaml

from lab import loopback
from lab.processes import Process, free_port, wait_until
from metricsd.config import loading as config
from metricsd.datasources.prometheus import QueryPool
from metricsd.datasources.transport import QueryError
from steelyard.client import Endpoint, Follower
from tests.metricsd.builders import constant, datasource, load, pipeline, write
from tests.support.credentials import key_pairs
from tests.support.tools import require

PASSWORD = "correct horse"
PASSWORD_HASH = "$2b$04$pgGt1XaBKBOmXRJ3w0BwTufeVO05r3td15j1FVw6.M3bSD9uzdjU6"  # bcrypt
CLIENT_TLS = {"caFile": "ca.pem", "certFile": "client.pem", "keyFile": "client.pem"}


@pytest.fixture
def certificates(tmp_path):
    return key_pairs(tmp_path)


def test_a_follower_needs_its_certificate_and_token(certificates, start, tmp_path, start_metricsd):
    ca, server, client = certificates
    token = tmp_path / "token"
    token.write_text("good")
    files = {"ca": ca, "cert": server, "key": server, "token": token}
    flags = [f"--grpc-{name}-file={path}" for name, path in files.items()]
    metricsd = start_metricsd([pipeline()], None, *flags)

    def follow(*files):
        return start(contextlib.closing(Follower(Endpoint(metricsd.grpc_address, *files), "p")))

    admitted, refused = follow(ca, client, client, token), follow(ca, client, client)
    assert wait_until(admitted.latest, "a snapshot").rank(["a"]).hosts == ["a"]
    wait_until(lambda: "UNAUTHENTICATED" in refused.error, "a refusal")
    assert refused.latest() is None


@pytest.fixture
def guarded_url(certificates, start, tmp_path):
    """A Prometheus that wants a client certificate from a private CA, and a password."""
    require("prometheus", "run scripts/get-prometheus")
    tls = {"cert_file": "server.pem", "key_file": "server.pem", "client_ca_file": "ca.pem"}
    web = {
        "tls_server_config": tls | {"client_auth_type": "RequireAndVerifyClientCert"},
        "basic_auth_users": {"steelyard": PASSWORD_HASH},
    }
    (tmp_path / "web.yaml").write_text(yaml.safe_dump(web))
    (tmp_path / "prometheus.yaml").write_text("{}")
    address = f"127.0.0.1:{free_port()}"
    flags = [
        f"--config.file={tmp_path}/prometheus.yaml",
        f"--web.config.file={tmp_path}/web.yaml",
        f"--web.listen-address={address}",
        f"--storage.tsdb.path={tmp_path}/data",
    ]
    server = start(Process("prometheus", *flags, log=tmp_path / "prometheus.log"))
    wait_until(lambda: "Server is ready" in server.output(), "Prometheus")
    return f"https://{address}"


def test_private_ca_client_certificate_and_password(guarded_url, tmp_path, start_metricsd):
    (tmp_path / "right").write_text(PASSWORD + "\r\n", encoding="utf-8-sig")
    (tmp_path / "wrong").write_text("hunter2")

    def source(name, password_file, **tls):
        auth = {"username": "steelyard", "passwordFile": password_file}
        return datasource(name, constant(a=1), basicAuth=auth, interval="1s", **tls)

    resources = [
        source("right", "right", **CLIENT_TLS),
        source("wrong", "wrong", **CLIENT_TLS),
        source("no-ca", "right"),
        source("no-certificate", "right", caFile="ca.pem"),
        datasource("anonymous", **CLIENT_TLS),
        datasource("plain", url=guarded_url.replace("https:", "http:"), interval="1s"),
    ]
    metricsd = start_metricsd(resources, guarded_url, "--log-level=debug")
    right, wrong, no_ca, no_certificate, anonymous, _ = metricsd.status().datasources
    assert (right.series, right.error) == (1, "")
    assert wrong.error == "HTTP 401: the server did not accept the credentials"
    assert "sets no credentials" in anonymous.error
    # Prometheus may reset the connection before its refusal of plain HTTP has been read.
    hint = "begin its URL with https://"
    wait_until(lambda: hint in metricsd.status().datasources[-1].error, "the hint")
    assert "certificate verify failed" in no_ca.error
    assert "cannot query" in no_certificate.error
    shown = str(metricsd.status()) + metricsd.output() + metricsd.get("/metrics").text
    assert "hunter2" not in shown
    assert PASSWORD not in shown

    (tmp_path / "wrong").write_text(PASSWORD)
    wait_until(lambda: metricsd.status().datasources[1].series, "the rotated password to work")


async def test_a_url_with_a_wrong_path_gets_a_hint(start_prometheus):
    url = start_prometheus({}).url
    hints = {"/api/v1/": "base URL, without /api/v1", "/prom": f"no query API at {url}/prom/api"}
    for path, hint in hints.items():
        with pytest.raises(QueryError, match=hint):
            await QueryPool().query(load(datasource("d", url=url + path)).datasources["d"])


@pytest.fixture
def gateway(start, start_prometheus):
    """A proxy in front of Prometheus, which cannot check tokens itself. `spoil` edits replies."""
    prometheus = start_prometheus({})

    class Handler(loopback.Handler):
        def do_POST(self):
            form = self.read_body()
            status, body = 401, str(self.headers).encode()
            if (self.headers["Authorization"], self.headers["X-Tenant"]) == ("Bearer good", "t"):
                status, body = 200, prometheus.get(f"{self.path}?{form.decode()}").content
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(server.spoil(body))

    server = start(loopback.Server(Handler))
    server.spoil = lambda body: body
    return server


@pytest.fixture
def query(gateway, tmp_path):
    settings = {"bearerTokenFile": "token", "headers": {"X-Tenant": "t"}}
    path = write(tmp_path / "c.yaml", datasource("d", constant(a=1, b=2), **settings))

    def with_token(token="good"):
        (tmp_path / "token").write_text(token + "\n")
        loaded = config.load(path, gateway.url)
        return QueryPool().query(loaded.datasources["d"])

    return with_token


async def test_bearer_token_and_headers(query):
    assert [series.sample[1] for series in (await query()).series] == [1, 2]
    with pytest.raises(QueryError, match="HTTP 401") as caught:
        await query("hunter2")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda body: body[:40], "cannot query .*IncompleteRead"),
        (lambda body: b"<" * len(body), "not a reply of Prometheus's query API"),
        (lambda body: body.replace(b'"2"', b'"x"'), "not a reply of Prometheus's query API"),
        (lambda body: body.replace(b'"b"', b'"\xff"'), "not a reply of Prometheus's query API"),
    ],
    ids=["cut off", "not JSON", "not a number", "not UTF-8"],
)
async def test_a_damaged_reply_is_an_error(query, gateway, spoil, message):
    gateway.spoil = spoil
    with pytest.raises(QueryError, match=message):
        await query()
