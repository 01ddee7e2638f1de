"""Django's request and response, on WSGI and on ASGI."""

import asyncio
import io
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any

from asgiref.sync import SyncToAsync, sync_to_async
from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse

from mcp_asgi.host import (
    WRAPPER,
    AsgiWrapper,
    Replaced,
    Reply,
    StreamBody,
    WsgiExchange,
    run_blocking,
)
from mcp_asgi_django import failures
from mcp_asgi_django.caller import DjangoCaller


class DjangoExchange(WsgiExchange):
    """The view runs on a thread under ASGI too, and `META` then stands in for the environ."""

    caller: DjangoCaller
    holds_thread = True  # On ASGI, whether Django keeps the view's thread while a stream is open.

    def __init__(self, request: Any, route: str, path_params: Mapping[str, Any]) -> None:
        self._request = request
        caller = DjangoCaller(request, path_params)
        super().__init__(caller, route, request.META, request.path)
        if settings.USE_X_FORWARDED_HOST:
            caller.host_name = request.META.get("HTTP_X_FORWARDED_HOST")
        if isinstance(request, ASGIRequest):
            self.environ, self.scope = None, request.scope
            for key in ("CONTENT_TYPE", "CONTENT_LENGTH"):
                if "HTTP_" + key in request.META:  # Django puts "Content-Type" with capitals there.
                    request.META.setdefault(key, request.META["HTTP_" + key])
            self.attach(wrapper := request.scope.get(WRAPPER))
            caller.server_loop = wrapper.loop if wrapper else self._follow_djangos_handler()
        caller.hides_failures = self.wrapper is None

    @property
    def scheme(self) -> str:
        return str(self._request.scheme)

    def _follow_djangos_handler(self) -> asyncio.AbstractEventLoop | None:
        """Return the server's loop, and arrange to hear of a disconnect.

        Django reports one by cancelling its task. asgiref passes that on to `task_context`.
        """
        local = SyncToAsync.threadlocal
        loop: asyncio.AbstractEventLoop | None = getattr(local, "main_event_loop", None)
        if loop is not None and getattr(local, "task_context", None) is not None:
            cancelled = loop.create_future()
            cancelled.add_done_callback(lambda _: self.disconnect())
            local.task_context.append(cancelled)
        return loop

    def poll_disconnect(self, _: object = None) -> None:
        if isinstance(self.wrapper, AsgiWrapper):
            self.wrapper.poll_disconnect()
        super().poll_disconnect()

    async def read(self, limit: int) -> bytes:
        request, length = self._request, self.headers.get("content-length")
        if not length and self.environ is not None:
            body = await super().read(limit)  # Django takes a chunked body for an empty one.
        else:
            # Not `request.body`, which has a limit of its own that is meant for forms.
            source = io.BytesIO(request.body) if hasattr(request, "_body") else request
            body = self.read_from(source.read, limit, length)
        request._body = body  # For middleware that looks afterwards.
        return body

    def validated_host(self) -> str | None:
        try:
            return None if "*" in settings.ALLOWED_HOSTS else self._request.get_host()
        except DisallowedHost:
            return None

    def trusted_origins(self) -> list[str]:
        return list(settings.CSRF_TRUSTED_ORIGINS)


def respond(exchange: DjangoExchange, reply: Reply) -> HttpResponseBase:
    response: HttpResponseBase
    if reply.stream is None:
        response = HttpResponse(reply.body, status=reply.status, headers=reply.headers)
    else:
        body = (
            _on_loop(exchange, reply) if exchange.environ is None else StreamBody(exchange, reply)
        )
        response = StreamingHttpResponse(body, status=reply.status, headers=reply.headers)
    return _with_cookies(exchange, response)


def _with_cookies(exchange: DjangoExchange, response: HttpResponseBase) -> HttpResponseBase:
    if cookies := exchange.caller.cookies:
        response.cookies.update(cookies)
    return response


def respond_to_failure(exchange: DjangoExchange) -> HttpResponseBase:
    failure, reply = exchange.caller.failure, exchange.reply
    assert failure is not None and reply is not None
    failures.report(exchange.caller.request, failure)
    if exchange.wrapper is None:
        # Middleware could put an error page in the place of a reply that had an error status.
        if failure.is_crash and exchange.caller.session is not None:
            exchange.caller.session.modified = False  # Django saves no session after a crash.
        return respond(exchange, reply)
    return _with_cookies(exchange, failures.failed_response(failure))


def finish_at_close(exchange: DjangoExchange, response: Any) -> None:
    """Do the wrapper's last step without one. Django closes only a response that it has sent."""

    def finish() -> None:
        is_intact = exchange.reply is not None and response.status_code == exchange.reply.status
        run_blocking(exchange.caller.finish(None if is_intact else Replaced()))

    response._resource_closers.append(finish)


async def _on_loop(exchange: DjangoExchange, reply: Reply) -> AsyncIterator[bytes]:
    assert reply.stream is not None
    try:
        if exchange.holds_thread:
            await sync_to_async(exchange.caller.release_connections)()
        yield reply.body
        async with aclosing(reply.stream):
            async for chunk in reply.stream:
                yield chunk
    finally:
        exchange.disconnect()
