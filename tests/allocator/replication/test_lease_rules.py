import pytest

from allocator.replication import lease_rules
from allocator.replication.lease_rules import ObservedLease, SyncPoint, Timing

TIMING = Timing(10)


def seen(*readings):
    """Each reading is a time, a holder and a renewal stamp."""
    lease = ObservedLease()
    for now, holder, renewal in readings:
        lease = lease.updated(holder, renewal, 10, now, now)
    return lease


@pytest.mark.parametrize(
    ("readings", "takeover_delay", "free_at"),
    [
        pytest.param([(100, "a", "r1")], 0, 110, id="from first sight, whatever its stamp says"),
        pytest.param([(100, "a", "r1"), (105, "a", "r1")], 0, 110, id="not renewed"),
        pytest.param([(100, "a", "r1"), (200, "a", "r1")], 5, 205, id="after an outage"),
        pytest.param([(100, "a", "r1"), (105, "a", "r2")], 0, 115, id="renewed"),
        pytest.param([(100, "a", "r1")], 5, 115, id="later for a replica that knows nothing"),
        pytest.param([(100, "a", "r1"), (101, "", "r1")], 0, 101, id="released"),
        pytest.param([(101, "", "r1")], 5, 106, id="released, to a newcomer"),
    ],
)
def test_when_the_lease_is_free(readings, takeover_delay, free_at):
    assert seen(*readings).is_free(free_at, takeover_delay)
    assert not seen(*readings).is_free(free_at - 0.1, takeover_delay)


def test_a_lease_that_was_never_held_is_free_at_once():
    assert seen((100, "", None)).is_free(100, takeover_delay=5)


@pytest.mark.parametrize(
    ("readings", "now", "is_current"),
    [
        pytest.param([(50, "a", "r1")], 102, True, id="hears the leader, but not the API"),
        pytest.param([(50, "a", "r1")], 104, False, id="hears neither"),
        pytest.param([(100, "a", "r1"), (108, "a", "r1")], 109, True, id="the leader is dead"),
        pytest.param([(100, "a", "r1"), (108, "a", "r2")], 109, False, id="cut off from it"),
        pytest.param([(100, "a", "r1"), (101, "b", "r2")], 101, False, id="another leads"),
        pytest.param([(100, "a", "r1"), (101, "", "r1")], 104, True, id="it has resigned"),
    ],
)
def test_a_follower_that_last_heard_its_leader_at_100(readings, now, is_current):
    assert (
        lease_rules.follower_is_current(SyncPoint("a", 100), seen(*readings), TIMING, now)
        == is_current
    )


@pytest.mark.parametrize(
    ("read_at", "failed_at", "is_followed", "is_current"),
    [
        pytest.param(119, 119, False, True, id="the Lease still names it"),
        pytest.param(100, 119, True, True, id="the API is away, and its follower stays"),
        pytest.param(100, 119, False, False, id="its follower has left"),
        pytest.param(100, 100, True, False, id="just woken"),
    ],
)
def test_a_leader_that_cannot_renew(read_at, failed_at, is_followed, is_current):
    lease = seen((read_at, "me", "r1"))
    verdict = lease_rules.lapsed_leader_is_current(
        lease, failed_at, TIMING, 120, is_followed=is_followed
    )
    assert verdict == is_current


def test_a_lease_whose_spec_was_wiped_is_not_taken_for_a_new_one():
    wiped = seen((100, "a", "r1"), (101, "", None))
    assert wiped.is_free(101, takeover_delay=0)
    assert not wiped.is_free(101, takeover_delay=5)


@pytest.mark.parametrize(
    ("claims", "answered_at", "until"),
    [
        pytest.param([], 100, 110, id="the leader has answered"),
        pytest.param([(100, "x"), (103, "y")], 0, 113, id="a replica with state waits"),
        pytest.param([(100, "x"), (109, "x")], 0, 110, id="one did long ago"),
    ],
)
def test_how_long_a_replica_with_no_state_defers(claims, answered_at, until):
    lease = ObservedLease()
    for now, claim in claims:
        lease = lease.with_claim(claim, now)
    assert lease_rules.state_is_elsewhere(lease, answered_at, TIMING, until - 0.1)
    assert not lease_rules.state_is_elsewhere(lease, answered_at, TIMING, until)
