"""Keeps the assignment table in SQLite, so that a restart moves nothing."""

import contextlib
import fcntl
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from allocator.config.settings import WeightOverride
from allocator.placement.model import Assignment, Collector
from allocator.placement.table import AssignmentTable
from allocator.state.records import AssignmentRecord, CollectorRecord
from steelyard.daemon.listeners import StartupError

FILE_NAME = "allocator.db"
SCHEMA_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"Stly")

# `records` describes the columns.
_SCHEMA = f"""
BEGIN;
CREATE TABLE collectors (
    name TEXT PRIMARY KEY,
    lost INTEGER NOT NULL,
    draining INTEGER NOT NULL,
    quarantine INTEGER NOT NULL,
    unfetched TEXT NOT NULL,  -- JSON: job name to scrape interval
    quiet_at REAL NOT NULL
);
CREATE TABLE targets (
    id INTEGER PRIMARY KEY,
    job TEXT NOT NULL,
    interval REAL NOT NULL,
    workload TEXT NOT NULL,
    seat TEXT NOT NULL,
    weight INTEGER NOT NULL,
    source TEXT NOT NULL,
    dedicated INTEGER NOT NULL,
    measured INTEGER NOT NULL,
    inherited INTEGER NOT NULL,
    owner TEXT,
    reason TEXT NOT NULL,
    since REAL NOT NULL,
    strikes INTEGER NOT NULL,
    previous_owner TEXT,
    handoff_ends_at REAL
);
CREATE TABLE overrides (position INTEGER PRIMARY KEY, override TEXT NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
# What a record has where its row has NULL. sqlite3 is slow to bind None.
_NULLS = {"owner": "''", "previous_owner": "''", "handoff_ends_at": "0"}


class StateError(StartupError):
    """The state cannot be read or written. What was on disk is unchanged."""


class Store:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        with contextlib.ExitStack() as opened, self._reporting("open"):
            folder.mkdir(parents=True, exist_ok=True)
            lock = os.open(folder, os.O_RDONLY)
            opened.callback(os.close, lock)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StateError(f"another allocator is using the state in {folder}") from None
            # Opened here, then used only by the writer's thread.
            self._db = sqlite3.connect(self.path, check_same_thread=False)
            opened.callback(self._db.close)
            self._check_or_create()
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()

    def load(self) -> AssignmentTable:
        table = AssignmentTable()
        with self._reporting("read"):
            try:
                select = self._db.execute
                for row in select(_select_from("collectors", CollectorRecord) + " ORDER BY name"):
                    collector = _read_collector(row)
                    table.collectors[collector.name] = collector
                for row in select(_select_from("targets", AssignmentRecord)):
                    table.add(AssignmentRecord(*row).restore(table.collectors))
                rows = select("SELECT override FROM overrides ORDER BY position")
                table.set_overrides([WeightOverride.model_validate_json(text) for (text,) in rows])
            except (KeyError, TypeError, ValueError) as error:
                raise self._damaged(f"a row makes no sense: {error!r}") from None
        table.close_revision()
        return table

    def save(self, table: AssignmentTable) -> None:
        """Write the table's changes, all or none."""
        changes, db = table.changes, self._db
        collectors, assignments = table.collectors, table.assignments
        with self._reporting("write"), db:
            db.executemany(
                "DELETE FROM collectors WHERE name = ?",
                [(name,) for name in changes.collectors if name not in collectors],
            )
            db.executemany(
                _replace_into("collectors", CollectorRecord),
                (_collector_row(collectors[n]) for n in changes.collectors if n in collectors),
            )
            db.executemany(
                "DELETE FROM targets WHERE id = ?",
                [(i,) for i in changes.stored if i not in assignments],
            )
            present = sorted([i for i in changes.stored if i in assignments])
            rows = (_assignment_row(assignments[i]) for i in present)
            db.executemany(_replace_into("targets", AssignmentRecord), rows)
            if changes.overrides:
                db.execute("DELETE FROM overrides")
                db.executemany(
                    "INSERT INTO overrides VALUES (?, ?)",
                    enumerate(override.model_dump_json() for override in table.overrides),
                )

    def _check_or_create(self) -> None:
        def ask(pragma: str) -> Any:
            return self._db.execute(f"PRAGMA {pragma}").fetchone()[0]

        if ask("page_count") == 0 and self.path.stat().st_size == 0:
            self._db.executescript(_SCHEMA)
        if ask("application_id") != _APPLICATION_ID:
            raise self._damaged("it is not an allocator's state")
        if (version := ask("user_version")) > SCHEMA_VERSION:
            raise StateError(
                f"{self.path} has state version {version}, and this Steelyard reads up to "
                f"{SCHEMA_VERSION}; run the newer release, or use another --state-dir"
            )
        if (verdict := ask("quick_check(1)")) != "ok":
            raise self._damaged(verdict.splitlines()[-1])

    @contextlib.contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(f"cannot {action} {self.path}: {error.strerror}") from None
        except sqlite3.OperationalError as error:
            raise StateError(f"cannot {action} {self.path}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise self._damaged(str(error)) from None

    def _damaged(self, cause: str) -> StateError:
        return StateError(
            f"{self.path} is damaged ({cause}) and was left as it is; restore it, or move it "
            "away to place every target afresh"
        )


def _replace_into(name: str, record: type[msgspec.Struct]) -> str:
    columns = record.__struct_fields__
    values = (f"NULLIF(?, {_NULLS[each]})" if each in _NULLS else "?" for each in columns)
    return f"REPLACE INTO {name} ({', '.join(columns)}) VALUES ({', '.join(values)})"


def _select_from(name: str, record: type[msgspec.Struct]) -> str:
    return f"SELECT {', '.join(record.__struct_fields__)} FROM {name}"


def _assignment_row(assignment: Assignment) -> tuple[object, ...]:
    record = AssignmentRecord.of(assignment)
    # Schema 1 has no such reason, and the release that defined it would call the file damaged.
    if record.reason == "owner_failing":
        record.reason = "owner_lost"
    return msgspec.structs.astuple(record)


def _collector_row(collector: Collector) -> tuple[object, ...]:
    fields = msgspec.structs.asdict(CollectorRecord.of(collector))
    intervals = {job: each.scrape_interval for job, each in collector.unfetched.items()}
    return tuple((fields | {"unfetched": json.dumps(intervals)}).values())


def _read_collector(row: tuple[Any, ...]) -> Collector:
    fields = dict(zip(CollectorRecord.__struct_fields__, row, strict=True))
    # Revision numbers start again with each run, and any list of this run is new enough.
    unfetched = {job: (0, interval) for job, interval in json.loads(fields["unfetched"]).items()}
    record = msgspec.convert(fields | {"unfetched": unfetched}, CollectorRecord, strict=False)
    return Collector(**msgspec.structs.asdict(record))
