"""The wrapper as the outermost middleware, so that all other middleware is around the handler."""

from collections.abc import Awaitable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.applications import Starlette
from starlette.responses import Response

from mcp_asgi.host import (
    WRAPPER,
    AsgiApp,
    AsgiWrapper,
    Chunks,
    Exchange,
    Receive,
    Reply,
    Scope,
    Send,
    Unexpected,
    get_logger,
    is_or_holds,
    opened_request,
    start_message,
    timers,
)

logger = get_logger()

_CRASH = "mcp_asgi.crash"
# What the lifespan of each running app has yielded. A server gives that only to its own requests.
LIFESPAN_STATES: WeakKeyDictionary[Starlette, Scope] = WeakKeyDictionary()


class McpMiddleware:
    """Lets a handler's events out past other middleware, and shows it a failed run as failed.

    `mount` adds it to its app. Add it yourself, last, to an app that has that one mounted in it.
    """

    def __init__(self, app: AsgiApp) -> None:
        self.app = app

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if _CRASH in scope:
            raise scope[_CRASH]
        if scope.get("method") != "POST":
            if scope["type"] == "lifespan" and "app" in scope:
                LIFESPAN_STATES[scope["app"]] = scope.get("state", {})
            return self.app(scope, receive, send)
        if WRAPPER in scope or opened_request(scope):
            return self._without_wrapper(scope, receive, send)
        return StarletteWrapper(scope, receive, send).run(self.app, receive)

    async def _without_wrapper(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve a request that an outer app has wrapped already, or one that has no client.

        This app's error middleware would report a tool error as a crash, so it gets a status.
        """
        try:
            await self.app(scope, receive, send)
        except Exception as problem:
            served = opened_request(scope) or scope[WRAPPER].exchange
            failure = served.caller.failure if served and served.caller else None
            if not failure or failure.is_crash or not is_or_holds(problem, failure.exception):
                raise
            await Response(status_code=failure.status)(scope, receive, send)


def install(app: object) -> None:
    """Put the wrapper around all of the app's middleware, also that which is added later."""
    if not isinstance(app, Starlette):
        return
    if app.middleware_stack is not None:
        _insert(app.middleware_stack)
    elif "build_middleware_stack" not in vars(app):
        build = app.build_middleware_stack
        app.build_middleware_stack = lambda: _insert(build())  # type: ignore[method-assign]


def _insert(stack: Any) -> Any:
    """Starlette's error middleware stays outside, so that it hears only of real crashes."""
    if not isinstance(stack.app, McpMiddleware):
        stack.app = McpMiddleware(stack.app)
    return stack


class StarletteWrapper(AsgiWrapper):
    async def host_raised(self, exchange: Exchange, problem: Exception) -> None:
        failure = exchange.caller.failure
        is_ours = failure is not None and is_or_holds(problem, failure.exception)
        if failure is not None and is_ours and not failure.is_crash:
            await self.finish(exchange)
        elif exchange.head is None:
            # The error handler, Sentry and the server get it as from a view. The server then
            # drops the connection, so the client must not send another request on it.
            await self.finish(exchange, ("Connection", "close"))
            raise problem
        else:
            # It is too late to warn the client, so the server must not get the exception.
            await _report(self._scope, self._receive, problem)
            if not is_ours:
                Unexpected(problem, "a request").log()
            await self.finish(exchange)

    async def send_stream(self, send: Send, reply: Reply) -> None:
        """sse-starlette pings a standing stream, and notices a client that goes or stalls."""
        assert self.exchange is not None and reply.stream is not None
        if not self.exchange.supervises_streams:
            return await super().send_stream(send, reply)
        try:
            await _event_source(reply, reply.stream)(self._scope, self._receive, send)
        except SendTimeoutError:
            logger.warning("Cut off a stream whose client has stopped reading")
        except OSError:
            pass  # This is how some servers say that the client has gone.
        finally:
            self.disconnect()
            await reply.stream.aclose()
        return None


def _event_source(reply: Reply, stream: Chunks) -> EventSourceResponse:
    response = EventSourceResponse(
        _chunks(reply.body, stream),
        ping=timers.heartbeat,
        ping_message_factory=lambda: ServerSentEvent(comment="", sep="\n"),
        send_timeout=timers.stall,
        # At shutdown a stream ends by itself, once the calls that it carries have ended.
        shutdown_grace_period=float("inf"),
    )
    response.raw_headers = start_message(reply)["headers"]
    return response


async def _report(scope: Scope, receive: Receive, problem: Exception) -> None:
    """Raise an exception through the app's outermost layers, which have Sentry and the handler.

    The wrapper raises it at once, so none of the app's own middleware runs again.
    """

    async def discard(message: Scope) -> None:
        pass

    if isinstance(app := scope.get("app"), Starlette):
        install(app)
        with suppress(Exception):
            await app({**scope, _CRASH: problem}, receive, discard)


async def _chunks(first: bytes, stream: Chunks) -> Chunks:
    if first:
        yield first
    async for chunk in stream:
        yield chunk
