"""What collectors' reports do to sizes: the join, and reports that must change nothing."""

import pytest

from allocator.api import explain
from allocator.placement.events import (
    LoadsInterrupted,
    LoadsReported,
    ScrapeReport,
    ScrapesReported,
    TargetsSampled,
)
from allocator.placement.health import Evidence, scrape_status
from allocator.placement.model import SizeSource
from allocator.placement.outcomes import Unscraped
from lab.simulation import Simulation

ON = {"enabled": True}
T = {"job": "app", "instance": "t"}


def one_collector(targets=("t",), **settings):
    simulation = Simulation(1, **{"reports": ON, "metricsd": {}} | settings)
    simulation.discover(targets)
    simulation.poll("c0")
    return simulation


def send(simulation, labels=T, *, age=0, by="c0", **values):
    simulation.emit(ScrapesReported(by, [ScrapeReport(labels, simulation.now - age, **values)]))


def sample(simulation, size):
    simulation.emit(TargetsSampled({simulation.assignment("t").target.id: size}, {}))


def size(simulation):
    assignment = simulation.assignment("t")
    return assignment.measured, assignment.size_source


def status(simulation):
    return scrape_status(simulation.assignment("t"), simulation.allocation, simulation.now)


@pytest.mark.parametrize(
    ("labels", "matches"),
    [
        pytest.param(T | {"zone": "a"}, True, id="its own labels"),
        pytest.param(T | {"zone": "a", "cluster": "eu"}, True, id="an external label"),
        pytest.param(T | {"zone": "a", "job": "shop/app"}, True, id="a namespace before the job"),
        pytest.param(T, False, id="a label missing"),
        pytest.param(T | {"zone": "b"}, False, id="another value"),
        pytest.param(T | {"zone": "a", "job": "other"}, False, id="another job"),
    ],
)
def test_a_report_needs_every_public_label(labels, matches):
    simulation = one_collector([{"__address__": "t", "zone": "a", "__param_x": "private"}])
    send(simulation, labels, up=True, samples=70)
    reports = simulation.table.collectors["c0"].reports
    assert size(simulation)[0] == 70 * matches
    assert (reports.matched, reports.unmatched) == (matches, not matches)
    assert reports.unmatched_example == ({} if matches else labels)


def test_the_target_with_the_most_labels_gets_the_report():
    simulation = one_collector(["t", {"__address__": "t", "endpoint": "slis"}])
    send(simulation, T | {"endpoint": "slis"}, up=True, samples=20)
    send(simulation, T, up=True, samples=15_000)
    found = simulation.table.assignments.values()
    assert {a.target.labels.get("endpoint"): a.weight for a in found} == {"slis": 20, None: 15_000}


def test_targets_that_differ_only_in_their_path_get_no_size_and_are_judged_by_polls():
    simulation = one_collector(["t", {"__address__": "t", "__metrics_path__": "/slis"}])
    simulation.scrape(300, lambda *_: 20)
    assert [a.measured for a in simulation.table.assignments.values()] == [0, 0]
    assert simulation.allocation.health.known_by_polls == 2


def test_a_report_counts_only_from_a_collector_that_holds_the_target():
    simulation = Simulation(2, reports=ON)
    simulation.discover(["t"])
    for stranger in "c1", "unlisted":
        send(simulation, by=stranger, up=True, samples=5)
    assert (size(simulation), simulation.table.collectors["c1"].reports.unmatched) == ((0, None), 1)


def test_a_report_of_a_target_that_was_just_handed_on_is_not_counted_as_unmatched():
    simulation = Simulation(2, reports=ON, handoff="immediate")
    simulation.discover(["t"])
    simulation.drain("c0")
    send(simulation, up=True, samples=5)
    assert (size(simulation), simulation.table.collectors["c0"].reports.unmatched) == ((0, None), 0)


