import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from allocator.config.settings import WeightOverride
from allocator.placement import events
from allocator.placement.handoffs import safe_to_stop
from allocator.placement.model import Reason, WeightSource
from allocator.state.store import FILE_NAME, StateError, Store
from lab.simulation import Simulation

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


def test_on_a_full_disk_nothing_unstored_is_served_and_nothing_is_lost(simulation):
    many = [f"t{n}" for n in range(900)]
    simulation.leader.store._db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StateError, match=f"cannot write .*{FILE_NAME}: database or disk is full"):
        simulation.discover(many)
    assert len(simulation.served("c0")) == 4

    simulation.leader.store._db.execute("PRAGMA max_page_count = 1000000")
    simulation.commit()
    before = simulation.owners()
    assert len(simulation.served("c0")) == 300
    simulation.restart(rediscover=False)
    assert len(simulation.table.assignments) == len(before)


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
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "is damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:8192].ljust(20480, b"\xff")),
            "is damaged",
        ),
        (sql("UPDATE targets SET owner = 'nobody'"), "is damaged"),
        (sql("PRAGMA application_id = 1"), "not an allocator's state"),
        (sql("PRAGMA user_version = 2"), "has state version 2, and this Steelyard reads up to 1"),
    ],
    ids=["garbage", "one byte", "cut off", "overwritten", "bad row", "foreign", "newer"],
)
def test_a_file_that_cannot_be_trusted_is_refused_and_left_alone(simulation, damage, message):
    path = simulation.leader.store.path
    simulation.close()
    damage(path)
    content = path.read_bytes()
    with pytest.raises(StateError, match=message):
        simulation.restart()
    assert path.read_bytes() == content
