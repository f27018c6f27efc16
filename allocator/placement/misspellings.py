"""Finds the settings of pools and zones that apply to nothing, and suggests what was meant."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from allocator.config.settings import DEFAULT_POOL, CollectorPool, Settings
from allocator.placement.model import Collector
from steelyard.daemon.label_secrets import masked_labels
from steelyard.daemon.schema import suggest

_MOST_VALUES = 200  # of each label, to choose a suggestion from


class SeenTargets:
    """What the targets that have been sorted into pools and zones were like."""

    def __init__(self) -> None:
        self.label_names: set[str] = set()
        self.has_zone = False  # whether any has one
        self._matched: set[str] = set()  # pools that match a target; the default matches any
        self._values: defaultdict[str, set[str]] = defaultdict(set)  # of the other pools' labels

    @property
    def progress(self) -> tuple[int, bool]:
        """Changes when a pool gets its first match, or the first target with a zone is seen."""
        return len(self._matched), self.has_zone

    def note_matches(self, pools: Iterable[CollectorPool], labels: Mapping[str, str]) -> None:
        self._matched.add(DEFAULT_POOL)
        for pool in pools:
            if pool.name in self._matched or pool.takes(labels):
                self._matched.add(pool.name)
                continue
            for name in pool.targets:
                if name in labels and len(self._values[name]) < _MOST_VALUES:
                    self._values[name].add(labels[name])

    def problems(
        self, settings: Settings, collectors: Collection[Collector], *, has_zones: bool
    ) -> Iterator[str]:
        """Names that match nothing, which are probably misspelt."""
        known = {
            "target": self.label_names,
            "collector": {n for c in collectors for n in c.labels},
        }
        wanted = [("zones.target_label", "target", settings.zones.target_label)] * has_zones
        for index, pool in enumerate(settings.pools):
            wanted += [(f"pools[{index}].targets", "target", name) for name in pool.targets]
            wanted += [(f"pools[{index}].collectors", "collector", n) for n in pool.collectors]
        for place, kind, name in wanted:
            has_any = self.label_names if kind == "target" else collectors
            if name and has_any and name not in known[kind]:
                hint = suggest(name, known[kind])
                yield f"steelyard.{place}: no {kind} has the label {name!r}{hint}"
        if self._matched:
            yield from self._unused_settings(settings, has_zones)

    def _unused_settings(self, settings: Settings, has_zones: bool) -> Iterator[str]:
        """Those that apply to no target, for another reason than an unknown label."""
        if has_zones and not (self.has_zone or settings.zones.target_label):
            yield (
                "steelyard.zones: no target has a zone; "
                "unless their nodes have one, set target_label to the label that holds it"
            )
        for index, pool in enumerate(settings.pools):
            if pool.name in self._matched or not self.label_names.issuperset(pool.targets):
                continue
            patterns = masked_labels({name: regex.pattern for name, regex in pool.targets.items()})
            hint = ""
            for name, regex in pool.targets.items():
                if not (hint or any(map(regex.matches, self._values[name]))):
                    shown = (masked_labels({name: value})[name] for value in self._values[name])
                    hint = suggest(regex.pattern, shown)
            wanted = " and ".join(f"{name}={pattern!r}" for name, pattern in patterns.items())
            yield f"steelyard.pools[{index}].targets: no target matches {wanted}{hint}"
