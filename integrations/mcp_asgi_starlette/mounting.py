"""`mount`: the endpoint as real routes."""

from collections.abc import Callable
from typing import Any, Unpack

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Route, Router

from mcp_asgi.asgi import Receive, Scope, Send
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.transports.endpoint import METHODS, Endpoint, MountOptions
from mcp_asgi_starlette.caller import StarletteCaller
from mcp_asgi_starlette.exchange import EXCHANGE, StarletteExchange, guarded_response, guarded_view


def mount(
    app: Starlette | Router,
    server: Any,
    path: str = "/mcp",
    *,
    auth: Any,
    **options: Unpack[MountOptions],
) -> None:
    """Serve MCP at `path`, which may have `{parameters}`.

    `auth` is an endpoint decorator, FastAPI's `Depends`, `OAuth`, a list of those, or None.
    """
    router = app.router if isinstance(app, Starlette) else app
    if not isinstance(router, Router):
        raise ConfigurationError(f"mount() takes an app or a router first, not {app!r}.")
    endpoint = Endpoint(server, path, auth, options)
    if hasattr(router, "add_api_route"):
        from mcp_asgi_starlette.fastapi import add_routes

        return add_routes(router, endpoint)
    guarded = guarded_view(endpoint, endpoint.guards)
    for each, route, name in endpoint.routes():
        router.routes.append(
            Route(each, _App(endpoint, route, guarded), methods=METHODS, name=name)
        )
    return None


class _App:
    """An ASGI app and not a function, since streaming starts before the endpoint returns."""

    def __init__(self, endpoint: Endpoint, route: str, guarded: Callable[..., Any]) -> None:
        self._endpoint = endpoint
        self._route = route
        self._guarded = guarded

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint, request = self._endpoint, Request(scope, receive, send)
        exchange = StarletteExchange(StarletteCaller(request), self._route, scope, receive, send)
        scope[EXCHANGE] = exchange
        try:
            if endpoint.guards or endpoint.login:
                response = await guarded_response(endpoint, request, self._guarded)
                await response(scope, receive, send)
            else:  # Nobody is there to see a Starlette response.
                reply = endpoint.screen(exchange) or await endpoint.handle(exchange)
                await exchange.send_reply(reply)
        finally:
            scope.pop(EXCHANGE).close()
