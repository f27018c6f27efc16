"""steelyard.v1.MetricsService."""

import contextlib
from typing import Any, TypeVar

import grpc
import grpc.aio
from google.protobuf.message import DecodeError, Message

from metricsd import limits
from metricsd.api import peers, status
from metricsd.engine import Engine, UnknownPipelineError
from metricsd.pipelines.state import NotReadyError, PipelineState, Request
from steelyard import _records
from steelyard.v1 import metricsd_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["MetricsService"].full_name

_LATEST_SECONDS = 253_402_300_799  # The end of the year 9999, past which a Timestamp is invalid.

_Context = grpc.aio.ServicerContext[Any, Any]
_MessageT = TypeVar("_MessageT", bound=Message)


class MetricsService:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def add_to(self, server: grpc.aio.Server) -> None:
        """Registers the handlers, in place of the generated `add_..._to_server`.

        They take and return bytes, so that all readers of a stream share one encoded message, and
        so that a request that cannot be decoded gets INVALID_ARGUMENT.
        """
        handlers: dict[str, Any] = {
            "Rank": grpc.unary_unary_rpc_method_handler(self._rank),
            "WatchDecisions": grpc.unary_stream_rpc_method_handler(self._watch_decisions),
            "WatchReservations": grpc.unary_stream_rpc_method_handler(self._watch_reservations),
            "ListDecisions": grpc.unary_unary_rpc_method_handler(self._list_decisions),
            "RecordDecisions": grpc.unary_unary_rpc_method_handler(self._record_decisions),
            "GetStatus": grpc.unary_unary_rpc_method_handler(
                self._get_status,
                pb.GetStatusRequest.FromString,
                pb.GetStatusResponse.SerializeToString,
            ),
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])

    async def _rank(self, body: bytes, context: _Context) -> bytes:
        request = await _decode(pb.RankRequest, body, context)
        state = await self._pipeline_state(request.pipeline, context)
        try:
            return rank(state, request).SerializeToString()
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except NotReadyError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))

    async def _watch_decisions(self, body: bytes, context: _Context) -> None:
        request = await _decode(pb.WatchDecisionsRequest, body, context)
        state = await self._pipeline_state(request.pipeline, context)
        await self._admit_stream(context)
        watching = state.watch(outdated=not request.reads_request_steps)
        async with contextlib.aclosing(watching) as updates:
            async for update in updates:
                await context.write(update)
        await context.abort(grpc.StatusCode.NOT_FOUND, f"a reload removed pipeline {state.name!r}")

    async def _watch_reservations(self, _: bytes, context: _Context) -> None:
        await self._admit_stream(context)
        async with contextlib.aclosing(peers.watch(self._engine)) as messages:
            async for message in messages:
                await context.write(message.SerializeToString())

    async def _list_decisions(self, body: bytes, context: _Context) -> bytes:
        request = await _decode(pb.ListDecisionsRequest, body, context)
        return (await self._engine.recorder.search(request)).SerializeToString()

    async def _record_decisions(self, body: bytes, context: _Context) -> bytes:
        request = await _decode(pb.RecordDecisionsRequest, body, context)
        for index, record in enumerate(request.records):
            if not (0 < record.time.seconds <= _LATEST_SECONDS and 0 <= record.time.nanos < 1e9):
                message = f"records[{index}].time is missing or out of range"
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, message)
        self._engine.recorder.count_dropped("caller", request.dropped)
        for record in request.records:
            self._engine.recorder.add(record)
            if state := self._engine.pipeline_states.get(record.pipeline):
                state.count_reported(record)
        return pb.RecordDecisionsResponse().SerializeToString()

    async def _admit_stream(self, context: _Context) -> None:
        watchers = sum(each.watchers for each in self._engine.pipeline_states.values())
        if watchers + len(self._engine.on_reservation) >= limits.STREAMS:
            message = f"the limit of {limits.STREAMS:,} open streams is reached"
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, message)

    async def _get_status(self, _: pb.GetStatusRequest, context: _Context) -> pb.GetStatusResponse:
        return status.describe(self._engine)

    async def _pipeline_state(self, pipeline: str, context: _Context) -> PipelineState:
        try:
            return self._engine.pipeline_state(pipeline)
        except UnknownPipelineError as error:
            code = grpc.StatusCode.NOT_FOUND if pipeline else grpc.StatusCode.INVALID_ARGUMENT
            await context.abort(code, str(error))


async def _decode(kind: type[_MessageT], body: bytes, context: _Context) -> _MessageT:
    try:
        return kind.FromString(body)
    except DecodeError as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))


def rank(state: PipelineState, request: pb.RankRequest) -> pb.RankResponse:
    """Answers a Rank call. It never awaits, so ranking and reserving are one atomic step."""
    attributes = request.attributes
    ranking, reserved = state.rank(
        Request("rank", request.hosts[:], attributes, request.weights[:], request.reserve_id)
    )
    decisions = state.decisions.for_request(attributes)
    response = pb.RankResponse(
        hosts=ranking.hosts,
        scores=ranking.scores,
        unknown_hosts=ranking.unknown_hosts,
        reserved_host=reserved,
        version=decisions.version,
    )
    _records.add_reasons(response, decisions, ranking)
    if request.explain:
        placements = state.placements(besides=request.reserve_id)
        for host in ranking.hosts:
            _records.explain(response.explanations.add(), host, decisions, ranking, placements)
    return response
