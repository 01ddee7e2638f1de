"""The embedded backplane: a private SQLite file that one machine's workers share."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mcp_asgi.backplane.base import FORMAT, PAGE, START, Backplane, BackplaneError, Post, Record
from mcp_asgi.backplane.sqlite_connection import SqliteConnection
from mcp_asgi.backplane.sqlite_files import default_folder
from mcp_asgi.runtime.loggers import get_logger

logger = get_logger()

FULL_BYTES = 240 * 2**20  # It leaves room under 256 MiB for the writes that are under way.
_SWEEP_SECONDS = 30
_POLL_BUSY, _POLL_IDLE = 0.002, 0.04

_TABLES = ("entries", "records")
_INSERT = "INSERT INTO entries (log, expires, data) VALUES (?, ?, ?)"
_USED_BYTES = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_SELECT_RECORD = "SELECT field, value FROM records WHERE key = ? AND expires > ?"
_EVICT = """DELETE FROM {0} WHERE rowid IN (
    SELECT rowid FROM {0} ORDER BY expires LIMIT 1 + (SELECT count(*) FROM {0}) / 8)"""


def default_path(project: str) -> Path:
    name = hashlib.sha256(os.fsencode(project)).hexdigest()[:32]
    return default_folder() / f"{name}.v{FORMAT}.sqlite3"


def _is_full(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute(_USED_BYTES).fetchone()[0] > FULL_BYTES)


def _drop_expired(connection: sqlite3.Connection) -> None:
    for table in _TABLES:
        connection.execute(f"DELETE FROM {table} WHERE expires < ?", (time.time(),))


def _make_room(connection: sqlite3.Connection) -> None:
    """Drop what is nearest to its end. Records go only once no entry is left."""
    for table in _TABLES:
        while _is_full(connection) and connection.execute(_EVICT.format(table)).rowcount:
            logger.warning("The embedded backplane is full, and dropped its oldest %s", table)


def _has_entry(connection: sqlite3.Connection, id: int) -> bool:
    return bool(connection.execute("SELECT 1 FROM entries WHERE id = ?", (id,)).fetchall())


class SqliteBackplane(Backplane):
    def __init__(self, path: Path) -> None:
        self._path = path
        # With a write-ahead log readers never wait, given a connection of their own.
        self._reader = SqliteConnection(path)
        self._writer = SqliteConnection(path)
        self._next_sweep = 0.0
        self._seen: int | None = None
        self._losses_seen = 0
        self._poll = _POLL_BUSY

    def _query(self, sql: str, *args: object, quick: bool = True) -> list[Any]:
        try:
            return self._reader.query(sql, args, quick)
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from error

    def _write[T](self, change: Callable[[sqlite3.Connection], T]) -> T:
        """Make a change once, even if the files are rebuilt while it is being committed."""
        committed: tuple[T, int] | None = None

        def attempt(connection: sqlite3.Connection) -> T:
            nonlocal committed
            # Every change adds an entry, which shows whether it reached the rebuilt file.
            if committed is None or not _has_entry(connection, committed[1]):
                self._sweep(connection)
                committed = self._commit(connection, change)
                self._writer.require_intact()
            return committed[0]

        try:
            result = self._writer.write(attempt)
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from error
        self._poll = _POLL_BUSY
        return result

    def _sweep(self, connection: sqlite3.Connection) -> None:
        if time.time() > self._next_sweep:
            self._next_sweep = time.time() + _SWEEP_SECONDS
            _drop_expired(connection)
            connection.executescript("PRAGMA incremental_vacuum")

    def _commit[T](
        self, connection: sqlite3.Connection, change: Callable[[sqlite3.Connection], T]
    ) -> tuple[T, int]:
        """Return the change's result, and the id of the last entry that it added."""
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            # That may have waited, and another worker may be copying the files by now.
            self._writer.require_intact(quick=True)
            if _is_full(connection):
                _make_room(connection)
            result = change(connection)
            return result, connection.execute("SELECT last_insert_rowid()").fetchone()[0]

    def _failure(self, error: Exception) -> BackplaneError:
        logger.error("The embedded backplane at %s failed: %s", self._path, error)
        return BackplaneError()

    def append(self, posts: Sequence[Post], number: int) -> None:
        now = time.time()
        rows = [(log, now + ttl, data) for log, data, ttl in posts]
        self._write(lambda connection: connection.executemany(_INSERT, rows).rowcount)

    def read(self, log: str, after: str) -> list[tuple[str, bytes]]:
        rows = self._query(
            "SELECT id, data FROM entries WHERE log = ? AND id > ? AND expires > ? "
            "AND data IS NOT NULL ORDER BY id LIMIT ?",
            *(log, int(after.partition("-")[0]), time.time(), PAGE),
        )
        return [(str(id), data) for id, data in rows]

    def end(self, log: str) -> str:
        rows = self._query("SELECT max(id) FROM entries WHERE log = ?", log)
        return str(rows[0][0]) if rows and rows[0][0] else START

    def put(self, key: str, field: str, value: bytes, ttl: float, replace: bool = True) -> None:
        now = time.time()

        def change(connection: sqlite3.Connection) -> None:
            connection.execute("DELETE FROM records WHERE key = ? AND expires < ?", (key, now))
            connection.execute(
                f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO records VALUES (?, ?, ?, ?)",
                (key, field, now + ttl, value),
            )
            connection.execute(
                "UPDATE records SET expires = max(?, (SELECT max(expires) FROM records "
                "WHERE key = ?)) WHERE key = ?",
                (now + ttl, key, key),
            )
            connection.execute(_INSERT, (key, now + 10, None))

        self._write(change)

    def take(self, key: str, field: str) -> bytes | None:
        now = time.time()

        def change(connection: sqlite3.Connection) -> bytes | None:
            where = "FROM records WHERE key = ? AND field = ? AND expires > ?"
            row = connection.execute(f"SELECT value {where}", (key, field, now)).fetchone()
            connection.execute(f"DELETE {where}", (key, field, now))
            connection.execute(_INSERT, (key, now + 10, None))
            return row[0] if row else None

        return self._write(change)

    def get(self, key: str) -> Record:
        return dict(self._query(_SELECT_RECORD, key, time.time(), quick=False))

    def peek(self, key: str) -> Record:
        return dict(self._query(_SELECT_RECORD, key, time.time()))

    def news(self) -> set[str] | None:
        """SQLite cannot push, so poll: often after a write, and less as things stay quiet."""
        if self._seen is None or self._losses_seen != self._reader.losses:
            # Any record may have gone with the files, so every stream has to look again.
            self._losses_seen = self._reader.losses
            rows = self._query("SELECT max(id) FROM entries")
            self._seen = (rows[0][0] if rows else None) or 0
            return None
        time.sleep(self._poll)
        rows = self._query("SELECT id, log FROM entries WHERE id > ? ORDER BY id", self._seen)
        self._poll = _POLL_BUSY if rows else min(self._poll * 1.3, _POLL_IDLE)
        if rows:
            self._seen = rows[-1][0]
        return {log for _, log in rows}
