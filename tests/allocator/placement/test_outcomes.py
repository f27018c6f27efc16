"""What the allocator does about scrapes that fail, and what it says of them."""

import pytest

from allocator.placement.events import CollectorReport, CollectorsPolled, ScrapesReported
from allocator.placement.model import Poll, Reason
from allocator.placement.outcomes import Fault, Unscraped
from lab.simulation import Simulation

NAMES = [f"t{n}" for n in range(30)]
STRATEGIES = pytest.mark.parametrize("strategy", ["least-weighted", "consistent-hashing"])


def working(_collector, _instance):
    return 100


def failing(collectors=None, instances=None):
    """These collectors fail these instances. None stands for all."""

    def size(collector, instance):
        fails = collector in (collectors or [collector]) and instance in (instances or [instance])
        return None if fails else 100

    return size


def fleet(collectors=3, strategy="least-weighted", **settings):
    simulation = Simulation(
        collectors,
        top_level={"allocation_strategy": strategy},
        **{"reports": {"enabled": True}, "metricsd": {}} | settings,
    )
    simulation.discover(NAMES)
    simulation.scrape(60, working)
    return simulation


def unscraped(simulation):
    return {c: sum(jobs.values()) for c, jobs in simulation.allocation.health.unscraped.items()}


def faults(simulation):
    return {name: c.fault for name, c in simulation.table.collectors.items() if c.fault}


def refuse(simulation, name, *counts):
    for count in counts:
        simulation.wait(1)
        own = CollectorReport(simulation.now, refused_points={"prometheus": count})
        simulation.emit(ScrapesReported(name, [], own))


def test_a_handoff_ends_when_the_new_owner_has_scraped_and_no_sooner():
    simulation = fleet(2)
    moving = simulation.served("c0")
    simulation.drain("c0")
    simulation.poll("c1")
    simulation.wait(1)
    first, *rest = sorted(moving)
    simulation.report("c1", {first: 100})
    assert simulation.served("c0") == set(rest)
    simulation.wait(40)  # without reports, the timer would have ended them after 25 s
    assert simulation.served("c0") == set(rest)


def test_a_new_owner_that_sends_no_reports_is_trusted_on_the_timer():
    simulation = Simulation(2, reports={"enabled": True})
    simulation.discover(["t"])
    simulation.report("c0", {"t": 5})
    simulation.drain("c0")
    simulation.poll("c1")
    simulation.wait(25)
    assert (simulation.served("c0"), simulation.served("c1")) == (set(), {"t"})


@STRATEGIES
def test_a_move_to_a_collector_that_cannot_scrape_the_target_is_called_off(strategy):
    simulation = fleet(2, strategy)
    target = min(simulation.served("c0"))
    simulation.drain("c0")
    for _ in range(80):
        simulation.scrape(15, failing(["c1"], [target]))
        assert target in simulation.served("c0")
    assert simulation.served("c0") == {target}
    assert simulation.assignment(target).reason in (Reason.MOVE_CALLED_OFF, Reason.HASHED)
    assert simulation.table.moves[Reason.MOVE_CALLED_OFF] == 1
    assert not (faults(simulation))
    assert not (unscraped(simulation))

    simulation.scrape(900, working)  # half an hour has passed, so it is tried again
    assert not simulation.served("c0")


@STRATEGIES
def test_it_then_goes_to_a_collector_that_can(strategy):
    simulation = fleet(3, strategy)
    simulation.drain("c0")
    moving = sorted(simulation.served("c0") & simulation.served("c1"))[:1]
    simulation.scrape(120, failing(["c1"], moving))
    assert not simulation.served("c0")
    assert set(moving) <= simulation.served("c2") - simulation.served("c1")


def test_a_move_is_called_off_if_the_new_owner_reports_everything_but_that_target():
    simulation = fleet(2)
    own, moving = simulation.served("c1"), simulation.served("c0")
    simulation.drain("c0")
    for _ in range(8):
        simulation.run(30)
        simulation.report("c0", dict.fromkeys(moving, 100))
        simulation.report("c1", dict.fromkeys(own, 100))
    assert (simulation.served("c0"), simulation.served("c1")) == (moving, own)


@STRATEGIES
@pytest.mark.parametrize("handoff", ["overlap", "immediate"])
def test_a_collector_that_fails_every_scrape_gets_nothing_and_hands_on(strategy, handoff):
    simulation = fleet(3, strategy, handoff=handoff)
    held = simulation.served("c0")
    simulation.scrape(30, failing(["c0"]))
    assert unscraped(simulation) == {Unscraped.FAILING: len(held)}
    assert faults(simulation) == {"c0": Fault.SUSPECTED}
    simulation.discover([*NAMES, *(f"new{n}" for n in range(12))])
    assert simulation.served("c0") == held

    simulation.scrape(90, failing(["c0"]))
    assert faults(simulation) == {"c0": Fault.FAILS_SCRAPES}
    assert not (simulation.served("c0"))
    assert not (unscraped(simulation))
    assert simulation.table.moves == {Reason.OWNER_FAILING: len(held)}
    assert simulation.published.latest.summary.imbalance < 1.4  # 1.5 or more, if c0 counted


