"""The `steelyard:` section, and the Target Allocator's top-level keys."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

import pydantic

from allocator.config.fields import GoDuration, Section
from allocator.config.jobs import PrometheusConfig
from allocator.config.monitors import PrometheusCr
from allocator.kubernetes.selectors import LabelSelector
from steelyard.daemon.listeners import Address
from steelyard.daemon.schema import (
    AnchoredRegex,
    Duration,
    InvalidKey,
    Model,
    Name,
    PositiveDuration,
    text,
)

MAX_WEIGHT = 10**12

Weight = Annotated[int, pydantic.Field(ge=1, le=MAX_WEIGHT)]


class Strategy(StrEnum):
    LEAST_WEIGHTED = "least-weighted"
    CONSISTENT_HASHING = "consistent-hashing"
    PER_NODE = "per-node"


class ListedCollector(Model):
    name: Name
    node: str = ""
    capacity: float = pydantic.Field(1.0, ge=0.001, le=1e9)


class WeightOverride(Model):
    match: dict[Name, AnchoredRegex] = pydantic.Field(min_length=1)
    weight: Weight | None = None
    dedicated: bool = False

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.weight is None and not self.dedicated:
            raise ValueError("an override needs a weight, or dedicated: true")
        for name in self.match:
            if name.startswith("__meta_"):
                message = "overrides see final labels only; copy it to one with a relabel rule"
                raise InvalidKey(("match", name), message)
        return self

    @property
    def patterns(self) -> dict[str, str]:
        return {name: regex.pattern for name, regex in self.match.items()}

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(regex.matches(labels.get(name, "")) for name, regex in self.match.items())


class MetricsdLink(Model):
    address: Name = "127.0.0.1:8091"
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    token_file: str | None = None
    load_pipeline: Name | None = None
    collector_pipeline: Name | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("cert_file and key_file must be set together")
        return self


class Rebalance(Model):
    enabled: bool | None = None
    interval: PositiveDuration = 60.0
    tolerance: float = pydantic.Field(0.1, gt=0, lt=1)
    max_moved: float = pydantic.Field(0.1, gt=0, le=1)
    cooldown: Duration = 600.0


class Settings(Model):
    collectors: list[ListedCollector] = pydantic.Field([], max_length=10_000)
    lost_after: PositiveDuration = 90.0
    weight_overrides: list[WeightOverride] = []
    metricsd: MetricsdLink = MetricsdLink()
    rebalance: Rebalance = Rebalance()
    handoff: Literal["overlap", "immediate"] = "overlap"
    max_load: Weight | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        names = set()
        for index, collector in enumerate(self.collectors):
            if collector.name in names:
                message = f"another collector is already named {collector.name!r}"
                raise InvalidKey(("collectors", index, "name"), message)
            names.add(collector.name)
        return self

    @property
    def rebalances(self) -> bool:
        """A move has a price, so by default only measured loads justify one."""
        if self.rebalance.enabled is None:
            return self.metricsd.load_pipeline is not None
        return self.rebalance.enabled


ListenAddress = Annotated[Address, pydantic.PlainValidator(lambda v: Address.parse(text(v)))]


class Https(Section):
    enabled: bool = False
    listen_addr: ListenAddress = Address("", 8443)
    ca_file_path: str = ""
    tls_cert_file_path: str = ""
    tls_key_file_path: str = ""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        for key in "ca_file_path", "tls_cert_file_path", "tls_key_file_path":
            if self.enabled and not getattr(self, key):
                raise InvalidKey(key, "required when HTTPS is enabled")
        return self


class ConfigFile(Section):
    config: PrometheusConfig = PrometheusConfig()
    steelyard: Settings = Settings()
    listen_addr: ListenAddress = Address("", 8080)
    https: Https = Https()
    allow_insecure_auth_secrets: bool = False
    allocation_strategy: Strategy = Strategy.CONSISTENT_HASHING
    allocation_fallback_strategy: Annotated[
        Strategy | None, pydantic.BeforeValidator(lambda value: value or None)
    ] = None
    filter_strategy: str = "relabel-config"

    kube_config_file_path: str = ""
    collector_namespace: str = ""
    collector_selector: LabelSelector | None = None
    collector_not_ready_grace_period: GoDuration = 30.0
    prometheus_cr: PrometheusCr = PrometheusCr()
    telemetry: Any = None  # not implemented: it gets a warning

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.config.scrape_configs or self.prometheus_cr.enabled):
            message = "at least one job is required, unless prometheus_cr is enabled"
            raise InvalidKey(("config", "scrape_configs"), message)
        if self.allocation_fallback_strategy is Strategy.PER_NODE:
            raise InvalidKey("allocation_fallback_strategy", "cannot itself be per-node")
        if self.collector_selector and not self.collector_namespace:
            raise InvalidKey("collector_selector", "needs collector_namespace or OTELCOL_NAMESPACE")
        return self

    @property
    def relabels(self) -> bool:
        return self.filter_strategy == "relabel-config"

    @property
    def selects_collectors(self) -> bool:
        """Whether the collectors are pods, rather than a list."""
        return bool(self.collector_namespace) and not self.steelyard.collectors

    @property
    def can_serve_secrets(self) -> bool:
        return self.https.enabled or self.allow_insecure_auth_secrets
