"""Send a handler's events around an ASGI app's middleware, and a failed run's reply after it.

A call that ends in plain JSON is awaited and nothing more. Tasks start only when needed: one
to send events while the handler runs, and one to notice a disconnect.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from contextlib import aclosing
from contextvars import Context
from functools import lru_cache
from typing import Any

from mcp_asgi.http.exchange import WRAPPER, Exchange, HostResponse, Wrapper
from mcp_asgi.protocol.replies import HEARTBEAT, Reply
from mcp_asgi.runtime import timers
from mcp_asgi.runtime.waiting import Signal, soon

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Scope]]
Send = Callable[[Scope], Awaitable[None]]
AsgiApp = Callable[[Scope, Receive, Send], Awaitable[None]]

_SMALL_BYTES = 2**14
# After an event, those that follow this closely share a packet, which costs more than they do.
_GATHER_SECONDS = 0.01


class AsgiWrapper(Wrapper):
    _host_response: HostResponse | None = None  # The host's response, if it is being kept back.
    _reply: Reply | None = None  # What the client gets in its place.
    _sender: asyncio.Task[None] | None = None
    _watcher: asyncio.Task[None] | None = None
    _stopping = _closed = False

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.loop = asyncio.get_running_loop()
        self._scope = scope
        self._receive = receive
        self._send = send

    # Around the host

    async def run(self, app: AsgiApp, receive: Receive) -> None:
        self._scope[WRAPPER] = self
        try:
            try:
                await app(self._scope, receive, self._host_sends)
            except Exception as problem:
                if self.exchange is None or not self.exchange.overrides_host:
                    raise
                await self.host_raised(self.exchange, problem)
            else:
                if self.exchange is not None and self.exchange.overrides_host:
                    await self.finish(self.exchange)
        finally:
            self._scope.pop(WRAPPER, None)
            self.close()

    def _host_sends(self, message: Scope) -> Awaitable[None]:
        exchange = self.exchange
        if exchange is None or not exchange.overrides_host:
            return self._send(message)
        return self._keep_back(exchange, message)

    async def _keep_back(self, exchange: Exchange, message: Scope) -> None:
        if message["type"] == "http.response.start":
            self._host_response = HostResponse(
                message["status"], decoded(message.get("headers", ()))
            )
        elif self._host_response is not None and message["type"] == "http.response.body":
            self._host_response.body += message.get("body", b"")
            if not message.get("more_body"):
                # The reply goes now, as a view's would. Background tasks may follow.
                await self._conclude(exchange, self._host_response)

    async def host_raised(self, exchange: Exchange, problem: Exception) -> None:
        await self.finish(exchange)
        raise problem

    async def finish(self, exchange: Exchange, *headers: tuple[str, str]) -> None:
        """The host is done. A stream starts only now, so that it keeps nothing of the host open."""
        reply = self._reply or await self._conclude(exchange, HostResponse(500, headers))
        if reply.stream is not None:
            await self.send_reply(reply)

    async def _conclude(self, exchange: Exchange, host_response: HostResponse) -> Reply:
        reply = self._reply = await exchange.conclude(host_response)
        if reply.stream is None:
            await self.send_reply(reply)
        return reply

    def close(self) -> None:
        self._closed = True
        self.exchange = None  # This breaks a cycle, so that the request is freed at once.
        if self._watcher is not None:
            self._watcher.cancel()
        if self._sender is not None:
            self._sender.cancel()

    # Sending

    def send_reply(self, reply: Reply) -> Awaitable[None]:
        """Send the reply, or the rest of it."""
        assert self.exchange is not None
        if self.exchange.head is not None:
            return self._send_rest(self.exchange, self.exchange.head, reply)
        if reply.stream is not None:
            return self.send_stream(self._try_to_send, reply)
        return send_whole(self._try_to_send, reply)

    async def _send_rest(self, exchange: Exchange, head: Reply, reply: Reply) -> None:
        self._stopping = True
        if self._sender is None:  # The handler has ended without ever letting the loop run.
            await self._send_head(head)
        else:
            if exchange.outbox is not None:
                exchange.outbox.close()
            self._ended.set()
            await self._sender
        if head.status == 202:
            return
        reply.body = exchange.take_events() + reply.body
        if reply.stream is None:
            await self._try_to_send({"type": "http.response.body", "body": reply.body})
        else:
            await self.send_stream(self._send_without_head, reply)

    async def send_stream(self, send: Send, reply: Reply) -> None:
        assert reply.stream is not None
        self.poll_disconnect()
        await send(start_message(reply))
        await send(_chunk(reply.body))
        async with aclosing(reply.stream):
            async for chunk in reply.stream:
                await send(_chunk(chunk))
        await send({"type": "http.response.body"})

    async def _send_without_head(self, message: Scope) -> None:
        if message["type"] != "http.response.start":
            await self._try_to_send(message)

    async def _try_to_send(self, message: Scope) -> None:
        try:
            await self._send(message)
        except OSError:
            self.disconnect()

    # Events, while the handler runs

    def can_acknowledge(self) -> bool:
        return True

    def send_head(self) -> None:
        self._ended = Signal()
        # The handler's context may be that of a thread on which waits block, so it stays behind.
        Context().run(soon, self.loop, self._start_sender)

    def _start_sender(self) -> None:
        if not self._stopping and self.exchange is not None:
            self._sender = self.loop.create_task(self._send_events(self.exchange))

    def _send_head(self, head: Reply) -> Awaitable[None]:
        if head.status == 202:
            return send_whole(self._try_to_send, head)
        return self._try_to_send(start_message(head))

    async def _send_events(self, exchange: Exchange) -> None:
        assert exchange.head is not None
        await self._send_head(exchange.head)
        while exchange.outbox is not None and not exchange.outbox.closed:
            if events := exchange.take_events():
                await self._try_to_send(_chunk(events))
                await self._ended.wait(_GATHER_SECONDS)
            elif not await exchange.outbox.signal.wait(timers.heartbeat):
                await self._try_to_send(_chunk(HEARTBEAT))

    # Noticing a disconnect

    def poll_disconnect(self, _: object = None) -> None:
        """Start to watch. This is safe from any thread, and more than once."""
        if self._watcher is None:
            soon(self.loop, self._start_watcher)

    def _start_watcher(self) -> None:
        if self._watcher is None and not self._closed:
            self._watcher = self.loop.create_task(self._watch())

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.disconnect()

    def disconnect(self) -> None:
        if self.exchange is not None:
            self.exchange.disconnect()


async def send_whole(send: Send, reply: Reply, pause: bool = True) -> None:
    start = start_message(reply)
    if reply.needs_length():
        start["headers"].append((b"content-length", b"%d" % len(reply.body)))
    if pause and len(reply.body) < _SMALL_BYTES:
        # Let the requests that came with this one be worked out first. Each write goes through
        # the kernel, and code that runs between two of them finds the CPU's caches cold.
        await asyncio.sleep(0)
    await send(start)
    await send({"type": "http.response.body", "body": reply.body})


def start_message(reply: Reply) -> Scope:
    headers = list(map(_cached_header, reply.headers.items()))
    if reply.host_headers:
        headers += map(_raw_header, reply.host_headers)
    return {"type": "http.response.start", "status": reply.status, "headers": headers}


def decoded(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


def _chunk(body: bytes) -> Scope:
    return {"type": "http.response.body", "body": body, "more_body": True}


def _raw_header(header: tuple[str, str]) -> tuple[bytes, bytes]:
    return header[0].lower().encode(), header[1].encode("latin-1")


_cached_header = lru_cache(64)(_raw_header)
