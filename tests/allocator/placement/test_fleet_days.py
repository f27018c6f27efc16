"""A few of the days that `benchmarks/fleet_days.py` runs."""

from lab.fleet_days import Day

SEEDS = range(20)


def test_no_innocent_target_stays_unscraped_and_moves_stop():
    assert {seed: faults for seed in SEEDS if (faults := Day(seed).run().faults())} == {}


def test_the_same_checks_find_fault_with_counting():
    assert any(Day(seed, by_count=True).run().faults() for seed in SEEDS)
