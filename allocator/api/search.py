"""Finds targets by a whole name, by a piece of text, or by the URL that is scraped.

With `mask`, text is sought in the masked labels, or a secret could be guessed letter by letter.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, Self, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from allocator.targets import shown
from allocator.targets.packing import Entry, holds_in_any_case
from allocator.targets.relabel import Labels
from allocator.targets.target import Dropped, Target, discovered_labels
from allocator.targets.target_set import LabelFilter
from steelyard.daemon.label_secrets import is_secret, longest_unmasked, masked_labels, masked_text

_NAMES = "__address__", "__meta_kubernetes_pod_name"
_DEFAULT_PORTS = {"http": 80, "https": 443}

Found = TypeVar("Found", Target, Dropped)


class _ScrapeUrl(NamedTuple):
    host: str  # in lower case
    addresses: set[str]  # the ways to write its host and port
    path: str  # empty if any will do
    parameters: Labels  # by the name of their labels

    @classmethod
    def parse(cls, text: str, *, mask: bool = True) -> Self | None:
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
        compared = {name: value for name, value in labels.items() if not (mask and is_secret(name))}
        return cls(host, addresses, unquote(url.path).strip("/"), compared)

    def is_address_of(self, labels: Labels) -> bool:
        return labels.get("__address__", "").lower() in self.addresses

    def is_scraped_by(self, final: Labels) -> bool:
        return (
            self.is_address_of(final)
            and self.path in ("", final.get("__metrics_path__", "").strip("/"))
            and self.parameters.items() <= final.items()
        )


def named(name: str, candidates: Iterable[Found]) -> Iterator[Found]:
    """Those whose id, instance, address, pod or URL is `name`, as it is or as it is shown."""
    target_id, piece, url = _as_id(name), longest_unmasked(name), _ScrapeUrl.parse(name)
    has_host = holds_in_any_case(url.host if url else "")
    for found in candidates:
        is_known_as = isinstance(found, Target) and (
            found.id == target_id
            or (found.packed_labels.may_hold(name) and found.labels["instance"] == name)
            or (url and has_host(found.packed_labels) and url.is_scraped_by(found.labels))
        )
        is_shown = piece != name and isinstance(found, Target) and _is_shown_as(name, piece, found)
        if is_known_as or is_shown or (found.entry and _is_named(name, found.entry)):
            yield found


def finder(text: str, *, mask: bool = True) -> Callable[[Target | Dropped], bool]:
    """Tells whether a search for `text` finds a target, as the API describes it."""
    target_id, url = _as_id(text.lower()), _ScrapeUrl.parse(text, mask=mask)
    # The text is masked too, so that a URL that is pasted with its password is found.
    lowered = (masked_text(text) if mask else text).lower()
    piece = longest_unmasked(lowered) if mask else lowered
    has_text, has_host = holds_in_any_case(piece), holds_in_any_case(url.host if url else "")

    def is_in(values: Iterable[str]) -> bool:
        return lowered in "\0".join(values).lower()

    def is_in_labels(target: Target) -> bool:
        packed = target.packed_labels
        if not has_text(packed):
            return False
        may_be_masked = mask and (
            piece != lowered
            or packed.may_hold("@")
            or packed.may_hold("=")
            or shown.secrets(target)
        )
        return not may_be_masked or is_in(shown.labels(target).values())

    def is_in_names(target: Target) -> bool:
        names = target.entry.select(_NAMES) if target.entry and has_text(target.entry) else ()
        if not (names and piece in "\0".join(names).lower()):
            return False
        return not mask or is_in(masked_text(name, shown.secrets(target)) for name in names)

    def finds(found: Target | Dropped) -> bool:
        if isinstance(found, Dropped):
            labels = masked_labels(discovered_labels(found)) if mask else discovered_labels(found)
            return is_in(labels.values()) or (url is not None and url.is_address_of(labels))
        if found.id == target_id:
            return True
        if url and has_host(found.packed_labels) and url.is_scraped_by(found.labels):
            return True
        return is_in_labels(found) or is_in_names(found)

    return finds


def is_name_of(name: str, drop: Dropped, as_shown: Mapping[str, str]) -> bool:
    """Settles what `name_filter` and `address_filter` let through."""
    both = discovered_labels(drop), as_shown
    if (url := _ScrapeUrl.parse(name)) and url.is_address_of(both[0]):
        return True
    return any(labels.get(label, "") == name for labels in both for label in _NAMES)


def name_filter(name: str) -> LabelFilter:
    if _ScrapeUrl.parse(name):
        return text_filter(name)
    if longest_unmasked(name) != name:
        return address_filter(name)
    return LabelFilter(lambda entry: _is_named(name, entry))


def address_filter(address: str) -> LabelFilter:
    """Unlike a name, an address may be empty. If it is partly masked, others may pass too."""
    if (piece := longest_unmasked(address)) != address:
        return LabelFilter(lambda e: e.may_hold(piece) and piece in e.select(("__address__",))[0])
    return LabelFilter(lambda e: e.may_hold(address) and e.select(("__address__",)) == (address,))


def text_filter(text: str) -> LabelFilter:
    url, has_text = _ScrapeUrl.parse(text), holds_in_any_case(longest_unmasked(masked_text(text)))
    if not url:
        return LabelFilter(has_text)
    has_host = holds_in_any_case(url.host)
    return LabelFilter(lambda entry: has_host(entry) or has_text(entry))


def _is_named(name: str, entry: Entry) -> bool:
    return bool(name) and entry.may_hold(name) and name in entry.select(_NAMES)


def _is_shown_as(name: str, piece: str, target: Target) -> bool:
    if target.packed_labels.may_hold(piece) and shown.instance(target) == name:
        return True
    entry = target.entry
    names = entry.select(_NAMES) if entry and entry.may_hold(piece) else ()
    return any(masked_text(each, shown.secrets(target)) == name for each in names)


def _as_id(text: str) -> int | None:
    return int(text, 16) if re.fullmatch("[0-9a-f]{16}", text) else None
