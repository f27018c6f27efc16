"""The headers and certificates by which a query proves who sent it."""

import math
import os
import re
import ssl
import threading
from base64 import b64encode
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from time import monotonic
from typing import Any, Generic, TypeVar
from urllib.parse import quote_plus

import msgspec
import requests

from metricsd import limits
from metricsd.config import resources
from metricsd.config.linked import Datasource
from metricsd.config.secrets import NOT_IN_A_CLUSTER, SecretError
from metricsd.datasources.replies import shortened
from metricsd.datasources.transport import NETWORK_ERRORS, QueryError, Session, root_cause, with_tls
from steelyard.connection import read_token
from steelyard.daemon.redaction import without_secrets
from steelyard.daemon.tls import as_lenient_as_go

_RENEWAL_MARGIN_SECONDS = 60

_T = TypeVar("_T")


class Credentials:
    """Gives queries their headers, from any thread.

    Files and Secrets are read for each query, so that a rotation takes effect. What takes a request
    to obtain is kept, and shared by the datasources that have the same settings.
    """

    def __init__(self) -> None:
        self._providers: dict[tuple[object, ...], _OAuth2 | _SigV4] = {}

    def headers(self, datasource: Datasource, request: requests.PreparedRequest) -> dict[str, str]:
        """Raises QueryError or OSError."""
        spec = datasource.spec
        named = {name: _header_value(datasource, key) for name, key in spec.header_secrets.items()}
        return named | self._authorization(datasource, request)

    def _authorization(
        self, datasource: Datasource, request: requests.PreparedRequest
    ) -> dict[str, str]:
        spec, folder = datasource.spec, datasource.folder
        if spec.bearer_token_secret:
            token = _header_value(datasource, spec.bearer_token_secret)
            return {"Authorization": f"Bearer {token}"}
        if spec.bearer_token_file:
            return {"Authorization": f"Bearer {read_token(folder / spec.bearer_token_file)}"}
        if auth := spec.basic_auth:
            password = auth.password_secret or auth.password_file
            return _basic(auth.username, _password(datasource, password))
        provider = self._provider(datasource)
        return provider.headers(datasource, request) if provider else {}

    def refused(self, datasource: Datasource) -> None:
        """Makes the next query obtain new credentials: these may have been revoked."""
        if provider := self._provider(datasource):
            provider.forget()

    def keep_only(self, datasources: Iterable[Datasource]) -> None:
        """Forgets the tokens that none of these uses."""
        in_use = map(_provider_key, datasources)
        self._providers = {key: self._providers[key] for key in in_use if key in self._providers}

    def _provider(self, datasource: Datasource) -> "_OAuth2 | _SigV4 | None":
        spec, key = datasource.spec, _provider_key(datasource)
        if spec.oauth2:
            return self._providers.setdefault(key, _OAuth2(spec.oauth2))
        if spec.sigv4:
            return self._providers.setdefault(key, _SigV4(spec.sigv4))
        return None


def tls_from_secrets(datasource: Datasource) -> ssl.SSLContext | None:
    """For its queries. None if no certificate is in a Secret. Raises QueryError or OSError."""
    spec = datasource.spec
    return _tls(datasource, spec.ca_secret, spec.cert_secret, spec.key_secret)


def _provider_key(datasource: Datasource) -> tuple[object, ...]:
    return datasource.folder, repr(datasource.spec.oauth2), repr(datasource.spec.sigv4)


