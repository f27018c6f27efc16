"""Reads the config file, lays variables and flags over it, and points out likely mistakes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from allocator.config.fields import sections
from allocator.config.settings import ConfigFile, Settings, Strategy
from steelyard.daemon import documents, schema
from steelyard.daemon.documents import ConfigError, Document, Problem

SETTINGS_VARIABLE = "STEELYARD_SETTINGS"


@dataclass(frozen=True)
class ConfigSource:
    path: Path
    settings: str | None = None  # YAML that takes the place of the `steelyard:` section
    allow_insecure_auth_secrets: bool | None = None

    @property
    def folder(self) -> Path:
        """Where relative file names in the configuration start."""
        return self.path.absolute().parent

    def load(self) -> tuple[ConfigFile, list[Problem]]:
        """The configuration, and warnings about it. Raises ConfigError."""
        document = _only(documents.read(self.path), str(self.path))
        config = schema.validate(ConfigFile, document)
        overrides: dict[str, Any] = {}
        if self.settings and (found := documents.parse(self.settings, SETTINGS_VARIABLE)):
            overrides["steelyard"] = schema.validate(Settings, _only(found, SETTINGS_VARIABLE))
        if self.allow_insecure_auth_secrets is not None:
            overrides["allow_insecure_auth_secrets"] = self.allow_insecure_auth_secrets
        config = config.model_copy(update=overrides)
        return config, list(_warnings(config, document))


def _only(found: list[Document], file: str) -> Document:
    if not found:
        raise ConfigError([Problem(file, None, (), "the file is empty")])
    if len(found) > 1:
        raise ConfigError([found[1].problem((), "a second YAML document; only one is allowed")])
    return found[0]


def _warnings(config: ConfigFile, document: Document) -> Iterator[Problem]:
    for place, section in sections(config):
        yield from schema.unknown_keys(section, document, place)

    settings, strategy = config.steelyard, config.allocation_strategy
    if not settings.collectors:
        message = "no collector is listed, so every target stays unassigned"
        yield document.problem(("steelyard", "collectors"), message)
    uses_weights = settings.weight_overrides or settings.max_load or settings.rebalances
    if uses_weights and strategy is not Strategy.LEAST_WEIGHTED:
        message = f"{strategy} ignores weights and never rebalances; set least-weighted to use them"
        yield document.problem(("allocation_strategy",), message)

    for index, job in enumerate(config.config.jobs()):
        if job.has_secrets and not config.allow_insecure_auth_secrets:
            yield document.problem(
                ("config", "scrape_configs", index),
                f"the secrets of job {job.job_name!r} are masked over plain HTTP, so its scrapes "
                "will fail; use the *_file keys, or set allow_insecure_auth_secrets",
            )
