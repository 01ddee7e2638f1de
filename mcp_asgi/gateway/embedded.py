"""A server object of the official SDK or of FastMCP, run in this process.

Their HTTP apps check bearer tokens outside the server object, so that check is repeated here,
with their own verifier. Checks inside the object then find the token where they look for it.
"""

import asyncio
import contextvars
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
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

from mcp_asgi.gateway.target import ClientProfile, Era, Headers, Opener, Target, header_names
from mcp_asgi.handlers import foreign
from mcp_asgi.handlers.introspection import signature_of
from mcp_asgi.protocol.errors import InsufficientScope, Refusal
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.waiting import spawn

logger = get_logger()

_FASTMCP = ("fastmcp.server.server.FastMCP",)
_FASTMCP_AUTH = ("fastmcp.server.auth.auth.AuthProvider",)


def is_server(value: object) -> bool:
    return isinstance(value, MCPServer | LowLevelServer) or foreign.is_instance(value, _FASTMCP)


class EmbeddedTarget(Target):
    in_process = True

    def __init__(self, server: Any, *, forward_headers: Sequence[str] = ()) -> None:
        if hasattr(server, "fastmcp"):  # FastMCP's inner server would go without its guards.
            server = server.fastmcp
        self._server = server
        self._forward_headers = header_names(forward_headers)
        self._lifespans: dict[int, _Lifespan] = {}  # By process.
        self.log_name = server.name
        self._guard()  # Fail at start-up if its guard cannot run here.

    @property
    def _inner(self) -> Any:
        server = self._server
        if isinstance(server, LowLevelServer):
            return server
        return server._lowlevel_server if isinstance(server, MCPServer) else server._mcp_server

    def _guard(self) -> tuple[BearerAuthBackend, Sequence[str]] | None:
        """Return the token check and its scopes. It is not cached, as `auth` can be set late."""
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
        return [*self._forward_headers, "authorization"] if self._guard() else self._forward_headers

    async def authenticate(self, headers: Headers) -> None:
        auth_context_var.set(None)
        if (guard := self._guard()) is None:
            return
        backend, scopes = guard
        if not (found := await backend.authenticate(_request(headers))):
            raise Refusal(401, "This needs a valid access token.", {"WWW-Authenticate": "Bearer"})
        credentials, user = found
        if not set(scopes) <= set(credentials.scopes):
            raise InsufficientScope(tuple(scopes))
        auth_context_var.set(user)

    def attempts(self, era: Era) -> Sequence[tuple[Opener, Era]]:
        # `await ctx.elicit(...)`, which most existing servers use, works only in a session.
        return [(self._open, "legacy" if era == "auto" else era)]

    async def needs_modern_era(self, tool: str) -> bool:
        found = None
        if isinstance(self._server, MCPServer):
            found = self._server._tool_manager.get_tool(tool)
        elif foreign.is_instance(self._server, _FASTMCP):
            with suppress(Exception):  # The call itself will report it.
                found = await self._server.get_tool(tool)
        function = getattr(found, "fn", None)
        returns = function and signature_of(function).return_annotation
        return "InputRequiredResult" in str(returns)

    @asynccontextmanager
    async def _open(
        self, profile: ClientProfile, on_dead: Callable[[], None]
    ) -> AsyncIterator[Any]:
        pid, inner = os.getpid(), self._inner
        if pid not in self._lifespans or self._lifespans[pid].task.done():
            self._lifespans[pid] = _Lifespan(self._server, inner)
        lifespan = self._lifespans[pid]
        state = await asyncio.shield(lifespan.state)

        async def end_with_lifespan() -> None:
            await asyncio.wait([lifespan.task])
            on_dead()

        async with (
            create_client_server_memory_streams() as ((read, write), theirs),
            anyio.create_task_group() as group,
        ):
            options = inner.create_initialization_options()
            serve = partial(serve_dual_era_loop, lifespan_state=state, init_options=options)
            group.start_soon(serve, inner, *theirs)
            group.start_soon(end_with_lifespan)
            yield read, _WithHttpRequest(write, profile.headers)
            group.cancel_scope.cancel()

    async def close(self) -> None:
        if lifespan := self._lifespans.pop(os.getpid(), None):
            lifespan.ending.set()
            await asyncio.wait([lifespan.task])


class _Lifespan:
    """Runs once for all of a process's sessions, and outside any request."""

    def __init__(self, server: Any, inner: Any) -> None:
        self.state: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.ending = asyncio.Event()  # Not a cancellation, so code after a bare `yield` runs.
        self.task = contextvars.Context().run(spawn, self._run(server, inner))

    async def _run(self, server: Any, inner: Any) -> None:
        try:
            async with AsyncExitStack() as stack:
                if foreign.is_instance(server, _FASTMCP):
                    await stack.enter_async_context(server._lifespan_manager())
                self.state.set_result(await stack.enter_async_context(inner.lifespan(inner)))
                await self.ending.wait()
        except Exception as problem:
            if self.state.done():
                logger.exception("The lifespan of the upstream %r failed.", server.name)
            else:
                self.state.set_exception(problem)


class _WithHttpRequest:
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
