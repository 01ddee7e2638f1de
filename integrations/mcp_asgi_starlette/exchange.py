"""Starlette's request and response."""

from collections.abc import Callable, Sequence
from inspect import isawaitable
from typing import Any

from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

from mcp_asgi.asgi import AsgiExchange, read_body
from mcp_asgi.server.guards import decorate
from mcp_asgi.transports.asgi_wrapper import AsgiApp, Receive, Scope, Send, send_whole
from mcp_asgi.transports.endpoint import Endpoint
from mcp_asgi.transports.exchange import WRAPPER, Reply, TooLarge
from mcp_asgi_starlette.caller import StarletteCaller
from mcp_asgi_starlette.wrapper import StarletteWrapper, install, send_stream

EXCHANGE = "mcp_asgi.exchange"


class StarletteExchange(AsgiExchange):
    caller: StarletteCaller
    supervises_streams = True

    async def read(self, limit: int) -> bytes:
        request = self.caller.request
        if not hasattr(request, "_body"):  # Else a guard has read it.
            request._body = await read_body(self._receive, limit)
        elif len(request._body) > limit:
            raise TooLarge(limit)
        return request._body  # type: ignore[no-any-return]

    def validated_host(self) -> str | None:
        hosts = self.caller.middleware_options("TrustedHostMiddleware").get("allowed_hosts")
        return self.headers.get("host") if hosts and "*" not in hosts else None


async def serve_route(
    view: AsgiApp, caller: StarletteCaller, route: str, scope: Scope, receive: Receive, send: Send
) -> None:
    """Run one of the endpoint's routes, with its exchange in the scope."""
    wrapper = scope.get(WRAPPER) or StarletteWrapper(scope, receive, send)
    scope[EXCHANGE] = StarletteExchange(caller, route, scope, receive, wrapper)
    # An endpoint that was mounted on a router may meet its app only now.
    if isinstance(app := scope.get("app"), Starlette):
        install(app)
    try:
        if WRAPPER in scope:
            await view(scope, receive, send)
        else:
            # This request came in unwrapped. Middleware would take an event for the view's end.
            caller.holds_events = bool(getattr(app, "user_middleware", None))
            await wrapper.run(view, receive)
    finally:
        del scope[EXCHANGE]


class ReplyResponse(Response):
    """A reply as a Starlette response, which guards and dependencies can add headers to."""

    def __init__(self, exchange: StarletteExchange, reply: Reply) -> None:
        self.status_code = reply.status
        self.body = reply.body
        self.background = None
        self.raw_headers = []
        self._exchange = exchange
        self._reply = reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, reply = self._exchange, self._reply
        added = [*exchange.caller.response_headers(), *self.headers.items()]
        await send_reply(exchange, replace(reply, host_headers=added), scope, receive, send)
        if self.background is not None:
            await self.background()


async def send_reply(
    exchange: StarletteExchange, reply: Reply, scope: Scope, receive: Receive, send: Send
) -> None:
    if reply.stream is None:
        await send_whole(send, reply)
    else:
        await send_stream(exchange, reply, scope, receive, send)


def failed_response(exchange: StarletteExchange) -> Response:
    """End the view as one that has failed. The wrapper gives the client MCP's reply."""
    failure = exchange.caller.failure
    assert failure is not None
    if not failure.is_http_error:
        raise failure.exception  # A status would not stop middleware that commits on no exception.
    return Response(status_code=failure.status)


async def guarded_response(
    endpoint: Endpoint, request: Request, guarded: Callable[[Request], Any]
) -> Response:
    """Return what the guarded endpoint answers, or the translation of a guard's refusal."""
    exchange = request.scope[EXCHANGE]
    exchange.caller.request = request
    if reply := endpoint.screen(exchange) or (endpoint.login and await endpoint.log_in(exchange)):
        return ReplyResponse(exchange, reply)
    try:
        outcome = guarded(request)
        outcome = await outcome if isawaitable(outcome) else outcome
    except Exception as problem:
        outcome = problem
        if exchange.reached:
            await exchange.fail(problem)
    if not exchange.reached:
        return ReplyResponse(exchange, await endpoint.refuse(exchange, outcome))
    return outcome if exchange.caller.failure is None else failed_response(exchange)


def guarded_view(endpoint: Endpoint, guards: Sequence[Any]) -> Callable[[Request], Any]:
    """The endpoint as a view inside its decorators, which see a failed run as an exception."""

    async def view(request: Request) -> Response:
        exchange = request.scope[EXCHANGE]
        reply = await endpoint.handle(exchange)
        if exchange.caller.failure is not None:
            raise exchange.caller.failure.exception
        return ReplyResponse(exchange, reply)

    return decorate(view, guards)
