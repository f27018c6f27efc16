"""The `static_configs` and `*_sd_configs` of a job."""

import re
from typing import Annotated, Literal, Self, get_args
from urllib.parse import urlsplit

import pydantic

from steelyard.daemon.fields import LabelValue, PrometheusDuration, Section
from steelyard.daemon.http_client import HttpClient
from steelyard.daemon.schema import InvalidKey, Name, any_case_schema
from steelyard.kubernetes.access import ClusterConfig

RefreshInterval = Annotated[PrometheusDuration, pydantic.Field(gt=0)]
Role = Literal["pod", "endpoints", "endpointslice", "service", "node", "ingress"]
RecordType = Literal["SRV", "A", "AAAA", "MX", "NS"]

_CLIENT_KEYS = [key for key, field in HttpClient.model_fields.items() if field.default is None]


class StaticConfig(Section):
    targets: list[str] = []
    labels: dict[Name, LabelValue] = {}


class FileSdConfig(Section):
    files: list[str] = pydantic.Field(min_length=1)
    """JSON or YAML files, relative to the config file. A file's name may hold a *."""
    refresh_interval: RefreshInterval = 300.0

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        for index, pattern in enumerate(self.files):
            if not re.fullmatch(r"[^*\0]*(\*[^/\0]*)?\.(json|ya?ml|JSON|YA?ML)", pattern):
                raise InvalidKey(
                    ("files", index),
                    f"{pattern!r} must end in .json, .yml or .yaml, with * only in the file name",
                )
        return self


class HttpSdConfig(HttpClient):
    url: str
    refresh_interval: RefreshInterval = 60.0

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        _check_url("url", self.url)
        _check_client(self, "HTTP discovery")
        return self


class DnsSdConfig(Section):
    names: list[Name] = pydantic.Field(min_length=1)
    type: Annotated[
        RecordType,
        pydantic.BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value),
        any_case_schema(get_args(RecordType)),
    ] = "SRV"
    port: int = pydantic.Field(0, ge=0, le=65535)
    refresh_interval: RefreshInterval = 30.0

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.type != "SRV" and not self.port:
            raise InvalidKey("port", f"required, since {self.type} records have none")
        return self


class Namespaces(Section):
    names: list[str] = []
    own_namespace: bool = False


class RoleSelector(Section):
    role: Role
    label: str = ""
    field: str = ""


class AttachMetadata(Section):
    node: bool = False
    namespace: bool = False
    deployment: bool = False
    job: bool = False
    cronjob: bool = False


class KubernetesSdConfig(ClusterConfig):
    role: Role
    namespaces: Namespaces = Namespaces()
    selectors: list[RoleSelector] = []
    attach_metadata: AttachMetadata = AttachMetadata()

    @pydantic.model_validator(mode="after")
    def _check_cluster(self) -> Self:
        if self.api_server and self.kubeconfig_file:
            raise InvalidKey("kubeconfig_file", "cannot be set together with api_server")
        if self.api_server:
            _check_url("api_server", self.api_server)
            _check_client(self, "Kubernetes discovery")
        elif given := [key for key in _CLIENT_KEYS if _is_set(getattr(self, key))]:
            raise InvalidKey(given[0], "applies only together with api_server")
        if self.namespaces.own_namespace and (self.api_server or self.kubeconfig_file):
            message = "cannot be set together with api_server or kubeconfig_file"
            raise InvalidKey(("namespaces", "own_namespace"), message)
        return self

    @pydantic.model_validator(mode="after")
    def _check_selectors(self) -> Self:
        allowed = [self.role]
        if self.role in ("endpoints", "endpointslice"):
            allowed += ["pod", "service"]
        if self.role == "pod":
            allowed.append("node")
        roles = [selector.role for selector in self.selectors]
        for index, role in enumerate(roles):
            if role not in allowed:
                message = f"the {self.role} role takes selectors for {', '.join(allowed)} only"
                raise InvalidKey(("selectors", index, "role"), message)
            if role in roles[:index]:
                raise InvalidKey(("selectors", index, "role"), f"{role} already has a selector")
        return self


def _is_set(value: object) -> bool:
    """False also for a section of defaults, such as `tls_config: {insecure_skip_verify: false}`."""
    return any(vars(value).values()) if isinstance(value, Section) else bool(value)


def _check_url(key: str, text: str) -> None:
    try:
        url = urlsplit(text)
    except ValueError:  # its text may quote a password
        raise InvalidKey(key, "not a URL; percent-encode any password in it") from None
    if url.scheme not in ("http", "https") or not url.hostname:
        raise InvalidKey(key, "must start with http:// or https:// and name a host")


def _check_client(client: HttpClient, kind: str) -> None:
    for key in ("oauth2", "no_proxy", "proxy_connect_header"):
        if getattr(client, key):
            raise InvalidKey(key, f"not supported in {kind}")
    tls = client.tls_config
    if tls and (tls.cert or tls.key):
        raise InvalidKey("tls_config", f"{kind} takes cert_file and key_file only")
