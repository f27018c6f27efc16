"""OAuth2 and SigV4, against servers that check them as their specifications say."""

import asyncio
import hashlib
import hmac
import os
import re
import socket
import sys
from base64 import b64decode
from urllib.parse import parse_qsl, quote, unquote_plus

import pytest

from metricsd.config import loading
from metricsd.datasources import credentials
from metricsd.datasources.prometheus import QueryPool
from metricsd.datasources.transport import QueryError
from steelyard.daemon.documents import ConfigError
from tests.metricsd.builders import datasource, write
from tests.support.stores import stand_in, vector

SECRET = "open: sesame+é"


@pytest.fixture
def source(tmp_path):
    def source(url, **settings):
        path = write(tmp_path / "c.yaml", datasource("d", 'x{a="é +"}', **settings))
        return loading.load(path, url).datasources["d"]

    return source


@pytest.fixture
def issuer(start, tmp_path):
    """A token server. Only its newest token is valid."""
    (tmp_path / "secret").write_text(SECRET + "\r\n", encoding="utf-8-sig")

    def answer(request):
        if header := request.headers["Authorization"]:
            client = list(map(unquote_plus, b64decode(header.split()[1]).decode().split(":")))
        else:
            client = request.form["client_id"] + request.form["client_secret"]
        if client != ["me:1", server.secret]:
            echo = f"{client[1]} {header}"
            return 401, {"error": "invalid_client", "error_description": echo}, {}
        server.valid = f"token-{len(server.requests)}"
        return 200, {"access_token": server.valid, "expires_in": "3600"}, {}

    server = start(stand_in(answer))
    server.secret = SECRET
    server.settings = {"tokenUrl": server.url, "clientId": "me:1", "clientSecretFile": "secret"}
    return server


@pytest.fixture
def store(start, issuer):
    def answer(request):
        is_valid = request.headers["Authorization"] == f"Bearer {issuer.valid}"
        return 200 if is_valid else 401, vector("a"), {}

    return start(stand_in(answer))


@pytest.mark.parametrize("style", ["header", "body"])
async def test_datasources_share_one_token(source, issuer, store, style):
    more = {"scopes": ["a", "b"], "endpointParams": {"audience": "c"}, "authStyle": style}
    sources = [source(store.url, oauth2=issuer.settings | more) for _ in range(5)]
    assert all(result.series for result in await asyncio.gather(*map(QueryPool().query, sources)))
    [request] = issuer.requests
    asked = {"grant_type": ["client_credentials"], "scope": ["a b"], "audience": ["c"]}
    assert request.form.items() >= asked.items()
    assert ("Authorization" in request.headers) == (style == "header")


async def test_a_token_is_renewed_a_minute_before_it_expires(source, issuer, store, monkeypatch):
    pool, ours = QueryPool(), source(store.url, oauth2=issuer.settings)
    for now, tokens in (0, 1), (3539, 1), (3540, 2):
        monkeypatch.setattr(credentials, "monotonic", lambda now=now: now)
        await pool.query(ours)
        assert len(issuer.requests) == tokens


async def test_a_revoked_token_and_a_rotated_secret_need_no_reload(source, issuer, store, tmp_path):
    pool, ours = QueryPool(), source(store.url, oauth2=issuer.settings)
    await pool.query(ours)
    issuer.valid, issuer.secret = None, "rotated"
    with pytest.raises(QueryError, match="did not accept the credentials"):
        await pool.query(ours)
    with pytest.raises(QueryError) as caught:
        await pool.query(ours)
    refusal = "HTTP 401: invalid_client xxxxx Basic xxxxx"
    assert str(caught.value) == f"no OAuth2 token from {issuer.url}: {refusal}"
    (tmp_path / "secret").write_text("rotated")
    assert (await pool.query(ours)).series


