"""The `spec` of each kind of monitor. Fields are named as in a Prometheus job, if it has them.

They are validated again here, because the CRDs allow values that would make a collector reject
every job.
"""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import pydantic

from allocator.config.jobs import Limit, ScrapeProtocol
from allocator.config.monitors import (
    MonitorAttachMetadata,
    MonitorAuthorization,
    Protocols,
    Relabeling,
    SecretKey,
    SecretOrConfigMap,
    Spec,
    Tls,
)
from steelyard import durations
from steelyard.daemon.schema import InvalidKey, Name, text
from steelyard.kubernetes.selectors import LabelSelector

# Bounds what one monitor can cost: each endpoint becomes a job, and each namespace needs watches.
_LIMITED = pydantic.Field(max_length=1000)
_PROXY_URL = re.compile(
    r"(https?|socks5h?)://(([-\w.~!$&'()*+,;=:]|%[0-9a-f]{2})*@)?"
    r"([-\w.]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?(/[-\w./~]*)?",
    re.ASCII | re.IGNORECASE,
)


def _duration(at_least: str) -> pydantic.AfterValidator:
    def check(value: str) -> str:
        if durations.parse_prometheus(value) < durations.parse_prometheus(at_least):
            raise ValueError(f"must be at least {at_least}")
        return value

    return pydantic.AfterValidator(check)


def _size(value: str) -> str:
    """The bounds on the digits keep it within the 63 bits that Prometheus has for it."""
    if not re.fullmatch(r"0|[0-9]{1,18}B|[0-9]{1,6}(\.[0-9]{1,9})?[KMGT]i?B", value):
        raise ValueError(f"{value!r} is not a size; write it like 512KB or 10MB")
    return value


def _quantity(value: object) -> object:
    """Kubernetes clients write 1.1 as 1100m."""
    is_milli = isinstance(value, str) and value.endswith("m")
    return f"{str(value)[:-1]}e-3" if is_milli else value


_LOWER_CASE = pydantic.BeforeValidator(lambda value: text(value).lower())
Interval = Annotated[str, _duration(at_least="0")]
# The allocator does this polling, so a monitor must not be able to overload it.
RefreshInterval = Annotated[str, _duration(at_least="1s")]
Scheme = Annotated[Literal["http", "https"], _LOWER_CASE]


class Proxy(Spec):
    proxy_url: str | None = None
    no_proxy: str | None = None
    proxy_from_environment: bool | None = None
    proxy_connect_header: dict[Name, list[SecretKey]] = {}

    @pydantic.model_validator(mode="after")
    def _check_proxy(self) -> Self:
        if self.proxy_url:
            if not _PROXY_URL.fullmatch(self.proxy_url):
                raise InvalidKey("proxyUrl", "must be a URL such as http://proxy:3128")
            urlsplit(self.proxy_url)  # refuses a malformed IPv6 address
        if self.proxy_url and self.proxy_from_environment:
            raise InvalidKey("proxyFromEnvironment", "cannot be set together with proxyUrl")
        if self.no_proxy and not self.proxy_url:
            raise InvalidKey("noProxy", "applies only together with proxyUrl")
        if self.proxy_connect_header and not (self.proxy_url or self.proxy_from_environment):
            raise InvalidKey("proxyConnectHeader", "applies only together with a proxy")
        return self


class BasicAuth(Spec):
    username: SecretKey | None = None
    password: SecretKey | None = None


class OAuth2(Proxy):
    client_id: SecretOrConfigMap
    client_secret: SecretKey
    token_url: Name
    scopes: list[str] | None = None
    endpoint_params: dict[str, str] | None = None
    tls_config: Tls | None = None


class Client(Proxy):
    tls_config: Tls | None = None
    basic_auth: BasicAuth | None = None
    authorization: MonitorAuthorization | None = None
    oauth2: OAuth2 | None = None
    bearer_token_secret: SecretKey | None = None
    bearer_token_file: str | None = None
    follow_redirects: bool | None = None
    enable_http2: bool | None = pydantic.Field(
        None, validation_alias=pydantic.AliasChoices("enableHttp2", "enableHTTP2")
    )

    @pydantic.field_validator("bearer_token_secret", mode="before")
    @classmethod
    def _unset_without_a_name(cls, value: Any) -> Any:
        """Older Go clients write `{key: ""}` where there is none."""
        return None if isinstance(value, dict) and not value.get("name") else value


class Limits(Spec):
    """What a monitor sets for all of its endpoints."""

    sample_limit: Limit | None = None
    target_limit: Limit | None = None
    label_limit: Limit | None = None
    label_name_length_limit: Limit | None = None
    label_value_length_limit: Limit | None = None
    keep_dropped_targets: Limit | None = None
    body_size_limit: Annotated[str, pydantic.AfterValidator(_size)] | None = None
    scrape_protocols: Protocols | None = None
    fallback_scrape_protocol: ScrapeProtocol | None = None
    scrape_native_histograms: bool | None = None
    always_scrape_classic_histograms: bool | None = pydantic.Field(
        None, alias="scrapeClassicHistograms"
    )
    convert_classic_histograms_to_nhcb: bool | None = pydantic.Field(
        None, alias="convertClassicHistogramsToNHCB"
    )
    native_histogram_bucket_limit: Limit | None = None
    native_histogram_min_bucket_factor: (
        Annotated[float, pydantic.BeforeValidator(_quantity)] | None
    ) = None


