"""Checks a document against a pydantic model, and rewrites each error in plain words."""

import difflib
import functools
import re
import typing
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic_core import ErrorDetails

from steelyard import durations
from steelyard.daemon.documents import ConfigError, Document, KeyPath, Problem
from steelyard.regex import Regex


class Model(pydantic.BaseModel):
    """A section of a config file. An unknown key is an error; a null keeps the default.

    The docstring below a field is what editors show for that key: run `make schemas`.
    """

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict) or None not in data.values():
            return data
        known = _fields(cls)
        return {key: value for key, value in data.items() if value is not None or key not in known}


class InvalidKey(ValueError):
    """Raised by a model's validator to report the error at one key below that model."""

    def __init__(self, key: str | KeyPath, message: str) -> None:
        super().__init__(message)
        self.key: KeyPath = (key,) if isinstance(key, str) else key


def text(value: object) -> str:
    """Returns `value` if it is a string, and raises ValueError otherwise."""
    if not isinstance(value, str):
        raise ValueError("expected a string")
    return value


def whole_number(value: object) -> object:
    """Reads `1e+06` as a million. The operator writes any number from there up in that way."""
    if isinstance(value, str) and re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?[eE]\+?[0-9]{1,2}", value):
        number = Decimal(value)
        return int(number) if number == int(number) else value
    return value


def _positive(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("must be longer than 0s")
    return seconds


def duration_schema(term: str, *, largest_bare: int = 0) -> pydantic.WithJsonSchema:
    """A duration's JSON Schema: one or more `term`, or a bare number up to `largest_bare`."""
    bare = "[0-9]+" if largest_bare else "0"
    words = {"type": ["string", "integer"], "pattern": f"^({bare}|({term})+)$"}
    return pydantic.WithJsonSchema(words | {"minimum": 0, "maximum": largest_bare})


def any_case_schema(words: Iterable[str]) -> pydantic.WithJsonSchema:
    """A JSON Schema for `words` in any case: an enum for completion, and a pattern for the rest."""
    offered = list(words)
    spelt = ("".join(f"[{c.lower()}{c.upper()}]" for c in word) for word in offered)
    others = {"type": "string", "pattern": f"^({'|'.join(spelt)})$"}
    return pydantic.WithJsonSchema({"anyOf": [{"enum": offered}, others]})


DURATION_TERM = "[0-9.]+([nuµ\N{GREEK SMALL LETTER MU}m]s|[smhdwy])"
Duration = Annotated[
    float,
    pydantic.BeforeValidator(lambda value: durations.parse(text(value))),
    duration_schema(DURATION_TERM),
]
PositiveDuration = Annotated[Duration, pydantic.AfterValidator(_positive)]
# Generated jobs repeat most of their patterns.
_anchored = functools.lru_cache(maxsize=64)(functools.partial(Regex, anchored=True))
AnchoredRegex = Annotated[
    Regex,
    pydantic.PlainValidator(
        lambda value: _anchored(text("" if value is None else value)),
        json_schema_input_type=str | None,
    ),
    pydantic.PlainSerializer(lambda regex: regex.pattern),
]
MayHaveExponent = pydantic.BeforeValidator(whole_number)  # for an int, after its bounds
Name = Annotated[str, pydantic.StringConstraints(min_length=1)]

# Above this, report only the count. pydantic builds the whole list of errors at once, and a few
# YAML aliases can cause a million.
_MOST_ERRORS = 100_000

ModelT = TypeVar("ModelT", bound=pydantic.BaseModel)


def validate(model: type[ModelT], document: Document) -> ModelT:
    """Raises ConfigError with every problem found."""
    try:
        return model.model_validate(document.data)
    except pydantic.ValidationError as error:
        if error.error_count() > _MOST_ERRORS:
            message = f"{error.error_count():,} errors, which is too many to list"
            raise ConfigError([document.problem((), message)]) from None
        found = error.errors(include_url=False)
        problems = (document.problem(*_reword(model, details)) for details in found)
        raise ConfigError(problems) from None


def unknown_keys(section: pydantic.BaseModel, document: Document, at: KeyPath) -> Iterator[Problem]:
    """A warning for each key that a section with `extra="allow"` does not know."""
    for key in section.model_extra or ():
        hint = suggest(key, _fields(type(section)))
        yield document.problem((*at, key), f"unknown key{hint}")


def suggest(name: str, known: Iterable[str]) -> str:
    """Text such as "; did you mean 'weight'?", or nothing if no name is close."""
    nearest = difflib.get_close_matches(name[:100], list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


_EXPECTED = {
    "model_type": "a mapping of keys to values",
    "dict_type": "a mapping of keys to values",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "a string",
}
# Only these errors quote the value: any other might be about a secret.
_QUOTES_VALUE = ("int_", "float_", "bool_", "greater_", "less_", "literal_", "enum", "finite_")


def _reword(model: type[pydantic.BaseModel], error: ErrorDetails) -> tuple[KeyPath, str]:
    key, kind = error["loc"], error["type"]
    if kind == "extra_forbidden":
        known = _keys_at(model, key[:-1])
        hint = suggest(str(key[-1]), known) or _misplaced(model, key)
        hint = hint or f"; the keys here are {', '.join(known)}"
        return key, f"unknown key{hint if known else ''}"
    if kind == "missing":
        return key, "required, but missing"
    if kind == "value_error":
        cause = error["ctx"]["error"]
        return (*key, *(cause.key if isinstance(cause, InvalidKey) else ())), str(cause)
    if kind in _EXPECTED:
        return key, f"expected {_EXPECTED[kind]}"
    if kind == "string_too_short":
        return key, "must not be empty"
    message = error["msg"].replace("Input should", "should").partition(", unable to")[0]
    if kind.startswith(_QUOTES_VALUE) and isinstance(error["input"], str):
        message += f", not {error['input']!r}"
    return key, message


def _misplaced(model: type[pydantic.BaseModel], key: KeyPath) -> str:
    """Says so if the key is one of the section above, or of a section below."""
    *at, name = key
    if at and isinstance(at[-1], str) and name in _keys_at(model, tuple(at[:-1])):
        return f"; it belongs one level up, beside {at[-1]!r}"
    here = _keys_at(model, tuple(at))
    below = [each for each in here if name in _keys_at(model, (*at, each))]
    return f"; it belongs under {below[0]!r}" if len(below) == 1 else ""


def _fields(model: type[pydantic.BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _keys_at(model: type[pydantic.BaseModel], key: KeyPath) -> list[str]:
    """The keys of the section at `key`. List indexes and users' own keys are passed over."""
    for part in ("root", *key):  # "root" is pydantic's name for a document that is a list
        model = next(_models_in(_fields(model).get(str(part))), model)
    return list(_fields(model))


def _models_in(annotation: Any) -> Iterator[type[pydantic.BaseModel]]:
    if typing.get_origin(annotation) is not None:
        for argument in typing.get_args(annotation):
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        yield annotation
