"""Hold Flask's teardown back until a handler that streams has ended.

Flask tears down as soon as the view returns. That would close the database session under a
handler which has only paused to send an event.
"""

from collections.abc import Callable, Iterable
from typing import Any

from flask import Flask, Response, g

from mcp_asgi.transports.exchange import Reply
from mcp_asgi.wsgi import Body

_PAUSED = "_mcp_asgi_paused"
# Quicker than the proxy's attributes, and this runs for every request of the site.
_g: Callable[[], Any] = g._get_current_object


class _Paused(Response):
    """A response whose handler is still running."""

    automatically_set_content_length = False
    sent = False

    def __init__(self, body: Body, reply: Reply) -> None:
        super().__init__(body, reply.status, reply.headers)
        self.body = body
        self.held: list[Callable[[], None]] = []
        body.after_work.callback(self._tear_down)

    def get_app_iter(self, environ: Any) -> Iterable[bytes]:
        self.sent = True
        self.call_on_close(self.body.close)  # A hook may have wrapped the body.
        return super().get_app_iter(environ)

    def _tear_down(self) -> None:
        # The handler's context still has the request and `g` in it.
        while self.held:
            self.body.stepper.context.run(self.held.pop(0))


def response_for(body: Body, reply: Reply) -> Response:
    response = _Paused(body, reply)
    setattr(g, _PAUSED, response)
    return response


def paused_response() -> _Paused | None:
    return _g().get(_PAUSED)  # type: ignore[no-any-return]


def make_deferrable(app: Flask) -> None:
    for name in ("do_teardown_request", "do_teardown_appcontext"):
        setattr(app, name, _deferrable(getattr(app, name)))


def _deferrable(tear_down: Callable[..., None]) -> Callable[..., None]:
    def wrapper(*args: Any, **kwargs: Any) -> None:
        response = paused_response()
        if response is not None and not response.body.stepper.done:
            if response.sent:
                response.held.append(lambda: tear_down(*args, **kwargs))
                return
            response.body.abandon()  # A hook replaced the response, or failed.
        tear_down(*args, **kwargs)

    return wrapper