@STRATEGIES
def test_it_is_filled_again_once_it_works_and_costs_no_scrape_until_then(strategy):
    simulation = fleet(3, strategy)
    simulation.scrape(120, failing(["c0"]))
    for _ in range(300):
        simulation.scrape(15, failing(["c0"]))
        assert simulation.served("c1") | simulation.served("c2") == set(NAMES)
    simulation.scrape(3600, working)
    assert simulation.served("c0")
    assert not (faults(simulation))
    assert not (simulation.table.handoffs)


@STRATEGIES
@pytest.mark.parametrize("down", [NAMES[:1], NAMES[:6], NAMES], ids=["one", "some", "all"])
def test_targets_that_are_down_everywhere_do_not_move(strategy, down):
    simulation = fleet(3, strategy)
    simulation.scrape(3600, failing(instances=down))
    assert (simulation.moves(), unscraped(simulation)) == (0, {Unscraped.FAILING: len(down)})
    simulation.scrape(15, working)
    assert not (simulation.moves())
    assert not (faults(simulation))
    assert not (unscraped(simulation))


@STRATEGIES
def test_if_they_all_share_a_collector_three_are_tried_once(strategy):
    simulation = fleet(3, strategy)
    before = simulation.owners()
    simulation.scrape(7200, failing(instances=simulation.served("c0")))
    assert simulation.table.moves == {Reason.OWNER_FAILING: 3, Reason.MOVE_CALLED_OFF: 3}
    assert (simulation.owners(), faults(simulation)) == (before, {})
    simulation.scrape(600, working)
    assert (simulation.moves(), faults(simulation)) == (6, {})


def test_a_target_that_is_down_does_not_hold_up_a_drain():
    simulation = fleet(2)
    simulation.drain("c0")
    simulation.scrape(60, failing(instances=[min(simulation.served("c0"))]))
    assert not simulation.served("c0")


def test_a_target_that_worked_on_its_lost_owner_finds_one_that_can_reach_it():
    simulation = fleet(3)
    orphans = simulation.served("c0")
    simulation.silent = {"c0"}
    simulation.scrape(300, failing(["c1"], orphans))
    assert orphans <= simulation.served("c2")
    assert not (unscraped(simulation))
    assert not (faults(simulation))


def test_a_dedicated_target_is_alone_again_after_leaving_a_failing_collector():
    simulation = fleet(4, weight_overrides=[{"match": {"instance": "t0"}, "dedicated": True}])
    name = simulation.owners()["t0"]
    refuse(simulation, name, 0, 5)
    simulation.scrape(60, working)
    assert simulation.owners()["t0"] != name
    assert simulation.served(simulation.owners()["t0"]) == {"t0"}


@STRATEGIES
def test_a_collector_that_refuses_data_hands_on_although_its_targets_are_up(strategy):
    simulation = fleet(3, strategy)
    refuse(simulation, "c0", 7, 7)  # it refused those before the allocator was listening
    assert not faults(simulation)
    refuse(simulation, "c0", 8)
    simulation.scrape(30, working)
    assert (faults(simulation), simulation.served("c0")) == ({"c0": Fault.REFUSES_DATA}, set())


def test_a_target_that_makes_its_owners_refuse_data_does_not_tour_the_fleet():
    simulation, victims = fleet(6), set()
    for minute in range(25):
        for name in simulation.table.collectors:
            has_it = "t0" in simulation.served(name)
            refuse(simulation, name, minute if has_it else 0)
            victims |= faults(simulation).keys()
        simulation.scrape(60, working)
    assert len(victims) == 2
    assert unscraped(simulation)[Unscraped.REFUSED] <= 2


def test_when_most_collectors_refuse_data_the_rest_are_not_given_it_all():
    simulation = fleet(3)
    for count in 0, 1:
        simulation.wait(1)
        for name in "c0", "c1":
            own = CollectorReport(simulation.now, refused_points={"prometheus": count})
            simulation.emit(ScrapesReported(name, [], own), commit=False)
    simulation.scrape(60, working)
    assert simulation.allocation.health.faults_are_widespread
    assert (simulation.moves(), unscraped(simulation)) == (0, {Unscraped.REFUSED: 20})
    simulation.discover([*NAMES, "x", "y", "z"])
    assert simulation.loads() == dict.fromkeys(["c0", "c1", "c2"], 1100)


@pytest.mark.parametrize("reports", [{"enabled": True}, {}], ids=["reports", "polls"])
def test_a_dead_collector_shows_before_it_is_lost(reports):
    simulation = fleet(3, reports=reports)
    assert simulation.allocation.health.known_by_polls == (0 if reports else 30)
    simulation.silent = {"c0"}
    simulation.scrape(75, working)
    assert not simulation.table.collectors["c0"].lost
    assert unscraped(simulation) == {Unscraped.NOT_POLLED: 10}
    simulation.scrape(60, working)
    assert not unscraped(simulation)


