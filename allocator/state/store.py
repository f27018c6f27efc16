"""Keeps the ledger in SQLite, so that a restart moves nothing."""

import contextlib
import fcntl
import json
import os
import sqlite3
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from allocator.config.settings import WeightOverride
from allocator.placement.model import Assignment, Collector, Handoff, Reason, WeightSource
from allocator.placement.table import AssignmentTable
from allocator.targets.target import Target
from steelyard.daemon.listeners import StartupError

FILE_NAME = "allocator.db"
SCHEMA_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"Stly")

# Times are seconds since 1970. Labels are not stored: discovery supplies them again.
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
_SAVE_ASSIGNMENT = """REPLACE INTO targets
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULLIF(?, ''), ?, ?, ?, NULLIF(?, ''), NULLIF(?, ''))"""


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
                for row in self._db.execute("SELECT * FROM collectors ORDER BY name"):
                    table.collectors[row[0]] = _collector(*row)
                for row in self._db.execute("SELECT * FROM targets"):
                    table.add(_assignment(row, table.collectors))
                for (text,) in self._db.execute("SELECT override FROM overrides ORDER BY position"):
                    table.overrides.append(WeightOverride.model_validate_json(text))
            except (KeyError, TypeError, ValueError) as error:
                raise self._damaged(f"a row makes no sense: {error!r}") from None
        table.close_revision()
        return table

    def save(self, table: AssignmentTable) -> None:
        """Write the ledger's changes, all or none."""
        changes, db = table.changes, self._db
        collectors, assignments = table.collectors, table.assignments
        with self._reporting("write"), db:
            db.executemany(
                "DELETE FROM collectors WHERE name = ?",
                [(name,) for name in changes.collectors if name not in collectors],
            )
            db.executemany(
                "REPLACE INTO collectors VALUES (?, ?, ?, ?, ?, ?)",
                (_collector_row(collectors[n]) for n in changes.collectors if n in collectors),
            )
            db.executemany(
                "DELETE FROM targets WHERE id = ?",
                [(i,) for i in changes.stored if i not in assignments],
            )
            present = sorted([i for i in changes.stored if i in assignments])
            db.executemany(_SAVE_ASSIGNMENT, (_assignment_row(assignments[i]) for i in present))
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


def _collector_row(c: Collector) -> tuple[object, ...]:
    unfetched = json.dumps({job: interval for job, (_, interval) in c.unfetched.items()})
    return c.name, c.lost, c.draining, c.quarantine, unfetched, c.quiet_at


def _collector(
    name: str, lost: int, draining: int, quarantine: int, unfetched: str, quiet_at: float
) -> Collector:
    return Collector(
        name,
        lost=bool(lost),
        draining=bool(draining),
        quarantine=bool(quarantine),
        # Revision 0: whatever this run serves comes after what the last run stored.
        unfetched={job: (0, interval) for job, interval in json.loads(unfetched).items()},
        quiet_at=quiet_at,
    )


def _assignment_row(assignment: Assignment) -> tuple[str | float, ...]:
    """Plain text and numbers only: sqlite3 seeks an adapter for each None, bool and enum."""
    target, handoff = assignment.target, assignment.handoff
    return (
        target.id,
        target.job,
        target.interval,
        target.workload,
        target.replica_key,
        assignment.weight,
        str(assignment.source),
        int(assignment.dedicated),
        assignment.measured,
        assignment.inherited,
        assignment.owner.name if assignment.owner else "",
        str(assignment.reason),
        assignment.since,
        assignment.crash_count,
        handoff.previous.name if handoff else "",
        handoff.ends_at if handoff and handoff.ends_at is not None else "",
    )


def _assignment(row: tuple[Any, ...], collectors: dict[str, Collector]) -> Assignment:
    target_id, job, interval, workload, replica_key = row[:5]
    weight, source, dedicated, measured, inherited = row[5:10]
    owner, reason, since, crash_count, previous, ends_at = row[10:]
    return Assignment(
        Target(
            target_id,
            sys.intern(job),
            interval=interval,
            workload=workload,
            replica_key=replica_key,
        ),
        weight=weight,
        source=WeightSource(source),
        dedicated=bool(dedicated),
        measured=measured,
        inherited=inherited,
        owner=collectors[owner] if owner else None,
        handoff=Handoff(collectors[previous], 0, ends_at) if previous else None,
        reason=Reason(reason),
        since=since,
        crash_count=crash_count,
    )
