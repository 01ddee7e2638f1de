"""A connection to the embedded backplane that notices damage to its files, and reconnects."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcp_asgi.backplane import sqlite_files as files
from mcp_asgi.backplane.folder_lock import lock_folder
from mcp_asgi.runtime.threads import at_fork

_CHECK_SECONDS = 0.1
_TOUCH_SECONDS = 3600
_RETRIES = 3  # Whoever removes the three files does so one at a time.


class SqliteConnection:
    """A connection that opens when it is first used. Any thread may use it."""

    def __init__(self, path: Path) -> None:
        self.losses = 0  # How many times the files were damaged or replaced while it was open.
        self._lock = threading.Lock()
        self._path = path
        self._name, self._shm_name = str(path), f"{path}-shm"
        self._open: sqlite3.Connection | None = None
        self._inodes = files.Inodes(0, 0, 0)
        self._next_check = 0.0
        self._next_touch = 0.0
        # SQLite's locks go wrong in a child that inherits an open connection.
        at_fork(before=self._suspend, after_in_parent=self._resume, after_in_child=self._resume)

    def query(self, sql: str, args: Sequence[object], quick: bool = False) -> list[Any]:
        """Return a query's rows. If there is no file, there are none, and none is created."""
        with self._lock:
            retries = _RETRIES
            while True:
                try:
                    connection = self._open if quick and self._seems_intact() else self._current()
                    return connection.execute(sql, args).fetchall() if connection else []
                except (OSError, sqlite3.Error) as error:
                    if not retries or not self._recover(error):
                        raise
                    retries -= 1

    def write[T](self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Call `work`, and again with a new connection if it fails because of damage."""
        with self._lock:
            retries = _RETRIES
            while True:
                try:
                    return work(self._current() or self._create())
                except (OSError, sqlite3.Error) as error:
                    if not retries or not self._recover(error):
                        raise
                    retries -= 1

    def require_intact(self, quick: bool = False) -> None:
        if not (quick and self._seems_intact()) and not self._is_intact():
            raise OSError("Its files were deleted or emptied while they were being used.")

    def _is_intact(self) -> bool:
        return all(self._inodes) and files.inodes(self._path) == self._inodes

    def _seems_intact(self) -> bool:
        """Check one file instead of three, if all of them were checked a moment ago.

        It has to be "-shm". SQLite maps that into memory, so using an emptied one kills the
        process with SIGBUS. Every repair also replaces it, so no other worker's write is missed.
        """
        return (
            self._open is not None
            and time.monotonic() < self._next_check
            and files.inode(self._shm_name) == self._inodes.shm
        )

    def _current(self) -> sqlite3.Connection | None:
        """Return a connection to intact files, or None if there is no database."""
        if self._open is not None and not self._is_intact():
            self._abandon()
        if self._open is None:
            if not os.access(self._name, os.F_OK):
                return None
            self._join()
        self._next_check = time.monotonic() + _CHECK_SECONDS
        if time.time() > self._next_touch:
            self._next_touch = time.time() + _TOUCH_SECONDS
            files.touch(self._path)
        return self._open

    def _join(self) -> None:
        files.require_private(self._path.parent)
        with lock_folder(self._path.parent):
            self._connect_if_present()

    def _create(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        files.require_private(self._path.parent)
        with lock_folder(self._path.parent):
            # Another worker may have created it while this one waited for the lock.
            if connection := self._connect_if_present():
                return connection
            files.create(self._path)
            return self._connect()

    def _connect_if_present(self) -> sqlite3.Connection | None:
        try:
            files.repair(self._path)
            return self._connect() if self._path.exists() else None
        except sqlite3.Error as error:
            if not files.is_corruption(error):
                raise
        files.repair(self._path, corrupt=True)
        return None

    def _connect(self) -> sqlite3.Connection:
        self._open = files.connect(self._path)
        self._inodes = files.inodes(self._path)
        self.require_intact()
        return self._open

    def _recover(self, error: Exception) -> bool:
        """Deal with the damage that caused an error, and return whether there was any."""
        if self._open is None:
            return files.is_missing_file(error)
        if not self._is_intact():
            self._abandon()
        elif files.is_corruption(error):
            self._abandon(corrupt=True)
        return self._open is None

    def _abandon(self, corrupt: bool = False) -> None:
        """Repair first. Closing would write to the damaged files if they still had their names."""
        if os.path.lexists(self._path):
            with lock_folder(self._path.parent):
                files.repair(self._path, self._inodes, corrupt)
        self._disconnect()
        self.losses += 1

    def _disconnect(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open = None

    def _close(self) -> None:
        if self._open is None:
            return
        # The last to close deletes "-wal" and "-shm", which a new worker could take for damage.
        with suppress(OSError, sqlite3.Error), lock_folder(self._path.parent):
            if not self._is_intact():
                self._abandon()
            self._disconnect()
        self._disconnect()

    __del__ = _close

    def _suspend(self) -> None:
        self._lock.acquire()
        self._close()

    def _resume(self) -> None:
        self._lock.release()
