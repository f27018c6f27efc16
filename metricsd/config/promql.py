"""Checks a query's syntax, and reads from it what it selects and what a filter should exclude."""

import json
import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import partial
from typing import Literal, cast

import promql_parser as ast

from metricsd import limits
from steelyard.regex import Regex

_COMPARISONS = frozenset(("==", "!=", ">", "<", ">=", "<="))
_ABSENT = ("absent", "absent_over_time")
_OPERATORS = {
    str(ast.MatchOp.Equal): "=",
    str(ast.MatchOp.NotEqual): "!=",
    str(ast.MatchOp.Re): "=~",
    str(ast.MatchOp.NotRe): "!~",
}
_PLAIN_LABEL = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Comments and strings. The closing quote is optional, or an unclosed string takes quadratic time.
_QUOTED = re.compile(r"""#[^\r\n]*|`[^`]*`?|"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?""")
_OPERATION = re.compile(
    r"[-+*/%^(<>\[]|[=!][=~]|(?<![a-z_])(?:and|or|unless|atan2)\b", re.IGNORECASE
)
_LITERAL = re.compile(
    rf"(?P<regex>[=!]~\s*)?(?P<quoted>{_QUOTED.pattern})|(?P<number>(?<![\w:])[0-9]+(?:_[0-9]+)+)"
)
_TEMPLATE = re.compile(r"\{\{-?\s*\.([\w.]{1,100})[^{}]{0,100}\}\}")
_MATCHERS = re.compile(r"\{[^{}]*\}")
_LONE_EQUALS = re.compile(r"(?<![=!<>])=(?![=~])")


class _Yields(Enum):
    OFFENDERS = auto()  # only the series that meet a condition, as from `x > 5`
    BOOLEANS = auto()
    VALUES = auto()


def check(query: str) -> None:
    """Raises ValueError unless `query` is PromQL."""
    _parse(query)


def template_advice(query: str) -> str | None:
    """If the query holds a template such as {{ .project_id }}, says what to write instead."""
    uncommented = _QUOTED.sub(lambda found: "" if found[0][0] == "#" else found[0], query)
    if not (found := _TEMPLATE.search(uncommented)):
        return None
    return (
        f"{found[0]} is not filled in, because a query runs before any request. Return every "
        f"series, and give the step `match: {{LABEL: {found[1]}}}` in its params; for a size, "
        f"`subtract: {{attribute: {found[1]}}}`"
    )


def default_exclude(query: str) -> Literal["present", "nonzero"]:
    """`present` for a query that selects series by a comparison or `absent`, else `nonzero`."""
    return "present" if _yields(_parse(query)) is _Yields.OFFENDERS else "nonzero"


def has_bool(query: str) -> bool:
    """Whether it holds a comparison such as `x > bool 5`. It may be in any dialect."""
    return re.search(r"[<>=]\s*bool\b", query, re.IGNORECASE) is not None


def selectors(query: str) -> list[str]:
    """The selectors, with their ranges, that should match some series whatever the fleet's state.

    That leaves out those within `absent`, and Prometheus's own series of alerts.
    """
    regexes: list[str] = []
    found = (_spell(node, regexes) for node in _selectors_in(_parse(query, regexes)))
    return list(dict.fromkeys(found))


def _selectors_in(node: object) -> Iterator[ast.VectorSelector | ast.MatrixSelector]:
    match node:
        case (
            ast.VectorSelector(name=name)
            | ast.MatrixSelector(vector_selector=ast.VectorSelector(name=name))
        ) if name not in ("ALERTS", "ALERTS_FOR_STATE"):
            yield node
        case ast.BinaryExpr():
            yield from _selectors_in(node.lhs)
            yield from _selectors_in(node.rhs)
        case ast.ParenExpr() | ast.UnaryExpr() | ast.AggregateExpr() | ast.SubqueryExpr():
            yield from _selectors_in(node.expr)
        case ast.Call() if node.func.name not in _ABSENT:
            for argument in node.args:
                yield from _selectors_in(argument)


