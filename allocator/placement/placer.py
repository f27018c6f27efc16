"""The leader's policy: what each event does to the allocation."""

import dataclasses
from collections.abc import Collection, Container, Iterable, Sequence
from typing import assert_never

from allocator.config.jobs import Job
from allocator.config.top_level import ConfigFile
from allocator.placement import events, handoffs, health, strategies, suspects
from allocator.placement.allocation import Allocation
from allocator.placement.faults import FaultFinder, FaultReview
from allocator.placement.fleet import FleetTracker
from allocator.placement.model import (
    SUSPECT_CRASH_COUNT,
    WHOLE_FLEET,
    Assignment,
    PoolKey,
    Reason,
    SizeSource,
    WeightSource,
)
from allocator.placement.partition import Partition
from allocator.placement.pool import Pool
from allocator.placement.replacements import Predecessor, ReplacementTracker
from allocator.placement.scrapes import ScrapeTracker
from allocator.placement.strategies.base import Strategy
from allocator.placement.weights import WeightResolver
from allocator.targets.target import Target

MAX_OVERRIDES = 1000
# A review passes over every target. In a large fleet, do one only as often as this rate allows.
_REVIEWED_PER_SECOND = 10_000
_SMALL_FLEET = 1000


class Refused(Exception):
    """An operator's request that cannot be carried out as things stand. Nothing has changed."""


