"""Run the endpoint on an event loop. The Starlette adapter builds on this too."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import lru_cache
from typing import Unpack

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.http.asgi_wrapper import AsgiApp, AsgiWrapper, Receive, Scope, Send, send_whole
from mcp_asgi.http.bare import BareCaller, Request, Router, serve_bare
from mcp_asgi.http.endpoint import Endpoint
from mcp_asgi.http.exchange import DISCARD_BYTES, Disconnected, Exchange, TooLarge
from mcp_asgi.http.mount import Auth, MountOptions
from mcp_asgi.server.server import AnyServer

_DRAIN_IDLE_SECONDS = 2


@lru_cache(256)
def _header_name(name: bytes) -> str:
    """ASGI recommends lower-case names, and does not require them."""
    return name.decode("latin-1").lower()


def headers_of(scope: Scope) -> dict[str, str]:
    pairs: list[tuple[bytes, bytes]] = scope["headers"]
    headers = {_header_name(name): value.decode("latin-1") for name, value in pairs}
    if len(headers) < len(pairs):  # Join repeats, as WSGI does: neither copy may win unseen.
        repeats: dict[str, list[str]] = {}
        for name, value in pairs:
            repeats.setdefault(_header_name(name), []).append(value.decode("latin-1"))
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
            chunks.clear()
            if more:
                await drain(receive, DISCARD_BYTES)
            raise TooLarge(limit)
    return b"".join(chunks)


async def drain(receive: Receive, at_most: int) -> None:
    """Drop the rest of a body, for as long as it keeps coming."""
    more = True
    with suppress(TimeoutError):
        while more and at_most >= 0:
            async with asyncio.timeout(_DRAIN_IDLE_SECONDS):
                message = await receive()
            at_most -= len(message.get("body", b""))
            more = message.get("more_body", False)


class AsgiExchange(Exchange):
    wrapper: AsgiWrapper
    # Whether the body still waits in `receive`. An adapter sets it, unless its host takes that.
    body_waits = False

    def __init__(self, caller: Caller, route: str, scope: Scope, receive: Receive) -> None:
        self.caller = caller
        self.route = route
        self.method = scope["method"]
        self.path = "".join(split_path(scope)) if scope.get("root_path") else scope["path"]
        self.headers = headers_of(scope)
        self.scope = scope
        self._receive = receive

    def poll_disconnect(self, _: object = None) -> None:
        self.wrapper.poll_disconnect()

    @property
    def scheme(self) -> str:
        return str(self.scope.get("scheme", "http"))

    @property
    def query(self) -> str:
        return str(self.scope.get("query_string", b""), "latin-1")

    @property
    def address(self) -> str:
        return str((self.scope.get("client") or ("",))[0])

    def read(self, limit: int) -> Awaitable[bytes]:
        self.body_waits = False
        return read_body(self._receive, limit)

    async def drain(self, at_most: int) -> None:
        if self.body_waits:
            self.body_waits = False
            await drain(self._receive, at_most)


def asgi_app(
    server: AnyServer,
    path: str = "/mcp",
    *,
    auth: Auth,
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
        wrapper = AsgiWrapper(scope, receive, send)
        exchange = AsgiExchange(BareCaller(request), found[0], scope, receive)
        exchange.body_waits = True
        exchange.attach(wrapper)
        try:
            return await wrapper.send_reply(await serve_bare(router.endpoint, exchange))
        finally:
            wrapper.close()

    return app


async def _nothing_here(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "http":
        await send_whole(send, Router.not_found)
    elif scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    else:
        event = ""
        while event != "lifespan.shutdown":
            event = (await receive())["type"]
            await send({"type": f"{event}.complete"})
