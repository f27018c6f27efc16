"""The allocator's whole state. Tell it what happened, then call `settle`."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence

from allocator.config.jobs import Job
from allocator.config.settings import ConfigFile, ListedCollector, Strategy, WeightOverride
from allocator.placement import handoffs, quarantine, unweighted, weighted
from allocator.placement.liveness import Liveness
from allocator.placement.model import Assignment, Collector, Poll, Reason
from allocator.placement.replacements import Predecessor, ReplacementTracker
from allocator.placement.table import AssignmentTable
from allocator.placement.weights import Loads, WeightResolver, has_invalid_annotation
from allocator.targets.target import Target

MAX_OVERRIDES = 1000


class Refused(Exception):
    """An operator's request that cannot be carried out as things stand."""


class Allocation:
    def __init__(self, config: ConfigFile, table: AssignmentTable, now: float) -> None:
        """`ledger` is empty, or what the last run stored."""
        self.table = table
        self.resolver = WeightResolver()
        self.jobs: Mapping[str, Job] | None = None  # None until the whole list is known
        self.known_jobs: set[str] = set()  # those whose targets are
        self.fleet_is_known = False
        self.filtered_out: Container[str] = ()  # names that the collector pipeline filters out
        self.exclusive: set[Assignment] = set()
        self.badly_annotated: set[Assignment] = set()

        self._liveness = Liveness()
        self._unready: frozenset[str] = frozenset()
        self._adopted = False
        self._replacements = ReplacementTracker()
        self._preferred: dict[Assignment, str | None] = {}
        self._orphans: set[Assignment] = set()
        self._layout: unweighted.Layout | None = None
        self._last_round = now
        self._round_unfinished = False
        # Work that `settle` owes, so that a burst of events pays for it once.
        self._labels_stale = self._weights_stale = self._fleet_changed = False
        self.configure(config, now)
        self.exclusive.update(
            s for s in table.assignments.values() if s.dedicated or self.is_oversize(s)
        )

    def configure(self, config: ConfigFile, now: float) -> None:
        """Jobs and collectors that come from Kubernetes stay as they are until they are set."""
        self.config, link = config, config.steelyard.metricsd
        if not config.prometheus_cr.enabled:
            self.set_jobs(config.config.jobs(), now)
        if not config.selects_collectors:
            self.set_collectors(config.steelyard.collectors, now)
        if not link.load_pipeline:
            self.set_loads((), {})
            for assignment in self.table.assignments.values():
                assignment.measured = assignment.inherited = 0
        if not link.collector_pipeline:
            self.filtered_out = ()
        self._labels_stale = self._fleet_changed = True

    def set_jobs(self, jobs: Iterable[Job], now: float) -> None:
        self.jobs = {job.job_name: job for job in jobs}
        self.known_jobs &= self.jobs.keys()
        if gone := (+self.table.by_job).keys() - self.jobs.keys():
            for assignment in [
                assignment
                for assignment in self.table.assignments.values()
                if assignment.target.job in gone
            ]:
                self._remove(assignment, now)
        for collector in self.table.collectors.values():
            for job in collector.unfetched.keys() - self.jobs.keys():
                del collector.unfetched[job]
                self.table.mark(collector)

    def set_collectors(
        self, members: Iterable[ListedCollector], now: float, unready: Collection[str] = ()
    ) -> None:
        """Those in `unready` count as lost, whether or not they poll."""
        table, listed = self.table, {member.name: member for member in members}
        for name in table.collectors.keys() - listed.keys():
            self._take_targets_from(table.collectors[name], now)
            table.mark(table.collectors.pop(name))
        for name, member in listed.items():
            collector = table.collectors.setdefault(name, Collector(name))
            collector.node, collector.capacity = member.node, member.capacity
            table.mark(collector)
            if name in self._unready and name not in unready:
                self._welcome_back(collector)
        self._unready = frozenset(unready)
        self._liveness.expect(listed.keys() - unready)
        self.fleet_is_known = self._fleet_changed = True

    def adopt(self, served: Iterable[tuple[Target, Sequence[str]]], now: float) -> None:
        """Before a job is first discovered: another allocator gives its targets to these."""
        table = self.table
        for target, names in served:
            if target.id not in table.assignments:
                table.add(assignment := Assignment(target, since=now))
                # Two collectors mean a handoff. Finishing it in either direction is safe.
                for name in names[:2]:
                    if not self.fleet_is_known:  # it stands until the fleet says otherwise
                        table.mark(table.collectors.setdefault(name, Collector(name)))
                    if (collector := table.collectors.get(name)) and not collector.lost:
                        table.assign(assignment, collector, Reason.ADOPTED, now, overlap=True)
        self._adopted = True

    def set_job(self, job: str, targets: Sequence[Target], now: float) -> None:
        """These are all of the job's targets."""
        assignments, gone = self.table.assignments, []
        # Counting first spares a restart with a thousand jobs from a thousand scans.
        if sum(target.id in assignments for target in targets) < self.table.by_job[job]:
            ids = {target.id for target in targets}
            gone = [
                i
                for i, assignment in assignments.items()
                if assignment.target.job == job and i not in ids
            ]
        self._weights_stale = True
        self.update_targets(targets, gone, now)
        self.known_jobs.add(job)

    def update_targets(self, changed: Sequence[Target], removed: Iterable[int], now: float) -> None:
        assignments = self.table.assignments
        for target_id in removed:
            self._remove(assignments[target_id], now)
        predecessors = self._replacements.claim([t for t in changed if t.id not in assignments])
        for target in changed:
            if (assignment := assignments.get(target.id)) is None:
                assignment = Assignment(target, since=now)
                if predecessor := predecessors.get(target.id):
                    self._succeed(assignment, predecessor)
                elif target.job in self.known_jobs:
                    self._replacements.arrive_early(assignment, now)
                self.table.add(assignment)
            else:
                self.resolver.leave(assignment)
                if assignment.target != target:
                    self.table.refresh(assignment, target)
            _keep_in(self.badly_annotated, assignment, has_invalid_annotation(assignment))
            self.resolver.enter(assignment)
            if (
                assignment.measured or not self._weights_stale
            ):  # `settle` is about to weigh the others
                self._weigh(assignment)

    def set_loads(self, key_labels: tuple[str, ...], loads: Loads) -> None:
        self._labels_stale |= key_labels != self.resolver.key_labels
        self.resolver.key_labels = key_labels
        self.resolver.set_loads(loads)
        self._weights_stale = True

    def set_override(self, match: Mapping[str, str], override: WeightOverride | None) -> None:
        """Set or clear the override that has exactly these patterns."""
        others = [o for o in self.table.overrides if o.patterns != match]
        if override is None and len(others) == len(self.table.overrides):
            raise Refused("no override has exactly these patterns, except perhaps in the file")
        if len(others) >= MAX_OVERRIDES:
            raise Refused(f"the limit of {MAX_OVERRIDES:,} overrides has been reached")
        self.table.overrides = [override, *others] if override else others
        self.table.changes.overrides = self._labels_stale = True
        for assignment in self.table.unassigned:
            # Unscraped, it cannot be measured again, so its old size would keep it out for ever.
            if override and override.weight and override.matches(assignment.target.labels):
                assignment.measured = 0

    def set_draining(self, collector: Collector, draining: bool) -> None:
        others = (c for c in self.table.collectors.values() if c is not collector)
        if draining and collector.owned and not any(c.in_service for c in others):
            raise Refused(f"no other collector is in service to take over from {collector.name}")
        collector.draining = draining
        self.table.mark(collector)
        self._fleet_changed = True

    def note_polls(self, polls: Iterable[Poll]) -> None:
        for poll in sorted(polls, key=lambda poll: poll.at):
            if collector := self.table.collectors.get(poll.collector):
                self._liveness.hear(poll)
                collector.last_poll = poll.at
                if collector.lost and collector.name not in self._unready:
                    self._welcome_back(collector)
                handoffs.note_fetch(self.table, collector, poll)

    def reconcile(self, now: float) -> None:
        """Act on everything that has happened, and on the passing of time."""
        self._update_weights()
        if not self.fleet_is_known:
            return
        for collector in self.table.collectors.values():
            if not collector.lost and self._is_gone(collector.name):
                self._lose(collector, now)
            elif collector.quarantine:
                quarantine.clear_survivors(self.table, collector)
        handoffs.end_due(self.table, now)
        self._replacements.forget_old(now)

        if self.config.allocation_strategy is Strategy.LEAST_WEIGHTED:
            self._arrange_by_weight(now)
        elif self.table.changes or self._fleet_changed:
            self._arrange_by_labels(now)
        self._preferred, self._orphans, self._fleet_changed = {}, set(), False

    def is_oversize(self, assignment: Assignment) -> bool:
        max_load = self.config.steelyard.max_load
        return max_load is not None and assignment.weight > max_load

    def timeout(self, collector: Collector) -> float:
        """How long it may go without polling."""
        return self._liveness.timeout(collector.name, self.config.steelyard.lost_after)

    def _is_gone(self, name: str) -> bool:
        timeout = self.config.steelyard.lost_after
        return name in self._unready or self._liveness.is_overdue(name, timeout)

    def _arrange_by_weight(self, now: float) -> None:
        settings, replacements = self.config.steelyard, self._replacements
        round_due = now - self._last_round >= settings.rebalance.interval
        if not (self.table.changes or self._fleet_changed or round_due):
            return
        current = weighted.Pass(self.table, settings, self.filtered_out, self.exclusive, now)
        current.arrange(self._preferred, self._orphans, replacements.early)
        if not round_due:
            return
        self._last_round = now
        # By count, a round would undo a balance that the last allocator struck by size.
        is_blind = (
            self._adopted and settings.metricsd.load_pipeline and not self.resolver.has_measured
        )
        if settings.rebalances and not is_blind:
            flux = replacements.load_in_flux(now)
            self._round_unfinished = current.rebalance(flux, resume=self._round_unfinished)

    def _arrange_by_labels(self, now: float) -> None:
        table = self.table
        assignments = [table.assignments[i] for i in table.changes.served if i in table.assignments]
        if self._layout is None or self._fleet_changed:
            in_service = (c for c in table.collectors.values() if c.in_service)
            self._layout = unweighted.Layout(self.config, in_service, self._layout)
            assignments = list(table.assignments.values())
        self._layout.arrange(table, assignments, now)

    def _update_weights(self) -> None:
        if not (self._labels_stale or self._weights_stale):
            return
        self.resolver.overrides = (*self.table.overrides, *self.config.steelyard.weight_overrides)
        assignments = self.table.assignments.values()
        if self._labels_stale:
            self.resolver.start_over(assignments)
        unsettled = self.resolver.update_estimates(assignments)
        for assignment in assignments if self._labels_stale else unsettled:
            if assignment.discovered:
                self._weigh(assignment)
        self._labels_stale = self._weights_stale = False

    def _weigh(self, assignment: Assignment) -> None:
        dedicated = bool(assignment.override and assignment.override.dedicated)
        self.table.reweigh(assignment, *self.resolver.weigh(assignment), dedicated)
        _keep_in(self.exclusive, assignment, dedicated or self.is_oversize(assignment))

    def _succeed(self, assignment: Assignment, predecessor: Predecessor) -> None:
        assignment.inherited = predecessor.size
        self._preferred[assignment] = predecessor.owner
        self.table.mark(assignment)

    def _remove(self, assignment: Assignment, now: float) -> None:
        if replacements := self._replacements.depart(assignment, now):
            self._succeed(*replacements)
        self._preferred.pop(assignment, None)
        self.resolver.leave(assignment)
        self.table.remove(assignment)
        self.exclusive.discard(assignment)
        self.badly_annotated.discard(assignment)

    def _lose(self, collector: Collector, now: float) -> None:
        if self.config.allocation_strategy is Strategy.LEAST_WEIGHTED:
            for assignment in collector.assignments():
                if not assignment.handoff:
                    assignment.crash_count = quarantine.crash_count_after_loss(
                        assignment, collector
                    )
        self._take_targets_from(collector, now)
        collector.lost = self._fleet_changed = True
        self.table.mark(collector)

    def _welcome_back(self, collector: Collector) -> None:
        collector.lost, self._fleet_changed = False, True
        self.table.mark(collector)

    def _take_targets_from(self, collector: Collector, now: float) -> None:
        for assignment in list(collector.leaving_assignments()):
            self.table.end_handoff(assignment)
        for assignment in list(collector.assignments()):
            if assignment.handoff:
                self.table.assign(
                    assignment, assignment.handoff.previous, Reason.MOVE_CALLED_OFF, now
                )
            else:
                self.table.assign(assignment, None, Reason.NO_COLLECTOR, now)
                self._orphans.add(assignment)


def _keep_in(members: set[Assignment], assignment: Assignment, belongs: bool) -> None:
    if belongs:
        members.add(assignment)
    else:
        members.discard(assignment)
