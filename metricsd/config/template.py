"""The part of Go's text/template that rewrites a series' labels into a name.

    template = { text | "{{" pipeline "}}" }
    pipeline = command { "|" call }              a pipe supplies the call's last argument
    command  = operand | call
    call     = function { operand } | "index" "." string
    operand  = field | string | "(" pipeline ")"

Every value is a string, and a label that a series lacks is empty. Arities, regular expressions and
formats are all checked by `parse`, so rendering cannot fail.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from metricsd import limits
from metricsd.config import template_functions


class TemplateError(ValueError):
    def __init__(self, message: str, offset: int) -> None:
        super().__init__(f"{message} (at character {offset + 1} of the template)")


class _TooLongError(Exception):
    pass


@dataclass(frozen=True)
class _Text:
    text: str

    def render(self, labels: Mapping[str, str]) -> str:
        return self.text


@dataclass(frozen=True)
class _Label:
    name: str

    def render(self, labels: Mapping[str, str]) -> str:
        return labels.get(self.name, "")


@dataclass(frozen=True)
class _Call:
    function: Callable[..., str]
    arguments: tuple["_Node", ...]

    def render(self, labels: Mapping[str, str]) -> str:
        # Checked at each call, because a chain of replacements grows exponentially.
        return _bounded(self.function(*[_bounded(each.render(labels)) for each in self.arguments]))


def _bounded(text: str) -> str:
    if len(text) > limits.NAME_LENGTH:
        raise _TooLongError
    return text


_Node = _Text | _Label | _Call


@dataclass(frozen=True)
class Template:
    source: str
    labels: tuple[str, ...]
    """The labels that it reads. Nothing else affects the result."""
    _nodes: tuple[_Node, ...] = field(compare=False)

    def render(self, labels: Mapping[str, str]) -> str:
        """The rewritten name. Empty if any function's argument or result is over the limit."""
        try:
            return "".join([node.render(labels) for node in self._nodes])
        except _TooLongError:
            return ""


def parse(source: str) -> Template:
    """Raises TemplateError for anything outside the grammar above."""
    if len(source) > limits.TEMPLATE_LENGTH:
        raise TemplateError(
            f"the limit is {limits.TEMPLATE_LENGTH} characters", limits.TEMPLATE_LENGTH
        )
    return _Parser(source).template()


class _Token(NamedTuple):
    kind: str
    text: str
    offset: int


_SPACE = " \t\r\n"
_OPEN = re.compile(r"\{\{(?P<trim>-[ \t\r\n])?")
_TOKEN = re.compile(
    r"""
      (?P<close>    [ \t\r\n]+ -\}\} [ \t\r\n]* | \}\} )
    | (?P<space>    [ \t\r\n]+ )
    | (?P<symbol>   [|()] )
    | (?:
          (?P<field>    \. [^\W\d]\w* )
        | (?P<dot>      \. )
        | (?P<function> [^\W\d]\w* )
        | (?P<string>   " (?: [^"\\\n] | \\. )* " | `[^`]*` )
      ) (?= [ \t\r\n|)] | \}\} | \Z )
    """,
    re.VERBOSE,
)
_ESCAPE = re.compile(
    r'\\(?:[abfnrtv\\"]|x[0-7][0-9a-fA-F]|[01][0-7]{2}|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|(?P<bad>.))'
)


def _tokens(source: str) -> Iterator[_Token]:
    offset = 0
    while opening := _OPEN.search(source, offset):
        text = source[offset : opening.start()]
        yield _Token("text", text.rstrip(_SPACE) if opening["trim"] else text, offset)
        offset, kind = opening.end(), ""
        while kind != "close":
            match = _TOKEN.match(source, offset)
            if offset == len(source):
                raise TemplateError("'{{' is never closed", opening.start())
            if match is None:
                raise TemplateError(
                    f'expected a .label, a "string" or a function, but found '
                    f"{source[offset : offset + 20]!r}",
                    offset,
                )
            kind = match.lastgroup or ""
            if kind != "space":
                yield _Token(match[0] if kind == "symbol" else kind, match[0], offset)
            offset = match.end()
    yield _Token("text", source[offset:], offset)


def _unquote(token: _Token) -> str:
    if token.text.startswith("`"):
        return token.text[1:-1].replace("\r", "")

    def unescape(match: re.Match[str]) -> str:
        if match["bad"]:
            raise TemplateError(
                f"unsupported escape {match[0]}; double the backslash or use `backquotes`",
                token.offset + 1 + match.start(),
            )
        return match[0].encode().decode("unicode_escape")

    return _ESCAPE.sub(unescape, token.text[1:-1])


class _Parser:
    def __init__(self, source: str) -> None:
        self._source = source
        self._pending = list(_tokens(source))[::-1]
        self._labels: set[str] = set()
        self._operations = 0

    def template(self) -> Template:
        nodes: list[_Node] = [_Text(self._take("text", "text").text)]
        while self._pending:
            nodes.append(self._pipeline())
            self._take("close", "'}}'")
            nodes.append(_Text(self._take("text", "text").text))
        used = tuple(node for node in nodes if node != _Text(""))
        return Template(self._source, tuple(sorted(self._labels)), used)

    def _pipeline(self) -> _Node:
        node = self._call() if self._next_is("function") else self._operand()
        while self._next_is("|"):
            self._pending.pop()
            node = self._call(node)
        return node

    def _call(self, *piped: _Node) -> _Node:
        name = self._take("function", "a function")
        self._count_operation(name)
        if name.text == "index" and not piped:
            self._take("dot", "'.', as in: index . \"label\"")
            return self._label(_unquote(self._take("string", "a quoted label name")))
        arguments = []
        while not self._next_is("|", ")", "close"):
            arguments.append(self._operand())
        arguments.extend(piped)
        literals = [node.text if isinstance(node, _Text) else None for node in arguments]
        try:
            return _Call(template_functions.bind(name.text, literals), tuple(arguments))
        except ValueError as error:
            raise TemplateError(str(error), name.offset) from None

    def _operand(self) -> _Node:
        if self._next_is("field"):
            return self._label(self._pending.pop().text[1:])
        if self._next_is("string"):
            return _Text(_unquote(self._pending.pop()))
        self._count_operation(self._take("(", "a .label, a \"string\" or '('"))
        node = self._pipeline()
        self._take(")", "')'")
        return node

    def _label(self, name: str) -> _Label:
        self._labels.add(name)
        return _Label(name)

    def _count_operation(self, token: _Token) -> None:
        self._operations += 1
        if self._operations > limits.TEMPLATE_OPERATIONS:
            raise TemplateError(
                f"the limit is {limits.TEMPLATE_OPERATIONS} calls and parentheses", token.offset
            )

    def _next_is(self, *kinds: str) -> bool:
        return self._pending[-1].kind in kinds

    def _take(self, kind: str, wanted: str) -> _Token:
        token = self._pending.pop()
        if token.kind != kind:
            raise TemplateError(
                f"expected {wanted}, but found {token.text.strip()!r}", token.offset
            )
        return token