@pytest.mark.parametrize(
    ("status", "reply", "message"),
    [
        (200, {"access_token": "two\nlines"}, "HTTP 200: the reply holds none"),
        (200, "a login page", "HTTP 200: the reply holds none"),
        (307, {}, "HTTP 307"),
        (200, " " * 2**20, "over the limit of 1 MiB"),
    ],
    ids=["bad token", "no token", "redirect", "too long"],
)
async def test_a_bad_token_reply_sends_no_query(source, issuer, store, status, reply, message):
    issuer.answer = lambda _: (status, reply, {"Location": store.url})
    with pytest.raises(QueryError, match=f"no OAuth2 token from .*{message}"):
        await QueryPool().query(source(store.url, oauth2=issuer.settings))
    assert not store.requests


async def test_a_silent_token_server_gets_the_blame(source, issuer, store, start):
    silent = f"http://127.0.0.1:{start(socket.create_server(('127.0.0.1', 0))).getsockname()[1]}"
    ours = source(store.url, oauth2=issuer.settings | {"tokenUrl": silent}, timeout="100ms")
    with pytest.raises(QueryError, match=f"^no OAuth2 token from {silent}"):
        await QueryPool().query(ours)


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """A credentials file that is botocore's only source, so that it asks no metadata service."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "no-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws"))

    def store_key(key, profile="default", more=""):
        text = f"[{profile}]\naws_access_key_id = AKID\naws_secret_access_key = {key}\n{more}"
        (tmp_path / "aws").write_text(text)

    store_key("right")
    return store_key


def check_signature(request):
    """Signature Version 4, worked out without botocore."""
    form = r"AWS4-HMAC-SHA256 Credential=AKID/(.+), SignedHeaders=(.+), Signature=(.+)"
    scope, names, signature = re.fullmatch(form, request.headers["Authorization"]).groups()
    pairs = sorted((quote(k, safe=""), quote(v, safe="")) for k, v in parse_qsl(request.url.query))
    canonical = [
        "POST",
        quote(request.url.path),
        "&".join(map("=".join, pairs)),
        "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";")),
        names,
        hashlib.sha256(request.body).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    to_sign = f"AWS4-HMAC-SHA256\n{request.headers['X-Amz-Date']}\n{scope}\n{digest}"
    key = b"AWS4right"
    for part in (*scope.split("/"), to_sign):
        key = hmac.digest(key, part.encode(), "sha256")
    return 200 if key.hex() == signature else 403, vector("a"), {}


async def test_a_signature_covers_the_path_the_parameters_and_the_query(source, aws, start):
    store = start(stand_in(check_signature))
    aws("right", "metrics", "aws_session_token = temporary")
    ours = source(
        f"{store.url}/workspaces/ws-1",
        sigv4={"region": "eu-west-1", "profile": "metrics"},
        queryParams={"z": "a b/+", "a": ["2", "1"]},
    )
    assert (await QueryPool().query(ours)).series
    headers = store.requests[0].headers
    assert "/eu-west-1/aps/aws4_request, " in headers["Authorization"]
    assert "host;x-amz-date;x-amz-security-token" in headers["Authorization"]
    assert headers["X-Amz-Security-Token"] == "temporary"


async def test_a_refused_key_is_read_again(source, aws, start):
    ours = source(start(stand_in(check_signature)).url, sigv4={"region": "eu-west-1"})
    pool = QueryPool()
    aws("wrong")
    with pytest.raises(QueryError, match="HTTP 403: the server did not accept the credentials"):
        await pool.query(ours)
    aws("right")
    assert (await pool.query(ours)).series


async def test_an_unknown_profile_is_named(source, aws, store):
    with pytest.raises(QueryError, match=r"no AWS credentials: .*\(typo\)"):
        await QueryPool().query(source(store.url, sigv4={"region": "a", "profile": "typo"}))


def test_sigv4_without_botocore_is_refused_at_load(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(ConfigError, match=r"sigv4: needs botocore: .*\[aws\]"):
        source("http://127.0.0.1:9090", sigv4={"region": "eu-west-1"})
