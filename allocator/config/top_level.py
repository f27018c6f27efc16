"""The config file as a whole, whose top-level keys are the Target Allocator's."""

from enum import StrEnum
from typing import Annotated, Literal, Self

import pydantic

from allocator.config.jobs import PrometheusConfig
from allocator.config.monitors import PrometheusCr
from allocator.config.settings import Settings
from allocator.config.telemetry import Telemetry
from steelyard.daemon.fields import GoDuration, Section
from steelyard.daemon.listeners import Address
from steelyard.daemon.schema import (
    InvalidKey,
    text,
)
from steelyard.daemon.tls_profile import TlsProfile
from steelyard.kubernetes.selectors import LabelSelector

ListenAddress = Annotated[
    Address, pydantic.PlainValidator(lambda v: Address.parse(text(v)), json_schema_input_type=str)
]


class StrategyName(StrEnum):
    LEAST_WEIGHTED = "least-weighted"
    CONSISTENT_HASHING = "consistent-hashing"
    PER_NODE = "per-node"


class Https(Section):
    enabled: bool = False
    """Also serve over mutual TLS, where jobs' secrets are not masked."""
    listen_addr: ListenAddress = Address("", 8443)
    """As [HOST]:PORT."""
    ca_file_path: str = ""
    """The CA of collectors' certificates."""
    tls_cert_file_path: str = ""
    """The server's certificate."""
    tls_key_file_path: str = ""
    """The server's private key."""
    min_version: str = ""
    """VersionTLS12, which is the default, or VersionTLS13."""
    cipher_suites: list[str] = []
    """The only suites of TLS 1.2 to offer, by Go's names. Those of TLS 1.3 cannot be chosen."""
    curve_preferences: list[int] = []
    """The curves that may be used, by IANA number. Only one of them is offered."""

    @property
    def profile(self) -> TlsProfile:
        return TlsProfile(self.min_version, self.cipher_suites, self.curve_preferences)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.enabled:
            _ = self.profile  # which checks its keys
        for key in "ca_file_path", "tls_cert_file_path", "tls_key_file_path":
            if self.enabled and not getattr(self, key):
                raise InvalidKey(key, "required when HTTPS is enabled")
        return self


class FallbackStrategy(Section):
    name: Literal["least-weighted", "consistent-hashing"]
    consistent_hashing: Section | None = None
    least_weighted: Section | None = None


class PerNodeConfig(Section):
    fallback_strategy: FallbackStrategy | None = None
    """For targets that have no node. It beats allocation_fallback_strategy."""


class StrategyConfig(Section):
    per_node: PerNodeConfig = PerNodeConfig()
    # The Target Allocator has these sections too, with no keys as yet.
    consistent_hashing: Section | None = None
    least_weighted: Section | None = None


class ConfigFile(Section):
    config: PrometheusConfig = PrometheusConfig()
    """Scrape jobs, in Prometheus's own format."""
    steelyard: Settings = Settings()
    """What Steelyard adds to the Target Allocator's keys. STEELYARD_SETTINGS replaces it."""
    listen_addr: ListenAddress = Address("", 8080)
    """Where collectors poll, as [HOST]:PORT. Read at start-up only."""
    https: Https = Https()
    """A second listener. Read at start-up only."""
    allow_insecure_auth_secrets: bool = False
    """Serve jobs' passwords and keys over plain HTTP, where they are otherwise masked."""
    allocation_strategy: StrategyName = StrategyName.CONSISTENT_HASHING
    """least-weighted balances by weight. The others ignore weights."""
    allocation_fallback_strategy: Annotated[
        StrategyName | None,
        pydantic.BeforeValidator(
            lambda value: value or None,
            json_schema_input_type=Literal["least-weighted", "consistent-hashing", ""],
        ),
    ] = None
    """The older spelling of allocation_strategy_config.per_node.fallback_strategy.name."""
    allocation_strategy_config: StrategyConfig = StrategyConfig()
    """Options of the strategies."""
    filter_strategy: str = "relabel-config"
    """none skips relabel_configs, so targets that collectors drop are placed too."""

    kube_config_file_path: str = ""
    """By default KUBECONFIG or ~/.kube/config, else the pod's service account."""
    collector_namespace: str = ""
    """Where the collectors' pods are. OTELCOL_NAMESPACE overrides it."""
    collector_selector: LabelSelector | None = None
    """Picks the collectors among that namespace's pods. Without it, every pod is one."""
    collector_not_ready_grace_period: GoDuration = 30.0
    """A pod that is unready for longer loses its targets. 0 turns the check off."""
    prometheus_cr: PrometheusCr = PrometheusCr()
    """Jobs from ServiceMonitors, PodMonitors, Probes and ScrapeConfigs."""
    telemetry: Telemetry = Telemetry()
    """Where to push the allocator's own metrics, by OTLP. Read at start-up only."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        has_jobs = self.config.scrape_configs or self.config.scrape_config_files
        if not (has_jobs or self.prometheus_cr.enabled):
            message = "at least one job is required, unless prometheus_cr is enabled"
            raise InvalidKey(("config", "scrape_configs"), message)
        if self.fallback_strategy is StrategyName.PER_NODE:
            raise InvalidKey("allocation_fallback_strategy", "cannot itself be per-node")
        if self.collector_selector and not self.collector_namespace:
            raise InvalidKey("collector_selector", "needs collector_namespace or OTELCOL_NAMESPACE")
        return self

    @property
    def fallback_strategy(self) -> StrategyName | None:
        """Under per-node, the strategy for targets that have no node."""
        newer = self.allocation_strategy_config.per_node.fallback_strategy
        return StrategyName(newer.name) if newer else self.allocation_fallback_strategy

    @property
    def relabels(self) -> bool:
        return self.filter_strategy == "relabel-config"

    @property
    def selects_collectors(self) -> bool:
        """Whether the collectors are pods, rather than a list or what collectors_from finds."""
        settings = self.steelyard
        return bool(self.collector_namespace) and not (
            settings.collectors or settings.collectors_from
        )

    @property
    def watches_collectors(self) -> bool:
        """Whether an input says who the collectors are, and not this file alone."""
        return self.selects_collectors or bool(self.steelyard.collectors_from)

    @property
    def replicas_can_agree(self) -> bool:
        """With no election: whether an owner depends only on the target and the collectors."""
        strategies = {self.allocation_strategy}
        if self.allocation_strategy is StrategyName.PER_NODE and self.fallback_strategy:
            strategies.add(self.fallback_strategy)
        has_memory = self.steelyard.reports.enabled or self.steelyard.zones.enabled
        return StrategyName.LEAST_WEIGHTED not in strategies and not has_memory

    @property
    def can_serve_secrets(self) -> bool:
        return self.https.enabled or self.allow_insecure_auth_secrets
