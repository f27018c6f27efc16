"""Follows one of metricsd's pipelines, so that decisions need no call.

`follow` is for asyncio. `Follower` is for threads, eventlet and forking servers. Both reconnect by
themselves, to the next replica if there are several, and give `Decisions`, which rank hosts exactly
as metricsd does.

Like `steelyard.decisions`, this is loaded into Nova: it needs only grpcio, protobuf and Python 3.9.
"""

from __future__ import annotations

import asyncio
import os
import random
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from typing import Any, NamedTuple

import grpc
import grpc.aio

from steelyard import _native, _stream
from steelyard.connection import KEEPALIVE, Endpoint
from steelyard.decisions import Decisions
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1.metricsd_pb2_grpc import MetricsServiceStub

__all__ = ["Decisions", "Endpoint", "Follower", "follow"]

# Ten heartbeats. A server that has been silent for this long is frozen or gone.
_SILENCE_SECONDS = 20.0
_FIRST_DATA_SECONDS = 0.4
_NEXT_REPLICA_SECONDS = 0.02


async def follow(
    endpoint: Endpoint, pipeline: str, *, on_error: Callable[[str], object] | None = None
) -> AsyncGenerator[Decisions, None]:
    """Yields the pipeline's decisions on each connection and after each change, for ever.

    `on_error` is told why, each time that every replica's stream has ended or could not be opened.
    The next try follows in about a second.
    """
    request = pb.WatchDecisionsRequest(pipeline=pipeline, reads_request_steps=True)
    selector = _ReplicaSelector(endpoint)
    while True:
        try:
            replica = await asyncio.to_thread(selector.ready_replica)
            async with replica.async_channel(selector.options) as channel:
                stub: Any = MetricsServiceStub(channel)
                call = stub.WatchDecisions(request, metadata=replica.metadata())
                held = None
                while message := await _read(call):
                    # In a thread, because a large snapshot would hold up the caller's loop.
                    decisions = await asyncio.to_thread(_stream.advance, held, message)
                    selector.note_success()
                    if decisions is not held:
                        held = decisions
                        yield decisions
            problem = "metricsd closed the stream"
        except (grpc.RpcError, OSError, _stream.StreamError) as error:
            problem = _describe(error)
        outage = selector.move_on(problem)
        if outage and on_error:
            on_error(outage)
        await asyncio.sleep(_retry_delay(outage))


async def _read(call: Any) -> Any:
    """Reads with a timeout. Before Python 3.12, `wait_for` could swallow a cancellation."""
    reading = asyncio.ensure_future(call.read())
    try:
        done, _ = await asyncio.wait([reading], timeout=_SILENCE_SECONDS)
    finally:
        reading.cancel()
    if not done:
        raise _stream.StreamError(f"metricsd sent nothing for {_SILENCE_SECONDS:.0f}s")
    return reading.result()


class Follower:
    """Keeps a pipeline's latest decisions in memory, from a background thread.

    It is safe to make one before a fork and to share it between threads, green or native. The
    thread starts on first use in each process. Do not use it in a process that will fork later:
    older releases of gRPC do not survive that.
    """

    def __init__(self, endpoint: Endpoint, pipeline: str, *, max_age: float = 30.0) -> None:
        """Decisions are withheld once metricsd has been silent for `max_age` seconds."""
        self._endpoint = endpoint
        self._pipeline = pipeline
        self._max_age = max_age
        self._readers: dict[int, _Reader] = {}

    def latest(self) -> Decisions | None:
        """The current decisions, or None if there are none: `error` then says why.

        It reads from memory. Only in the first 0.4 s of use may it wait, for the first snapshot.
        """
        reader = self._reader()
        while reader.state is _CONNECTING and time.monotonic() < reader.first_data_due:
            time.sleep(0.005)
        state = reader.state
        return state.decisions if time.monotonic() - state.heard_at <= self._max_age else None

    @property
    def error(self) -> str | None:
        """What is wrong with the stream, or None while it is healthy."""
        state = self._reader().state
        silence = time.monotonic() - state.heard_at
        if state.error is None and silence > self._max_age:
            return f"metricsd sent nothing for {silence:.0f}s"
        return state.error

    def close(self) -> None:
        """Stops following, until the next use. The thread ends at its next message."""
        if reader := self._readers.pop(os.getpid(), None):
            reader.closed = True

    def _reader(self) -> _Reader:
        pid = os.getpid()
        if (reader := self._readers.get(pid)) is None:
            candidate = _Reader(self._endpoint, self._pipeline)
            # setdefault is atomic, so of several first callers only one starts a thread.
            reader = self._readers.setdefault(pid, candidate)
            if reader is candidate:
                reader.start()
        return reader


