"""The allocator's whole state. Tell it what happened, then call `settle`."""

from collections.abc import Iterable, Mapping, Sequence

from allocator.config.settings import ConfigFile, Strategy, WeightOverride
from allocator.placement import handoffs, quarantine, unweighted, weighted
from allocator.placement.ledger import Ledger
from allocator.placement.liveness import Liveness
from allocator.placement.model import Collector, Poll, Reason, Slot
from allocator.placement.succession import Succession
from allocator.placement.weights import Loads, Scales, has_invalid_annotation
from allocator.targets import Target

MAX_OVERRIDES = 1000


class Refused(Exception):
    """An operator's request that cannot be carried out as things stand."""


class Allocation:
    def __init__(self, config: ConfigFile, ledger: Ledger, now: float) -> None:
        """`ledger` is empty, or what the last run stored."""
        self.ledger = ledger
        self.scales = Scales()
        self.known_jobs: set[str] = set()
        self.vetoed: frozenset[str] = frozenset()
        self.solitary: set[Slot] = set()
        self.badly_annotated: set[Slot] = set()

        self._liveness = Liveness()
        self._succession = Succession()
        self._preferred: dict[int, str | None] = {}
        self._orphans: set[Slot] = set()
        self._layout: unweighted.Layout | None = None
        self._last_round = now
        self._round_unfinished = False
        # Work that `settle` owes, so that a burst of events pays for it once.
        self._labels_stale = self._weights_stale = self._fleet_changed = False
        self.configure(config, now)
        self.solitary.update(s for s in ledger.slots.values() if s.dedicated or self.is_oversize(s))

    def configure(self, config: ConfigFile, now: float) -> None:
        self.config, ledger = config, self.ledger
        jobs = {job.job_name for job in config.config.scrape_configs}
        self.known_jobs &= jobs
        for slot in [slot for slot in ledger.slots.values() if slot.target.job not in jobs]:
            self._remove(slot, now)

        listed = {collector.name: collector for collector in config.steelyard.collectors}
        for name in ledger.collectors.keys() - listed.keys():
            self._take_targets_from(ledger.collectors[name], now)
            ledger.mark(ledger.collectors.pop(name))
        for name, entry in listed.items():
            collector = ledger.collectors.setdefault(name, Collector(name))
            collector.node, collector.capacity = entry.node, entry.capacity
            collector.unfetched = {j: due for j, due in collector.unfetched.items() if j in jobs}
            ledger.mark(collector)
        self._liveness.expect(listed)

        if not config.steelyard.metricsd.load_pipeline:
            self.set_loads((), {})
            for slot in ledger.slots.values():
                slot.measured = slot.inherited = 0
        if not config.steelyard.metricsd.collector_pipeline:
            self.vetoed = frozenset()
        self._labels_stale = self._fleet_changed = True

    def set_job(self, job: str, targets: Sequence[Target], now: float) -> None:
        """These are all of the job's targets."""
        ids = {target.id for target in targets}
        gone = [i for i, s in self.ledger.slots.items() if s.target.job == job and i not in ids]
        self.update_targets(targets, gone, now)
        self.known_jobs.add(job)
        self._weights_stale = True

    def update_targets(self, changed: Sequence[Target], removed: Iterable[int], now: float) -> None:
        slots = self.ledger.slots
        for target_id in removed:
            self._remove(slots[target_id], now)
        predecessors = self._succession.claim([t for t in changed if t.id not in slots])
        for target in changed:
            if (slot := slots.get(target.id)) is None:
                slot = Slot(target, since=now)
                if predecessor := predecessors.get(target.id):
                    slot.inherited = predecessor.size
                    self._preferred[target.id] = predecessor.owner
                self.ledger.add(slot)
            elif slot.target != target:
                self.ledger.refresh(slot, target)
            _keep_in(self.badly_annotated, slot, has_invalid_annotation(slot))
            self.scales.read_labels(slot)
            self.scales.measure(slot)
            self._weigh(slot)

    def set_loads(self, key_labels: tuple[str, ...], loads: Loads) -> None:
        self._labels_stale |= key_labels != self.scales.key_labels
        self.scales.key_labels, self.scales.loads = key_labels, loads
        self._weights_stale = True

    def set_vetoed(self, names: Iterable[str]) -> None:
        self.vetoed = frozenset(names)

    def set_override(self, match: Mapping[str, str], override: WeightOverride | None) -> None:
        """Set or clear the override that has exactly these patterns."""
        others = [o for o in self.ledger.overrides if o.patterns != match]
        if override is None and len(others) == len(self.ledger.overrides):
            raise Refused("no override set by RPC has exactly these patterns")
        if len(others) >= MAX_OVERRIDES:
            raise Refused(f"the limit of {MAX_OVERRIDES:,} overrides has been reached")
        self.ledger.overrides = [override, *others] if override else others
        self.ledger.changes.overrides = self._labels_stale = True

    def set_draining(self, collector: Collector, draining: bool) -> None:
        others = (c for c in self.ledger.collectors.values() if c is not collector)
        if draining and collector.owned and not any(c.in_service for c in others):
            raise Refused(f"no other collector is in service to take over from {collector.name}")
        collector.draining = draining
        self.ledger.mark(collector)
        self._fleet_changed = True

    def note_polls(self, polls: Iterable[Poll]) -> None:
        for poll in sorted(polls, key=lambda poll: poll.at):
            if collector := self.ledger.collectors.get(poll.collector):
                self._liveness.hear(poll)
                collector.last_poll = poll.at
                if collector.lost:
                    self._welcome_back(collector, poll.at)
                handoffs.note_fetch(self.ledger, collector, poll)

    def settle(self, now: float) -> None:
        """Act on everything that has happened, and on the passing of time."""
        self._update_weights()
        for collector in self.ledger.collectors.values():
            patience = self.config.steelyard.lost_after
            if not collector.lost and self._liveness.is_overdue(collector.name, patience):
                self._lose(collector, now)
            elif collector.quarantine:
                quarantine.clear_survivors(self.ledger, collector)
        handoffs.end_due(self.ledger, now)
        self._succession.forget_old(now)

        if self.config.allocation_strategy is Strategy.LEAST_WEIGHTED:
            self._arrange_by_weight(now)
        elif self.ledger.changes:
            self._arrange_by_labels(now)
        self._preferred, self._orphans, self._fleet_changed = {}, set(), False

    def is_oversize(self, slot: Slot) -> bool:
        max_load = self.config.steelyard.max_load
        return max_load is not None and slot.weight > max_load

    def _arrange_by_weight(self, now: float) -> None:
        settings = self.config.steelyard
        round_due = settings.rebalances and now - self._last_round >= settings.rebalance.interval
        if not (self.ledger.changes or round_due):
            return
        current = weighted.Pass(self.ledger, settings, self.vetoed, self.solitary, now)
        current.arrange(self._preferred, self._orphans)
        if round_due:
            awaited = self._succession.awaited_load(now)
            self._round_unfinished = current.rebalance(awaited, resume=self._round_unfinished)
            self._last_round = now

    def _arrange_by_labels(self, now: float) -> None:
        ledger = self.ledger
        slots = [ledger.slots[i] for i in ledger.changes.assignments if i in ledger.slots]
        if self._layout is None or self._fleet_changed:
            in_service = (c for c in ledger.collectors.values() if c.in_service)
            self._layout = unweighted.Layout(self.config, in_service)
            slots = list(ledger.slots.values())
        self._layout.arrange(ledger, slots, now)

    def _update_weights(self) -> None:
        if not (self._labels_stale or self._weights_stale):
            return
        self.scales.overrides = (*self.ledger.overrides, *self.config.steelyard.weight_overrides)
        discovered = [slot for slot in self.ledger.slots.values() if slot.discovered]
        for slot in discovered:
            if self._labels_stale:
                self.scales.read_labels(slot)
            self.scales.measure(slot)
        self.scales.calibrate(self.ledger.slots.values())
        for slot in discovered:
            self._weigh(slot)
        self._labels_stale = self._weights_stale = False

    def _weigh(self, slot: Slot) -> None:
        dedicated = bool(slot.override and slot.override.dedicated)
        self.ledger.reweigh(slot, *self.scales.weigh(slot), dedicated)
        _keep_in(self.solitary, slot, dedicated or self.is_oversize(slot))

    def _remove(self, slot: Slot, now: float) -> None:
        self._succession.depart(slot, now)
        self.ledger.remove(slot)
        self.solitary.discard(slot)
        self.badly_annotated.discard(slot)

    def _lose(self, collector: Collector, now: float) -> None:
        if self.config.allocation_strategy is Strategy.LEAST_WEIGHTED:
            for slot in collector.slots():
                if not slot.handoff:
                    slot.strikes = quarantine.strikes_after_loss(slot, collector)
        self._take_targets_from(collector, now)
        collector.lost = self._fleet_changed = True
        self.ledger.mark(collector)

    def _welcome_back(self, collector: Collector, now: float) -> None:
        collector.lost, self._fleet_changed = False, True
        self.ledger.mark(collector)
        for suspect in collector.slots():  # their trial starts now
            suspect.since = now
            self.ledger.mark(suspect)

    def _take_targets_from(self, collector: Collector, now: float) -> None:
        for slot in list(collector.leaving_slots()):
            self.ledger.end_handoff(slot)
        for slot in list(collector.slots()):
            if slot.handoff:
                self.ledger.assign(slot, slot.handoff.previous, Reason.MOVE_CALLED_OFF, now)
            else:
                self.ledger.assign(slot, None, Reason.NO_COLLECTOR, now)
                self._orphans.add(slot)


def _keep_in(members: set[Slot], slot: Slot, belongs: bool) -> None:
    if belongs:
        members.add(slot)
    else:
        members.discard(slot)
