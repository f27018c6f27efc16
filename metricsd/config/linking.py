"""Resolves the names by which resources refer to each other. It reads no file and no cluster."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from metricsd.config import attribute_names, hashing, promql, resources
from metricsd.config.linked import (
    Config,
    Datasource,
    FilterStep,
    Knowledge,
    Pipeline,
    WeigherStep,
    size_of,
)
from metricsd.config.parsing import Parsed
from metricsd.config.secrets import Secrets
from steelyard.attributes import Selector
from steelyard.daemon.documents import KeyPath, Problem

EMPTY = Config({}, {}, {}, hash=hashing.digest({}))

_Fault = tuple[KeyPath, str]


class Linker:
    """Builds a Config on top of `base`. Add Datasources, then Knowledges, then Pipelines.

    A name that refers to nothing is left as it is: `references` finds those.
    """

    def __init__(
        self, default_url: str, base: Config = EMPTY, secrets: Secrets | None = None
    ) -> None:
        self._default_url, self._secrets = default_url, secrets
        self._datasources = dict(base.datasources)
        self._knowledges = dict(base.knowledges)
        self._pipelines = dict(base.pipelines)
        self._warnings = list(base.warnings)
        self._named = {  # by name and by alias
            name: each
            for each in base.datasources.values()
            for name in (each.name, each.spec.alias)
            if name
        }

    @property
    def names(self) -> dict[str, set[str]]:
        """By kind, what a resource that is added now may refer to."""
        return {"Datasource": set(self._named), "Knowledge": set(self._knowledges)}

    def add(self, parsed: Parsed) -> list[Problem]:
        """Returns what is wrong with the resource. It is added only if that is nothing."""
        resource, document = parsed
        name, faults, advice = resource.metadata.name, list[_Fault](), list[_Fault]()
        match resource.spec:
            case resources.DatasourceSpec(prometheus=spec):
                if not (faults := list(self._taken_names(name, spec.alias))):
                    self._add_datasource(name, spec, Path(document.file).parent)
                if hint := promql.template_advice(spec.query):
                    advice = [(("spec", "prometheus", "query"), hint)]
            case resources.KnowledgeSpec() as spec:
                source = spec.datasource and self._resolve(spec.datasource)
                self._knowledges[name] = Knowledge(name, source, spec)
            case resources.PipelineSpec() as spec:
                pipeline = self._pipeline(name, spec)
                if not (faults := list(self._pipeline_faults(pipeline))):
                    self._pipelines[name] = pipeline
                advice = list(attribute_names.advice(spec))
        if not faults:
            self._warnings += [document.problem(*each) for each in advice]
        return [document.problem(*each) for each in faults]

    def keep_knowledge(self, name: str, old: Config) -> None:
        """Adds a Knowledge of `old`, with the Datasource that it had there."""
        knowledge = old.knowledges[name]
        source = knowledge.datasource and self._keep(old.datasources[knowledge.datasource])
        self._knowledges[name] = replace(knowledge, datasource=source)

    def keep_pipeline(self, name: str, old: Config) -> None:
        """Adds a Pipeline of `old`, with the Datasources that it had there. Call it last."""
        pipeline = old.pipelines[name]
        for step in pipeline.steps:
            if (table := step.params.mapping.knowledge_ref) and table not in self._knowledges:
                self.keep_knowledge(table, old)
        kept = {
            source: self._keep(old.datasources[source])
            for source in sorted({step.datasource for step in pipeline.steps})
        }
        self._pipelines[name] = self._with_datasources(
            replace(
                pipeline,
                filters=tuple(replace(s, datasource=kept[s.datasource]) for s in pipeline.filters),
                weighers=tuple(
                    replace(s, datasource=kept[s.datasource]) for s in pipeline.weighers
                ),
            )
        )

    def config(self) -> Config:
        queries = {
            name: each.spec.model_copy(update={"url": each.url, "max_age": each.max_age})
            for name, each in self._datasources.items()
        }
        digest = hashing.digest(
            {f"Datasource {name}": spec for name, spec in queries.items()}
            | {f"Knowledge {name}": each.spec for name, each in self._knowledges.items()}
            | {f"Pipeline {name}": each.spec for name, each in self._pipelines.items()}
        )
        return Config(self._datasources, self._knowledges, self._pipelines, self._warnings, digest)

    def _keep(self, datasource: Datasource) -> str:
        """Runs an old Datasource, beside any newer one of its name. Nothing can refer to it."""
        while self._datasources.setdefault(datasource.name, datasource) != datasource:
            datasource = replace(datasource, name=f"{datasource.name}@old")
        return datasource.name

    def _taken_names(self, name: str, alias: str | None) -> Iterator[_Fault]:
        claims = {("metadata", "name"): name, ("spec", "prometheus", "alias"): alias or ""}
        for key, claimed in claims.items():
            if owner := self._named.get(claimed):
                yield key, f"{claimed!r} already names the Datasource {owner.name!r}"

    def _add_datasource(self, name: str, spec: resources.PrometheusQuery, folder: Path) -> None:
        url, max_age = spec.url or self._default_url, spec.max_age or 3 * spec.interval
        datasource = Datasource(name, url, max_age, folder, spec, self._secrets)
        self._datasources[name] = self._named[name] = self._named[spec.alias or name] = datasource

    def _pipeline(self, name: str, spec: resources.PipelineSpec) -> Pipeline:
        filters = tuple(map(self._filter, spec.filters))
        weighers = tuple(map(self._weigher, spec.weighers))
        steps: list[FilterStep | WeigherStep] = [*weighers, *filters]
        # Readers of the stream match subjects by these labels, so a shadow step must not set them.
        first = min(steps, key=lambda step: step.shadow, default=None)
        key_labels = first.params.mapping.key_labels if first else ("instance",)
        pipeline = Pipeline(name, key_labels, filters, weighers, frozenset(), frozenset(), spec)
        return self._with_datasources(pipeline)

    def _with_datasources(self, pipeline: Pipeline) -> Pipeline:
        steps = pipeline.steps
        required = self._read_by([step for step in steps if not step.shadow])
        return replace(pipeline, datasources=self._read_by(steps), required=required)

    def _read_by(self, steps: list[FilterStep | WeigherStep]) -> frozenset[str]:
        tables = [self._knowledges.get(step.params.mapping.knowledge_ref or "") for step in steps]
        return frozenset(
            [step.datasource for step in steps]
            + [table.datasource for table in tables if table and table.datasource]
        )

    def _filter(self, step: resources.FilterStep) -> FilterStep:
        params = step.params
        name = self._resolve(params.datasource)
        exclude = "negative" if params.subtract else params.exclude
        source = self._named.get(name)
        if exclude is None and source and source.spec.check_query:
            exclude = promql.default_exclude(source.spec.query)
        rule, has_bool = exclude or "nonzero", bool(source and promql.has_bool(source.spec.query))
        return FilterStep(
            step.id or name, name, params, _selector(step), step.shadow, rule, has_bool
        )

    def _weigher(self, step: resources.WeigherStep) -> WeigherStep:
        name = self._resolve(step.params.datasource)
        selector = _selector(step)
        return WeigherStep(step.id or name, name, step.params, selector, step.shadow, step.weight)

    def _pipeline_faults(self, pipeline: Pipeline) -> Iterator[_Fault]:
        for index, step in enumerate(pipeline.filters):
            params, at = step.params, ("spec", "filters", index, "params")
            source = self._named.get(step.datasource)
            if source and not (source.spec.check_query or params.exclude or params.subtract):
                yield (*at, "exclude"), "required when checkQuery is false"
            if step.exclude == "present" and params.on_missing == "exclude":
                message = (
                    "would exclude every host, because this filter also excludes each one that "
                    "its query returns; compare with `bool`, or set exclude"
                )
                yield (*at, "onMissing"), message
        yield from _step_faults(pipeline.filters, pipeline.key_labels, ("spec", "filters"))
        yield from _step_faults(pipeline.weighers, pipeline.key_labels, ("spec", "weighers"))

    def _resolve(self, reference: str) -> str:
        """The name of the datasource that has this name or alias."""
        return self._named[reference].name if reference in self._named else reference


def _selector(step: resources.FilterStep | resources.WeigherStep) -> Selector | None:
    params = step.params
    selector = Selector(
        tuple(step.when.items()), tuple(params.match.values()), size_of(params.subtract)
    )
    return selector if any(selector) else None


def _step_faults(
    steps: tuple[FilterStep | WeigherStep, ...], key_labels: tuple[str, ...], at: KeyPath
) -> Iterator[_Fault]:
    ids = set()
    for index, step in enumerate(steps):
        if step.id in ids:
            message = f"an earlier step is known as {step.id!r} too; give each its own id"
            yield (*at, index, "id"), message
        ids.add(step.id)
        if step.selector and len(key_labels) > 1:
            yield (*at, index), "a pipeline with compound keys cannot rank, so it sees no request"
        labels = step.params.mapping.key_labels
        if len(labels) != len(key_labels):
            message = (
                f"the key ({', '.join(labels)}) does not have as many labels as "
                f"the pipeline's ({', '.join(key_labels)})"
            )
            yield (*at, index, "params", "mapping"), message
