"""Finds names that refer to no resource.

It reads the raw documents, not the validated models. So a resource that fails validation still has
its references checked, and references to it are not reported as dangling.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from steelyard.daemon import schema
from steelyard.daemon.documents import Document, KeyPath, Problem

_NAME = ("metadata", "name")
_ALIAS = ("spec", "prometheus", "alias")


def dangling(documents: Sequence[Document]) -> Iterator[Problem]:
    known = {kind: _names(documents, kind) for kind in ("Datasource", "Knowledge")}
    for document in documents:
        for kind, key in _references(document):
            name, names = _text(document, key), known[kind]
            if name and names is not None and name not in names:
                hint = schema.suggest(name, sorted(names))
                yield document.problem(key, f"no {kind} is named {name!r}{hint}")


def _names(documents: Sequence[Document], kind: str) -> set[str] | None:
    """The names and aliases defined for `kind`. None if a resource's name is missing."""
    other_kinds = {"Datasource", "Knowledge", "Pipeline"} - {kind}
    candidates = [each for each in documents if _text(each, ("kind",)) not in other_kinds]
    names = {_text(each, _NAME) for each in candidates}
    return None if "" in names else names | {_text(each, _ALIAS) for each in candidates}


def _references(document: Document) -> Iterator[tuple[str, KeyPath]]:
    """Yields (kind referred to, key path) for each key that may hold a reference."""
    if _text(document, ("kind",)) == "Knowledge":
        yield "Datasource", ("spec", "datasource")
    for group in ("filters", "weighers"):
        steps = _at(document.data, ("spec", group))
        for index in range(len(steps) if isinstance(steps, list) else 0):
            yield "Datasource", ("spec", group, index, "params", "datasource")
            yield "Knowledge", ("spec", group, index, "params", "mapping", "knowledgeRef")


def _text(document: Document, key: KeyPath) -> str:
    value = _at(document.data, key)
    return value if isinstance(value, str) else ""


def _at(data: Any, key: KeyPath) -> Any:
    try:
        for part in key:
            data = data[part]
    except (LookupError, TypeError):
        return None
    return data
