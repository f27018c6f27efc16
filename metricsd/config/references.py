"""Finds names that refer to no resource.

It reads the raw documents, not the validated models. So a resource that fails validation still has
its references checked, and references to it are not reported as dangling.
"""

from collections.abc import Iterator, Mapping, Sequence

from metricsd.config import cortex
from steelyard.daemon import schema
from steelyard.daemon.documents import Document, KeyPath, Problem

_NAME = ("metadata", "name")
_ALIAS = ("spec", "prometheus", "alias")
_IN_PARAMS = {"Datasource": ("datasource",), "Knowledge": ("mapping", "knowledgeRef")}


def dangling(documents: Sequence[Document]) -> Iterator[Problem]:
    known = {kind: _names(documents, kind) for kind in ("Datasource", "Knowledge")}
    for document in documents:
        yield from missing(document, known)


def missing(document: Document, known: Mapping[str, set[str] | None]) -> Iterator[Problem]:
    """`known` has the names of each kind, or None if they cannot all be told."""
    for kind, key, name in _references(document):
        names = known[kind]
        if name and names is not None and name not in names:
            hint = schema.suggest(name, sorted(names))
            yield document.problem(key, f"no {kind} is named {name!r}{hint}")


def _names(documents: Sequence[Document], kind: str) -> set[str] | None:
    """The names and aliases defined for `kind`. None if a resource's name is missing."""
    other_kinds = {"Datasource", "Knowledge", "Pipeline"} - {kind}
    candidates = [each for each in documents if _text(each, ("kind",)) not in other_kinds]
    names = {_text(each, _NAME) for each in candidates}
    return None if "" in names else names | {_text(each, _ALIAS) for each in candidates}


def _references(document: Document) -> Iterator[tuple[str, KeyPath, str]]:
    """Yields (kind referred to, key path, name) for each key that may hold a reference."""
    if _text(document, ("kind",)) == "Knowledge":
        yield "Datasource", ("spec", "datasource"), _text(document, ("spec", "datasource"))
    for group in ("filters", "weighers"):
        steps = document.at(("spec", group))
        for index in range(len(steps) if isinstance(steps, list) else 0):
            at = ("spec", group, index, "params")
            try:
                params = Document(document.file, cortex.as_mapping(document.at(at)))
            except schema.InvalidKey:  # which validation reports
                continue
            for kind, key in _IN_PARAMS.items():
                yield kind, (*at, *key), _text(params, key)


def _text(document: Document, key: KeyPath) -> str:
    value = document.at(key)
    return value if isinstance(value, str) else ""
