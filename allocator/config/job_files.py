"""Gathers the jobs of the config file and of its `scrape_config_files`, with each one's place."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from allocator.config.delegated import with_absolute_paths
from allocator.config.jobs import Job, PrometheusConfig
from allocator.config.refusals import refusals
from steelyard.daemon import documents, schema
from steelyard.daemon.documents import ConfigError, Document, KeyPath, Problem
from steelyard.daemon.fields import Section
from steelyard.daemon.files import stamps

MAX_FILES = 10_000
MAX_TOTAL_BYTES = 64 * 1024 * 1024

_PATTERNS = "config", "scrape_config_files"


class JobFile(Section):
    scrape_configs: list[Job] = []


class Written(NamedTuple):
    job: Job
    document: Document
    key: KeyPath

    def problem(self, key: KeyPath, message: str) -> Problem:
        return self.document.problem((*self.key, *key), message)

    @property
    def data(self) -> Any:
        """The job as the file has it."""
        found = self.document.data
        for part in self.key:
            found = found[part]
        return found


def matching(patterns: Sequence[str], folder: Path) -> list[Path]:
    found = (
        folder / name
        for pattern in patterns
        for name in sorted(glob.glob(pattern, root_dir=folder, include_hidden=True))  # noqa: PTH207
    )
    return list(dict.fromkeys(found))


def gather(
    config: PrometheusConfig, document: Document, folder: Path
) -> tuple[list[Written], list[Problem]]:
    """Every job, and warnings about the other files. Raises ConfigError."""
    jobs = [
        Written(job, document, ("config", "scrape_configs", index))
        for index, job in enumerate(config.scrape_configs)
    ]
    warnings = [
        document.problem((*_PATTERNS, index), "no file matches")
        for index, pattern in enumerate(config.scrape_config_files)
        if not matching([pattern], folder)
    ]
    paths = matching(config.scrape_config_files, folder)
    size = sum(size for _, size, _ in stamps(paths).values())
    if len(paths) > MAX_FILES or size > MAX_TOTAL_BYTES:
        message = f"over the limit of {MAX_FILES:,} files, or of {MAX_TOTAL_BYTES >> 20} MiB in all"
        raise ConfigError([document.problem(_PATTERNS, message)])

    errors: list[Problem] = []
    for path in paths:
        try:
            for other in documents.read(path):
                other.data = with_absolute_paths(other.data, path.parent)
                file = schema.validate(JobFile, other)
                warnings += schema.unknown_keys(file, other, ())
                numbered = enumerate(file.scrape_configs)
                jobs += (Written(job, other, ("scrape_configs", i)) for i, job in numbered)
        except ConfigError as error:
            errors += error.problems
    if errors := errors or list(_errors(jobs, config)):
        raise ConfigError(errors)
    return jobs, warnings


def _errors(jobs: Sequence[Written], config: PrometheusConfig) -> Iterator[Problem]:
    named: dict[str, Written] = {}
    for each in jobs:
        name = each.job.job_name
        if (first := named.setdefault(name, each)) is not each:
            place = first.problem((), "")
            message = f"another job is already named {name!r}, at {place.file}:{place.line}"
            yield each.problem(("job_name",), message)
        for key, cause in refusals(each.job.inheriting(config.global_)):
            is_inherited = key and each.data.get(key[0]) is None
            yield each.problem(key, f"{cause} (it comes from global)" if is_inherited else cause)
