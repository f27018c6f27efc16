"""Prometheus's relabeling language, with the semantics of Prometheus 3.

A regex call costs as much as twenty dictionary look-ups, and a fleet repeats most of its values
and label names, so each rule remembers its recent answers.
"""

import functools
import hashlib
import weakref
from collections.abc import Callable, Hashable, Sequence

from allocator.config.rules import ANYTHING, Action, Rule
from steelyard import casing
from steelyard.regex import Replacement

# Each rule can double a label's length or the number of labels, and tenants can supply rules.
MAX_LABEL_LENGTH = 2**18  # as much as a pod's annotations can hold
MAX_LABELS = 5000
_TOO_LONG = f"makes a text over the limit of {MAX_LABEL_LENGTH:,} characters"

Labels = dict[str, str]  # an empty value is the same as no label, and is never stored
Step = Callable[[Labels], bool]  # edits the labels; False drops the target

_SETTINGS = [name for name in Rule.model_fields if name != "source_labels"]
_steps_in_use = weakref.WeakValueDictionary[Hashable, Step]()
_remember_values = functools.lru_cache(maxsize=1024)
_remember_names = functools.lru_cache(maxsize=128)


class Chain:
    """A job's relabel rules, compiled. Its only state is thread-safe caches."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._steps = list(map(_step, rules))
        self._named = {name for r in rules for name in (*(r.source_labels or ()), r.target_label)}
        self._mapped = [
            _remember_values(r.regex.matches) for r in rules if r.action is Action.LABELMAP
        ]

    def apply(self, labels: Labels) -> int | None:
        """Relabel in place. Returns the index of the rule that dropped the target, if one did.

        Raises ValueError if a rule exceeds a limit.
        """
        try:
            for index, step in enumerate(self._steps):
                if not step(labels):
                    return index
        except ValueError as error:
            raise ValueError(f"relabel_configs[{index}] {error}") from None
        return None

    def reads(self, name: str) -> bool:
        """Whether this label can affect other labels, or whether a target is kept."""
        return name in self._named or any(matches(name) for matches in self._mapped)


def _step(rule: Rule) -> Step:
    """Generated jobs have most of their rules in common, and share those steps."""
    key = *(rule.source_labels or ()), *(getattr(rule, name) for name in _SETTINGS)
    if not (step := _steps_in_use.get(key)):
        step = _steps_in_use[key] = _COMPILERS[rule.action](rule)
    return step


def _source(rule: Rule) -> Callable[[Labels], str]:
    names, separator = rule.source_labels or [], rule.separator
    if len(names) == 1:
        (name,) = names
        return lambda labels: labels.get(name, "")
    separators = len(separator) * (len(names) - 1)

    def joined(labels: Labels) -> str:
        values = [labels.get(name, "") for name in names]
        if separators + sum(map(len, values)) > MAX_LABEL_LENGTH:
            raise ValueError(_TOO_LONG)
        return separator.join(values)

    return joined


def _expand(replacement: Replacement, groups: Sequence[str]) -> str:
    text = ""
    for part in replacement.parts:
        text += part if isinstance(part, str) else groups[part]
        if len(text) > MAX_LABEL_LENGTH:
            raise ValueError(_TOO_LONG)
    return text


def _set(labels: Labels, name: str, value: str) -> bool:
    if value:
        labels[name] = value
    else:
        labels.pop(name, None)
    return True


def _keep_or_drop(rule: Rule) -> Step:
    source, matches = _source(rule), _remember_values(rule.regex.matches)
    keep = rule.action is Action.KEEP
    return lambda labels: matches(source(labels)) is keep


def _compare(rule: Rule) -> Step:
    source, keep = _source(rule), rule.action is Action.KEEPEQUAL
    return lambda labels: (source(labels) == labels.get(rule.target_label, "")) == keep


def _replace(rule: Rule) -> Step:
    source, target_label = _source(rule), rule.target_label
    name, value = rule.regex.replacement(target_label), rule.regex.replacement(rule.replacement)
    if rule.regex == ANYTHING and value.parts == (1,) and "$" not in target_label:
        return lambda labels: _set(labels, target_label, source(labels))

    @_remember_values
    def rewrite(text: str) -> tuple[str, str]:
        groups = rule.regex.find(text)
        return ("", "") if groups is None else (_expand(name, groups), _expand(value, groups))

    def step(labels: Labels) -> bool:
        label, text = rewrite(source(labels))
        return not label or _set(labels, label, text)

    return step


def _hashmod(rule: Rule) -> Step:
    source = _source(rule)

    def step(labels: Labels) -> bool:
        digest = hashlib.md5(source(labels).encode(), usedforsecurity=False).digest()
        return _set(labels, rule.target_label, str(int.from_bytes(digest[8:]) % rule.modulus))

    return step


def _change_case(rule: Rule) -> Step:
    source = _source(rule)
    convert = casing.lower if rule.action is Action.LOWERCASE else casing.upper
    return lambda labels: _set(labels, rule.target_label, convert(source(labels)))


def _labelmap(rule: Rule) -> Step:
    new_name = rule.regex.replacement(rule.replacement)

    @_remember_values
    def rename(name: str) -> str | None:
        groups = rule.regex.find(name)
        return None if groups is None else _expand(new_name, groups)

    @_remember_names
    def copies(names: tuple[str, ...]) -> list[tuple[str, str]]:
        # Where two labels map to one name, Prometheus's result depends on its map order.
        return [(old, new) for old in sorted(names) if (new := rename(old)) is not None]

    def step(labels: Labels) -> bool:
        if pairs := copies(tuple(labels)):
            labels.update([(new, labels[old]) for old, new in pairs])
            if len(labels) > MAX_LABELS:
                raise ValueError(f"makes more than the limit of {MAX_LABELS:,} labels")
        return True

    return step


def _prune(rule: Rule) -> Step:
    matches, drop = _remember_values(rule.regex.matches), rule.action is Action.LABELDROP

    @_remember_names
    def unwanted(names: tuple[str, ...]) -> list[str]:
        return [name for name in names if matches(name) == drop]

    def step(labels: Labels) -> bool:
        for name in unwanted(tuple(labels)):
            del labels[name]
        return True

    return step


_COMPILERS: dict[Action, Callable[[Rule], Step]] = {
    Action.REPLACE: _replace,
    Action.KEEP: _keep_or_drop,
    Action.DROP: _keep_or_drop,
    Action.KEEPEQUAL: _compare,
    Action.DROPEQUAL: _compare,
    Action.HASHMOD: _hashmod,
    Action.LABELMAP: _labelmap,
    Action.LABELDROP: _prune,
    Action.LABELKEEP: _prune,
    Action.LOWERCASE: _change_case,
    Action.UPPERCASE: _change_case,
}
