import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from allocator.config.settings import WeightOverride
from allocator.placement import events
from allocator.placement.handoffs import safe_to_stop
from allocator.placement.model import Reason, WeightSource
from allocator.replication import wire
from allocator.state import records
from allocator.state.state_file import FILE_NAME, StateError
from allocator.state.store import RETRY_SECONDS, Store
from lab.simulation import Replica, Simulation

NAMES = [f"t{n}" for n in range(12)]


@pytest.fixture
def simulation(tmp_path):
    with closing(Simulation(3, jobs=["app", "late"], state_dir=tmp_path)) as simulation:
        simulation.discover(NAMES)
        yield simulation


def test_version_1_opens_whole(tmp_path):
    """state-v1.db was written by the first release. It must never be replaced."""
    shutil.copy(Path(__file__).with_name("state-v1.db"), tmp_path / FILE_NAME)
    overrides = [{"match": {"instance": "t3"}, "dedicated": True}]
    with closing(Simulation(5, state_dir=tmp_path, weight_overrides=overrides)) as simulation:
        simulation.discover(["t0", "t1", "t2", "t3"])
        table = simulation.table
        found = {
            name: (
                s.owner.name,
                s.handoff and s.handoff.previous.name,
                s.weight,
                s.source,
                s.reason,
            )
            for name in simulation.owners()
            if (s := simulation.assignment(name))
        }
        assert found == {
            "t0": ("c2", "c1", 1200, WeightSource.MEASURED, Reason.DRAINED),
            "t1": ("c2", None, 300, WeightSource.MEASURED, Reason.LEAST_LOADED),
            "t2": ("c3", None, 2100, WeightSource.OVERRIDE, Reason.LEAST_LOADED),
            "t3": ("c0", None, 300, WeightSource.ESTIMATE, Reason.ALONE),
        }
        assert [c.name for c in table.collectors.values() if c.draining] == ["c1"]
        assert [c.name for c in table.collectors.values() if c.lost] == ["c4"]
        assert [(o.patterns, o.weight) for o in table.overrides] == [({"instance": "t2"}, 7)]


def test_a_handoff_and_a_drain_go_on_after_a_restart(simulation):
    leaving = simulation.served("c0")
    simulation.drain("c0")
    simulation.poll("c1")
    simulation.restart()
    assert simulation.served("c0") == leaving

    simulation.wait(25)
    assert simulation.served("c0") == leaving & simulation.served("c2") != set()
    simulation.poll("c2")
    simulation.wait(25)
    simulation.restart()
    assert not safe_to_stop(simulation.table.collectors["c0"], simulation.now + 3600)
    simulation.poll("c0")
    assert safe_to_stop(simulation.table.collectors["c0"], simulation.now + 50)


def test_a_job_that_is_not_known_yet_holds_its_place(simulation):
    simulation.discover(["giant"], "late")
    simulation.measure({"giant": 10**6} | dict.fromkeys(NAMES, 10))
    simulation.run(600)
    before = simulation.owners()

    simulation.restart(rediscover=False)
    simulation.discover([*NAMES, "new"])
    simulation.run(600)
    assert "late" not in simulation.published.latest.known_jobs
    assert simulation.owners()["new"] != before["giant"]
    simulation.discover(["giant"], "late")
    assert simulation.owners().items() >= before.items()


def test_overrides_survive_a_restart(simulation):
    override = WeightOverride.model_validate({"match": {"instance": "t[01]"}, "weight": 9})
    simulation.emit(events.OverrideRequested(override.patterns, override))
    simulation.restart()
    assert simulation.assignment("t1").weight == 9


def limit_pages(simulation, count):
    simulation.leader.store.file.db.execute(f"PRAGMA max_page_count = {count}")


def test_on_a_full_disk_a_dead_collectors_targets_are_placed_and_stored_later(simulation):
    limit_pages(simulation, 1)
    simulation.discover([f"t{n}" for n in range(900)])
    simulation.drain("c1")
    simulation.silent = {"c0"}
    simulation.run(300)
    assert simulation.leader.core.store_error.endswith(f"{FILE_NAME}: database or disk is full")
    assert len(simulation.served("c2")) == 900
    assert simulation.published.latest.summary.collectors["c0"].state == "lost"

    limit_pages(simulation, 1_000_000)
    simulation.wait(RETRY_SECONDS)
    assert simulation.leader.core.store_error is None
    before = simulation.owners(), simulation.table.history.entries
    simulation.restart()
    assert (simulation.owners(), simulation.table.history.entries) == before
    assert simulation.table.collectors["c1"].draining


