"""One replica's allocation, and the steps from an event to lists that may be served."""

from dataclasses import dataclass

from allocator.config.settings import ConfigFile, ListedCollector
from allocator.placement import events
from allocator.placement.allocation import Allocation
from allocator.placement.placer import Placer, Refused
from allocator.placement.snapshot import Snapshot
from allocator.placement.table import AssignmentTable
from allocator.state.follower_state import FollowerState, SyncEvent
from allocator.state.publishing import Revision
from allocator.state.store import Store


@dataclass(frozen=True)
class RoleChanged:
    leads: bool


@dataclass(frozen=True)
class ListsOutdated:
    """As after a restart, no job's lists are served until it has been discovered again."""


CoreEvent = events.Event | SyncEvent | RoleChanged | ListsOutdated


class Core:
    """It has no thread and no clock: Writer supplies the real ones, and the simulation its own."""

    def __init__(
        self, config: ConfigFile, store: Store | None, now: float, *, leads: bool = True
    ) -> None:
        """Raises StateError."""
        self._store = store
        self.allocation = Allocation(config, store.load() if store else AssignmentTable())
        self._role = Placer(self.allocation, now) if leads else FollowerState(self.allocation)

    @property
    def leads(self) -> bool:
        return isinstance(self._role, Placer)

    def apply(self, event: CoreEvent, now: float) -> None:
        """Raises Refused, for an operator's request only."""
        if isinstance(event, RoleChanged):
            if event.leads and isinstance(self._role, FollowerState):
                self._promote(self._role, now)
            elif not event.leads and isinstance(self._role, Placer):
                self._demote(self._role)
        elif isinstance(event, ListsOutdated):
            self.allocation.known_jobs, self.allocation.fleet_is_known = set(), False
        elif not isinstance(event, SyncEvent):
            self._role.apply(event, now)
        elif isinstance(self._role, FollowerState):
            self._role.sync(event)

    def commit(self, now: float) -> Revision:
        """Places what needs placing, stores the changes, and returns the lists that they touch.

        Raises StateError if they cannot be stored. They then wait for the next commit.
        """
        table = self.allocation.table
        if isinstance(self._role, Placer):
            self._role.reconcile(now)
            table.history.record(table.assignments, table.collectors, now)
        table.changes.history |= table.history.take_changes()
        if table.changes and self._store:
            self._store.save(table)
        changes = table.close_revision()
        if isinstance(self._role, FollowerState):
            # Use the leader's numbers, because the leader is told which revision each poll got.
            table.revision = self._role.revision + 1
        return Revision.of(self.allocation, changes)

    def snapshot(self, now: float) -> Snapshot:
        """A copy to try changes on. Raises Refused."""
        if not isinstance(self._role, Placer):
            raise Refused("this replica is no longer the leader")
        return Snapshot(self._role, self.allocation, now)

    def _promote(self, follower: FollowerState, now: float) -> None:
        """Like a restart, except that the lists go on being served while discovery starts."""
        allocation, table = self.allocation, self.allocation.table
        # An update that was cut off may have brought handoffs from a later revision.
        begun = [each.handoff.revision for each in table.handoffs if each.handoff]
        table.revision = max([follower.revision + 1, *begun])

        self._role = placer = Placer(allocation, now)
        if allocation.jobs is not None:
            placer.apply(events.JobsChanged(allocation.jobs.values()), now)
        if allocation.fleet_is_known and allocation.config.selects_collectors:
            pods = [ListedCollector(name=c.name, node=c.node) for c in table.collectors.values()]
            placer.apply(events.CollectorsChanged(pods), now)

    def _demote(self, placer: Placer) -> None:
        placer.resign()
        old = self.allocation
        self.allocation = Allocation(old.config, old.table, old.jobs)
        self._role = FollowerState(self.allocation)
