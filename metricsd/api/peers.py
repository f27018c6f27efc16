"""Shares reservations between replicas: each follows every other's WatchReservations.

No call waits for a peer. Two that reach different replicas in the same instant may choose the same
host, and a replica that is cut off goes on with the reservations that it has.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from datetime import timedelta
from typing import Any

import grpc
import structlog

from metricsd import limits
from metricsd.engine import Engine
from metricsd.pipelines.reservations import Reservation
from metricsd.pipelines.state import HEARTBEAT_SECONDS
from steelyard.connection import KEEPALIVE, Endpoint
from steelyard.daemon import waiting
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1.metricsd_pb2_grpc import MetricsServiceStub

_RETRY_SECONDS = 1.0
_PER_MESSAGE = 1000

log = structlog.get_logger()


async def watch(engine: Engine) -> AsyncGenerator[pb.WatchReservationsResponse]:
    """Every reservation that this replica holds, and then each that it makes."""
    pending = deque(
        (name, reservation)
        for name, state in engine.pipeline_states.items()
        for reservation in state.reservations
    )
    added = asyncio.Event()
    most = len(pending) + limits.RESERVATIONS_PER_PIPELINE

    def add(pipeline: str, reservation: Reservation) -> None:
        pending.append((pipeline, reservation))
        if len(pending) > most:  # The reader has stalled.
            pending.popleft()
        added.set()

    engine.on_reservation.append(add)
    try:
        while True:
            added.clear()
            message, now = pb.WatchReservationsResponse(), time.monotonic()
            for _ in range(min(len(pending), _PER_MESSAGE)):
                pipeline, (reserve_id, host, made_at, size) = pending.popleft()
                sent = message.reservations.add(
                    pipeline=pipeline, id=reserve_id, host=host, size=size
                )
                sent.age.FromTimedelta(timedelta(seconds=now - made_at))
            yield message
            if not pending:
                await waiting.set_or_after(HEARTBEAT_SECONDS, added)
    finally:
        engine.on_reservation.remove(add)


class Peers:
    """Follows the other replicas. Following itself too does a replica no harm."""

    def __init__(self, engine: Engine, endpoints: Sequence[Endpoint]) -> None:
        self._engine, self._endpoints = engine, endpoints
        self.connected: dict[str, bool] = {}
        """By address, once a peer has been tried."""

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for endpoint in self._endpoints:
                group.create_task(self._follow(endpoint), name=f"follow {endpoint.address}")

    async def _follow(self, peer: Endpoint) -> None:
        while True:
            try:
                await self._read(peer)
                problem = "it closed the stream"
            except grpc.RpcError as error:
                problem = f"{error.code().name}: {error.details()}"
            except OSError as error:
                problem = str(error)
            if self.connected.get(peer.address, True):
                log.warning("cannot see a peer's reservations", peer=peer.address, error=problem)
            self.connected[peer.address] = False
            self._engine.peer_problems[peer.address] = (
                f"peer {peer.address}: its reservations do not count here; check that it is "
                f"running, and that --peers has its gRPC address ({problem})"
            )
            await asyncio.sleep(_RETRY_SECONDS)

    async def _read(self, peer: Endpoint) -> None:
        async with peer.async_channel(KEEPALIVE) as channel:
            stub: Any = MetricsServiceStub(channel)
            request = pb.WatchReservationsRequest()
            async for message in stub.WatchReservations(request, metadata=peer.metadata()):
                if not self.connected.get(peer.address):
                    log.info("following a peer's reservations", peer=peer.address)
                    self.connected[peer.address] = True
                    self._engine.peer_problems.pop(peer.address, None)
                self._adopt(message)

    def _adopt(self, message: pb.WatchReservationsResponse) -> None:
        now = time.monotonic()
        for name, state in self._engine.pipeline_states.items():
            state.reservations.adopt(
                Reservation(each.id, each.host, now - each.age.ToNanoseconds() / 1e9, each.size)
                for each in message.reservations
                if each.pipeline == name
            )
