"""Everything that can happen to the allocation. An input reports these, and does nothing else."""

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from allocator.config.jobs import Job
from allocator.config.settings import ListedCollector, WeightOverride
from allocator.config.top_level import ConfigFile
from allocator.placement.model import CollectorPod, Poll
from allocator.targets.target import Target


@dataclass(frozen=True)
class ConfigChanged:
    """Jobs and collectors that come from Kubernetes stay as they are until their own events."""

    config: ConfigFile


@dataclass(frozen=True)
class JobsChanged:
    """These are all the jobs. The targets of any other are removed."""

    jobs: Collection[Job]


@dataclass(frozen=True)
class CollectorsChanged:
    """These are all the collectors."""

    members: Sequence[ListedCollector]
    unready: Collection[str] = ()  # these count as lost, whether or not they poll
    pods: Mapping[str, CollectorPod] = field(default_factory=dict)  # by name, in Kubernetes
    has_labels: bool = True  # false from a new leader, until it has listed them itself


@dataclass(frozen=True)
class NodesChanged:
    zones: Mapping[str, str]  # of every node that has one


@dataclass(frozen=True)
class CollectorsFiltered:
    """metricsd's collector pipeline would keep new targets away from these."""

    names: Container[str]


@dataclass(frozen=True)
class CollectorsPolled:
    polls: Collection[Poll]


@dataclass(frozen=True)
class TargetsAdopted:
    """Another allocator serves these targets to these collectors. Precedes TargetsListed."""

    served: Sequence[tuple[Target, Sequence[str]]]


@dataclass(frozen=True)
class TargetsListed:
    """These are all of a job's targets. From now on, its lists may be served."""

    job: str
    targets: Sequence[Target]


@dataclass(frozen=True)
class TargetsChanged:
    """What discovery has found since a job's last event."""

    changed: Sequence[Target]  # new, or with other discovered labels
    removed: Sequence[int] = ()


@dataclass(frozen=True)
class LoadsReported:
    """All that metricsd's load pipeline has measured."""

    key_labels: tuple[str, ...]
    loads: Mapping[tuple[str, ...], float]  # by a target's values of those labels


@dataclass(frozen=True)
class LoadsScaled:
    """Only for a what-if: every target is now this many times as large."""

    factor: float


@dataclass(frozen=True)
class LoadsInterrupted:
    """metricsd is away, or its data is stale. Its last loads stay, but are no longer current."""


class ScrapeReport(msgspec.Struct, gc=False):
    """What a collector says of one scrape. Its values may be spread over several reports."""

    labels: dict[str, str]  # the target's public labels, with `job`, `instance` and external ones
    at: float  # by the collector's clock
    up: bool | None = None
    samples: int | None = None  # scrape_samples_scraped
    samples_kept: int | None = None  # scrape_samples_post_metric_relabeling
    duration: float | None = None


class CollectorReport(msgspec.Struct):
    """What a collector says of itself."""

    at: float  # by the collector's clock
    memory_bytes: int | None = None
    # Counters of the points that it has refused since it started, by series.
    refused_points: dict[str, float] = {}


@dataclass(frozen=True)
class ScrapesReported:
    """One request from a collector, less its stale markers. It may be late, or a repeat."""

    collector: str
    scrapes: Sequence[ScrapeReport]
    own: CollectorReport | None = None


@dataclass(frozen=True)
class TargetsSampled:
    """What the allocator found when it fetched these targets, by id. They may have gone since."""

    sizes: Mapping[int, int]
    errors: Mapping[int, str]  # each completes "it could not be sampled: "


@dataclass(frozen=True)
class DrainRequested:
    collector: str
    draining: bool = True


@dataclass(frozen=True)
class OverrideRequested:
    """Sets the override that has exactly these patterns, or clears it."""

    patterns: Mapping[str, str]
    override: WeightOverride | None


@dataclass(frozen=True)
class SuspectsCleared:
    """An operator vouches for these targets, so they are placed like any other."""

    target_ids: Container[int]


@dataclass(frozen=True)
class ReplicasCounted:
    """So many of this allocator are serving, with this one."""

    count: int


Event = (
    ConfigChanged
    | JobsChanged
    | CollectorsChanged
    | CollectorsFiltered
    | NodesChanged
    | CollectorsPolled
    | TargetsAdopted
    | TargetsListed
    | TargetsChanged
    | LoadsReported
    | LoadsScaled
    | LoadsInterrupted
    | ScrapesReported
    | TargetsSampled
    | DrainRequested
    | OverrideRequested
    | SuspectsCleared
    | ReplicasCounted
)


class Emit(Protocol):
    async def __call__(self, *events: Event) -> None:
        """Returns once they have been applied, together, so a fast input builds no backlog."""
