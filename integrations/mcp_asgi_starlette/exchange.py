"""Starlette's request and response."""

from collections.abc import Awaitable, Callable, Sequence
from inspect import isawaitable
from typing import Any

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mcp_asgi.host import (
    WRAPPER,
    AsgiApp,
    AsgiExchange,
    Endpoint,
    Receive,
    Reply,
    Scope,
    Send,
    TooLarge,
    decoded,
    decorate,
    send_whole,
)
from mcp_asgi_starlette.caller import StarletteCaller
from mcp_asgi_starlette.wrapper import StarletteWrapper, install


class StarletteExchange(AsgiExchange):
    caller: StarletteCaller
    supervises_streams = True
    body_waits = True

    async def read(self, limit: int) -> bytes:
        request = self.caller.request
        if not hasattr(request, "_body"):  # Else a guard has read it.
            request._body = await super().read(limit)
        elif len(request._body) > limit:
            raise TooLarge(limit)
        return request._body  # type: ignore[no-any-return]

    async def drain(self, at_most: int) -> None:
        if not hasattr(self.caller.request, "_body"):
            await super().drain(at_most)

    def validated_host(self) -> str | None:
        hosts = self.caller.middleware_options("TrustedHostMiddleware").get("allowed_hosts")
        return self.headers.get("host") if hosts and "*" not in hosts else None


def serve_route(
    view: AsgiApp, caller: StarletteCaller, route: str, scope: Scope, receive: Receive, send: Send
) -> Awaitable[None]:
    """Run one of the endpoint's routes. The view finds its exchange with `exchange_of`."""
    exchange = StarletteExchange(caller, route, scope, receive)
    if (wrapper := scope.get(WRAPPER)) is not None:
        exchange.attach(wrapper)
        return view(scope, receive, send)
    # An endpoint that was mounted on a router may meet its app only now. For this one request,
    # middleware would take an event for the view's end.
    install(app := scope.get("app"))
    caller.holds_events = bool(getattr(app, "user_middleware", None))
    wrapper = StarletteWrapper(scope, receive, send)
    exchange.attach(wrapper)
    return wrapper.run(view, receive)


def exchange_of(scope: Scope) -> Any:
    return scope[WRAPPER].exchange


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
        if added := [*exchange.caller.response_headers(), *decoded(self.raw_headers)]:
            reply = replace(reply, host_headers=added)
        await send_reply(exchange, reply, send)
        if self.background is not None:
            await self.background()


def send_reply(exchange: StarletteExchange, reply: Reply, send: Send) -> Awaitable[None]:
    """Send a reply through the app's middleware, as any response goes."""
    if reply.stream is None:
        return send_whole(send, reply, pause=exchange.head is None)
    return exchange.wrapper.send_stream(send, reply)


def failed_response(exchange: StarletteExchange) -> Response:
    """End the view as one that has failed. The wrapper gives the client MCP's reply."""
    failure = exchange.caller.failure
    assert failure is not None
    if failure.is_http_error and not isinstance(failure.exception, HTTPException):
        return Response(status_code=failure.status)  # The app has made a response of it already.
    raise failure.exception  # A mere status would not stop a commit that follows no exception.


async def guarded_response(
    endpoint: Endpoint, guarded: Callable[[Request], Any], request: Request
) -> Response:
    """Return what the guarded endpoint answers, or the translation of a guard's refusal."""
    exchange = exchange_of(request.scope)
    exchange.caller.request = request
    if reply := endpoint.check_origin(exchange) or (
        endpoint.needs_log_in and await endpoint.log_in(exchange)
    ):
        return ReplyResponse(exchange, reply)
    try:
        outcome = guarded(request)
        outcome = await outcome if isawaitable(outcome) else outcome
    except Exception as problem:
        outcome = problem
        if exchange.reached:
            await exchange.fail(problem)
        elif endpoint.is_page(exchange.route):
            raise
    if not exchange.reached and not endpoint.is_page(exchange.route):
        return ReplyResponse(exchange, await endpoint.refuse(exchange, outcome))
    return outcome if exchange.caller.failure is None else failed_response(exchange)


def guarded_view(endpoint: Endpoint, guards: Sequence[Any]) -> Callable[[Request], Any]:
    """The endpoint as a view inside its decorators, which see a failed run as an exception."""

    async def view(request: Request) -> Response:
        exchange = exchange_of(request.scope)
        reply = await endpoint.handle(exchange)
        if exchange.caller.failure is not None:
            raise exchange.caller.failure.exception
        return ReplyResponse(exchange, reply)

    return decorate(view, guards)
