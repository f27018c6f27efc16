import pytest

from allocator.api import breakdown
from lab.simulation import Simulation

SMALL = {f"t{n}": 10 for n in range(30)}
UNEQUAL = [{"name": "c0", "capacity": 2}, {"name": "c1"}, {"name": "c2", "capacity": 2}]
DEDICATED = {"weight_overrides": [{"match": {"instance": "own"}, "dedicated": True}]}


@pytest.mark.parametrize(
    ("collectors", "loads", "settings", "shares", "giants"),
    [
        pytest.param(3, SMALL, {}, [100, 100, 100], 0, id="even"),
        pytest.param(UNEQUAL, SMALL, {}, [120, 60, 120], 0, id="by capacity"),
        pytest.param(
            UNEQUAL, SMALL | {"a": 900}, {}, [200, 100, 200], 1, id="giant on the largest"
        ),
        pytest.param(4, SMALL | {"a": 9000, "b": 200}, {}, [150] * 4, 2, id="giant behind a giant"),
        pytest.param(3, SMALL | {"own": 5}, DEDICATED, [150] * 3, 1, id="small but dedicated"),
        pytest.param(1, SMALL | {"own": 900}, DEDICATED, [1200], 1, id="nowhere to be alone"),
        pytest.param(2, {"a": 70, "b": 70}, {}, [70, 70], 0, id="one each"),
        pytest.param(2, {}, {}, [0, 0], 0, id="no targets"),
    ],
)
def test_fair_shares(collectors, loads, settings, shares, giants):
    simulation = Simulation(collectors, **settings)
    simulation.measure(loads)
    simulation.discover(loads)
    found = breakdown.by_collector(simulation.allocation).values()
    assert [each.fair_share for each in found] == shares
    assert sum(each.holds_giant for each in found) == giants
