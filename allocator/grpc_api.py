"""`steelyard.v1.AllocatorService`."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Any, TypeVar

import grpc
import grpc.aio
import structlog

from allocator import messages
from allocator.config.settings import WeightOverride
from allocator.engine import Engine
from allocator.placement.allocation import Allocation, Refused
from allocator.placement.model import Collector
from allocator.watching import Watch
from allocator.writer import Task
from steelyard.daemon import schema
from steelyard.daemon.documents import ConfigError, Document
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1 import allocator_pb2_grpc

MAX_STREAMS = 256
_PROGRESS_SECONDS = 1.0
_QUOTED = 200  # gRPC drops a status whose text runs to kilobytes

T = TypeVar("T")
Context = grpc.aio.ServicerContext[Any, Any]

log = structlog.get_logger()


class _NotFound(Exception):
    pass


class AllocatorService:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._streams = 0

    def add_to(self, server: grpc.aio.Server) -> str:
        allocator_pb2_grpc.add_AllocatorServiceServicer_to_server(self, server)  # type: ignore[arg-type]
        return str(pb.DESCRIPTOR.services_by_name["AllocatorService"].full_name)

    async def ListCollectors(
        self, _: pb.ListCollectorsRequest, context: Context
    ) -> pb.ListCollectorsResponse:
        reply = await self._read(context, messages.collectors)
        reply.problems.extend(self._engine.problems())
        return reply

    async def ListTargets(
        self, request: pb.ListTargetsRequest, context: Context
    ) -> pb.ListTargetsResponse:
        def page(allocation: Allocation, _now: float) -> pb.ListTargetsResponse:
            _check_job(allocation, request.job)
            if request.collector:
                _collector(allocation, request.collector)
            return messages.targets(request, allocation)

        return await self._read(context, page)

    async def ExplainTarget(
        self, request: pb.ExplainTargetRequest, context: Context
    ) -> pb.ExplainTargetResponse:
        jobs = list(self._engine.jobs.values())

        def explain(allocation: Allocation, now: float) -> pb.ExplainTargetResponse:
            _check_job(allocation, request.job)
            reply = messages.explanation(request, jobs, allocation, now)
            if not (reply.kept or reply.dropped):
                name = request.target[:_QUOTED]
                raise _NotFound(f"no target has the id, instance, address or pod name {name!r}")
            return reply

        return await self._read(context, explain)

    async def WatchAssignments(
        self, _: pb.WatchAssignmentsRequest, context: Context
    ) -> AsyncIterator[pb.WatchAssignmentsResponse]:
        async with (
            self._stream(context),
            contextlib.aclosing(Watch(self._engine.writer).messages()) as stream,
        ):
            async for message in stream:
                yield message

    async def DrainCollector(
        self, request: pb.DrainCollectorRequest, context: Context
    ) -> AsyncIterator[pb.DrainCollectorResponse]:
        def progress(allocation: Allocation, now: float) -> pb.DrainCollectorResponse:
            return messages.drain_progress(_collector(allocation, request.name), allocation, now)

        async with self._stream(context):
            await self._change(context, functools.partial(_set_draining, request.name, True))
            while True:
                report = await self._read(context, progress)
                if not report.collector.draining:
                    await context.abort(grpc.StatusCode.ABORTED, f"{request.name} was undrained")
                yield report
                if report.collector.safe_to_stop:
                    return
                await asyncio.sleep(_PROGRESS_SECONDS)

    async def UndrainCollector(
        self, request: pb.UndrainCollectorRequest, context: Context
    ) -> pb.UndrainCollectorResponse:
        def report(allocation: Allocation, now: float) -> pb.Collector:
            return messages.collector(_collector(allocation, request.name), allocation, now)

        await self._change(context, functools.partial(_set_draining, request.name, False))
        return pb.UndrainCollectorResponse(collector=await self._read(context, report))

    async def SetWeightOverride(
        self, request: pb.SetWeightOverrideRequest, context: Context
    ) -> pb.SetWeightOverrideResponse:
        def apply(allocation: Allocation, _now: float) -> pb.SetWeightOverrideResponse:
            rule = _parse_override(request)
            allocation.set_override(rule.patterns, None if request.clear else rule)
            matched = [s for s in allocation.ledger.slots.values() if rule.matches(s.target.labels)]
            return pb.SetWeightOverrideResponse(
                matched_targets=len(matched), measured_targets=sum(s.measured > 0 for s in matched)
            )

        reply = await self._change(context, apply)
        log.info("override changed", match=dict(request.override.match), cleared=request.clear)
        return reply

    async def ListWeightOverrides(
        self, _: pb.ListWeightOverridesRequest, context: Context
    ) -> pb.ListWeightOverridesResponse:
        def overrides(allocation: Allocation, _now: float) -> pb.ListWeightOverridesResponse:
            return pb.ListWeightOverridesResponse(
                set_by_rpc=map(messages.override, allocation.ledger.overrides),
                from_config=map(messages.override, allocation.config.steelyard.weight_overrides),
            )

        return await self._read(context, overrides)

    async def _read(self, context: Context, task: Task[T]) -> T:
        async with self._answering(context):
            return await self._engine.writer.read(task)

    async def _change(self, context: Context, task: Task[T]) -> T:
        writer = self._engine.writer
        async with self._answering(context):
            result = await writer.change(task)
        await writer.flush()
        if writer.store_error:
            message = f"accepted, but not in force until it can be stored: {writer.store_error}"
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, message)
        return result

    @contextlib.asynccontextmanager
    async def _answering(self, context: Context) -> AsyncIterator[None]:
        await self._engine.started.wait()
        try:
            yield
        except _NotFound as error:
            await context.abort(grpc.StatusCode.NOT_FOUND, str(error))
        except Refused as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[: 5 * _QUOTED])

    @contextlib.asynccontextmanager
    async def _stream(self, context: Context) -> AsyncIterator[None]:
        await self._engine.started.wait()
        if self._streams >= MAX_STREAMS:
            message = f"the limit of {MAX_STREAMS} open streams has been reached"
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1


def _set_draining(name: str, draining: bool, allocation: Allocation, _now: float) -> None:
    allocation.set_draining(_collector(allocation, name), draining)


def _collector(allocation: Allocation, name: str) -> Collector:
    collectors = allocation.ledger.collectors
    if name not in collectors:
        name = name[:_QUOTED]
        raise _NotFound(f"no collector is named {name!r}{schema.suggest(name, collectors)}")
    return collectors[name]


def _check_job(allocation: Allocation, name: str) -> None:
    jobs = allocation.jobs or {}
    if name and name not in jobs:
        name = name[:_QUOTED]
        raise _NotFound(f"no job is named {name!r}{schema.suggest(name, jobs)}")


def _parse_override(request: pb.SetWeightOverrideRequest) -> WeightOverride:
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
