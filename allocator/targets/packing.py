"""Holds a label set in a quarter of the memory of its JSON.

Most of a label set is its names, and a fleet has few distinct sets of those. So the names are held
once, in a template of the JSON, and each label set holds only the values that fill it.
"""

import functools
import sys
from collections.abc import Callable, Sequence

import msgspec

from allocator.targets.relabel import Labels

_encode_lines = msgspec.json.Encoder().encode_lines
_decode_lines = msgspec.json.Decoder(str).decode_lines


class _Layout(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    names: tuple[str, ...]  # one for each gap
    template: tuple[bytes, ...]  # the JSON in pieces, of which every second is a gap for a value
    size: int  # by how much the JSON is longer than the values


class Packed(msgspec.Struct, frozen=True, gc=False):
    """Two are equal if their JSON is."""

    layout: _Layout
    values: bytes  # JSON strings, one on each line

    @property
    def size(self) -> int:
        """The length of `json()`."""
        return self.layout.size + len(self.values)

    def json(self) -> bytes:
        pieces = list(self.layout.template)
        pieces[1::2] = self.values.split(b"\n") if self.values else ()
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


Entry = Packed  # discovered labels, whose JSON is the target group that collectors are served


class _Group(msgspec.Struct):
    labels: Labels


def pack(labels: Labels) -> Packed:
    """Its JSON is an object, sorted by name."""
    return _fill(_object_layout(tuple(labels)), labels)


def holds_in_any_case(text: str) -> Callable[[Packed], bool]:
    """Tells whether `text` is part of any value."""
    text = text.lower()
    encoded, is_ascii = msgspec.json.encode(text)[1:-1], text.isascii()

    def holds(packed: Packed) -> bool:
        values = packed.values
        if encoded not in (values.lower() if is_ascii else values.decode().lower().encode()):
            return False
        # The match may be part of an escape, such as the n of a line break.
        return b"\\" not in values or any(text in each.lower() for each in _decode_lines(values))

    return holds


def entry_of(discovered: Labels) -> Entry:
    return _fill(_entry_layout(tuple(discovered)), discovered)


def entry_from_json(text: bytes) -> Entry:
    return entry_of(msgspec.json.decode(text, type=_Group).labels)


def _fill(layout: _Layout, labels: Labels) -> Packed:
    # The slice is a copy of the exact size. What msgspec returns has room to spare.
    return Packed(layout, _encode_lines([labels[name] for name in layout.names])[:-1])


@functools.lru_cache(maxsize=4096)
def _object_layout(names: tuple[str, ...]) -> _Layout:
    return _layout(sorted(names), _object_text(names))


@functools.lru_cache(maxsize=4096)
def _entry_layout(names: tuple[str, ...]) -> _Layout:
    text = b'{"labels":' + _object_text(names) + b',"targets":[\n]}'
    return _layout([*sorted(names), "__address__"], text)


def _object_text(names: Sequence[str]) -> bytes:
    return b"{" + b",".join(msgspec.json.encode(name) + b":\n" for name in sorted(names)) + b"}"


def _layout(names: Sequence[str], text: bytes) -> _Layout:
    """`text` is JSON with a line break in the place of each value."""
    template = [piece for between in text.split(b"\n") for piece in (between, b"")][:-1]
    size = sum(map(len, template)) - max(len(names) - 1, 0)  # less the values' line breaks
    return _Layout(tuple(map(sys.intern, names)), tuple(template), size)


@functools.lru_cache(maxsize=4096)
def _positions(layout: _Layout, names: tuple[str, ...]) -> list[int]:
    return [layout.names.index(name) if name in layout.names else -1 for name in names]
