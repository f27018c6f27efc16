"""The headers by which a query proves who sent it."""

import abc
import math
import re
import threading
from base64 import b64encode
from pathlib import Path
from time import monotonic
from typing import Any, Generic, TypeVar
from urllib.parse import quote_plus

import msgspec
import requests

from metricsd import limits
from metricsd.config import resources
from metricsd.config.loading import Datasource
from metricsd.datasources.replies import shortened
from metricsd.datasources.transport import NETWORK_ERRORS, QueryError, Session, root_cause
from steelyard.connection import read_token
from steelyard.daemon.redaction import without_secrets

_RENEWAL_MARGIN_SECONDS = 60

_T = TypeVar("_T")


class Credentials:
    """Gives queries their headers, from any thread.

    Files are read for each query, so that rotated secrets take effect. What takes a request to
    obtain is kept, and shared by the datasources that have the same settings.
    """

    def __init__(self) -> None:
        self._providers: dict[tuple[object, ...], _OAuth2 | _SigV4] = {}

    def headers(self, datasource: Datasource, request: requests.PreparedRequest) -> dict[str, str]:
        """Raises QueryError or OSError."""
        spec, folder = datasource.spec, datasource.folder
        if spec.bearer_token_file:
            return {"Authorization": f"Bearer {read_token(folder / spec.bearer_token_file)}"}
        if auth := spec.basic_auth:
            return _basic(auth.username, _read_password(folder / auth.password_file))
        provider = self._provider(datasource)
        return provider.headers(request, spec.timeout) if provider else {}

    def refused(self, datasource: Datasource) -> None:
        """Makes the next query obtain new credentials: these may have been revoked."""
        if provider := self._provider(datasource):
            provider.forget()

    def _provider(self, datasource: Datasource) -> "_OAuth2 | _SigV4 | None":
        spec, folder = datasource.spec, datasource.folder
        key = folder, repr(spec.oauth2), repr(spec.sigv4)
        if spec.oauth2:
            return self._providers.setdefault(key, _OAuth2(spec.oauth2, folder))
        if spec.sigv4:
            return self._providers.setdefault(key, _SigV4(spec.sigv4))
        return None


class _Provider(abc.ABC, Generic[_T]):
    """Holds credentials until they expire. One thread obtains them, while the others wait."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: tuple[_T, float] | None = None

    @abc.abstractmethod
    def _obtain(self, timeout: float) -> tuple[_T, float]:
        """New credentials, and the seconds for which to use them."""

    def forget(self) -> None:
        self._held = None

    def _current(self, timeout: float) -> _T:
        if not self._lock.acquire(timeout=timeout):
            raise TimeoutError
        try:
            held, now = self._held, monotonic()
            if held is None or now >= held[1]:
                credentials, seconds = self._obtain(timeout)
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

    def __init__(self, settings: resources.OAuth2, folder: Path) -> None:
        super().__init__()
        self._settings, self._folder = settings, folder

    def headers(self, request: requests.PreparedRequest, timeout: float) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._current(timeout)}"}

    def _obtain(self, timeout: float) -> tuple[str, float]:
        secret = _read_password(self._folder / self._settings.client_secret_file)
        try:
            reply = self._request(secret, timeout)
        except (QueryError, *NETWORK_ERRORS) as error:
            problem = without_secrets(str(root_cause(error)), self._spellings(secret))
            url = self._settings.token_url
            raise QueryError(f"no OAuth2 token from {url}: {shortened(problem)}") from None
        lifetime = reply.expires_in or math.inf
        return reply.access_token, lifetime - min(_RENEWAL_MARGIN_SECONDS, lifetime / 2)

    def _request(self, secret: str, timeout: float) -> _TokenReply:
        settings = self._settings
        form = settings.endpoint_params | {"grant_type": "client_credentials"}
        if settings.scopes:
            form["scope"] = " ".join(settings.scopes)
        headers = {"Accept": "application/json"}
        if settings.auth_style == "body":
            form |= {"client_id": settings.client_id, "client_secret": secret}
        else:
            headers |= self._as_header(secret)
        with Session(settings.ca_file and self._folder / settings.ca_file) as session:
            response, body = session.fetch(
                method="POST",
                url=settings.token_url,
                data=form,
                headers=headers,
                timeout=timeout,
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

    def headers(self, request: requests.PreparedRequest, timeout: float) -> dict[str, str]:
        from botocore import auth, awsrequest, exceptions

        try:
            keys = self._current(timeout).get_frozen_credentials()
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

    def _obtain(self, timeout: float) -> tuple[Any, float]:
        from botocore import exceptions, session

        found = session.Session(profile=self._settings.profile).get_credentials()
        if found is None:
            raise exceptions.NoCredentialsError
        return found, math.inf  # Those that expire renew themselves.


def _read_password(path: Path) -> str:
    return path.read_text("utf-8-sig", "surrogateescape").strip()


def _basic(username: str, password: str) -> dict[str, str]:
    pair = f"{username}:{password}".encode(errors="surrogateescape")
    return {"Authorization": f"Basic {b64encode(pair).decode()}"}