def _spell(node: ast.VectorSelector | ast.MatrixSelector, regexes: list[str]) -> str:
    if isinstance(node, ast.MatrixSelector):
        return f"{_spell(node.vector_selector, regexes)}[{ast.display_duration(node.range)}]"
    matchers = []
    for matcher in node.matchers.matchers:
        name, operator, value = matcher.name, _OPERATORS[str(matcher.op)], matcher.value
        if "~" in operator:
            value = regexes[int(value.rstrip("|"))]
        name = name if _PLAIN_LABEL.fullmatch(name) else _quoted(name)
        matchers.append(f"{name}{operator}{_quoted(value)}")
    return (node.name or "") + (f"{{{', '.join(matchers)}}}" if matchers else "")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _parse(query: str, regexes: list[str] | None = None) -> ast.Expr:
    """In the tree, each regex is replaced by its index in `regexes`, which this fills."""
    if len(query) > limits.QUERY_LENGTH:
        raise ValueError(f"longer than the limit of {limits.QUERY_LENGTH:,} characters")
    # The parser is native code, and a deep enough expression overflows its stack.
    if len(_OPERATION.findall(_QUOTED.sub("", query))) > limits.QUERY_OPERATIONS:
        raise ValueError(f"over the limit of {limits.QUERY_OPERATIONS} operators and brackets")
    try:
        return ast.parse(_LITERAL.sub(partial(_respell, [] if regexes is None else regexes), query))
    except BaseException as error:
        # On `x offset 1e30` the parser raises Rust's PanicException, a BaseException that cannot
        # be imported.
        if isinstance(error, ValueError) or type(error).__name__ == "PanicException":
            raise ValueError(f"not valid PromQL: {_explain(query, str(error))}") from None
        raise


def _respell(regexes: list[str], literal: re.Match[str]) -> str:
    """Rewrites what Prometheus accepts and the parser would not."""
    if literal["number"]:
        return literal["number"].replace("_", "")
    quoted = literal["quoted"]
    if quoted[0] == "`" and quoted.count("`") == 2:
        quoted = _quoted(quoted[1:-1])  # the parser unescapes raw strings
    if literal["regex"] and quoted[0] != "#":
        # The parser's regex dialect is Rust's, not Go's. Check the regex here, and give the parser
        # a stand-in: it only needs to know whether the regex matches "".
        regex = Regex(cast("ast.StringLiteral", ast.parse(quoted)).val, anchored=True)
        quoted = f'"{len(regexes)}|"' if regex.matches("") else f'"{len(regexes)}"'
        regexes.append(regex.pattern)
    return (literal["regex"] or "") + quoted


def _explain(query: str, complaint: str) -> str:
    """Improves on the parser's message, which is the same for every syntax error."""
    if advice := template_advice(query):
        return advice
    if complaint != "invalid promql query":
        return complaint
    if _LONE_EQUALS.search(_MATCHERS.sub("", _QUOTED.sub("", query))):
        return "to compare, write == and not ="
    return "a syntax error; Prometheus's query page shows where"


def _yields(node: ast.Expr) -> _Yields:
    match node:
        case ast.BinaryExpr():
            return _binary_yields(node)
        case ast.ParenExpr() | ast.UnaryExpr() | ast.AggregateExpr() | ast.SubqueryExpr():
            return _yields(node.expr)
        case ast.Call() if node.func.name in _ABSENT:
            # So that `up == 0 or absent(up)` still excludes a host whose value is 0.
            return _Yields.OFFENDERS
        case ast.Call():
            kinds = (_yields(argument) for argument in node.args)
            return next((kind for kind in kinds if kind is not _Yields.VALUES), _Yields.VALUES)
    return _Yields.VALUES


def _binary_yields(node: ast.BinaryExpr) -> _Yields:
    operator = str(node.op)
    if operator in _COMPARISONS:
        return (
            _Yields.BOOLEANS if node.modifier and node.modifier.return_bool else _Yields.OFFENDERS
        )
    left, right = _yields(node.lhs), _yields(node.rhs)
    if operator == "or":
        # In `x > 5 or up * 0`, the right side brings the healthy hosts back.
        return left if left is right else _Yields.BOOLEANS
    if operator in ("and", "unless"):
        return right if left is _Yields.VALUES and right is _Yields.OFFENDERS else left
    if _Yields.BOOLEANS in (left, right):
        return _Yields.BOOLEANS
    # In `x / (y > 0)`, the comparison only guards the division.
    return left if operator in ("/", "%") or left is _Yields.OFFENDERS else right
