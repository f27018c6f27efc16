"""When a replica may take the Lease, and when what it holds is fit to serve.

Every time here is a reading of this replica's own monotonic clock. The times written in the Lease
are never compared with it, so the election does not need clocks that agree.
"""

import math
from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class Timing:
    lease: float  # how long the others wait for a renewal

    @property
    def renew_deadline(self) -> float:
        """How long a renewal lets the leader place. It stops well before another can start."""
        return 0.6 * self.lease

    @property
    def lag(self) -> float:
        """How far a follower may be behind the leader. It also bounds a request to the API."""
        return 0.3 * self.lease

    @property
    def retry(self) -> float:
        return 0.1 * self.lease

    @property
    def longest_attempt(self) -> float:
        """From the start of one failed attempt on the Lease to the end of the next."""
        return 2 * self.lag + 2 * self.retry

    @property
    def heartbeat(self) -> float:
        return 0.05 * self.lease


@dataclass(frozen=True)
class ObservedLease:
    """What this replica has seen of the Lease."""

    holder: str = ""
    leader: str = ""  # the last holder, which a release does not erase
    renewal: str | None = None  # compared with the last value, never read as a time
    duration: float = 0.0
    changed_at: float = -math.inf
    read_at: float = -math.inf
    watched_since: float = -math.inf  # since the last long gap between reads
    claim: str | None = None  # replicas that are behind, but have a state, keep changing it
    claimed_at: float = -math.inf

    def updated(
        self, holder: str, renewal: str | None, duration: float, asked_at: float, now: float
    ) -> Self:
        is_same = (holder, renewal) == (self.holder, self.renewal)
        return replace(
            self,
            holder=holder,
            leader=holder or self.leader,
            renewal=renewal,
            duration=duration,
            changed_at=self.changed_at if is_same else now,
            read_at=asked_at,
            watched_since=now if now - self.read_at > duration / 2 else self.watched_since,
        )

    def with_claim(self, claim: str | None, now: float) -> Self:
        is_new = claim is not None and claim != self.claim
        return replace(self, claim=claim, claimed_at=now if is_new else self.claimed_at)

    def is_free(self, now: float, takeover_delay: float) -> bool:
        if self.renewal is None and not self.leader:
            return True  # nobody has ever held it, so no replica has better state
        runs_out_at = self.changed_at + (self.duration if self.holder else 0)
        # Restart the takeover delay after an API outage. Otherwise every replica's delay has
        # expired, and a stale one may win.
        return now >= max(runs_out_at, self.watched_since) + takeover_delay


@dataclass(frozen=True)
class SyncPoint:
    """At `as_of`, this follower had everything that `leader` had served."""

    leader: str = ""
    as_of: float = -math.inf


def takeover_delay(timing: Timing, *, is_current: bool, has_state: bool) -> float:
    """How long to wait before taking a free Lease, so that a replica with newer state wins."""
    if is_current:
        return 0.0
    return timing.lease / 4 if has_state else timing.lease / 2


def state_is_elsewhere(
    seen: ObservedLease, leader_answered_at: float, timing: Timing, now: float
) -> bool:
    """Whether a replica that has the state has lately shown, in either way, that it is alive.

    One that has none must then leave the Lease alone, or all would copy its empty state.
    """
    return now - max(seen.claimed_at, leader_answered_at) < timing.lease


def follower_is_current(
    sync_point: SyncPoint, seen: ObservedLease, timing: Timing, now: float
) -> bool:
    if not sync_point.leader or sync_point.leader != seen.leader:
        return False
    # A leader that fell silent and stopped renewing at once has decided nothing since.
    has_stopped = (
        now - seen.read_at <= timing.lag and seen.changed_at - sync_point.as_of <= timing.lag
    )
    return has_stopped or now - sync_point.as_of <= timing.lag


def lapsed_leader_is_current(
    seen: ObservedLease, failed_at: float, timing: Timing, now: float, *, is_followed: bool
) -> bool:
    """Whether a leader that cannot renew has evidence that nobody has replaced it.

    `failed_at` is when its last failed attempt began. If that is long ago, it has been frozen,
    so its followers' heartbeats may be old ones that were buffered meanwhile.
    """
    if now - seen.read_at <= timing.lag:
        return True
    return is_followed and now - failed_at <= timing.longest_attempt
