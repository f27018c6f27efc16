"""Takes in collectors' reports: which scrapes worked, and how large they were."""

from collections.abc import Mapping
from itertools import islice

from allocator.placement.events import CollectorReport, ScrapeReport, ScrapesReported
from allocator.placement.faults import FaultFinder
from allocator.placement.model import Assignment, Collector, SizeSource
from allocator.placement.outcomes import (
    REFUSING_SECONDS,
    CollectorReports,
    ScrapeHistory,
    ScrapeLog,
    report_timeout,
)
from allocator.placement.report_join import TargetIndex
from allocator.placement.table import AssignmentTable
from allocator.placement.weights import WeightResolver
from allocator.targets import shown
from steelyard.daemon.label_secrets import masked_labels

# A size is the largest in this window and the one before, so it rises at once and falls slowly.
PEAK_WINDOW_SECONDS = 450.0
CLOCK_AHEAD_SECONDS = 30.0  # how far a collector's clock may be ahead of ours
_MAX_COUNTERS = 100
_EXAMPLE_LABELS = 40
_EXAMPLE_LENGTH = 200
_EXAMPLE_KEPT_SECONDS = 60.0  # since masking one takes a pass over its collector's targets


class ScrapeTracker:
    """A report that is late, repeated or about another collector's target changes only a count."""

    def __init__(
        self, table: AssignmentTable, weights: WeightResolver, faults: FaultFinder
    ) -> None:
        self._table, self._weights, self._faults = table, weights, faults
        self._index: TargetIndex | None = None  # built at the first report

    def add(self, assignment: Assignment) -> None:
        """Call it when a target has been discovered for the first time."""
        if self._index:
            self._index.add(assignment)

    def remove(self, assignment: Assignment) -> None:
        if self._index:
            self._index.remove(assignment)

    def forget(self) -> None:
        """Discards all that reports have shown."""
        if self._index:
            self._index = None
            for assignment in self._table.assignments.values():
                assignment.outcome = assignment.avoided = None
            for collector in self._table.collectors.values():
                collector.reports = collector.fault = None

    def take(self, event: ScrapesReported, now: float) -> None:
        if not (collector := self._table.collectors.get(event.collector)):
            return
        index = self._index = self._index or TargetIndex(self._table.assignments.values())
        reports = collector.reports = collector.reports or CollectorReports(now)
        reports.last_at = now
        if event.own:
            _take_own(reports, event.own, now)
        for scrape in sorted(event.scrapes, key=lambda scrape: scrape.at):
            reports.scrapes_at = now
            found = index.find(scrape.labels)
            held = [each for each in found if collector in each.scrapers]
            if found and not held and _may_have_old_lists(collector, now):
                continue  # it has just handed this target on
            is_ambiguous = len(held) > 1
            is_new = [self._take_scrape(a, collector, scrape, is_ambiguous, now) for a in held]
            if len(held) != 1:
                _note_unmatched(collector, reports, scrape, is_ambiguous, now)
            elif all(is_new):
                reports.matched += 1
            else:
                reports.untimely += 1

    def _take_scrape(
        self,
        assignment: Assignment,
        collector: Collector,
        scrape: ScrapeReport,
        is_ambiguous: bool,
        now: float,
    ) -> bool:
        """Returns whether it was timely and new.

        An ambiguous report may be another target's. It gives no size, but its `up` is noted, so
        that the targets count as failing when all of them fail.
        """
        timeout = report_timeout(assignment.target.interval)
        if not -CLOCK_AHEAD_SECONDS <= now - scrape.at <= timeout:
            return False
        outcome, log = _records_for(assignment, collector, now)
        log.is_ambiguous = is_ambiguous
        has_new_up = scrape.up is not None and scrape.at > log.latest
        if has_new_up and scrape.up:
            _note_success(outcome, log, scrape.at)
        elif has_new_up:
            self._note_failure(assignment, outcome, log, scrape.at, now)
        elif scrape.up is False:  # out of order, but its size must still be refused
            log.failed_at = max(log.failed_at, scrape.at)
        if is_ambiguous:
            return has_new_up

        if scrape.at >= log.latest and log.failures == 0:
            if scrape.samples_kept is not None:
                outcome.samples_kept = scrape.samples_kept
            if scrape.duration is not None:
                outcome.duration = scrape.duration
        # Remote write may send a scrape's size and its `up` in different requests, in any order.
        self._take_pending_size(assignment, outcome, log, now)
        has_new_size = scrape.samples is not None and scrape.at > log.samples_at
        if has_new_size and log.pending_samples is None:
            log.pending_samples, log.samples_at = scrape.samples, scrape.at
            self._take_pending_size(assignment, outcome, log, now)
        return has_new_up or has_new_size or (scrape.up is None and scrape.samples is None)

    def _note_failure(
        self, assignment: Assignment, outcome: ScrapeHistory, log: ScrapeLog, at: float, now: float
    ) -> None:
        log.failing_since = log.failing_since if log.failures else at
        log.failed_at = at
        log.failures += 1
        if log.is_failing:
            outcome.failed_on = {*(outcome.failed_on or ()), log.collector}
            outcome.is_down |= len(outcome.failed_on) > 1
            self._faults.note_failing(assignment)
            # It failed both before and after another's success, so the target was not just down.
            if outcome.up_on != log.collector and log.failing_since <= outcome.up_at <= at:
                self._faults.blame(log.collector, assignment, now)

    def _take_pending_size(
        self, assignment: Assignment, outcome: ScrapeHistory, log: ScrapeLog, now: float
    ) -> None:
        if log.pending_samples is None or log.samples_at > log.latest:
            return
        samples, log.pending_samples = log.pending_samples, None
        if log.samples_at <= log.failed_at or (samples == 0 and log.samples_at != log.up_at):
            return  # a failed scrape counts no samples, or only some
        if now - outcome.window_start >= PEAK_WINDOW_SECONDS:
            outcome.previous_peak, outcome.peak, outcome.window_start = outcome.peak, 0, now
        outcome.peak = max(outcome.peak, samples)
        size = max(outcome.peak, outcome.previous_peak)
        self._weights.note_size(assignment, size, SizeSource.REPORTS, now)


