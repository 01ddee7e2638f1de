"""Run the endpoint on an event loop. The Starlette adapter builds on this too.

A call that ends in plain JSON is awaited and nothing more. Tasks start only when needed: one
to send events while the handler runs, and one to notice a disconnect.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from contextlib import aclosing
from functools import lru_cache
from typing import Any, Unpack

from mcp_asgi.bare import BareCaller, Request, Router, serve_bare
from mcp_asgi.runtime.waiting import soon
from mcp_asgi.server.caller import Caller
from mcp_asgi.transports.endpoint import Endpoint, MountOptions
from mcp_asgi.transports.exchange import Chunks, Disconnected, Exchange, Reply, TooLarge

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Scope]]
Send = Callable[[Scope], Awaitable[None]]
AsgiApp = Callable[[Scope, Receive, Send], Awaitable[None]]
RawHeaders = list[tuple[bytes, bytes]]


def headers_of(scope: Scope) -> dict[str, str]:
    pairs: RawHeaders = scope["headers"]
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in pairs}
    if len(headers) < len(pairs):  # Join repeats, as WSGI does: neither copy may win unseen.
        repeats: dict[str, list[str]] = {}
        for name, value in pairs:
            repeats.setdefault(name.decode("latin-1"), []).append(value.decode("latin-1"))
        return {name: ("; " if name == "cookie" else ",").join(v) for name, v in repeats.items()}
    return headers


def split_path(scope: Scope) -> tuple[str, str]:
    """Return the prefix and the rest. Servers differ on whether `path` includes `root_path`."""
    root, path = scope.get("root_path", "").rstrip("/"), scope["path"]
    return root, path[len(root) :] if (path + "/").startswith(root + "/") else path


async def read_body(receive: Receive, limit: int) -> bytes:
    chunks, size = [], 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise Disconnected
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size > limit:
            raise TooLarge(limit)
        if not message.get("more_body"):
            return b"".join(chunks)


class Watch:
    """Waits for a disconnect. It costs a task, so it starts only once a request takes a while."""

    __slots__ = ("_ended", "_loop", "_receive", "_task")

    def __init__(self, loop: asyncio.AbstractEventLoop, receive: Receive) -> None:
        self._loop = loop
        self._receive = receive
        self._task: asyncio.Task[None] | None = None
        self._ended = False

    def start(self, on_disconnect: Callable[[], None]) -> None:
        """Safe from any thread, and more than once."""
        if self._task is None:
            soon(self._loop, self._start, on_disconnect)

    def _start(self, on_disconnect: Callable[[], None]) -> None:
        async def watch() -> None:
            while (await self._receive())["type"] != "http.disconnect":
                pass
            on_disconnect()

        if self._task is None and not self._ended:
            self._task = self._loop.create_task(watch())

    def end(self) -> None:
        self._ended = True
        if self._task is not None:
            self._task.cancel()


class AsgiExchange(Exchange):
    added_headers: Iterable[tuple[bytes, bytes]] = ()  # The host's own, such as cookies.
    _sender: asyncio.Task[None] | None = None
    _closed = False

    def __init__(
        self, caller: Caller, route: str, scope: Scope, receive: Receive, send: Send
    ) -> None:
        super().__init__(caller, route)
        self.method = scope["method"]
        self.scheme = scope.get("scheme", "http")
        self.path = "".join(split_path(scope))
        self.query = scope.get("query_string", b"").decode("latin-1")
        self.address = (scope.get("client") or ("",))[0]
        self.headers = headers_of(scope)
        self._receive = receive
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._watch = Watch(self._loop, receive)

    def read(self, limit: int) -> Awaitable[bytes]:  # type: ignore[override]
        return read_body(self._receive, limit)

    async def acknowledge(self, reply: Reply) -> None:
        super().begin(reply)
        await self._start(reply, whole=True)
        await self._write(reply.body, more=False)
        self._closed = True

    def begin(self, head: Reply) -> None:
        super().begin(head)
        soon(self._loop, self._start_sending)

    def look(self, _: object = None) -> None:
        self._watch.start(self.disconnect)

    def _start_sending(self) -> None:
        if self._sender is None and not self._closed:
            self._sender = self._loop.create_task(self._send_written())

    async def _send_written(self) -> None:
        assert self.head is not None
        await self._start(self.head, whole=False)
        await self._relay(self.written())

    async def send_reply(self, reply: Reply) -> None:
        """Send the reply, or the rest of it."""
        if self._closed:
            return
        if self.head is not None:
            self._start_sending()
            self.outbox.put(reply.body)
            self.outbox.close()
            assert self._sender is not None
            await self._sender
        else:
            await self._start(reply, whole=reply.stream is None)
            if reply.stream is None:
                await self._write(reply.body, more=False)
                return
            await self._write(reply.body)
        if reply.stream is not None:
            self.look()
            await self._relay(reply.stream)
        await self._write(b"", more=False)

    def close(self) -> None:
        self._closed = True
        self._watch.end()
        if self._sender is not None:
            self._sender.cancel()

    async def _relay(self, chunks: Chunks) -> None:
        async with aclosing(chunks):
            async for chunk in chunks:
                await self._write(chunk)

    def _start(self, reply: Reply, whole: bool) -> Awaitable[None]:
        headers = raw_headers(reply, whole) + list(self.added_headers)
        return self._try(
            {"type": "http.response.start", "status": reply.status, "headers": headers}
        )

    def _write(self, body: bytes, more: bool = True) -> Awaitable[None]:
        return self._try({"type": "http.response.body", "body": body, "more_body": more})

    async def _try(self, message: Scope) -> None:
        try:
            await self._send(message)
        except OSError:
            self.disconnect()


@lru_cache(64)
def _raw_header(header: tuple[str, str]) -> tuple[bytes, bytes]:
    return header[0].lower().encode(), header[1].encode("latin-1")


def raw_headers(reply: Reply, whole: bool) -> RawHeaders:
    headers = list(map(_raw_header, reply.headers.items()))
    if whole and reply.status != 204 and "Content-Length" not in reply.headers:
        headers.append((b"content-length", b"%d" % len(reply.body)))
    return headers


def asgi_app(
    server: Any,
    path: str = "/mcp",
    *,
    auth: Any,
    fallback: AsgiApp | None = None,
    **options: Unpack[MountOptions],
) -> AsgiApp:
    """Return an ASGI app that serves MCP at `path`, and passes all else to `fallback`.

    `auth` is a function from the request to a user or None, a list of those, or None.
    """
    router = Router(Endpoint(server, path, auth, options))

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        found = router.match(split_path(scope)[1]) if scope["type"] == "http" else None
        if not found:
            return await (fallback or _nothing_here)(scope, receive, send)
        request = Request(found[1])
        request.scope = scope
        exchange = AsgiExchange(BareCaller(request), found[0], scope, receive, send)
        try:
            return await exchange.send_reply(await serve_bare(router.endpoint, exchange))
        finally:
            exchange.close()

    return app


async def _nothing_here(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "http":
        await AsgiExchange(Caller(), "", scope, receive, send).send_reply(Router.not_found)
    elif scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    else:
        event = ""
        while event != "lifespan.shutdown":
            event = (await receive())["type"]
            await send({"type": f"{event}.complete"})
