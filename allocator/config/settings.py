"""The `steelyard:` section, and the Target Allocator's top-level keys."""

import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Literal, Self

import pydantic

from allocator.config.delegated import SUFFIX
from allocator.config.jobs import CollectorsFrom, Job, PrometheusConfig
from allocator.config.monitors import PrometheusCr
from allocator.config.telemetry import Telemetry
from steelyard.connection import split_addresses
from steelyard.daemon.fields import GoDuration, Section
from steelyard.daemon.listeners import Address
from steelyard.daemon.schema import (
    AnchoredRegex,
    Duration,
    InvalidKey,
    MayHaveExponent,
    Model,
    Name,
    PositiveDuration,
    suggest,
    text,
)
from steelyard.daemon.tls_profile import TlsProfile
from steelyard.kubernetes.selectors import LabelSelector

MAX_WEIGHT = 10**12
MAX_COLLECTORS = 10_000
DEFAULT_POOL = "default"  # of the targets and collectors that no pool selects

Weight = Annotated[int, pydantic.Field(ge=1, le=MAX_WEIGHT), MayHaveExponent]


class StrategyName(StrEnum):
    LEAST_WEIGHTED = "least-weighted"
    CONSISTENT_HASHING = "consistent-hashing"
    PER_NODE = "per-node"


class ListedCollector(Model):
    name: Name
    """What the collector sends as collector_id."""
    node: str = ""
    """Its node, for the per-node strategy."""
    capacity: float = pydantic.Field(1.0, ge=0.001, le=1e9)
    """Relative: 2 gets twice the load."""
    zone: str = ""
    """Its zone, for steelyard.zones."""
    labels: dict[Name, str] = {}
    """What steelyard.pools selects it by."""


def _all_match(patterns: Mapping[str, AnchoredRegex], labels: Mapping[str, str]) -> bool:
    return all(regex.matches(labels.get(name, "")) for name, regex in patterns.items())


def _refuse_meta_labels(key: str, names: Iterable[str], what: str) -> None:
    for name in names:
        if name.startswith("__meta_"):
            message = f"{what} see final labels only; copy it to one with a relabel rule"
            raise InvalidKey((key, name), message)


def _refuse_repeats(kind: str, names: Iterable[str]) -> None:
    seen = set()
    for index, name in enumerate(names):
        if name in seen:
            message = f"another {kind} is already named {name!r}"
            raise InvalidKey((f"{kind}s", index, "name"), message)
        seen.add(name)


class CollectorPool(Model):
    name: Name
    """For the pages, the metrics and /sizing."""
    targets: dict[Name, AnchoredRegex] = pydantic.Field(min_length=1)
    """Anchored RE2 patterns, by final label. All of them must match."""
    collectors: dict[Name, AnchoredRegex] = pydantic.Field(min_length=1)
    """The same, by a collector's label: its pod's, or one of its `labels` in the list."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.name == DEFAULT_POOL:
            raise InvalidKey("name", f"{DEFAULT_POOL!r} is the name of what no pool selects")
        _refuse_meta_labels("targets", self.targets, "pools")
        return self

    @property
    def collector_patterns(self) -> dict[str, str]:
        return {name: regex.pattern for name, regex in self.collectors.items()}

    def takes(self, target_labels: Mapping[str, str]) -> bool:
        return _all_match(self.targets, target_labels)

    def selects(self, collector_labels: Mapping[str, str]) -> bool:
        return _all_match(self.collectors, collector_labels)


class Zones(Model):
    enabled: bool = False
    """Keep each target in its own zone. In Kubernetes this needs list and watch on nodes."""
    tolerance: float = pydantic.Field(0.25, ge=0, le=1000)
    """How far above the fleet's fair share a zone's collectors may be, before load leaves it."""
    target_label: str = ""
    """The label that holds a target's zone: a final or a __meta_ one. Else its node's is used."""


class Sizing(Model):
    target_load: Weight | None = None
    """The most that a collector should carry. Setting it turns sizing on; it sheds nothing."""
    spare: int = pydantic.Field(1, ge=0, le=1000)
    """How many collectors may be lost, in each pool, with the rest still under target_load."""
    min: int = pydantic.Field(1, ge=1, le=10_000)
    """The fewest collectors to ask for."""
    max: int = pydantic.Field(10_000, ge=1, le=10_000)
    """The most."""
    scale_down_after: PositiveDuration = 600.0
    """For how long fewer must have been enough, before fewer are asked for."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.model_fields_set and self.target_load is None:
            raise InvalidKey("target_load", "required, to turn sizing on")
        if self.min > self.max:
            raise InvalidKey("min", f"is above max, which is {self.max}")
        return self


