from statistics import median_low

from hypothesis import given
from hypothesis import strategies as st

from allocator.placement.model import Assignment
from allocator.placement.sizes import Sizes
from allocator.targets.target import Target

LEAVES = 0


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(LEAVES, 6)), max_size=40))
def test_the_medians_are_those_of_the_targets_that_are_left(events):
    sizes, present = Sizes(), {}
    for n, size in events:
        if n not in present:
            present[n] = Assignment(
                Target(n, job="ab"[n % 2], workload="xyz"[n % 3]), measured=n % 5
            )
            sizes.add(present[n])
        elif size == LEAVES:
            sizes.discard(present.pop(n))
        else:
            before, present[n].measured = present[n].measured, size
            sizes.note_resize(present[n], before)

        def median(jobs, workloads="xyz"):
            assignments = [s for s in present.values() if s.target.job in jobs]
            found = [
                s.measured for s in assignments if s.measured and s.target.workload in workloads
            ]
            return median_low(found) if found else None

        assert sizes.medians() == (median("ab"), {job: median(job) for job in "ab" if median(job)})
        assert sizes.workload_median("a", "x") == median("a", "x")
