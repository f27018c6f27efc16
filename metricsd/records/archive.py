"""Where records go: to `decisions.db` while that works, and to memory otherwise."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from metricsd import limits
from metricsd.records.store import DamageError, Retention, Row, Store, seconds
from steelyard.v1 import metricsd_pb2 as pb

FILE_NAME = "decisions.db"
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Archive:
    """No fault of the disk or the file makes it raise. It belongs to the recorder's thread."""

    def __init__(self, folder: Path | None, retention: Retention) -> None:
        self._path = folder and folder / FILE_NAME
        self._retention = retention
        self._file: Store | None = None
        self._memory = self._new_memory()
        self._write_error = ""

    def close(self) -> None:
        self._close_file()
        self._memory.close()

    def problems(self) -> list[str]:
        found = []
        if self._write_error:
            found.append(f"new records are kept only in memory: {self._write_error}")
        with contextlib.suppress(OSError):
            if self._path and _set_aside(self._path).exists():
                found.append(
                    f"{self._path} was damaged, so earlier records are missing; it is kept as "
                    f"{_set_aside(self._path).name}, and deleting that clears this problem"
                )
        return found

    def add(self, rows: Sequence[Row], now: float) -> None:
        """With no rows, it still expires old records, and tries a file that failed again."""
        unsaved = rows
        if self._path:
            errors: list[str] = []
            with self._noting(self._path, "write", errors):
                file = self._open(self._path)
                file.add(rows, now)
                unsaved = ()
                if self._memory.oldest() is not None:
                    file.add(self._memory.rows(), now)
                    self._memory.close()
                    self._memory = self._new_memory()
            self._write_error = "".join(errors)
        self._memory.add(unsaved, now)

    def search(self, wanted: pb.ListDecisionsRequest) -> pb.ListDecisionsResponse:
        limit = min(wanted.limit or limits.RECORDS_BY_DEFAULT, limits.RECORDS_PER_REPLY)
        found, more = _first(self._memory.search(wanted), limit)
        times = [self._memory.oldest()]
        errors: list[str] = []
        if self._path:
            with self._noting(self._path, "read", errors):
                file = self._open(self._path)
                stored, more_stored = _first(file.search(wanted), limit)
                found, more = found + stored, more or more_stored
                times.append(file.oldest())
        found.sort(key=lambda record: seconds(record.time), reverse=True)
        records, cut = _first(iter(found), limit)
        reply = pb.ListDecisionsResponse(records=records, more=more or cut, problems=errors)
        if oldest := min(filter(None, times), default=None):
            reply.oldest.FromMicroseconds(int(oldest * 1e6))
        return reply

    def _open(self, path: Path) -> Store:
        if self._file is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = Store(path, self._retention)
        return self._file

    @contextlib.contextmanager
    def _noting(self, path: Path, action: str, errors: list[str]) -> Iterator[None]:
        """Turns a fault of the file into an entry in `errors`. The next use opens it afresh."""
        try:
            yield
        except Exception as error:  # Damaged text or types come out as Python's own errors.
            errors.append(f"cannot {action} {path}: {getattr(error, 'strerror', None) or error}")
            self._close_file()
            if _is_damage(error):
                with contextlib.suppress(OSError):
                    path.replace(_set_aside(path))

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _new_memory(self) -> Store:
        max_age, max_bytes, _ = self._retention
        most_bytes = min(max_bytes, limits.RECORD_BYTES_IN_MEMORY)
        return Store(None, Retention(max_age, most_bytes, limits.RECORDS_IN_MEMORY))


def _is_damage(error: Exception) -> bool:
    # The low byte is the error's kind, and the rest is detail.
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in _DAMAGE or isinstance(error, DamageError | UnicodeDecodeError | TypeError)


def _set_aside(path: Path) -> Path:
    return path.with_name(f"{path.name}.damaged")


def _first(
    records: Iterator[pb.DecisionRecord], limit: int
) -> tuple[list[pb.DecisionRecord], bool]:
    """As many as fit in a reply, and whether there are more."""
    taken: list[pb.DecisionRecord] = []
    room = limits.RECORD_BYTES_PER_REPLY
    for record in records:
        room -= record.ByteSize()
        if len(taken) == limit or room < 0:
            return taken, True
        taken.append(record)
    return taken, False
