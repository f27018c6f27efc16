"""Prometheus's `global` and `scrape_configs`, and the form in which collectors get them."""

from typing import Annotated, Any, Literal, Self

import pydantic

from allocator.config.delegated import DelegatedKinds
from allocator.config.discovery import (
    DnsSdConfig,
    FileSdConfig,
    HttpSdConfig,
    KubernetesSdConfig,
    StaticConfig,
)
from allocator.config.rules import Rule
from steelyard.daemon.fields import LabelValue, PrometheusDuration, Section
from steelyard.daemon.http_client import HttpClient
from steelyard.daemon.schema import InvalidKey, MayHaveExponent, Name, suggest

_DEFAULT_INTERVAL = 60.0
_DEFAULT_TIMEOUT = 10.0

Limit = Annotated[int, pydantic.Field(ge=0, lt=2**63), MayHaveExponent]
ScrapeProtocol = Literal[
    "PrometheusProto",
    "PrometheusText0.0.4",
    "PrometheusText1.0.0",
    "OpenMetricsText0.0.1",
    "OpenMetricsText1.0.0",
    "OpenMetricsText2.0.0",
]


def _file_pattern(text: str) -> str:
    if "\0" in text or "/" in text.partition("*")[2]:
        raise ValueError("must be a path, with * only in the file name")
    return text


FilePattern = Annotated[Name, pydantic.AfterValidator(_file_pattern)]


class _Inheritable(Section):
    """Settings that a job takes from `global` unless it has its own."""

    scrape_interval: PrometheusDuration | None = None
    scrape_timeout: PrometheusDuration | None = None
    scrape_protocols: list[ScrapeProtocol] | None = None
    scrape_failure_log_file: str | None = None
    scrape_native_histograms: bool | None = None
    always_scrape_classic_histograms: bool | None = None
    convert_classic_histograms_to_nhcb: bool | None = None
    extra_scrape_metrics: bool | None = None
    metric_name_validation_scheme: Literal["utf8", "legacy"] | None = None
    metric_name_escaping_scheme: str | None = None
    body_size_limit: str | None = pydantic.Field(None, pattern=r"^(0|([0-9.]+([KMGTPE]i?)?B)+)$")
    sample_limit: Limit | None = None
    target_limit: Limit | None = None
    label_limit: Limit | None = None
    label_name_length_limit: Limit | None = None
    label_value_length_limit: Limit | None = None
    keep_dropped_targets: Limit | None = None


class Global(_Inheritable):
    # These concern only the Prometheus that the file may have been written for.
    evaluation_interval: PrometheusDuration | None = None
    rule_query_offset: PrometheusDuration | None = None
    query_log_file: str | None = None
    external_labels: dict[str, LabelValue] | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if (self.scrape_timeout or 0) > (self.scrape_interval or _DEFAULT_INTERVAL):
            raise InvalidKey("scrape_timeout", "longer than scrape_interval")
        return self


class DiscoverySections(DelegatedKinds):
    # Collectors replace discovery with a poll of the allocator, so they are not sent these.
    static_configs: list[StaticConfig] = pydantic.Field([], exclude=True)
    file_sd_configs: list[FileSdConfig] = pydantic.Field([], exclude=True)
    http_sd_configs: list[HttpSdConfig] = pydantic.Field([], exclude=True)
    dns_sd_configs: list[DnsSdConfig] = pydantic.Field([], exclude=True)
    kubernetes_sd_configs: list[KubernetesSdConfig] = pydantic.Field([], exclude=True)

    @pydantic.model_validator(mode="after")
    def _refuse_unknown_discovery(self) -> Self:
        for key in self.model_extra or ():
            if key.endswith("_sd_configs"):
                raise InvalidKey(key, f"no such kind of discovery{suggest(key, Job.model_fields)}")
        return self