def test_it_starts_where_no_file_can_be_made_yet(tmp_path):
    obstacle = tmp_path / f"{FILE_NAME}.new"
    obstacle.mkdir()
    with closing(Simulation(2, state_dir=tmp_path)) as simulation:
        simulation.discover(NAMES)
        assert len(simulation.served("c0")) == 6
        assert "cannot write" in simulation.leader.core.store_error
        assert not (tmp_path / FILE_NAME).exists()
        obstacle.rmdir()
        simulation.wait(RETRY_SECONDS)
        simulation.restart(rediscover=False)
        assert len(simulation.table.assignments) == len(NAMES)


@pytest.mark.parametrize(
    "harm",
    [
        pytest.param(Path.unlink, id="deleted"),
        pytest.param(lambda path: shutil.rmtree(path.parent), id="with its folder"),
        pytest.param(lambda path: path.rename(path.with_name("moved")), id="moved"),
        pytest.param(lambda path: path.write_bytes(b""), id="emptied"),
        pytest.param(lambda path: path.write_bytes(b"x" * path.stat().st_size), id="overwritten"),
    ],
)
def test_a_file_that_is_lost_while_running_is_written_anew(simulation, tmp_path, harm):
    override = WeightOverride.model_validate({"match": {"instance": "t1"}, "weight": 9})
    simulation.emit(events.OverrideRequested(override.patterns, override))
    harm(tmp_path / FILE_NAME)
    simulation.drain("c0")
    simulation.wait(RETRY_SECONDS)
    assert simulation.leader.core.store_error is None
    with pytest.raises(StateError, match="another allocator is using"):
        Store(tmp_path)

    before = simulation.owners(), simulation.table.history.entries
    simulation.restart()
    assert (simulation.owners(), simulation.table.history.entries) == before
    assert simulation.table.collectors["c0"].draining
    assert simulation.table.overrides == [override]


def test_a_deleted_file_comes_back_though_nothing_changes(simulation, tmp_path):
    (tmp_path / FILE_NAME).unlink()
    simulation.wait(1)
    simulation.restart(rediscover=False)
    assert len(simulation.table.assignments) == len(NAMES)


def test_part_of_a_first_copy_is_not_stored(simulation, tmp_path):
    """After a restart it would pass for the leader's state, which has drains and overrides too."""
    [message] = wire.capture(simulation.allocation, None).messages()
    *most, end = wire.Reader().events(message)
    for copied, has_state in (most, False), ([*most, end], True):
        with closing(Replica(simulation.config, tmp_path / "copy", 0, leads=False)) as follower:
            for event in copied:
                follower.core.apply(event, 0)
            follower.commit(0)
            assert follower.core.has_state == has_state
        with closing(Replica(simulation.config, tmp_path / "copy", 0, leads=False)) as restarted:
            assert restarted.core.has_state == has_state


@pytest.mark.parametrize(("has_owner", "stored"), [(True, "rebalanced"), (False, "no_collector")])
def test_a_new_reason_is_stored_as_one_that_the_first_release_knows(has_owner, stored):
    assert records.reason_in_schema_1("some_new_reason", has_owner=has_owner) == stored


def test_a_second_process_is_refused(simulation, tmp_path):
    with pytest.raises(StateError, match="another allocator is using"):
        Store(tmp_path)


def sql(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(statement)

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(b"not a database" * 100), "is damaged"),
        (lambda path: path.write_bytes(b"x"), "is damaged"),
        (lambda path: path.write_bytes(b""), r"is damaged \(it is empty\)"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "is damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:8192].ljust(20480, b"\xff")),
            "is damaged",
        ),
        (sql("UPDATE targets SET owner = 'nobody'"), "is damaged"),
        (sql("PRAGMA application_id = 1"), "not an allocator's state"),
        (sql("PRAGMA user_version = 2"), "has state version 2, and this Steelyard reads up to 1"),
    ],
    ids=["garbage", "one byte", "empty", "cut off", "overwritten", "bad row", "foreign", "newer"],
)
def test_a_file_that_cannot_be_trusted_is_refused_and_left_alone(simulation, damage, message):
    path = simulation.leader.store.file.path
    simulation.close()
    damage(path)
    content = path.read_bytes()
    with pytest.raises(StateError, match=message):
        simulation.restart()
    assert path.read_bytes() == content
