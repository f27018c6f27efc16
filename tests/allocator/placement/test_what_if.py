import gc
import random
import sys

import pytest

from allocator.config.settings import WeightOverride
from allocator.placement import events, what_if
from allocator.placement.placer import Refused
from lab.simulation import Simulation


def override(pattern, **fields):
    rule = WeightOverride.model_validate({"match": {"instance": pattern}, **fields})
    return events.OverrideRequested(rule.patterns, rule)


def forecast(simulation, *given):
    return what_if.forecast(simulation.leader.core.snapshot(simulation.now), given)


def moves_in(outcome):
    return {
        each.target.labels["instance"]: (source, each.owner.name if each.owner else "")
        for each, source in outcome.moves
    }


def moves_between(before, after):
    return {
        name: (before[name] or "", to or "") for name, to in after.items() if to != before[name]
    }


def sizes(seed):
    chance = random.Random(seed)
    small = {f"t{n}": round(chance.lognormvariate(7, 1)) for n in range(85)}
    return {"ksm:8080": 80_000, "ksm:8081": 50, **small}


def fleet(seed, **settings):
    """Settled, with every target measured but the three named new."""
    simulation = Simulation(4, **settings)
    simulation.measure(sizes(seed))
    simulation.discover([*sizes(seed), "new0", "new1", "new2"])
    simulation.run(1800)
    return simulation


def test_a_copy_of_the_state_is_freed_although_the_garbage_collector_cannot_see_its_assignments():
    simulation = fleet(0)
    targets = [each.target for each in simulation.table.assignments.values()]

    def references():
        gc.collect()
        return sum(map(sys.getrefcount, targets))

    before = references()
    placer, copy = simulation.leader.core.snapshot(simulation.now).restore()
    placer.apply(events.DrainRequested(next(iter(copy.table.collectors)), True), simulation.now)
    placer.reconcile(simulation.now)
    assert copy.table.handoffs
    assert references() >= before + len(targets)
    del placer, copy
    assert references() == before


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("event", "settings"),
    [
        (override("ksm.*", dedicated=True), {}),
        (override("new.*", weight=100), {}),  # only rebalancing moves anything
        (override("new.*", weight=100), {"max_load": 90_000}),
        (events.DrainRequested("c1"), {}),
        (events.DrainRequested("c1"), {"top_level": {"allocation_strategy": "consistent-hashing"}}),
    ],
    ids=["dedicated", "heavier", "over max_load", "drain", "drain when hashing"],
)
def test_doing_it_gives_what_was_forecast(event, settings, seed):
    simulation = fleet(seed, **settings)
    before, loads = simulation.owners(), simulation.loads()
    outcome = forecast(simulation, event)
    simulation.emit(event)
    simulation.run(1800)
    assert moves_in(outcome) == moves_between(before, simulation.owners()) != {}
    assert (outcome.loads_before, outcome.is_settled) == (loads, True)
    after = {name: each.load for name, each in outcome.allocation.table.collectors.items()}
    assert after == simulation.loads()


def test_it_holds_for_collectors_that_report_though_the_copy_gets_no_reports():
    simulation, event = (
        Simulation(4, metricsd={}, reports={"enabled": True}),
        override("t1", dedicated=True),
    )
    known = sizes(0)
    simulation.discover(known)
    simulation.scrape(1800, lambda _, instance: known[instance])
    before, outcome = simulation.owners(), forecast(simulation, event)
    simulation.emit(event)
    simulation.scrape(900, lambda _, instance: known[instance])
    assert moves_in(outcome) == moves_between(before, simulation.owners()) != {}
    assert not any(each.fault for each in outcome.allocation.table.collectors.values())


def test_a_forecast_leaves_no_trace():
    asked, left_alone = fleet(0), fleet(0)
    forecast(asked, override("ksm.*", dedicated=True), events.DrainRequested("c1"))
    assert not asked.table.changes
    for simulation in asked, left_alone:
        simulation.drain("c2")
        simulation.run(600)
    assert asked.owners() == left_alone.owners()
    assert (asked.table.revision, asked.table.overrides) == (left_alone.table.revision, [])


def test_a_snapshot_does_not_follow_the_original():
    simulation, event = fleet(0), events.DrainRequested("c1")
    snapshot = simulation.leader.core.snapshot(simulation.now)
    expected = moves_in(forecast(simulation, event))
    simulation.discover(["t0"])
    assert moves_in(what_if.forecast(snapshot, [event])) == expected


def test_moves_that_were_coming_anyway_are_left_out():
    simulation = fleet(0)
    simulation.configure(collectors=6)
    outcome = forecast(simulation, override("nothing", weight=2))
    assert outcome.allocation.table.collectors["c5"].load > outcome.loads_before["c5"]
    assert not outcome.moves


def test_it_says_when_it_ends_before_the_moves_do(monkeypatch):
    monkeypatch.setattr(what_if, "MAX_ROUNDS", 3)
    simulation = fleet(0, rebalance={"max_moved": 0.001})
    assert not forecast(simulation, override("new0", weight=60)).is_settled


def test_clearing_an_override_is_forecast_too():
    simulation, event = fleet(0), override("ksm.*", dedicated=True)
    simulation.emit(event)
    simulation.run(1800)
    outcome = forecast(simulation, events.OverrideRequested(event.patterns, None))
    assert {to for _, to in moves_in(outcome).values()} == {simulation.owners()["ksm:8081"]}
    assert simulation.assignment("ksm:8081").dedicated


def test_a_request_that_would_be_refused_is():
    with pytest.raises(Refused, match="no override has exactly these patterns"):
        forecast(fleet(0), events.OverrideRequested({"job": "app"}, None))


def test_a_long_chain_of_handoffs_is_copied():
    simulation = Simulation(600)
    simulation.discover(f"t{n}" for n in range(600))
    collectors = list(simulation.table.collectors.values())
    for assignment, owner in zip(
        [next(c.assignments()) for c in collectors], collectors[1:], strict=False
    ):
        simulation.table.assign(assignment, owner, assignment.reason, simulation.now, overlap=True)
    _, copy = simulation.leader.core.snapshot(simulation.now).restore()
    assert len(copy.table.handoffs) == 599
    assert all(each.owner is copy.table.collectors[each.owner.name] for each in copy.table.handoffs)
