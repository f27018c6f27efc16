"""Keeping and finding records, whatever happens to the file."""

import contextlib
import random
import sqlite3

import pytest

from metricsd import limits
from metricsd.records.archive import Archive
from metricsd.records.store import SCHEMA_VERSION, Retention, Row
from steelyard.v1 import metricsd_pb2 as pb

NOW = 1_800_000_000
ROOMY = Retention(max_age=3600, max_bytes=2**30)


def row(id="", age=0, first="", refused=(), pipeline="p", **fields):
    record = pb.DecisionRecord(id=id, pipeline=pipeline, time={"seconds": NOW - age}, **fields)
    if first:
        record.hosts.add(place=1).explanation.host = first
    record.rejected.extend(pb.Rejection(host=host) for host in refused)
    return Row.of(record)


def found(archive, **wanted):
    return [each.id for each in archive.search(pb.ListDecisionsRequest(**wanted)).records]


@pytest.fixture
def open_archive():
    with contextlib.ExitStack() as stack:
        yield lambda folder, retention=ROOMY: stack.enter_context(
            contextlib.closing(Archive(folder, retention))
        )


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({}, ["pod", "other-pod", "vm", "old"]),
        ({"limit": 1}, ["pod"]),
        ({"id": "vm"}, ["vm"]),
        ({"id": "req-1"}, ["vm"]),
        ({"id": "shop/web-0"}, ["pod"]),
        ({"id": "web-0"}, ["pod", "other-pod"]),
        ({"id": "v%"}, []),
        ({"id": "' OR ''='"}, []),
        ({"host": "node-1"}, ["vm", "old"]),
        ({"host": "Zürich"}, ["old"]),
        ({"host": "node"}, []),
        ({"pipeline": "pods"}, ["pod"]),
        ({"since": {"seconds": NOW - 30}}, ["pod", "other-pod", "vm"]),
        ({"until": {"seconds": NOW - 30}}, ["vm", "old"]),
        ({"id": "web-0", "until": {"seconds": NOW - 15}, "host": "node-10"}, ["other-pod"]),
    ],
)
@pytest.mark.parametrize("on_disk", [False, True])
def test_searches(open_archive, tmp_path, on_disk, wanted, expected):
    archive = open_archive(tmp_path if on_disk else None)
    rows = [
        row("vm", 30, "node-1", request_id="req-1"),
        row("pod", 10, "node-10", pod="shop/web-0", pipeline="pods"),
        row("old", 40, "Zürich", refused=["node-1"]),
        row("other-pod", 20, "node-10", pod="test/web-0"),
    ]
    archive.add(rows, NOW)
    assert found(archive, **wanted) == expected


def test_a_reply_says_what_it_leaves_out(open_archive):
    archive = open_archive(None)
    archive.add([row(str(n), n, note="x" * 900_000) for n in range(20)], NOW)
    few, large, last = (
        archive.search(pb.ListDecisionsRequest(**wanted))
        for wanted in ({"limit": 2}, {"limit": 1000}, {"id": "19", "limit": 1})
    )
    assert (few.more, large.more, last.more) == (True, True, False)
    assert large.ByteSize() <= limits.RECORD_BYTES_PER_REPLY
    assert few.oldest.seconds == NOW - 19


def test_records_outlast_a_restart_until_they_are_too_old(open_archive, tmp_path):
    with contextlib.closing(Archive(tmp_path / "new" / "folder", ROOMY)) as archive:
        archive.add([row("older", 3000), row("newer")], NOW)
    archive = open_archive(tmp_path / "new" / "folder")
    assert found(archive) == ["newer", "older"]
    archive.add([], NOW + 1000)
    assert found(archive) == ["newer"]


def test_the_file_keeps_to_its_size_and_shrinks_to_a_lower_one(open_archive, tmp_path):
    for most in 2**21, 2**20:
        archive = open_archive(tmp_path, Retention(3600, most))
        for batch in range(10):
            rows = [row(f"{most}-{batch}-{n}", note="x" * 3000) for n in range(100)]
            archive.add(rows, NOW)
            assert (tmp_path / "decisions.db").stat().st_size <= most
        assert found(archive, id=f"{most}-9-99")
        assert not found(archive, id=f"{most}-0-0")
        assert len(found(archive, limit=1000)) > most / 4096 * 0.8


