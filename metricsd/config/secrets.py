"""The Secrets that Datasources name, and the rule for where their contents may be sent.

Whoever writes a Datasource chooses its URL, and may have no right to read Secrets. So the Secret
itself says which servers it is for.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from metricsd.config import urls
from metricsd.config.resources import SecretKey

URL_ANNOTATION = "steelyard.dev/url"
TOKEN_URL_ANNOTATION = "steelyard.dev/token-url"
NOT_IN_A_CLUSTER = "a Secret is read only for a resource in a cluster, so this query cannot be sent"


class SecretError(Exception):
    """Says why a value cannot be used. It never holds one."""


@dataclass(frozen=True)
class Secret:
    urls: tuple[str, ...]
    token_urls: tuple[str, ...]
    data: Mapping[str, bytes] = field(repr=False)

    @classmethod
    def of(cls, annotations: Mapping[str, str], data: Mapping[str, bytes]) -> "Secret":
        """Keeps no data of a Secret that is not meant for metricsd."""
        allowed = tuple(annotations.get(URL_ANNOTATION, "").split())
        token_urls = tuple(annotations.get(TOKEN_URL_ANNOTATION, "").split())
        return cls(allowed, token_urls, data if allowed else {})


@dataclass(eq=False)
class Secrets:
    """Any thread may read it. Its one writer replaces `found` as a whole."""

    found: Mapping[str, Secret | str] = field(default_factory=dict)
    """By name, each Secret or why it could not be read."""

    def read(self, key: SecretKey, url: str, token_url: str | None = None) -> bytes:
        """A value for queries to `url`, or for their `token_url`. Raises SecretError."""
        secret = self.found.get(key.name, f"the Secret {key.name!r} has not been read")
        if isinstance(secret, str):
            raise SecretError(secret)
        refusal = f"the Secret {key.name!r} is not for"
        if not urls.is_within(url, secret.urls):
            raise SecretError(f"{refusal} {url}: its annotation {URL_ANNOTATION} must allow that")
        if token_url and token_url not in secret.token_urls:
            raise SecretError(
                f"{refusal} this tokenUrl: its annotation {TOKEN_URL_ANNOTATION} must be the same"
            )
        if key.key not in secret.data:
            raise SecretError(f"the Secret {key.name!r} has no key {key.key!r}")
        return secret.data[key.key]
