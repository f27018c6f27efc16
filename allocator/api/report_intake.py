"""Takes a report to the writer, or to the leader if this replica follows."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from grpc import StatusCode

from allocator.engine import Engine
from allocator.errors import CallError
from allocator.placement.events import ScrapesReported
from allocator.replication.follower import Follower
from allocator.replication.replica import Replica
from allocator.reports.decoding import Compression, Format, Report, decode
from allocator.reports.refusals import Outcome, Refusal, quoted
from steelyard.daemon import clock
from steelyard.v1 import replication_pb2 as pb

MAX_IN_FLIGHT = 256
MAX_BYTES_IN_FLIGHT = 32 << 20

_PASSING = (Outcome.BUSY, Outcome.UNAVAILABLE)

# How the leader's refusals reach a follower. Any other status is worth a retry.
_STATUSES = {
    Outcome.INVALID: StatusCode.INVALID_ARGUMENT,
    Outcome.TOO_LARGE: StatusCode.OUT_OF_RANGE,
    Outcome.UNLISTED: StatusCode.NOT_FOUND,
    Outcome.BUSY: StatusCode.RESOURCE_EXHAUSTED,
}
_OUTCOMES = {status: outcome for outcome, status in _STATUSES.items()}


class ReportIntake:
    """It belongs to the event loop. Its methods raise Refusal, unless they say otherwise."""

    def __init__(self, engine: Engine, replica: Replica | None) -> None:
        self._engine, self._replica = engine, replica
        self._decoder = ThreadPoolExecutor(1, thread_name_prefix="reports")
        # A decoded report is far larger than its body, so only one may wait for the writer.
        self._turn = asyncio.Lock()
        self._requests = self._bytes = 0

    @contextlib.contextmanager
    def admitted(self) -> Iterator[Callable[[int], None]]:
        """Holds a place for one request. Tell the function of each piece of its body."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            if self._bytes + size > MAX_BYTES_IN_FLIGHT:
                raise _busy(f"{MAX_BYTES_IN_FLIGHT >> 20} MiB of reports")
            self._bytes += size
            held += size

        if self._requests >= MAX_IN_FLIGHT:
            raise _busy(f"{MAX_IN_FLIGHT} reports")
        self._requests += 1
        try:
            yield hold
        finally:
            self._requests -= 1
            self._bytes -= held

    def note_refusal(self, collector: str, refusal: Refusal) -> None:
        """Shows it as a problem, if sending the report again cannot help. Raises nothing."""
        fleet = self._engine.writer.published.latest.summary.collectors
        refused = self._engine.refused_reports
        if collector in fleet and refusal.outcome not in _PASSING:
            refused[collector] = clock.now(), str(refusal)
        if len(refused) > len(fleet):
            self._engine.refused_reports = {
                name: refused[name] for name in fleet if name in refused
            }

    async def take(self, report: Report) -> None:
        follower = self._replica.follower if self._replica else None
        if follower and follower.is_connected:
            await _forward(report, follower)
        else:
            await self._apply(report)

    async def take_forwarded(self, request: pb.ForwardReportRequest) -> None:
        """Never forwards it again. Raises CallError."""
        try:
            form = Format(request.format), Compression(request.compression)
        except ValueError:
            raise CallError(StatusCode.UNIMPLEMENTED, "the format is not known") from None
        # Replicas reload at different moments.
        if not self._engine.writer.published.latest.config.steelyard.reports.enabled:
            raise CallError(StatusCode.FAILED_PRECONDITION, "it has reports turned off")
        try:
            with self.admitted() as hold:
                report = Report(request.collector, *form, request.body)
                hold(len(report.body))
                await self._apply(report)
        except Refusal as refusal:
            status = _STATUSES.get(refusal.outcome, StatusCode.UNAVAILABLE)
            raise CallError(status, str(refusal)) from None

    async def _apply(self, report: Report) -> None:
        self._check_can_apply(report.collector)
        async with self._turn:
            event = await asyncio.get_running_loop().run_in_executor(self._decoder, _decode, report)
            self._check_can_apply(report.collector)
            await self._engine.writer.emit(event)

    def _check_can_apply(self, collector: str) -> None:
        if reason := self._engine.why_not_placing():
            raise Refusal(Outcome.UNAVAILABLE, f"not ready: {reason}")
        latest = self._engine.writer.published.latest
        if collector in latest.summary.collectors:
            return
        if not latest.fleet_is_known:
            raise Refusal(Outcome.UNAVAILABLE, "not ready: the collectors are not known yet")
        # Not worth a retry: it holds no target, so nothing in this report could ever count, and
        # Prometheus would hold back its later reports behind this one.
        message = (
            f"{quoted(collector)} is not a listed collector, so its report is dropped; "
            "this is normal only while a collector starts or stops"
        )
        raise Refusal(Outcome.UNLISTED, message)


def _decode(report: Report) -> ScrapesReported:
    """Also turns the collector's wall times into those of `clock`."""
    event = decode(report)
    if step := clock.step():
        for each in *event.scrapes, event.own:
            if each:
                each.at -= step
    return event


async def _forward(report: Report, follower: Follower) -> None:
    request = pb.ForwardReportRequest(
        collector=report.collector,
        format=report.format.value,
        compression=report.compression.value,
        body=report.body,
    )
    try:
        await follower.forward_report(request)
    except CallError as error:
        if outcome := _OUTCOMES.get(error.code):
            raise Refusal(outcome, str(error)) from None
        is_older = error.code is StatusCode.UNIMPLEMENTED
        cause = "it runs an older release" if is_older else error
        raise Refusal(Outcome.UNAVAILABLE, f"the leader did not take the report: {cause}") from None


def _busy(what: str) -> Refusal:
    return Refusal(Outcome.BUSY, f"{what} are waiting already; try again")
