"""The index's SQLite file. It is only a cache, so any database error counts as a miss."""

import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

KEPT_DAYS = 30  # so that a deleted file's text expires
_COMMIT_SECONDS = 2
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS files (written REAL, path BLOB UNIQUE, stamp TEXT, problem TEXT, terms BLOB, document BLOB);
CREATE INDEX IF NOT EXISTS age ON files (written);
"""


class Row(NamedTuple):
    path: bytes
    stamp: str  # changes when the file does
    problem: str  # why the file can't be read, if it can't
    terms: bytes
    document: bytes


class FileTable:
    """Rows are written in short transactions, so searches can run side by side and an interrupted one loses little."""

    def __init__(self, file: Path | None) -> None:
        self._file, self._writable = file, True
        self._connection: sqlite3.Connection | None = None
        self._pending: list[Row] = []
        self._committed = time.monotonic()
        with self._guarded():
            self._open()

    def terms(self, path: bytes, stamp: str) -> tuple[str, bytes] | None:
        return self._select("problem, terms", path, stamp)

    def document(self, path: bytes, stamp: str) -> bytes | None:
        self._commit()
        return row[0] if (row := self._select("document", path, stamp)) else None

    def put(self, row: Row) -> None:
        self._pending.append(row)
        if time.monotonic() - self._committed > _COMMIT_SECONDS:
            self._commit()

    def close(self) -> None:
        self._commit()
        self._disconnect()

    def _open(self) -> None:
        if self._file:
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)  # it holds the text of private files
            self._connection = sqlite3.connect(self._file)
            self._connection.executescript(_SCHEMA)
            with self._connection:
                self._connection.execute("DELETE FROM files WHERE written < ?", [time.time() - KEPT_DAYS * 86_400])

    def _select(self, columns: str, path: bytes, stamp: str) -> Any:
        with self._guarded():
            if self._connection:
                query = f"SELECT {columns} FROM files WHERE path = ? AND stamp = ?"
                return next(iter(self._connection.execute(query, (path, stamp)).fetchall()), None)
        return None

    def _commit(self) -> None:
        rows, self._pending, self._committed = [(time.time(), *row) for row in self._pending], [], time.monotonic()
        if rows and self._writable and self._connection:
            with self._guarded(), self._connection:
                self._connection.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", rows)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) and self._start_afresh():
                return
            if self._writable:
                message = "the index %s can't be written (%s), so this search adds nothing to it"
                logging.getLogger(__name__).warning(message, self._file, error)
            self._writable = False
            if code == sqlite3.SQLITE_BUSY:  # or every file would wait for the lock in turn
                self._disconnect()

    def _start_afresh(self) -> bool:
        self._disconnect()
        with suppress(sqlite3.Error, OSError):
            if self._file:
                self._file.unlink()
                self._open()
                return True
        return False

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
