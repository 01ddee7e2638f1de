"""The embedded backplane: a private SQLite file that one machine's workers share."""

import hashlib
import logging
import os
import sqlite3
import stat
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mcp_asgi.backplane.base import FORMAT, PAGE, START, Backplane, BackplaneError, Post, Record
from mcp_asgi.runtime.threads import at_fork

logger = logging.getLogger("mcp_asgi")

FULL_BYTES = 240 * 2**20  # It leaves room under 256 MiB for the writes that are under way.
_SWEEP_SECONDS = 30
_TOUCH_SECONDS = 3600
_ABANDONED_SECONDS = 30 * 86400
_POLL_BUSY, _POLL_IDLE = 0.002, 0.04

# An entry without data only announces that a record changed.
_SCHEMA = """
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT, log TEXT, expires REAL, data BLOB);
CREATE INDEX IF NOT EXISTS entries_by_log ON entries (log, id);
CREATE TABLE IF NOT EXISTS records (
    key TEXT, field TEXT, expires REAL, value BLOB, PRIMARY KEY (key, field));
"""
_TABLES = ("entries", "records")
_INSERT = "INSERT INTO entries (log, expires, data) VALUES (?, ?, ?)"
_EVICT = """DELETE FROM {0} WHERE rowid IN (
    SELECT rowid FROM {0} ORDER BY expires LIMIT 1 + (SELECT count(*) FROM {0}) / 8)"""


def default_path(project: str) -> Path:
    user = os.getuid() if hasattr(os, "getuid") else "user"
    name = hashlib.sha256(os.fsencode(project)).hexdigest()[:32]
    return Path(tempfile.gettempdir(), f"mcp-asgi-{user}", f"{name}.v{FORMAT}.sqlite3")


