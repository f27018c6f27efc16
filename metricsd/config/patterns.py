"""Compiles the patterns of a step's `when` into automata, which clients can run without RE2.

Only the structure is read here. RE2 itself checks the syntax, and says which characters each class,
escape or case-folded letter stands for.
"""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial

import re2

from metricsd import limits
from steelyard.automaton import ACCEPT, ASSERTIONS, Automaton, State
from steelyard.regex import Regex

_TOKEN = re.compile(
    r"""
      \\Q (?P<quoted>.*?) (?:\\E|\Z)
    | \(\? (?P<on>[imsU]*) -? (?P<off>[imsU]*) [:)]
    | \( (?:\?P?<[^>]*>)?
    | (?P<repeat> [*+?] | \{ (?:0|[1-9][0-9]{0,8}) (?:,(?:0|[1-9][0-9]{0,8})?)? \} ) \??
    | \[ \^?+ \]?+ (?: \[:\^?[a-z]+:\] | \\. | [^\]] )* \]
    | \\ (?: [pPx]\{[^}]*\} | [pP]. | x.. | [0-7]{1,3} | . )
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_REPEATS = {"*": "0,", "+": "1,", "?": "0,1"}
_SURROGATES = range(0xD800, 0xE000)

_Part = Callable[[int], int]
"""Adds the states of a part of the pattern, given the state that follows it. Returns its first."""


def compile_anchored(pattern: str) -> Automaton:
    """Matches as Prometheus does: the whole text, and `.` takes newlines. Raises ValueError."""
    if len(pattern) > limits.PATTERN_LENGTH:
        raise ValueError(f"longer than the limit of {limits.PATTERN_LENGTH:,} characters")
    Regex(pattern)
    builder = _Builder()
    start = builder.group(_TOKEN.finditer(pattern), flags={"s"}, depth=0)(ACCEPT)
    return Automaton(pattern, tuple(builder.states), start)


class _Builder:
    def __init__(self) -> None:
        self.states = [State(next=())]
        self._bounds = 0

    def group(self, tokens: Iterator[re.Match[str]], flags: set[str], depth: int) -> _Part:
        """Reads up to the closing parenthesis, or the end."""
        if depth > limits.PATTERN_DEPTH:
            raise ValueError(f"over the limit of {limits.PATTERN_DEPTH} nested groups")
        branches: list[list[_Part]] = [[]]
        for token in tokens:
            text, parts = token[0], branches[-1]
            if text == ")":
                break
            if text == "|":
                branches.append([])
            elif text[0] == "(":
                changed = (flags | set(token["on"] or "")) - set(token["off"] or "")
                if text[-1] == ")":
                    flags = changed
                else:
                    parts.append(self.group(tokens, changed, depth + 1))
            elif repeat := token["repeat"]:
                parts[-1] = partial(self._repeat, parts[-1], _REPEATS.get(repeat, repeat[1:-1]))
            elif token["quoted"] is not None:
                parts += [self._atom(rf"\x{{{ord(each):x}}}", flags) for each in token["quoted"]]
            else:
                parts.append(self._atom(text, flags))
        return partial(self._either, branches)

    def _atom(self, text: str, flags: set[str]) -> _Part:
        if "m" not in flags:
            text = {"^": r"\A", "$": r"\z"}.get(text, text)
        if text in ASSERTIONS:
            return lambda after: self._add(State((after,), assertion=text))
        bounds = _bounds(text, "".join(sorted(flags)))
        return lambda after: self._add(State((after,) if bounds else (), bounds))

    def _either(self, branches: list[list[_Part]], after: int) -> int:
        starts = [
            functools.reduce(lambda state, part: part(state), reversed(parts), after)
            for parts in branches
        ]
        return self._add(State(tuple(starts)))

    def _repeat(self, part: _Part, counts: str, after: int) -> int:
        least, comma, most = counts.partition(",")
        if comma and not most:
            first = self._add(State(next=()))
            self.states[first] = State((part(first), after))
        else:
            first = after
            for _ in range(int(most or least) - int(least)):
                first = self._add(State((part(first), after)))
        for _ in range(int(least)):
            first = part(first)
        return first

    def _add(self, state: State) -> int:
        self.states.append(state)
        self._bounds += len(state.bounds)
        if len(self.states) > limits.PATTERN_STATES or self._bounds > 2 * limits.PATTERN_RANGES:
            raise ValueError(
                f"with its repeats written out, it is over the limit of {limits.PATTERN_STATES:,} "
                f"steps or {limits.PATTERN_RANGES:,} ranges of characters"
            )
        return len(self.states) - 1


@functools.lru_cache(maxsize=1024)
def _bounds(atom: str, flags: str) -> tuple[int, ...]:
    """The ranges of the characters that `atom` matches."""
    if len(atom) == 1 and atom != "." and "i" not in flags:
        return ord(atom), ord(atom) + 1
    runs = re2.compile(f"(?{flags}:{atom})+".encode()).finditer(_every_character())
    texts = (run.group().decode() for run in runs)
    return tuple(bound for text in texts for bound in (ord(text[0]), ord(text[-1]) + 1))


@functools.cache
def _every_character() -> bytes:
    codes = (code for code in range(sys.maxunicode + 1) if code not in _SURROGATES)
    return "".join(map(chr, codes)).encode()
