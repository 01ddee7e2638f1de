"""Keep an included server's handlers away from the ORM, which they would use as no tenant."""

from collections.abc import Callable
from typing import Any

from django.db import connections
from django.db.backends.signals import connection_created

from mcp_asgi.host import OrmRefused, is_included_handler


def refuse_outside_requests() -> None:
    connection_created.connect(_on_connect)
    for connection in connections.all(initialized_only=True):
        _guard(connection)


def _on_connect(connection: Any, **_: Any) -> None:
    if is_included_handler():
        connection.close()  # No request will end on this thread, so nothing else would close it.
        raise OrmRefused
    _guard(connection)


def _guard(connection: Any) -> None:
    """A handler may also get a thread whose connection is open already."""
    if _on_query not in connection.execute_wrappers:
        # Others expect to find their own wrapper last when they remove it.
        connection.execute_wrappers.insert(0, _on_query)


def _on_query(execute: Callable[..., Any], *query: Any) -> Any:
    if is_included_handler():
        raise OrmRefused
    return execute(*query)
