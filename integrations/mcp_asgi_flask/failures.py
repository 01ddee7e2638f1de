"""Show Flask a failed run as a view that failed. The wrapper gives the client MCP's reply."""

from collections.abc import Iterable

from flask import Flask, Response

from mcp_asgi.server.failures import Failure
from mcp_asgi.transports.wsgi_bodies import Environ, StartResponse, WsgiApp
from mcp_asgi.transports.wsgi_wrapper import RunFailed, call_wrapped


def fail_view(app: Flask, failure: Failure) -> Response:
    """End the view as one ends that has crashed, has called `abort`, or has been interrupted."""
    if failure.is_crash:
        raise failure.exception
    response = app.response_class(status=failure.status)
    if failure.is_http_error:
        return response
    # Flask hands this exception to the teardown hooks, but neither logs nor signals it. It also
    # skips the `after_request` hooks, which must see the error status, so they are run first.
    raise RunFailed(app.finalize_request(response)) from failure.exception


class Wrapped:
    """Takes the place of `app.wsgi_app`, as Flask's documentation has middleware do."""

    def __init__(self, wsgi_app: WsgiApp) -> None:
        self.__wrapped__ = wsgi_app

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        return call_wrapped(self.__wrapped__, environ, start_response)
