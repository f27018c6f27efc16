"""One pipeline's latest decisions, served to calls and to streams."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import structlog

from metricsd import limits
from metricsd.evaluation.scoring import Evaluation
from metricsd.pipelines import encoding
from metricsd.pipelines.reservations import Reservation, Reservations
from metricsd.pipelines.usage import Usage
from metricsd.records.recorder import Recorder
from steelyard import _records
from steelyard.attributes import Attributes
from steelyard.daemon import waiting
from steelyard.decisions import Decisions, Ranking, ShadowOutcome
from steelyard.v1 import metricsd_pb2 as pb

HEARTBEAT_SECONDS = 2.0

log = structlog.get_logger()

ReservationListener = Callable[[str, Reservation], None]
"""Is given the pipeline's name."""


class NotReadyError(Exception):
    """The pipeline's queries have not all been tried yet."""


class Request(NamedTuple):
    """One thing to place, and its candidates."""

    source: str
    """Which API it came by."""
    hosts: Sequence[str]
    attributes: Attributes
    weights: Sequence[float] = ()
    id: str = ""
    reserves: bool = True
    """Whether the winner is to be reserved, if there is an id."""
    request_id: str = ""
    pod: str = ""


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

    def __init__(
        self, name: str, recorder: Recorder, on_reservation: Sequence[ReservationListener]
    ) -> None:
        self.name = name
        self._recorder = recorder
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

    def rank(self, request: Request) -> tuple[Ranking, str]:
        """Ranks, reserves and records. Returns the reserved host too, or an empty string.

        Raises ValueError for a malformed request. The request's own reservation is ignored, so
        that a retry can get the same host.
        """
        _check_limits(request)
        decisions, now = self.decisions, time.monotonic()
        placements = self.placements(besides=request.id)
        arguments = request.hosts, request.weights, placements, request.attributes
        ranking = decisions.rank(*arguments)
        winner = ranking.winner
        shadows = decisions.try_shadows(winner, *arguments)
        self.usage.count_call(ranking, now, stale=bool(decisions.stale_steps))
        self._count_outcome(len(ranking.hosts), len(ranking.rejected), shadows)
        reserved = winner if request.reserves and request.id and decisions.penalty_amount else ""
        if self._recorder.is_on:
            record = self._begin_record(request)
            resolved = decisions.for_request(request.attributes)
            _records.add_ranking(record, resolved, ranking, placements, shadows)
            record.reserved_host = reserved
            self._recorder.add(record)
        if reserved:
            self._reserve(request, reserved, now)
        return ranking, reserved

    def record_unranked(self, request: Request, why: str) -> None:
        """For a request whose candidates were all handed back as they came."""
        record = self._begin_record(request)
        record.passed, record.note = len(request.hosts), why
        record.config_hash = self._config_hash
        self._recorder.add(record)

    def count_reported(self, record: pb.DecisionRecord) -> None:
        """For a ranking that a reader of the stream made by itself."""
        # Under another configuration, a shadow step of the same name may have been another rule.
        is_current = record.config_hash == self._config_hash
        if record.passed or record.refused:
            self._count_outcome(record.passed, record.refused, record.shadows if is_current else ())

    @property
    def _config_hash(self) -> str:
        return self._revision.decisions.config_hash if self._revision else ""

    def _count_outcome(
        self, passed: int, refused: int, shadows: Iterable[ShadowOutcome | pb.ShadowOutcome]
    ) -> None:
        now = time.monotonic()
        before = self.usage.refused_in_a_row(now)
        effects = (((each.kind, each.step), each.effect) for each in shadows)
        self.usage.count_outcome(passed, refused, effects, now)
        if (refusals := self.usage.refused_in_a_row(now)) and not before:
            log.warning("requests are left with no host", pipeline=self.name, in_a_row=refusals)

    def _begin_record(self, request: Request) -> pb.DecisionRecord:
        names = {"id": request.id, "request_id": request.request_id, "pod": request.pod}
        return _records.begin(self.name, request.source, request.attributes, **names)

    def _reserve(self, request: Request, host: str, now: float) -> None:
        size = self.decisions.placement_size(request.attributes)
        reservation = Reservation(request.id, host, now, size)
        self.reservations.reserve(reservation)
        for listener in self._on_reservation:
            listener(self.name, reservation)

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


def _check_limits(request: Request) -> None:
    hosts = request.hosts
    if len(request.id) > limits.RESERVE_ID_LENGTH:
        raise ValueError(f"reserve_id is over the limit of {limits.RESERVE_ID_LENGTH} characters")
    if len(hosts) > limits.HOSTS_PER_CALL:
        raise ValueError(f"{len(hosts):,} hosts are over the limit of {limits.HOSTS_PER_CALL:,}")
    if max(map(len, hosts), default=0) > limits.NAME_LENGTH:
        raise ValueError(f"a host's name is over the limit of {limits.NAME_LENGTH:,} characters")
