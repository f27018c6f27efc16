import random

import pytest

from allocator.placement import sorting


@pytest.mark.parametrize("count", [0, 3, 4, 5, 30])
@pytest.mark.parametrize("key", [None, abs])
def test_runs_give_the_same_stable_order_as_one_sort(count, key, monkeypatch):
    monkeypatch.setattr(sorting, "_RUN", 4)
    items = random.Random(count).choices(range(-5, 6), k=count)
    assert sorting.sorted_in_runs(items, key) == sorted(items, key=key)
