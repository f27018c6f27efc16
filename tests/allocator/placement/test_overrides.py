"""Matching all overrides at once gives what trying each in turn gives."""

import random

import pytest

from allocator.config.settings import WeightOverride
from allocator.placement.overrides import OverrideMatcher

PATTERNS = ["", "a", "a.*", ".*b", ".+", "a|ab", "(?i)AB", "a)|(b", "é.", "[^a]*", r"\bab\b"]
VALUES = ["a", "b", "ab", "ba", "a\nb", "éé", "AB"]


@pytest.mark.parametrize("seed", range(30))
def test_the_first_that_matches_wins(seed):
    chance = random.Random(seed)

    def some(choices, at_least):
        names = chance.sample(["job", "pod", "zone"], chance.randint(at_least, 3))
        return {name: chance.choice(choices) for name in names}

    overrides = [WeightOverride(match=some(PATTERNS, 1), weight=2) for _ in range(seed)]
    matcher = OverrideMatcher(overrides)
    for labels in (some(VALUES, 0) for _ in range(100)):
        assert matcher.first(labels) is next((o for o in overrides if o.matches(labels)), None)


def test_patterns_too_large_to_be_compiled_together_still_match():
    overrides = [WeightOverride(match={"pod": rf"{n}-\pL{{100}}"}, weight=2) for n in range(12)]
    matcher = OverrideMatcher(overrides)
    assert matcher.first({"pod": "11-" + "é" * 100}) is overrides[11]
    assert matcher.first({"pod": "11-é"}) is None
