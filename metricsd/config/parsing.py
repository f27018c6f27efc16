"""Turns one document into one resource, wherever it came from."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from pydantic import BaseModel

from metricsd.config import cortex, resources
from steelyard.daemon import schema
from steelyard.daemon.documents import ConfigError, Document, KeyPath

T = TypeVar("T")
Resource = resources.Datasource | resources.Knowledge | resources.Pipeline

KINDS: dict[str, type[Resource]] = {
    "Datasource": resources.Datasource,
    "Knowledge": resources.Knowledge,
    "Pipeline": resources.Pipeline,
}
"""Each may refer only to those before it."""
LISTS = ("List", *(f"{kind}List" for kind in KINDS))


class Parsed(NamedTuple):
    resource: Resource
    document: Document


def items(document: Document) -> list[Document]:
    """The document, or each item of a list such as `kubectl get -o yaml` prints."""
    if document.at(("kind",)) not in LISTS:
        return [document]
    listed = document.at(("items",))
    if not isinstance(listed, list):
        raise ConfigError([document.problem(("items",), "expected a list")])
    found = [Document(document.file, item) for item in listed]
    for key, line in document.lines.items():
        match key:
            case ("items", int(index), *within):
                found[index].lines[tuple(within)] = line
    return found


def parse(document: Document) -> Parsed:
    """Raises ConfigError."""
    kind = document.at(("kind",))
    if not isinstance(kind, str) or kind not in KINDS:
        hint = schema.suggest(str(kind).capitalize(), KINDS) or cortex.hint(document)
        message = f"should be Datasource, Knowledge or Pipeline{hint}"
        raise ConfigError([document.problem(("kind",), message)])
    try:
        return Parsed(schema.validate(KINDS[kind], document), document)
    except ConfigError as error:
        raise ConfigError(cortex.with_equivalents(document, error.problems)) from None


def values_of(section: object, kind: type[T], at: KeyPath = ()) -> Iterator[tuple[KeyPath, T]]:
    """Each value of this type in a resource, with its key."""
    if isinstance(section, kind):
        yield at, section
    elif isinstance(section, BaseModel):
        for name, field in type(section).model_fields.items():
            yield from values_of(getattr(section, name), kind, (*at, field.alias or name))
    elif isinstance(section, dict):
        for name, value in section.items():
            yield from values_of(value, kind, (*at, name))
