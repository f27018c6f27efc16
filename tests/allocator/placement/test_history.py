"""What the history records, and what it lets go. The policy's part is played by hand."""

import pytest

from allocator.placement import history
from allocator.placement.history import Share
from allocator.placement.model import Assignment, Loss, LossCause, Reason
from allocator.placement.table import AssignmentTable
from allocator.targets.target import Target


def table_of(count):
    """Target n weighs n + 1, and all are on c0."""
    table = AssignmentTable()
    c0, *_ = map(table.ensure_collector, ["c0", "c1", "c2"])
    for n in range(count):
        table.add(assignment := Assignment(Target(n, "app"), weight=n + 1))
        table.assign(assignment, c0, Reason.LEAST_LOADED, 0)
    record(table, 0)
    return table


def move(table, ids, name, reason):
    for n in ids:
        table.assign(table.assignments[n], table.collectors.get(name), reason, 0)


def record(table, now):
    table.history.record(table.assignments, table.collectors, table.changes.served, now)
    return list(table.history.newest_batches())


def test_a_first_placement_is_no_move():
    assert table_of(3).history.entries == {}


def test_a_batch_has_its_count_its_load_and_its_heaviest_targets():
    table = table_of(560)
    move(table, range(500), "c1", Reason.DRAINED)
    move(table, range(500, 560), "c2", Reason.DRAINED)
    [batch] = record(table, 5)
    assert (batch.at, batch.reason, batch.total) == (5, "drained", Share(560, sum(range(561))))
    assert {name: share.targets for name, share in batch.destinations.items()} == {
        "c1": 500,
        "c2": 60,
    }
    assert [each.target.weight for each in batch.heaviest] == list(range(560, 360, -1))


def test_only_what_collectors_see_is_a_move():
    table = table_of(2)
    move(table, [0, 1], None, Reason.NO_COLLECTOR)
    move(table, [0], "c0", Reason.LEAST_LOADED)
    move(table, [1], "c2", Reason.QUARANTINED)
    [batch] = record(table, 5)
    assert batch.reason == "quarantined"
    assert [(m.target.id, m.source, m.destination) for m in batch.heaviest] == [(1, "c0", "c2")]


def test_a_loss_follows_targets_that_have_to_wait_for_an_owner():
    table = table_of(4)
    table.note_loss(Loss("c0", 5, LossCause.OOM_KILLED, 10, table.assignments[3].target, 4))
    move(table, [0, 1], "c1", Reason.OWNER_LOST)
    move(table, [2, 3], None, Reason.NO_ROOM)
    assert {batch.reason: batch.total.targets for batch in record(table, 5)} == {
        "owner_lost": 2,
        "no_room": 2,
    }
    [loss] = table.history.newest_losses()
    assert (loss.destinations, loss.waiting) == ({"c1": Share(2, 3)}, {2, 3})

    table.remove(table.assignments[2])
    move(table, [3], "c2", Reason.ALONE)
    latest, *_ = record(table, 5000)
    assert (latest.sources, latest.destinations) == ({"c0": Share(1, 4)}, {"c2": Share(1, 4)})
    [loss] = table.history.newest_losses()
    assert (loss.destinations.keys(), loss.waiting) == ({"c1", "c2"}, set())
    assert (loss.at, loss.cause, loss.suspect.id) == (5, "oom_killed", 3)


@pytest.mark.parametrize(("size", "kept"), [(1, 20), (50, 5)], ids=["by count", "by names"])
def test_the_oldest_batches_go_but_push_out_no_loss(monkeypatch, size, kept):
    monkeypatch.setattr(history, "MAX_ENTRIES", 20)
    monkeypatch.setattr(history, "MAX_NAMES", 260)
    table = table_of(size)
    table.note_loss(Loss("c2", 0, LossCause.CRASHED, 0))
    for now in range(1, 31):
        move(table, range(size), f"c{now % 2}", Reason.REBALANCED)
        batches = record(table, now)
    assert [batch.at for batch in batches] == list(range(30, 30 - kept, -1))
    assert len(list(table.history.newest_losses())) == 1


def test_entries_expire_though_nothing_happens():
    table = table_of(1)
    move(table, [0], "c1", Reason.REBALANCED)
    [batch] = record(table, 0)
    table.history.take_changes()
    assert record(table, history.MAX_AGE) == [batch]
    assert record(table, history.MAX_AGE + 1) == []
    assert table.history.take_changes() == {batch.number}
