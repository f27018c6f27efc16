"""The pieces of a page. Each one is bounded in size, whatever it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar
from urllib.parse import urlencode

from markupsafe import Markup, escape

from steelyard import durations
from steelyard.phrases import TEXT_LENGTH, ago, counted, shortened, some, span
from steelyard.terminal import printable

ROWS = 50
_ADDRESS_LENGTH = 1000

T = TypeVar("T")


@dataclass(frozen=True)
class Problem:
    severity: Literal["error", "warning"]
    title: str
    detail: str = ""
    address: str | None = None
    """A link to the page with the details."""


class Slice(Generic[T]):
    """One page of a list. The query's `parameter` says which, from 1."""

    def __init__(
        self,
        everything: Sequence[T],
        query: Mapping[str, str],
        size: int = ROWS,
        parameter: str = "page",
    ) -> None:
        self.parameter, asked = parameter, query.get(parameter, "")[:9]
        self.total, self.pages = len(everything), max(-(-len(everything) // size), 1)
        self.page = min(max(int(asked), 1), self.pages) if asked.isdecimal() else 1
        self.start = (self.page - 1) * size
        self.rows = everything[self.start : self.start + size]


def address(view: str, /, **query: object) -> str | None:
    """A view's address, from the daemon's root. None if a name is too long to go in a link."""
    encoded = urlencode({key: value for key, value in query.items() if value})
    if len(encoded) > _ADDRESS_LENGTH:
        return None
    return (f"ui/{view}" if view else "") + (f"?{encoded}" if encoded else "")


def shown(value: object) -> object:
    """Jinja's `finalize` hook: escapes and shortens every string that a template prints."""
    return text(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def text(value: str, length: int = TEXT_LENGTH) -> Markup:
    """Escaped, and cut in the middle. Invisible characters are spelt out."""
    return escape(shortened(printable(shortened(value, length)), length))


def lines(value: str, length: int) -> Markup:
    return escape("\n".join(map(printable, shortened(value, length).expandtabs(2).splitlines())))


FILTERS: dict[str, Callable[..., Any]] = {
    "ago": ago,
    "counted": counted,
    "duration": durations.spell,
    "lines": lines,
    "number": "{:,}".format,
    "some": some,
    "span": span,
    "text": text,
}
