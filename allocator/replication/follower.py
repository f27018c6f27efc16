"""A follower's end: mirrors the leader, and passes on polls, reports and operators' calls."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Iterator
from typing import Any, TypeVar

import grpc
import grpc.aio
import structlog

from allocator.errors import CallError
from allocator.replication import wire
from allocator.replication.lease_rules import SyncPoint, Timing
from allocator.state.writer import Writer
from steelyard.connection import Endpoint
from steelyard.daemon import waiting
from steelyard.v1 import replication_pb2 as pb
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub
from steelyard.v1.replication_pb2_grpc import ReplicationServiceStub

T = TypeVar("T")

# A leader that refuses us in these ways is alive all the same.
_REFUSALS = grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.RESOURCE_EXHAUSTED

log = structlog.get_logger()


class Follower:
    """Follows one leader, for as long as that holds the Lease."""

    def __init__(self, leader: str, endpoint: Endpoint, writer: Writer, timing: Timing) -> None:
        self.sync_point = SyncPoint()
        self.problem: str | None = None
        self.answered_at = -math.inf  # the leader's last sign of life
        self._leader, self._endpoint, self._writer, self._timing = leader, endpoint, writer, timing
        self._revision: int | None = None  # None until this stream's snapshot is being served
        self._heard_at = -math.inf
        self._applied = asyncio.Event()
        self._stub: Any = None  # on the mirror's channel

    @property
    def is_connected(self) -> bool:
        return time.monotonic() - self._heard_at <= self._timing.lag

    async def run(self) -> None:
        while True:
            try:
                await self._mirror()
                cause = "it ended the stream"
            except grpc.aio.AioRpcError as error:
                cause = error.details() or error.code().name
                if error.code() in _REFUSALS:
                    self.answered_at = time.monotonic()
            except TimeoutError:
                cause = f"it sent nothing for {self._timing.lease:g}s"
            except OSError as error:
                cause = str(error)
            problem = f"cannot mirror the leader at {self._endpoint.address}: {cause}"
            if problem != self.problem:
                log.warning("cannot mirror the leader", leader=self._leader, error=cause)
            self.problem = problem
            await asyncio.sleep(self._timing.heartbeat)

    async def unary(self, method: str, request: object) -> Any:
        """Raises CallError, with UNAVAILABLE if the leader does not answer."""
        with _as_call_error():
            async with self._endpoint.async_channel() as channel:
                return await self._while_connected(self._call(channel, method, request))

    async def stream(self, method: str, request: object) -> AsyncGenerator[Any, None]:
        with _as_call_error():
            async with self._endpoint.async_channel() as channel:
                call = self._call(channel, method, request)
                while reply := await self._while_connected(call.read()):
                    yield reply

    async def forward_report(self, request: pb.ForwardReportRequest) -> None:
        """Call it only while connected. Raises CallError."""
        with _as_call_error():
            # Reports are too frequent for a connection each.
            call = self._stub.ForwardReport(request, metadata=self._endpoint.metadata())
            await self._while_connected(call)

    def _call(self, channel: grpc.aio.Channel, method: str, request: object) -> Any:
        stub = AllocatorServiceStub(channel)
        return getattr(stub, method)(request, metadata=self._endpoint.metadata())

    async def _while_connected(self, reply: Awaitable[T]) -> T:
        """A call to a frozen leader would hang, so give up once its heartbeats stop."""
        task = asyncio.ensure_future(reply)
        try:
            while not (await asyncio.wait([task], timeout=self._timing.heartbeat))[0]:
                if not self.is_connected:
                    raise CallError(grpc.StatusCode.UNAVAILABLE, "the leader has stopped answering")
            if task.cancelled():  # its channel was closed
                raise CallError(grpc.StatusCode.UNAVAILABLE, "the link to the leader has ended")
            return task.result()
        finally:
            task.cancel()

    async def _mirror(self) -> None:
        self._revision, reader = None, wire.Reader()
        async with self._endpoint.async_channel() as channel:
            self._stub = ReplicationServiceStub(channel)
            call = self._stub.Mirror(metadata=self._endpoint.metadata())
            # Read before writing: if the leader refuses, a write would fail without its reason.
            message = await waiting.within(self._timing.lease, call.read())
            reporting = asyncio.create_task(self._report(call))
            try:
                while message:
                    self._heard_at = self.answered_at = time.monotonic()
                    await self._take(message, reader)
                    message = await waiting.within(self._timing.lease, call.read())
            finally:
                self._heard_at = -math.inf
                reporting.cancel()

    async def _take(self, message: pb.MirrorResponse, reader: wire.Reader) -> None:
        writer = self._writer
        if events := reader.events(message):
            await writer.emit(*events)
        if message.HasField("end"):
            await writer.flush()
            if message.end.revision != self._revision:
                if self._revision is None:
                    log.info("mirroring the leader", leader=self._leader)
                    # Discard them: their revision numbers may be an earlier leader's.
                    writer.take_polls()
                self._revision, self.problem = message.end.revision, None
                self._applied.set()
        if (
            message.echo
            and self._revision is not None
            and self._revision >= message.served_revision
        ):
            self.sync_point = SyncPoint(self._leader, message.echo)

    async def _report(self, call: Any) -> None:
        # `_mirror` reads the same call, and reports why it ended.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                self._applied.clear()
                request = pb.MirrorRequest(revision=self._revision, clock=time.monotonic())
                for poll in self._writer.take_polls() if self._revision is not None else ():
                    request.polls.add(
                        collector=poll.collector,
                        job=poll.job,
                        revision=poll.revision,
                        period=poll.period,
                    )
                await call.write(request)
                await waiting.set_or_after(self._timing.heartbeat, self._applied)


@contextlib.contextmanager
def _as_call_error() -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        raise CallError(error.code(), error.details() or "") from None
    except OSError as error:
        raise CallError(grpc.StatusCode.UNAVAILABLE, f"cannot call the leader: {error}") from None
