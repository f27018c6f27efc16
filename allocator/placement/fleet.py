"""Follows the collectors: which are there, which are on their way out, and which have failed."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from allocator.config.settings import ListedCollector
from allocator.placement import handoffs, suspects
from allocator.placement.allocation import Allocation
from allocator.placement.model import (
    Assignment,
    Collector,
    CollectorPod,
    Loss,
    LossCause,
    Poll,
    Reason,
)

RETURN_SECONDS = 30.0  # how long a StatefulSet's pod may take to be made again
# Two crashes this close are one crash loop: the kubelet waits up to five minutes between starts.
_CRASH_LOOP_SECONDS = 600.0
_LONGEST_PROBATION = 3600.0
_GIB = 2**30


class FleetChanges(NamedTuple):
    any: bool
    has_grown: bool
    orphans: set[Assignment]  # targets whose owner was lost or removed


@dataclass
class _Probation:
    seconds: float  # for which it must poll before it is refilled
    began: float | None = None  # None while it is still lost


class FleetTracker:
    def __init__(self, allocation: Allocation) -> None:
        self._allocation, self._table = allocation, allocation.table
        self._members: Mapping[str, ListedCollector] = {}
        self._unready: frozenset[str] = frozenset()
        self._exits: list[tuple[str, LossCause]] = []  # of containers, since the last `review`
        self._probations: dict[str, _Probation] = {}  # each collector's latest
        self._has_changed = self._has_grown = False
        self._orphans: set[Assignment] = set()

    def take_changes(self) -> FleetChanges:
        changes = FleetChanges(self._has_changed, self._has_grown, self._orphans)
        self._has_changed, self._has_grown, self._orphans = False, False, set()
        return changes

    def set_members(
        self,
        members: Iterable[ListedCollector],
        unready: Collection[str],
        pods: Mapping[str, CollectorPod],
        now: float,
    ) -> None:
        table = self._table
        self._members = {m.name: m for m in members if not _has_stopped(pods.get(m.name))}
        for name in sorted(table.collectors.keys() - self._members.keys()):
            self._note_absence(table.collectors[name], pods.get(name), now)
        for name, member in self._members.items():
            self._has_grown |= name not in table.collectors
            collector = table.ensure_collector(name)
            collector.node, collector.zone, collector.labels = (
                member.node,
                member.zone,
                member.labels,
            )
            self._set_pod(collector, pods.get(name))
            if name in self._unready and name not in unready:
                self._restore(collector, now)
        self._unready = frozenset(unready)
        self.set_capacities()
        self._allocation.liveness.expect(table.collectors.keys() - unready)
        self._allocation.fleet_is_known = self._has_changed = True

    def set_capacities(self) -> None:
        """By memory limit, a pod that has none counts as large as the largest that has one."""
        collectors = [self._table.collectors[name] for name in self._members]
        largest = 0
        if self._allocation.config.steelyard.capacity_from == "memory_limit":
            largest = max((collector.memory_limit for collector in collectors), default=0)
        for collector in collectors:
            by_limit = (collector.memory_limit or largest) / _GIB if largest else None
            collector.capacity = by_limit or self._members[collector.name].capacity

    def set_replicas(self, count: int) -> None:
        """With peers, forget what polls have shown: they saw others, and all must agree."""
        allocation = self._allocation
        allocation.replicas = count
        allocation.liveness.restart()
        for collector in self._table.collectors.values() if allocation.has_peers else ():
            if collector.name not in self._unready:
                self._table.update_collector(collector, lost=False)
            collector.on_probation, self._has_changed = False, True

    def note_polls(self, polls: Iterable[Poll]) -> None:
        for poll in sorted(polls, key=lambda poll: poll.at):
            if collector := self._table.collectors.get(poll.collector):
                self._allocation.liveness.hear(poll)
                collector.last_poll = poll.at
                if poll.job:
                    collector.job_polls[poll.job] = poll
                if collector.name not in self._unready:
                    self._restore(collector, poll.at)
                handoffs.note_fetch(self._table, collector, poll)

    def review(self, now: float, evidence: suspects.Evidence | None) -> None:
        """Acts on crashes and on the passing of time. Without `evidence`, no target is blamed."""
        collectors, exits, self._exits = self._table.collectors, self._exits, []
        crashed = {name for name, _ in exits}
        for name, cause in exits:
            if name in collectors:
                is_widespread = self._are_crashes_widespread(crashed, now)
                found = evidence and evidence._replace(is_widespread=is_widespread)
                self._note_exit(collectors[name], cause, now, found)
        for collector in list(collectors.values()):
            if collector.away_since is not None and now - collector.away_since >= RETURN_SECONDS:
                self._remove(collector, now)
            elif not collector.lost and (why := self._why_gone(collector)):
                self._note_loss(collector, why, now, evidence)
                self._lose(collector, why, now)
            elif collector.on_probation and self._has_proved_stable(collector):
                collector.on_probation, self._has_changed = False, True

    # Pods

    def _note_absence(self, collector: Collector, pod: CollectorPod | None, now: float) -> None:
        """A StatefulSet makes its pod again under the same name, so that one is waited for."""
        pod = pod or collector.pod
        if not (pod and pod.keeps_name) or collector.lost:
            self._remove(collector, now)
        elif collector.away_since is None:
            self._end_handoffs_from(collector)
            collector.away_since = now
            collector.terminating = not collector.owned  # what it still owns waits for it

    def _set_pod(self, collector: Collector, pod: CollectorPod | None) -> None:
        last, collector.pod, collector.away_since = collector.pod, pod, None
        collector.terminating = pod is not None and pod.terminating
        if pod and last and pod.uid != last.uid:
            self._end_handoffs_from(collector)
            self._allocation.liveness.forget(collector.name)
            self._probations.pop(collector.name, None)
            self._table.update_collector(collector, lost=False)
            collector.on_probation, collector.crashed_at = False, 0.0
        elif pod and last and pod.restarts > last.restarts and not pod.terminating:
            cause = LossCause.OOM_KILLED if pod.last_exit == "OOMKilled" else LossCause.CRASHED
            self._exits.append((collector.name, cause))

    def _note_exit(
        self, collector: Collector, cause: LossCause, now: float, evidence: suspects.Evidence | None
    ) -> None:
        """The kubelet starts it again, so it keeps its targets unless that would do no good."""
        is_looping = now - collector.crashed_at < _CRASH_LOOP_SECONDS and cause is LossCause.CRASHED
        has_suspects = self._note_loss(collector, cause, now, evidence)
        collector.crashed_at = now
        is_hopeless = is_looping and evidence is not None and not evidence.is_widespread
        if not collector.lost and (has_suspects or is_hopeless):
            if self._table.has_stand_in(collector):
                self._lose(collector, cause, now)
            else:
                for assignment in [a for a in collector.assignments() if a.suspect]:
                    self._table.assign(assignment, None, Reason.AWAITING_TRIAL, now)

    def _are_crashes_widespread(self, just_crashed: Collection[str], now: float) -> bool:
        """One collector that lives shows that the cause is not their config, or their store."""
        crashed = [
            c.name in just_crashed or now - c.crashed_at < _CRASH_LOOP_SECONDS
            for c in self._table.collectors.values()
            if not (c.quarantine or c.is_emptying)
            if not c.lost or now - c.crashed_at < _CRASH_LOOP_SECONDS
        ]
        return len(crashed) > 1 and all(crashed)

    # Losses

    def _why_gone(self, collector: Collector) -> LossCause | None:
        allocation = self._allocation
        if collector.name in self._unready:
            return LossCause.NOT_READY
        lost_after = allocation.config.steelyard.lost_after
        if allocation.sees_every_poll and allocation.liveness.is_overdue(
            collector.name, lost_after
        ):
            return LossCause.STOPPED_POLLING
        return None

    def _note_loss(
        self, collector: Collector, cause: LossCause, now: float, evidence: suspects.Evidence | None
    ) -> bool:
        """Records it, and blames its targets. Returns whether any of them is a suspect."""
        if not (collector.owned or collector.in_service or cause is LossCause.OOM_KILLED):
            return False  # it was drained, or is known to be lost
        is_planned = cause is LossCause.REMOVED or collector.away_since is not None
        is_own_fault = cause is not LossCause.OOM_KILLED and self._is_flapping(collector, now)
        blamed = []
        if evidence and not (is_planned or is_own_fault):
            blamed = suspects.blame(self._table, collector, cause, evidence)
        likeliest = suspects.likeliest(collector, blamed, cause)
        self._table.note_loss(
            Loss(
                collector.name,
                now,
                cause,
                collector.scraped_load,
                likeliest.target if likeliest else None,
                likeliest.weight if likeliest else 0,
                collector.memory_limit,
                while_lost=collector.lost,
                last_poll=collector.last_poll,
            )
        )
        return bool(blamed)

    def _lose(self, collector: Collector, cause: LossCause, now: float) -> None:
        ran_out_of_memory = cause is LossCause.OOM_KILLED  # its targets' fault, and not its own
        if self._allocation.sees_every_poll and not ran_out_of_memory:
            self._begin_probation(collector, now)
        suspects.keep_for_trials(self._table, collector, cause)
        self._take_targets_from(collector, now)
        self._table.update_collector(collector, lost=True)
        self._has_changed = True

    def _remove(self, collector: Collector, now: float) -> None:
        self._note_loss(collector, LossCause.REMOVED, now, None)
        self._take_targets_from(collector, now)
        self._table.remove_collector(collector.name)
        self._allocation.liveness.forget(collector.name)
        self._probations.pop(collector.name, None)
        self._has_changed = True

    def _take_targets_from(self, collector: Collector, now: float) -> None:
        table = self._table
        self._end_handoffs_from(collector)
        for assignment in list(collector.assignments()):
            if assignment.handoff:
                table.assign(assignment, assignment.handoff.previous, Reason.MOVE_CALLED_OFF, now)
            else:
                table.assign(assignment, None, Reason.NO_COLLECTOR, now)
                self._orphans.add(assignment)
            if not assignment.suspect:
                table.add_former_owner(assignment, collector.name)

    def _end_handoffs_from(self, collector: Collector) -> None:
        for assignment in list(collector.leaving_assignments()):
            self._table.end_handoff(assignment)

    # Returns

    def _is_flapping(self, collector: Collector, now: float) -> bool:
        """Whether it was on probation within the hour. A quarantine collector has an excuse."""
        last = self._probations.get(collector.name)
        if last is None or last.began is None or collector.quarantine:
            return False
        return now - last.began - last.seconds < _LONGEST_PROBATION

    def _begin_probation(self, collector: Collector, now: float) -> None:
        """It is twice as long as the last, if that has proved too short."""
        seconds = self._allocation.config.steelyard.stable_after
        if self._is_flapping(collector, now):
            last = self._probations[collector.name].seconds
            longer = last if collector.on_probation else 2 * last
            seconds = max(seconds, min(longer, _LONGEST_PROBATION))
        self._probations[collector.name] = _Probation(seconds)
        collector.on_probation = True

    def _restore(self, collector: Collector, now: float) -> None:
        if collector.lost:
            self._table.update_collector(collector, lost=False)
            self._has_changed = True
            if collector.on_probation:
                self._probations[collector.name].began = now

    def _has_proved_stable(self, collector: Collector) -> bool:
        probation = self._probations[collector.name]
        if probation.began is None or collector.last_poll is None:
            return False
        return collector.last_poll - probation.began >= probation.seconds


def _has_stopped(pod: CollectorPod | None) -> bool:
    """Without a preStop hook, the collector is told to stop as soon as its pod is deleted."""
    return pod is not None and pod.terminating and not pod.has_pre_stop
