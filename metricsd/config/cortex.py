"""Reads Cortex's way of writing parameters, and says what to do about the parts that we lack."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

import pydantic
from pydantic.alias_generators import to_camel

from steelyard.daemon import schema
from steelyard.daemon.documents import Document, KeyPath, Problem
from steelyard.daemon.schema import InvalidKey, Name

_SEE = "; see the table of equivalents in docs/guides/metricsd-resources.md#coming-from-cortex"
_ONLY_IN_CORTEX = {
    *(("spec", key) for key in ("createDecisions", "ignorePreselection")),
    *(("spec", key) for key in ("databaseSecretRef", "ssoSecretRef")),
    *(("spec", "prometheus", key) for key in ("secretRef", "timeRange", "resolution")),
}


class Parameter(schema.Model):
    model_config = pydantic.ConfigDict(alias_generator=to_camel)

    key: Name
    """A key of params. A dot leads into a section, as in mapping.label."""
    string_value: str | None = None
    """Text, such as a datasource's name."""
    bool_value: bool | None = None
    """true or false."""
    int_value: int | None = None
    """A whole number."""
    float_value: float | None = None
    """Any number."""
    string_list_value: list[str] | None = None
    """A list, such as the two ends of scale."""
    float_map_value: dict[str, float] | None = None
    """A section whose values are numbers."""


_VALUES = [to_camel(name) for name in Parameter.model_fields if name != "key"]


def or_listed(params: Any) -> pydantic.BeforeValidator:
    """Lets the model `params` be written as a list of Parameters too."""
    listed = Annotated[list[Parameter], pydantic.Field(min_length=1)]
    return pydantic.BeforeValidator(as_mapping, json_schema_input_type=params | listed)


def as_mapping(params: object) -> object:
    """Raises InvalidKey."""
    if not isinstance(params, list):
        return params
    found: dict[str, Any] = {}
    sections: dict[str, dict[str, Any]] = {}
    for index, entry in enumerate(params):
        given = {k: v for k, v in entry.items() if v is not None} if isinstance(entry, dict) else {}
        key = given.pop("key", None)
        if not (isinstance(key, str) and len(given) == 1 and given.keys() <= set(_VALUES)):
            raise InvalidKey((index,), f"expected key, and one of {', '.join(_VALUES)}")
        head, _, rest = key.partition(".")
        section = sections.setdefault(head, {}) if rest else found
        if (rest or head) in section or head in (found if rest else sections):
            raise InvalidKey((index, "key"), f"{key!r} is already set")
        [section[rest or head]] = given.values()
    return found | sections


def hint(document: Document) -> str:
    """For an error about a kind that we lack."""
    return _SEE if str(document.at(("apiVersion",))).startswith("cortex.") else ""


def with_equivalents(document: Document, problems: Sequence[Problem]) -> list[Problem]:
    """One line for each part that only Cortex has, in place of an error for each of its keys."""
    lacking = dict(_lacking(document))
    others = [
        replace(each, message=f"a key of Cortex's{_SEE}") if each.key in _ONLY_IN_CORTEX else each
        for each in problems
        if not any(each.key[:length] in lacking for length in range(len(each.key) + 1))
    ]
    return [*lacking.values(), *others]


def _lacking(document: Document) -> Iterator[tuple[KeyPath, Problem]]:
    """Each section that needs code which is built into Cortex, and one problem for all of it."""
    for section, key, ours, what in _choices(document):
        chosen = document.at((*section, *key))
        if isinstance(chosen, str) and chosen != ours:
            only = f", only {ours!r}" if ours else ""
            message = f"metricsd has no {what} {chosen[:100]!r}{only}{_SEE}"
            yield section, document.problem((*section, *key), message)


def _choices(document: Document) -> Iterator[tuple[KeyPath, KeyPath, str | None, str]]:
    """A section, the key in it that says what it is, our value for that, and a word for it."""
    match document.at(("kind",)):
        case "Datasource":
            yield ("spec",), ("prometheus", "type"), "generic", "type of metric"
            yield ("spec",), ("type",), "prometheus", "type of datasource"
        case "Knowledge":
            yield ("spec",), ("extractor", "name"), None, "extractor"
        case "Pipeline":
            yield ("spec",), ("type",), "filter-weigher", "type of pipeline"
            for group in ("filters", "weighers"):
                steps = document.at(("spec", group))
                for index in range(len(steps) if isinstance(steps, list) else 0):
                    yield ("spec", group, index), ("name",), "generic", "step"
