"""Queries whose credentials are in a cluster's Secrets."""

import ssl
from base64 import b64encode
from dataclasses import replace

import pytest
import trustme

from lab import loopback
from metricsd.config.secrets import Secret, Secrets
from metricsd.datasources.prometheus import QueryPool
from metricsd.datasources.transport import QueryError
from tests.metricsd.builders import datasource, load
from tests.support.stores import stand_in, vector


def key(name):
    return {"name": "login", "key": name}


def holding(url, token_url="", **data):
    annotations = {"steelyard.dev/url": url, "steelyard.dev/token-url": token_url}
    return {"login": Secret.of(annotations, data)}


def source(url, secrets, **settings):
    loaded = load(datasource("d", url=url, **settings)).datasources["d"]
    return replace(loaded, secrets=secrets)


def answering(reply):
    return stand_in(lambda _: (200, reply, {}))


@pytest.fixture
def store(start):
    return start(answering(vector("a")))


@pytest.mark.parametrize(
    ("settings", "header", "spell"),
    [
        ({"bearerTokenSecret": key("k")}, "Authorization", "Bearer {}".format),
        ({"headerSecrets": {"X-Key": key("k")}}, "X-Key", str),
        (
            {"basicAuth": {"username": "me", "passwordSecret": key("k")}},
            "Authorization",
            lambda text: f"Basic {b64encode(f'me:{text}'.encode()).decode()}",
        ),
    ],
)
async def test_it_is_sent_rotated_masked_and_revoked(store, settings, header, spell):
    secrets, pool = Secrets(), QueryPool()
    ours = source(store.url, secrets, **settings)
    for value in "first-secret", "second-secret":
        secrets.found = holding(store.url, k=f"{value}\r\n".encode())
        await pool.query(ours)
        assert store.requests[-1].headers[header] == spell(value)
    store.answer = lambda request: (500, {"status": "error", "error": request.headers[header]}, {})
    with pytest.raises(QueryError, match=r"xxxxx$"):
        await pool.query(ours)
    secrets.found = holding(f"{store.url}/other", k=b"second-secret")
    with pytest.raises(QueryError, match="'login' is not for"):
        await pool.query(ours)
    assert len(store.requests) == 3


async def test_a_redirect_is_not_followed(store, start):
    ours = start(stand_in(lambda _: (307, {}, {"Location": store.url})))
    secrets = Secrets(holding(ours.url, k=b"token"))
    with pytest.raises(QueryError, match="307"):
        await QueryPool().query(source(ours.url, secrets, headerSecrets={"X-Key": key("k")}))
    assert store.requests == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bearerTokenSecret": key("k")}, "must hold one line of printable ASCII"),
        ({"caSecret": key("k")}, "holds no PEM certificate"),
        ({"certSecret": key("k"), "keySecret": key("k")}, "are not a PEM certificate and its"),
    ],
)
async def test_a_malformed_value_is_named_and_not_quoted(store, settings, message):
    secrets = Secrets(holding(store.url, k=b"hunter22\n\xff"))
    with pytest.raises(QueryError, match=f"the key 'k' of the Secret 'login' {message}") as caught:
        await QueryPool().query(source(store.url, secrets, **settings))
    assert "hunter22" not in str(caught.value)


async def test_a_file_has_no_secrets(store):
    with pytest.raises(QueryError, match="only for a resource in a cluster"):
        await QueryPool().query(source(store.url, None, bearerTokenSecret=key("k")))


def over_tls(server: loopback.Server, authority, *, mutual=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    if mutual:
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = f"https://{server.address}"
    return server


async def test_certificates(start):
    authority = trustme.CA()
    store, ours = (
        start(over_tls(answering(vector("a")), authority, mutual=True)),
        authority.issue_cert("me"),
    )
    pems = {"ca": authority.cert_pem, "other": trustme.CA().cert_pem}
    pems |= {"crt": ours.cert_chain_pems[0], "key": ours.private_key_pem}
    by_name = store.url.replace("127.0.0.1", "localhost")
    secrets = Secrets(holding(f"{store.url} {by_name}", **{k: v.bytes() for k, v in pems.items()}))
    client = {"certSecret": key("crt"), "keySecret": key("key")}
    pool = QueryPool()
    assert (await pool.query(source(store.url, secrets, caSecret=key("ca"), **client))).series
    for url, ca in (store.url, key("other")), (store.url, None), (by_name, key("ca")):
        with pytest.raises(QueryError, match="certificate verify failed"):
            await pool.query(source(url, secrets, caSecret=ca, **client))
    with pytest.raises(QueryError):
        await pool.query(source(store.url, secrets, caSecret=key("ca")))
    assert len(store.requests) == 1


async def test_a_shared_oauth2_token_goes_only_where_its_secret_allows(store, start):
    authority = trustme.CA()
    issuer = start(over_tls(answering({"access_token": "granted"}), authority))
    data = {"k": b"s", "ca": authority.cert_pem.bytes()}
    secrets, pool = Secrets(holding(f"{store.url}/ours", issuer.url, **data)), QueryPool()
    oauth2 = {"tokenUrl": issuer.url, "clientId": "me", "clientSecretRef": key("k")}
    oauth2 |= {"caSecret": key("ca")}
    await pool.query(source(f"{store.url}/ours", secrets, oauth2=oauth2))
    with pytest.raises(QueryError, match="is not for"):
        await pool.query(source(f"{store.url}/theirs", secrets, oauth2=oauth2))
    with pytest.raises(QueryError, match="is not for this tokenUrl"):
        await pool.query(
            source(f"{store.url}/ours", secrets, oauth2=oauth2 | {"tokenUrl": store.url})
        )
    assert [each.headers["Authorization"] for each in store.requests] == ["Bearer granted"]
    assert [each.headers["Authorization"] for each in issuer.requests] == ["Basic bWU6cw=="]
