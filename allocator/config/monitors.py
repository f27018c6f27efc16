"""The `prometheus_cr:` section, and the parts of a monitor that a scrape class has too."""

from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic.alias_generators import to_camel

from allocator.config.jobs import ScrapeProtocol
from allocator.config.rules import Rule
from steelyard.daemon.fields import GoDuration, Section
from steelyard.daemon.schema import InvalidKey, Name
from steelyard.kubernetes.selectors import LabelSelector


def _each_once(protocols: list[ScrapeProtocol]) -> list[ScrapeProtocol]:
    if len(set(protocols)) < len(protocols):
        raise ValueError("a protocol is listed twice")
    return protocols


Protocols = Annotated[list[ScrapeProtocol], pydantic.AfterValidator(_each_once)]
Namespace = Annotated[str, pydantic.Field(pattern=r"^[a-z0-9][-a-z0-9]{0,62}$")]
TlsVersion = Literal["TLS10", "TLS11", "TLS12", "TLS13"]


class Spec(Section):
    """Spelled as in a Kubernetes resource: in camelCase, and unset when empty."""

    model_config = pydantic.ConfigDict(alias_generator=to_camel)
    _may_be_empty: ClassVar[tuple[str, ...]] = ()

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            key: value
            for key, value in data.items()
            if value not in (None, "", []) or (value == "" and key in cls._may_be_empty)
        }


class Relabeling(Spec, Rule):
    _may_be_empty = ("separator", "replacement")

    def as_rule(self) -> dict[str, Any]:
        return {key: value for key, value in self.as_written().items() if key in Rule.model_fields}


class KeyOf(Spec):
    """A reference to one key of a Secret or ConfigMap in the monitor's own namespace."""

    kind: ClassVar[str]
    name: str = pydantic.Field(pattern=r"^[a-z0-9][-a-z0-9.]{0,252}$")
    key: Name


class SecretKey(KeyOf):
    kind = "Secret"


class ConfigMapKey(KeyOf):
    kind = "ConfigMap"


class SecretOrConfigMap(Spec):
    secret: SecretKey | None = None
    config_map: ConfigMapKey | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.secret and self.config_map:
            raise InvalidKey("configMap", "cannot be set together with secret")
        return self

    @property
    def source(self) -> KeyOf | None:
        return self.secret or self.config_map


class Tls(Spec):
    ca: SecretOrConfigMap = SecretOrConfigMap()
    cert: SecretOrConfigMap = SecretOrConfigMap()
    key_secret: SecretKey | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    server_name: str | None = None
    insecure_skip_verify: bool | None = None
    min_version: TlsVersion | None = None
    max_version: TlsVersion | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_version and self.max_version and self.max_version < self.min_version:
            raise InvalidKey("maxVersion", "lower than minVersion")
        return self


class MonitorAuthorization(Spec):
    type: str = "Bearer"
    credentials: SecretKey | None = None
    credentials_file: str | None = None


class MonitorAttachMetadata(Spec):
    node: bool = False


class ScrapeClass(Spec):
    name: Name
    default: bool = False
    relabelings: list[Relabeling] = []
    metric_relabelings: list[Relabeling] = []
    tls_config: Tls | None = None
    authorization: MonitorAuthorization | None = None
    attach_metadata: MonitorAttachMetadata = MonitorAttachMetadata()
    fallback_scrape_protocol: ScrapeProtocol | None = None


class PrometheusCr(Section):
    enabled: bool = False
    """Needs prometheus-operator's CRDs, and at least one selector."""
    scrape_interval: Annotated[GoDuration, pydantic.Field(ge=0.001)] = 30.0
    """The default for monitors that set no interval."""
    evaluation_interval: GoDuration | None = None
    """Accepted and unused: there are no rules."""
    scrape_protocols: Protocols = []
    """The default for monitors that set no protocols."""
    scrape_classes: list[ScrapeClass] = []
    """Settings that monitors share, as in prometheus-operator."""
    allow_namespaces: list[Namespace] = []
    """The only namespaces to read monitors from."""
    deny_namespaces: list[Namespace] = []
    """Namespaces not to read monitors from."""
    secret_namespaces: list[Namespace] = []
    """Where Secrets are watched rather than polled. By default, the collectors' namespace."""
    deny_fs_access_through_sms: bool = False
    """Leave out each job that names a file on the collector or the allocator."""

    service_monitor_selector: LabelSelector | None = None
    """Without it no ServiceMonitor is used; {} selects all."""
    pod_monitor_selector: LabelSelector | None = None
    """Without it no PodMonitor is used; {} selects all."""
    probe_selector: LabelSelector | None = None
    """Without it no Probe is used; {} selects all."""
    scrape_config_selector: LabelSelector | None = None
    """Without it no ScrapeConfig is used; {} selects all."""

    service_monitor_namespace_selector: LabelSelector = LabelSelector()
    """Labels of the namespaces whose ServiceMonitors are used."""
    pod_monitor_namespace_selector: LabelSelector = LabelSelector()
    """Labels of the namespaces whose PodMonitors are used."""
    probe_namespace_selector: LabelSelector = LabelSelector()
    """Labels of the namespaces whose Probes are used."""
    scrape_config_namespace_selector: LabelSelector = LabelSelector()
    """Labels of the namespaces whose ScrapeConfigs are used."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.allow_namespaces and self.deny_namespaces:
            raise InvalidKey("deny_namespaces", "cannot be set together with allow_namespaces")
        for index, this in enumerate(self.scrape_classes):
            for earlier in self.scrape_classes[:index]:
                if this.name == earlier.name:
                    message = f"another class is already named {this.name!r}"
                    raise InvalidKey(("scrape_classes", index, "name"), message)
                if this.default and earlier.default:
                    message = f"{earlier.name!r} is already the default class"
                    raise InvalidKey(("scrape_classes", index, "default"), message)
        return self
