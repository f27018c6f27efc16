"""`allocator.db` as a file: locking it, checking it, and replacing it. `store` fills its tables."""

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steelyard.daemon.listeners import StartupError

FILE_NAME = "allocator.db"
SCHEMA_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"Stly")


class StateError(StartupError):
    """The state cannot be read or written. What was on disk is unchanged."""


class StateFile:
    """Its methods raise StateError. One thread at a time may use it."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self.db: sqlite3.Connection | None = None  # None while there is no sound file
        self._lock: int | None = None
        self._stamp: tuple[int, int] | None = None  # of the file as we left it
        with contextlib.ExitStack() as on_error, self.reporting("open"):
            on_error.callback(self.close)
            self._lock_folder()
            if not os.access(folder, os.W_OK):
                raise StateError(f"cannot open {self.path}: its folder is not writable")
            if self.path.exists():
                self._check(self._connect())
            on_error.pop_all()

    def close(self) -> None:
        self._disconnect()
        self._unlock()

    @property
    def is_intact(self) -> bool:
        """False if it is missing or damaged, or something else has replaced it or cut it short."""
        return self.db is not None and self._stamp == _stamp_of(self.path)

    @contextlib.contextmanager
    def updating(self) -> Iterator[sqlite3.Connection]:
        """A transaction on the file, which must be intact."""
        assert self.db
        try:
            with self.reporting("write"), self.db:
                yield self.db
        finally:
            self._stamp = _stamp_of(self.path)

    @contextlib.contextmanager
    def replacing(self) -> Iterator[sqlite3.Connection]:
        """A transaction on a new file. That takes the name only once it is complete, so a crash
        never leaves an empty `allocator.db`."""
        draft = self.path.with_name(f"{FILE_NAME}.new")
        with self.reporting("write"):
            self._lock_folder()
            draft.unlink(missing_ok=True)
            try:
                with contextlib.closing(sqlite3.connect(draft)) as db, db:
                    db.execute("PRAGMA journal_mode = MEMORY")
                    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                    db.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
                    yield db
                self._disconnect()
                # SQLite would play the old file's journal back into the new one.
                self.path.with_name(f"{FILE_NAME}-journal").unlink(missing_ok=True)
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)
            os.fsync(self._lock_folder())
            self._connect()

    @contextlib.contextmanager
    def reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(f"cannot {action} {self.path}: {error.strerror}") from None
        except sqlite3.OperationalError as error:
            raise StateError(f"cannot {action} {self.path}: {error}") from None
        except sqlite3.DatabaseError as error:
            self._disconnect()
            if action == "write":  # the next attempt replaces the file
                raise StateError(f"cannot write {self.path}: {error}") from None
            raise self.damaged(str(error)) from None

    def damaged(self, cause: str) -> StateError:
        return StateError(
            f"{self.path} is damaged ({cause}) and was left as it is; restore it, or move it "
            "away to place every target afresh"
        )

    def _lock_folder(self) -> int:
        """Makes the folder and locks it, again if it has been deleted. Returns its descriptor."""
        folder = self.path.parent
        folder.mkdir(parents=True, exist_ok=True)
        if self._lock is None or not os.path.samestat(os.fstat(self._lock), folder.stat()):
            self._unlock()
            self._lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StateError(f"another allocator is using the state in {folder}") from None
        return self._lock

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def _connect(self) -> sqlite3.Connection:
        if self.path.stat().st_size == 0:  # SQLite would take it for a new database
            raise self.damaged("it is empty")
        self.db = sqlite3.connect(self.path, check_same_thread=False)
        self._stamp = _stamp_of(self.path)
        return self.db

    def _disconnect(self) -> None:
        if self.db:
            self.db.close()
        self.db = None

    def _check(self, db: sqlite3.Connection) -> None:
        def ask(pragma: str) -> Any:
            return db.execute(f"PRAGMA {pragma}").fetchone()[0]

        if ask("application_id") != _APPLICATION_ID:
            raise self.damaged("it is not an allocator's state")
        if (version := ask("user_version")) > SCHEMA_VERSION:
            raise StateError(
                f"{self.path} has state version {version}, and this Steelyard reads up to "
                f"{SCHEMA_VERSION}; run the newer release, or use another --state-dir"
            )
        if (verdict := ask("quick_check(1)")) != "ok":
            raise self.damaged(verdict.splitlines()[-1])
        self._stamp = _stamp_of(self.path)  # the first read undoes a write that a crash cut off


def _stamp_of(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size
