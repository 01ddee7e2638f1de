"""Create, check and repair the embedded backplane's files: the database, "-wal" and "-shm".

These rules keep the workers together:

- A worker holds the folder's lock while it opens, closes, creates or repairs the files.
- While the database is in use, all three files exist and none is empty. Anything else is damage.
- Files in use are never repaired in place. The database is removed or replaced by a copy, because
  SQLite then closes old connections without a checkpoint, and without deleting the new "-wal" and
  "-shm" by name.
- If "-wal" is known to be lost, the database goes too. On its own it holds an earlier state, in
  which a field that was taken could be taken again.
- Only SQLite opens files that will stay in use, because closing any other descriptor would drop
  this process's locks on them.
"""

import os
import shutil
import sqlite3
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mcp_asgi.runtime.loggers import get_logger

logger = get_logger()

_SUFFIXES = ("", "-wal", "-shm")
_DEFAULT_NAMES = "?" * 32 + ".v*.sqlite3"
_ABANDONED_SECONDS = 30 * 86400

# An entry without data only announces that a record changed.
_SCHEMA = """
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT, log TEXT, expires REAL, data BLOB);
CREATE INDEX entries_by_log ON entries (log, id);
CREATE TABLE records (
    key TEXT, field TEXT, expires REAL, value BLOB, PRIMARY KEY (key, field));
INSERT INTO sqlite_sequence VALUES ('entries', 0);
"""
_COLUMNS = {
    *(("entries", name) for name in ("id", "log", "expires", "data")),
    *(("records", name) for name in ("key", "field", "expires", "value")),
}
_LIST_COLUMNS = """SELECT tables.name, columns.name
    FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
    WHERE tables.name NOT GLOB 'sqlite_*'"""


class Inodes(NamedTuple):
    """Which files have the three names. One that is missing or empty counts as 0."""

    main: int
    wal: int
    shm: int


def inode(name: str) -> int:
    try:
        status = os.stat(name)
    except FileNotFoundError:
        return 0
    return status.st_ino if status.st_size else 0


def inodes(path: Path) -> Inodes:
    name = str(path)
    return Inodes(inode(name), inode(name + "-wal"), inode(name + "-shm"))


def default_folder() -> Path:
    user = os.getuid() if hasattr(os, "getuid") else "user"
    return Path(tempfile.gettempdir(), f"mcp-asgi-{user}")


def require_private(path: Path) -> None:
    status = path.lstat()
    if hasattr(os, "getuid") and (
        status.st_uid != os.getuid() or status.st_mode & 0o022 or stat.S_ISLNK(status.st_mode)
    ):
        raise PermissionError(
            f"{path} is a link, belongs to another user, or can be written by one. "
            "Remove it, or pass backplane='sqlite:////a/private/folder/file'."
        )


def touch(path: Path) -> None:
    """Keep the files from looking old to programs that clean the temporary folder."""
    for suffix in _SUFFIXES:
        with suppress(OSError):
            os.utime(f"{path}{suffix}")


def is_corruption(error: Exception) -> bool:
    """Tell bad contents from failures such as a full disk, which a new file would not cure."""
    code = getattr(error, "sqlite_errorcode", 0)
    return code == sqlite3.SQLITE_IOERR_SHORT_READ or code & 0xFF in (
        sqlite3.SQLITE_CORRUPT,
        sqlite3.SQLITE_NOTADB,
    )


def is_missing_file(error: Exception) -> bool:
    """Whether a file may have been deleted just as it was being opened."""
    code = getattr(error, "sqlite_errorcode", 0)
    return isinstance(error, FileNotFoundError) or code & 0xFF in (
        sqlite3.SQLITE_CANTOPEN,
        sqlite3.SQLITE_IOERR,
    )


# Opening


