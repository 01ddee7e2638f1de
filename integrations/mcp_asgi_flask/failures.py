"""Show Flask a failed run as a view that failed. The wrapper gives the client MCP's reply."""

from collections.abc import Iterable

from flask import Flask, Response
from werkzeug.exceptions import HTTPException, UnprocessableEntity

from mcp_asgi.host import Environ, Failure, StartResponse, WsgiApp, call_wrapped
from mcp_asgi_flask.caller import FlaskCaller


def fail_view(caller: FlaskCaller, failure: Failure) -> Response:
    """End the view as one ends that has crashed, has called `abort`, or has been interrupted."""
    if failure.is_crash or isinstance(failure.exception, HTTPException):
        raise failure.exception
    if failure.is_http_error:  # The app has made a response of it already.
        return caller.app.response_class(status=failure.status)
    # To error handlers and `after_request` hooks this is an `abort`, which nobody is alerted to.
    # Flask would then tell the teardown hooks that all went well, so we run those ourselves.
    caller.hold_teardown()
    raise UnprocessableEntity from failure.exception


class Wrapped:
    """Takes the place of `app.wsgi_app`, as Flask's documentation has middleware do."""

    def __init__(self, wsgi_app: WsgiApp) -> None:
        self.__wrapped__ = wsgi_app

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        return call_wrapped(self.__wrapped__, environ, start_response)


def wrap(app: Flask) -> None:
    """Make the wrapper the app's outermost middleware, unless it is that already."""
    if not isinstance(app.wsgi_app, Wrapped):
        app.wsgi_app = Wrapped(app.wsgi_app)  # type: ignore[method-assign]
