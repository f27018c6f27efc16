"""Tells a collector that fails its targets from targets that are down, and decides what leaves it.

The proof is that a target works elsewhere. So when most of a collector's scrapes fail, a few of its
targets are tried on other collectors. If one works there, all the rest follow. If none does, the
targets are taken to be down, and stay where they are.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from allocator.placement.model import Assignment, Collector
from allocator.placement.outcomes import Fault, ScrapeHistory, report_timeout
from allocator.placement.table import AssignmentTable

FAULT_SECONDS = 600.0  # how long a collector gets nothing new after the last sign of a fault
AVOID_SECONDS = 1800.0  # how long a target is kept off a collector that failed it
TRIAL_TARGETS = 3
_TRIAL_DELAY_SECONDS = 5.0
_LATELY_SECONDS = 300.0
_SILENT_SECONDS = 45.0  # time to fetch and apply a new list

_Failing = list[tuple[Assignment, ScrapeHistory]]


@dataclass
class _Suspicion:
    since: float
    on_trial: _Failing = field(default_factory=list)


@dataclass
class FaultReview:
    evacuees: set[Assignment] = field(default_factory=set)  # should leave their owners
    have_changed: bool = False  # a fault has begun or ended, or a collector may be tried again


class FaultFinder:
    """Sets `Collector.fault` and `Assignment.avoided`."""

    def __init__(self, table: AssignmentTable) -> None:
        self._table = table
        self.are_widespread = False  # so many collectors have a fault that the cause is elsewhere
        self._failing: set[Assignment] = set()  # may include some that have recovered or gone
        self._avoiding: set[Assignment] = set()
        self._suspicions: dict[str, _Suspicion] = {}

    def note_failing(self, assignment: Assignment) -> None:
        self._failing.add(assignment)

    def note_down(self, assignment: Assignment) -> None:
        """Two collectors fail it at once."""
        if assignment.outcome:
            assignment.outcome.is_down = True

    def blame(self, name: str, assignment: Assignment, now: float) -> None:
        """The collector failed this target while another could scrape it."""
        self.avoid(name, assignment, now)
        if (collector := self._table.collectors.get(name)) and collector.reports:
            collector.reports.failed_targets[assignment.target.id] = now

    def avoid(self, name: str, assignment: Assignment, now: float) -> None:
        assignment.avoided = {**(assignment.avoided or {}), name: now + AVOID_SECONDS}
        self._avoiding.add(assignment)

    def review(self, now: float) -> FaultReview:
        findings = FaultReview(have_changed=self._expire_avoidance(now))
        failing, collectors = self._failing_by_owner(now), self._table.collectors.values()
        for collector in collectors:
            fault = _fault_of(collector, failing.get(collector, []), now)
            findings.have_changed |= fault is not collector.fault
            collector.fault = fault
        self._suspicions = {
            c.name: self._suspicions.get(c.name) or _Suspicion(now)
            for c in collectors
            if c.fault is Fault.SUSPECTED
        }

        # Emptying most of the fleet would only overload the rest.
        in_service = [collector for collector in collectors if collector.in_service]
        faulty = sum(collector.fault is not None for collector in in_service)
        were_widespread = self.are_widespread
        self.are_widespread = faulty > max(len(in_service) / 2, 1)
        findings.have_changed |= self.are_widespread != were_widespread
        if self.are_widespread:
            # Start the waits again, or the last collector to see an outage end would be tried.
            self._suspicions = {}
            return findings
        for collector in in_service:
            leaving = self._evacuees(collector, failing.get(collector, []), now)
            findings.evacuees.update(each for each in leaving if each.owner is collector)
        return findings

    def _evacuees(self, collector: Collector, failing: _Failing, now: float) -> list[Assignment]:
        if collector.fault is Fault.FAILS_SCRAPES:
            return list(collector.assignments())
        if collector.is_refusing(now):
            # One that has left another collector already may be the cause, so it stays.
            leaving = [a for a in collector.assignments() if not a.avoids_other_than(collector)]
            for assignment in leaving:
                self.avoid(collector.name, assignment, now)
            return leaving
        if suspicion := self._suspicions.get(collector.name):
            return _run_trial(suspicion, collector, failing, now)
        # A target that worked on its last owner, and never on this one, gets one more try.
        return [
            assignment
            for assignment, outcome in failing
            if outcome.up_on not in ("", collector.name)
            and outcome.up_at > assignment.since - _LATELY_SECONDS
            and not (outcome.is_down or assignment.handoff)
        ]

    def _failing_by_owner(self, now: float) -> dict[Collector, _Failing]:
        present, found = self._table.assignments, defaultdict(list)
        for assignment in list(self._failing):
            outcome, owner = assignment.outcome, assignment.owner
            is_present = present.get(assignment.target.id) is assignment
            if outcome and is_present:
                _forget_old_failures(outcome, assignment.target.interval, now)
            if not (outcome and is_present and any(log.is_failing for log in outcome.logs)):
                self._failing.remove(assignment)
            elif owner and assignment.fails_on(owner):
                found[owner].append((assignment, outcome))
        return found

    def _expire_avoidance(self, now: float) -> bool:
        has_expired = False
        for assignment in list(self._avoiding):
            avoided = assignment.avoided or {}
            remaining = {name: until for name, until in avoided.items() if until > now}
            has_expired |= len(remaining) < len(avoided)
            assignment.avoided = remaining or None
            if not remaining:
                self._avoiding.remove(assignment)
        return has_expired


def _forget_old_failures(outcome: ScrapeHistory, scrape_interval: float, now: float) -> None:
    """Those of a collector that has stopped reporting the target."""
    oldest = now - max(FAULT_SECONDS, report_timeout(scrape_interval))
    for log in outcome.logs:
        if log.failed_at < oldest:
            log.failures = 0
            (outcome.failed_on or set()).discard(log.collector)


def _fault_of(collector: Collector, failing: _Failing, now: float) -> Fault | None:
    if not (reports := collector.reports):
        return None
    if reports.refused_at and now - reports.refused_at < FAULT_SECONDS:
        return Fault.REFUSES_DATA
    proven = {i: at for i, at in reports.failed_targets.items() if now - at < FAULT_SECONDS}
    reports.failed_targets = proven
    unexplained = {assignment.target.id for assignment, outcome in failing if not outcome.is_down}
    logs = (
        (each.log_of(collector) for each in collector.assignments())
        if proven or unexplained
        else ()
    )
    working = sum(log is not None and log.up_at > 0 and not log.is_failing for log in logs)
    if proven and len(proven.keys() | unexplained) > working:
        return Fault.FAILS_SCRAPES
    if len(unexplained) > max(working, 1):
        return Fault.SUSPECTED
    return Fault.STOPPED_REPORTING if _has_stopped_reporting(collector, now) else None


def _has_stopped_reporting(collector: Collector, now: float) -> bool:
    last = collector.reports.scrapes_at if collector.reports else 0
    return 0 < last < now - _SILENT_SECONDS and any(
        now - max(each.since, last) > _SILENT_SECONDS + report_timeout(each.target.interval)
        for each in collector.assignments()
    )


def _run_trial(
    suspicion: _Suspicion, collector: Collector, failing: _Failing, now: float
) -> list[Assignment]:
    """The targets to try on other collectors now."""
    # Wait a scrape interval, to see whether the other collectors' scrapes fail too.
    interval = median(assignment.target.interval for assignment, _ in failing)
    if now - suspicion.since < interval + _TRIAL_DELAY_SECONDS:
        return []
    on_trial = [
        (assignment, outcome)
        for assignment, outcome in suspicion.on_trial
        if assignment.fails_on(collector) and assignment.is_listed
    ]
    suspicion.on_trial = on_trial = on_trial or _pick_for_trial(failing)
    if all(outcome.is_down for _, outcome in on_trial):
        for _, outcome in failing:
            outcome.is_down = True
    return [assignment for assignment, outcome in on_trial if not outcome.is_down]


def _pick_for_trial(failing: Sequence[tuple[Assignment, ScrapeHistory]]) -> _Failing:
    """Light ones that worked until lately. One that has long been down would prove nothing."""
    candidates = [(assignment, outcome) for assignment, outcome in failing if not outcome.is_down]
    lately = max(outcome.up_at for _, outcome in candidates) - _LATELY_SECONDS
    candidates.sort(key=lambda pair: (pair[1].up_at < lately, pair[0].weight, pair[0].target.id))
    return candidates[:TRIAL_TARGETS]
