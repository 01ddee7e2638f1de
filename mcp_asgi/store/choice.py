"""Which store a server uses. It is opened on first use, as most servers need none."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.store.base import Store
from mcp_asgi.store.writer import BackgroundWriter


class StoreChoice:
    """`Server(store=)` if that was given, else the host's default, else a file."""

    def __init__(self, given: object) -> None:
        self._given, self.is_default = given, given is None
        # An adapter replaces this when it mounts the server.
        self.default: Callable[[], Store] = partial(file_store, Path(".mcp-asgi").absolute())
        self.writer = BackgroundWriter(self.open)
        self._store: Store | None = None
        self._lock = threading.Lock()

    def open(self) -> Store:
        if self._store is None:
            with self._lock:
                self._store = self._store or self._create()
        return self._store

    def _create(self) -> Store:
        if self._given is None:
            return self.default()
        return self._given if isinstance(self._given, Store) else sql_store(self._given)


def sql_store(database: Any) -> Store:
    try:
        from mcp_asgi.store.sql import SqlStore
    except ModuleNotFoundError as error:
        raise ConfigurationError("The store needs SQLAlchemy. Install mcp-asgi[store].") from error
    return SqlStore(database)


def file_store(folder: Path) -> Store:
    """A SQLite file that only this system user can read, and that git leaves out."""
    path = folder / "store.sqlite3"
    try:
        if not path.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
            path.touch(mode=0o600)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot create the store at {path}: {error.strerror}. "
            "Pass Server(store=...) a database's URL, or that of a SQLite file in another folder."
        ) from error
    return sql_store(f"sqlite:///{path}")
