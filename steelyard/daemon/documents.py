"""Reads YAML into plain data that remembers which line each key came from.

Every scalar but null stays text, and the schema decides what it is. That is how Prometheus
reads YAML: `regex: true` and `version: 1.10` mean what they say.
"""

import codecs
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml

MAX_FILE_BYTES = 16 * 1024 * 1024
# These three limits apply to the document with its YAML aliases expanded.
MAX_DEPTH = 64
MAX_VALUES = 2_000_000
MAX_CHARACTERS = 32_000_000
MAX_PROBLEMS = 100  # that are reported

KeyPath = tuple[str | int, ...]

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_PLACED_DEPTH = 12  # line numbers are kept to this depth, which no schema exceeds
# Characters that break YAML, but that neither an editor nor the parser's errors show.
_INVISIBLE = {"\t": "a tab", "\xa0": "a no-break space"}


class Unquoted(str):
    """A scalar written without quotes, which may stand for a number or a boolean."""

    __slots__ = ()


@dataclass(frozen=True)
class Problem:
    file: str
    line: int | None
    key: KeyPath
    message: str

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.key)
        return ": ".join(filter(None, (place, key.removeprefix("."), self.message)))


class ConfigError(Exception):
    """Everything that is wrong with a configuration, up to MAX_PROBLEMS."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        found = list(islice(problems, MAX_PROBLEMS + 1))
        self.problems = sorted(found[:MAX_PROBLEMS], key=lambda each: (each.file, each.line or 0))
        if len(found) > MAX_PROBLEMS:
            message = f"more errors follow these {MAX_PROBLEMS}"
            self.problems.append(Problem(found[-1].file, None, (), message))
        super().__init__("\n".join(map(str, self.problems)))


@dataclass
class Document:
    file: str
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def at(self, key: KeyPath) -> Any:
        """The value at `key`, or None if there is none."""
        value = self.data
        try:
            for part in key:
                value = value[part]
        except (LookupError, TypeError):
            return None
        return value

    def problem(self, key: KeyPath, message: str) -> Problem:
        """A problem at `key`, on its line or else that of its nearest parent."""
        parents = (key[:length] for length in range(len(key), -1, -1))
        line = next((self.lines[parent] for parent in parents if parent in self.lines), None)
        return Problem(self.file, line, key, message)


def read(path: Path) -> list[Document]:
    """The file's documents, without the empty ones. Raises ConfigError."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError([Problem(str(path), None, (), error.strerror or str(error))]) from None
    if len(content) > MAX_FILE_BYTES:
        message = f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB"
        raise ConfigError([Problem(str(path), None, (), message)])
    return parse(content, str(path))


def parse(content: bytes | str, file: str) -> list[Document]:
    """Like `read`, for content in memory. `file` names it in errors."""
    # An environment variable may hold bytes that are not UTF-8.
    source = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    # Concatenated files may each start with a byte order mark. YAML allows that; libyaml does not.
    source = source.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    try:
        return list(_Builder(file, yaml.parse(source, yaml.CSafeLoader)).documents())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        message = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            message += f" ({error.context} on line {error.context_mark.line + 1})"
        raise ConfigError([Problem(file, line, (), message + _hint(source, line or 1))]) from None
    except yaml.reader.ReaderError as error:
        line = source.count(b"\n", 0, error.position) + 1
        message = f"not valid text: {error.reason}; save the file as UTF-8"
        raise ConfigError([Problem(file, line, (), message)]) from None


def from_json(data: Any, name: str) -> Document:
    """Decoded JSON, with its scalars as text, as if it had been read from a file."""

    def convert(value: Any, key: KeyPath) -> Any:
        if len(key) > MAX_DEPTH:
            message = f"nested deeper than {MAX_DEPTH} levels"
            raise ConfigError([Problem(name, None, key[:3], message)])
        if isinstance(value, dict):
            return {part: convert(each, (*key, part)) for part, each in value.items()}
        if isinstance(value, list):
            return [convert(each, (*key, index)) for index, each in enumerate(value)]
        return value if value is None or isinstance(value, str) else Unquoted(json.dumps(value))

    return Document(name, convert(data, ()))


