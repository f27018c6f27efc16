"""Decodes the API server's JSON, which may be nested ten times deeper than Python can follow."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

T = TypeVar("T")

_LEVELS = 64  # far deeper than any field that is read
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')


def decoder(kind: type[T]) -> Callable[[bytes | msgspec.Raw], T]:
    """A decoder that prunes JSON that is too deep, so that one object cannot stop a watch."""
    decode = msgspec.json.Decoder(kind).decode

    def decode_at_any_depth(content: bytes | msgspec.Raw) -> T:
        try:
            return decode(content)
        except RecursionError:
            return decode(_pruned(bytes(content)))

    return decode_at_any_depth


def _pruned(content: bytes) -> bytes:
    """The same JSON, with the lists and objects at depth `_LEVELS` emptied."""
    kept: list[bytes] = []
    start = depth = 0
    for token in _STRING_OR_BRACKET.finditer(content):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _LEVELS:
                kept.append(content[start : token.end()])
        elif token[0] in (b"]", b"}"):
            if depth == _LEVELS:
                start = token.start()
            depth -= 1
    return b"".join([*kept, content[start:] if depth < _LEVELS else b""])
