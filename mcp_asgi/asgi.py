"""Run the endpoint on an event loop. The Starlette adapter builds on this too.

A call that ends in plain JSON is awaited and nothing more. Tasks start only when needed: one
to send events while the handler runs, and one to notice a disconnect.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from contextlib import aclosing
from functools import lru_cache
from itertools import chain, repeat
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

_SMALL_BYTES = 2**14
_LATIN_1 = repeat("latin-1")


def headers_of(scope: Scope) -> dict[str, str]:
    pairs: RawHeaders = scope["headers"]
    texts = map(bytes.decode, chain.from_iterable(pairs), _LATIN_1)
    headers = dict(zip(texts, texts))  # noqa: B905  Names and values alternate.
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
    chunks, size, more = [], 0, True
    while more:
        message = await receive()
        if message["type"] != "http.request":
            raise Disconnected
        chunks.append(chunk := message.get("body", b""))
        size, more = size + len(chunk), message.get("more_body", False)
        if size > limit:
            raise TooLarge(limit)
    return b"".join(chunks)


class Watched(ABC):
    """Waits for a disconnect. That costs a task, so it starts only once a request takes a while."""

    _loop: asyncio.AbstractEventLoop
    _receive: Receive
    _watcher: asyncio.Task[None] | None = None
    _closed = False

    @abstractmethod
    def disconnect(self) -> None: ...

    def look(self, _: object = None) -> None:
        """Safe from any thread, and more than once."""
        if self._watcher is None:
            soon(self._loop, self._start_watching)

    def _start_watching(self) -> None:
        if self._watcher is None and not self._closed:
            self._watcher = self._loop.create_task(self._watch())

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.disconnect()

    def close(self) -> None:
        self._closed = True
        if self._watcher is not None:
            self._watcher.cancel()


class AsgiExchange(Exchange, Watched):
    added_headers: Iterable[tuple[bytes, bytes]] = ()  # The host's own, such as cookies.
    _sender: asyncio.Task[None] | None = None
    _last: bytes | None = None  # For the sender to end on, in one write.

    def __init__(
        self, caller: Caller, route: str, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self.caller = caller
        self.route = route
        self.method = scope["method"]
        self.path = "".join(split_path(scope)) if scope.get("root_path") else scope["path"]
        self.headers = headers_of(scope)
        self._scope = scope
        self._receive = receive
        self._send = send
        self._loop = asyncio.get_running_loop()

    look = Watched.look

    @property
    def scheme(self) -> str:
        return str(self._scope.get("scheme", "http"))

    @property
    def query(self) -> str:
        return str(self._scope.get("query_string", b""), "latin-1")

    @property
    def address(self) -> str:
        return str((self._scope.get("client") or ("",))[0])

    def read(self, limit: int) -> Awaitable[bytes]:
        return read_body(self._receive, limit)

    async def acknowledge(self, reply: Reply) -> None:
        super().begin(reply)
        await self._send_whole(reply)
        self._closed = True

    def begin(self, head: Reply) -> None:
        super().begin(head)
        soon(self._loop, self._start_sending)

    def _start_sending(self) -> None:
        if self._sender is None and not self._closed:
            self._sender = self._loop.create_task(self._send_written())

    async def _send_written(self) -> None:
        assert self.head is not None
        await self._try(self._start(self.head))
        await self._relay(self.written())
        if self._last is not None:
            await self._write(self._last, more=False)

    def send_reply(self, reply: Reply) -> Awaitable[None]:
        """Send the reply, or the rest of it."""
        if self.head is None and reply.stream is None:
            return self._send_whole(reply)
        return self._send_stream(reply)

    async def _send_whole(self, reply: Reply) -> None:
        start = self._start(reply)
        if reply.status != 204 and "Content-Length" not in reply.headers:
            start["headers"].append((b"content-length", b"%d" % len(reply.body)))
        if len(reply.body) < _SMALL_BYTES:
            # Let the requests that came with this one be worked out first. Each write goes through
            # the kernel, and code that runs between two of them finds the CPU's caches cold.
            await asyncio.sleep(0)
        try:
            await self._send(start)
            await self._send({"type": "http.response.body", "body": reply.body})
        except OSError:
            self.disconnect()

    async def _send_stream(self, reply: Reply) -> None:
        if self._closed:
            return
        if self.head is None:
            await self._try(self._start(reply))
        else:
            self._start_sending()
            if reply.stream is None:
                self._last = b"".join([*self.outbox.take(), reply.body])
            self.end()
            assert self._sender is not None
            await self._sender
        if reply.stream is not None:
            self.look()
            await self._write(reply.body)
            await self._relay(reply.stream)
            await self._write(b"", more=False)

    def close(self) -> None:
        super().close()
        if self._sender is not None:
            self._sender.cancel()

    async def _relay(self, chunks: Chunks) -> None:
        async with aclosing(chunks):
            async for chunk in chunks:
                await self._write(chunk)

    def _start(self, reply: Reply) -> Scope:
        headers = [*map(_raw_header, reply.headers.items()), *self.added_headers]
        return {"type": "http.response.start", "status": reply.status, "headers": headers}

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
