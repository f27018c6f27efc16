"""Holds a label set in a quarter of the memory of its JSON.

Most of a label set is its names, and a fleet has few distinct sets of those. So the names are held
once, in a template of the JSON, and each label set holds only the values that fill it.
"""

import functools
import sys

import msgspec

from allocator.targets.relabel import Labels

_encode_lines = msgspec.json.Encoder().encode_lines
_decode_lines = msgspec.json.Decoder(str).decode_lines


class _Layout(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    names: tuple[str, ...]  # one for each gap
    template: tuple[bytes, ...]  # the JSON in pieces, of which every second is a gap for a value
    size: int  # by how much the JSON is longer than the values


class Entry(msgspec.Struct, frozen=True, gc=False):
    """One target's discovered labels. Two are equal if their labels are, in whatever order."""

    layout: _Layout
    values: bytes  # JSON strings, one on each line

    @property
    def size(self) -> int:
        """The length of `json()`."""
        return self.layout.size + len(self.values)

    def json(self) -> bytes:
        """The target group that collectors are served."""
        pieces = list(self.layout.template)
        pieces[1::2] = self.values.split(b"\n")
        return b"".join(pieces)

    def labels(self) -> Labels:
        return dict(zip(self.layout.names, _decode_lines(self.values), strict=True))

    def select(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The values of these labels, each empty if there is no such label."""
        values = _decode_lines(self.values)
        values.append("")
        return tuple([values[position] for position in _positions(self.layout, names)])

    def may_hold(self, text: str) -> bool:
        """Quickly rules out that `text` is part of any value."""
        return msgspec.json.encode(text)[1:-1] in self.values


class _Group(msgspec.Struct):
    labels: Labels


def entry_of(discovered: Labels) -> Entry:
    layout = _layout(tuple(discovered))
    # The slice is a copy of the exact size. What msgspec returns has room to spare.
    return Entry(layout, _encode_lines([discovered[name] for name in layout.names])[:-1])


def entry_from_json(text: bytes) -> Entry:
    """The reverse of `Entry.json`."""
    return entry_of(msgspec.json.decode(text, type=_Group).labels)


@functools.lru_cache(maxsize=4096)
def _layout(unsorted: tuple[str, ...]) -> _Layout:
    names = sorted(map(sys.intern, unsorted))
    first, *others = (msgspec.json.encode(name) + b":" for name in names)
    before_values = [b'{"labels":{' + first, *(b"," + key for key in others), b'},"targets":[']
    template = (*(piece for text in before_values for piece in (text, b"")), b"]}")
    size = sum(map(len, template)) - len(names)  # less the line breaks
    return _Layout((*names, "__address__"), template, size)


@functools.lru_cache(maxsize=4096)
def _positions(layout: _Layout, names: tuple[str, ...]) -> list[int]:
    return [layout.names.index(name) if name in layout.names else -1 for name in names]
