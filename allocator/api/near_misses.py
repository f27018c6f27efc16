"""Says why a weight override matches no target."""

from collections.abc import Iterable

from allocator.config.settings import WeightOverride
from allocator.targets.relabel import Labels
from steelyard.daemon.label_secrets import masked_labels
from steelyard.daemon.schema import suggest
from steelyard.phrases import shortened, some

_VALUES_COMPARED = 1000  # of each label, since looking for the nearest is slow


def explain(override: WeightOverride, targets: Iterable[Labels]) -> list[str]:
    """`targets` are the final labels of each."""
    names: set[str] = set()
    failing = {name: dict[str, str]() for name in override.match}  # values, and how to show each
    for labels in targets:
        names.update(labels)
        for name, values in list(failing.items()):
            value = labels.get(name, "")
            if override.match[name].matches(value):
                del failing[name]
            elif value and value not in values and len(values) < _VALUES_COMPARED:
                values[value] = shortened(masked_labels(labels)[name])
    if not names:
        return ["There are no targets."]
    if not failing:
        return ["Each pattern matches some target, but no target matches all of them."]
    return [
        _wrong_value(name, override.patterns[name], sorted(set(values.values())))
        if name in names
        else _wrong_label(name, names)
        for name, values in sorted(failing.items())
    ]


def _wrong_label(name: str, names: set[str]) -> str:
    public = sorted(each for each in names if not each.startswith("__"))
    hint = suggest(name, names) or f". After relabeling, they have {some(public)}."
    return f"No target has the label {shortened(name)!r}{hint}"


def _wrong_value(name: str, pattern: str, values: list[str]) -> str:
    hint = suggest(pattern, values) or f". Its values are {some(values)}."
    return f"No whole value of {shortened(name)} matches {shortened(pattern)!r}{hint}"
