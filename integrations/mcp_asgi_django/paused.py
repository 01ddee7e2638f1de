"""A handler that streams pauses while the response goes out through the middleware."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from django.core.signals import request_finished
from django.db import close_old_connections, connections, router
from django.utils.functional import SimpleLazyObject
from greenlet import getcurrent

from mcp_asgi.wsgi import Body

T = TypeVar("T")

_SETTING = re.compile(r"^\s*(SET|RESET|DISCARD|USE)\b|\bset_config\(", re.IGNORECASE)


def pause(body: Body, session: Any) -> None:
    body.after_work.callback(_release, body)
    if body.stepper.done or body.exchange.gone:
        body.finish()
        return
    _paused().add(body)
    made = connections._connections  # type: ignore[attr-defined]
    for alias in [alias for alias in connections if hasattr(made, alias)]:
        connection = connections[alias]
        wrappers = connection.execute_wrappers.copy()
        body.surroundings.append(partial(_lent, alias, connection, wrappers))
        _guard_settings(body, connection)
        if connection.in_atomic_block:
            _reserve(body, alias, connection)
            _reserve_session(body, session, alias)


@contextmanager
def _lent(alias: str, connection: Any, wrappers: list[Any]) -> Iterator[None]:
    """Middleware may name the tenant by swapping a connection in, or by wrapping its queries."""
    theirs, connections[alias] = connections[alias], connection
    removed = [each for each in wrappers if each not in connection.execute_wrappers]
    connection.execute_wrappers[:0] = removed
    try:
        yield
    finally:
        connections[alias] = theirs
        del connection.execute_wrappers[: len(removed)]


def _guard_settings(body: Body, connection: Any) -> None:
    """Or it names the tenant by a statement. Let the handler finish before the next such."""

    def notice(execute: Callable[..., T], sql: Any, *rest: Any) -> T:
        if _SETTING.search(str(sql)):
            body.finish()
        return execute(sql, *rest)

    connection.execute_wrappers.insert(0, notice)  # Last, middleware expects to find its own.
    body.before_work.callback(connection.execute_wrappers.remove, notice)


def _reserve(body: Body, alias: str, connection: Any) -> None:
    """Let the handler finish first, if middleware turns to a connection that is in a transaction.

    Else a failing handler would roll the middleware's writes back, or the middleware would commit
    the handler's. Late events do less harm than that.
    """

    def unreserve() -> None:
        if connections[alias] is stand_in:
            connections[alias] = connection

    stand_in: Any = SimpleLazyObject(partial(_after_handler, body, lambda: connection))
    connections[alias] = stand_in
    body.before_work.callback(unreserve)


def _reserve_session(body: Body, session: Any, alias: str) -> None:
    """A session reads its data before it turns to its database. The handler may still add some."""
    if hasattr(session, "model") and router.db_for_write(session.model) == alias:
        session.save = partial(_after_handler, body, session.save)
        body.before_work.callback(delattr, session, "save")


def _after_handler(body: Body, action: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    body.finish()
    return action(*args, **kwargs)


def _release(body: Body) -> None:
    """The handler has ended. A stream that idles from here on must not hold a connection."""
    _paused().discard(body)
    if getattr(body.stepper, "result", None) and body.stepper.result.stream is not None:
        _close_connections()


def _close_connections() -> None:
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close()


def _paused() -> set[Body]:
    """This thread's paused handlers. A `threading.local` may have been made before gevent's."""
    return vars(getcurrent()).setdefault("mcp_asgi_paused", set())  # type: ignore[no-any-return]


def _unwind(**_: Any) -> None:
    """Django drops a response if middleware replaces it, or the client leaves at that moment."""
    for body in list(_paused()):
        body.abandon()
        _close_connections()


request_finished.connect(_unwind)
if request_finished.disconnect(close_old_connections):  # That must come after ours.
    request_finished.connect(close_old_connections)
