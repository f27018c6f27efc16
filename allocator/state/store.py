"""Keeps the assignment table in SQLite, so that a restart moves nothing."""

import json
import math
import sqlite3
from pathlib import Path
from typing import Any

import msgspec
import structlog

from allocator.config.settings import WeightOverride
from allocator.placement.model import Collector
from allocator.placement.sorting import sorted_in_runs
from allocator.placement.table import AssignmentTable, Changes
from allocator.state import records
from allocator.state.records import AssignmentRecord, CollectorRecord
from allocator.state.state_file import StateError, StateFile
from steelyard.daemon import clock

RETRY_SECONDS = 2.0

# `records` describes the columns.
_SCHEMA = """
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
"""
# The first release lacks this table, and takes no notice of it. So the schema's version stays 1.
_HISTORY = "CREATE TABLE IF NOT EXISTS history (number INTEGER PRIMARY KEY, entry TEXT NOT NULL)"
# What a record has where its row has NULL. sqlite3 is slow to bind None.
_NULLS = {"owner": "''", "previous_owner": "''", "handoff_ends_at": "0"}

log = structlog.get_logger()


class Store:
    """Scraping matters more than durability, so once it has loaded it raises nothing."""

    def __init__(self, folder: Path) -> None:
        """Raises StateError."""
        self.file = StateFile(folder)
        self.problem: str | None = None  # why the file is behind
        self._unsaved = Changes()
        self._retry_at = -math.inf
        self._clock_step = clock.step()  # as it was when the file's times were written

    def close(self) -> None:
        self.file.close()

    def load(self) -> AssignmentTable:
        """Raises StateError."""
        table = AssignmentTable()
        if db := self.file.db:
            with self.file.reporting("read"):
                try:
                    _read(db, table, self._clock_step)
                except (KeyError, TypeError, ValueError) as error:
                    raise self.file.damaged(f"a row makes no sense: {error!r}") from None
        table.history.take_changes()
        table.close_revision()
        return table

    def save(self, table: AssignmentTable, now: float) -> None:
        """Writes the table's changes, with any that could not be written before: all or none."""
        self.postpone(table.changes)
        if now < self._retry_at:
            return
        try:
            self._write(table, self._unsaved)
        except StateError as error:
            if str(error) != self.problem:
                log.error("cannot store the state; going on from memory", error=str(error))
            self.problem, self._retry_at = str(error), now + RETRY_SECONDS
        else:
            if self.problem:
                log.info("the state is being stored again")
            self.problem, self._unsaved = None, Changes()

    def postpone(self, changes: Changes) -> None:
        """Keeps them for the next `save`."""
        unsaved = self._unsaved
        unsaved.stored |= changes.stored
        unsaved.collectors |= changes.collectors
        unsaved.overrides |= changes.overrides
        unsaved.history |= changes.history

    def _write(self, table: AssignmentTable, changes: Changes) -> None:
        step = clock.step()
        if self.file.is_intact and step == self._clock_step:
            if changes:
                with self.file.updating() as db:
                    _write_changes(db, table, changes, step)
            return

        if self.file.db and not self.problem:
            why = "the clock was set" if self.file.is_intact else "it was deleted or replaced"
            log.warning("writing the state anew", file=str(self.file.path), cause=why)
        everything = Changes(
            stored=set(table.assignments),
            collectors=set(table.collectors),
            overrides=True,
            history=set(table.history.entries),
        )
        with self.file.replacing() as db:
            db.executescript(f"BEGIN; {_SCHEMA} {_HISTORY};")
            _write_changes(db, table, everything, step)
        self._clock_step = step


def _read(db: sqlite3.Connection, table: AssignmentTable, step: float) -> None:
    select = db.execute
    for row in select(_select_from("collectors", CollectorRecord) + " ORDER BY name"):
        collector = _read_collector(row, step)
        table.collectors[collector.name] = collector
    for row in select(_select_from("targets", AssignmentRecord)):
        table.add(AssignmentRecord(*row).shifted(-step).restore(table.collectors))
    rows = select("SELECT override FROM overrides ORDER BY position")
    table.set_overrides([WeightOverride.model_validate_json(text) for (text,) in rows])
    if select("SELECT 1 FROM sqlite_master WHERE name = 'history'").fetchone():
        texts = (text for (text,) in select("SELECT entry FROM history"))
        table.history.restore(records.decode_entries(texts, -step))


def _write_changes(
    db: sqlite3.Connection, table: AssignmentTable, changes: Changes, step: float
) -> None:
    collectors, assignments, entries = table.collectors, table.assignments, table.history.entries
    db.executemany(
        "DELETE FROM collectors WHERE name = ?",
        [(name,) for name in changes.collectors if name not in collectors],
    )
    db.executemany(
        _replace_into("collectors", CollectorRecord),
        (_collector_row(collectors[n], step) for n in changes.collectors if n in collectors),
    )
    db.executemany(
        "DELETE FROM targets WHERE id = ?", [(i,) for i in changes.stored if i not in assignments]
    )
    present = sorted_in_runs([i for i in changes.stored if i in assignments])
    rows = (_assignment_row(AssignmentRecord.of(assignments[i]).shifted(step)) for i in present)
    db.executemany(_replace_into("targets", AssignmentRecord), rows)
    if changes.overrides:
        db.execute("DELETE FROM overrides")
        db.executemany(
            "INSERT INTO overrides VALUES (?, ?)",
            enumerate(override.model_dump_json() for override in table.overrides),
        )
    if changes.history:
        db.execute(_HISTORY)
    for number in changes.history:
        if entry := entries.get(number):
            text = records.encode_entry(entry, step).decode()
            db.execute("REPLACE INTO history VALUES (?, ?)", (number, text))
        else:
            db.execute("DELETE FROM history WHERE number = ?", (number,))


def _replace_into(name: str, record: type[msgspec.Struct]) -> str:
    columns = record.__struct_fields__
    values = (f"NULLIF(?, {_NULLS[each]})" if each in _NULLS else "?" for each in columns)
    return f"REPLACE INTO {name} ({', '.join(columns)}) VALUES ({', '.join(values)})"


def _select_from(name: str, record: type[msgspec.Struct]) -> str:
    return f"SELECT {', '.join(record.__struct_fields__)} FROM {name}"


def _assignment_row(record: AssignmentRecord) -> tuple[object, ...]:
    record.reason = records.reason_in_schema_1(record.reason, has_owner=bool(record.owner))
    return msgspec.structs.astuple(record)


def _collector_row(collector: Collector, step: float) -> tuple[object, ...]:
    fields = msgspec.structs.asdict(CollectorRecord.of(collector).shifted(step))
    intervals = {job: each.scrape_interval for job, each in collector.unfetched.items()}
    return tuple((fields | {"unfetched": json.dumps(intervals)}).values())


def _read_collector(row: tuple[Any, ...], step: float) -> Collector:
    fields = dict(zip(CollectorRecord.__struct_fields__, row, strict=True))
    # Revision numbers start again with each run, and any list of this run is new enough.
    unfetched = {job: (0, interval) for job, interval in json.loads(fields["unfetched"]).items()}
    record = msgspec.convert(fields | {"unfetched": unfetched}, CollectorRecord, strict=False)
    return Collector(**msgspec.structs.asdict(record.shifted(-step)))