class _Provider(Generic[_T]):
    """Holds credentials until they expire. One thread obtains them, while the others wait."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: tuple[_T, float] | None = None

    def forget(self) -> None:
        self._held = None

    def _current(self, obtain: Callable[[], tuple[_T, float]], timeout: float) -> _T:
        """`obtain` gives new credentials, and the seconds for which to use them."""
        if not self._lock.acquire(timeout=timeout):
            raise TimeoutError
        try:
            held, now = self._held, monotonic()
            if held is None or now >= held[1]:
                credentials, seconds = obtain()
                held = self._held = credentials, now + seconds
            return held[0]
        finally:
            self._lock.release()


class _TokenReply(msgspec.Struct):
    access_token: str = ""
    expires_in: float | None = None
    error: str = ""
    error_description: str = ""


class _OAuth2(_Provider[str]):
    """The client credentials grant of RFC 6749."""

    def __init__(self, settings: resources.OAuth2) -> None:
        super().__init__()
        self._settings = settings

    def headers(self, datasource: Datasource, request: requests.PreparedRequest) -> dict[str, str]:
        if key := self._settings.client_secret_ref:
            # A token is shared, and outlives its Secret. Ask whether this URL may still have it.
            _secret(datasource, key, self._settings.token_url)
        token = self._current(partial(self._obtain, datasource), datasource.spec.timeout)
        return {"Authorization": f"Bearer {token}"}

    def _obtain(self, datasource: Datasource) -> tuple[str, float]:
        settings = self._settings
        place = settings.client_secret_ref or settings.client_secret_file
        secret = _password(datasource, place, settings.token_url)
        try:
            reply = self._request(datasource, secret)
        except (QueryError, *NETWORK_ERRORS) as error:
            problem = without_secrets(str(root_cause(error)), self._spellings(secret))
            url = self._settings.token_url
            raise QueryError(f"no OAuth2 token from {url}: {shortened(problem)}") from None
        lifetime = reply.expires_in or math.inf
        return reply.access_token, lifetime - min(_RENEWAL_MARGIN_SECONDS, lifetime / 2)

    def _request(self, datasource: Datasource, secret: str) -> _TokenReply:
        settings = self._settings
        form = settings.endpoint_params | {"grant_type": "client_credentials"}
        if settings.scopes:
            form["scope"] = " ".join(settings.scopes)
        headers = {"Accept": "application/json"}
        if settings.auth_style == "body":
            form |= {"client_id": settings.client_id, "client_secret": secret}
        else:
            headers |= self._as_header(secret)
        context = _tls(datasource, settings.ca_secret)
        with Session(settings.ca_file and datasource.folder / settings.ca_file) as session:
            response, body = session.fetch(
                method="POST",
                url=settings.token_url,
                data=form,
                headers=headers,
                auth=partial(with_tls, context=context),
                timeout=datasource.spec.timeout,
                most_bytes=limits.TOKEN_REPLY_BYTES,
            )
        try:
            # Not strict, because some servers send expires_in as text.
            reply = msgspec.json.decode(body, type=_TokenReply, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            reply = _TokenReply()
        if response.status_code != 200 or not re.fullmatch(r"[!-~]+", reply.access_token):
            cause = f"{reply.error} {reply.error_description}".strip()
            raise QueryError(f"HTTP {response.status_code}: {cause or 'the reply holds none'}")
        return reply

    def _as_header(self, secret: str) -> dict[str, str]:
        """Unlike plain basic authentication, OAuth2 escapes both parts first."""
        return _basic(quote_plus(self._settings.client_id), quote_plus(secret))

    def _spellings(self, secret: str) -> list[str]:
        """The forms in which a server could echo the secret."""
        return [secret, quote_plus(secret), self._as_header(secret)["Authorization"].split()[1]]


class _SigV4(_Provider[Any]):
    """Signs as AWS's own tools do. botocore is imported on first use, since it is optional."""

    def __init__(self, settings: resources.SigV4) -> None:
        super().__init__()
        self._settings = settings

    def headers(self, datasource: Datasource, request: requests.PreparedRequest) -> dict[str, str]:
        from botocore import auth, awsrequest, exceptions

        try:
            keys = self._current(self._obtain, datasource.spec.timeout).get_frozen_credentials()
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise QueryError(f"no AWS credentials: {shortened(str(error))}") from None
        # Headers that a proxy may rewrite stay out of the signature; those of AWS must be in it.
        covered = {
            name: value
            for name, value in request.headers.items()
            if name.lower().startswith(("x-amz", "content-type", "host"))
        }
        signed = awsrequest.AWSRequest(request.method, request.url, covered, request.body)
        auth.SigV4Auth(keys, self._settings.service, self._settings.region).add_auth(signed)
        return {name: value for name, value in signed.headers.items() if name not in covered}

    def _obtain(self) -> tuple[Any, float]:
        from botocore import exceptions, session

        found = session.Session(profile=self._settings.profile).get_credentials()
        if found is None:
            raise exceptions.NoCredentialsError
        return found, math.inf  # Those that expire renew themselves.


def _secret(datasource: Datasource, key: resources.SecretKey, token_url: str | None = None) -> str:
    if datasource.secrets is None:
        raise QueryError(NOT_IN_A_CLUSTER)
    try:
        value = datasource.secrets.read(key, datasource.url, token_url)
    except SecretError as error:
        raise QueryError(str(error)) from None
    return value.decode("utf-8-sig", "surrogateescape").strip()


def _password(
    datasource: Datasource, place: resources.SecretKey | Path | None, token_url: str | None = None
) -> str:
    assert place, "the models require a file or a Secret"
    if isinstance(place, Path):
        return (datasource.folder / place).read_text("utf-8-sig", "surrogateescape").strip()
    return _secret(datasource, place, token_url)


def _header_value(datasource: Datasource, key: resources.SecretKey) -> str:
    value = _secret(datasource, key)
    # The library would refuse anything else with an error that quotes it.
    if not (value and value.isascii() and value.isprintable()):
        raise QueryError(f"{_described(key)} must hold one line of printable ASCII")
    return value


def _tls(
    datasource: Datasource,
    ca: resources.SecretKey | None,
    cert: resources.SecretKey | None = None,
    key: resources.SecretKey | None = None,
) -> ssl.SSLContext | None:
    """None if no certificate is in a Secret."""

    def pem(place: resources.SecretKey) -> bytes:
        # Bundles name their authorities in comments, and the library takes only ASCII.
        return _secret(datasource, place).encode("ascii", "replace") + b"\n"

    if not (ca or cert):
        return None
    context = as_lenient_as_go(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    if ca:
        try:
            context.load_verify_locations(cadata=pem(ca).decode())
        except ssl.SSLError:
            raise QueryError(f"{_described(ca)} holds no PEM certificate") from None
    else:
        context.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)
    if cert and key:
        try:
            _load_client_certificate(context, pem(cert) + pem(key))
        except ssl.SSLError:
            pair = f"{_described(cert)} and {_described(key)}"
            raise QueryError(f"{pair} are not a PEM certificate and its private key") from None
    return context


def _load_client_certificate(context: ssl.SSLContext, pem: bytes) -> None:
    """`ssl` reads a key only from a path. On Linux it stays in memory: a pod may have no /tmp."""
    in_memory = hasattr(os, "memfd_create")
    with os.fdopen(os.memfd_create("key"), "wb") if in_memory else NamedTemporaryFile() as file:
        file.write(pem)
        file.flush()
        path = f"/proc/self/fd/{file.fileno()}" if in_memory else file.name
        context.load_cert_chain(path, password="")  # never prompt for a passphrase


def _described(key: resources.SecretKey) -> str:
    return f"the key {key.key!r} of the Secret {key.name!r}"


def _basic(username: str, password: str) -> dict[str, str]:
    pair = f"{username}:{password}".encode(errors="surrogateescape")
    return {"Authorization": f"Basic {b64encode(pair).decode()}"}
