import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allocator.config.settings import Rebalance
from allocator.placement.rebalance import Bin, Item, plan
from lab.scenarios import Fleet
from lab.simulation import Simulation


def bins(*weights, capacities=None):
    ids = iter(range(10**6))
    return [
        Bin(f"c{n}", capacities[n] if capacities else 1, [Item(w, next(ids)) for w in own])
        for n, own in enumerate(weights)
    ]


def after_round(*weights, capacities=None, resume=False, **policy):
    """The weights on each collector once the planned moves are made, and the plan."""
    before = bins(*weights, capacities=capacities)
    places = [(item, b.name) for b in before for item in b.items]
    planned = plan(before, Rebalance(**{"max_moved": 1} | policy), resume=resume)
    moves = planned.balancing | planned.making_room | planned.giants
    after = [
        sorted(i.weight for i, old in places if moves.get(i.id, old) == b.name) for b in before
    ]
    return after, planned


def loads(weights):
    return [sum(own) for own in weights]


def test_inside_the_tolerance_nothing_moves():
    assert loads(after_round([1] * 109, [1] * 91)[0]) == [109, 91]


def test_outside_it_the_least_load_moves_that_brings_all_within_two_percent():
    assert loads(after_round([1] * 111, [1] * 89)[0]) == [102, 98]


def test_a_small_tolerance_narrows_the_band():
    assert loads(after_round([1] * 1030, [1] * 970, tolerance=0.01)[0]) == [1005, 995]


def test_one_move_is_preferred_to_many():
    _, planned = after_round([20, *[1] * 100], [1] * 80)
    assert len(planned.balancing) == 1


def test_the_budget_bounds_a_round_and_later_rounds_finish_the_work():
    after, planned = after_round([1] * 115, [1] * 85, max_moved=0.05)
    assert (loads(after), planned.unfinished) == ([105, 95], True)
    after, planned = after_round(*after, max_moved=0.05, resume=True)
    assert (loads(after), planned.unfinished) == ([102, 98], False)


def test_a_round_moves_at_least_one_target():
    assert loads(after_round([50] * 4, [], max_moved=0.01)[0]) == [150, 50]


def test_clearing_room_around_a_giant_is_outside_the_budget():
    after, planned = after_round([500, *[5] * 50], [5] * 50, max_moved=0.001)
    assert after == [[500], [5] * 100]
    assert not planned.balancing


def test_the_fair_share_is_taken_over_those_that_hold_no_giant():
    assert loads(after_round([9000], [1] * 150, [1] * 50)[0]) == [9000, 102, 98]


def test_two_giants_are_parted():
    assert sorted(after_round([900, 800], [1] * 50, [1] * 50)[0]) == [[1] * 100, [800], [900]]


def test_a_large_target_displaces_small_ones_when_no_single_move_helps():
    after, _ = after_round([70, 70], [1] * 80, [1] * 80)
    assert max(loads(after)) <= 102


def test_a_giant_goes_to_the_collector_with_the_capacity_for_it():
    after, _ = after_round([400], [1] * 100, capacities=[1, 4])
    assert after == [[1] * 100, [400]]


@pytest.mark.parametrize("shards", [3, 21, 50])
def test_lumps_that_cannot_be_evened_out_do_not_chase_noise(shards):
    rng, collectors = random.Random(shards), 2 if shards == 3 else 20
    for _ in range(100):
        sizes = [round(1000 * rng.uniform(0.95, 1.05)) for _ in range(shards)]
        _, planned = after_round(*(sizes[n::collectors] for n in range(collectors)))
        assert not planned.balancing | planned.making_room


@given(
    st.lists(
        st.lists(st.one_of(st.integers(1, 20), st.integers(1, 2000)), max_size=25),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from([0.02, 0.1, 1]),
)
@settings(max_examples=300)
def test_rounds_come_to_an_end_and_never_raise_the_peak(weights, max_moved):
    peak, resume = max(loads(weights)), False
    for _ in range(150):
        weights, planned = after_round(*weights, max_moved=max_moved, resume=resume)
        resume = planned.unfinished
        if not planned.balancing | planned.making_room:
            break
    else:
        pytest.fail("still moving")
    assert max(loads(weights)) <= peak


def lopsided(**settings):
    simulation = Simulation(1, **settings)
    simulation.discover([f"t{n}" for n in range(10)])
    simulation.poll("c0")
    simulation.configure(collectors=2)
    return simulation


def test_it_is_off_by_default_without_a_load_pipeline():
    simulation = lopsided(metricsd={})
    simulation.run(600)
    assert simulation.loads() == {"c0": 10, "c1": 0}
    simulation.configure(rebalance={"enabled": True})
    simulation.run(600)
    assert simulation.loads() == {"c0": 5, "c1": 5}


def test_a_moved_target_is_spared_until_its_cooldown_ends():
    simulation = lopsided(rebalance={"max_moved": 1})
    simulation.run(60)
    owners = simulation.owners()
    simulation.measure({name: 300 if owner == "c1" else 100 for name, owner in owners.items()})
    simulation.run(540)
    assert simulation.owners() == owners
    simulation.run(60)
    assert simulation.owners() != owners


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_synthetic_fleet_is_balanced_with_few_moves(seed):
    fleet = Fleet.discovered(2000, 20, seed)
    assert fleet.peak() > 1.2
    peak, moved = fleet.balance()
    assert peak <= 1.02
    assert moved <= 1.05
    assert fleet.shake(10, seed) == 0

    fleet.simulation.measure(fleet.samples)
    share, moved = fleet.grow(5)
    assert share >= 0.95
    assert moved <= 1.1


@pytest.mark.parametrize("shares", [0.97, 1.0, 1.3])
def test_noise_around_a_giant_moves_nothing(shares):
    fleet = Fleet.discovered(1000, 10, seed=4)
    fleet.add_giant(shares)
    assert fleet.balance()[0] <= 1.02
    assert fleet.shake(100, seed=4) == 0
