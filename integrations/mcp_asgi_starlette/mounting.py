"""`mount`: the endpoint as real routes."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Unpack, cast

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Route, Router

from mcp_asgi import ConfigurationError
from mcp_asgi.host import (
    METHODS,
    AnyServer,
    Auth,
    Endpoint,
    MountOptions,
    OpenedRequest,
    Receive,
    Scope,
    Send,
    opened_request,
)
from mcp_asgi_starlette.caller import StarletteCaller
from mcp_asgi_starlette.checks import warn_if_shadowed
from mcp_asgi_starlette.exchange import (
    ReplyResponse,
    exchange_of,
    failed_response,
    guarded_response,
    guarded_view,
    send_reply,
    serve_route,
)
from mcp_asgi_starlette.opener import StarletteOpener, log_in, run_view
from mcp_asgi_starlette.wrapper import install
lazy from mcp_asgi_starlette import fastapi


def mount(
    app: Starlette | Router,
    server: AnyServer,
    path: str = "/mcp",
    *,
    auth: Auth,
    **options: Unpack[MountOptions],
) -> None:
    """Serve MCP at `path`, which may have `{parameters}`.

    `auth` is an endpoint decorator, FastAPI's `Depends`, `SiteLogin`, `OAuth`, a list, or None.
    """
    router = app.router if isinstance(app, Starlette) else app
    if not isinstance(router, Router):
        raise ConfigurationError(f"mount() takes an app or a router first, not {app!r}.")
    endpoint = Endpoint(server, path, auth, options)
    endpoint.require_load_user()
    install(app)
    if isinstance(app, Starlette):
        endpoint.server.new_opener = partial(StarletteOpener, app)
    if hasattr(router, "add_api_route"):
        if app is router:
            fastapi.install_at_startup(cast(Any, router), endpoint)
        fastapi.add_routes(router, endpoint)
    else:
        _add_routes(router, endpoint)
    added = len(endpoint.routes())
    warn_if_shadowed(router.routes[:-added], router.routes[-added:])


def _add_routes(router: Router, endpoint: Endpoint) -> None:
    for each, route, name in endpoint.routes():
        guarded = guarded_view(endpoint, endpoint.guards_for(route))
        router.routes.append(
            Route(each, _App(endpoint, route, guarded), methods=METHODS, name=name)
        )


class _App:
    """An ASGI app and not a function, since a route on a bare router must be its own wrapper."""

    def __init__(self, endpoint: Endpoint, route: str, guarded: Callable[..., Any]) -> None:
        self._endpoint = endpoint
        self._route = route
        self._guarded = guarded

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        caller = StarletteCaller(Request(scope, receive, send))
        if opened := opened_request(scope):
            return self._serve_opened(opened, caller, receive, send)
        return serve_route(self._view, caller, self._route, scope, receive, send)

    async def _serve_opened(
        self, opened: OpenedRequest[Any], caller: StarletteCaller, receive: Receive, send: Send
    ) -> None:
        await log_in(opened, caller, self._endpoint)
        response = await run_view(opened, caller, self._endpoint)
        await response(caller.request.scope, receive, send)

    async def _view(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint, exchange = self._endpoint, exchange_of(scope)
        if endpoint.guards or endpoint.needs_log_in:
            response = await guarded_response(endpoint, self._guarded, exchange.caller.request)
            return await response(scope, receive, send)
        # There is no decorator to see a Starlette response, so none is made.
        reply = endpoint.check_origin(exchange) or await endpoint.handle(exchange)
        if exchange.caller.failure is not None:
            return await failed_response(exchange)(scope, receive, send)
        if exchange.caller.view_cookies:
            return await ReplyResponse(exchange, reply)(scope, receive, send)
        return await send_reply(exchange, reply, send)
