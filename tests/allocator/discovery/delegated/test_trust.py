"""When Prometheus's list is believed. Times are in seconds since it started."""

import pytest

from allocator.discovery.delegated.trust import Trust


def trust_in(kind):
    return Trust(kind, refresh_interval=60, now=0)


@pytest.mark.parametrize("kind", ["ec2", "consul"])
def test_an_empty_list_counts_only_once_a_trial_has_found_nothing(kind):
    trust = trust_in(kind)
    trust.listed(0, 1)
    assert (trust.needs_trial(1), trust.needs_trial(2)) == (False, True)
    assert (trust.problem(29), trust.problem(30)) == ("", "no answer within 30 s")
    assert not trust.believes(1000)
    trust.tried(0, 1000)
    assert trust.believes(1000)
    assert (trust.problem(1000), trust.needs_trial(2000)) == ("", False)


def test_a_trial_that_finds_targets_does_not_vouch_for_an_empty_list():
    trust = trust_in("ec2")
    trust.listed(0, 1)
    trust.tried(3, 4)
    assert not trust.believes(50)
    assert (trust.needs_trial(50), trust.needs_trial(90)) == (False, True)


def test_a_failing_config_is_tried_only_once_its_errors_have_stopped():
    trust = trust_in("ec2")
    trust.listed(0, 1)
    trust.failed("refused", 1)
    trust.failed("refused", 61)
    assert (trust.needs_trial(140), trust.needs_trial(141)) == (False, True)
    assert trust.problem(500) == "refused"


def test_a_whole_list_is_believed_at_once_and_ends_a_failure():
    trust = trust_in("ec2")
    trust.failed("refused", 1)
    trust.listed(3, 2)
    assert (trust.believes(2), trust.problem(2)) == (True, "")


def test_a_later_failure_lasts_until_the_list_changes_or_a_refresh_has_passed_quietly():
    trust = trust_in("ec2")
    trust.listed(3, 1)
    assert trust.believes(1)
    trust.failed("refused", 100)
    assert (trust.problem(179), trust.problem(180)) == ("refused", "")
    trust.failed("refused", 200)
    trust.listed(0, 201)
    assert (trust.believes(201), trust.problem(201)) == (True, "")


def test_a_list_that_comes_in_pieces_must_settle_but_not_for_ever():
    quiet, busy = trust_in("consul"), trust_in("consul")
    quiet.listed(1, 1)
    quiet.listed(5, 2)
    assert (quiet.believes(3), quiet.believes(4)) == (False, True)
    for second in range(1, 32):
        busy.listed(second, second)
        assert busy.believes(second) == (second == 31)


def test_pieces_that_come_with_an_error_are_served_late_and_the_error_stays():
    trust = trust_in("consul")
    trust.failed("service b: 500", 1)
    trust.listed(2, 2)
    assert (trust.believes(31), trust.believes(32)) == (False, True)
    assert trust.problem(32) == "service b: 500"


@pytest.mark.parametrize(("count", "believed_at"), [(5, 103), (4, 131)])
def test_after_a_crash_fewer_pieces_than_before_are_doubted(count, believed_at):
    trust = trust_in("consul")
    trust.listed(5, 1)
    assert trust.believes(3)
    trust.start_over(100, "ended")
    trust.listed(0, 100)
    assert (trust.believes(100), trust.problem(100)) == (False, "ended")
    trust.listed(count, 101)
    assert (trust.believes(believed_at - 1), trust.believes(believed_at)) == (False, True)
    assert trust.problem(believed_at) == ""


def test_consul_is_tried_as_soon_as_it_has_missed_a_retry():
    trust = trust_in("consul")
    trust.listed(0, 1)
    trust.failed("refused", 1)
    trust.failed("refused", 16)
    assert (trust.needs_trial(35), trust.needs_trial(36)) == (False, True)
    trust.tried(0, 37)
    assert (trust.believes(37), trust.problem(37)) == (True, "")
