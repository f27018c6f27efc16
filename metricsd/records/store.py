"""Records of decisions in one SQLite database, which is a file or lives in memory."""

import contextlib
import math
import sqlite3
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

from google.protobuf.message import DecodeError
from google.protobuf.timestamp_pb2 import Timestamp

from steelyard.v1 import metricsd_pb2 as pb

SCHEMA_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"StlD")
_ROWS_PER_STATEMENT = 1000
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {SCHEMA_VERSION};
CREATE TABLE decisions (
    number INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    pipeline TEXT NOT NULL,
    id TEXT,
    alias TEXT,
    record BLOB NOT NULL
);
CREATE INDEX by_time ON decisions (time);
CREATE INDEX by_id ON decisions (id) WHERE id IS NOT NULL;
CREATE INDEX by_alias ON decisions (alias) WHERE alias IS NOT NULL;
COMMIT;
"""
_DEFINITIONS = "SELECT sql FROM sqlite_master"


class ForeignFileError(Exception):
    """The file is a sound database, but not one that this release may write to."""


class DamageError(Exception):
    """The file is damaged in a way that SQLite does not notice."""


class Retention(NamedTuple):
    max_age: float
    max_bytes: int
    max_records: int | None = None


class Row(NamedTuple):
    """An encoded record, and the columns by which it is found."""

    time: float
    pipeline: str
    id: str | None
    alias: str | None
    """The request's id, or the pod's name."""
    record: bytes

    @classmethod
    def of(cls, record: pb.DecisionRecord) -> Self:
        alias = _without_namespace(record.request_id or record.pod)
        encoded = record.SerializeToString()
        return cls(seconds(record.time), record.pipeline, record.id or None, alias or None, encoded)


def seconds(time: Timestamp) -> float:
    """To the microsecond, which a float holds well enough to be searched for exactly."""
    return time.seconds + time.nanos // 1000 / 1e6


class Store:
    """Its methods raise sqlite3.Error. It belongs to the thread that made it."""

    def __init__(self, path: Path | None, retention: Retention) -> None:
        """With no path it is in memory. May raise ForeignFileError or DamageError."""
        self._retention = retention
        # No write-ahead log: that maps a file into memory, where a disk fault ends the process.
        self._db = sqlite3.connect(path or ":memory:")
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            self._prepare()
            on_error.pop_all()

    def close(self) -> None:
        self._db.close()

    def add(self, rows: Sequence[Row], now: float) -> None:
        """Adds all of these or none, and then deletes what is past the retention."""
        with self._db:
            # Not executemany, which takes the GIL from the event loop once for each row.
            for start in range(0, len(rows), _ROWS_PER_STATEMENT):
                some = rows[start : start + _ROWS_PER_STATEMENT]
                self._db.execute(
                    "INSERT INTO decisions (time, pipeline, id, alias, record) VALUES "
                    + ",".join(["(?,?,?,?,?)"] * len(some)),
                    list(chain.from_iterable(some)),
                )
            self._trim(now)
        if self._pragma("page_count") * self._pragma("page_size") > self._retention.max_bytes:
            self._db.executescript("PRAGMA incremental_vacuum")

    def rows(self) -> list[Row]:
        found = self._db.execute("SELECT time, pipeline, id, alias, record FROM decisions")
        return list(map(Row._make, found))

    def oldest(self) -> float | None:
        time: float | None = self._value(
            "SELECT min(time) FROM decisions WHERE time BETWEEN 1 AND 1e11"
        )
        return time

    def search(self, wanted: pb.ListDecisionsRequest) -> Iterator[pb.DecisionRecord]:
        """Every match, newest first. SQL narrows the records down, and `_matches` decides."""
        conditions = {
            "(id = :id OR alias = :alias)": wanted.id,
            "instr(record, :host)": wanted.host,
            "pipeline = :pipeline": wanted.pipeline,
        }
        # The plus keeps SQLite off the index by time, which it might prefer to the one by id.
        time = "+time" if wanted.id else "time"
        where = [f"{time} BETWEEN :since AND :until", *filter(conditions.get, conditions)]
        values = {
            "id": wanted.id,
            "alias": _without_namespace(wanted.id),
            "host": wanted.host.encode(),
            "pipeline": wanted.pipeline,
            "since": seconds(wanted.since),
            "until": seconds(wanted.until) if wanted.HasField("until") else math.inf,
        }
        query = f"SELECT record FROM decisions WHERE {' AND '.join(where)} ORDER BY {time} DESC"
        with contextlib.closing(self._db.execute(query, values)) as found:
            for (encoded,) in found:
                try:
                    record = pb.DecisionRecord.FromString(encoded)
                except (DecodeError, TypeError):  # SQLite does not notice damage inside a value.
                    continue
                if _matches(record, wanted):
                    yield record

    def _prepare(self) -> None:
        if not self._pragma("page_count"):
            self._db.executescript(_SCHEMA)
        if self._pragma("application_id") != _APPLICATION_ID:
            raise ForeignFileError("it is another program's database; use another --state-dir")
        if (version := self._pragma("user_version")) > SCHEMA_VERSION:
            raise ForeignFileError(
                f"it has schema version {version}, and this Steelyard reads up to "
                f"{SCHEMA_VERSION}; run the newer release, or use another --state-dir"
            )
        with contextlib.closing(sqlite3.connect(":memory:")) as model:
            model.executescript(_SCHEMA)
            if not set(model.execute(_DEFINITIONS)) <= set(self._db.execute(_DEFINITIONS)):
                raise DamageError("its tables are not those of its schema version")

    def _trim(self, now: float) -> None:
        max_age, max_bytes, max_records = self._retention
        self._db.execute("DELETE FROM decisions WHERE time < ?", [now - max_age])
        while last := self._value("SELECT max(number) FROM decisions"):
            count = last - self._value("SELECT min(number) FROM decisions") + 1
            pages = self._pragma("page_count") - self._pragma("freelist_count")
            fitting = count * max_bytes // (pages * self._pragma("page_size"))
            kept = min(fitting, max_records or fitting)
            if kept >= count:
                return
            if not self._db.execute(
                "DELETE FROM decisions WHERE number <= ?", [last - kept]
            ).rowcount:
                raise DamageError("its rows are out of order")

    def _pragma(self, name: str) -> int:
        return int(self._value(f"PRAGMA {name}"))

    def _value(self, query: str) -> Any:
        return self._db.execute(query).fetchone()[0]


def _matches(record: pb.DecisionRecord, wanted: pb.ListDecisionsRequest) -> bool:
    names = record.id, record.request_id, record.pod, _without_namespace(record.pod)
    if wanted.id and wanted.id not in names:
        return False
    hosts = chain((each.explanation for each in record.hosts), record.rejected)
    return not wanted.host or any(each.host == wanted.host for each in hosts)  # type: ignore[attr-defined]


def _without_namespace(pod: str) -> str:
    return pod.rpartition("/")[2]
