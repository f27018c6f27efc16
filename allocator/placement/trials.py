"""Finds the quarantine collector, and gives it the suspects whose turn it is."""

from collections.abc import Sequence

from allocator.placement import suspects
from allocator.placement.model import Assignment, Collector, Reason
from allocator.placement.pool import Pool
from allocator.placement.reservations import Reservations


class Trials:
    """A trial that is running comes before every other reservation, and a new one after them."""

    def __init__(self, pool: Pool, kept: Reservations, now: float) -> None:
        self._pool, self._table, self._kept, self._now = pool, pool.table, kept, now
        self._stable_after = pool.settings.stable_after
        self._last: Collector | None = None  # the quarantine collector so far
        self._on_trial: list[Assignment] = []

    def keep_running(self) -> None:
        pool = self._pool
        flagged = (collector for collector in pool.collectors.values() if collector.quarantine)
        last = self._last = next(flagged, None)
        for collector in flagged:  # two pools or zones have become one
            self._table.update_collector(collector, quarantine=False)
        for each in pool.suspects:
            if each.owner and (each.owner.is_emptying or each in pool.strays):
                self._table.assign(each, None, Reason.AWAITING_TRIAL, self._now)
        self._on_trial = [each for each in pool.suspects if last and each.owner is last]
        if last and self._on_trial:
            self._kept.take(last, list(self._on_trial))

    def begin_next(self) -> None:
        pool, now, last, on_trial = self._pool, self._now, self._last, self._on_trial
        waiting = [a for a in pool.suspects if a.owner is None]
        due = [
            a for a in waiting if a.discovered and now >= suspects.retry_at(a, self._stable_after)
        ]
        group = suspects.next_trial(due, on_trial)
        self._kept.isolated.update(waiting)

        # The last one is kept between trials, and is waited for if one has killed it.
        chosen = last if on_trial else None
        is_free = last and not (last in self._kept.reserved or last.is_emptying)
        if last and on_trial:
            self._kept.reserved[last] += group
            if not group:  # whatever else it owns need not leave until it is to get more
                self._kept.isolated.update(last.assignments())
        elif last and is_free and waiting and not self._has_given_up_on(last, due):
            if last in self._kept.usable and not last.on_probation and last.away_since is None:
                chosen = self._kept.easiest_to_empty([last], group)
                if chosen:
                    self._kept.take(chosen, group)
            else:
                chosen = self._reserve_while_down(last)
        elif group and (chosen := self._kept.easiest_to_empty(self._kept.options(*group), group)):
            self._kept.take(chosen, group)

        for collector in last, chosen:
            if collector:
                self._table.update_collector(collector, quarantine=collector is chosen)
        if chosen is None:
            self._kept.isolated -= {
                a for a in due if suspects.may_share(a, self._stable_after, now)
            }

    def _has_given_up_on(self, collector: Collector, due: Sequence[Assignment]) -> bool:
        is_ready = collector in self._kept.usable and not collector.on_probation
        return not is_ready and suspects.may_risk_another(due, self._stable_after, self._now)

    def _reserve_while_down(self, collector: Collector) -> Collector:
        if collector.in_service and len(self._kept.usable) > 1:
            self._kept.take(collector, [])
        return collector
