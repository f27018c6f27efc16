"""Finds targets by a whole name, or by a piece of text."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from allocator.targets.packing import Entry
from allocator.targets.target import Dropped, Target, discovered_labels
from allocator.targets.target_set import LabelFilter
from steelyard.daemon.label_secrets import masked_labels

_POD_NAME = "__meta_kubernetes_pod_name"

Found = TypeVar("Found", Target, Dropped)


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
    target_id = _as_id(text)

    def finds(found: Target | Dropped) -> bool:
        if isinstance(found, Target) and (
            found.id == target_id
            or (found.packed_labels.may_hold(text) and text in "\0".join(found.labels.values()))
        ):
            return True
        if not (found.entry and found.entry.may_hold(text)):
            return False
        labels = discovered_labels(found)
        if isinstance(found, Dropped):  # not by a secret, which could be guessed letter by letter
            return any(text in value for value in masked_labels(labels).values())
        return any(text in labels.get(name, "") for name in ("__address__", _POD_NAME))

    return finds


def name_filter(name: str) -> LabelFilter:
    return LabelFilter(lambda entry: _is_named(name, entry))


def text_filter(text: str) -> LabelFilter:
    return LabelFilter(lambda entry: entry.may_hold(text))


def _is_named(name: str, entry: Entry) -> bool:
    return bool(name) and entry.may_hold(name) and name in entry.select(("__address__", _POD_NAME))


def _as_id(text: str) -> int | None:
    return int(text, 16) if re.fullmatch("[0-9a-f]{16}", text) else None
