"""How much of the fleet a filter excludes, so that a rule that is probably wrong can be caught."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

from metricsd.config import linked as config
from steelyard.decisions import Filter, Key, Weigher


class Listing(NamedTuple):
    """The latest subjects of a step that returns healthy subjects too, and so shows the fleet."""

    form: object
    """What its names depend on."""
    subjects: Collection[Key]


def listings(
    steps: Sequence[tuple[config.FilterStep | config.WeigherStep, Filter | Weigher]],
    before: Sequence[Listing],
) -> list[Listing]:
    """A step keeps its last listing through an outage, so that the fleet does not look smaller."""
    found = []
    for step, rule in steps:
        form = type(step), step.id, step.params.mapping
        if rule.values and _shows_the_fleet(step, rule):
            found.append(Listing(form, rule.values.keys()))
        elif not rule.values and (rule.stale or isinstance(rule, Weigher) or rule.excludes_unknown):
            found += [each for each in before if each.form == form]
    return found


def _shows_the_fleet(step: config.FilterStep | config.WeigherStep, rule: Filter | Weigher) -> bool:
    """`x > 5` returns only the subjects to exclude. So may a metric such as `is_broken`."""
    if not (isinstance(step, config.FilterStep) and isinstance(rule, Filter)):
        return True
    if rule.exclude == "nonzero":
        return step.compares_with_bool or rule.excludes_unknown or 0 in rule.values.values()
    return rule.exclude != "present"


def known_subjects(fleet: Sequence[Listing], rules: Sequence[Filter | Weigher]) -> Collection[Key]:
    """Every subject of these steps. It is empty if nothing shows how large the fleet is."""
    if not fleet:
        return ()
    return set(chain(*(each.subjects for each in fleet), *(rule.values for rule in rules)))


def count(rule: Filter, known: Collection[Key]) -> int:
    return sum(1 for key in {*known, *rule.values} if rule.reason(key))


def is_too_many(
    rule: Filter, excluded: int, known: Collection[Key], max_excluded: float | None
) -> bool:
    """Whether the filter is to be suspended. While it is stale, its `onStale` decides instead."""
    if max_excluded is None or rule.stale or not known:
        return False
    return excluded / len({*known, *rule.values}) > max_excluded


def excludes_all(filters: Sequence[Filter], known: Collection[Key]) -> bool:
    """Whether no request can find a host. Soft filters give way, so they do not count."""
    hard = [rule for rule in filters if not rule.soft]
    if any(rule.excludes_unknown and not rule.values for rule in hard):
        return True
    return bool(known) and all(any(rule.reason(key) for rule in hard) for key in known)
