"""How two configurations' decisions differ for the same request and the same data."""

from collections.abc import Collection
from typing import NamedTuple

from steelyard.attributes import Attributes
from steelyard.decisions import Decisions, Key


class Outcome(NamedTuple):
    verdict: str
    """kept, avoided or excluded."""
    place: int | None
    """From 1, among those that pass. Equal scores share a place. None if nothing is weighed."""
    why: str
    """The filter and its reason, unless the subject is kept."""


class Change(NamedTuple):
    key: Key
    before: Outcome
    after: Outcome


def between(old: Decisions, new: Decisions, attributes: Attributes) -> list[Change]:
    """The subjects whose verdict or place differs: changed verdicts first, then the best."""
    old, new = old.for_request(attributes), new.for_request(attributes)
    keys = {*old.scores, *new.scores}
    before, after = _outcomes(old, keys), _outcomes(new, keys)
    found = [Change(k, before[k], after[k]) for k in keys if before[k][:2] != after[k][:2]]
    return sorted(
        found, key=lambda c: (c.before.verdict == c.after.verdict, c.after.place or 0, c.key)
    )


def _outcomes(decisions: Decisions, keys: Collection[Key]) -> dict[Key, Outcome]:
    hard_first = sorted(decisions.filters, key=lambda rule: rule.soft)
    found = {}
    for key in keys:
        against = ((rule, why) for rule in hard_first if (why := rule.reason(key)))
        if first := next(against, None):
            rule, why = first
            found[key] = Outcome("avoided" if rule.soft else "excluded", None, f"{rule.id}: {why}")
    scores = {k: decisions.scores.get(k, decisions.unknown_score) for k in keys if k not in found}
    places: dict[float, int] = {}
    if decisions.weighers and len(decisions.key_labels) == 1:
        for place, score in enumerate(sorted(scores.values(), reverse=True), 1):
            places.setdefault(score, place)
    return found | {key: Outcome("kept", places.get(score), "") for key, score in scores.items()}
