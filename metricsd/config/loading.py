"""Loads the resources, and resolves the names by which they refer to each other."""

import ssl
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Generic, TypeVar

from metricsd.config import attribute_names, hashing, promql, references, resources
from steelyard.attributes import Selector, Size
from steelyard.daemon import documents, schema
from steelyard.daemon.documents import ConfigError, Document, KeyPath, Problem
from steelyard.decisions import ExcludeRule

_KINDS: dict[str, type[resources.Resource]] = {
    "Datasource": resources.Datasource,
    "Knowledge": resources.Knowledge,
    "Pipeline": resources.Pipeline,
}


@dataclass(frozen=True)
class Datasource:
    name: str
    url: str
    max_age: float
    folder: Path
    """Relative paths in `spec` start here."""
    spec: resources.PrometheusQuery


@dataclass(frozen=True)
class Knowledge:
    name: str
    datasource: str | None
    spec: resources.KnowledgeSpec


ParamsT = TypeVar("ParamsT", resources.FilterParams, resources.WeigherParams)


@dataclass(frozen=True)
class _Step(Generic[ParamsT]):
    id: str
    datasource: str
    params: ParamsT
    selector: Selector | None
    """Set if the step depends on the request."""
    shadow: bool


@dataclass(frozen=True)
class FilterStep(_Step[resources.FilterParams]):
    exclude: ExcludeRule


@dataclass(frozen=True)
class WeigherStep(_Step[resources.WeigherParams]):
    weight: float


@dataclass(frozen=True)
class Pipeline:
    name: str
    key_labels: tuple[str, ...]
    filters: tuple[FilterStep, ...]
    weighers: tuple[WeigherStep, ...]
    datasources: frozenset[str]
    """The names of all datasources that it depends on, directly or through a Knowledge."""
    spec: resources.PipelineSpec


@dataclass(frozen=True, eq=False)
class Config:
    """A validated configuration. It is immutable, so any thread may read it.

    Every reference in it resolves, and aliases have been replaced by datasource names.
    """

    datasources: Mapping[str, Datasource]
    knowledges: Mapping[str, Knowledge]
    pipelines: Mapping[str, Pipeline]
    warnings: Sequence[Problem] = ()
    """What loads, but is probably a mistake."""
    hash: str = ""
    """The same wherever the same resources are in force."""
    refused: Sequence[Problem] = ()
    """What is wrong with the cluster's resources that are left out, or kept in an older form."""


