import pytest

from allocator.api.pages import problems, wording
from steelyard.v1 import allocator_pb2 as pb

POLLED = {"last_poll_time": {"seconds": 1}}
MISMATCHED = {"pipeline": "load", "key_labels": ["pod"], "loads": 9, "example_key": ["web-0"]}
REPORTS, SAMPLING = pb.SIZE_SOURCE_REPORTS, pb.SIZE_SOURCE_SAMPLING
BY_PIPELINE = {"load_feed": MISMATCHED, "size_sources": [pb.SIZE_SOURCE_LOAD_PIPELINE]}
THREE_MEASURED = {"measured_targets": 3, "health": {"fresh_sizes": 3}}


def found(collector=POLLED, **fields):
    collectors = [{"name": "c0", "targets": 4, **collector}]
    fields = {"collectors": collectors, "targets": 4, "jobs": 1, "health": {}, **fields}
    each = problems.find(pb.ListCollectorsResponse(**fields), [])
    return [f"{problem.severity}: {problem.title} {problem.detail}" for problem in each]


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"collectors": []}, "error: There are no collectors"),
        ({"collector": {}}, "ago. 4 targets may go unscraped"),
        ({"collector": {"targets": 0}, "targets": 0}, "warning: c0 has not polled since"),
        ({"collector": {"silent": True}}, "error: c0 has not polled since"),
        ({"collector": POLLED | {"silent": True}}, "error: c0 has stopped polling"),
        ({"collector": POLLED | {"silent": True, "lost": True}}, "error: c0 is lost"),
        ({"unassigned_targets": 2, "advised_collectors": 3}, "The load needs 3 collectors"),
        ({"oversize_targets": 1}, "warning: 1 target is larger than max_load"),
        ({"suspect_targets": 2}, "error: 2 targets are suspected"),
        ({"load_feed": {"pipeline": "load"}}, "The pipeline load gives no loads"),
        ({"load_feed": MISMATCHED}, '9 loads, such as {pod="web-0"}, but none matches'),
        ({"size_sources": [REPORTS]}, "4 targets have no measurement. Each has a static weight"),
        (THREE_MEASURED | {"size_sources": [REPORTS, SAMPLING]}, "from reports or sampling."),
        ({"size_sources": [REPORTS], "health": {"known_by_polls": 4}}, "No report from c0"),
        (THREE_MEASURED | BY_PIPELINE, "1 target has no measurement"),
        ({"size_sources": [SAMPLING], "health": {"sampling_errors": 4}}, "could not be sampled"),
        ({"health": None}, "warning: It is not known whether targets are scraped"),
        ({"collector": POLLED | {"fault": "COLLECTOR_FAULT_REFUSES_DATA"}}, "c0 refuses data"),
    ],
)
def test_each_trouble_is_one_problem(fields, says):
    [problem] = found(**fields)
    assert says in problem


def test_what_is_as_intended_is_no_problem():
    assert found() == []
    assert found({"silent": True, "draining": True, "safe_to_stop": True}) == []
    assert found({}, targets=0, jobs=0) == []  # it has no list to poll
    assert found(size_sources=[REPORTS], health={"too_new": 4}) == []


def test_many_failing_jobs_do_not_bury_the_rest():
    listed = found(problems=[f"job {n}: down" for n in range(100)], suspect_targets=1)
    assert len(listed) == 101
    assert "suspected" in listed[3]


def test_unscraped_targets_come_before_worse_problems():
    failing = {"unscraped": [{"cause": "UNSCRAPED_CAUSE_FAILING", "targets": 1}]}
    first, *rest = found(problems=["job a: down"], suspect_targets=1, health=failing)
    assert first.startswith("warning: 1 target is unscraped")
    assert len(rest) == 2


@pytest.mark.parametrize(
    ("matched", "health", "basis"),
    [
        (0, {}, "by polls alone"),  # as when no job is polled
        (9, {}, "by reports"),
        (9, {"too_new": 2}, "2 too new to tell"),
        (9, {"known_by_polls": 2}, "2 known by polls alone"),
    ],
)
def test_the_count_of_unscraped_targets_says_what_it_rests_on(matched, health, basis):
    fleet = pb.ListCollectorsResponse(collectors=[{"reports": {"matched": matched}}], health=health)
    assert wording.scrape_basis(fleet) == basis


def test_a_collectors_page_links_to_its_own_unscraped_targets():
    collector = pb.Collector(name="c0", unscraped_targets=2, **POLLED)
    [problem] = problems.of_collector(collector, pb.ListCollectorsResponse(jobs=1))
    assert problem.title == "2 of its targets are unscraped."
    assert problem.address == "ui/targets?collector=c0&only=unscraped"


@pytest.mark.parametrize("stored", [0, 4])
def test_a_job_that_waits_for_discovery_is_named_even_with_stored_targets(stored):
    fleet = pb.ListCollectorsResponse(collectors=[POLLED], health={})
    job = pb.Job(name="app", discovered_targets=0, kept_targets=stored)
    assert [p.title for p in problems.find(fleet, [job])] == ["Still waiting for discovery: app."]


def lost(name, at, cause="LOSS_CAUSE_STOPPED_POLLING", **fields):
    loss = {"loss_time": {"seconds": at}, "cause": cause, "unassigned_targets": 2}
    return {"name": name, "lost": True, "loss": loss, **fields}


@pytest.mark.parametrize(
    ("collector", "says"),
    [
        (lost("c0", 60), "is still lost, since 1970-01-01 00:01:00 UTC"),
        (lost("c0", 200), "it has not polled since the allocator started. 2 targets have no new"),
        (lost("c0", 200, **POLLED), "it stopped polling."),
        (lost("c0", 200, "LOSS_CAUSE_NOT_READY"), "its pod stayed unready."),
    ],
)
def test_a_loss_is_told_with_its_own_cause(collector, says):
    [problem] = found(collector, start_time={"seconds": 100})
    assert says in problem


def test_of_many_losses_the_latest_are_told_and_the_rest_named():
    listed = found(collectors=[lost(f"c{n}", n + 1) for n in range(5)])
    assert [each.split()[1] for each in listed[:3]] == ["c4", "c3", "c2"]
    assert listed[3].startswith("error: c1, c0 are lost too.")
