"""Loads the resources in files: all of them, or none."""

import ssl
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from metricsd.config import parsing, references, resources
from metricsd.config.linked import Config
from metricsd.config.linking import Linker
from metricsd.config.parsing import Parsed
from metricsd.config.secrets import NOT_IN_A_CLUSTER
from steelyard.daemon import documents
from steelyard.daemon.documents import ConfigError, Document, Problem


def files(path: Path) -> list[Path]:
    """The file itself, or a folder's YAML files. Skips hidden ones, such as editors' backups."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.glob("[!.]*") if file.suffix in (".yaml", ".yml"))


def load(path: Path, default_url: str) -> Config:
    """Raises ConfigError."""
    problems: list[Problem] = []
    found: list[Document] = []
    for file in files(path):
        try:
            found += [item for each in documents.read(file) for item in parsing.items(each)]
        except ConfigError as error:
            problems += error.problems
    # Skip the check of references if a file is unreadable: it may define the missing names.
    dangling = () if problems else references.dangling(found)
    valid: list[Parsed] = []
    for document in found:
        try:
            if len(problems) <= documents.MAX_PROBLEMS:
                valid.append(parsing.parse(document))
        except ConfigError as error:
            problems += error.problems
    problems += [problem for each in valid for problem in _unreadable_files(each)]
    linker = Linker(default_url)
    problems += _link(linker, valid)
    problems += islice(dangling, documents.MAX_PROBLEMS + 1)
    if problems:
        raise ConfigError(problems)
    if not valid:
        raise ConfigError([Problem(str(path), None, (), "holds no resources")])
    config = linker.config()
    # Only a warning, so that --check can pass the files that are to be applied to a cluster.
    unusable = [
        each.document.problem(key, NOT_IN_A_CLUSTER)
        for each in valid
        for key, _ in parsing.values_of(each.resource, resources.SecretKey)
    ]
    return replace(config, warnings=[*config.warnings, *unusable])


def _link(linker: Linker, valid: Sequence[Parsed]) -> Iterator[Problem]:
    seen: dict[tuple[str, str], Document] = {}
    key = ("metadata", "name")
    for parsed in sorted(valid, key=lambda each: list(parsing.KINDS).index(each.resource.kind)):
        resource, document = parsed
        first = seen.setdefault((resource.kind, resource.metadata.name), document)
        if first is document:
            yield from linker.add(parsed)
        else:
            place = f"{first.file}:{first.problem(key, '').line}"
            yield document.problem(key, f"the {resource.kind} at {place} has this name too")


def _unreadable_files(parsed: Parsed) -> Iterator[Problem]:
    resource, document = parsed
    folder = Path(document.file).parent
    for key, path in parsing.values_of(resource, Path):
        try:
            (folder / path).open("rb").close()
            if key[-1] == "caFile":
                ssl.create_default_context(cafile=folder / path)
        except ssl.SSLError:
            yield document.problem(key, "holds no PEM certificate")
        except (OSError, ValueError) as error:
            yield document.problem(key, f"cannot be read: {error}")