def test_memory_keeps_the_latest(open_archive):
    archive = open_archive(None)
    archive.add([row(str(n)) for n in range(limits.RECORDS_IN_MEMORY + 1)], NOW)
    assert (found(archive, id="0"), found(archive, id="1")) == ([], ["1"])


def test_a_full_disk_loses_nothing(open_archive, tmp_path):
    archive = open_archive(tmp_path)
    archive.add([row("before", 2)], NOW)
    archive._file._db.execute("PRAGMA max_page_count = 1")  # SQLite's own way to be out of space
    archive.add([row("during", 1, note="x" * 100_000)], NOW)
    assert "only in memory" in archive.problems()[0]
    assert "disk is full" in archive.problems()[0]
    assert found(archive) == ["during", "before"]
    archive.add([row("after")], NOW)
    assert archive.problems() == []
    assert found(archive) == found(open_archive(tmp_path)) == ["after", "during", "before"]


@pytest.mark.parametrize("kept", [0, 100, 5000], ids=["all", "tables", "indexes"])
@pytest.mark.parametrize("while_open", [False, True])
def test_a_damaged_file_is_kept_aside_and_a_new_one_begun(open_archive, tmp_path, kept, while_open):
    archive, path = open_archive(tmp_path), tmp_path / "decisions.db"
    if while_open:
        archive.add([], NOW)
    open_archive(tmp_path).add([row("lost")], NOW)
    damaged = path.read_bytes()[:kept] + b"\xff" * (path.stat().st_size - kept)
    path.write_bytes(damaged)
    archive.add([row("first", 1)], NOW)
    archive.add([row("second")], NOW)
    assert found(open_archive(tmp_path)) == ["second", "first"]
    [problem] = archive.problems()
    assert "decisions.db.damaged" in problem
    assert (tmp_path / "decisions.db.damaged").read_bytes() == damaged
    (tmp_path / "decisions.db.damaged").unlink()
    assert archive.problems() == []


def test_no_flipped_bit_loses_a_new_record_in_silence(tmp_path):
    with contextlib.closing(Archive(tmp_path, ROOMY)) as archive:
        archive.add([row(f"vm-{n}", n) for n in range(3)], NOW)
    path, chance = tmp_path / "decisions.db", random.Random(0)
    sound = path.read_bytes()
    for place in chance.sample([n for n, byte in enumerate(sound) if byte], 150):
        flipped = sound[place] ^ 1 << chance.randrange(8)
        path.write_bytes(sound[:place] + bytes([flipped]) + sound[place + 1 :])
        (tmp_path / "decisions.db.damaged").unlink(missing_ok=True)
        with contextlib.closing(Archive(tmp_path, ROOMY)) as archive:
            archive.add([row("new")], NOW)
            assert found(archive, id="new") == ["new"] or archive.problems(), place


def test_one_damaged_record_hides_no_other(open_archive):
    archive = open_archive(None)
    archive.add([row("sound", 1), row("broken")._replace(record=b"\xff\xff")], NOW)
    assert found(archive) == ["sound"]


def test_a_deleted_file_is_made_again(open_archive, tmp_path):
    archive = open_archive(tmp_path)
    archive.add([], NOW)
    (tmp_path / "decisions.db").unlink()
    archive.add([row("vm")], NOW)
    archive.add([], NOW)
    assert found(open_archive(tmp_path)) == ["vm"]


@pytest.mark.parametrize(
    ("pragma", "cause"),
    [
        (f"user_version = {SCHEMA_VERSION + 1}", "run the newer release"),
        ("application_id = 7", "another program's database"),
    ],
)
def test_a_file_that_is_not_ours_is_left_alone(open_archive, tmp_path, pragma, cause):
    path = tmp_path / "decisions.db"
    open_archive(tmp_path).add([row("theirs")], NOW)
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA {pragma}")
    before, archive = path.read_bytes(), open_archive(tmp_path)
    archive.add([row("ours")], NOW)
    assert found(archive) == ["ours"]
    assert cause in archive.problems()[0]
    assert path.read_bytes() == before