def test_a_target_that_comes_or_is_rediscovered_after_the_first_report_is_found(tmp_path):
    simulation = one_collector(["old", "t"], state_dir=tmp_path)
    simulation.restart(rediscover=False)
    send(simulation, up=True, samples=5)
    simulation.discover(["t", "new"])
    simulation.wait(15)
    simulation.report("c0", {"t": 7, "new": 9, "old": 11})
    assert simulation.loads() == {"c0": 16}
    simulation.close()


@pytest.mark.parametrize(
    "reports",
    [
        pytest.param([{"up": False, "samples": 0}], id="a failed scrape"),
        pytest.param([{"samples": 3}, {"up": False}], id="a partial one, its size first"),
        pytest.param([{"up": False}, {"samples": 3}], id="a partial one, its size last"),
        pytest.param([{"samples": 3}], id="a size with no up"),
        pytest.param([{"up": True, "samples": 3, "age": 600}], id="late"),
        pytest.param([{"up": True, "samples": 3, "age": -600}], id="from the future"),
    ],
)
def test_these_make_a_target_neither_light_nor_healthy(reports):
    simulation = one_collector()
    for values in reports:
        send(simulation, **values)
    assert size(simulation) == (0, None)
    assert status(simulation) is not Evidence.REPORTED


@pytest.mark.parametrize(
    "late", [[{"up": False, "samples": 7}], [{"up": False}, {"samples": 7}], [{"samples": 0}]]
)
def test_a_failure_that_comes_after_a_later_success_gives_no_size(late):
    simulation = one_collector(sampling=ON)
    sample(simulation, 50_000)
    send(simulation, up=True)
    for values in late:
        send(simulation, age=15, **values)
    assert size(simulation) == (50_000, SizeSource.SAMPLING)


def test_the_example_of_an_unmatched_report_is_bounded():
    simulation = one_collector()
    send(simulation, {f"label{n}": "x" * 10_000 for n in range(1000)}, up=True)
    assert len(str(simulation.table.collectors["c0"].reports.unmatched_example)) < 10_000


def test_a_replayed_success_does_not_hide_failures():
    simulation = one_collector()
    send(simulation, up=True, samples=9)
    simulation.scrape(30, lambda *_: None)
    send(simulation, up=True, samples=9, age=30)
    assert status(simulation) is Unscraped.FAILING
    assert simulation.table.collectors["c0"].reports.untimely == 1


@pytest.mark.parametrize("order", [1, -1])
def test_a_size_and_its_up_may_come_apart(order):
    simulation = one_collector()
    for values in [{"up": True}, {"samples": 40}][::order]:
        send(simulation, **values)
    assert size(simulation) == (40, SizeSource.REPORTS)


def test_a_size_rises_at_once_and_falls_within_a_quarter_of_an_hour():
    simulation, seen = one_collector(), []
    for seconds, samples in (15, 100), (15, 900), (420, 100), (495, 100):
        simulation.scrape(seconds, lambda *_, samples=samples: samples)
        seen.append(size(simulation)[0])
    assert seen == [100, 900, 900, 100]


def test_noise_is_not_stored():
    simulation = one_collector()
    simulation.scrape(15, lambda *_: 1000)
    revision = simulation.table.revision
    simulation.scrape(1800, lambda *_: 990 + simulation.now % 29)
    assert simulation.table.revision == revision
    simulation.scrape(15, lambda *_: 1030)
    assert simulation.table.revision == revision + 1


def test_a_stored_peak_outlasts_a_restart(tmp_path):
    simulation = one_collector(state_dir=tmp_path)
    simulation.scrape(15, lambda *_: 900)
    simulation.restart()
    assert size(simulation) == (900, None)
    simulation.scrape(60, lambda *_: 100)
    assert size(simulation) == (900, SizeSource.REPORTS)
    simulation.close()