class WeightOverride(Model):
    match: dict[Name, AnchoredRegex] = pydantic.Field(min_length=1)
    """Anchored RE2 patterns, by final label. All of them must match."""
    weight: Weight | None = None
    """Used until the target's load is measured. With measured loads, 1 stands for their median."""
    dedicated: bool = False
    """Give each target that matches a collector to itself."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.weight is None and not self.dedicated:
            raise ValueError("an override needs a weight, or dedicated: true")
        _refuse_meta_labels("match", self.match, "overrides")
        return self

    @property
    def patterns(self) -> dict[str, str]:
        return {name: regex.pattern for name, regex in self.match.items()}

    def matches(self, labels: Mapping[str, str]) -> bool:
        return _all_match(self.match, labels)


def _addresses(value: object) -> str:
    parts = value if isinstance(value, list) else [value]
    return ",".join(split_addresses(",".join(map(text, parts))))


class MetricsdLink(Model):
    address: Annotated[
        str, pydantic.PlainValidator(_addresses, json_schema_input_type=str | list[str])
    ] = "127.0.0.1:8091"
    """metricsd's gRPC address, as HOST:PORT, or a list of its replicas'."""
    ca_file: str | None = None
    """Turns on TLS, and verifies metricsd."""
    cert_file: str | None = None
    """A client certificate, for mutual TLS."""
    key_file: str | None = None
    """The private key of cert_file."""
    token_file: str | None = None
    """Holds the token of metricsd's --grpc-token-file."""
    server_name: Name | None = None
    """The name in metricsd's certificate, if not the address's host."""
    load_pipeline: Name | None = None
    """Its first weigher's raw value is each target's samples per scrape."""
    collector_pipeline: Name | None = None
    """A collector that it filters out gets no new targets, unless that is all of them."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("cert_file and key_file must be set together")
        return self


class Rebalance(Model):
    enabled: bool | None = None
    """By default, on if sizes are measured: by load_pipeline, reports or sampling."""
    interval: PositiveDuration = 60.0
    """Time between rounds."""
    tolerance: float = pydantic.Field(0.1, gt=0, lt=1)
    """Act when a collector is this far above or below its fair share."""
    max_moved: float = pydantic.Field(0.1, gt=0, le=1)
    """The share of the total load that one round may move."""
    cooldown: Duration = 600.0
    """Time before a target that was moved is moved again."""


class Reports(Model):
    enabled: bool = False
    """Take collectors' reports of their scrapes, at /v1/metrics and /api/v1/write."""
    token_file: str | None = None
    """Holds the bearer token that a report must carry. It beats STEELYARD_REPORTS_TOKEN."""
    allow_unauthenticated: bool = False
    """With no token set, take reports from anyone who can reach listen_addr."""


class Sampling(Model):
    enabled: bool = False
    """Fetch targets from the allocator, to count their samples."""
    placement_wait: Duration = 3.0
    """How long a new target with no sibling to go by may wait for its sample, unplaced."""
    max_bytes: Annotated[int, pydantic.Field(ge=1), MayHaveExponent] = 100_000_000
    """How much of one reply is read, after decompression."""
    allow_link_local: bool = False
    """Also sample link-local and cloud metadata addresses."""
    allow_probes: bool = False
    """Also sample targets with __param_target. Each fetch then probes a third party."""


_KINDS = [key.removesuffix(SUFFIX) for key in Job.model_fields if key.endswith(SUFFIX)]


