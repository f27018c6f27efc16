"""Reads YAML into plain data that remembers which line each key came from.

Every scalar but null stays text, and the schema decides what it is. That is how Prometheus
reads YAML: `regex: true` and `version: 1.10` mean what they say.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

MAX_FILE_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 64
MAX_VALUES = 2_000_000  # with aliases expanded

KeyPath = tuple[str | int, ...]

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))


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
    """Everything that is wrong with a configuration."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(problems, key=lambda problem: (problem.file, problem.line or 0))
        super().__init__("\n".join(map(str, self.problems)))


@dataclass
class Document:
    file: str
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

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
    """Like `read`, for content at hand. `file` names it in errors."""
    events = yaml.parse(content, yaml.CSafeLoader)
    try:
        documents = [
            _Builder(Document(file), events).build()
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        message = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            message += f" ({error.context} on line {error.context_mark.line + 1})"
        raise ConfigError([Problem(file, line, (), message)]) from None
    except yaml.reader.ReaderError as error:
        message = f"not valid text: {error.reason} at byte {error.position}"
        raise ConfigError([Problem(file, None, (), message)]) from None
    return [document for document in documents if document.data is not None]


class _Builder:
    """Builds one document from parser events, so that limits apply before memory is spent."""

    def __init__(self, document: Document, events: Iterator[yaml.Event]) -> None:
        self._document = document
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}  # the value, and how many it holds
        self._values = 0

    def build(self) -> Document:
        self._document.data = self._value(next(self._events), ())
        return self._document

    def _value(self, event: yaml.Event, key: KeyPath) -> Any:
        self._document.lines.setdefault(key, _line(event))
        if len(key) > MAX_DEPTH:
            raise self._error(event, key[:3], f"nested deeper than {MAX_DEPTH} levels")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, key, f"*{event.anchor} names no earlier anchor")
            value, size = self._anchors[event.anchor]
            self._count(event, key, size)
            return value

        before = self._values
        self._count(event, key, 1)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*key, i)) for i, item in enumerate(self._children())]
        else:
            value = self._mapping(key)
        if isinstance(event, yaml.NodeEvent) and event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _mapping(self, key: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(
                    event, key, "a key must be text; quote a value that starts with {"
                )
            child = (*key, event.value)
            if event.value in own:
                first = self._document.lines[child]
                raise self._error(event, child, f"already set on line {first}")
            self._document.lines[child] = _line(event)
            value = self._value(next(self._events), child)
            if event.value != "<<":
                own[event.value] = value
                continue
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    raise self._error(event, child, "only a mapping can be merged")
                inherited = parent | inherited
        return inherited | own

    def _children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, event: yaml.Event, key: KeyPath, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise self._error(event, key, f"the document expands to over {MAX_VALUES:,} values")

    def _error(self, event: yaml.Event, key: KeyPath, message: str) -> ConfigError:
        return ConfigError([Problem(self._document.file, _line(event), key, message)])


def _scalar(event: yaml.ScalarEvent) -> str | None:
    if event.style or event.tag == "tag:yaml.org,2002:str":
        return event.value
    return None if event.value in _NULLS else Unquoted(event.value)


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