class Request(Spec):
    """What each endpoint sets for itself."""

    scrape_interval: Interval | None = pydantic.Field(
        None, validation_alias=pydantic.AliasChoices("interval", "scrapeInterval")
    )
    scrape_timeout: Interval | None = None
    metrics_path: str | None = pydantic.Field(
        None, validation_alias=pydantic.AliasChoices("path", "metricsPath")
    )
    scheme: Scheme | None = None
    honor_labels: bool | None = None
    honor_timestamps: bool | None = None
    track_timestamps_staleness: bool | None = None
    enable_compression: bool | None = None


class Scrape(Request, Client):
    metric_relabelings: list[Relabeling] = []


class Monitor(Limits):
    scrape_class: str | None = None


class NamespaceSelector(Spec):
    any: bool = False
    match_names: Annotated[list[Name], _LIMITED] = []


class Selection(Spec):
    selector: LabelSelector = LabelSelector()
    namespace_selector: NamespaceSelector = NamespaceSelector()


class Endpoint(Scrape):
    params: dict[str, list[str]] | None = None
    relabelings: list[Relabeling] = []
    port: str | None = None
    port_number: int | None = None
    target_port: int | str | None = None
    filter_running: bool = True


class WorkloadMonitor(Monitor, Selection):
    selector_mechanism: Literal["RelabelConfig", "RoleSelector"] = "RelabelConfig"
    attach_metadata: MonitorAttachMetadata | None = None
    job_label: str | None = None
    pod_target_labels: list[Name] = []


class ServiceMonitor(WorkloadMonitor):
    endpoints: Annotated[list[Endpoint], _LIMITED] = []
    target_labels: list[Name] = []
    service_discovery_role: Literal["Endpoints", "EndpointSlice"] = "EndpointSlice"


class PodMonitor(WorkloadMonitor):
    pod_metrics_endpoints: Annotated[list[Endpoint], _LIMITED] = []


class Prober(Proxy):
    url: str = pydantic.Field(pattern=r"^\S+$")
    scheme: Scheme | None = None
    path: str = "/probe"

    @pydantic.field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        if "/" in url:
            raise ValueError("must be a host and port only; scheme and path are keys of their own")
        return url


class ProbedAddresses(Spec):
    static: list[str] = []
    labels: dict[Name, str] = {}
    relabeling_configs: list[Relabeling] = []


class ProbedIngresses(Selection):
    relabeling_configs: list[Relabeling] = []


class ProbeTargets(Spec):
    static_config: ProbedAddresses | None = None
    ingress: ProbedIngresses | None = None


class ProbeParameter(Spec):
    name: Name
    values: list[str] = []


class Probe(Monitor, Scrape):
    prober: Prober
    targets: ProbeTargets
    module: str | None = None
    job_name: str | None = None
    params: list[ProbeParameter] = []


class StaticConfig(Spec):
    targets: list[str] = []
    labels: dict[Name, str] = {}


class FileDiscovery(Spec):
    files: list[str]
    refresh_interval: RefreshInterval | None = None


class DnsDiscovery(Spec):
    names: list[str]
    type: str | None = None
    port: int | None = None
    refresh_interval: RefreshInterval | None = None


class HttpDiscovery(Client):
    url: str
    refresh_interval: RefreshInterval | None = None


class Namespaces(Spec):
    names: Annotated[list[Name], _LIMITED] = []
    own_namespace: bool = False


class RoleSelector(Spec):
    role: Annotated[str, _LOWER_CASE]
    label: str = ""
    field: str = ""


class KubernetesDiscovery(Client):
    role: Annotated[str, _LOWER_CASE]
    api_server: str | None = None
    namespaces: Namespaces = Namespaces()
    selectors: list[RoleSelector] = []
    attach_metadata: MonitorAttachMetadata = MonitorAttachMetadata()


class ScrapeConfig(Monitor, Scrape):
    job_name: str | None = None
    params: dict[str, list[str]] | None = None
    relabelings: list[Relabeling] = []
    name_validation_scheme: Annotated[Literal["utf8", "legacy"], _LOWER_CASE] | None = None
    name_escaping_scheme: Literal["AllowUTF8", "Underscores", "Dots", "Values"] | None = None
    static_configs: list[StaticConfig] = []
    file_sd_configs: list[FileDiscovery] = pydantic.Field([], alias="fileSDConfigs")
    dns_sd_configs: list[DnsDiscovery] = pydantic.Field([], alias="dnsSDConfigs")
    http_sd_configs: list[HttpDiscovery] = pydantic.Field([], alias="httpSDConfigs")
    kubernetes_sd_configs: list[KubernetesDiscovery] = pydantic.Field(
        [], alias="kubernetesSDConfigs"
    )

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        for key in self.model_extra or ():
            if key.endswith("SDConfigs"):
                raise InvalidKey(key, "this kind of discovery is not supported")
        if self.name_escaping_scheme == "AllowUTF8" and self.name_validation_scheme == "legacy":
            raise InvalidKey("nameEscapingScheme", "cannot be AllowUTF8 with Legacy validation")
        return self
