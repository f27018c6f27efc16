"""The `steelyard:` section: what Steelyard adds to the Target Allocator's file."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal, Self

import pydantic

from allocator.config.delegated import SUFFIX
from allocator.config.jobs import CollectorsFrom, Job
from steelyard.connection import split_addresses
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

MAX_WEIGHT = 10**12
MAX_COLLECTORS = 10_000
DEFAULT_POOL = "default"  # of the targets and collectors that no pool selects

Weight = Annotated[int, pydantic.Field(ge=1, le=MAX_WEIGHT), MayHaveExponent]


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

    @property
    def limits(self) -> tuple[list[str], list[str] | None]:
        """What ScrapeConfig resources are held to."""
        return self.scrape_config_kinds, self.scrape_config_hosts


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
