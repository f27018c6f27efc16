"""What a collector refuses in a job, beyond what the job's model does.

One such job makes it refuse every job, so none may be served. A test compares this with promtool.
"""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

import msgspec
import yaml

from allocator.config.jobs import DiscoverySections, Job
from allocator.config.rules import Action, as_collectors_read
from steelyard import durations
from steelyard.daemon.documents import KeyPath
from steelyard.daemon.fields import Section, sections
from steelyard.daemon.http_client import HttpClient, OAuth2, TlsConfig, Transport

Refusal = tuple[KeyPath, str]  # the key within the job, and the cause

_TLS_VERSIONS = "TLS10", "TLS11", "TLS12", "TLS13"
_ESCAPING_SCHEMES = "allow-utf-8", "underscores", "dots", "values"
_JWT_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_JWT_ALGORITHMS = "RS256", "RS384", "RS512"
_RESERVED_HEADER = re.compile(
    r"(proxy-)?authorization|(proxy|www)-authenticate|host|user-agent|connection|keep-alive"
    r"|content-(encoding|length|type)|accept-encoding|x-amz-(date|security-token|content-sha256)"
    r"|x-prometheus-(remote-(read|write)-version|scrape-timeout-seconds)",
    re.IGNORECASE,
)
_ESCAPED = r"(?:[-\w.~!$&'()*+,;=:@]|%[0-9A-Fa-f]{2})*"
_PROXY_URL = re.compile(
    rf"(?i:https?|socks5h?)://({_ESCAPED}@)?([-\w.]+|\[[0-9A-Fa-f:.]+\])(:[0-9]*)?(/{_ESCAPED})*",
    re.ASCII,
)
_SIZE_TERM = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]?)(i?)B")
_LEGACY_NAME = re.compile(r"[a-zA-Z_]\w*", re.ASCII)
_LEGACY_TEMPLATE = re.compile(r"(?![0-9])(\w|\$\w|\$\{\w+\})+", re.ASCII)


def refusals(job: Job) -> Iterator[Refusal]:
    """For a job that has inherited from `global`."""
    yield from _scraping(job)
    yield from _names(job)
    yield from _client(job)
    served = msgspec.json.encode(job.for_collectors(reveal_secrets=True)).decode()
    try:  # Collectors read our JSON as YAML, which allows fewer characters and shorter keys.
        yaml.CSafeLoader(as_collectors_read(served)).raw_parse()
    except yaml.YAMLError:
        yield (), "it or one of its secrets holds a control character or an overlong name"


def discovery_mistakes(found: DiscoverySections) -> Iterator[Refusal]:
    """The same rules, for the allocator's own clients. No collector sees them, so these warn."""
    for kind in "http_sd_configs", "kubernetes_sd_configs":
        for index, client in enumerate(getattr(found, kind)):
            yield from (((kind, index, *key), cause) for key, cause in _client(client))
            if (client.proxy_url or "").lower().startswith(("socks5://", "socks5h://")):
                yield (kind, index, "proxy_url"), "discovery cannot use a SOCKS proxy"


def _scraping(job: Job) -> Iterator[Refusal]:
    if (job.scrape_timeout or 0) > (interval := job.scrape_interval or 0):
        yield ("scrape_timeout",), f"longer than the scrape interval of {durations.spell(interval)}"
    protocols = job.scrape_protocols
    if protocols is not None and not 0 < len(protocols) == len(set(protocols)):
        yield ("scrape_protocols",), "must list at least one protocol, and none twice"
    if job.body_size_limit not in (None, "0") and not _is_size(job.body_size_limit or ""):
        yield ("body_size_limit",), "write it like 100MB or 1.5GiB"


def _is_size(text: str) -> bool:
    terms = _SIZE_TERM.findall(text)
    size = sum(float(count) * 1024 ** " KMGTPE".index(unit or " ") for count, unit, _ in terms)
    spellings = {binary for _, unit, binary in terms if unit}  # MB and MiB cannot be mixed
    return not _SIZE_TERM.sub("", text) and len(spellings) < 2 and size < 2**63