class _Connection:
    """A lazily opened connection that follows the file, should someone delete or replace it."""

    def __init__(self, path: Path) -> None:
        self.lock = threading.Lock()
        self._path = str(path)
        self._open: sqlite3.Connection | None = None
        self._inode = 0
        self._next_touch = 0.0
        # SQLite's locks go wrong in a child that inherits an open connection.
        at_fork(before=self._suspend, after_in_parent=self._resume, after_in_child=self._resume)

    def _suspend(self) -> None:
        self.lock.acquire()
        self._close()

    def _resume(self) -> None:
        self.lock.release()

    def _close(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open = None

    __del__ = _close

    def current(self) -> sqlite3.Connection | None:
        """Return the open connection, or None if the file is missing."""
        if self._open is None and not os.access(self._path, os.F_OK):
            return None  # As below, without an exception on every call of a session.
        try:
            inode = os.stat(self._path).st_ino
        except FileNotFoundError:
            self._close()
            return None
        if self._open is None or inode != self._inode:
            self.open()
        if time.time() > self._next_touch:
            self._touch()
        return self._open

    def _touch(self) -> None:
        """Cleaners delete old temporary files. Losing "-shm" alone would part the workers."""
        self._next_touch = time.time() + _TOUCH_SECONDS
        for suffix in ("", "-wal", "-shm"):
            with suppress(OSError):
                os.utime(self._path + suffix)

    def open(self) -> sqlite3.Connection:
        self._close()
        path = Path(self._path)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        _require_private(path.parent)
        if not os.path.lexists(path):
            _create(path)
            _remove_abandoned(path.parent)
        _require_private(path)
        self._inode = path.stat().st_ino
        self._open = sqlite3.connect(path, timeout=5, isolation_level=None, check_same_thread=False)
        self._open.execute("PRAGMA synchronous = NORMAL")
        self._open.execute("PRAGMA journal_size_limit = 8000000")
        return self._open


def _require_private(path: Path) -> None:
    status = path.lstat()
    if hasattr(os, "getuid") and (
        status.st_uid != os.getuid() or status.st_mode & 0o022 or stat.S_ISLNK(status.st_mode)
    ):
        raise PermissionError(
            f"{path} is a link, belongs to another user, or can be written by one. "
            "Remove it, or pass backplane='sqlite:////a/private/folder/file'."
        )


def _create(path: Path) -> None:
    """Build the file aside and link it in, so that no worker opens a half-made one."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    os.close(descriptor)
    try:
        connection = sqlite3.connect(draft, isolation_level=None)
        connection.execute("PRAGMA synchronous = OFF")  # A request is waiting. Once will do.
        connection.executescript(_SCHEMA)
        # Cursors that clients kept from a deleted file must come before this one's entries.
        connection.execute(
            "INSERT INTO sqlite_sequence VALUES ('entries', ?)", (time.time_ns() // 1000,)
        )
        connection.close()
        with open(draft, "rb+") as file:
            os.fsync(file)
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        os.unlink(draft)


def _remove_abandoned(folder: Path) -> None:
    for other in folder.glob("?" * 32 + ".v*.sqlite3"):
        files = list(folder.glob(other.name + "*"))
        with suppress(OSError, ValueError):
            if max(file.stat().st_mtime for file in files) < time.time() - _ABANDONED_SECONDS:
                for file in files:
                    file.unlink()


def _is_full(connection: sqlite3.Connection) -> bool:
    pages, free, size = (
        connection.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return bool((pages - free) * size > FULL_BYTES)


def _drop_expired(connection: sqlite3.Connection) -> None:
    for table in _TABLES:
        connection.execute(f"DELETE FROM {table} WHERE expires < ?", (time.time(),))


def _make_room(connection: sqlite3.Connection) -> None:
    """Drop what is nearest to its end. Records go only once no entry is left."""
    for table in _TABLES:
        while _is_full(connection) and connection.execute(_EVICT.format(table)).rowcount:
            logger.warning("The embedded backplane is full, and dropped its oldest %s", table)


class SqliteBackplane(Backplane):
    def __init__(self, path: Path) -> None:
        self._path = path
        # With a write-ahead log readers never wait, given a connection of their own.
        self._reader = _Connection(path)
        self._writer = _Connection(path)
        self._next_sweep = 0.0
        self._seen: int | None = None
        self._poll = _POLL_BUSY

    def _query(self, sql: str, *args: object) -> list[Any]:
        try:
            with self._reader.lock:
                connection = self._reader.current()
                return connection.execute(sql, args).fetchall() if connection else []
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._writer.lock:
                connection = self._writer.current() or self._writer.open()
                if time.time() > self._next_sweep:
                    self._next_sweep = time.time() + _SWEEP_SECONDS
                    _drop_expired(connection)
                    connection.executescript("PRAGMA incremental_vacuum")
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    if _is_full(connection):
                        _make_room(connection)
                    yield connection
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from error
        self._poll = _POLL_BUSY

    def _failure(self, error: Exception) -> BackplaneError:
        logger.error("The embedded backplane at %s failed: %s", self._path, error)
        return BackplaneError()

    def append(self, posts: Sequence[Post], number: int) -> None:
        now = time.time()
        with self._transaction() as connection:
            connection.executemany(_INSERT, [(log, now + ttl, data) for log, data, ttl in posts])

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
        with self._transaction() as connection:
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

    def take(self, key: str, field: str) -> bytes | None:
        now = time.time()
        with self._transaction() as connection:
            where = "FROM records WHERE key = ? AND field = ? AND expires > ?"
            row = connection.execute(f"SELECT value {where}", (key, field, now)).fetchone()
            connection.execute(f"DELETE {where}", (key, field, now))
            connection.execute(_INSERT, (key, now + 10, None))
        return row[0] if row else None

    def get(self, key: str) -> Record:
        sql = "SELECT field, value FROM records WHERE key = ? AND expires > ?"
        return dict(self._query(sql, key, time.time()))

    peek = get

    def news(self) -> set[str] | None:
        """SQLite cannot push, so poll: often after a write, and less as things stay quiet."""
        if self._seen is None:
            rows = self._query("SELECT max(id) FROM entries")
            self._seen = (rows[0][0] if rows else None) or 0
            return None
        time.sleep(self._poll)
        rows = self._query("SELECT id, log FROM entries WHERE id > ? ORDER BY id", self._seen)
        self._poll = _POLL_BUSY if rows else min(self._poll * 1.3, _POLL_IDLE)
        if rows:
            self._seen = rows[-1][0]
        return {log for _, log in rows}