def test_each_source_gives_way_to_a_higher_one_for_as_long_as_that_is_fresh():
    simulation = one_collector(sampling=ON, metricsd={"load_pipeline": "load"})
    sample(simulation, 10)
    assert size(simulation) == (10, SizeSource.SAMPLING)
    simulation.scrape(15, lambda *_: 20)
    sample(simulation, 10)
    assert size(simulation) == (20, SizeSource.REPORTS)
    simulation.measure({"t": 30})
    simulation.scrape(15, lambda *_: 20)
    assert size(simulation) == (30, SizeSource.LOAD_PIPELINE)

    simulation.emit(LoadsInterrupted())
    simulation.scrape(15, lambda *_: 20)
    assert size(simulation) == (20, SizeSource.REPORTS)
    simulation.wait(600)
    sample(simulation, 10)
    assert size(simulation) == (10, SizeSource.SAMPLING)
    simulation.measure({"t": 30})
    assert size(simulation) == (30, SizeSource.LOAD_PIPELINE)


@pytest.mark.parametrize("event", [LoadsReported(("instance",), {}), LoadsInterrupted()])
def test_when_the_store_has_nothing_sizes_stay_but_are_not_fresh(event):
    simulation = Simulation(1)
    simulation.discover(["t"])
    simulation.measure({"t": 30})
    simulation.wait(60)
    assert simulation.allocation.health.fresh_sizes == 1
    simulation.emit(event)
    simulation.wait(300)
    assert (simulation.loads(), simulation.allocation.health.fresh_sizes) == ({"c0": 30}, 0)
    text = explain.weight(simulation.assignment("t"), simulation.allocation, simulation.now)
    assert text == "samples per scrape, as last measured by the load pipeline 5m ago"


def test_a_shared_load_key_is_counted_and_gives_way_to_reports():
    targets = ["t", {"__address__": "t", "endpoint": "slis"}, "other"]
    simulation = one_collector(targets, metricsd={"load_pipeline": "load"})
    simulation.measure({"t": 15_000, "other": 5})
    health = simulation.allocation.health
    assert (health.shared_load_keys, health.shared_key_example) == (2, ("t",))
    assert simulation.loads() == {"c0": 30_005}
    send(simulation, T | {"endpoint": "slis"}, up=True, samples=20)
    simulation.measure({"t": 16_000, "other": 5})
    assert simulation.loads() == {"c0": 16_025}


@pytest.mark.parametrize(
    ("unit", "rates"), [("samples_per_scrape", [33, 400]), ("samples_per_second", [200, 233])]
)
def test_the_load_unit_decides_what_is_evened_out(unit, rates):
    jobs = [
        {"job_name": "fast", "scrape_interval": "5s"},
        {"job_name": "slow", "scrape_interval": "60s"},
    ]
    simulation = Simulation(2, jobs=jobs, load_unit=unit)
    simulation.measure({"a": 1000, "b": 1000, "c": 2000})
    simulation.discover("ab", "fast", commit=False)
    simulation.discover("c", "slow")
    per_second = [
        round(sum(a.measured / a.target.interval for a in collector.assignments()))
        for collector in simulation.table.collectors.values()
    ]
    assert sorted(per_second) == rates


@pytest.mark.parametrize("source", ["reports", "sampling"])
def test_either_source_turns_rebalancing_on(source):
    assert not Simulation(1, metricsd={}).config.steelyard.rebalances
    assert Simulation(1, metricsd={}, **{source: ON}).config.steelyard.rebalances


@pytest.mark.parametrize(("is_sampled", "fresh"), [(True, [1, 0]), (False, [0, 0])])
def test_a_sample_keeps_a_size_fresh_after_reports_have_stopped(is_sampled, fresh):
    simulation, seen = one_collector(sampling=ON), []
    if is_sampled:
        sample(simulation, 10)
    simulation.scrape(15, lambda *_: 20)
    for intervals in 298, 2:
        simulation.wait(intervals * 15)
        seen.append(simulation.allocation.health.fresh_sizes)
    assert (seen, size(simulation)) == (fresh, (20, SizeSource.REPORTS))
