"""Collectors, assignments and overrides: the state that is stored and copied to followers."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from allocator.config.settings import WeightOverride
from allocator.placement.history import History
from allocator.placement.model import (
    Assignment,
    Collector,
    Handoff,
    Loss,
    Reason,
    Unfetched,
    WeightSource,
)
from allocator.targets.target import Target

_FORMER_OWNERS_KEPT = 4


@dataclass
class Changes:
    """What differs from the last revision. An id or name that the table lacks has been removed."""

    stored: set[int] = field(default_factory=set)  # targets with a stored field changed
    served: set[int] = field(default_factory=set)  # targets with new labels or new scrapers
    lists: set[tuple[str, str]] = field(default_factory=set)  # job, collector
    collectors: set[str] = field(default_factory=set)
    overrides: bool = False
    history: set[int] = field(default_factory=set)  # the numbers of entries

    def add_targets_of(self, later: "Changes") -> None:
        self.stored |= later.stored
        self.served |= later.served
        self.history |= later.history

    def __bool__(self) -> bool:
        return bool(self.stored or self.served or self.collectors or self.overrides or self.history)


class AssignmentTable:
    """The only code that writes a stored field.

    Each method keeps the indexes and the collectors' loads right, and notes in `changes` what has
    to be stored and served. Callers may read the attributes, but must not write them.
    """

    def __init__(self) -> None:
        self.collectors: dict[str, Collector] = {}
        self.assignments: dict[int, Assignment] = {}  # by target id
        self.overrides: Sequence[WeightOverride] = []  # set by RPC, newest first

        self.unassigned: set[Assignment] = set()
        self.handoffs: set[Assignment] = set()
        self.exclusive: set[Assignment] = set()  # dedicated or oversize: each needs a collector
        self.suspects: set[Assignment] = set()
        self.displaced: dict[str, set[Assignment]] = {}  # by each of their former owners
        self.badly_annotated: set[Assignment] = set()
        self.by_job: Counter[str] = Counter()
        self.by_source: Counter[WeightSource] = Counter()
        self.moves: Counter[Reason] = Counter()
        self.history = History()

        self.revision = 1  # the one that `changes` will become
        self.changes = Changes()
        self._max_load = math.inf

    def __del__(self) -> None:
        """Breaks the cycles that the garbage collector cannot see: see Assignment."""
        for collector in self.collectors.values():
            collector.owned, collector.leaving = {}, {}

    def close_revision(self) -> Changes:
        """Without any changes, the revision number stays."""
        changes, self.changes = self.changes, Changes()
        self.revision += bool(changes)
        return changes

    def set_overrides(self, overrides: Sequence[WeightOverride]) -> None:
        self.changes.overrides |= overrides != self.overrides
        self.overrides = overrides

    def set_max_load(self, max_load: int | None) -> None:
        before, self._max_load = self._max_load, max_load or math.inf
        if self._max_load != before:
            self.exclusive = set(filter(self._is_exclusive, self.assignments.values()))

    def is_oversize(self, assignment: Assignment) -> bool:
        return assignment.weight > self._max_load

    # Collectors

    def ensure_collector(self, name: str) -> Collector:
        if name not in self.collectors:
            self.collectors[name] = Collector(name)
            self.changes.collectors.add(name)
        return self.collectors[name]

    def remove_collector(self, name: str) -> None:
        """It must have no targets left."""
        del self.collectors[name]
        self.changes.collectors.add(name)

    def update_collector(self, collector: Collector, **fields: object) -> None:
        for name, value in fields.items():
            if getattr(collector, name) != value:
                setattr(collector, name, value)
                self.changes.collectors.add(collector.name)

    def has_stand_in(self, collector: Collector) -> bool:
        """Whether another collector of its pool is in service."""
        others = (c for c in self.collectors.values() if c is not collector and c.in_service)
        return any(other.pool_key.pool == collector.pool_key.pool for other in others)

    def note_loss(self, loss: Loss) -> None:
        """Call it before taking the collector's targets away."""
        self.history.note_loss(loss)

    # Targets

    def add(self, assignment: Assignment) -> None:
        self.assignments[assignment.target.id] = assignment
        self._count(assignment, 1)
        self._link(assignment)
        self._note_served(assignment)

    def remove(self, assignment: Assignment) -> None:
        self._release(assignment, staying_on=())
        self._count(assignment, -1)
        del self.assignments[assignment.target.id]

    def replace(self, assignment: Assignment) -> None:
        """Puts a follower's new copy of an assignment in the place of its old one, if any."""
        old = self.assignments.get(assignment.target.id)
        if old and (old.target, old.scrapers) == (assignment.target, assignment.scrapers):
            # No list changes, so none has to be built again.
            self._unlink(old)
            self._count(old, -1)
            self.assignments[assignment.target.id] = assignment
            self._count(assignment, 1)
            self._link(assignment)
            return
        if old:
            self.remove(old)
        self.add(assignment)

    def set_target(self, assignment: Assignment, target: Target) -> None:
        """The same target, with other discovered labels."""
        old, assignment.target = assignment.target, target
        stored = target.interval, target.workload, target.replica_key
        if stored != (old.interval, old.workload, old.replica_key):
            self.changes.stored.add(target.id)
        _set_member(self.badly_annotated, assignment, target.has_invalid_annotation)
        self._note_served(assignment)

    def set_weight(
        self, assignment: Assignment, weight: int, source: WeightSource, dedicated: bool
    ) -> None:
        a = assignment
        if (weight, source, dedicated) == (a.weight, a.source, a.dedicated):
            return
        if a.owner:
            a.owner.load += weight - a.weight
        if a.handoff:
            a.handoff.previous.leaving_load += weight - a.weight
        if source is not a.source:
            self.by_source[a.source] -= 1
            self.by_source[source] += 1
        if dedicated != a.dedicated or weight > self._max_load or a.weight > self._max_load:
            _set_member(self.exclusive, a, dedicated or weight > self._max_load)
        a.weight, a.source, a.dedicated = weight, source, dedicated
        self.changes.stored.add(a.target.id)

    def set_measured(self, assignment: Assignment, size: int) -> None:
        if size != assignment.measured:
            assignment.measured = size
            self.changes.stored.add(assignment.target.id)

    def set_inherited(self, assignment: Assignment, size: int) -> None:
        if size != assignment.inherited:
            assignment.inherited = size
            self.changes.stored.add(assignment.target.id)

    def set_crash_count(self, assignment: Assignment, count: int) -> None:
        if count != assignment.crash_count:
            assignment.crash_count = count
            _set_member(self.suspects, assignment, assignment.suspect)
            self.changes.stored.add(assignment.target.id)

    # Owners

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
        a = assignment
        if owner is a.owner and (owner or reason is a.reason):
            return
        if a.owner:
            a.first_since = a.first_since or a.since
        if a.owner and reason is not Reason.ADOPTED:
            self.history.note_departure(a, a.owner)
        if owner and (a.owner or reason is Reason.OWNER_LOST) and reason is not Reason.ADOPTED:
            self.moves[reason] += 1
        scraper = a.handoff.previous if a.handoff else a.owner
        previous = scraper if overlap and owner and owner is not scraper else None
        self._release(a, staying_on=(owner, previous))
        a.owner, a.reason, a.since = owner, reason, now
        a.handoff = Handoff(previous, self.revision) if previous else None
        self._link(a)
        self._note_served(a)
        if owner and owner.name in a.former_owners:
            self.set_former_owners(a, a.former_owners[: a.former_owners.index(owner.name)])

    def take_back(self, assignment: Assignment) -> None:
        """Undoes a first placement that the owner has not fetched, so it is no move."""
        self._note_served(assignment)
        self._unlink(assignment)
        assignment.owner, assignment.reason = None, Reason.NO_COLLECTOR
        self._link(assignment)

    def add_former_owner(self, assignment: Assignment, name: str) -> None:
        names = dict.fromkeys([*assignment.former_owners, name])
        self.set_former_owners(assignment, tuple(names)[-_FORMER_OWNERS_KEPT:])

    def set_former_owners(self, assignment: Assignment, names: tuple[str, ...]) -> None:
        for name in assignment.former_owners:
            self.displaced[name].remove(assignment)
            if not self.displaced[name]:
                del self.displaced[name]
        assignment.former_owners = names
        for name in names:
            self.displaced.setdefault(name, set()).add(assignment)

    def assign_new(self, choices: Iterable[tuple[Assignment, Collector]], now: float) -> None:
        """A faster `assign`, for targets that have no owner and have not just lost one."""
        reason, lists, placed = Reason.LEAST_LOADED, self.changes.lists, []
        stored, served = self.changes.stored, self.changes.served
        for assignment, owner in choices:
            assignment.owner, assignment.reason, assignment.since = owner, reason, now
            job, target_id = assignment.target.job, assignment.target.id
            if job not in owner.owned:
                owner.owned[job] = {}
            owner.owned[job][target_id] = assignment
            owner.load += assignment.weight
            lists.add((job, owner.name))
            placed.append(target_id)
            stored.add(target_id)
            served.add(target_id)
        if len(placed) == len(self.unassigned):
            self.unassigned.clear()
        else:
            self.unassigned.difference_update([self.assignments[i] for i in placed])

    def schedule_handoff_end(self, assignment: Assignment, at: float) -> None:
        assert assignment.handoff
        assignment.handoff.ends_at = at
        self.changes.stored.add(assignment.target.id)

    def end_handoff(self, assignment: Assignment) -> None:
        self._release(assignment, staying_on=(assignment.owner,))
        assignment.handoff = None
        self._link(assignment)

    def _is_exclusive(self, assignment: Assignment) -> bool:
        return assignment.dedicated or assignment.weight > self._max_load

    def _count(self, assignment: Assignment, step: int) -> None:
        """Adds it to the indexes that do not depend on its owner, or with -1 removes it."""
        self.by_job[assignment.target.job] += step
        self.by_source[assignment.source] += step
        if self._is_exclusive(assignment):
            _set_member(self.exclusive, assignment, step > 0)
        if assignment.crash_count and assignment.suspect:
            _set_member(self.suspects, assignment, step > 0)
        if assignment.former_owners and step < 0:
            self.set_former_owners(assignment, ())
        if assignment.target.has_invalid_annotation:
            _set_member(self.badly_annotated, assignment, step > 0)

    def _link(self, assignment: Assignment) -> None:
        """Adds it to its scrapers' indexes."""
        job, target_id = assignment.target.job, assignment.target.id
        if owner := assignment.owner:
            owner.owned.setdefault(job, {})[target_id] = assignment
            owner.load += assignment.weight
        else:
            self.unassigned.add(assignment)
        if assignment.handoff:
            assignment.handoff.previous.leaving.setdefault(job, {})[target_id] = assignment
            assignment.handoff.previous.leaving_load += assignment.weight
            self.handoffs.add(assignment)
        self.changes.stored.add(target_id)

    def _unlink(self, assignment: Assignment) -> None:
        if owner := assignment.owner:
            _unlist(owner.owned, assignment.target)
            owner.load -= assignment.weight
        else:
            self.unassigned.remove(assignment)
        if assignment.handoff:
            _unlist(assignment.handoff.previous.leaving, assignment.target)
            assignment.handoff.previous.leaving_load -= assignment.weight
            self.handoffs.remove(assignment)
        self.changes.stored.add(assignment.target.id)

    def _release(self, assignment: Assignment, staying_on: tuple[Collector | None, ...]) -> None:
        """Unlinks it, and notes which collectors have yet to learn that they have lost it."""
        self._note_served(assignment)
        self._unlink(assignment)
        target = assignment.target
        for collector in assignment.scrapers:
            if collector not in staying_on:
                _, interval = collector.unfetched.get(target.job, (0, 0.0))
                longest = max(interval, target.interval)
                collector.unfetched[target.job] = Unfetched(self.revision, longest)
                self.changes.collectors.add(collector.name)

    def _note_served(self, assignment: Assignment) -> None:
        self.changes.served.add(assignment.target.id)
        for collector in assignment.scrapers:
            self.changes.lists.add((assignment.target.job, collector.name))


def _set_member(members: set[Assignment], assignment: Assignment, belongs: bool) -> None:
    if belongs:
        members.add(assignment)
    else:
        members.discard(assignment)


def _unlist(jobs: dict[str, dict[int, Assignment]], target: Target) -> None:
    del jobs[target.job][target.id]
    if not jobs[target.job]:
        del jobs[target.job]