def _names(job: Job) -> Iterator[Refusal]:
    key, escaping = ("metric_name_escaping_scheme",), job.metric_name_escaping_scheme
    if escaping and escaping not in _ESCAPING_SCHEMES:
        yield key, f"should be one of {', '.join(_ESCAPING_SCHEMES)}"
    if job.metric_name_validation_scheme != "legacy":
        return
    if escaping == "allow-utf-8":
        yield key, "cannot allow UTF-8 under legacy validation"
    for rules in "relabel_configs", "metric_relabel_configs":
        for index, rule in enumerate(getattr(job, rules)):
            field = "replacement" if rule.action is Action.LABELMAP else "target_label"
            may_refer = rule.action in (Action.REPLACE, Action.LABELMAP)
            pattern, name = _LEGACY_TEMPLATE if may_refer else _LEGACY_NAME, getattr(rule, field)
            is_used = name and rule.action not in (Action.KEEP, Action.DROP)
            if is_used and not pattern.fullmatch(name):
                yield (rules, index, field), f"legacy validation forbids the label {name!r}"


def _client(client: HttpClient) -> Iterator[Refusal]:
    for name in client.http_headers or ():
        if _RESERVED_HEADER.fullmatch(name):
            yield ("http_headers", name), "Prometheus does not let this header be set"
    if client.authorization and client.authorization.type.strip().lower() == "basic":
        yield ("authorization", "type"), "cannot be Basic; use basic_auth"
    yield from _below((), _proxy(client))
    for key in "tls_config", "basic_auth", "authorization", "oauth2":
        for at, section in sections(getattr(client, key), (key,)):
            yield from _below(at, _references(section))
            if isinstance(section, TlsConfig):
                yield from _below(at, _tls(section))
            elif isinstance(section, OAuth2):
                yield from _below(at, _proxy(section))
                yield from _below(at, _oauth2(section))


def _below(at: KeyPath, found: Iterator[tuple[str, str]]) -> Iterator[Refusal]:
    return (((*at, key), cause) for key, cause in found)


def _references(section: Section) -> Iterator[tuple[str, str]]:
    for key, value in (section.model_extra or {}).items():
        if value and key.endswith("_ref"):
            yield key, "needs a secret manager, and there is none; use a file"


def _tls(tls: TlsConfig) -> Iterator[tuple[str, str]]:
    for key in "min_version", "max_version":
        if getattr(tls, key) not in (None, *_TLS_VERSIONS):
            yield key, f"should be one of {', '.join(_TLS_VERSIONS)}"
            return
    if tls.min_version and tls.max_version and tls.max_version < tls.min_version:
        yield "max_version", "lower than min_version"


def _proxy(client: Transport) -> Iterator[tuple[str, str]]:
    if client.proxy_url and not _is_proxy_url(client.proxy_url):
        yield "proxy_url", "write it like http://proxy:3128, and percent-encode any password"
    if client.proxy_from_environment and client.proxy_url:
        yield "proxy_from_environment", "cannot be set together with proxy_url"
    if client.no_proxy and (client.proxy_url is None or client.proxy_from_environment):
        yield "no_proxy", "applies only together with proxy_url"
    if client.proxy_connect_header and not (client.proxy_url or client.proxy_from_environment):
        yield "proxy_connect_header", "applies only together with a proxy"


def _is_proxy_url(text: str) -> bool:
    try:
        return bool(_PROXY_URL.fullmatch(text) and urlsplit(text))  # which checks an IPv6 address
    except ValueError:
        return False


def _oauth2(oauth2: OAuth2) -> Iterator[tuple[str, str]]:
    for key in "client_id", "token_url":
        if not getattr(oauth2, key):
            yield key, "must not be empty"
    uses_jwt = oauth2.grant_type == _JWT_GRANT
    secret = "client_certificate_key" if uses_jwt else "client_secret"
    if getattr(oauth2, secret) and getattr(oauth2, f"{secret}_file"):
        yield f"{secret}_file", f"cannot be set together with {secret}"
    if uses_jwt and oauth2.signature_algorithm not in (None, "", *_JWT_ALGORITHMS):
        yield "signature_algorithm", f"should be one of {', '.join(_JWT_ALGORITHMS)}"
