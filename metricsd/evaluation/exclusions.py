"""How much of the fleet a filter excludes, so that a rule that is probably wrong can be caught."""

from collections.abc import Collection, Sequence
from itertools import chain

from steelyard.decisions import Filter, Key, Weigher


def known_subjects(
    rules: Sequence[Filter | Weigher], remembered: Collection[Key]
) -> Collection[Key]:
    """The fleet, as far as these steps show it. `remembered` is the previous answer.

    A query such as `x > 5` returns only the subjects to exclude, and says nothing of how many
    others there are. If all of the queries are like that, the answer is empty.
    """
    listing_all = [r for r in rules if not (isinstance(r, Filter) and r.exclude == "present")]
    if not (listing_all and (remembered or any(rule.values for rule in listing_all))):
        return ()
    # An outage of one query must not make the fleet look smaller.
    kept = () if all(rule.values for rule in listing_all) else remembered
    return set(chain(kept, *(rule.values for rule in rules)))


def count(rule: Filter, known: Collection[Key]) -> int:
    return sum(1 for key in {*known, *rule.values} if rule.reason(key))


def is_too_many(rule: Filter, known: Collection[Key], max_excluded: float | None) -> bool:
    """Whether the filter is to be suspended. While it is stale, its `onStale` decides instead."""
    if max_excluded is None or rule.stale or not known:
        return False
    return count(rule, known) / len({*known, *rule.values}) > max_excluded


def excludes_all(filters: Sequence[Filter], known: Collection[Key]) -> bool:
    """Whether no request can find a host. Soft filters give way, so they do not count."""
    hard = [rule for rule in filters if not rule.soft]
    if any(rule.excludes_unknown and not rule.values for rule in hard):
        return True
    return bool(known) and all(any(rule.reason(key) for rule in hard) for key in known)
