"""One replica's allocation, and the steps from an event to lists that may be served."""

from dataclasses import dataclass

from allocator.config.settings import ListedCollector
from allocator.config.top_level import ConfigFile
from allocator.placement import events
from allocator.placement.allocation import Allocation
from allocator.placement.placer import Placer, Refused
from allocator.placement.snapshot import Snapshot
from allocator.placement.table import AssignmentTable
from allocator.state.follower_state import FollowerState, SyncEnded, SyncEvent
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
        # False until it has loaded a state, copied one in full, or begun to lead.
        table = self.allocation.table
        self.has_state = leads or bool(table.collectors or table.assignments or table.overrides)

    @property
    def leads(self) -> bool:
        return isinstance(self._role, Placer)

    @property
    def store_error(self) -> str | None:
        return self._store.problem if self._store else None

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
            self.has_state |= isinstance(event, SyncEnded)

    def commit(self, now: float) -> Revision:
        """Places what needs placing, stores the changes, and returns the lists that they touch.

        If they cannot be stored it goes on, and `store_error` says why.
        """
        table, losses = self.allocation.table, []
        if isinstance(self._role, Placer):
            self._role.reconcile(now)
            losses = table.history.record(
                table.assignments, table.collectors, table.changes.served, now
            )
        table.changes.history |= table.history.take_changes()
        if self._store and self.has_state:
            self._store.save(table, now)
        elif self._store:  # after a restart, part of a copy would pass for the whole
            self._store.postpone(table.changes)
        changes = table.close_revision()
        if isinstance(self._role, FollowerState):
            # Use the leader's numbers, because the leader is told which revision each poll got.
            table.revision = self._role.revision + 1
        return Revision.of(self.allocation, changes, losses)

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

        allocation.is_elected = True
        self._role = placer = Placer(allocation, now)
        self.has_state = True
        if allocation.jobs is not None:
            placer.apply(events.JobsChanged(allocation.jobs.values()), now)
        if allocation.fleet_is_known and allocation.config.watches_collectors:
            pods = [
                ListedCollector(name=c.name, node=c.node, capacity=c.capacity)
                for c in table.collectors.values()
            ]
            placer.apply(events.CollectorsChanged(pods, has_labels=False), now)

    def _demote(self, placer: Placer) -> None:
        placer.resign()
        old = self.allocation
        self.allocation = Allocation(old.config, old.table, old.jobs)
        self._role = FollowerState(self.allocation)
