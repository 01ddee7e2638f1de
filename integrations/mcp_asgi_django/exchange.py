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

from mcp_asgi.runtime.waiting import spawn
from mcp_asgi.transports.exchange import Reply
from mcp_asgi.wsgi import Body, WsgiExchange
from mcp_asgi_django.caller import DjangoCaller
from mcp_asgi_django.paused import pause


class DjangoExchange(WsgiExchange):
    """On ASGI too the view runs on a thread, and `META` is as good as an environ."""

    caller: DjangoCaller
    body: Body | None = None
    runner: Any = None  # Set by our own ASGI handler, which finishes bodies itself.

    def __init__(self, request: Any, route: str, path_params: Mapping[str, Any]) -> None:
        self._request = request
        on_asgi = isinstance(request, ASGIRequest)
        self.runner = getattr(request, "mcp_runner", None)
        loop = self.runner.attach(self) if self.runner else self._attach() if on_asgi else None
        super().__init__(
            DjangoCaller(request, path_params, loop), route, request.META, request.path
        )
        if on_asgi:
            self.environ = None

    @property
    def scheme(self) -> str:
        return str(self._request.scheme)

    def _attach(self) -> asyncio.AbstractEventLoop | None:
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

    def look(self, _: object = None) -> None:
        if self.runner is not None:
            self.runner.look()
        super().look()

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


def respond(exchange: DjangoExchange, reply: Reply, body: Body | None = None) -> HttpResponseBase:
    response = _response(exchange, reply, body)
    if cookies := exchange.caller.cookies:
        response.cookies.update(cookies)
    return response


def _response(exchange: DjangoExchange, reply: Reply, body: Body | None) -> HttpResponseBase:
    if body is None:
        return HttpResponse(reply.body, status=reply.status, headers=reply.headers)
    exchange.body = body
    pause(body, exchange.caller.session)
    if exchange.environ is not None:
        return StreamingHttpResponse(body, status=reply.status, headers=reply.headers)
    # Django ends a response only with its body. Until then the connection would be stuck.
    closing = {"Connection": "close"} if reply.status == 202 else {}
    chunks = _on_loop(exchange, body)
    return StreamingHttpResponse(chunks, status=reply.status, headers=reply.headers | closing)


async def _on_loop(exchange: DjangoExchange, body: Body) -> AsyncIterator[bytes]:
    """The handler goes on, on its thread, while the loop sends what it writes."""
    try:
        if exchange.head is not None:
            finishing = exchange.runner.finished if exchange.runner else spawn(_finish(body))
            finishing.add_done_callback(lambda _: exchange.end())
            yield body.head.body
            async for chunk in exchange.written():
                yield chunk
            await asyncio.shield(finishing)
        reply = body.stepper.result
        yield reply.body
        if reply.stream is not None:
            async with aclosing(reply.stream):
                async for chunk in reply.stream:
                    yield chunk
    finally:
        exchange.disconnect()


async def _finish(body: Body) -> None:
    await sync_to_async(body.finish)()
