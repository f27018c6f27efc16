"""The leader's end of `ReplicationService`. Per follower it keeps changed ids, not a queue."""

import asyncio
import contextlib
import math
import time
from typing import Any

import grpc
import grpc.aio
import structlog

from allocator.engine import Engine
from allocator.placement.allocation import Allocation
from allocator.placement.model import Poll
from allocator.placement.table import Changes
from allocator.replication import wire
from allocator.replication.lease_rules import Timing
from allocator.state.publishing import Revision
from steelyard.daemon import clock, waiting
from steelyard.v1 import replication_pb2 as pb

MAX_FOLLOWERS = 16

Context = grpc.aio.ServicerContext[Any, Any]

log = structlog.get_logger()


class Followers:
    def __init__(self, timing: Timing) -> None:
        self.last_left_at = -math.inf
        self._timing = timing
        self._links: tuple[_Link, ...] = ()  # replaced whole, since the writer's thread reads it

    async def serve(self, engine: Engine, context: Context) -> None:
        if not engine.leads:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "it is not the leader")
        if len(self._links) >= MAX_FOLLOWERS:
            message = f"the limit of {MAX_FOLLOWERS} followers has been reached"
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
        link = _Link(engine, self._timing, context)
        self._links += (link,)
        log.info("a follower joined", peer=context.peer())
        try:
            await link.run()
        finally:
            log.info("a follower left", peer=context.peer())
            self._links = tuple(each for each in self._links if each is not link)
            self.last_left_at = time.monotonic()
            engine.writer.serve_replicated()

    def are_listening(self) -> bool:
        heard = (time.monotonic() - link.heard_at <= self._timing.lag for link in self._links)
        return bool(self._links) and all(heard)

    def add_pending(self, changes: Changes) -> None:
        for link in self._links:
            link.add_pending(changes)

    def have(self, revision: int) -> bool:
        return not any(link.holds_back(revision) for link in self._links)


class _Link:
    def __init__(self, engine: Engine, timing: Timing, context: Context) -> None:
        self.heard_at = time.monotonic()
        self._engine, self._writer, self._timing = engine, engine.writer, timing
        self._context = context
        self._pending: Changes | None = None  # None asks for a snapshot; writer's thread only
        self.confirmed: int | None = None
        self._stored = 0
        self._awaited_since: float | None = None
        self._echo = 0.0
        self._changed = asyncio.Event()

    async def run(self) -> None:
        self._writer.subscribers.append(self._note)
        tasks = asyncio.create_task(self._receive()), asyncio.create_task(self._send_updates())
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            self._writer.subscribers.remove(self._note)
            for task in tasks:
                task.cancel()

    def add_pending(self, changes: Changes) -> None:
        if self._pending is not None:
            self._pending.add_targets_of(changes)

    def holds_back(self, revision: int) -> bool:
        """A follower that takes longer than the lag has stopped serving, so need not be awaited."""
        if self.confirmed is None or self._awaited_since is None or self.confirmed >= revision:
            return False
        return time.monotonic() - self._awaited_since < self._timing.lag

    def _note(self, revision: Revision) -> None:
        if revision.number > self._stored:
            self._stored = revision.number
            self._awaited_since = self._awaited_since or time.monotonic()
            self._changed.set()

    async def _receive(self) -> None:
        with contextlib.suppress(TimeoutError):
            while request := await waiting.within(self._timing.lease, self._context.read()):
                self._take_request(request)

    def _take_request(self, request: pb.MirrorRequest) -> None:
        self.heard_at, self._echo = time.monotonic(), request.clock
        for poll in request.polls:
            # The poll was a little earlier than now. Dating it late only lengthens a handoff.
            self._writer.note_poll(
                Poll(poll.collector, poll.job, poll.revision, clock.now(), poll.period)
            )
        if request.HasField("revision") and request.revision != self.confirmed:
            self.confirmed = request.revision
            self._awaited_since = None if request.revision >= self._stored else self.heard_at
            self._writer.serve_replicated()

    async def _send_updates(self) -> None:
        while self._engine.leads:
            self._changed.clear()
            update = await self._next_update()
            for message in update.messages() if update else [pb.MirrorResponse()]:
                await self._send(message)
            await waiting.set_or_after(self._timing.heartbeat, self._changed)

    async def _next_update(self) -> wire.Update | None:
        """Sends heartbeats meanwhile, since the writer may be busy for seconds."""

        async def capture() -> wire.Update | None:
            await self._engine.started.wait()
            return await self._writer.read(self._capture)

        task = asyncio.create_task(capture())
        try:
            while not (await asyncio.wait([task], timeout=self._timing.heartbeat))[0]:
                await self._send(pb.MirrorResponse())
            return task.result()
        finally:
            task.cancel()

    def _capture(self, allocation: Allocation, _now: float) -> wire.Update | None:
        if allocation.table.changes:
            return None  # they are not committed, so followers must not serve them
        pending, self._pending = self._pending, Changes()
        return wire.capture(allocation, pending)

    async def _send(self, message: pb.MirrorResponse) -> None:
        # The echo tells the follower that it is current, so send it only if we are.
        if self._engine.leads and not self._writer.leadership.why_behind():
            message.echo = self._echo
        message.served_revision = self._writer.published.latest.number
        await self._context.write(message)
