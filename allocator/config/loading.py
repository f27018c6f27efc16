"""Reads the config file, applies variables and flags, and warns of likely mistakes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from allocator.config import job_files, placeholders, prometheus_check
from allocator.config.job_files import Written
from allocator.config.refusals import discovery_mistakes
from allocator.config.settings import Settings
from allocator.config.top_level import ConfigFile, StrategyName
from steelyard.daemon import documents, schema
from steelyard.daemon.documents import ConfigError, Document, KeyPath, Problem
from steelyard.daemon.fields import sections
from steelyard.daemon.files import FileWatch

SETTINGS_VARIABLE = "STEELYARD_SETTINGS"
REPORTS_TOKEN_VARIABLE = "STEELYARD_REPORTS_TOKEN"
REPORTS_ADVICE = (
    f"set reports.token_file or {REPORTS_TOKEN_VARIABLE}, or report to the https port, "
    "or set reports.allow_unauthenticated"
)
_MONITOR_KINDS = "service_monitor", "pod_monitor", "probe", "scrape_config"


@dataclass
class _WithFlags(Document):
    """Blames a flag, and not the file, for the key that it has set."""

    flags: dict[KeyPath, str] = field(default_factory=dict)

    def problem(self, key: KeyPath, message: str) -> Problem:
        for at, flag in self.flags.items():
            if key[: len(at)] == at:
                return Problem(flag, None, (), message)
        return super().problem(key, message)


@dataclass(frozen=True)
class ConfigSource:
    path: Path
    settings: str | None = None  # YAML that takes the place of the `steelyard:` section
    flags: Mapping[str, object] = field(default_factory=dict)  # by dotted key; None means unset
    reports_token: str | None = field(default=None, repr=False)
    prometheus: str = prometheus_check.DEFAULT_PROGRAM
    flag_names: Mapping[str, str] = field(default_factory=dict)  # by dotted key, for errors
    _patterns: list[str] = field(default_factory=list, init=False)  # the last scrape_config_files

    def files(self) -> list[Path]:
        """Those that a change to should cause a reload."""
        return [self.path, *job_files.matching(self._patterns, self.folder)]

    @cached_property
    def watch(self) -> FileWatch:
        """Ask for it before the first `load`, or a change in between is missed."""
        return FileWatch(self.files)

    @property
    def folder(self) -> Path:
        """Where relative file names in the configuration start."""
        return self.path.absolute().parent

    def load(self) -> tuple[ConfigFile, list[Problem]]:
        """The configuration, and warnings about it. Raises ConfigError."""
        read = _only(documents.read(self.path), str(self.path))
        document = _WithFlags(read.file, read.data, read.lines)
        for key, value in self.flags.items():
            if value is not None:
                document.data = _with(document.data, key.split("."), _as_in_a_file(value))
                document.flags[tuple(key.split("."))] = self.flag_names.get(key, key)
        config = schema.validate(ConfigFile, document)
        listed_in_file = config.steelyard.collectors or config.steelyard.collectors_from
        origin: Document = document  # of the `steelyard:` section
        at: KeyPath = ("steelyard",)
        if self.settings and (found := documents.parse(self.settings, SETTINGS_VARIABLE)):
            origin, at = _only(found, SETTINGS_VARIABLE), ()
            config = config.model_copy(update={"steelyard": schema.validate(Settings, origin)})
        if config.steelyard.reports.enabled:
            self._check_reports(config, origin, (*at, "reports"))
        self._patterns[:] = config.config.scrape_config_files
        self.watch.relist(already_read=self.path)
        jobs, warnings = job_files.gather(config.config, document, self.folder)
        discovering = list(jobs)
        if finder := config.steelyard.collectors_from:
            finder_at = *at, "collectors_from"
            discovering.append(Written(finder.as_job(), origin, finder_at))
            for path, section in sections(finder, finder_at):
                warnings += schema.unknown_keys(section, origin, path)
        self._check_delegated(discovering)
        mistakes = (w.problem(*each) for w in discovering for each in discovery_mistakes(w.job))
        warnings += islice(mistakes, documents.MAX_PROBLEMS)
        warnings += _warnings(config, document)
        warnings += islice(_job_warnings(config, jobs, document), documents.MAX_PROBLEMS)
        if listed_in_file and not (config.steelyard.collectors or config.watches_collectors):
            message = "it replaces the file's whole steelyard section, so repeat collectors here"
            warnings.append(Problem(SETTINGS_VARIABLE, None, (), message))
        every_job = config.config.model_copy(update={"scrape_configs": [each.job for each in jobs]})
        return config.model_copy(update={"config": every_job}), warnings

    def _check_delegated(self, jobs: list[Written]) -> None:
        found = [(job, *each) for job in jobs for each in job.job.delegated(self.folder)]
        try:
            refusals = prometheus_check.refusals(self.prometheus, [each for *_, each in found])
        except OSError as error:
            job, key, _ = found[0]
            message = f"this kind of discovery needs Prometheus: {error}"
            raise ConfigError([job.problem(key, message)]) from None
        if refusals:
            raise ConfigError(
                job.problem(key, refusals[each]) for job, key, each in found if each in refusals
            )

    def _check_reports(self, config: ConfigFile, document: Document, key: KeyPath) -> None:
        reports, token = config.steelyard.reports, self.reports_token
        if token and not (token.isascii() and token.isprintable()):
            message = "a token must be one line of printable ASCII"
            raise ConfigError([Problem(REPORTS_TOKEN_VARIABLE, None, (), message)])
        # With https there is a way in, and each request to the plain port is refused.
        guarded = token or reports.token_file or config.https.enabled
        if not (guarded or config.listen_addr.is_loopback or reports.allow_unauthenticated):
            message = (
                f"refusing to take reports on {config.listen_addr} from anyone who can reach it, "
                f"since they steer placement; {REPORTS_ADVICE}, "
                "or give --listen-addr 127.0.0.1:8080"
            )
            raise ConfigError([document.problem(key, message)])


def _as_in_a_file(flag: object) -> object:
    return flag if isinstance(flag, list) else str(flag)


def _with(data: Any, key: list[str], value: object) -> Any:
    """`data` with one key set. What is not a mapping is left for the schema to refuse."""
    if not key:
        return value
    section = {} if data is None else data
    if not isinstance(section, dict):
        return data
    return section | {key[0]: _with(section.get(key[0]), key[1:], value)}


def _only(found: list[Document], file: str) -> Document:
    if not found:
        raise ConfigError([Problem(file, None, (), "the file is empty")])
    if len(found) > 1:
        raise ConfigError([found[1].problem((), "a second YAML document; only one is allowed")])
    return found[0]


def _warnings(config: ConfigFile, document: Document) -> Iterator[Problem]:
    unknown = (schema.unknown_keys(section, document, at) for at, section in sections(config))
    yield from islice(chain.from_iterable(unknown), documents.MAX_PROBLEMS)

    settings, strategy = config.steelyard, config.allocation_strategy
    if config.filter_strategy not in ("relabel-config", "none", ""):
        message = "neither relabel-config nor none, so relabel_configs are not applied"
        yield document.problem(("filter_strategy",), message)
    for key, message in config.https.profile.shortfalls() if config.https.enabled else ():
        yield document.problem(("https", key), message)
    if settings.reports.enabled and not config.relabels:
        message = "without relabel-config, reports match no target whose labels a rule changes"
        yield document.problem(("steelyard", "reports"), message)
    monitors = config.prometheus_cr
    selectors = [getattr(monitors, f"{kind}_selector") for kind in _MONITOR_KINDS]
    if monitors.enabled and not any(selectors):
        message = (
            "with no selector, no resource is selected; service_monitor_selector: {} takes all"
        )
        yield document.problem(("prometheus_cr",), message)
    if not (settings.collectors or config.watches_collectors):
        message = "no collector is listed, so every target stays unassigned"
        yield document.problem(("steelyard", "collectors"), message)
    uses_weights = settings.weight_overrides or settings.max_load or settings.rebalances
    if uses_weights and strategy is not StrategyName.LEAST_WEIGHTED:
        message = f"{strategy} ignores weights and never rebalances; set least-weighted to use them"
        yield document.problem(("allocation_strategy",), message)


def _job_warnings(config: ConfigFile, jobs: list[Written], main: Document) -> Iterator[Problem]:
    for each in jobs:
        job = each.job.inheriting(config.config.global_)
        if each.document is not main:  # whose unknown keys are all listed already
            for at, section in sections(job, each.key):
                yield from schema.unknown_keys(section, each.document, at)
        if job.has_secrets and not config.can_serve_secrets:
            yield each.problem((), masked(job.job_name))
        for key, what in islice(placeholders.unfilled(each.data), 1):
            yield each.problem(key, f"job {job.job_name!r} holds {what}")


def masked(job: str) -> str:
    return (
        f"the secrets of job {job!r} are masked over plain HTTP, so its scrapes will fail; "
        "enable https, use the *_file keys, or set allow_insecure_auth_secrets"
    )
