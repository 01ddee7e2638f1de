"""`mount`: the endpoint as ordinary Flask views."""

import io
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast
from urllib.parse import urlsplit

from flask import Blueprint, Flask, Request, Response, after_this_request, current_app, request
from werkzeug.exceptions import ClientDisconnected, RequestEntityTooLarge
from werkzeug.wsgi import get_input_stream

from mcp_asgi import ConfigurationError, McpError
from mcp_asgi.host import (
    METHODS,
    AnyServer,
    Auth,
    Disconnected,
    Endpoint,
    MountOptions,
    Reply,
    StreamBody,
    TooLarge,
    WsgiExchange,
    before_guards,
    decorate,
    file_store,
    guarded_reply,
    handle,
    run_blocking,
)
from mcp_asgi_flask.caller import FlaskCaller
from mcp_asgi_flask.failures import fail_view, wrap
from mcp_asgi_flask.opener import FlaskOpener, opened_view

_EXCHANGE = "mcp_asgi.exchange"
# This is quicker than going through the proxy, and our hook runs for every request of the app.
_current: Callable[[], Request] = request._get_current_object  # type: ignore[attr-defined]


def mount(
    app: Flask | Blueprint,
    server: AnyServer,
    path: str = "/mcp",
    *,
    auth: Auth,
    **options: Unpack[MountOptions],
) -> None:
    """Serve MCP at `path`, which may have `<converters>`.

    `auth` is a view decorator, `SiteLogin`, `OAuth`, a list of those, or None.
    """
    if not isinstance(app, Flask | Blueprint):
        raise ConfigurationError(f"mount() takes a Flask app or a blueprint first, not {app!r}.")
    endpoint = Endpoint(server, path, auth, options)

    def inner(*_: Any, **path_params: Any) -> Response:
        exchange = _current().environ[_EXCHANGE]
        return _respond(exchange, handle(endpoint, exchange))

    def view_for(route: str) -> Callable[..., Any]:
        guarded = decorate(inner, endpoint.guards_for(route))

        def view(**path_params: Any) -> Any:
            if opened := opened_view(_current()):
                return opened()
            exchange = _current().environ[_EXCHANGE]
            exchange.in_view = True
            if exchange.caller.given_user is not None:
                # A hook may have put the cookie's user in `g.user`, over the token's.
                exchange.caller.log_in(exchange.caller.host_user)
            response = guarded_reply(endpoint, exchange, lambda: guarded(**path_params), _respond)
            return _end_view(exchange, response)

        view.__dict__["mcp_route"] = (endpoint, route)
        return view

    for each, route, name in endpoint.routes():
        if name in app.view_functions:
            raise ConfigurationError(f"There is a route named {name!r} already. Pass name=.")
        app.add_url_rule(each, name, view_for(route), methods=METHODS)
    if isinstance(app, Blueprint):
        app.record(lambda state: _install(cast(Flask, state.app), endpoint))
    else:
        _install(app, endpoint)


def _install(app: Flask, endpoint: Endpoint) -> None:
    endpoint.server.store.default = partial(file_store, Path(app.instance_path, "mcp-asgi"))
    endpoint.server.new_opener = partial(FlaskOpener, app)
    if not app.extensions.setdefault("mcp_asgi", False):
        app.extensions["mcp_asgi"] = True
        # Our hook runs first, so that it comes before the app's own guards.
        app.before_request_funcs.setdefault(None, []).insert(0, _before)
        wrap(app)


def _before() -> Response | None:
    """Answer preflights, and log tokens in, before the app's `before_request` guards run."""
    app: Flask = current_app._get_current_object()  # type: ignore[attr-defined]
    wrap(app)  # Middleware may have been added after the mount. Flask has no earlier hook.
    current = _current()
    view = app.view_functions.get(current.endpoint or "")
    endpoint, route = getattr(view, "mcp_route", (None, ""))
    if opened := opened_view(current):
        opened.before_hooks(current, endpoint)
    if endpoint is None:
        return None
    if csrf := app.extensions.get("csrf"):
        csrf.exempt(view)  # The Origin and content type checks stand in for the token.
    if opened:
        return None
    exchange = current.environ[_EXCHANGE] = _Exchange(app, current, route, endpoint)
    after_this_request(_after)
    reply = before_guards(endpoint, exchange)
    exchange.in_view = reply is not None
    if reply is None and endpoint.is_page(route):
        exchange.in_view = True  # A hook's refusal is for the browser, and needs no translation.
        if current.method == "POST":  # Else a hook that reads the form would use the body up.
            with suppress(McpError):  # The endpoint will meet it again, and answer it.
                run_blocking(exchange.read(endpoint.max_body_size))
    return _respond(exchange, reply) if reply else None


def _after(response: Response) -> Response:
    """Translate a refusal by one of the app's `before_request` guards."""
    exchange = _current().environ.pop(_EXCHANGE, None)
    if exchange is None or exchange.in_view or not 300 <= response.status_code < 500:
        return response
    if response.location and urlsplit(response.location).path == exchange.path:
        return response  # It redirects to HTTPS or to another host, and not to a login page.
    refusal = _respond(exchange, run_blocking(exchange.endpoint.refuse(exchange, response)))
    refusal.headers.setlist("Set-Cookie", response.headers.getlist("Set-Cookie"))
    return refusal


class _Exchange(WsgiExchange):
    caller: FlaskCaller
    in_view = False

    def __init__(self, app: Flask, current: Request, route: str, endpoint: Endpoint) -> None:
        path = current.script_root + current.path
        super().__init__(FlaskCaller(app, current), route, current.environ, path)
        self.endpoint = endpoint
        self._request = current

    async def read(self, limit: int) -> bytes:
        # Read through Flask, as a hook may have read the body already, or may want it later.
        is_unread, length = "stream" not in vars(self._request), self._request.content_length
        if is_unread and length and length <= limit:  # This spares Werkzeug's slower stream.
            source = self._request.environ["wsgi.input"]
            self._request.stream = io.BytesIO(self.read_from(source.read, limit, str(length)))
            return self._request.get_data()
        try:
            if is_unread:  # The mount's limit counts, not the app's.
                stream = get_input_stream(self._request.environ, max_content_length=limit + 1)
                self._request.stream = stream
            body = self._request.get_data()
        except RequestEntityTooLarge:
            raise TooLarge(limit) from None
        except ClientDisconnected, OSError:
            raise Disconnected from None
        if not body and self._request.content_length is None:
            return await super().read(limit)  # Werkzeug reads no chunked body on some servers.
        return self.read_from(io.BytesIO(body).read, limit, self.headers.get("content-length"))

    def validated_host(self) -> str | None:
        return self._request.host if self._request.trusted_hosts else None


def _respond(exchange: _Exchange, reply: Reply) -> Response:
    others = dict(reply.headers)
    kind = others.pop("Content-Type", None)
    body = reply.body if reply.stream is None else StreamBody(exchange, reply)
    return Response(body, reply.status, others or None, content_type=kind)


def _end_view(exchange: _Exchange, response: Any) -> Any:
    caller = exchange.caller
    if exchange.wrapper is None:  # As under `test_request_context`, with no `wsgi_app` around it.
        run_blocking(caller.finish())
        return _respond(exchange, exchange.reply) if caller.failure and exchange.reply else response
    return response if caller.failure is None else fail_view(caller, caller.failure)
