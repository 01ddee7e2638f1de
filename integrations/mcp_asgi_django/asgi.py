"""A drop-in for Django's ASGI handler that is several times faster on MCP routes.

Under ASGI, Django hops to a thread and back for each synchronous middleware and signal. For
MCP routes this handler hops once, and runs all of it there, as under WSGI. A standing stream
then lives on the loop, with no thread.
"""

import asyncio
import io
import os
from contextlib import suppress
from contextvars import copy_context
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

from mcp_asgi.asgi import Receive, Scope, Watched, read_body, split_path
from mcp_asgi.protocol.headers import exceeds
from mcp_asgi.runtime.pools import pool
from mcp_asgi.runtime.waiting import soon
from mcp_asgi.transports.endpoint import Endpoint
from mcp_asgi.transports.exchange import Disconnected, TooLarge
from mcp_asgi_django.exchange import DjangoExchange

# Threads are made as needed, and Django's own handler has no limit at all.
_MAX_THREADS = 2000


def get_asgi_application() -> ASGIHandler:
    """Use this in `asgi.py`, in place of Django's function of the same name."""
    django.setup(set_prefix=False)
    return _Handler()


@lru_cache(1024)
def _endpoint_at(resolver: URLResolver, path: str) -> Endpoint | None:
    try:
        return getattr(resolver.resolve(path).func, "mcp_endpoint", None)
    except Resolver404:
        return None


class _Handler(ASGIHandler):
    def __init__(self) -> None:
        super().__init__()
        self.synchronous = BaseHandler()
        self.synchronous.load_middleware(is_async=False)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        path = split_path(scope)[1] if scope["type"] == "http" else ""
        endpoint = _endpoint_at(get_resolver(settings.ROOT_URLCONF), path) if path else None
        if endpoint is None:
            return await super().__call__(scope, receive, send)
        with suppress(Disconnected):
            body = await _bounded_body(scope, receive, endpoint.max_body_size)
            await _Run(self, scope, receive).serve(body, send)
        return None


async def _bounded_body(scope: Scope, receive: Receive, limit: int) -> bytes:
    """For a body over the limit, return just enough for the endpoint to refuse it."""
    if exceeds(dict(scope["headers"]).get(b"content-length", b"").decode("latin-1"), limit):
        return b""
    try:
        return await read_body(receive, limit)
    except TooLarge:
        return bytes(limit + 1)


class _Run(Watched):
    """One request: its synchronous part on one thread, and its sending on the loop."""

    def __init__(self, handler: _Handler, scope: Scope, receive: Receive) -> None:
        self._handler = handler
        self._scope = scope
        self._loop = asyncio.get_running_loop()
        self._response: asyncio.Future[HttpResponseBase] = self._loop.create_future()
        self.finished: asyncio.Future[None] = self._loop.create_future()
        self._exchange: DjangoExchange | None = None
        self._receive = receive

    def attach(self, exchange: DjangoExchange) -> asyncio.AbstractEventLoop:
        self._exchange = exchange
        return self._loop

    def disconnect(self) -> None:
        if self._exchange is not None:
            self._exchange.disconnect()

    async def serve(self, body: bytes, send: Any) -> None:
        pool("django", _MAX_THREADS).start(partial(copy_context().run, self._on_thread, body))
        try:
            response = await self._response
            if response.streaming:
                self.look()
            await self._handler.send_response(response, send)
            if response.streaming:
                await asyncio.shield(self.finished)
        finally:
            self.close()
            self.disconnect()
            self._exchange = None  # Breaks a cycle, so that the request is freed at once.

    def _on_thread(self, body: bytes) -> None:
        try:
            response = self._get_response(body)
            rest = self._exchange.body if self._exchange and response.streaming else None
            if rest is None or rest.stepper.done:
                response.close()
                soon(self._loop, self._settle, response, True)
                return
            soon(self._loop, self._settle, response, False)
            try:
                rest.finish()
            finally:
                response.close()
                soon(self._loop, self._settle, response, True)
        except BaseException as error:
            soon(self._loop, self._settle, error, True)

    def _get_response(self, body: bytes) -> HttpResponseBase:
        handler, scope = self._handler, self._scope
        # Async middleware must run on the server's loop, where its connections are.
        SyncToAsync.threadlocal.main_event_loop = self._loop
        SyncToAsync.threadlocal.main_event_loop_pid = os.getpid()
        set_script_prefix(get_script_prefix(scope))
        signals.request_started.send(sender=ASGIHandler, scope=scope)
        request: Any
        request, response = handler.create_request(scope, io.BytesIO(body))
        if request is not None:
            request.mcp_runner = self
            response = handler.synchronous.get_response(request)
        assert response is not None
        response._handler_class = ASGIHandler  # type: ignore[attr-defined]
        return response

    def _settle(self, outcome: Any, finished: bool) -> None:
        if finished and not self.finished.done():
            self.finished.set_result(None)
        if self._response.done():
            return
        if isinstance(outcome, BaseException):
            self._response.set_exception(outcome)
        else:
            self._response.set_result(outcome)