class Placer:
    """`apply` records what has happened, and `reconcile` then places targets to match.

    They are apart so that a burst of events pays for one placement. The same events at the same
    times always give the same owners.
    """

    def __init__(self, allocation: Allocation, now: float) -> None:
        self._allocation, self._table = allocation, allocation.table
        allocation.placing_since = self._next_review = now
        self._strategies: dict[PoolKey, Strategy] = {}
        self._partition = Partition(allocation)
        self._knows_labels = True  # the collectors'
        self._weights = WeightResolver(allocation)
        self._faults = FaultFinder(self._table)
        self._scrapes = ScrapeTracker(self._table, self._weights, self._faults)
        self._replacements = ReplacementTracker()
        self._fleet = FleetTracker(allocation)
        self._has_adopted = False

        # What the strategy is told at the next `reconcile`. Pool describes each.
        self._preferred: dict[Assignment, str | None] = {}
        self._settings_changed = False
        self._configure(allocation.config, now)

    def apply(self, event: events.Event, now: float) -> None:  # noqa: C901
        """Raises Refused, for an operator's request only."""
        match event:
            case events.ConfigChanged(config):
                self._configure(config, now)
            case events.JobsChanged(jobs):
                self._set_jobs(jobs, now)
            case events.CollectorsChanged(members, unready, pods, has_labels):
                self._knows_labels = has_labels
                self._fleet.set_members(members, unready, pods, now)
            case events.NodesChanged(zones):
                self._partition.set_node_zones(zones)
            case events.CollectorsFiltered(names):
                self._allocation.filtered_out = names
            case events.CollectorsPolled(polls):
                self._fleet.note_polls(polls)
            case events.TargetsAdopted(served):
                self._adopt(served, now)
            case events.TargetsListed(job, targets):
                self._set_targets(job, targets, now)
            case events.TargetsChanged(changed, removed):
                self._update_targets(changed, removed, now)
            case events.LoadsReported(key_labels, loads):
                self._weights.set_loads(key_labels, loads, now)
            case events.LoadsScaled(factor):
                self._weights.scale(factor)
            case events.LoadsInterrupted():
                self._weights.interrupt_loads(now)
            case events.ScrapesReported():
                if self._allocation.config.steelyard.reports.enabled:
                    self._scrapes.take(event, now)
            case events.TargetsSampled():
                self._note_samples(event, now)
            case events.DrainRequested(name, draining):
                self._set_draining(name, draining)
            case events.OverrideRequested():
                self._set_override(event)
            case events.SuspectsCleared(target_ids):
                self._clear_suspects(target_ids)
            case events.ReplicasCounted(count):
                self._fleet.set_replicas(count)
            case _:
                assert_never(event)

    def reconcile(self, now: float, *, surveys_health: bool = True) -> None:
        """Acts on the events so far, and on the passing of time."""
        self._weights.update()
        targets = len(self._table.assignments)
        is_review_due = targets <= _SMALL_FLEET or now >= self._next_review
        if is_review_due:
            self._weights.review(now)
            self._weights.update()
        settings = self._allocation.config.steelyard
        awaits_labels = not self._knows_labels and (settings.pools or settings.zones.enabled)
        if self._allocation.fleet_is_known and not awaits_labels:
            self._review_fleet(now)
            if not self._allocation.sees_every_poll:
                handoffs.assume_fetches(self._table, now)
            handoffs.advance(self._table, self._faults, now)
            self._arrange(self._faults.review(now) if is_review_due else FaultReview(), now)
        if is_review_due and surveys_health:
            self._next_review = now + targets / _REVIEWED_PER_SECOND
            self._allocation.health = health.survey(
                self._allocation, now, faults_are_widespread=self._faults.are_widespread
            )

    def resign(self) -> None:
        """Removes from the table what only a leader keeps up to date. Do not use it afterwards."""
        self._scrapes.forget()
        for collector in self._table.collectors.values():
            collector.job_polls, collector.pool_key = {}, WHOLE_FLEET
            collector.pod = collector.away_since = None
            collector.terminating = collector.on_probation = False
        for assignment in self._table.assignments.values():
            assignment.size_source, assignment.has_load = None, False
            assignment.home = assignment.pool_key = WHOLE_FLEET
            self._table.set_former_owners(assignment, ())

    def _review_fleet(self, now: float) -> None:
        settings, evidence = self._allocation.config.steelyard, None
        if self._isolates_suspects:
            has_sizes = self._table.by_source[WeightSource.MEASURED] > 0
            evidence = suspects.Evidence(settings.stable_after, has_sizes)
        self._fleet.review(now, evidence)

    def _arrange(self, findings: FaultReview, now: float) -> None:
        self._replacements.forget_old(now)
        whole, partition = self._whole_fleet(findings), self._partition
        if partition.update(now, fleet_changed=whole.fleet_changed):
            whole = dataclasses.replace(whole, fleet_changed=True)
        pools = list(partition.split(whole)) if partition.is_split else [whole]
        last, self._strategies = self._strategies, {}
        for pool in pools:
            strategy = last.get(pool.key) or self._new_strategy()
            self._strategies[pool.key] = strategy
            is_new = pool.key not in last
            strategy.arrange(dataclasses.replace(pool, fleet_changed=True) if is_new else pool, now)
        partition.enforce_pools(now)
        self._preferred, self._settings_changed = {}, False

    def _new_strategy(self) -> Strategy:
        return strategies.create(self._allocation.config, self._allocation.placing_since)

    def _whole_fleet(self, findings: FaultReview) -> Pool:
        table, settings = self._table, self._allocation.config.steelyard
        expects_loads = settings.measures and not self._weights.has_measured
        fleet = self._fleet.take_changes()
        return Pool(
            table=table,
            key=WHOLE_FLEET,
            giants=(),
            strays=(),
            settings=settings,
            collectors=table.collectors,
            assignments=table.assignments,
            unassigned=table.unassigned,
            exclusive=table.exclusive,
            suspects=table.suspects,
            displaced=table.displaced,
            placing_since=self._allocation.placing_since,
            filtered_out=self._allocation.filtered_out,
            fleet_changed=fleet.any or self._settings_changed or findings.have_changed,
            fleet_has_grown=fleet.has_grown,
            preferred=self._preferred,
            orphans=fleet.orphans,
            evacuees=findings.evacuees,
            heeds_faults=not self._faults.are_widespread,
            replacements=self._replacements,
            # After --adopt-from, wait for measured sizes. Rebalancing on default weights would
            # undo the adopted placement.
            may_rebalance=settings.rebalances and not (self._has_adopted and expects_loads),
        )

    # Configuration and requests

    def _configure(self, config: ConfigFile, now: float) -> None:
        if strategies.chosen_by(config) != strategies.chosen_by(self._allocation.config):
            self._strategies = {}
        self._isolates_suspects = strategies.create(config, now).isolates_suspects
        self._partition.invalidate()
        self._allocation.set_config(config)
        if not config.prometheus_cr.enabled:
            self._set_jobs(config.config.jobs(), now)
        if not config.watches_collectors:
            self._fleet.set_members(config.steelyard.collectors, (), {}, now)
        self._fleet.set_capacities()
        if not config.steelyard.metricsd.load_pipeline:
            self._weights.set_loads((), {}, now)
        if not config.steelyard.measures:
            self._weights.forget_sizes()
        if not config.steelyard.reports.enabled:
            self._scrapes.forget()
        if not config.steelyard.metricsd.collector_pipeline:
            self._allocation.filtered_out = ()
        self._weights.invalidate_matches()
        self._settings_changed = True

    def _set_override(self, request: events.OverrideRequested) -> None:
        table, override = self._table, request.override
        others = [each for each in table.overrides if each.patterns != request.patterns]
        if override is None and len(others) == len(table.overrides):
            raise Refused("no override has exactly these patterns, except perhaps in the file")
        if len(others) >= MAX_OVERRIDES:
            raise Refused(f"the limit of {MAX_OVERRIDES:,} overrides has been reached")
        table.set_overrides([override, *others] if override else others)
        self._weights.invalidate_matches()
        for assignment in table.unassigned:
            # Nobody scrapes it, so it is never measured again. If it kept a size that fits
            # nowhere, it would stay unassigned for ever.
            if override and override.weight and override.matches(assignment.target.labels):
                self._weights.forget_size(assignment)
                assignment.outcome = None

    def _set_draining(self, name: str, draining: bool) -> None:
        collectors = self._table.collectors
        if not (collector := collectors.get(name)):
            raise Refused(f"{name} is no longer a collector")
        if draining and self._allocation.has_peers:
            raise Refused("the other replicas would not know of it: start all with --leader-elect")
        if draining and collector.owned and not self._table.has_stand_in(collector):
            other = "of its pool " if self._allocation.config.steelyard.pools else ""
            raise Refused(f"no other collector {other}is in service to take over from {name}")
        self._table.update_collector(collector, draining=draining)
        self._settings_changed = True

    def _clear_suspects(self, target_ids: Container[int]) -> None:
        for assignment in list(self._table.suspects):
            if assignment.target.id in target_ids:
                self._table.set_crash_count(assignment, 0)

    # Jobs and targets

    def _set_jobs(self, jobs: Collection[Job], now: float) -> None:
        table, names = self._table, {job.job_name for job in jobs}
        self._allocation.set_jobs(jobs)
        self._allocation.known_jobs &= names
        if gone := (+table.by_job).keys() - names:
            for assignment in [a for a in table.assignments.values() if a.target.job in gone]:
                self._remove(assignment, now)
        for collector in table.collectors.values():
            unfetched = {job: each for job, each in collector.unfetched.items() if job in names}
            table.update_collector(collector, unfetched=unfetched)
            collector.job_polls = {job: p for job, p in collector.job_polls.items() if job in names}

    def _adopt(self, served: Iterable[tuple[Target, Sequence[str]]], now: float) -> None:
        table = self._table
        for target, names in served:
            if target.id not in table.assignments:
                table.add(assignment := Assignment(target, since=now))
                self._partition.add(assignment)
                # Two collectors mean a handoff. Finishing it in either direction is safe.
                for name in names[:2]:
                    if not self._allocation.fleet_is_known:  # trust the name until they are listed
                        table.ensure_collector(name)
                    if (collector := table.collectors.get(name)) and not collector.lost:
                        table.assign(assignment, collector, Reason.ADOPTED, now, overlap=True)
        self._has_adopted = True

    def _set_targets(self, job: str, targets: Sequence[Target], now: float) -> None:
        assignments, gone = self._table.assignments, []
        # Count before scanning, or a restart with 1,000 jobs would scan every target 1,000 times.
        if sum(target.id in assignments for target in targets) < self._table.by_job[job]:
            ids = {target.id for target in targets}
            gone = [i for i, a in assignments.items() if a.target.job == job and i not in ids]
        self._weights.invalidate_estimates()
        self._update_targets(targets, gone, now)
        self._allocation.known_jobs.add(job)

    def _update_targets(
        self, changed: Sequence[Target], removed: Iterable[int], now: float
    ) -> None:
        table, assignments = self._table, self._table.assignments
        for target_id in removed:
            self._remove(assignments[target_id], now)
        predecessors = self._replacements.claim([t for t in changed if t.id not in assignments])
        for target in changed:
            if (assignment := assignments.get(target.id)) is None:
                table.add(assignment := Assignment(target, since=now))
                self._scrapes.add(assignment)
                if predecessor := predecessors.get(target.id):
                    self._inherit(assignment, predecessor)
                elif target.job in self._allocation.known_jobs:
                    self._replacements.note_arrival(assignment, now)
            else:
                was_discovered = assignment.discovered
                if assignment.target != target:
                    table.set_target(assignment, target)
                if not was_discovered:
                    self._scrapes.add(assignment)
            self._weights.add(assignment)
            self._partition.add(assignment)

    def _note_samples(self, event: events.TargetsSampled, now: float) -> None:
        for target_id in (*event.sizes, *event.errors):
            assignment = self._table.assignments.get(target_id)
            if assignment and assignment.discovered:
                assignment.sampling_error = event.errors.get(target_id, "")
                if (size := event.sizes.get(target_id)) is not None:
                    self._weights.note_size(assignment, size, SizeSource.SAMPLING, now)

    def _remove(self, assignment: Assignment, now: float) -> None:
        if replacement := self._replacements.note_departure(assignment, now):
            self._inherit(*replacement)
        self._preferred.pop(assignment, None)
        self._weights.remove(assignment)
        self._partition.remove(assignment)
        self._scrapes.remove(assignment)
        self._table.remove(assignment)

    def _inherit(self, successor: Assignment, predecessor: Predecessor) -> None:
        self._table.set_inherited(successor, predecessor.size)
        self._preferred[successor] = predecessor.owner
        # A new pod may be the cure, so it gets a trial at once, unless it is scraped already.
        if predecessor.was_suspect and successor.owner is None and successor.target.workload:
            self._table.set_crash_count(successor, SUSPECT_CRASH_COUNT)
