"""What some events would lead to, found by running the real placer on a copy of its state."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from allocator.placement.allocation import Allocation
from allocator.placement.events import CollectorsPolled, Event
from allocator.placement.liveness import DEFAULT_PERIOD
from allocator.placement.model import Assignment, Poll, heaviest_first
from allocator.placement.plans import Plan
from allocator.placement.snapshot import Snapshot

MAX_ROUNDS = 30
_QUIET_ROUNDS = 2  # a move may wait a round for a collector to fetch its list


@dataclass(frozen=True)
class Forecast:
    """Its assignments and collectors are copies, so any thread may read them."""

    allocation: Allocation  # once the moves have stopped
    now: float  # the time by then
    # The targets that the events give another owner, or none, heaviest first. Each comes with the
    # name of its present owner, which is empty if it has none.
    moves: Sequence[tuple[Assignment, str]]
    loads_before: dict[str, int]  # by collector
    is_settled: bool  # false if targets were still moving after MAX_ROUNDS


def forecast(snapshot: Snapshot, events: Sequence[Event]) -> Forecast:
    """Supposes that nothing else happens, and that collectors go on polling. Raises Refused.

    It leaves out the moves that were going to be made anyway.
    """
    outcome = _Run(snapshot).forecast(events)
    if not outcome.moves:
        return outcome
    anyway = _Run(snapshot).forecast(()).allocation.table.assignments
    moves = [move for move in outcome.moves if _owner(move[0]) != _owner(anyway[move[0].target.id])]
    return dataclasses.replace(outcome, moves=moves)


def plan(snapshot: Snapshot, change: Plan) -> Forecast:
    """As `forecast`, with every move. Raises UnknownName or Unplannable."""
    run = _Run(snapshot)
    return run.forecast(change.events(run.allocation))


def _owner(assignment: Assignment) -> str:
    return assignment.owner.name if assignment.owner else ""


class _Run:
    """One copy of the state, on a clock of its own."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._placer, self.allocation = snapshot.restore()
        self._table, self.now = self.allocation.table, snapshot.now
        for collector in self._table.collectors.values():
            if collector.reports and not collector.fault:
                # No more reports will come, which must not count against it.
                collector.reports.scrapes_at = 0

    def forecast(self, events: Sequence[Event]) -> Forecast:
        owners = {each: each.owner for each in self._table.assignments.values()}
        loads = {name: collector.load for name, collector in self._table.collectors.items()}
        is_settled = self._settle(events)
        moves = [(a, old.name if old else "") for a, old in owners.items() if a.owner is not old]
        moves.sort(key=lambda move: heaviest_first(move[0]))
        return Forecast(self.allocation, self.now, moves, loads, is_settled)

    def _settle(self, events: Sequence[Event]) -> bool:
        """Applies the events, then runs rounds of rebalancing. Returns whether the moves stop."""
        for event in events:
            self._placer.apply(event, self.now)
        self._commit()
        quiet = 0
        for _ in range(MAX_ROUNDS):
            self._placer.apply(CollectorsPolled(self._polls()), self.now)
            # A little over the interval, or rounding could leave a round not quite due.
            self.now += max(self.allocation.config.steelyard.rebalance.interval + 1, DEFAULT_PERIOD)
            quiet = 0 if self._commit() or self._is_waiting() else quiet + 1
            if quiet == _QUIET_ROUNDS:
                return True
        return False

    def _is_waiting(self) -> bool:
        """For a handoff, a probation or a trial to end."""
        table = self._table
        is_on_probation = any(c.on_probation and not c.lost for c in table.collectors.values())
        return bool(table.handoffs) or is_on_probation or any(a.owner for a in table.suspects)

    def _commit(self) -> bool:
        """Returns whether any list has changed."""
        self._placer.reconcile(self.now, surveys_health=False)
        return bool(self._table.close_revision().served)

    def _polls(self) -> list[Poll]:
        period = self.allocation.liveness.period
        return [
            Poll(collector.name, job, self._table.revision - 1, self.now, period(collector.name))
            for collector in self._table.collectors.values()
            if not collector.lost
            for job in {*collector.owned, *collector.leaving, *collector.unfetched} or [""]
        ]
