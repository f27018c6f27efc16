"""Keeps owners, loads and indexes in step, and records what has yet to be stored and served."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from allocator.config.settings import WeightOverride
from allocator.placement.model import Assignment, Collector, Handoff, Move, Reason, WeightSource
from allocator.targets.target import Target

MOVES_REMEMBERED = 200


@dataclass
class Changes:
    """What differs from the last revision. An id that the ledger lacks has been removed."""

    stored: set[int] = field(default_factory=set)
    served: set[int] = field(default_factory=set)  # owner or labels changed
    lists: set[tuple[str, str]] = field(default_factory=set)  # job, collector
    collectors: set[str] = field(default_factory=set)
    overrides: bool = False

    def add_targets_of(self, later: "Changes") -> None:
        self.stored |= later.stored
        self.served |= later.served

    def __bool__(self) -> bool:
        return bool(self.stored or self.served or self.collectors or self.overrides)


class AssignmentTable:
    def __init__(self) -> None:
        self.collectors: dict[str, Collector] = {}
        self.assignments: dict[int, Assignment] = {}
        self.overrides: list[WeightOverride] = []  # set by RPC, newest first

        self.unassigned: set[Assignment] = set()
        self.handoffs: set[Assignment] = set()
        self.by_job: Counter[str] = Counter()
        self.by_source: Counter[WeightSource] = Counter()
        self.moves: Counter[Reason] = Counter()
        self.recent_moves: deque[Move] = deque(maxlen=MOVES_REMEMBERED)  # newest first

        self.revision = 1  # the one that `changes` will become
        self.changes = Changes()

    def close_revision(self) -> None:
        self.revision += 1
        self.changes = Changes()

    def add(self, assignment: Assignment) -> None:
        self.assignments[assignment.target.id] = assignment
        self.by_job[assignment.target.job] += 1
        self.by_source[assignment.source] += 1
        self._enter(assignment)

    def remove(self, assignment: Assignment) -> None:
        self._leave(assignment, staying_on=())
        self.by_job[assignment.target.job] -= 1
        self.by_source[assignment.source] -= 1
        del self.assignments[assignment.target.id]

    def refresh(self, assignment: Assignment, target: Target) -> None:
        """The same target, with other discovered labels."""
        if (target.workload, target.replica_key) != (
            assignment.target.workload,
            assignment.target.replica_key,
        ):
            self.mark(assignment)
        assignment.target = target
        self._mark_served(assignment)

    def reweigh(
        self, assignment: Assignment, weight: int, source: WeightSource, dedicated: bool
    ) -> None:
        if (weight, source, dedicated) == (
            assignment.weight,
            assignment.source,
            assignment.dedicated,
        ):
            return
        if assignment.owner:
            assignment.owner.load += weight - assignment.weight
        self.by_source[assignment.source] -= 1
        self.by_source[source] += 1
        assignment.weight, assignment.source, assignment.dedicated = weight, source, dedicated
        self.mark(assignment)

    def assign(
        self,
        assignment: Assignment,
        owner: Collector | None,
        reason: Reason,
        now: float,
        *,
        overlap: bool = False,
    ) -> None:
        """With `overlap`, whoever is scraping the target keeps it until `end_handoff`."""
        if owner is assignment.owner and (owner or reason is assignment.reason):
            return
        if assignment.owner:
            assignment.former_owner = assignment.owner.name
        if (
            owner
            and (assignment.owner or reason is Reason.OWNER_LOST)
            and reason is not Reason.ADOPTED
        ):
            self.moves[reason] += 1
            move = Move(
                assignment.target,
                assignment.weight,
                assignment.former_owner,
                owner.name,
                reason,
                now,
            )
            self.recent_moves.appendleft(move)
        scraper = assignment.handoff.previous if assignment.handoff else assignment.owner
        previous = scraper if overlap and owner and owner is not scraper else None
        self._leave(assignment, staying_on=(owner, previous))
        assignment.owner, assignment.reason, assignment.since = owner, reason, now
        assignment.handoff = Handoff(previous, self.revision) if previous else None
        self._enter(assignment)

    def place(self, choices: Iterable[tuple[Assignment, Collector]], now: float) -> None:
        """`assign` for slots that have no owner and have lost none, in a fraction of the time."""
        reason, lists, placed = Reason.LEAST_LOADED, self.changes.lists, []
        for assignment, owner in choices:
            assignment.owner, assignment.reason, assignment.since = owner, reason, now
            job, target_id = assignment.target.job, assignment.target.id
            if job not in owner.owned:
                owner.owned[job] = {}
            owner.owned[job][target_id] = assignment
            owner.load += assignment.weight
            lists.add((job, owner.name))
            placed.append(target_id)
        self.changes.stored.update(placed)
        self.changes.served.update(placed)
        if len(placed) == len(self.unassigned):
            self.unassigned.clear()
        else:
            self.unassigned.difference_update([self.assignments[i] for i in placed])

    def end_handoff(self, assignment: Assignment) -> None:
        self._leave(assignment, staying_on=(assignment.owner,))
        assignment.handoff = None
        self._enter(assignment)

    def mark(self, record: Assignment | Collector) -> None:
        """Have a record stored again, after changing a field that the ledger does not manage."""
        if isinstance(record, Assignment):
            self.changes.stored.add(record.target.id)
        else:
            self.changes.collectors.add(record.name)

    def _enter(self, assignment: Assignment) -> None:
        job, target_id = assignment.target.job, assignment.target.id
        if assignment.owner:
            assignment.owner.owned.setdefault(job, {})[target_id] = assignment
            assignment.owner.load += assignment.weight
        else:
            self.unassigned.add(assignment)
        if assignment.handoff:
            assignment.handoff.previous.leaving.setdefault(job, {})[target_id] = assignment
            self.handoffs.add(assignment)
        self.changes.stored.add(target_id)
        self._mark_served(assignment)

    def _leave(self, assignment: Assignment, staying_on: tuple[Collector | None, ...]) -> None:
        self.mark(assignment)
        self._mark_served(assignment)
        if assignment.owner:
            _unlist(assignment.owner.owned, assignment.target)
            assignment.owner.load -= assignment.weight
        else:
            self.unassigned.remove(assignment)
        if assignment.handoff:
            _unlist(assignment.handoff.previous.leaving, assignment.target)
            self.handoffs.remove(assignment)

        job = assignment.target.job
        for collector in _scrapers(assignment):
            if collector not in staying_on:
                _, interval = collector.unfetched.get(job, (0, 0.0))
                collector.unfetched[job] = self.revision, max(interval, assignment.target.interval)
                self.mark(collector)

    def _mark_served(self, assignment: Assignment) -> None:
        self.changes.served.add(assignment.target.id)
        for collector in _scrapers(assignment):
            self.changes.lists.add((assignment.target.job, collector.name))


def _scrapers(assignment: Assignment) -> tuple[Collector, ...]:
    if assignment.owner is None:
        return ()
    return (
        (assignment.owner, assignment.handoff.previous)
        if assignment.handoff
        else (assignment.owner,)
    )


def _unlist(jobs: dict[str, dict[int, Assignment]], target: Target) -> None:
    del jobs[target.job][target.id]
    if not jobs[target.job]:
        del jobs[target.job]
