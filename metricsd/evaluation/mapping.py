"""From series to subjects: which host, collector or target each value is about."""

import heapq
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import msgspec

from metricsd import limits
from metricsd.config.resources import SubjectMapping
from steelyard.decisions import Key


# Untracked by the garbage collector, which would otherwise walk 100,000 of these again and again.
class Series(msgspec.Struct, frozen=True, gc=False):
    """One element of an instant vector, as Prometheus's API sends it."""

    metric: msgspec.Raw = msgspec.Raw(b"{}")
    """The labels as undecoded JSON. `map_series` decodes only those that it has not cached."""
    sample: tuple[float, float] = msgspec.field(name="value", default=(0.0, float("nan")))
    """The time and the value. A native histogram has no value, and so counts as missing."""


_LABELS = msgspec.json.Decoder(dict[str, str])


def decode_labels(metric: msgspec.Raw) -> dict[str, str]:
    """Returns no labels for malformed JSON, so that the series counts as unmapped."""
    try:
        return _LABELS.decode(metric)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}


@dataclass(frozen=True)
class Table:
    """A Knowledge's look-up table, from names in Prometheus to the scheduler's names."""

    entries: Mapping[str, str]
    ambiguous: Sequence[str] = ()


@dataclass(frozen=True)
class _KeyCache:
    """Each series' key, by its labels as JSON. A cache for one mapping, table and match."""

    mapping: SubjectMapping
    table: Table | None
    match: tuple[str, ...]
    keys: dict[bytes, Key]


@dataclass(frozen=True)
class Mapped:
    """One step's value for each subject, and counts of the series that gave none."""

    values: Mapping[Key, float]
    unmapped: int = 0
    unmapped_examples: Sequence[str] = ()
    non_finite: int = 0
    cache: _KeyCache | None = field(default=None, repr=False, compare=False)
    slices: Mapping[tuple[str, ...], Mapping[Key, float]] = field(default_factory=dict, repr=False)
    """With `match`, the values by those labels. Then only the keys of `values` have a meaning."""
    unmatched: int = 0
    """Those of the unmapped series that name a subject, but lack a label in `match`."""


def learn_table(series: Iterable[Series], from_label: str, to_label: str) -> Table:
    """Builds a table from two labels. A name with several targets is ambiguous, and left out."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for each in series:
        labels = decode_labels(each.metric)
        if (source := labels.get(from_label)) and (target := labels.get(to_label)):
            found[source].add(target)
    return Table(
        entries={source: min(targets) for source, targets in found.items() if len(targets) == 1},
        ambiguous=sorted(source for source, targets in found.items() if len(targets) > 1),
    )


def map_series(
    series: Sequence[Series],
    mapping: SubjectMapping,
    table: Table | None,
    reduce: Callable[[list[float]], float],
    before: Mapped | None = None,
    match: tuple[str, ...] = (),
) -> Mapped:
    """Finds each series' subject. `reduce` combines the values of a subject with several series.

    `before` is the step's previous result. Its cache of keys is reused, and extended in place.
    Series that differ in a `match` label are kept apart.
    """
    key_of, no_key = _key_function(mapping, table), ("",) * len(mapping.key_labels)
    host_of = key_of
    if match:
        key_of = _with_labels(host_of, match)
    known = _cached_keys(before, mapping, table, match, most=2 * len(series))

    def learn(metric: msgspec.Raw) -> Key:
        known[bytes(metric)] = key = key_of(decode_labels(metric))
        return key

    keys = [known.get(bytes(each.metric)) or learn(each.metric) for each in series]
    cache = _KeyCache(mapping, table, match, known)

    values: dict[Key, float] = {}
    repeated: dict[Key, list[float]] = {}
    unmapped = []
    non_finite = unmatched = 0
    for each, key in zip(series, keys, strict=True):
        value = each.sample[1]
        if key == no_key:
            labels = decode_labels(each.metric)
            # A series that has a host is unmapped only for want of a label in `match`.
            lacks_match = bool(match) and all(host_of(labels))
            unmatched += lacks_match
            unmapped.append(_describe(labels, mapping, match if lacks_match else ()))
        elif not abs(value) < limits.VALUE_MAGNITUDE:
            non_finite += 1
        elif key in values:
            repeated.setdefault(key, [values[key]]).append(value)
        else:
            values[key] = value
    values.update((key, reduce(several)) for key, several in repeated.items())
    examples = heapq.nsmallest(limits.EXAMPLES, set(unmapped))
    slices = _sliced(values) if match else {}
    if match:
        values = {key: value for each in slices.values() for key, value in each.items()}
    return Mapped(values, len(unmapped), examples, non_finite, cache, slices, unmatched)


def _with_labels(
    key_of: Callable[[dict[str, str]], Key], match: tuple[str, ...]
) -> Callable[[dict[str, str]], Key]:
    """Adds the `match` labels to a host's key. A series that lacks one is unmapped."""

    def extended(labels: dict[str, str]) -> Key:
        # Interned, since each name is repeated by hundreds of series.
        key = tuple(map(sys.intern, (*key_of(labels), *(labels.get(name, "") for name in match))))
        return key if all(key) else ("",)

    return extended


def _sliced(values: Mapping[Key, float]) -> dict[tuple[str, ...], dict[Key, float]]:
    slices: defaultdict[tuple[str, ...], dict[Key, float]] = defaultdict(dict)
    hosts: dict[str, Key] = {}
    for key, value in values.items():
        slices[key[1:]][hosts.setdefault(key[0], key[:1])] = value
    return dict(slices)


def _cached_keys(
    before: Mapped | None,
    mapping: SubjectMapping,
    table: Table | None,
    match: tuple[str, ...],
    most: int,
) -> dict[bytes, Key]:
    """The cached keys, unless the way to find them has changed or there are over `most`."""
    old = before and before.cache
    if not old or len(old.keys) > most:
        return {}
    if old.mapping is mapping and old.table == table and old.match == match:
        return old.keys
    return {}


def _key_function(mapping: SubjectMapping, table: Table | None) -> Callable[[dict[str, str]], Key]:
    """Returns a function from labels to key. An unmapped series gets a key of empty strings."""
    key_labels, transform = mapping.key_labels, mapping.transform
    blanks = repeat("")
    if transform is None and table is None:
        return lambda labels: tuple(map(labels.get, key_labels, blanks))

    # A host usually has many series, and a regex costs far more than a look-up.
    rendered: dict[tuple[str, ...], str] = {}

    def rewrite(labels: dict[str, str], raw: str) -> str:
        if transform is None:
            return raw
        inputs = tuple(map(labels.get, transform.labels, blanks))
        if inputs not in rendered:
            rendered[inputs] = transform.render(labels)
        return rendered[inputs]

    def name_of(labels: dict[str, str]) -> str:
        raw = labels.get(key_labels[0], "")
        if table is None:
            return rewrite(labels, raw)
        return table.entries.get(raw) or table.entries.get(rewrite(labels, raw), "")

    return lambda labels: (name_of(labels),)


def _describe(labels: dict[str, str], mapping: SubjectMapping, match: tuple[str, ...]) -> str:
    """Names an unmapped series. If it lacks a label of `match`, or else the mapping, says so."""
    raw = labels.get(mapping.key_labels[0], "")
    read = mapping.transform.labels if mapping.transform else ()
    absent = [label for label in match or (*read, mapping.key_labels[0]) if not labels.get(label)]
    if not absent:
        return raw
    label = f"{absent[0]} to match" if match else absent[0]
    return f"{raw} (no label {label}; has {', '.join(sorted(labels)) or 'none'})".lstrip()
