"""Prometheus's HTTP client settings, which scrape jobs and HTTP discovery share."""

from typing import Self

import pydantic

from steelyard.daemon.fields import Secret, Section
from steelyard.daemon.redaction import without_password
from steelyard.daemon.schema import InvalidKey


class BasicAuth(Section):
    username: str | None = None
    username_file: str | None = None
    password: Secret | None = None
    password_file: str | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        _at_most_one(self, "username", "username_file")
        _at_most_one(self, "password", "password_file")
        return self


class Authorization(Section):
    type: str = "Bearer"
    credentials: Secret | None = None
    credentials_file: str | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        _at_most_one(self, "credentials", "credentials_file")
        if self.type.lower() == "basic":
            raise InvalidKey("type", "cannot be Basic; use basic_auth")
        return self


class TlsConfig(Section):
    ca: str | None = None
    ca_file: str | None = None
    cert: str | None = None
    cert_file: str | None = None
    key: Secret | None = None
    key_file: str | None = None
    server_name: str | None = None
    insecure_skip_verify: bool | None = None
    min_version: str | None = None
    max_version: str | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        for name in ("ca", "cert", "key"):
            _at_most_one(self, name, f"{name}_file")
        if bool(self.cert or self.cert_file) != bool(self.key or self.key_file):
            raise ValueError("a client certificate and its key must be set together")
        return self


class Header(Section):
    values: list[str] | None = None
    secrets: list[Secret] | None = None
    files: list[str] | None = None


class Transport(Section):
    tls_config: TlsConfig | None = None
    proxy_url: str | None = None
    no_proxy: str | None = None
    proxy_from_environment: bool | None = None
    proxy_connect_header: dict[str, list[Secret]] | None = None

    @pydantic.field_serializer("proxy_url", when_used="unless-none")
    def _mask_password(self, url: str, info: pydantic.SerializationInfo) -> str:
        return url if info.context == "reveal" else without_password(url)


class OAuth2(Transport):
    client_id: str
    token_url: str
    client_secret: Secret | None = None
    client_secret_file: str | None = None
    grant_type: str | None = None
    client_certificate_key: Secret | None = None
    client_certificate_key_file: str | None = None
    client_certificate_key_id: str | None = None
    signature_algorithm: str | None = None
    iss: str | None = None
    audience: str | None = None
    scopes: list[str] | None = None
    endpoint_params: dict[str, str] | None = None

    @pydantic.field_serializer("token_url")
    def _mask_token_url(self, url: str, info: pydantic.SerializationInfo) -> str:
        return self._mask_password(url, info)


class HttpClient(Transport):
    basic_auth: BasicAuth | None = None
    authorization: Authorization | None = None
    oauth2: OAuth2 | None = None
    bearer_token: Secret | None = pydantic.Field(None, exclude=True)
    bearer_token_file: str | None = pydantic.Field(None, exclude=True)
    http_headers: dict[str, Header] | None = None
    follow_redirects: bool = True
    enable_http2: bool = True

    @pydantic.model_validator(mode="after")
    def _check_auth(self) -> Self:
        _at_most_one(
            self, "basic_auth", "authorization", "oauth2", "bearer_token", "bearer_token_file"
        )
        return self

    @property
    def effective_authorization(self) -> Authorization | None:
        """`bearer_token` and `bearer_token_file` are older spellings of `authorization`."""
        if self.bearer_token or self.bearer_token_file:
            return Authorization(
                credentials=self.bearer_token, credentials_file=self.bearer_token_file
            )
        return self.authorization


def _at_most_one(section: Section, *keys: str) -> None:
    given = [key for key in keys if getattr(section, key)]
    if len(given) > 1:
        raise InvalidKey(given[1], f"cannot be set together with {given[0]}")
