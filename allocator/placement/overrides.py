"""Finds the first weight override that matches a target."""

import functools
from collections.abc import Callable, Mapping, Sequence

from allocator.config.settings import WeightOverride
from steelyard.regex import RegexSet


class OverrideMatcher:
    """Reads each label's value once, however many overrides have a pattern for it.

    A set of overrides is held as an integer, in which bit n stands for the nth.
    """

    def __init__(self, overrides: Sequence[WeightOverride] = ()) -> None:
        self._overrides = overrides
        names = {name for override in overrides for name in override.match}
        self._refusers = [(name, _refusers(name, overrides)) for name in sorted(names)]

    def __len__(self) -> int:
        return len(self._overrides)

    def first(self, labels: Mapping[str, str]) -> WeightOverride | None:
        matching = (1 << len(self._overrides)) - 1
        for name, refusers in self._refusers:
            matching &= ~refusers(labels.get(name, ""))
        lowest_bit = matching & -matching
        return self._overrides[lowest_bit.bit_length() - 1] if matching else None


def _refusers(name: str, overrides: Sequence[WeightOverride]) -> Callable[[str], int]:
    """Tells which overrides have a pattern for this label that a value does not match."""
    bits = [1 << n for n, override in enumerate(overrides) if name in override.match]
    patterns = RegexSet([override.match[name] for override in overrides if name in override.match])
    with_pattern = sum(bits)

    @functools.lru_cache(maxsize=256)
    def refusers(value: str) -> int:
        return with_pattern - sum(bits[n] for n in patterns.matching(value))

    return refusers
