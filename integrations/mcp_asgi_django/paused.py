"""A handler that streams pauses while the response goes out through the middleware."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

from django.core.signals import request_finished
from django.db import close_old_connections, connections
from django.utils.functional import SimpleLazyObject
from greenlet import getcurrent

from mcp_asgi.wsgi import Body

T = TypeVar("T")


def pause(body: Body, session: Any) -> None:
    body.after_work = partial(_release, body)
    if body.stepper.done or body.exchange.gone:
        body.finish()
        return
    _paused().add(body)
    if busy := [each for each in connections.all(initialized_only=True) if each.in_atomic_block]:
        body.before_work = _reserve(body, busy, session).close


def _reserve(body: Body, busy: list[Any], session: Any) -> ExitStack:
    """Let the handler finish first, if middleware turns to a connection that is in a transaction.

    Else a failing handler would roll the middleware's writes back, or the middleware would commit
    the handler's. Late events do less harm than that.
    """

    def after_handler(action: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        body.finish()
        return action(*args, **kwargs)

    undo = ExitStack()
    for connection in busy:
        alias = connection.alias
        stand_in: Any = SimpleLazyObject(partial(after_handler, connections.__getitem__, alias))
        connections[alias] = stand_in
        undo.callback(connections.__setitem__, alias, connection)
    if hasattr(session, "model"):  # It reads its data first, which the handler may still change.
        session.save = partial(after_handler, session.save)
        undo.callback(delattr, session, "save")
    return undo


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
