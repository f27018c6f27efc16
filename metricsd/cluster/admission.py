"""Decides which form of each of a cluster's resources is in force, and why the others are not."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from metricsd.config import parsing, references, resources, urls
from metricsd.config.linked import Config
from metricsd.config.linking import EMPTY, Linker
from metricsd.config.parsing import Parsed
from metricsd.config.secrets import SecretError, Secrets
from steelyard.daemon import documents
from steelyard.daemon.documents import ConfigError, KeyPath, Problem

RESOURCES_PER_KIND = 1000
PROBLEMS_PER_RESOURCE = 10
TIMEOUT_SECONDS = 120  # a replica is not ready until every query has been tried

_QUERY = ("spec", "prometheus")
# A proxy in front of an allowed URL would pass the query, and its credentials, to another server.
_ROUTING_HEADERS = ("host", "x-forwarded-host", "forwarded")


class Policy(NamedTuple):
    default_url: str
    allowed_urls: Sequence[str] = ()
    """Besides `default_url`. If there are none, any URL is allowed."""


@dataclass(frozen=True)
class Entry:
    """One generation of an object, with the checks that need no other object."""

    kind: str
    name: str
    uid: str
    generation: int
    created: str
    parsed: Parsed | None
    problems: Sequence[Problem]
    """Empty if, and only if, `parsed` is set."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def problem(self, key: KeyPath, message: str) -> Problem:
        return Problem(str(self), None, key, message)


class Verdict(NamedTuple):
    entry: Entry
    problems: Sequence[Problem]
    """Why this generation is not in force. Empty if it is."""
    good: Parsed | None
    """The form that is in force, which may be an earlier one."""

    @property
    def consequence(self) -> str:
        return "its last good form stays in force" if self.good else "it is not in force"


@dataclass(frozen=True)
class Outcome:
    config: Config = EMPTY
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    """By uid, so an object that is deleted and made again starts with no good form."""


def read(item: Mapping[str, Any], policy: Policy) -> Entry:
    """Checks an object as the API server sent it."""
    meta = item["metadata"]
    created = meta["creationTimestamp"]
    entry = Entry(item["kind"], meta["name"], meta["uid"], meta["generation"], created, None, ())
    written = {**item, "metadata": {"name": entry.name}, "status": None}
    try:
        parsed = parsing.parse(documents.from_json(written, str(entry)))
    except ConfigError as error:
        return replace(entry, problems=error.problems)
    if problems := [entry.problem(*each) for each in _forbidden(parsed.resource, policy)]:
        return replace(entry, problems=problems)
    return replace(entry, parsed=parsed)


def secret_names(entries: Iterable[Entry], last: Outcome) -> set[str]:
    """The Secrets that `admit`, or a query that is still running, may ask for."""
    users = [
        *(each.parsed.resource for each in entries if each.parsed and each.kind == "Datasource"),
        *(each.spec for each in last.config.datasources.values() if each.secrets),
    ]
    return {key.name for user in users for _, key in parsing.values_of(user, resources.SecretKey)}


def admit(
    entries: Iterable[Entry], last: Outcome, files: Config, policy: Policy, secrets: Secrets
) -> Outcome:
    """Adds the cluster's resources to those of the files.

    Each is tried as it is now, and then in its last good form. If that no longer fits what it
    refers to, it goes on with the Datasources that it had.
    """
    linker = Linker(policy.default_url, files, secrets)
    in_files = {
        "Datasource": files.datasources,
        "Knowledge": files.knowledges,
        "Pipeline": files.pipelines,
    }
    ordered = sorted(entries, key=lambda entry: _precedence(entry, last))
    verdicts: dict[str, Verdict] = {}
    for kind in parsing.KINDS:
        names, unfit = linker.names, []
        for count, entry in enumerate((each for each in ordered if each.kind == kind), 1):
            if obstacle := _obstacle(entry, in_files[kind], count):
                verdicts[entry.uid] = Verdict(entry, [obstacle], None)
                continue
            problems = entry.problems
            if entry.parsed:
                problems = list(_unusable_secrets(entry.parsed, policy, secrets))
                problems = problems or _link(linker, entry.parsed, names)
            good = _last_good(entry, last) if problems else entry.parsed
            if problems and good and _link(linker, good, names):
                if kind == "Datasource":  # another has taken the alias that it gave up
                    good = None
                else:
                    unfit.append(entry.name)
            verdicts[entry.uid] = Verdict(entry, problems[:PROBLEMS_PER_RESOURCE], good)
        for name in unfit:
            keep = linker.keep_knowledge if kind == "Knowledge" else linker.keep_pipeline
            keep(name, last.config)
    refused = [
        replace(problem, message=f"{problem.message} ({verdict.consequence})")
        for verdict in verdicts.values()
        for problem in verdict.problems
    ]
    return Outcome(replace(linker.config(), refused=refused), verdicts)