def _hint(source: bytes, line: int) -> str:
    """Names an invisible character on this line or the one before, which may be the cause."""
    lines = source.decode("utf-8-sig", "replace").split("\n", line)
    for number in range(min(line, len(lines)), max(line - 2, 0), -1):
        for character, name in _INVISIBLE.items():
            if character in lines[number - 1]:
                return f"; line {number} holds {name}"
    return ""


class _Anchor(NamedTuple):
    value: Any
    values: int
    characters: int
    levels: int


class _Builder:
    """Builds a file's documents from parser events, so that limits apply before memory is spent."""

    def __init__(self, file: str, events: Iterator[yaml.Event]) -> None:
        self._document = Document(file)
        self._events = events
        self._anchors: dict[str, _Anchor] = {}
        self._values = self._characters = 0
        self._deepest = 0  # since the innermost open anchor began

    def documents(self) -> Iterator[Document]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._document, self._anchors = Document(self._document.file), {}
                self._document.data = self._value(next(self._events), ())
                if self._document.data is not None:
                    yield self._document

    def _value(self, event: yaml.Event, key: KeyPath) -> Any:
        self._place(key, event)
        if isinstance(event, yaml.AliasEvent):
            if (anchor := self._anchors.get(event.anchor or "")) is None:
                # Keep the alias's name out of the error: it may be a password that starts with *.
                raise self._error(event, key, "no such anchor; quote a value that starts with *")
            self._count(event, key, anchor.values, anchor.characters, anchor.levels)
            return anchor.value
        if not (isinstance(event, yaml.NodeEvent) and event.anchor):
            return self._build(event, key)

        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        value = self._build(event, key)
        self._anchors[event.anchor] = _Anchor(
            value, self._values - values, self._characters - characters, self._deepest - len(key)
        )
        self._deepest = max(self._deepest, deepest)
        return value

    def _build(self, event: yaml.Event, key: KeyPath) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            self._count(event, key, characters=len(event.value))
            return _scalar(event)
        self._count(event, key)
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._value(item, (*key, i)) for i, item in enumerate(self._children())]
        return self._mapping(key)

    def _mapping(self, key: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        inherited: dict[str, Any] = {}
        for event in self._children():
            name = self._name(event, key)
            child = (*key, name)
            if name in own:
                raise self._error(event, child, f"already set on line {lines[name]}")
            self._place(child, event)
            value = self._value(next(self._events), child)
            if value is None and ":" in name:  # such as {password:hunter2}
                raise self._error(event, (*key, name.partition(":")[0]), "put a space after ':'")
            if name != "<<":
                own[name], lines[name] = value, _line(event)
                continue
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    raise self._error(event, child, "only a mapping can be merged")
                inherited.update({k: v for k, v in parent.items() if k not in inherited})
        return inherited | own

    def _name(self, event: yaml.Event, key: KeyPath) -> str:
        if not isinstance(event, yaml.ScalarEvent):
            raise self._error(event, key, "a key must be text; quote a value that starts with {")
        # Text pasted from a web page is indented with these, which YAML takes as part of the key.
        if not event.style and event.value[:1] in _INVISIBLE:
            raise self._error(event, key, f"a key begins with {_INVISIBLE[event.value[0]]}")
        self._characters += len(event.value)
        return event.value

    def _children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _place(self, key: KeyPath, event: yaml.Event) -> None:
        if len(key) <= _PLACED_DEPTH:
            self._document.lines.setdefault(key, _line(event))

    def _count(
        self, event: yaml.Event, key: KeyPath, values: int = 1, characters: int = 0, levels: int = 0
    ) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, len(key) + levels)
        if self._deepest > MAX_DEPTH:
            raise self._error(event, key[:3], f"nested deeper than {MAX_DEPTH} levels")
        if self._values > MAX_VALUES:
            raise self._error(event, key, f"the file expands to over {MAX_VALUES:,} values")
        if self._characters > MAX_CHARACTERS:
            raise self._error(event, key, f"the file expands to over {MAX_CHARACTERS:,} characters")

    def _error(self, event: yaml.Event, key: KeyPath, message: str) -> ConfigError:
        return ConfigError([Problem(self._document.file, _line(event), key, message)])


def _scalar(event: yaml.ScalarEvent) -> str | None:
    if event.style or event.tag == "tag:yaml.org,2002:str":
        return event.value
    return None if event.value in _NULLS else Unquoted(event.value)


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
