"""Finds targets by a whole name, by a piece of text, or by the URL that is scraped."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from allocator.targets.packing import Entry, Packed
from allocator.targets.relabel import Labels
from allocator.targets.target import Dropped, Target, discovered_labels
from allocator.targets.target_set import LabelFilter
from steelyard.daemon.label_secrets import is_secret, masked_labels

_POD_NAME = "__meta_kubernetes_pod_name"
_DEFAULT_PORTS = {"http": 80, "https": 443}

Found = TypeVar("Found", Target, Dropped)


class _ScrapeUrl(NamedTuple):
    host: str  # in lower case
    addresses: set[str]  # the ways to write its host and port
    path: str  # empty if any will do
    parameters: Labels  # by the name of their labels

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """The scheme may be left out."""
        try:
            url = urlsplit(text if "://" in text else f"http://{text}")
            port = url.port
        except ValueError:
            return None
        if "/" not in text or not url.hostname:
            return None
        host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
        host, default = host.lower(), _DEFAULT_PORTS.get(url.scheme)
        addresses = (
            {f"{host}:{port}"} if port not in (None, default) else {host, f"{host}:{default}"}
        )
        # Reversed, because the label holds the first of a parameter's values.
        labels = {f"__param_{name}": value for name, value in reversed(parse_qsl(url.query))}
        public = {name: value for name, value in labels.items() if not is_secret(name)}
        return cls(host, addresses, unquote(url.path).strip("/"), public)

    def is_address_of(self, labels: Labels) -> bool:
        return labels.get("__address__", "").lower() in self.addresses

    def is_scraped_by(self, final: Labels) -> bool:
        return (
            self.is_address_of(final)
            and self.path in ("", final.get("__metrics_path__", "").strip("/"))
            and self.parameters.items() <= final.items()
        )


class _Search:
    def __init__(self, text: str) -> None:
        self._id, self._text, self._url = _as_id(text.lower()), text.lower(), _ScrapeUrl.parse(text)

    def may_find(self, labels: Packed) -> bool:
        return (
            not self._text
            or labels.may_hold_lowered(self._text)
            or (self._url is not None and labels.may_hold_lowered(self._url.host))
        )

    def finds(self, found: Target | Dropped) -> bool:
        url = self._url
        if isinstance(found, Target):
            if found.id == self._id:
                return True
            if self.may_find(found.packed_labels):
                final = found.labels
                if self._is_in(final.values()) or (url and url.is_scraped_by(final)):
                    return True
        if not (found.entry and self.may_find(found.entry)):
            return False
        if isinstance(found, Target):
            return self._is_in(found.entry.select(("__address__", _POD_NAME)))
        # Not by a secret, which could be guessed letter by letter.
        labels = masked_labels(discovered_labels(found))
        return self._is_in(labels.values()) or (url is not None and url.is_address_of(labels))

    def _is_in(self, values: Iterable[str]) -> bool:
        return self._text in "\0".join(values).lower()


def named(name: str, candidates: Iterable[Found]) -> Iterator[Found]:
    """Those whose id, instance, discovered address or pod is `name`."""
    target_id = _as_id(name)
    for found in candidates:
        is_known_as = isinstance(found, Target) and (
            found.id == target_id
            or (found.packed_labels.may_hold(name) and found.labels["instance"] == name)
        )
        if is_known_as or (found.entry and _is_named(name, found.entry)):
            yield found


def finder(text: str) -> Callable[[Target | Dropped], bool]:
    """Tells whether a search for `text` finds a target, as the API describes it."""
    return _Search(text).finds


def name_filter(name: str) -> LabelFilter:
    return LabelFilter(lambda entry: _is_named(name, entry))


def address_filter(address: str) -> LabelFilter:
    """Unlike a name, an address may be empty."""
    return LabelFilter(lambda e: e.may_hold(address) and e.select(("__address__",)) == (address,))


def text_filter(text: str) -> LabelFilter:
    return LabelFilter(_Search(text).may_find)


def _is_named(name: str, entry: Entry) -> bool:
    return bool(name) and entry.may_hold(name) and name in entry.select(("__address__", _POD_NAME))


def _as_id(text: str) -> int | None:
    return int(text, 16) if re.fullmatch("[0-9a-f]{16}", text) else None
