"""Serves the allocator's calls over gRPC."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import grpc
import grpc.aio
from google.protobuf.message import Message

from allocator.api.leader_proxy import LeaderProxy
from allocator.api.report_intake import ReportIntake
from allocator.api.service import Service
from allocator.engine import Engine
from allocator.errors import CallError
from allocator.replication.replica import Replica
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1 import replication_pb2, replication_pb2_grpc

Context = grpc.aio.ServicerContext[Any, Any]


def add_to(server: grpc.aio.Server, proxy: LeaderProxy) -> str:
    """Registers `AllocatorService`, and returns its full name."""
    service = pb.DESCRIPTOR.services_by_name["AllocatorService"]
    handlers = {method.name: _handler(method, proxy) for method in service.methods}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service.full_name, handlers)]
    )
    return str(service.full_name)


class ReplicationService:
    def __init__(self, engine: Engine, replica: Replica | None, reports: ReportIntake) -> None:
        self._engine, self._replica, self._reports = engine, replica, reports

    def add_to(self, server: grpc.aio.Server) -> None:
        replication_pb2_grpc.add_ReplicationServiceServicer_to_server(self, server)  # type: ignore[arg-type]

    async def Mirror(self, _requests: object, context: Context) -> None:
        if self._replica is None:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "it lacks --leader-elect")
        await self._replica.followers.serve(self._engine, context)

    async def ForwardReport(
        self, request: replication_pb2.ForwardReportRequest, context: Context
    ) -> replication_pb2.ForwardReportResponse:
        if self._replica is None:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "it lacks --leader-elect")
        async with _as_status(context):
            await self._reports.take_forwarded(request)
        return replication_pb2.ForwardReportResponse()


def _handler(described: Any, proxy: LeaderProxy) -> Any:
    method = getattr(Service, described.name)

    async def unary(request: Message, context: Context) -> Message:
        async with _as_status(context):
            reply: Message = await proxy.unary(method, request)
            return reply

    async def stream(request: Message, context: Context) -> AsyncIterator[Message]:
        async with _as_status(context), contextlib.aclosing(proxy.stream(method, request)) as sent:
            async for reply in sent:
                yield reply

    parse = getattr(pb, described.input_type.name).FromString
    serialize = getattr(pb, described.output_type.name).SerializeToString
    if described.server_streaming:
        return grpc.unary_stream_rpc_method_handler(stream, parse, serialize)
    return grpc.unary_unary_rpc_method_handler(unary, parse, serialize)


@contextlib.asynccontextmanager
async def _as_status(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except CallError as error:
        await context.abort(error.code, str(error))
