"""The store in any database that SQLAlchemy knows."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace
from sqlalchemy.dialects import sqlite
from sqlalchemy.dialects.mysql import LONGTEXT

from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.store.base import (
    PURGE_ROWS,
    READ_COLUMNS,
    Record,
    Store,
    as_row,
    from_row,
    row_id,
    unavailable_on,
)

SCHEMA_VERSION = 1

metadata = sa.MetaData()
schema = sa.Table(
    "mcp_asgi_schema",
    metadata,
    sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
)
records = sa.Table(
    "mcp_asgi_record",
    metadata,
    sa.Column("id", sa.String(150), primary_key=True),
    sa.Column("kind", sa.String(40), nullable=False),
    sa.Column("owner", sa.String(100), nullable=False),
    sa.Column("tag", sa.String(100), nullable=False),
    sa.Column("data", sa.Text().with_variant(LONGTEXT, "mysql", "mariadb"), nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Index("mcp_asgi_by_owner", "kind", "owner", "created_at"),
    sa.Index("mcp_asgi_by_tag", "kind", "tag", "created_at"),
    sa.Index("mcp_asgi_by_expiry", "expires_at"),
)

_SELECT = sa.select(*(records.c[name] for name in READ_COLUMNS))
_GET = _SELECT.where(records.c.id == sa.bindparam("id"))
_SQLITE_GET = str(_GET.compile(dialect=sqlite.dialect()))
_NAMED = sqlite.dialect(paramstyle="named")
_SQLITE_INSERT = str(records.insert().compile(dialect=_NAMED))
_SQLITE_COUNT = (
    f"SELECT count(*) FROM {records.name} WHERE kind = ? AND owner = ? AND expires_at > ?"
)
_UPDATE = records.update().where(
    records.c.id == sa.bindparam("old_id"),
    records.c.revision == sa.bindparam("old_revision"),
    records.c.expires_at > sa.bindparam("now"),
)


class SqlStore(Store):
    """Makes its two tables on first use. It takes a connection of its own for each operation."""

    def __init__(self, database: sa.Engine | sa.URL | str) -> None:
        self._own_engine = not isinstance(database, sa.Engine)
        self._engine = database if isinstance(database, sa.Engine) else _create_engine(database)
        self._pid = os.getpid()
        self._is_ready = False
        self._idle_readers: list[Any] = []  # The pool takes three times as long as a read does.
        # With a write-ahead log, which only our own engine is sure to have, a read never waits.
        self.is_local = self._own_engine and self._engine.name == "sqlite"

    def get(self, kind: str, key: str) -> Record | None:
        read = self._read_from_sqlite if self.is_local else self._read
        record = (row := read(row_id(kind, key))) and from_row(row)
        return record if record and record.expires_at > time.time() else None

    def _read(self, id: str) -> Any:
        with self._transaction() as connection:
            return connection.execute(_GET, {"id": id}).first()

    def _read_from_sqlite(self, id: str) -> Any:
        """Every call with a token comes here, and SQLAlchemy would take longer than SQLite does."""
        with unavailable_on(sa.exc.DBAPIError, sqlite3.Error):
            self._prepare()
            try:
                connection = self._idle_readers.pop()
            except IndexError:
                connection = self._engine.raw_connection()
            row = connection.cursor().execute(_SQLITE_GET, [id]).fetchone()
            self._idle_readers.append(connection)
            return row

    def add(self, *added: Record) -> bool:
        with self._transaction() as connection:
            try:
                connection.execute(records.insert(), [as_row(record) for record in added])
            except sa.exc.IntegrityError:
                connection.rollback()
                return False
        return True

    def add_capped(self, limit: int, first: Record, *others: Record) -> bool:
        """Every new task comes here, and SQLAlchemy would take longer than SQLite does."""
        if not self.is_local:
            return super().add_capped(limit, first, *others)
        with unavailable_on(sa.exc.DBAPIError, sqlite3.Error):
            self._prepare()
            # Giving the connection back rolls back whatever has not been committed.
            with closing(self._engine.raw_connection()) as connection:
                cursor = connection.cursor()
                try:
                    cursor.executemany(_SQLITE_INSERT, [as_row(each) for each in (first, *others)])
                except sqlite3.IntegrityError:
                    return False
                cursor.execute(_SQLITE_COUNT, [first.kind, first.owner, time.time()])
                if fits := cursor.fetchall()[0][0] <= limit:
                    connection.commit()
                return bool(fits)

    def update(self, record: Record) -> Record | None:
        saved = replace(record, revision=record.revision + 1)
        values = as_row(saved)
        old = {"old_id": values.pop("id"), "old_revision": record.revision, "now": time.time()}
        with self._transaction() as connection:
            return saved if connection.execute(_UPDATE, values | old).rowcount else None

    def delete(self, kind: str, key: str) -> bool:
        return bool(self._delete(records.c.id == row_id(kind, key), _unexpired()))

    def delete_tagged(self, kind: str, tag: str) -> None:
        self._delete(records.c.kind == kind, records.c.tag == tag)

    def find(
        self,
        kind: str,
        *,
        owner: str | None = None,
        tag: str | None = None,
        limit: int,
        oldest_first: bool = False,
    ) -> Sequence[Record]:
        order = records.c.created_at if oldest_first else records.c.created_at.desc()
        query = _SELECT.where(*_matching(kind, owner, tag)).order_by(order).limit(limit)
        with self._transaction() as connection:
            rows: Any = connection.execute(query)
            return [from_row(row) for row in rows]

    def count(self, kind: str, *, owner: str | None = None, tag: str | None = None) -> int:
        query = sa.select(sa.func.count()).where(*_matching(kind, owner, tag))
        with self._transaction() as connection:
            return connection.execute(query).scalar_one()

    def purge(self) -> int:
        expired = ~_unexpired()
        # In two steps, because MySQL takes no limit in a subquery, and PostgreSQL none in a delete.
        with self._transaction() as connection:
            ids = connection.scalars(sa.select(records.c.id).where(expired).limit(PURGE_ROWS)).all()
        return self._delete(records.c.id.in_(ids), expired) if ids else 0

    def _delete(self, *conditions: sa.ColumnElement[bool]) -> int:
        with self._transaction() as connection:
            return connection.execute(records.delete().where(*conditions)).rowcount

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with unavailable_on(sa.exc.DBAPIError, sa.exc.TimeoutError):
            self._prepare()
            with self._engine.connect() as connection:
                yield connection
                connection.commit()

    def _prepare(self) -> None:
        if self._own_engine and self._pid != os.getpid():
            self._engine.dispose(close=False)  # The connections are the parent process's.
            self._pid, self._idle_readers = os.getpid(), []
        if not self._is_ready and (version := self._create_schema()) != SCHEMA_VERSION:
            raise ConfigurationError(
                f"The store has schema version {version}, and this release knows {SCHEMA_VERSION}. "
                "Upgrade mcp-asgi."
            )
        self._is_ready = True

    def _create_schema(self, attempts: int = 10) -> int:
        try:
            with self._engine.begin() as connection:
                metadata.create_all(connection)
                if (version := connection.scalar(sa.func.max(schema.c.version))) is None:
                    connection.execute(schema.insert().values(version=(version := SCHEMA_VERSION)))
                return int(version)
        except sa.exc.DBAPIError as error:
            # Workers that start together race for each table, and the loser finds it next time.
            if attempts == 1 or error.statement is None:
                raise
            return self._create_schema(attempts - 1)


def _unexpired() -> sa.ColumnElement[bool]:
    return records.c.expires_at > time.time()


def _matching(kind: str, owner: str | None, tag: str | None) -> list[sa.ColumnElement[bool]]:
    wanted = {"kind": kind, "owner": owner, "tag": tag}
    equal = [records.c[name] == value for name, value in wanted.items() if value is not None]
    return [*equal, _unexpired()]


def _create_engine(url: sa.URL | str) -> sa.Engine:
    try:
        url = sa.make_url(url)
        is_async = url.get_dialect().is_async
    except sa.exc.ArgumentError:  # Its message would show a password.
        is_async = True
    if is_async or not isinstance(url, sa.URL):
        raise ConfigurationError(
            "store= takes a SQLAlchemy engine or URL that is not async, as in "
            '"postgresql+psycopg://user:password@host/database" or "sqlite:///mcp.sqlite3".'
        )
    if url.get_backend_name() != "sqlite":
        return sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)
    if url.database in (None, "", ":memory:"):
        raise ConfigurationError("store= needs a SQLite file, which threads and workers can share.")
    # The pool has no limit, so that a read on the event loop never waits for a connection.
    engine = sa.create_engine(url, hide_parameters=True, max_overflow=-1)
    sa.event.listen(engine, "connect", _use_write_ahead_log)
    return engine


def _use_write_ahead_log(connection: Any, _: object) -> None:
    # SQLite does not wait for the lock that this needs, so workers that start together retry.
    for remaining in reversed(range(100)):
        try:
            connection.execute("PRAGMA journal_mode=WAL").close()
            return
        except sqlite3.OperationalError as error:
            if not remaining or error.sqlite_errorname != "SQLITE_BUSY":
                raise
            time.sleep(0.02)