class _State(NamedTuple):
    decisions: Decisions | None
    heard_at: float
    error: str | None


_CONNECTING = _State(None, 0.0, "no answer from metricsd yet")


class _Reader:
    """A native thread that owns every gRPC object, and publishes by assigning to `state`.

    Under eventlet it would deadlock on any lock shared with green threads, so it never logs.
    """

    def __init__(self, endpoint: Endpoint, pipeline: str) -> None:
        self.state = _CONNECTING
        self.closed = False
        self.first_data_due = time.monotonic() + _FIRST_DATA_SECONDS
        self._selector = _ReplicaSelector(endpoint)
        self._request = pb.WatchDecisionsRequest(pipeline=pipeline, reads_request_steps=True)

    def start(self) -> None:
        _native.start_thread("steelyard", self._run)

    def _run(self, sleep: _native.Sleep) -> None:
        while not self.closed:
            try:
                self._read_stream()
            except Exception as error:  # Nobody would notice if this thread died.
                if outage := self._selector.move_on(_describe(error)):
                    self.state = self.state._replace(error=outage)
                sleep(_retry_delay(outage))

    def _read_stream(self) -> None:
        """Reads one stream until its deadline, which keeps a read from blocking forever."""
        held, replica = None, self._selector.ready_replica()
        # Without SingleThreadedUnaryStream, gRPC starts a thread, which eventlet would make green.
        with replica.channel(
            [*self._selector.options, ("SingleThreadedUnaryStream", 1)]
        ) as channel:
            stream = MetricsServiceStub(channel).WatchDecisions(
                self._request, metadata=replica.metadata(), timeout=_SILENCE_SECONDS
            )
            try:
                for message in stream:
                    if self.closed:
                        return
                    held = _stream.advance(held, message)
                    self.state = _State(held, time.monotonic(), None)
                    self._selector.note_success()
            except grpc.RpcError as error:
                if held is None or error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                    raise
            else:
                raise _stream.StreamError("metricsd closed the stream")


class _ReplicaSelector:
    """Which replica a reader uses: the same one until it fails, and then the next."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._replicas = deque(endpoint.replicas)
        self._problems: dict[str, str] = {}  # by address, since the last success
        # Giving up early on a slow replica helps only if there is another.
        self._has_spare = len(self._replicas) > 1
        self.options = KEEPALIVE if self._has_spare else ()

    def ready_replica(self) -> Endpoint:
        """The current replica. If there are others, raises unless it passes a health check."""
        replica = self._replicas[0]
        if self._has_spare and not replica.is_ready():
            raise _stream.StreamError("not ready")
        return replica

    def note_success(self) -> None:
        self._problems.clear()

    def move_on(self, problem: str) -> str | None:
        """Switches to the next replica. Once all have failed in a row, returns their errors."""
        self._problems[self._replicas[0].address] = problem
        self._replicas.rotate(-1)
        if len(self._problems) < len(self._replicas):
            return None
        each = "; ".join(f"{address}: {why}" for address, why in self._problems.items())
        self._problems.clear()
        return each if self._has_spare else problem


def _retry_delay(outage: str | None) -> float:
    return random.uniform(0.5, 1.5) if outage else _NEXT_REPLICA_SECONDS


def _describe(error: Exception) -> str:
    if isinstance(error, grpc.RpcError):
        return f"{error.code().name}: {error.details()}"
    return str(error) or type(error).__name__
