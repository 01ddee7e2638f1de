"""The store in the site's own database."""

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from django.apps import apps
from django.db import Error, IntegrityError, connections, router, transaction
from msgspec.structs import replace

from mcp_asgi import ConfigurationError
from mcp_asgi.host import (
    PURGE_ROWS,
    READ_COLUMNS,
    Record,
    Store,
    as_row,
    from_row,
    pool,
    row_id,
    unavailable_on,
)

APP = "mcp_asgi_django"


class DjangoStore(Store):
    """It reads from the database that it writes to, because a replica may lack a new token."""

    def __init__(self) -> None:
        if not apps.is_installed(APP):
            raise ConfigurationError(
                f"Logins, tasks and audit records need a table. Add {APP!r} to INSTALLED_APPS, "
                "and run `manage.py migrate`."
            )
        self._model: Any = apps.get_model(APP, "Record")

    def get(self, kind: str, key: str) -> Record | None:
        # Every call with a token comes here, and the ORM would take several times as long.
        def read(alias: str) -> Any:
            with connections[alias].cursor() as cursor:
                cursor.execute(_select_by_id(self._model, alias), [row_id(kind, key)])
                return cursor.fetchone()

        record = (row := self._read(read)) and from_row(row)
        return record if record and record.expires_at > time.time() else None

    def add(self, *records: Record) -> bool:
        # Every audited call comes here, and making a model instance would be most of its cost.
        rows = [as_row(record) for record in records]
        values: Any = [list(row.values()) for row in rows]

        def write(alias: str) -> bool:
            try:
                with transaction.atomic(alias), connections[alias].cursor() as cursor:
                    cursor.executemany(_insert(self._model, alias, tuple(rows[0])), values)
            except IntegrityError:
                return False
            return True

        return self._write(write)

    def add_capped(self, limit: int, first: Record, *others: Record) -> bool:
        # Every new task comes here, and the ORM would take longer to count than all the rest.
        rows = [as_row(record) for record in (first, *others)]
        values: Any = [list(row.values()) for row in rows]

        def write(alias: str) -> bool:
            try:
                with transaction.atomic(alias), connections[alias].cursor() as cursor:
                    cursor.executemany(_insert(self._model, alias, tuple(rows[0])), values)
                    wanted: Any = [first.kind, first.owner, time.time()]
                    cursor.execute(_count_by_owner(self._model, alias), wanted)
                    fits: bool = cursor.fetchone()[0] <= limit
                    transaction.set_rollback(not fits, alias)
            except IntegrityError:
                return False
            return fits

        return self._write(write)

    def update(self, record: Record) -> Record | None:
        saved = replace(record, revision=record.revision + 1)
        values = as_row(saved)
        old = {"id": values.pop("id"), "revision": record.revision}
        changed = self._write(lambda alias: self._matching(alias, **old).update(**values))
        return saved if changed else None

    def delete(self, kind: str, key: str) -> bool:
        return bool(self._write(lambda alias: _delete(self._matching(alias, id=row_id(kind, key)))))

    def delete_tagged(self, kind: str, tag: str) -> None:
        self._write(lambda alias: _delete(self._rows(alias).filter(kind=kind, tag=tag)))

    def find(
        self,
        kind: str,
        *,
        owner: str | None = None,
        tag: str | None = None,
        limit: int,
        oldest_first: bool = False,
    ) -> Sequence[Record]:
        def read(alias: str) -> list[Record]:
            rows = self._matching(alias, kind=kind, owner=owner, tag=tag)
            rows = rows.order_by("created_at" if oldest_first else "-created_at")
            return [from_row(row) for row in rows.values_list(*READ_COLUMNS)[:limit]]

        return self._read(read)

    def count(self, kind: str, *, owner: str | None = None, tag: str | None = None) -> int:
        return self._read(
            lambda alias: int(self._matching(alias, kind=kind, owner=owner, tag=tag).count())
        )

    def purge(self) -> int:
        def write(alias: str) -> int:
            expired = self._rows(alias).filter(expires_at__lte=time.time())
            ids = list(expired.values_list("id", flat=True)[:PURGE_ROWS])
            return _delete(expired.filter(id__in=ids))

        return self._write(write)

    def _rows(self, alias: str) -> Any:
        return self._model.objects.using(alias)

    def _matching(self, alias: str, **wanted: object) -> Any:
        equal = {name: value for name, value in wanted.items() if value is not None}
        return self._rows(alias).filter(expires_at__gt=time.time(), **equal)

    def _read[T](self, work: Callable[[str], T]) -> T:
        return _run(work, router.db_for_write(self._model))

    def _write[T](self, work: Callable[[str], T]) -> T:
        """Inside the app's transaction, use another connection, which no rollback will undo."""
        alias = router.db_for_write(self._model)
        blocks = connections[alias].atomic_blocks
        if all(block._from_testcase for block in blocks):  # type: ignore[attr-defined]
            return _run(work, alias)
        return pool("store", 2).submit(lambda: _run_and_close(work, alias)).result()

    def release(self) -> None:
        connections[router.db_for_write(self._model)].close_if_unusable_or_obsolete()

    def disconnect(self) -> None:
        # With CONN_MAX_AGE, `release` leaves the connection open, and it would outlive the thread.
        connections[router.db_for_write(self._model)].close()


def _run[T](work: Callable[[str], T], alias: str) -> T:
    with unavailable_on(Error):
        try:
            return work(alias)
        except Error:
            # Django replaces a broken connection only between requests, and a call may wait long.
            if not connections[alias].in_atomic_block:
                connections[alias].close()
            raise


def _run_and_close[T](work: Callable[[str], T], alias: str) -> T:
    try:
        return _run(work, alias)
    finally:
        connections[alias].close()


def _delete(rows: Any) -> int:
    # One statement. `delete()` reads the rows first if the project has any `post_delete` receiver.
    return rows._raw_delete(rows.db) or 0


@cache
def _select_by_id(model: Any, alias: str) -> str:
    quote = connections[alias].ops.quote_name
    columns = ", ".join(map(quote, READ_COLUMNS))
    return f"SELECT {columns} FROM {quote(model._meta.db_table)} WHERE {quote('id')} = %s"


@cache
def _count_by_owner(model: Any, alias: str) -> str:
    quote = connections[alias].ops.quote_name
    wanted = f"{quote('kind')} = %s AND {quote('owner')} = %s AND {quote('expires_at')} > %s"
    return f"SELECT count(*) FROM {quote(model._meta.db_table)} WHERE {wanted}"


@cache
def _insert(model: Any, alias: str, columns: tuple[str, ...]) -> str:
    quote = connections[alias].ops.quote_name
    names, marks = ", ".join(map(quote, columns)), ", ".join(["%s"] * len(columns))
    return f"INSERT INTO {quote(model._meta.db_table)} ({names}) VALUES ({marks})"
