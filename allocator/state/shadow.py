"""A follower's allocation: the leader's decisions, and none of its own."""

from collections.abc import Iterable
from typing import Self

from allocator.config.jobs import Job
from allocator.config.settings import ConfigFile, ListedCollector
from allocator.placement.allocation import Allocation
from allocator.placement.table import AssignmentTable


class Shadow(Allocation):
    """It has its own config and jobs, since those hold secrets. They never change its ledger."""

    def __init__(self, config: ConfigFile, table: AssignmentTable, now: float) -> None:
        super().__init__(config, table, now)
        self.revision = table.revision - 1  # the last that has been copied in full

    @classmethod
    def of(cls, allocation: Allocation, now: float) -> Self:
        shadow = cls(allocation.config, allocation.table, now)
        shadow.jobs = allocation.jobs
        return shadow

    def promoted(self, now: float) -> Allocation:
        """As after a restart, except that the lists go on being served while discovery starts."""
        # An update that was cut off may have brought handoffs from a later revision.
        begun = [
            assignment.handoff.revision for assignment in self.table.handoffs if assignment.handoff
        ]
        self.table.revision = max([self.table.revision, *begun])
        allocation = Allocation(self.config, self.table, now)
        allocation.known_jobs = self.known_jobs
        if self.config.steelyard.metricsd.collector_pipeline:
            allocation.filtered_out = self.filtered_out
        if self.jobs is not None:
            allocation.set_jobs(self.jobs.values(), now)
        if self.fleet_is_known and not allocation.fleet_is_known:
            fleet = self.table.collectors.values()
            allocation.set_collectors(
                [ListedCollector(name=c.name, node=c.node) for c in fleet], now
            )
        return allocation

    def configure(self, config: ConfigFile, now: float) -> None:
        self.config = config
        if not config.prometheus_cr.enabled:
            self.set_jobs(config.config.jobs(), now)

    def set_jobs(self, jobs: Iterable[Job], now: float) -> None:
        self.jobs = {job.job_name: job for job in jobs}

    def reconcile(self, now: float) -> None:
        """Has the coming commit carry the leader's number, which polls are reported against."""
        will_close = bool(self.table.changes)
        self.table.revision = self.revision if will_close else self.revision + 1
