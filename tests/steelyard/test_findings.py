import time

import pytest

from steelyard import findings
from steelyard.v1 import allocator_pb2 as pb

BY_REPORTS = {"size_sources": [pb.SIZE_SOURCE_REPORTS], "measured_targets": 4}


def fleet_of(*collectors, **fields):
    named = [{"name": f"c{n}", "targets": 4, **each} for n, each in enumerate(collectors or [{}])]
    return pb.ListCollectorsResponse(**{"collectors": named, "targets": 4, "health": {}, **fields})


def found(*collectors, **fields):
    fleet = fleet_of(*collectors, **fields)
    of_reports = findings.of_reports(fleet.collectors, fleet)
    each = [*findings.of_scrapes(fleet), *of_reports, *findings.of_sizes(fleet)]
    return [f"{f.severity}: {f.title} {f.detail} [{f.only}{f.collector}]" for f in each]


def unscraped(cause, targets=2, jobs=("app",)):
    return {"cause": f"UNSCRAPED_CAUSE_{cause}", "targets": targets, "jobs": jobs}


@pytest.mark.parametrize(
    ("cause", "says"),
    [
        ("NOT_POLLED", "error: 2 targets are unscraped: the owner does not poll the job."),
        ("NOT_REPORTED", "error: 2 targets are unscraped: the owner reports no scrape."),
        ("REFUSED", "error: 2 targets are unscraped: the owner refuses data."),
        ("FAILING", "warning: 2 targets are unscraped: scrapes fail."),
    ],
)
def test_unscraped_targets_come_with_their_cause_jobs_and_collectors(cause, says):
    [finding] = found({}, {"unscraped_targets": 2}, health={"unscraped": [unscraped(cause)]})
    assert finding.startswith(f"{says} Job: app. Collector: c1. ")
    assert finding.endswith("[unscraped]")


def test_with_several_causes_no_collector_is_blamed_for_one_of_them():
    causes = [
        unscraped("FAILING", 1, "abcde"),
        unscraped("NOT_POLLED"),
        unscraped("UNASSIGNED", 1, ["big"]),
    ]
    owners = {"unscraped_targets": 1}, {"unscraped_targets": 2}
    total, *each = found(*owners, unassigned_targets=1, health={"unscraped": causes})
    assert total == "error: 4 of 4 targets are unscraped. Collectors: c1, c0. [unscraped]"
    assert "1 target is unassigned. Job: big." in each[0]
    assert "does not poll the job. Job: app. Check" in each[1]
    assert "scrapes fail. Jobs: a, b, c and more. Check" in each[2]


@pytest.mark.parametrize(
    ("collector", "says"),
    [
        ({"fault": "COLLECTOR_FAULT_SUSPECTED"}, "warning: c0 fails most scrapes."),
        ({"fault": "COLLECTOR_FAULT_FAILS_SCRAPES"}, "error: c0 fails scrapes that work elsewhere"),
        ({"fault": "COLLECTOR_FAULT_REFUSES_DATA", "name": "{c}"}, "error: {c} refuses data."),
        ({"fault": 99}, "c0 has a fault: unknown (99)."),
        (
            {"reports": {"unmatched_example": {"app": "{}", "job": "j", "instance": "i"}}},
            'from c0 match no target. One has {instance="i", job="j", app="{}"}.',
        ),
        ({"reports": {"untimely": 9}}, "Compare its clock"),
    ],
)
def test_what_reports_show_of_a_collector(collector, says):
    [finding] = found(collector)
    assert says in finding


def test_a_clock_that_goes_wrong_after_many_good_reports_is_named():
    collector = {"unscraped_targets": 4, "reports": {"matched": 1000, "untimely": 8}}
    _, finding = found(collector, health={"unscraped": [unscraped("NOT_REPORTED", 4)]})
    assert "Compare its clock" in finding


def test_widespread_faults_are_one_finding_that_promises_no_handoff():
    faults = {"fault": "COLLECTOR_FAULT_SUSPECTED"}, {"fault": "COLLECTOR_FAULT_REFUSES_DATA"}
    [finding] = found(*faults, health={"faults_are_widespread": True})
    assert finding.startswith("error: Faults are widespread: c0, c1.")
    assert "none hands its targets on" in finding


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        (BY_REPORTS | {"health": {"fresh_sizes": 1}}, "3 targets have a stale size. Nothing has"),
        ({"health": {"sampling_errors": 1}}, "1 target could not be sampled"),
        (
            {
                "load_feed": {"key_labels": ["job", "instance"]},
                "health": {"shared_load_keys": 2, "shared_key_example": ["api", "a:443"]},
            },
            'such as {job="api", instance="a:443"}. Add a label',
        ),
    ],
)
def test_sizes_that_cannot_be_trusted(fields, says):
    [finding] = found(**fields)
    assert says in finding


def test_what_is_past_or_unknown_is_no_finding():
    assert found({"reports": {"matched": 90, "unmatched": 5, "untimely": 8}}) == []
    assert found(**BY_REPORTS, health={"fresh_sizes": 5}) == []  # one has gone since
    assert found(**BY_REPORTS, health=None) == []
    assert found(measured_targets=4) == []  # nothing is meant to measure them


@pytest.mark.parametrize(
    ("fields", "title", "detail"),
    [
        ({}, "No problems.", "a recent scrape of every target"),
        ({"health": {"too_new": 1}}, "No problems so far.", "1 target is too new to tell."),
        (
            {"health": {"known_by_polls": 4}},
            "No problems that polls can show.",
            "turn on steelyard.reports",
        ),
        (
            BY_REPORTS | {"health": {"known_by_polls": 3, "too_new": 1}},
            "No problems that polls can show.",
            "No report from c0 has been taken",
        ),
    ],
)
def test_the_verdict_says_what_it_rests_on(fields, title, detail):
    verdict = findings.verdict(fleet_of(**fields))
    assert (verdict.title, verdict.is_confirmed) == (title, not fields)
    assert detail in verdict.detail


def test_a_weight_has_its_source_and_age_where_they_are_known():
    target = pb.Target(weight_source=pb.WEIGHT_SOURCE_MEASURED)
    assert findings.weight_origin(target) == "measured"
    target.size_source, target.size_time.seconds = (
        pb.SIZE_SOURCE_SAMPLING,
        int(time.time()) - 90_000,
    )
    assert findings.weight_origin(target) == "sampling, 1d1h ago"


@pytest.mark.parametrize(
    ("fields", "unit"),
    [
        ({"measured_targets": 1, "load_unit": "samples_per_second"}, "samples per second"),
        ({"measured_targets": 1}, "samples per scrape"),
        ({"load_unit": "samples_per_second"}, "units of static weight"),
    ],
)
def test_the_unit_of_loads(fields, unit):
    assert findings.load_unit(fleet_of(**fields)) == unit
