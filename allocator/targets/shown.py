"""A target's labels as people may see them, with their secrets masked.

Log lines are always masked. A reply is masked if its request has `mask_secrets`, which the
builders of replies pass on as `mask`.
"""

import functools
from collections.abc import Iterable

from allocator.targets.packing import Packed
from allocator.targets.relabel import Labels
from allocator.targets.target import Target, discovered_labels
from steelyard.daemon.label_secrets import is_secret, masked_labels, masked_value


def labels(target: Target, *, mask: bool = True) -> Labels:
    return masked_labels(target.labels, secrets(target)) if mask else target.labels


def discovered(target: Target, *, mask: bool = True) -> Labels:
    real = discovered_labels(target)
    return masked_labels(real, secrets(target)) if mask else real


def instance(target: Target, *, mask: bool = True) -> str:
    [value] = target.packed_labels.select(("instance",))
    return masked_value("instance", value, secrets(target)) if mask else value


def secrets(target: Target) -> set[str]:
    """The values of its secret parameters, before and after relabeling."""
    return {*_secrets_in(target.packed_labels), *_secrets_in(target.entry)}


def _secrets_in(packed: Packed | None) -> Iterable[str]:
    if packed and (names := _secret_among(packed.layout.names)):
        return filter(None, packed.select(names))
    return ()


@functools.lru_cache(maxsize=4096)  # a fleet has few distinct sets of label names
def _secret_among(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(is_secret, names))
