"""Has the engine lead or follow, as the Lease says."""

import asyncio
import math
import secrets
import time
from dataclasses import dataclass, replace

import structlog

from allocator.engine import Engine
from allocator.placement.table import Changes
from allocator.replication import lease_rules
from allocator.replication.election import Election
from allocator.replication.follower import Follower
from allocator.replication.leader import Followers
from allocator.state.leadership import Leadership
from steelyard.connection import Endpoint

log = structlog.get_logger()


@dataclass(frozen=True)
class Membership:
    namespace: str
    lease_name: str
    timing: lease_rules.Timing
    endpoint: Endpoint  # this replica's address, and the files with which it calls the others


class Replica(Leadership):
    """Starts as a follower. It belongs to the event loop."""

    _engine: Engine  # once it runs

    def __init__(self, membership: Membership) -> None:
        self.follower: Follower | None = None
        self._endpoint, self._timing = membership.endpoint, membership.timing
        # Unique, because a restarted container has its old address and none of its old state.
        identity = f"{membership.endpoint.address}_{secrets.token_hex(4)}"
        self._election = Election(
            membership.namespace, membership.lease_name, identity, membership.timing
        )
        self.followers = Followers(membership.timing)
        self._ran_while_behind = False

    async def run(self, engine: Engine) -> None:
        self._engine = engine
        async with engine.opened() as clusters, asyncio.TaskGroup() as group:
            await engine.follow()
            group.create_task(self._election.run(clusters.default(), self), name="election")
            while True:
                self._election.leader_changed.clear()
                role = group.create_task(self._role(), name="role")
                await self._election.leader_changed.wait()
                role.cancel()
                await asyncio.wait([role])
                await engine.follow()

    async def _role(self) -> None:
        holder, writer = self._election.seen.holder, self._engine.writer
        if self._election.is_mine:
            log.info("leading", identity=holder)
            self.follower = None
            if self._ran_while_behind:
                if self._election.has_predecessor:
                    log.warning(
                        "took over without a current copy of the last leader's state; "
                        "check drains and weight overrides"
                    )
                await writer.withhold_lists()
                self._ran_while_behind = False
            await self._engine.lead()
        elif holder:
            log.info("following", leader=holder)
            endpoint = replace(self._endpoint, address=_address(holder))
            self.follower = Follower(holder, endpoint, writer, self._timing)
            await self.follower.run()

    def takeover_delay(self) -> float:
        writer = self._engine.writer
        self._ran_while_behind = bool(self.why_behind())
        if self._defers_to_another():
            return math.inf
        return lease_rules.takeover_delay(
            self._timing,
            is_current=not self._ran_while_behind,
            has_state=writer.has_state,
        )

    def is_waiting_with_state(self) -> bool:
        return self._engine.writer.has_state and bool(self.why_behind())

    def _defers_to_another(self) -> bool:
        seen, follower = self._election.seen, self.follower
        answered_at = follower.answered_at if follower and seen.holder else -math.inf
        return not self._engine.writer.has_state and lease_rules.state_is_elsewhere(
            seen, answered_at, self._timing, time.monotonic()
        )

    def why_not_placing(self) -> str | None:
        election = self._election
        if election.holds_lease:
            return None
        if election.is_mine:
            return "the leader cannot renew its Lease, so nothing is being placed"
        return "it has no leader, so nothing is being placed; try again after the election"

    def why_behind(self) -> str | None:
        election, now = self._election, time.monotonic()
        if election.seen.leader == election.identity:
            if self._ran_while_behind:
                return "this replica has only just been elected"
            if election.holds_lease:
                return None
            followers = self.followers
            is_followed = followers.are_listening() and followers.last_left_at < election.renewed_at
            if lease_rules.lapsed_leader_is_current(
                election.seen, election.failed_at, self._timing, now, is_followed=is_followed
            ):
                return None
            return "this replica could not renew its Lease, and may have been replaced"
        sync_point = self.follower.sync_point if self.follower else lease_rules.SyncPoint()
        if lease_rules.follower_is_current(sync_point, election.seen, self._timing, now):
            return None
        cause = election.problem or (self.follower and self.follower.problem)
        return "this replica is not in step with a leader" + (f": {cause}" if cause else "")

    def problems(self) -> list[str]:
        follower = self.follower
        leaderless = None if follower and follower.is_connected else self.why_not_placing()
        found = leaderless, self._election.problem, follower.problem if follower else None
        return list(filter(None, found))

    def replicate(self, changes: Changes) -> None:
        self.followers.add_pending(changes)

    def is_replicated(self, revision: int) -> bool:
        return self.followers.have(revision)


def _address(identity: str) -> str:
    return identity.rpartition("_")[0] or identity
