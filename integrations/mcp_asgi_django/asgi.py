"""Django's ASGI handler inside the wrapper, and several times faster on MCP routes.

Under ASGI, Django hops to a thread and back for each synchronous middleware and signal. For
MCP routes this handler hops once, and runs all of it there, as under WSGI. A standing stream
then lives on the loop, with no thread.
"""

import asyncio
import io
import os
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import django
from asgiref.sync import SyncToAsync
from django.conf import settings
from django.core import signals
from django.core.handlers.asgi import ASGIHandler, get_script_prefix
from django.core.handlers.base import BaseHandler
from django.http import HttpResponseBase
from django.urls import Resolver404, URLResolver, get_resolver, set_script_prefix

from mcp_asgi.host import (
    DISCARD_BYTES,
    AsgiWrapper,
    Disconnected,
    Endpoint,
    Receive,
    Scope,
    TooLarge,
    exceeds,
    headers_of,
    in_thread,
    pool,
    read_body,
    split_path,
)
from mcp_asgi_django.exchange import DjangoExchange
from mcp_asgi_django.failures import HANDLER

# Threads are made as needed, and Django's own handler has no limit at all.
_MAX_THREADS = 2000


def get_asgi_application() -> ASGIHandler:
    """Use this in `asgi.py`, in place of Django's function of the same name."""
    django.setup(set_prefix=False)
    return McpASGIHandler()


@lru_cache(1024)
def _endpoint_at(resolver: URLResolver, path: str) -> Endpoint | None:
    try:
        return getattr(resolver.resolve(path).func, "mcp_endpoint", None)
    except Resolver404:
        return None


class McpASGIHandler(ASGIHandler):
    def __init__(self) -> None:
        super().__init__()
        self.synchronous = BaseHandler()
        self.synchronous.load_middleware(is_async=False)

    async def handle(self, scope: Any, receive: Any, send: Any) -> None:
        """Django calls this from `__call__`, where Sentry and tracers hook in."""
        endpoint = _endpoint_at(get_resolver(settings.ROOT_URLCONF), split_path(scope)[1])
        usual: Any = super().handle
        wrapper = AsgiWrapper(scope, receive, send)
        scope[HANDLER] = self if endpoint is None else self.synchronous
        if endpoint is not None:
            with suppress(Disconnected):
                body = await _bounded_body(scope, receive, endpoint.max_body_size)
                await wrapper.run(partial(self._handle_on_one_thread, wrapper, body), receive)
        elif scope["method"] == "POST":  # Middleware may yet choose a URLconf with an endpoint.
            await wrapper.run(usual, partial(_receive, wrapper, receive))
        else:
            await usual(scope, receive, send)

    async def _handle_on_one_thread(
        self, wrapper: AsgiWrapper, body: bytes, scope: Scope, receive: Receive, send: Any
    ) -> None:
        on_thread = partial(self._get_response_on_thread, wrapper, scope, body)
        try:
            response = await in_thread(pool("django", _MAX_THREADS), on_thread)
        except asyncio.CancelledError:
            wrapper.disconnect()
            raise
        if response.streaming:
            wrapper.poll_disconnect()
        await self.send_response(response, send)

    def _get_response_on_thread(
        self, wrapper: AsgiWrapper, scope: Scope, body: bytes
    ) -> HttpResponseBase:
        # Async middleware must run on the server's loop, where its connections are.
        SyncToAsync.threadlocal.main_event_loop = wrapper.loop
        SyncToAsync.threadlocal.main_event_loop_pid = os.getpid()
        set_script_prefix(get_script_prefix(scope))
        signals.request_started.send(sender=ASGIHandler, scope=scope)
        request, response = self.create_request(scope, io.BytesIO(body))
        if request is not None:
            response = self.synchronous.get_response(request)
        assert response is not None
        response._handler_class = ASGIHandler  # type: ignore[attr-defined]
        response.close()
        if isinstance(exchange := wrapper.exchange, DjangoExchange):
            exchange.holds_thread = False
        return response


async def _receive(wrapper: AsgiWrapper, receive: Receive) -> Scope:
    """Django would cancel its middleware at a disconnect, while the handler's thread went on."""
    message = await receive()
    if message["type"] == "http.disconnect" and (exchange := wrapper.exchange) is not None:
        exchange.disconnect()
        await asyncio.Future()  # Django cancels this wait once it has sent the response.
    return message


async def _bounded_body(scope: Scope, receive: Receive, limit: int) -> bytes:
    """For a body over the limit, return just enough for the endpoint to refuse it."""
    if exceeds(headers_of(scope).get("content-length"), limit + DISCARD_BYTES):
        return b""
    try:
        return await read_body(receive, limit)
    except TooLarge:
        return bytes(limit + 1)
