import pytest

from allocator.config.top_level import ConfigFile
from allocator.placement.allocation import Allocation
from allocator.placement.model import Assignment, Collector, SizeSource
from allocator.placement.table import AssignmentTable
from allocator.sampling import schedule
from allocator.sampling.outcomes import Outcome, Result, size_to_report
from allocator.targets.packing import entry_of
from allocator.targets.target import Target

NOW = 1e6

ENTRY = entry_of({"__address__": "a:1"})


def target(number, workload="", job="app", entry=ENTRY):
    return Target(number, job, entry, interval=10, workload=workload)


def placed(of, **fields):
    return Assignment(of, owner=Collector("a"), **fields)


def survey(*assignments, tried=None, most_due=100):
    allocation = Allocation(ConfigFile.model_construct(), AssignmentTable())
    allocation.loads_are_current = True
    for assignment in assignments:
        allocation.table.add(assignment)
    return schedule.survey(allocation, {"app": tried or {}}, NOW, most_due)


def test_only_a_measured_target_of_the_same_job_and_workload_is_a_sibling():
    known = survey(
        placed(target(1, "web"), measured=5), placed(target(2), measured=5), placed(target(3, "db"))
    )
    assert not any(map(known.is_blind, [target(9, "web"), target(2)]))
    assert all(map(known.is_blind, [target(9, "web", "other"), target(9), target(3, "db")]))


def test_one_of_each_workload_comes_before_any_second():
    targets = [target(n, workload) for n, workload in enumerate(["a", "a", "a", "b", "b", "", ""])]
    assert [each.id for _, each in schedule.spread(targets)] == [0, 3, 5, 6, 1, 4, 2]


def test_what_is_due_and_in_what_order():
    sampled = {"measured": 5, "size_source": SizeSource.SAMPLING}
    known = survey(
        placed(target(1), **sampled, measured_at=NOW - 1000),
        placed(target(2), **sampled, measured_at=NOW - 999),
        placed(target(3), measured=5),  # from storage
        placed(target(4)),
        placed(target(5)),
        placed(target(6)),
        placed(target(7), measured=5, size_source=SizeSource.REPORTS, measured_at=NOW - 20),
        placed(target(8), measured=5, size_source=SizeSource.LOAD_PIPELINE, has_load=True),
        placed(target(9, entry=None)),
        placed(target(10, job="refused")),
        placed(target(11), measured=5, size_source=SizeSource.REPORTS, measured_at=NOW - 5000),
        tried={5: NOW - 999, 6: NOW - 2000},
    )
    assert [each.id for each in reversed(known.due)] == [4, 3, 11, 6, 1]


def test_refreshes_are_a_hundredth_of_the_scrapes():
    known = survey(*(placed(target(n)) for n in range(50)), Assignment(target(50)), most_due=3)
    assert len(known.due) == 3
    allowance, started = 0.0, 0
    for _ in range(4001):  # 1,000 s, in which collectors scrape 5,000 times
        allowance = schedule.refill(allowance, known.refreshes_per_second, 0.25, burst=4)
        started, allowance = started + int(allowance), allowance % 1
    assert started == 50
    assert schedule.refill(0, known.refreshes_per_second, 1e9, burst=4) == 4


@pytest.mark.parametrize(
    ("outcome", "samples", "size"),
    [
        (Outcome.COUNTED, 5, 5),
        (Outcome.COUNTED, 0, 1),
        (Outcome.PARTIAL, 500, 500),
        (Outcome.PARTIAL, 5, None),
        (Outcome.UNREACHABLE, 0, None),
    ],
)
def test_only_a_whole_count_makes_a_target_lighter(outcome, samples, size):
    assert size_to_report(Result(outcome, samples), assumed=100) == size
