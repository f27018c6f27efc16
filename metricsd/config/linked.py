"""The resources as the engine uses them, with their names resolved and their defaults filled in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from metricsd.config import resources
from metricsd.config.secrets import Secrets
from steelyard.attributes import Selector, Size
from steelyard.daemon.documents import Problem
from steelyard.decisions import ExcludeRule


@dataclass(frozen=True)
class Datasource:
    name: str
    url: str
    max_age: float
    folder: Path
    """Relative paths in `spec` start here."""
    spec: resources.PrometheusQuery
    secrets: Secrets | None = None
    """Set for a resource in a cluster. Each query reads it, so a rotation keeps the data."""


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
    compares_with_bool: bool
    """Whether its query is known to return the subjects that pass, as well as those that fail."""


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
    required: frozenset[str]
    """Those of them that it needs for its decisions, which leaves out shadow steps' own."""
    spec: resources.PipelineSpec

    @property
    def steps(self) -> list[FilterStep | WeigherStep]:
        return [*self.filters, *self.weighers]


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


def size_of(size: resources.RequestSize | None) -> Size | None:
    return Size(size.attribute, size.factor) if size else None
