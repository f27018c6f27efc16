"""How `steelyard moves` lays out the history."""

import pytest
from rich.console import Console

from steelyard import history_phrases
from steelyard.cli import history_views
from steelyard.v1 import allocator_pb2 as pb


def batch(*routes):
    """Each route is one target's, as two one-letter names."""

    def shares(names):
        parts = [{"collector": name, "targets": names.count(name)} for name in sorted(set(names))]
        return {"heaviest": parts, "collectors": len(parts)}

    return pb.MoveBatch(
        targets=len(routes),
        sources=shares([route[0] for route in routes]),
        destinations=shares([route[1] for route in routes]),
        heaviest=[{"from_collector": a, "to_collector": b} for a, b in routes[:5]],
    )


def lines(**reply):
    console = Console(width=200)
    with console.capture() as capture:
        console.print(history_views.history(pb.ListMovesResponse(**reply)))
    return [" ".join(line.split()) for line in capture.get().splitlines()]


@pytest.mark.parametrize(
    ("routes", "told"),
    [
        (["ab", "ba"], [("a", "b", 1), ("b", "a", 1)]),
        (["ab", "bc", "bc"], [("a", "b", 1), ("b", "c", 2)]),
        (["ab"] * 6 + ["ba"], [("a", "b", 6), ("b", "a", 1)]),
        (["ab"] * 6 + ["bc"], []),  # the reply does not show every route
        (["ab", "ac"], []),
    ],
)
def test_an_exchange_is_told_route_by_route(routes, told):
    assert history_phrases.exchanges(batch(*routes)) == told


def test_the_tables_have_titles_times_of_day_and_no_empty_column():
    loss = {"collector": "a", "loss_time": {"seconds": 60}}
    printed = lines(losses=[loss], batches=[batch("ab", "ba")])
    assert printed[:2] == ["Losses of collectors:", "When Lost Why Load Its targets"]
    assert printed[3].startswith("1970-01-01 00:01:00 UTC, ")
    assert printed[5] == "Changes of owner:"
    assert " a b (1) " in printed[8]
    assert printed[9].startswith("b a (1)")
    assert "Suspect" in lines(losses=[loss | {"suspect": {"job": "app"}}])[1]