def files(path: Path) -> list[Path]:
    """The file itself, or a folder's YAML files. Skips hidden ones, such as editors' backups."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.glob("[!.]*") if file.suffix in (".yaml", ".yml"))


def load(path: Path, default_url: str) -> Config:
    """Raises ConfigError."""
    linker = _Linker(default_url)
    found: list[Document] = []
    for file in files(path):
        try:
            found += documents.read(file)
        except ConfigError as error:
            linker.problems += error.problems
    # Skip the check of references if a file is unreadable: it may define the missing names.
    dangling = () if linker.problems else references.dangling(found)
    for document in found:
        if len(linker.problems) <= documents.MAX_PROBLEMS:
            linker.add(document)
    config = linker.link()
    linker.problems += islice(dangling, documents.MAX_PROBLEMS + 1)
    if linker.problems:
        raise ConfigError(linker.problems)
    if not (config.datasources or config.knowledges or config.pipelines):
        raise ConfigError([Problem(str(path), None, (), "holds no resources")])
    return config


def size_of(size: resources.RequestSize | None) -> Size | None:
    return Size(size.attribute, size.factor) if size else None


def _selector(step: resources.FilterStep | resources.WeigherStep) -> Selector | None:
    params = step.params
    selector = Selector(
        tuple(step.when.items()), tuple(params.match.values()), size_of(params.subtract)
    )
    return selector if any(selector) else None


ResourceT = TypeVar("ResourceT", bound=resources.Resource)


class _Linker:
    """Builds a Config from documents. The result of `link` is valid only if `problems` is empty."""

    def __init__(self, default_url: str) -> None:
        self.problems: list[Problem] = []
        self._default_url = default_url
        self._resources: list[tuple[resources.Resource, Document]] = []
        self._datasources: dict[str, Datasource] = {}  # by name and by alias
        self._knowledges: dict[str, Knowledge] = {}

    def add(self, document: Document) -> None:
        kind = document.data.get("kind") if isinstance(document.data, dict) else None
        if not isinstance(kind, str) or kind not in _KINDS:
            hint = schema.suggest(str(kind).capitalize(), _KINDS)
            self._report(document, ("kind",), f"should be Datasource, Knowledge or Pipeline{hint}")
            return
        try:
            self._resources.append((schema.validate(_KINDS[kind], document), document))
        except ConfigError as error:
            self.problems += error.problems

    def link(self) -> Config:
        sources = list(self._each(resources.Datasource))
        datasources = {r.metadata.name: self._datasource(r, document) for r, document in sources}
        self._datasources = dict(datasources)
        for resource, document in sources:
            self._add_alias(datasources[resource.metadata.name], document)
        self._knowledges = {
            resource.metadata.name: self._knowledge(resource)
            for resource, _ in self._each(resources.Knowledge)
        }
        written = list(self._each(resources.Pipeline))
        pipelines = {r.metadata.name: self._pipeline(r, document) for r, document in written}
        warnings = [
            document.problem(("spec", "prometheus", "query"), advice)
            for resource, document in sources
            if (advice := promql.template_advice(resource.spec.prometheus.query))
        ]
        warnings += [
            document.problem(key, message)
            for resource, document in written
            for key, message in attribute_names.advice(resource.spec)
        ]
        digest = hashing.digest(
            {
                f"Datasource {name}": each.spec.model_copy(
                    update={"url": each.url, "max_age": each.max_age}
                )
                for name, each in datasources.items()
            }
            | {f"Knowledge {name}": each.spec for name, each in self._knowledges.items()}
            | {f"Pipeline {name}": each.spec for name, each in pipelines.items()}
        )
        return Config(datasources, self._knowledges, pipelines, warnings, digest)

    def _each(self, kind: type[ResourceT]) -> Iterator[tuple[ResourceT, Document]]:
        seen: dict[str, Document] = {}
        key = ("metadata", "name")
        for resource, document in self._resources:
            if not isinstance(resource, kind):
                continue
            first = seen.setdefault(resource.metadata.name, document)
            if first is document:
                yield resource, document
            else:
                place = f"{first.file}:{first.problem(key, '').line}"
                self._report(document, key, f"the {resource.kind} at {place} has this name too")

    def _datasource(self, resource: resources.Datasource, document: Document) -> Datasource:
        spec, folder = resource.spec.prometheus, Path(document.file).parent
        paths: dict[KeyPath, Path | None] = {
            ("basicAuth", "passwordFile"): spec.basic_auth.password_file
            if spec.basic_auth
            else None,
            ("bearerTokenFile",): spec.bearer_token_file,
            ("caFile",): spec.ca_file,
            ("certFile",): spec.cert_file,
            ("keyFile",): spec.key_file,
        }
        if spec.oauth2:
            paths["oauth2", "clientSecretFile"] = spec.oauth2.client_secret_file
            paths["oauth2", "caFile"] = spec.oauth2.ca_file
        for key, path in paths.items():
            try:
                if path:
                    (folder / path).open("rb").close()
                    if key[-1] == "caFile":
                        ssl.create_default_context(cafile=folder / path)
            except ssl.SSLError:
                self._report(document, ("spec", "prometheus", *key), "holds no PEM certificate")
            except (OSError, ValueError) as error:
                self._report(document, ("spec", "prometheus", *key), f"cannot be read: {error}")
        return Datasource(
            name=resource.metadata.name,
            url=spec.url or self._default_url,
            max_age=spec.max_age or 3 * spec.interval,
            folder=folder,
            spec=spec,
        )

    def _add_alias(self, datasource: Datasource, document: Document) -> None:
        alias = datasource.spec.alias
        if alias and (owner := self._datasources.setdefault(alias, datasource)) is not datasource:
            key = ("spec", "prometheus", "alias")
            self._report(document, key, f"{alias!r} already names the Datasource {owner.name!r}")

    def _knowledge(self, resource: resources.Knowledge) -> Knowledge:
        spec = resource.spec
        return Knowledge(
            resource.metadata.name, spec.datasource and self._resolve(spec.datasource), spec
        )

    def _pipeline(self, resource: resources.Pipeline, document: Document) -> Pipeline:
        spec = resource.spec
        filters = tuple(
            self._filter(step, document, ("spec", "filters", index))
            for index, step in enumerate(spec.filters)
        )
        weighers = tuple(map(self._weigher, spec.weighers))
        steps: list[FilterStep | WeigherStep] = [*weighers, *filters]
        key_labels = steps[0].params.mapping.key_labels if steps else ("instance",)
        self._check_steps(filters, key_labels, document, ("spec", "filters"))
        self._check_steps(weighers, key_labels, document, ("spec", "weighers"))
        tables = [self._knowledges.get(step.params.mapping.knowledge_ref or "") for step in steps]
        datasources = frozenset(
            [step.datasource for step in steps]
            + [table.datasource for table in tables if table and table.datasource]
        )
        return Pipeline(resource.metadata.name, key_labels, filters, weighers, datasources, spec)

    def _filter(self, step: resources.FilterStep, document: Document, at: KeyPath) -> FilterStep:
        params, at = step.params, (*at, "params")
        name = self._resolve(params.datasource)
        exclude = "negative" if params.subtract else params.exclude
        if exclude is None and (source := self._datasources.get(name)):
            if source.spec.check_query:
                exclude = promql.default_exclude(source.spec.query)
            else:
                self._report(document, (*at, "exclude"), "required when checkQuery is false")
        if exclude == "present" and params.on_missing == "exclude":
            message = (
                "would exclude every host, because this filter also excludes each one that its "
                "query returns; compare with `bool`, or set exclude"
            )
            self._report(document, (*at, "onMissing"), message)
        rule = exclude or "nonzero"
        return FilterStep(step.id or name, name, params, _selector(step), step.shadow, rule)

    def _weigher(self, step: resources.WeigherStep) -> WeigherStep:
        name = self._resolve(step.params.datasource)
        selector = _selector(step)
        return WeigherStep(step.id or name, name, step.params, selector, step.shadow, step.weight)

    def _check_steps(
        self,
        steps: tuple[FilterStep | WeigherStep, ...],
        key_labels: tuple[str, ...],
        document: Document,
        at: KeyPath,
    ) -> None:
        ids = set()
        for index, step in enumerate(steps):
            if step.id in ids:
                message = f"an earlier step is known as {step.id!r} too; give each its own id"
                self._report(document, (*at, index, "id"), message)
            ids.add(step.id)
            if step.selector and len(key_labels) > 1:
                message = "a pipeline with compound keys cannot rank, so it sees no request"
                self._report(document, (*at, index), message)
            mapping, key = step.params.mapping, (*at, index, "params", "mapping")
            if len(mapping.key_labels) != len(key_labels):
                message = (
                    f"the key ({', '.join(mapping.key_labels)}) does not have as many labels as "
                    f"the pipeline's ({', '.join(key_labels)})"
                )
                self._report(document, key, message)

    def _resolve(self, reference: str) -> str:
        """The name of the datasource that has this name or alias."""
        return self._datasources[reference].name if reference in self._datasources else reference

    def _report(self, document: Document, key: KeyPath, message: str) -> None:
        self.problems.append(document.problem(key, message))