def _known_kind(kind: str) -> str:
    if kind not in _KINDS:
        raise ValueError(f"no such kind of discovery{suggest(kind, _KINDS)}")
    return kind


def _host_pattern(pattern: str) -> str:
    if not re.fullmatch(r"((\*\.)?[-\w.]*\w|\[[0-9a-fA-F:]+\])(:[0-9]+)?", pattern, re.ASCII):
        raise ValueError("write it like sd.example.com, *.example.com or 192.0.2.1:8500")
    return pattern


DiscoveryKind = Annotated[str, pydantic.AfterValidator(_known_kind)]
HostPattern = Annotated[str, pydantic.AfterValidator(_host_pattern)]


class Discovery(Model):
    deadline: Duration = 30.0
    """How long a job that starts waits for a failing source, before it is served without it."""
    scrape_config_kinds: list[DiscoveryKind] = ["file", "http", "dns", "kubernetes"]
    """The kinds that ScrapeConfig resources may use. Others can use the allocator's identity."""
    scrape_config_hosts: list[HostPattern] | None = None
    """The only hosts that their discovery may name, as HOST, *.DOMAIN or either with :PORT."""


class Settings(Model):
    collectors: list[ListedCollector] = pydantic.Field([], max_length=MAX_COLLECTORS)
    """In Kubernetes, leave this out and use collector_selector."""
    collectors_from: CollectorsFrom | None = None
    """Finds more of them, as a job finds its targets."""
    lost_after: PositiveDuration = 90.0
    """A collector is lost after three missed polls, and no sooner than this."""
    stable_after: PositiveDuration = 300.0
    """How long a lost collector must poll before it is refilled, and a suspect's trial lasts."""
    capacity_from: Literal["list", "memory_limit"] = "list"
    """memory_limit: each collector pod's capacity is its container's limit, in GiB."""
    discovery: Discovery = Discovery()
    """How jobs find their targets."""
    weight_overrides: list[WeightOverride] = []
    """Weights for targets that you cannot annotate. The first that matches wins."""
    metricsd: MetricsdLink = MetricsdLink()
    """Where measured loads come from."""
    reports: Reports = Reports()
    """Sizes and scrape health, from the collectors."""
    sampling: Sampling = Sampling()
    """Sizes, with no change to the collectors."""
    load_unit: Literal["samples_per_scrape", "samples_per_second"] = "samples_per_scrape"
    """What is balanced. A collector's memory follows the first, and its CPU the second."""
    rebalance: Rebalance = Rebalance()
    """Moving targets to even out the collectors."""
    handoff: Literal["overlap", "immediate"] = "overlap"
    """overlap: the old owner scrapes until the new one has begun. immediate leaves gaps."""
    max_load: Weight | None = None
    """A hard cap per collector. What fits nowhere is not scraped."""
    zones: Zones = Zones()
    """Keeping scrapes within a zone."""
    pools: list[CollectorPool] = pydantic.Field([], max_length=100)
    """Collectors that are kept for certain targets. The first pool that matches wins."""
    sizing: Sizing = Sizing()
    """How many collectors to ask an autoscaler for."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        _refuse_repeats("collector", [each.name for each in self.collectors])
        _refuse_repeats("pool", [each.name for each in self.pools])
        if self.max_load and (self.sizing.target_load or 0) > self.max_load:
            raise InvalidKey(("sizing", "target_load"), f"is above max_load, {self.max_load}")
        return self

    @property
    def measures(self) -> bool:
        """Whether any source of measured sizes is on."""
        return bool(self.metricsd.load_pipeline or self.reports.enabled or self.sampling.enabled)

    @property
    def rebalances(self) -> bool:
        """Whether rebalancing is on. Moves are costly, so by default it needs measured loads."""
        if self.rebalance.enabled is None:
            return self.measures
        return self.rebalance.enabled


ListenAddress = Annotated[
    Address, pydantic.PlainValidator(lambda v: Address.parse(text(v)), json_schema_input_type=str)
]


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
