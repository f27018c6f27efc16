"""Sends each call from gRPC or the pages to the leader, or else answers it on this replica."""

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

from grpc import StatusCode

from allocator.api.service import Service
from allocator.errors import CallError
from allocator.replication.follower import Follower
from allocator.replication.replica import Replica

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class LeaderProxy:
    """`method` is one of Service's, such as `Service.ListTargets`. Both raise CallError."""

    def __init__(self, service: Service, replica: Replica | None = None) -> None:
        self._service, self._replica = service, replica

    async def unary(
        self, method: Callable[[Service, Request], Awaitable[Reply]], request: Request
    ) -> Reply:
        if link := self._link_to_leader():
            try:
                reply: Reply = await link.unary(method.__name__, request)
                return reply
            except CallError as error:
                if error.code is not StatusCode.UNAVAILABLE:
                    raise
        self._check_can_answer(method)
        return await method(self._service, request)

    async def stream(
        self, method: Callable[[Service, Request], AsyncGenerator[Reply, None]], request: Request
    ) -> AsyncGenerator[Reply, None]:
        # A watch is served from this replica's own copy, so that it survives a failover.
        if method != Service.WatchAssignments and (link := self._link_to_leader()):
            replies = link.stream(method.__name__, request)
        else:
            self._check_can_answer(method)
            replies = method(self._service, request)
        async with contextlib.aclosing(replies):
            async for reply in replies:
                yield reply

    def _link_to_leader(self) -> Follower | None:
        follower = self._replica.follower if self._replica else None
        return follower if follower and follower.is_connected else None

    def _check_can_answer(self, method: object) -> None:
        if replica := self._replica:
            # A follower has the owners and weights, but not the loads or the dropped targets.
            needs_leader = method == Service.ExplainTarget and replica.follower
            if reason := replica.why_behind() or (needs_leader and replica.why_not_placing()):
                raise CallError(StatusCode.UNAVAILABLE, reason)