class Job(DiscoverySections, _Inheritable, HttpClient):
    job_name: Name
    """Unique. Collectors poll for targets by this name."""
    metrics_path: str = "/metrics"
    scheme: Literal["http", "https"] = "http"
    params: dict[str, list[str]] | None = None
    honor_labels: bool | None = None
    honor_timestamps: bool = True
    track_timestamps_staleness: bool | None = None
    enable_compression: bool | None = None
    fallback_scrape_protocol: ScrapeProtocol | None = None
    native_histogram_bucket_limit: Limit | None = None
    native_histogram_min_bucket_factor: float | None = None
    relabel_configs: list[Rule] = []
    """Decide which targets are placed, and which are the same. Collectors run them again."""
    metric_relabel_configs: list[Rule] = []

    @pydantic.field_serializer("relabel_configs", "metric_relabel_configs")
    def _rules_as_written(self, rules: list[Rule]) -> list[dict[str, Any]]:
        return [rule.as_written() for rule in rules]

    def inheriting(self, defaults: Global) -> Self:
        """This job with `global` folded in, since collectors never see that section."""
        inherited = {
            key: getattr(defaults, key)
            for key in _Inheritable.model_fields
            if _is_unset(getattr(self, key))
        }
        inherited["metric_name_escaping_scheme"] = self._escaping_scheme(defaults)
        interval = self.scrape_interval or defaults.scrape_interval or _DEFAULT_INTERVAL
        timeout = self.scrape_timeout or min(defaults.scrape_timeout or _DEFAULT_TIMEOUT, interval)
        timing = {"scrape_interval": interval, "scrape_timeout": timeout}
        return self.model_copy(
            update=inherited | timing | {"authorization": self.effective_authorization}
        )

    def _escaping_scheme(self, defaults: Global) -> str | None:
        """Spelt out under legacy validation: a collector would take its own default, and refuse."""
        own_validation = self.metric_name_validation_scheme
        escaping = self.metric_name_escaping_scheme
        if not (escaping or own_validation):
            escaping = defaults.metric_name_escaping_scheme
        is_legacy = (own_validation or defaults.metric_name_validation_scheme) == "legacy"
        return escaping or ("underscores" if is_legacy else None)

    def for_collectors(self, *, reveal_secrets: bool) -> dict[str, Any]:
        context = "reveal" if reveal_secrets else "mask"
        return self.model_dump(mode="json", exclude_none=True, context=context)

    @property
    def has_secrets(self) -> bool:
        rules = {"relabel_configs", "metric_relabel_configs"}  # most of a job, and never masked
        revealed, masked = (
            self.model_dump(mode="json", exclude=rules, exclude_none=True, context=context)
            for context in ("reveal", "mask")
        )
        return revealed != masked


def _is_unset(value: object) -> bool:
    """To Prometheus, a limit of 0 is no setting at all; but false is one."""
    return value is not False and value in (None, 0, "0", "")


class CollectorsFrom(DiscoverySections):
    model_config = pydantic.ConfigDict(extra="forbid")

    relabel_configs: list[Rule] = []
    """They can set the labels name, zone, capacity and node, and any others for pools."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if not any(getattr(self, key) for key in DiscoverySections.model_fields):
            raise ValueError("needs a discovery section, such as dns_sd_configs or file_sd_configs")
        return self

    def as_job(self) -> Job:
        """A job whose targets are the collectors. It is never served."""
        return Job(job_name="collectors_from").model_copy(update=dict(self)).inheriting(Global())


class PrometheusConfig(Section):
    global_: Global = pydantic.Field(Global(), alias="global")
    """Folded into each job that collectors are served."""
    scrape_configs: list[Job] = []
    """Keys that the allocator does not know are passed on to collectors."""
    scrape_config_files: list[FilePattern] = []
    """Files with more scrape_configs, relative to this one. A file's name may hold a *."""

    def jobs(self) -> list[Job]:
        return [job.inheriting(self.global_) for job in self.scrape_configs]
