"""A server object of the official SDK or of FastMCP, run in this process.

Their HTTP apps check bearer tokens outside the server object, so that check is repeated here,
with their own verifier. Checks inside the object then find the token where they look for it.
"""

import asyncio
import contextvars
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import anyio
from mcp.server import Server as LowLevelServer
from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend
from mcp.server.mcpserver import MCPServer
from mcp.server.runner import serve_dual_era_loop
from mcp.shared.memory import create_client_server_memory_streams
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from starlette.requests import Request

from mcp_asgi.gateway.targets import Era, Headers, Opener, Target, header_names
from mcp_asgi.protocol.errors import InsufficientScope, Refusal
from mcp_asgi.server import foreign

_FASTMCP = ("fastmcp.server.server.FastMCP",)
_FASTMCP_AUTH = ("fastmcp.server.auth.auth.AuthProvider",)


def is_server(value: object) -> bool:
    return isinstance(value, MCPServer | LowLevelServer) or foreign.is_instance(value, _FASTMCP)


class Embedded(Target):
    announces_apart = True

    def __init__(self, server: Any, *, forward_headers: Sequence[str] = ()) -> None:
        if hasattr(server, "fastmcp"):  # FastMCP's inner server would go without its guards.
            server = server.fastmcp
        self._server = server
        self._asked_for = header_names(forward_headers)
        self._lifespans: dict[int, tuple[asyncio.Task[None], asyncio.Future[Any]]] = {}
        self.place = server.name
        self._guard()

    @property
    def _inner(self) -> Any:
        server = self._server
        if isinstance(server, LowLevelServer):
            return server
        return server._lowlevel_server if isinstance(server, MCPServer) else server._mcp_server

    def _guard(self) -> tuple[BearerAuthBackend, Sequence[str]] | None:
        """The token check and its scopes. Read each time, since `auth` can be set late."""
        server = self._server
        if isinstance(server, LowLevelServer):
            return None
        if isinstance(server, MCPServer):
            if (settings := server.settings.auth) is None:
                return None
            if server._token_verifier is None:
                raise ValueError("it has auth settings, but no token verifier")
            resource = settings.resource_server_url if settings.validate_token_resource else None
            backend = BearerAuthBackend(server._token_verifier, resource_server_url=resource)
            return backend, settings.required_scopes or ()
        if (auth := server.auth) is None:
            return None
        base: Any = foreign.classes(_FASTMCP_AUTH)[0]
        if type(auth).get_middleware is not base.get_middleware:
            raise ValueError(
                f"its {type(auth).__name__} brings HTTP middleware, which cannot run here. "
                "Serve it by itself, and include its URL"
            )
        return BearerAuthBackend(auth), auth.required_scopes or ()

    @property
    def forwarded(self) -> Sequence[str]:  # type: ignore[override]
        return [*self._asked_for, *["authorization"] * bool(self._guard())]

    async def admit(self, headers: Headers) -> None:
        auth_context_var.set(None)
        if (guard := self._guard()) is None:
            return
        backend, scopes = guard
        if not (found := await backend.authenticate(_request(headers))):  # type: ignore[no-untyped-call,unused-ignore]
            raise Refusal(401, "This needs a valid access token.", {"WWW-Authenticate": "Bearer"})
        credentials, user = found
        if not set(scopes) <= set(credentials.scopes):
            raise InsufficientScope(tuple(scopes))
        auth_context_var.set(user)

    def ways(self, era: Era) -> Sequence[tuple[Opener, Era]]:
        # `await ctx.elicit(...)`, which most existing servers use, works only in a session.
        return [(self._open, "legacy" if era == "auto" else era)]

    @asynccontextmanager
    async def _open(self, headers: Headers, dead: Callable[[], None]) -> AsyncIterator[Any]:
        inner, state = self._inner, await self._started()
        async with (
            create_client_server_memory_streams() as ((read, write), theirs),
            anyio.create_task_group() as group,
        ):
            options = inner.create_initialization_options()
            serve = partial(serve_dual_era_loop, lifespan_state=state, init_options=options)
            group.start_soon(serve, inner, *theirs)
            yield read, _AsHttp(write, headers)
            group.cancel_scope.cancel()

    async def _started(self) -> Any:
        """Return the state of the server's lifespan, which runs once in each process."""
        pid, loop = os.getpid(), asyncio.get_running_loop()
        if pid not in self._lifespans or self._lifespans[pid][0].done():
            state = loop.create_future()
            task = loop.create_task(self._live(state), context=contextvars.Context())
            self._lifespans[pid] = (task, state)
        return await asyncio.shield(self._lifespans[pid][1])

    async def _live(self, state: asyncio.Future[Any]) -> None:
        async with AsyncExitStack() as stack:
            try:
                if foreign.is_instance(self._server, _FASTMCP):
                    await stack.enter_async_context(self._server._lifespan_manager())
                state.set_result(await stack.enter_async_context(self._inner.lifespan(self._inner)))
            except Exception as problem:
                state.set_exception(problem)
                return
            # It ends as it would at a shutdown, so code after a bare `yield` runs.
            self._ending = asyncio.Event()
            await self._ending.wait()

    async def close(self) -> None:
        if (lifespan := self._lifespans.pop(os.getpid(), None)) and not lifespan[0].done():
            task, state = lifespan
            self._ending.set() if state.done() else task.cancel()
            await asyncio.wait([task])


class _AsHttp:
    """Gives each message an HTTP request. Guards often trust whatever comes without one."""

    def __init__(self, stream: Any, headers: Headers) -> None:
        self._stream, self._headers = stream, headers

    async def send(self, item: SessionMessage) -> None:
        metadata = ServerMessageMetadata(request_context=_request(self._headers))
        await self._stream.send(SessionMessage(item.message, metadata))

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        await self._stream.aclose()


def _request(headers: Headers) -> Request:
    raw = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
    scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "headers": raw}
    return Request(scope | {"user": auth_context_var.get()})