def _note_success(outcome: ScrapeHistory, log: ScrapeLog, at: float) -> None:
    log.up_at, log.failures = at, 0
    if at > outcome.up_at:
        outcome.up_at, outcome.up_on = at, log.collector
        outcome.failed_on, outcome.is_down = None, False


def _records_for(
    assignment: Assignment, collector: Collector, now: float
) -> tuple[ScrapeHistory, ScrapeLog]:
    if assignment.outcome is None:
        # A stored size may be a peak. Keep it for a window, so that a restart moves nothing.
        stored = assignment.measured if assignment.size_source is None else 0
        assignment.outcome = ScrapeHistory(previous_peak=stored, window_start=now)
    outcome = assignment.outcome
    log = outcome.log_of(collector.name)
    if log is None or len(outcome.logs) > len(assignment.scrapers):
        log = log or ScrapeLog(collector.name)
        others = {each.name for each in assignment.scrapers if each is not collector}
        outcome.logs = (log, *(each for each in outcome.logs if each.collector in others))
    return outcome, log


def _may_have_old_lists(collector: Collector, now: float) -> bool:
    """For a while, a collector goes on scraping the targets that it has lost."""
    return bool(collector.unfetched) or now < collector.quiet_at


def _note_unmatched(
    collector: Collector,
    reports: CollectorReports,
    scrape: ScrapeReport,
    is_ambiguous: bool,
    now: float,
) -> None:
    reports.unmatched += 1
    if reports.unmatched_example and now - reports.example_at < _EXAMPLE_KEPT_SECONDS:
        return
    # It may be a target that discovery has just removed, which would be no use as an example.
    if is_ambiguous or not (_may_have_old_lists(collector, now) and reports.matched):
        labels = islice(scrape.labels.items(), _EXAMPLE_LABELS)
        reports.unmatched_example = {k[:_EXAMPLE_LENGTH]: v[:_EXAMPLE_LENGTH] for k, v in labels}
        reports.masked_example = _masked(reports.unmatched_example, collector)
        reports.example_at = now


def _masked(labels: Mapping[str, str], collector: Collector) -> dict[str, str]:
    """The report may be about any of the collector's targets, and hold that one's secrets."""
    text = "\0".join(labels.values())
    secrets = (secret for each in collector.assignments() for secret in shown.secrets(each.target))
    return masked_labels(labels, (secret for secret in secrets if secret in text))


def _take_own(reports: CollectorReports, own: CollectorReport, now: float) -> None:
    if own.at < reports.own_at or not -CLOCK_AHEAD_SECONDS <= now - own.at <= REFUSING_SECONDS:
        return
    before = reports.refused_points
    # A counter appears when it first rises. In the first report, that may have been long ago.
    is_first = reports.own_at in (0, own.at) and not before
    if not is_first and any(n > before.get(key, 0) for key, n in own.refused_points.items()):
        reports.refused_at = now
    merged = {**before, **own.refused_points}
    reports.refused_points = merged if len(merged) <= _MAX_COUNTERS else own.refused_points
    reports.own_at = own.at
    if own.memory_bytes is not None:
        reports.memory_bytes = own.memory_bytes
