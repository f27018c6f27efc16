"""One pipeline's latest decisions, served to calls and to streams."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from metricsd import limits
from metricsd.evaluation.scoring import Evaluation
from metricsd.pipelines import encoding
from metricsd.pipelines.reservations import Reservation, Reservations
from steelyard.attributes import Attributes
from steelyard.daemon import waiting
from steelyard.decisions import Decisions, Ranking

HEARTBEAT_SECONDS = 2.0
_EXAMPLE_SECONDS = 15 * 60

ReservationListener = Callable[[str, Reservation], None]
"""Is given the pipeline's name."""


class NotReadyError(Exception):
    """The pipeline's queries have not all been tried yet."""


@dataclass
class Usage:
    """Counters of one pipeline's ranking calls, for its status and metrics."""

    rankings: int = 0
    all_rejected: int = 0
    skipped_filters: int = 0
    unknown_candidates: int = 0
    skipped_steps: Counter[str] = field(default_factory=Counter)
    """By cause."""
    _latest_unusable: str = ""
    _unusable_at: float = 0.0
    _latest_unknown: list[str] = field(default_factory=list)
    _unknown_at: float = 0.0

    def unknown_examples(self, now: float) -> list[str]:
        """The latest unknown candidates. They expire, so that one typo does not warn forever."""
        return self._latest_unknown if now - self._unknown_at < _EXAMPLE_SECONDS else []

    def unusable_example(self, now: float) -> str:
        """The latest step that was meant for a request, but could not use its attributes."""
        return self._latest_unusable if now - self._unusable_at < _EXAMPLE_SECONDS else ""

    def count(self, ranking: Ranking, *, stale: bool) -> None:
        self.rankings += 1
        self.all_rejected += bool(ranking.rejected and not ranking.hosts)
        self.skipped_filters += len(ranking.skipped_filters)
        for step, reason, cause, by_when in ranking.skipped_steps:
            self.skipped_steps[cause] += 1
            if not by_when:
                self._latest_unusable, self._unusable_at = f"{step}: {reason}", time.monotonic()
        # Hosts look unknown while a step is stale. Do not count an outage as a naming mismatch.
        if (unknown := ranking.unknown_hosts) and not stale:
            self.unknown_candidates += len(unknown)
            self._latest_unknown, self._unknown_at = unknown[: limits.EXAMPLES], time.monotonic()


class _Revision:
    """One version of the decisions. Each message is encoded once, however many readers want it."""

    def __init__(self, decisions: Decisions, delta: bytes | None) -> None:
        self.decisions = decisions
        self._delta = delta
        self._snapshot: asyncio.Task[bytes] | None = None

    async def message_after(self, held: int) -> bytes:
        """The heartbeat, delta or snapshot for a reader that has version `held`."""
        if held == self.decisions.version:
            return encoding.heartbeat(held)
        if self._delta and held == self.decisions.version - 1:
            return self._delta
        if self._snapshot is None:
            work = asyncio.to_thread(encoding.snapshot, self.decisions)
            self._snapshot = asyncio.create_task(work, name="encode snapshot")
        return await asyncio.shield(self._snapshot)


class PipelineState:
    """A running pipeline: its latest decisions, reservations, usage counters and open streams.

    It belongs to the event loop, and only the engine calls `publish`. The version grows by one
    each time the decisions change. It survives every reload that keeps the pipeline's name.
    """

    def __init__(self, name: str, on_reservation: Sequence[ReservationListener] = ()) -> None:
        self.name = name
        self.evaluation: Evaluation | None = None
        self.usage = Usage()
        self.watchers = 0
        self.outdated_watchers = 0
        """Those that would ignore steps that depend on the request."""
        self._revision: _Revision | None = None
        self.reservations = Reservations()
        self._on_reservation = on_reservation
        self._changed = asyncio.Event()
        self._closed = False

    @property
    def decisions(self) -> Decisions:
        if self._revision is None:
            raise NotReadyError(f"pipeline {self.name!r} is waiting for its first queries")
        return self._revision.decisions

    async def publish(self, evaluation: Evaluation) -> None:
        revision = await asyncio.to_thread(self._next_revision, evaluation.decisions)
        self.evaluation = evaluation
        if revision:
            self._revision = revision
            self._wake_watchers()

    def close(self) -> None:
        """Ends every stream."""
        self._closed = True
        self._wake_watchers()

    def placements(self, besides: str = "") -> Mapping[str, float]:
        """The size of the reservations in force, per host, not counting the id `besides`."""
        cutoff = time.monotonic() - self.decisions.penalty_window
        return self.reservations.made_after(cutoff, besides)

    def count_reservations(self) -> int:
        self.placements()  # forgets those that have expired
        return len(self.reservations)

    def rank(
        self,
        hosts: Sequence[str],
        weights: Sequence[float] = (),
        reserve_id: str = "",
        attributes: Attributes | None = None,
    ) -> Ranking:
        """Raises ValueError for a malformed request.

        The reservation of `reserve_id` itself is ignored, so that a retry can get the same host.
        """
        if len(reserve_id) > limits.RESERVE_ID_LENGTH:
            raise ValueError(
                f"reserve_id is over the limit of {limits.RESERVE_ID_LENGTH} characters"
            )
        if len(hosts) > limits.HOSTS_PER_CALL:
            raise ValueError(
                f"{len(hosts):,} hosts are over the limit of {limits.HOSTS_PER_CALL:,}"
            )
        if max(map(len, hosts), default=0) > limits.NAME_LENGTH:
            raise ValueError(
                f"a host's name is over the limit of {limits.NAME_LENGTH:,} characters"
            )
        ranking = self.decisions.rank(hosts, weights, self.placements(reserve_id), attributes)
        self.usage.count(ranking, stale=bool(self.decisions.stale_steps))
        return ranking

    def reserve(self, reserve_id: str, ranking: Ranking, attributes: Attributes) -> str:
        """Reserves the winner and returns it, if there is an id, a winner and a penalty."""
        if not (reserve_id and ranking.hosts and self.decisions.penalty_amount):
            return ""
        size = self.decisions.placement_size(attributes)
        reservation = Reservation(reserve_id, ranking.hosts[0], time.monotonic(), size)
        self.reservations.reserve(reservation)
        for listener in self._on_reservation:
            listener(self.name, reservation)
        return reservation.host

    async def watch(self, *, outdated: bool = False) -> AsyncGenerator[bytes]:
        """Encoded stream messages. Nothing is queued: a slow reader gets whatever is latest."""
        held = 0
        self.watchers += 1
        self.outdated_watchers += outdated
        try:
            while not self._closed:
                changed = self._changed
                if self._revision:
                    # Keep no local reference to the revision: a stalled reader would pin it.
                    pending = self._revision.message_after(held)
                    held = self._revision.decisions.version
                    yield await pending
                await waiting.set_or_after(HEARTBEAT_SECONDS, changed)
        finally:
            self.watchers -= 1
            self.outdated_watchers -= outdated

    def _next_revision(self, decisions: Decisions) -> _Revision | None:
        if self._revision is None:
            return _Revision(replace(decisions, version=1), None)
        old = self._revision.decisions
        if decisions == old:
            return None
        new = replace(decisions, version=old.version + 1)
        return _Revision(new, encoding.delta(old, new) if self.watchers else None)

    def _wake_watchers(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
