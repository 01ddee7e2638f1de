"""Keep an included server's handlers away from Flask-SQLAlchemy, and lend its session to a view."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flask import Flask
lazy from sqlalchemy import event

from mcp_asgi.host import OrmRefused, is_included_handler


def refuse_outside_requests(app: Flask) -> None:
    if (database := app.extensions.get("sqlalchemy")) is None:
        return

    for engine in database.engines.values():
        if not event.contains(engine, "engine_connect", _on_connect):
            event.listen(engine, "engine_connect", _on_connect)
            event.listen(engine, "before_cursor_execute", _on_query)


def _on_connect(connection: Any) -> None:
    if is_included_handler():
        connection.close()  # No session has it yet, so nothing else would return it to the pool.
        raise OrmRefused


def _on_query(*_: Any) -> None:
    """The handler has found the request's own session, with its connection open."""
    if is_included_handler():
        raise OrmRefused


@contextmanager
def inner_app_context(app: Flask) -> Iterator[Any]:
    """A new app context, with a `g` and a teardown of its own, and this one's `db.session`.

    A second session would wait for a second connection while the first is held. In a burst
    that empties the pool for good.
    """
    database = app.extensions.get("sqlalchemy")
    session = None if database is None else database.session()
    with app.app_context() as context:
        if database is None:
            yield context
            return
        database.session.registry.set(session)
        try:
            yield context
        finally:
            database.session.registry.clear()  # The outer request closes it.
