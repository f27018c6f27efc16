"""What an allocator knows. Leader and follower both hold it; only the leader has a Placer."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from allocator.config.jobs import Job
from allocator.config.top_level import ConfigFile
from allocator.placement.liveness import Liveness
from allocator.placement.outcomes import Health
from allocator.placement.table import AssignmentTable


@dataclass
class Allocation:
    """Plain state, which decides nothing. Only the writer's thread may read or change it.

    `table` is the part that is stored. After a restart, the inputs supply the rest again.
    """

    config: ConfigFile
    table: AssignmentTable
    jobs: Mapping[str, Job] | None = None  # None until the whole list is known
    known_jobs: set[str] = field(default_factory=set)  # those whose targets have all been found
    fleet_is_known: bool = False  # whether the collectors have been listed
    is_elected: bool = False  # whether the other replicas, if any, follow this one
    replicas: int = 0  # how many are serving, with this one; 0 if that is not known
    filtered_out: Container[str] = ()  # the names that the collector pipeline excludes

    # These stay empty on a follower.
    liveness: Liveness = field(default_factory=Liveness)
    load_key_labels: tuple[str, ...] = ()
    loads: Mapping[tuple[str, ...], float] = field(default_factory=dict)
    loads_at: float = 0.0  # when metricsd sent them
    loads_are_current: bool = False  # false while metricsd is away, or its data is stale
    # The keys that have a load and belong to several targets, and to how many.
    shared_load_keys: Mapping[tuple[str, ...], int] = field(default_factory=dict)
    placing_since: float = 0.0
    partition_problems: Sequence[str] = ()  # pools and zones that match nothing
    health: Health | None = None
    weight_unit: int = 1  # what 1 in an annotation or an override is worth: the median load

    def set_config(self, config: ConfigFile) -> None:
        self.config = config
        self.table.set_max_load(config.steelyard.max_load)

    def set_jobs(self, jobs: Iterable[Job]) -> None:
        self.jobs = {job.job_name: job for job in jobs}

    @property
    def has_peers(self) -> bool:
        """Whether other replicas are known to place the same targets, each on its own."""
        return not self.is_elected and self.replicas > 1

    @property
    def sees_every_poll(self) -> bool:
        """Otherwise a collector's silence means nothing: it may be polling another replica."""
        if self.is_elected or self.replicas:
            return not self.has_peers
        # The operator may be running several, unless the config is one that it could not share.
        config = self.config
        times_polls = "lost_after" in config.steelyard.model_fields_set
        return times_polls or not (config.selects_collectors and config.replicas_can_agree)

    def poll_timeout(self, collector: str) -> float:
        """How long it may go without polling before it is lost."""
        return self.liveness.timeout(collector, self.config.steelyard.lost_after)