def _last_good(entry: Entry, last: Outcome) -> Parsed | None:
    return last.verdicts[entry.uid].good if entry.uid in last.verdicts else None


def _precedence(entry: Entry, last: Outcome) -> tuple[bool, str, str]:
    """Of two that want one alias, the one that has it comes first, and then the older."""
    good, alias = _last_good(entry, last), (*_QUERY, "alias")
    holds_it = good and (entry.parsed or good).document.at(alias) == good.document.at(alias)
    return not holds_it, entry.created, entry.name


def _obstacle(entry: Entry, in_files: Mapping[str, object], count: int) -> Problem | None:
    if entry.name in in_files:
        message = f"a {entry.kind} in metricsd's files has this name, and is used instead"
        return entry.problem(("metadata", "name"), message)
    if count > RESOURCES_PER_KIND:
        return entry.problem((), f"over the limit of {RESOURCES_PER_KIND:,} of this kind")
    return None


def _link(linker: Linker, parsed: Parsed, names: Mapping[str, set[str]]) -> list[Problem]:
    missing = list(islice(references.missing(parsed.document, names), PROBLEMS_PER_RESOURCE))
    return missing or linker.add(parsed)


def _forbidden(resource: parsing.Resource, policy: Policy) -> Iterator[tuple[KeyPath, str]]:
    """What a file may do, since an administrator wrote it, and a resource in a cluster may not."""
    if not isinstance(resource, resources.Datasource):
        return
    spec = resource.spec.prometheus
    for key, _ in parsing.values_of(resource, Path):
        instead = str(key[-1]).replace("File", "Secret").replace("SecretSecret", "SecretRef")
        yield key, f"a resource in a cluster cannot name a file of metricsd; use {instead}"
    if spec.timeout > TIMEOUT_SECONDS:
        yield (*_QUERY, "timeout"), f"over the limit of {TIMEOUT_SECONDS}s for a cluster's resource"
    if spec.sigv4:
        message = "it would sign with metricsd's own AWS identity, so only a file can set it"
        yield (*_QUERY, "sigv4"), message
    for group, names in (("headers", spec.headers), ("headerSecrets", spec.header_secrets)):
        for name in names:
            if name.lower() in _ROUTING_HEADERS:
                yield (*_QUERY, group, name), "it could choose a server, so only a file can set it"
    targets = {("url",): spec.url, ("oauth2", "tokenUrl"): spec.oauth2 and spec.oauth2.token_url}
    allowed = [policy.default_url, *policy.allowed_urls]
    for key, url in targets.items():
        if url and policy.allowed_urls and not urls.is_within(url.partition("?")[0], allowed):
            yield (*_QUERY, *key), f"metricsd's --allow-url allows only {', '.join(allowed)}"


def _unusable_secrets(parsed: Parsed, policy: Policy, secrets: Secrets) -> Iterator[Problem]:
    resource, document = parsed
    if not isinstance(resource, resources.Datasource):
        return
    spec = resource.spec.prometheus
    for key, named in parsing.values_of(resource, resources.SecretKey):
        is_traded = spec.oauth2 and named is spec.oauth2.client_secret_ref
        token_url = spec.oauth2.token_url if spec.oauth2 and is_traded else None
        try:
            secrets.read(named, spec.url or policy.default_url, token_url)
        except SecretError as error:
            yield document.problem(key, str(error))
