"""Checks a query's syntax, and infers from it which values a filter should exclude."""

import json
import re
from enum import Enum, auto
from typing import Literal, cast

import promql_parser as ast

from metricsd import limits
from steelyard.regex import Regex

_COMPARISONS = frozenset(("==", "!=", ">", "<", ">=", "<="))
# Comments and strings. The closing quote is optional, or an unclosed string takes quadratic time.
_QUOTED = re.compile(r"""#[^\r\n]*|`[^`]*`?|"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?""")
_OPERATION = re.compile(
    r"[-+*/%^(<>\[]|[=!][=~]|(?<![a-z_])(?:and|or|unless|atan2)\b", re.IGNORECASE
)
_LITERAL = re.compile(
    rf"(?P<regex>[=!]~\s*)?(?P<quoted>{_QUOTED.pattern})|(?P<number>(?<![\w:])[0-9]+(?:_[0-9]+)+)"
)
_MATCHERS = re.compile(r"\{[^{}]*\}")
_LONE_EQUALS = re.compile(r"(?<![=!<>])=(?![=~])")


class _Yields(Enum):
    OFFENDERS = auto()  # only the series that meet a condition, as from `x > 5`
    BOOLEANS = auto()
    VALUES = auto()


def check(query: str) -> None:
    """Raises ValueError unless `query` is PromQL."""
    _parse(query)


def default_exclude(query: str) -> Literal["present", "nonzero"]:
    """`present` for a query that selects series by a comparison or `absent`, else `nonzero`."""
    return "present" if _yields(_parse(query)) is _Yields.OFFENDERS else "nonzero"


def _parse(query: str) -> ast.Expr:
    if len(query) > limits.QUERY_LENGTH:
        raise ValueError(f"longer than the limit of {limits.QUERY_LENGTH:,} characters")
    # The parser is native code, and a deep enough expression overflows its stack.
    if len(_OPERATION.findall(_QUOTED.sub("", query))) > limits.QUERY_OPERATIONS:
        raise ValueError(f"over the limit of {limits.QUERY_OPERATIONS} operators and brackets")
    try:
        return ast.parse(_LITERAL.sub(_respell, query))
    except BaseException as error:
        # On `x offset 1e30` the parser raises Rust's PanicException, a BaseException that cannot
        # be imported.
        if isinstance(error, ValueError) or type(error).__name__ == "PanicException":
            raise ValueError(f"not valid PromQL: {_explain(query, str(error))}") from None
        raise


def _respell(literal: re.Match[str]) -> str:
    """Rewrites what Prometheus accepts and the parser would not."""
    if literal["number"]:
        return literal["number"].replace("_", "")
    quoted = literal["quoted"]
    if quoted[0] == "`" and quoted.count("`") == 2:
        quoted = json.dumps(quoted[1:-1], ensure_ascii=False)  # the parser unescapes raw strings
    if literal["regex"] and quoted[0] != "#":
        # The parser's regex dialect is Rust's, not Go's. Check the regex here, and give the parser
        # a stand-in: it only needs to know whether the regex matches "".
        regex = Regex(cast("ast.StringLiteral", ast.parse(quoted)).val, anchored=True)
        quoted = '""' if regex.matches("") else '"a"'
    return (literal["regex"] or "") + quoted


def _explain(query: str, complaint: str) -> str:
    """Improves on the parser's message, which is the same for every syntax error."""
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
        case ast.Call() if node.func.name in ("absent", "absent_over_time"):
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
