"""Rules out most of what a job would drop, without running its rules on each label set."""

from collections.abc import Collection, Sequence

from allocator.config.rules import Action, Rule
from allocator.targets.relabel import Labels

_ON_ANY_LABEL = Action.LABELMAP, Action.LABELDROP, Action.LABELKEEP
_MAX_SOURCE_LABELS = 8  # so that their joined values need no limit of their own


class Screen:
    """The keep and drop rules that read only labels which no earlier rule can have changed.

    They could run first, so whatever they drop, the whole chain drops too.
    """

    def __init__(self, rules: Sequence[Rule], defaults: Labels, preset: Collection[str]) -> None:
        """`defaults` stand in for absent labels. Those in `preset` change before the first rule."""
        self._rules: list[Rule] = []
        self._defaults = defaults
        written = set(preset)
        for rule in rules:
            read = rule.source_labels or ()
            if rule.action in _ON_ANY_LABEL or "$" in rule.target_label:
                break
            if rule.action not in (Action.KEEP, Action.DROP):
                written.add(rule.target_label)
            elif written.isdisjoint(read) and len(read) <= _MAX_SOURCE_LABELS:
                self._rules.append(rule)
        self.names = tuple(sorted({n for rule in self._rules for n in rule.source_labels or ()}))

    def passing(self, rows: Sequence[tuple[str, ...]]) -> Sequence[tuple[str, ...]]:
        """A row has a value for each of `names`."""
        for rule in self._rules:
            names, keeps = rule.source_labels or (), rule.action is Action.KEEP
            columns = [self._column(rows, name) for name in names] or [[""] * len(rows)]
            verdicts = rule.regex.match_each(map(rule.separator.join, zip(*columns, strict=True)))
            rows = [row for row, matches in zip(rows, verdicts, strict=True) if matches is keeps]
        return rows

    def _column(self, rows: Sequence[tuple[str, ...]], name: str) -> list[str]:
        position, default = self.names.index(name), self._defaults.get(name, "")
        return [row[position] or default for row in rows]
