"""Starlette's request and response."""

from collections.abc import Callable, Sequence
from inspect import isawaitable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from mcp_asgi.asgi import AsgiExchange, Receive, Scope, Send, read_body
from mcp_asgi.server.guards import decorate
from mcp_asgi.transports.endpoint import Endpoint
from mcp_asgi.transports.exchange import Reply, TooLarge
from mcp_asgi_starlette.caller import StarletteCaller

EXCHANGE = "mcp_asgi.exchange"


class StarletteExchange(AsgiExchange):
    caller: StarletteCaller
    # If set, a standing stream is left here, to be sent once the dependencies have been closed.
    postponed: list[Reply] | None = None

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
        exchange = self._exchange
        if self.raw_headers:
            exchange.added_headers = [*exchange.added_headers, *self.raw_headers]
        if exchange.postponed is not None and self._reply.stream is not None:
            exchange.postponed.append(self._reply)
        else:
            await exchange.send_reply(self._reply)
        if self.background is not None:
            await self.background()


async def guarded_response(
    endpoint: Endpoint, request: Request, guarded: Callable[[Request], Any]
) -> Response:
    """Return what the guarded endpoint answers, or the translation of a guard's refusal."""
    exchange = request.scope[EXCHANGE]
    exchange.caller.request = request
    reply = endpoint.screen(exchange) or (endpoint.login and await endpoint.log_in(exchange))
    if not reply:
        try:
            outcome = guarded(request)
            outcome = await outcome if isawaitable(outcome) else outcome
        except Exception as problem:
            if exchange.reached:
                raise
            outcome = problem
        if exchange.reached:
            return outcome  # type: ignore[no-any-return]
        reply = await endpoint.refuse(exchange, outcome)
    return ReplyResponse(exchange, reply)


def guarded_view(endpoint: Endpoint, guards: Sequence[Any]) -> Callable[[Request], Any]:
    """The endpoint as a view inside its decorators."""

    async def view(request: Request) -> Response:
        exchange = request.scope[EXCHANGE]
        return ReplyResponse(exchange, await endpoint.handle(exchange))

    return decorate(view, guards)
