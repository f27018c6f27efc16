"""Generates one monitor's jobs, and checks that collectors will accept them."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic.alias_generators import to_camel

from allocator.config.jobs import Global, Job
from allocator.config.monitors import KeyOf, PrometheusCr, ScrapeClass
from allocator.config.refusals import refusals
from allocator.config.settings import Discovery
from allocator.monitors import delegated_specs, limits, scrape_configs, specs
from steelyard import durations
from steelyard.daemon import schema
from steelyard.daemon.documents import ConfigError, Document, KeyPath, Problem
from steelyard.daemon.fields import sections
from steelyard.daemon.schema import InvalidKey

_DEFAULT_PROTOCOLS = [
    "OpenMetricsText1.0.0",
    "OpenMetricsText0.0.1",
    "PrometheusText1.0.0",
    "PrometheusText0.0.4",
]
_NO_CLASS = ScrapeClass(name="none")


@dataclass(frozen=True)
class Kind:
    name: str
    version: str
    setting: str  # the prefix of its selectors' keys under `prometheus_cr`
    spec: type[specs.Monitor]
    to_scrape_configs: Callable[
        [Any, scrape_configs.Context], Iterator[scrape_configs.ScrapeConfigKeys]
    ]


KINDS = (
    Kind(
        "ServiceMonitor",
        "v1",
        "service_monitor",
        specs.ServiceMonitor,
        scrape_configs.service_monitor,
    ),
    Kind("PodMonitor", "v1", "pod_monitor", specs.PodMonitor, scrape_configs.pod_monitor),
    Kind("Probe", "v1", "probe", specs.Probe, scrape_configs.probe),
    Kind(
        "ScrapeConfig",
        "v1alpha1",
        "scrape_config",
        delegated_specs.ScrapeConfig,
        scrape_configs.scrape_config,
    ),
)


@dataclass(frozen=True)
class Holder:
    """Identifies a Secret or a ConfigMap that holds values which a monitor refers to."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


Contents = Mapping[str, bytes] | str  # a holder's values, or why they cannot be had


@dataclass(frozen=True)
class Outcome:
    jobs: tuple[Job, ...] = ()
    problems: tuple[str, ...] = ()


class Monitor:
    """One version of one resource. It never raises: `generate` returns errors as problems."""

    def __init__(
        self,
        kind: Kind,
        namespace: str,
        name: str,
        spec: object,
        settings: PrometheusCr,
        discovery: Discovery,
    ) -> None:
        self._discovery = discovery
        self._kind, self._namespace, self._name, self._settings = kind, namespace, name, settings
        self._refusal: Outcome | None = None
        self._references: dict[KeyOf, KeyPath] = {}
        try:
            self._spec = schema.validate(kind.spec, Document("", spec))
            self._class = _scrape_class(self._spec.scrape_class, settings)
        except Exception as error:
            self._refusal = self._skipped(error)
            return
        for place, section in [*sections(self._class, ("scrapeClass",)), *sections(self._spec)]:
            if isinstance(section, KeyOf):
                self._references.setdefault(section, place)

    @property
    def holders(self) -> set[Holder]:
        """The Secrets and ConfigMaps whose contents `generate` needs."""
        return set(map(self._holder, self._references))

    def generate(self, contents: Mapping[Holder, Contents]) -> Outcome:
        """An invalid endpoint skips the whole resource. A forbidden file skips only that job."""
        if self._refusal:
            return self._refusal
        read = functools.partial(self._read, contents)
        context = scrape_configs.Context(self._namespace, self._name, self._class, read)
        jobs, problems = [], []
        try:
            for place, keys in self._kind.to_scrape_configs(self._spec, context):
                if isinstance(self._spec, specs.ScrapeConfig):
                    keys = limits.limited(keys, self._discovery)
                job = _validate(keys, place, self._settings)
                if self._settings.deny_fs_access_through_sms and (file := next(_files(job), None)):
                    cause = "deny_fs_access_through_sms forbids the use of files"
                    problems.append(self._sentence("loses a job", (*place, *file), cause))
                else:
                    jobs.append(job)
        except Exception as error:
            return self._skipped(error)
        return Outcome(tuple(jobs), tuple(problems))

    def _holder(self, reference: KeyOf) -> Holder:
        return Holder(reference.kind, self._namespace, reference.name)

    def _read(self, contents: Mapping[Holder, Contents], reference: KeyOf | None) -> str | None:
        if reference is None:
            return None
        holder, place = self._holder(reference), self._references[reference]
        values = contents[holder]
        if isinstance(values, str):
            raise InvalidKey(place, values)
        if reference.key not in values:
            raise InvalidKey(place, f"{holder} has no key {reference.key!r}")
        try:
            return values[reference.key].decode()
        except UnicodeDecodeError:
            raise InvalidKey(place, f"{reference.key!r} of {holder} is not UTF-8 text") from None

    def _skipped(self, error: Exception) -> Outcome:
        return Outcome(problems=(self._sentence("is skipped", *_key_and_cause(error)),))

    def _sentence(self, consequence: str, key: KeyPath, cause: str) -> str:
        subject = f"{self._kind.name} {self._namespace}/{self._name} {consequence}"
        return str(Problem(subject, None, ("spec", *map(_as_in_resources, key)), cause))


def _scrape_class(name: str | None, settings: PrometheusCr) -> ScrapeClass:
    classes = {each.name: each for each in settings.scrape_classes}
    if name is None:
        return next((each for each in classes.values() if each.default), _NO_CLASS)
    if name not in classes:
        raise InvalidKey(
            "scrapeClass", f"no class is named {name!r}{schema.suggest(name, classes)}"
        )
    return classes[name]


def _validate(keys: Mapping[str, Any], place: KeyPath, settings: PrometheusCr) -> Job:
    defaults = {
        "scrape_interval": durations.spell(settings.scrape_interval),
        "scrape_protocols": settings.scrape_protocols or _DEFAULT_PROTOCOLS,
    }
    try:
        job = schema.validate(Job, Document("", keys)).inheriting(Global.model_validate(defaults))
        if refusal := next(refusals(job), None):
            raise InvalidKey(*refusal)
    except (ConfigError, InvalidKey) as error:
        key, cause = _key_and_cause(error)
        raise InvalidKey((*place, *key), cause) from None
    return job


def _files(value: object, at: KeyPath = ()) -> Iterator[KeyPath]:
    """The key path of each setting that makes a collector or the allocator read a local file."""
    for place, section in sections(value, at):
        for name in type(section).model_fields:
            # In HTTP discovery this one also sends what ~/.netrc holds for the host.
            reads_netrc = name == "proxy_from_environment" and "http_sd_configs" in place
            is_path = name == "files" or name.endswith("_file")
            if (is_path or reads_netrc) and getattr(section, name):
                yield (*place, name)


def _key_and_cause(error: Exception) -> tuple[KeyPath, str]:
    if isinstance(error, InvalidKey):
        return error.key, str(error)
    if isinstance(error, ConfigError):
        return error.problems[0].key, error.problems[0].message
    return (), f"cannot be processed ({type(error).__name__})"  # its text may quote a secret


def _as_in_resources(part: str | int) -> str | int:
    if field := delegated_specs.Kinds.model_fields.get(str(part)):
        return field.alias or part
    if isinstance(part, str) and re.fullmatch(r"[a-z0-9]+(_[a-z0-9]+)+", part):
        return to_camel(part).replace("SdConfigs", "SDConfigs")
    return part
