"""Users' regular expressions, with Go's behaviour: RE2 matching and `$1` expansion."""

import contextlib
import functools
import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence

import re2

# Matching is linear in the text, but each step of it may copy every group.
MAX_GROUPS = 100
_BOUND_LENGTH = 64
_TURN_SECONDS, _PAUSE_SECONDS = 0.002, 0.00005

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_ANYWHERE = re2._Anchor.UNANCHORED

_REFERENCE = re2.compile(r"\$(?:(\$)|\{([\pL\p{Nd}_]+)\}|([\pL\p{Nd}_]+))")
_GROUP_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
_ALTERNATIVES = re.compile(r"(?:[\w./:;|-]|\([\w./:;|-]*\))*", re.ASCII)
# RE2 knows \C (any one byte); Go does not.
_SINGLE_BYTE_ESCAPE = re.compile(r"(?<!\\)(?:\\\\)*\\C")


class Regex:
    """A compiled pattern. Raises ValueError if Go would refuse it."""

    def __init__(self, pattern: str, *, anchored: bool = False) -> None:
        """With `anchored`, match as Prometheus does: the whole text, and `.` takes newlines."""
        self.pattern, self._is_anchored = pattern, anchored
        if _SINGLE_BYTE_ESCAPE.search(pattern):
            raise ValueError(f"invalid regex {pattern!r}: invalid escape sequence: \\C")
        source = f"^(?s:{pattern})$" if anchored else pattern
        try:
            # Matching bytes takes half the time of matching text.
            self._compiled = re2.compile(source.encode(), _OPTIONS)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace").replace(source, pattern)
            raise ValueError(f"invalid regex {pattern!r}: {cause}") from None
        if self._compiled.groups > MAX_GROUPS:
            raise ValueError(f"invalid regex: over the limit of {MAX_GROUPS} capturing groups")
        # Call the C++ method directly: the public `search` costs five times as much.
        self._match: Callable[..., list[tuple[int, int]]] = self._compiled._regexp.Match

    def __repr__(self) -> str:
        return f"Regex({self.pattern!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Regex) and self._compiled.pattern == other._compiled.pattern

    def __hash__(self) -> int:
        return hash(self._compiled.pattern)

    def matches(self, text: str) -> bool:
        return self._spans(text.encode())[0][0] >= 0

    def match_each(self, texts: Iterable[str]) -> list[bool]:
        """A faster `matches`, for many texts of which few match."""
        low, high = self._bounds
        return [low <= text.encode() <= high and self.matches(text) for text in texts]

    @functools.cached_property
    def _bounds(self) -> tuple[bytes, bytes]:
        """Every text that matches sorts between these."""
        # Only for plain alternatives: RE2's range is wrong for such a pattern as `a\b.*`.
        if self._is_anchored and _ALTERNATIVES.fullmatch(self.pattern):
            with contextlib.suppress(re2.error):
                low, high = self._compiled.possiblematchrange(_BOUND_LENGTH)
                return low, high
        return b"", b"\xff"  # no UTF-8 has this byte

    def find(self, text: str) -> list[str] | None:
        """The first match, followed by its groups. A group that took no part is empty."""
        source = text.encode()
        spans = self._spans(source)
        return _texts(source, spans) if spans[0][0] >= 0 else None

    def replacement(self, template: str) -> "Replacement":
        """Parse a template that refers to this pattern's groups as `$1`, `${1}` or `${name}`."""
        parts: list[str | int] = []
        position = 0
        for reference in _REFERENCE.finditer(template):
            parts.append(template[position : reference.start()])
            dollar, braced, bare = reference.groups()
            parts.append(dollar or self._group(braced or bare))
            position = reference.end()
        parts.append(template[position:])
        return Replacement([part for part in parts if part != ""])

    def replace_all(self, text: str, template: str) -> str:
        replacement = self.replacement(template)
        source = text.encode()
        pieces: list[str] = []
        copied = position = 0
        while position <= len(source):
            spans = self._spans(source, position)
            start, end = spans[0]
            if start < 0:
                break
            if _is_inside_character(source, start):  # RE2 can match \B mid-character; Go cannot
                position = _next_character(source, start)
                continue
            pieces.append(source[copied:start].decode())
            # An empty match right after another match does not count.
            if end > copied or start == 0:
                pieces.append(replacement.expand(_texts(source, spans)))
            copied = end
            position = max(end, _next_character(source, position))
        pieces.append(source[copied:].decode())
        return "".join(pieces)

    def _spans(self, source: bytes, start: int = 0) -> list[tuple[int, int]]:
        """Those of the first match and of each group, with -1 for what did not match."""
        _take_turns()
        return self._match(_ANYWHERE, source, start, len(source))

    def _group(self, name: str) -> int | str:
        """A group's number, or empty text if there is no such group."""
        if _GROUP_NUMBER.fullmatch(name):
            return int(name) if int(name) <= self._compiled.groups else ""
        number: int | str = self._compiled.groupindex.get(name.encode(), "")
        return number


class RegexSet:
    """Many patterns, which are matched in one pass over the text."""

    def __init__(self, regexes: Sequence[Regex]) -> None:
        self._regexes = regexes
        self._together: re2.Set | None = re2.Set.SearchSet(_OPTIONS)
        for regex in regexes:
            self._together.Add(regex._compiled.pattern)
        try:
            self._together.Compile()
        except re2.error:  # together they are over RE2's limit on memory
            self._together = None

    def matching(self, text: str) -> Sequence[int]:
        """The positions of those that match, in any order."""
        if self._together is None:
            return [n for n, regex in enumerate(self._regexes) if regex.matches(text)]
        _take_turns()
        return self._together.Match(text.encode()) or ()


class Replacement:
    """Literal text and group numbers, in order."""

    def __init__(self, parts: Sequence[str | int]) -> None:
        self.parts = tuple(parts)

    def expand(self, groups: Sequence[str]) -> str:
        text = ""
        for part in self.parts:
            text += part if isinstance(part, str) else groups[part]
        return text


class _Turn(threading.local):
    def __init__(self) -> None:
        # The main thread runs the event loop, which must never sleep.
        self.ends_at = math.inf if threading.current_thread() is threading.main_thread() else 0.0


_turn = _Turn()


def _take_turns() -> None:
    """Keeps a thread that matches in a loop from starving the event loop.

    RE2 lets go of the GIL for each match, too briefly for a waiting thread to take it. But that
    restarts the waiter's timer, so the interpreter never forces a switch.
    """
    if (now := time.monotonic()) > _turn.ends_at:
        _turn.ends_at = now + _TURN_SECONDS
        time.sleep(_PAUSE_SECONDS)


def _texts(source: bytes, spans: list[tuple[int, int]]) -> list[str]:
    return [source[start:end].decode() for start, end in spans]


def _next_character(utf8: bytes, position: int) -> int:
    position += 1
    while _is_inside_character(utf8, position):
        position += 1
    return position


def _is_inside_character(utf8: bytes, position: int) -> bool:
    return position < len(utf8) and utf8[position] & 0xC0 == 0x80
