"""Answers the calls of `steelyard.v1.AllocatorService`, each by the method of its name."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import TypeVar

import structlog
from grpc import StatusCode

from allocator.api import history_messages, job_messages, messages, previews, search, sizing_api
from allocator.api.timeline import Timeline
from allocator.api.watching import Watch
from allocator.config.settings import WeightOverride
from allocator.engine import Engine
from allocator.errors import CallError
from allocator.inputs.jobs import with_target_sets
from allocator.placement.allocation import Allocation
from allocator.placement.events import DrainRequested, OverrideRequested, SuspectsCleared
from allocator.placement.model import Collector
from allocator.placement.placer import Refused
from allocator.placement.plans import UnknownName, Unplannable
from allocator.replication.wire import override_message
from allocator.state.publishing import Revision
from allocator.state.writer import Query
from steelyard.daemon import clock, schema
from steelyard.daemon.documents import ConfigError, Document
from steelyard.v1 import allocator_pb2 as pb

MAX_STREAMS = 256
_PROGRESS_SECONDS = 1.0
_QUOTED = 200  # gRPC drops a status whose text runs to kilobytes

T = TypeVar("T")

log = structlog.get_logger()


class Service:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._streams = 0
        self._previewer = previews.Previewer()
        self._started = clock.now()
        self._timeline = Timeline()
        engine.writer.subscribers.append(self._note_revision)

    async def ListCollectors(self, request: pb.ListCollectorsRequest) -> pb.ListCollectorsResponse:
        def fleet(allocation: Allocation, now: float) -> pb.ListCollectorsResponse:
            return messages.collectors(request, allocation, self._started, now)

        reply = await self._read(fleet)
        reply.problems.extend(self._engine.problems())
        return reply

    async def ListJobs(self, request: pb.ListJobsRequest) -> pb.ListJobsResponse:
        def jobs(allocation: Allocation, _now: float) -> pb.ListJobsResponse:
            _check_job(allocation, request.job)
            return job_messages.jobs(request, allocation)

        reply, running = await self._read(jobs), dict(self._engine.jobs)
        await with_target_sets(lambda: job_messages.add_discovery_counts(reply, running))
        for job in reply.jobs:
            job.problems.extend(running[job.name].problems if job.name in running else ())
        return reply

    async def ListTargets(self, request: pb.ListTargetsRequest) -> pb.ListTargetsResponse:
        def page(allocation: Allocation, now: float) -> pb.ListTargetsResponse:
            _check_job(allocation, request.job)
            if request.collector:
                _collector(allocation, request.collector)
            return messages.targets(request, allocation, now)

        return await self._read(page)

    async def ListDroppedTargets(
        self, request: pb.ListDroppedTargetsRequest
    ) -> pb.ListDroppedTargetsResponse:
        await self._engine.started.wait()
        if not self._engine.leads:
            message = "only the leader knows the dropped targets, and none is answering"
            raise CallError(StatusCode.UNAVAILABLE, message)
        await self._read(lambda allocation, _now: _check_job(allocation, request.job))
        running = dict(self._engine.jobs)
        async with self._answering():
            return await with_target_sets(lambda: job_messages.dropped_targets(request, running))

    async def ListMoves(self, request: pb.ListMovesRequest) -> pb.ListMovesResponse:
        return await self._read(lambda state, _now: history_messages.moves(request, state.table))

    async def GetTimeline(self, _: pb.GetTimelineRequest) -> pb.GetTimelineResponse:
        return self._timeline.message()

    async def ExplainTarget(self, request: pb.ExplainTargetRequest) -> pb.ExplainTargetResponse:
        def kept(allocation: Allocation, now: float) -> pb.ExplainTargetResponse:
            _check_job(allocation, request.job)
            if request.dropped_id:
                return pb.ExplainTargetResponse()
            return messages.explain_kept(request, allocation, now)

        reply, running = await self._read(kept), list(self._engine.jobs.values())
        dropped = await with_target_sets(lambda: job_messages.explain_dropped(request, running))
        reply.dropped.extend(dropped)
        if not (reply.kept or reply.dropped):
            name = request.target[:_QUOTED]
            if request.dropped_id:
                raise _not_found(f"no dropped target at the address {name!r} has that dropped_id")
            raise _not_found(f"no target has the URL, id, instance, address or pod name {name!r}")
        return reply

    async def WatchAssignments(
        self, _: pb.WatchAssignmentsRequest
    ) -> AsyncGenerator[pb.WatchAssignmentsResponse, None]:
        async with (
            self._stream(),
            contextlib.aclosing(Watch(self._engine.writer).messages()) as stream,
        ):
            async for message in stream:
                yield message

    async def DrainCollector(
        self, request: pb.DrainCollectorRequest
    ) -> AsyncGenerator[pb.DrainCollectorResponse, None]:
        def progress(allocation: Allocation, now: float) -> pb.DrainCollectorResponse:
            collector = _collector(allocation, request.name)
            return messages.drain_progress(collector, allocation, self._started, now)

        async with self._stream():
            await self._set_draining(request.name, True)
            while True:
                report = await self._read(progress)
                if not report.collector.draining:
                    raise CallError(StatusCode.ABORTED, f"{request.name} was undrained")
                yield report
                if report.collector.safe_to_stop:
                    return
                await asyncio.sleep(_PROGRESS_SECONDS)

    async def UndrainCollector(
        self, request: pb.UndrainCollectorRequest
    ) -> pb.UndrainCollectorResponse:
        def report(allocation: Allocation, now: float) -> pb.Collector:
            collector = _collector(allocation, request.name)
            return messages.collector(collector, allocation, self._started, now)

        await self._set_draining(request.name, False)
        return pb.UndrainCollectorResponse(collector=await self._read(report))

    async def ClearSuspects(self, request: pb.ClearSuspectsRequest) -> pb.ClearSuspectsResponse:
        def selected(allocation: Allocation, _now: float) -> set[int]:
            _check_job(allocation, request.job)
            suspects = (each.target for each in allocation.table.suspects)
            of_job = (target for target in suspects if request.job in ("", target.job))
            found = search.named(request.target, of_job) if request.target else of_job
            return {target.id for target in found}

        if not (ids := await self._read(selected)) and request.target:
            name = request.target[:_QUOTED]
            raise _not_found(f"no suspect has the id, instance, address or pod name {name!r}")
        await self._request(SuspectsCleared(ids))
        log.info("suspects cleared", targets=len(ids))
        return pb.ClearSuspectsResponse(cleared_targets=len(ids))

    async def SetWeightOverride(
        self, request: pb.SetWeightOverrideRequest
    ) -> pb.SetWeightOverrideResponse:
        def count_matches(allocation: Allocation, _now: float) -> pb.SetWeightOverrideResponse:
            assignments = allocation.table.assignments.values()
            matched = [a for a in assignments if rule.matches(a.target.labels)]
            return pb.SetWeightOverrideResponse(
                matched_targets=len(matched),
                measured_targets=sum(a.measured > 0 for a in matched),
                weight_unit=messages.weight_unit(allocation),
            )

        async with self._answering():
            rule = await asyncio.to_thread(_parse_override, request)
        await self._request(OverrideRequested(rule.patterns, None if request.clear else rule))
        log.info("override changed", match=dict(request.override.match), cleared=request.clear)
        return await self._read(count_matches)

    async def PreviewWeightOverride(
        self, request: pb.PreviewWeightOverrideRequest
    ) -> pb.PreviewWeightOverrideResponse:
        async with self._answering():
            rule = await asyncio.to_thread(_parse_override, request)
            self._check_is_placing()
            event = OverrideRequested(rule.patterns, None if request.clear else rule)
            return await self._previewer.run(
                self._engine.writer,
                lambda snapshot: previews.override(
                    snapshot, rule, event, mask=request.mask_secrets
                ),
            )

    async def Plan(self, request: pb.PlanRequest) -> pb.PlanResponse:
        async with self._answering():
            change = previews.parse_plan(request)
            self._check_is_placing()
            return await self._previewer.run(
                self._engine.writer,
                lambda snapshot: previews.plan(snapshot, change, mask=request.mask_secrets),
            )

    async def GetSizing(self, _: pb.GetSizingRequest) -> pb.GetSizingResponse:
        engine = self._engine
        if not engine.writer.published.latest.config.steelyard.sizing.target_load:
            message = "sizing is off: set steelyard.sizing.target_load"
            raise CallError(StatusCode.FAILED_PRECONDITION, message)
        self._check_is_placing()
        if not (engine.sizing and engine.sizing.advice):
            raise CallError(StatusCode.UNAVAILABLE, "the collectors have not been listed yet")
        return sizing_api.message(engine.sizing.advice)

    async def ListWeightOverrides(
        self, _: pb.ListWeightOverridesRequest
    ) -> pb.ListWeightOverridesResponse:
        def overrides(allocation: Allocation, _now: float) -> pb.ListWeightOverridesResponse:
            return pb.ListWeightOverridesResponse(
                set_by_rpc=map(override_message, allocation.table.overrides),
                from_config=map(override_message, allocation.config.steelyard.weight_overrides),
                weight_unit=messages.weight_unit(allocation) if allocation.health else None,
            )

        return await self._read(overrides)

    def _note_revision(self, revision: Revision) -> None:
        if revision.fleet_is_known and not self._engine.writer.leadership.why_behind():
            self._timeline.note(revision.summary, clock.now())

    async def _read(self, query: Query[T]) -> T:
        async with self._answering():
            return await self._engine.writer.read(query)

    async def _set_draining(self, name: str, draining: bool) -> None:
        await self._engine.started.wait()
        self._check_is_placing()
        await self._read(lambda allocation, _now: _collector(allocation, name))  # or NOT_FOUND
        await self._request(DrainRequested(name, draining))

    async def _request(self, event: DrainRequested | OverrideRequested | SuspectsCleared) -> None:
        """Returns once the change is served."""
        writer = self._engine.writer
        async with self._answering():
            self._check_is_placing()
            await writer.emit(event)
        await writer.flush()
        self._check_is_placing()  # if the Lease was lost meanwhile, nothing was committed

    def _check_is_placing(self) -> None:
        if reason := self._engine.why_not_placing():
            raise CallError(StatusCode.UNAVAILABLE, reason)

    @contextlib.asynccontextmanager
    async def _answering(self) -> AsyncIterator[None]:
        await self._engine.started.wait()
        try:
            yield
        except UnknownName as error:
            raise _not_found(str(error)) from None
        except (Refused, Unplannable) as error:
            raise CallError(StatusCode.FAILED_PRECONDITION, str(error)) from None
        except ValueError as error:
            raise CallError(StatusCode.INVALID_ARGUMENT, str(error)[: 5 * _QUOTED]) from None

    @contextlib.asynccontextmanager
    async def _stream(self) -> AsyncIterator[None]:
        await self._engine.started.wait()
        if self._streams >= MAX_STREAMS:
            message = f"the limit of {MAX_STREAMS} open streams has been reached"
            raise CallError(StatusCode.RESOURCE_EXHAUSTED, message)
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1


def _not_found(message: str) -> CallError:
    return CallError(StatusCode.NOT_FOUND, message)


def _collector(allocation: Allocation, name: str) -> Collector:
    collectors = allocation.table.collectors
    if name not in collectors:
        name = name[:_QUOTED]
        raise _not_found(f"no collector is named {name!r}{schema.suggest(name, collectors)}")
    return collectors[name]


def _check_job(allocation: Allocation, name: str) -> None:
    jobs = allocation.jobs or {}
    if name and name not in jobs:
        name = name[:_QUOTED]
        raise _not_found(f"no job is named {name!r}{schema.suggest(name, jobs)}")


def _parse_override(
    request: pb.SetWeightOverrideRequest | pb.PreviewWeightOverrideRequest,
) -> WeightOverride:
    given = request.override
    fields = {
        "match": dict(given.match),
        "weight": given.weight or None,
        "dedicated": given.dedicated or request.clear,  # to clear, `match` alone is enough
    }
    try:
        return schema.validate(WeightOverride, Document("override", fields))
    except ConfigError as error:
        raise ValueError(str(error.problems[0])) from None