def test_a_job_that_nobody_polls_is_unscraped_once_there_has_been_time():
    simulation = Simulation(1, jobs=["app", "forgotten"])
    simulation.discover(["a"])
    simulation.discover(["b", "c"], "forgotten")
    seen = []
    for _ in range(3):
        simulation.now += 30
        simulation.emit(CollectorsPolled([Poll("c0", "app", 1, simulation.now, 30)]))
        seen.append((simulation.allocation.health.too_new, simulation.allocation.health.unscraped))
    assert seen == [(2, {}), (2, {}), (0, {Unscraped.NOT_POLLED: {"forgotten": 2}})]


def test_a_collector_that_stops_reporting_gets_nothing_new_and_stays_a_problem():
    simulation = fleet(2)
    held = simulation.served("c0")
    for minute in range(30):
        for _ in range(2):
            simulation.run(30)
            simulation.report("c1", dict.fromkeys(simulation.served("c1"), 100))
        if minute == 2:
            simulation.discover([*NAMES, "new0", "new1", "new2"])
    assert (simulation.served("c0"), faults(simulation)) == (held, {"c0": Fault.STOPPED_REPORTING})
    assert unscraped(simulation) == {Unscraped.NOT_REPORTED: 15}
    simulation.scrape(15, working)
    assert (faults(simulation), unscraped(simulation)) == ({}, {})


@STRATEGIES
@pytest.mark.parametrize("seconds", [30, 45, 60, 75, 90])
def test_a_collector_is_not_blamed_for_targets_that_recover_during_the_trial(strategy, seconds):
    simulation = fleet(3, strategy)
    before = simulation.owners()
    simulation.scrape(seconds, failing(instances=simulation.served("c0")))
    simulation.scrape(60, working)
    assert (simulation.owners(), faults(simulation)) == (before, {})


def test_targets_that_were_never_reported_do_not_speak_for_a_collector():
    simulation = Simulation(2, jobs=["app", "unpolled"], reports={"enabled": True})
    simulation.discover(NAMES[:4])
    simulation.discover(NAMES[4:], "unpolled")
    for _ in range(2):
        simulation.run(30)
        simulation.report("c0", dict.fromkeys(simulation.served("c0")))
    assert faults(simulation) == {"c0": Fault.SUSPECTED}


def test_a_move_does_not_make_an_unscraped_target_new_again():
    simulation = Simulation(2)
    simulation.discover(["t"])
    simulation.wait(100)
    simulation.drain("c0")
    assert unscraped(simulation) == {Unscraped.NOT_POLLED: 1}


def twins(collectors):
    simulation = Simulation(collectors, reports={"enabled": True})
    simulation.discover(["api", {"__address__": "api", "__metrics_path__": "/slis"}])
    simulation.scrape(60, working)
    return simulation


def test_a_target_can_be_drained_to_a_collector_that_has_its_twin():
    simulation = twins(2)
    simulation.drain("c0")
    simulation.scrape(30, working)
    assert simulation.served("c0")  # c1's successes may all be the twin's
    simulation.scrape(30, working)
    assert (simulation.served("c0"), simulation.moves()) == (set(), 1)


def test_twins_that_both_fail_are_unscraped():
    simulation = twins(1)
    simulation.scrape(30, failing())
    assert unscraped(simulation) == {Unscraped.FAILING: 2}


def test_without_relabeling_a_target_that_no_report_matches_is_judged_by_polls():
    simulation = Simulation(1, top_level={"filter_strategy": ""}, reports={"enabled": True})
    simulation.discover(["t"])
    for _ in range(10):
        simulation.run(30)
        simulation.report("c0", {"renamed": 5})
    assert (unscraped(simulation), simulation.allocation.health.known_by_polls) == ({}, 1)


def test_the_state_file_gets_no_reason_that_its_schema_lacks(tmp_path):
    simulation = fleet(3, state_dir=tmp_path)
    simulation.scrape(150, failing(["c0"]))
    assert simulation.table.moves[Reason.OWNER_FAILING]
    stored = simulation.leader.store.load().assignments.values()
    assert {each.reason for each in stored} == {Reason.LEAST_LOADED, Reason.OWNER_LOST}
    simulation.close()


@STRATEGIES
def test_failures_are_forgotten_when_the_reports_stop(strategy):
    simulation = fleet(3, strategy)
    simulation.scrape(30, failing(["c0"]))
    simulation.run(900)
    assert set(faults(simulation).values()) == {Fault.STOPPED_REPORTING}
    assert (unscraped(simulation), simulation.table.handoffs) == (
        {Unscraped.NOT_REPORTED: 30},
        set(),
    )


def test_a_strategy_that_keeps_no_quarantine_ends_the_one_that_it_inherits():
    simulation = fleet(5, reports={})
    for name in "c0", "c1":
        simulation.run(30)
        simulation.silent.add(name)
        simulation.run(120)
    assert any(collector.quarantine for collector in simulation.table.collectors.values())
    simulation.configure(top_level={"allocation_strategy": "consistent-hashing"})
    assert not any(collector.quarantine for collector in simulation.table.collectors.values())
    assert not any(each.suspect for each in simulation.table.assignments.values())
