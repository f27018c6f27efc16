"""Runs an RE2 pattern that metricsd has compiled, in time linear in the text.

Nova's environment has no RE2. Python's `re` reads some patterns differently, and could backtrack
for ever on a name that a tenant chose. Like the rest of the client, this keeps to Python 3.9.
"""

from __future__ import annotations

import string
from bisect import bisect
from collections.abc import Callable, Iterable
from typing import NamedTuple

ACCEPT = 0
"""The state that stands for a match."""

_WORD = frozenset(string.ascii_letters + string.digits + "_")

ASSERTIONS: dict[str, Callable[[str, str], bool]] = {
    # Each is given the characters on either side, which are empty at the ends of the text.
    "": lambda before, after: True,
    r"\A": lambda before, after: not before,
    r"\z": lambda before, after: not after,
    "^": lambda before, after: before in ("", "\n"),
    "$": lambda before, after: after in ("", "\n"),
    r"\b": lambda before, after: (before in _WORD) != (after in _WORD),
    r"\B": lambda before, after: (before in _WORD) == (after in _WORD),
}


class State(NamedTuple):
    """With `bounds`, it takes one character. Without, it takes none, if its assertion holds."""

    next: tuple[int, ...]
    bounds: tuple[int, ...] = ()
    """Code points, rising. Each pair is a range, which includes the first and not the second."""
    assertion: str = ""


class Automaton(NamedTuple):
    pattern: str
    states: tuple[State, ...]
    start: int

    def matches(self, text: str) -> bool:
        """Whether the whole of the text matches."""
        entered, before = [self.start], ""
        for character in text:
            code = ord(character)
            waiting = (self.states[n] for n in self._reachable(entered, before, character))
            entered = [n for state in waiting if bisect(state.bounds, code) % 2 for n in state.next]
            if not entered:
                return False
            before = character
        return ACCEPT in self._reachable(entered, before, "")

    def _reachable(self, entered: Iterable[int], before: str, after: str) -> set[int]:
        """The states that these lead to without taking a character."""
        found, unvisited = set(), list(entered)
        while unvisited:
            if (number := unvisited.pop()) not in found:
                found.add(number)
                state = self.states[number]
                if not state.bounds and ASSERTIONS[state.assertion](before, after):
                    unvisited += state.next
        return found