def connect(path: Path) -> sqlite3.Connection:
    connection = _open(path, "mode=rw", timeout=5)
    try:
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA journal_size_limit = 8000000")
        if set(connection.execute(_LIST_COLUMNS)) != _COLUMNS:
            raise _not_a_backplane(path)
        if not inode(f"{path}-wal"):
            _advance_ids(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _open(path: Path, options: str, timeout: float = 0) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{options}"
    return sqlite3.connect(
        uri, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True
    )


def _advance_ids(connection: sqlite3.Connection) -> None:
    """Put new entries after any cursor that a client has kept from lost ones.

    This write also ensures that "-wal" is not empty while it is in use.
    """
    connection.execute(
        "UPDATE sqlite_sequence SET seq = max(seq + 1, ?)", (time.time_ns() // 1000,)
    )


# Creating


def create(path: Path) -> None:
    """Build the file aside and link it in, so that a crash cannot leave a half-made one."""
    with _draft(path) as draft:
        with closing(_open(draft, "mode=rw")) as connection:
            connection.execute("PRAGMA synchronous = OFF")  # A request is waiting. Once will do.
            connection.executescript(_SCHEMA)
        _sync(draft)
        # SQLite would apply a deleted database's log to the new one, and corrupt it.
        _remove(path, "-wal", "-shm")
        with suppress(FileExistsError):
            os.link(draft, path)
    _remove_abandoned(path.parent)


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    descriptor, name = tempfile.mkstemp(dir=path.parent)
    os.close(descriptor)
    try:
        yield Path(name)
    finally:
        _remove(Path(name), *_SUFFIXES)


def _sync(draft: Path) -> None:
    with open(draft, "rb+") as file:
        os.fsync(file)


def _remove(path: Path, *suffixes: str) -> None:
    for suffix in suffixes:
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _remove_abandoned(folder: Path) -> None:
    for other in folder.glob(_DEFAULT_NAMES):
        files = list(folder.glob(other.name + "*"))
        with suppress(OSError, ValueError):
            if max(file.stat().st_mtime for file in files) < time.time() - _ABANDONED_SECONDS:
                for file in files:
                    file.unlink()


# Repairing


def repair(path: Path, opened: Inodes | None = None, corrupt: bool = False) -> None:
    """Leave either a database that is safe to open, or none.

    A caller that has the files open passes their inodes, so that a "-wal" or "-shm" that another
    program has made anew counts as lost.
    """
    if not os.path.lexists(path):
        return
    require_private(path)
    main, wal, shm = inodes(path)
    if opened is not None:
        if main and main != opened.main:
            return  # Another worker has repaired it already.
        wal, shm = (wal if wal == opened.wal else 0), (shm if shm == opened.shm else 0)
    if not path.is_file():
        raise _not_a_backplane(path)
    if not main:
        _discard(path, "was emptied")
    else:
        _repair_database(path, bool(wal), bool(shm), corrupt)


def _repair_database(path: Path, has_wal: bool, has_shm: bool, corrupt: bool) -> None:
    columns = _stored_columns(path)
    if columns == set() and has_wal and not corrupt:
        return  # The tables may all be in "-wal", where `connect` will check them.
    if columns != _COLUMNS:
        _require_default_name(path)
        _discard(path, "was overwritten")
    elif corrupt:
        _discard(path, "is corrupt")
    elif not (has_wal and has_shm):
        _repair_side_files(path, has_wal, has_shm)


def _repair_side_files(path: Path, has_wal: bool, has_shm: bool) -> None:
    if not has_wal and _log_held_changes(path, has_shm):
        _discard(path, "lost its -wal file")
    elif not _is_in_use(path):
        _remove(path, "-shm")  # This is an ordinary start, and SQLite makes what it needs.
    elif has_wal or has_shm:
        _replace_with_copy(path)
    else:
        _discard(path, "lost its -wal and -shm files")


def _discard(path: Path, reason: str) -> None:
    _remove(path, *_SUFFIXES)
    logger.warning("The embedded backplane at %s %s, and starts again empty", path, reason)


def _replace_with_copy(path: Path) -> None:
    with _draft(path) as draft:
        # A write that is still under way may move pages to the database, so that is copied first.
        shutil.copyfile(path, draft)
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}-wal", f"{draft}-wal")
        with closing(_open(draft, "mode=rw")) as connection:
            connection.execute("PRAGMA wal_checkpoint")
        _sync(draft)
        os.replace(draft, path)
    _remove(path, "-wal", "-shm")
    logger.warning("The embedded backplane at %s was rebuilt, and kept its data", path)


# Inspecting


def _stored_columns(path: Path) -> set[tuple[str, str]] | None:
    """Read the main file alone, without changing it. None means that it is not a database."""
    with closing(_open(path, "immutable=1")) as connection:
        try:
            # With this setting SQLite reads a file that is shorter than its header says.
            connection.execute("PRAGMA writable_schema = ON")
            return set(connection.execute(_LIST_COLUMNS))
        except sqlite3.Error as error:
            if is_corruption(error):
                return None
            raise


def _log_held_changes(path: Path, has_shm: bool) -> bool:
    """Whether a "-wal" that is gone is known to have held changes that the database lacks."""
    if not has_shm:
        return os.path.lexists(f"{path}-shm")  # A clean stop does not leave an empty one.
    with open(f"{path}-shm", "rb") as file:
        header = file.read(100)
    # SQLite's "WAL-mode File Format" calls these counts mxFrame and nBackfill.
    logged, checkpointed = header[16:20], header[96:100]
    return logged != checkpointed and any(logged)


def _is_in_use(path: Path) -> bool:
    """Whether any connection has the database open. Exclusive mode does not touch "-shm"."""
    with closing(_open(path, "mode=rw")) as connection:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        try:
            connection.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                return True
            raise
    return False


def _require_default_name(path: Path) -> None:
    """Under a name that we chose, even a file that we cannot recognise is ours to replace."""
    if path.parent != default_folder() or not path.match(_DEFAULT_NAMES):
        raise _not_a_backplane(path)


def _not_a_backplane(path: Path) -> OSError:
    return FileExistsError(
        f"{path} holds something other than a backplane, so it was left as it is. "
        "Remove it, or name another file in backplane=."
    )
