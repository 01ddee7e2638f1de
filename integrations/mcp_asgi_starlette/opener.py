"""Open a request for a principal, through the app's middleware."""

import asyncio
import threading
from collections.abc import Mapping
from contextlib import AsyncExitStack
from contextvars import Context
from typing import Any
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import Response

from mcp_asgi import ConfigurationError
from mcp_asgi.host import (
    Endpoint,
    HostResponse,
    OpenedRequest,
    RequestOpener,
    Scope,
    UserLoader,
    decoded,
)
from mcp_asgi_starlette.caller import StarletteCaller
from mcp_asgi_starlette.wrapper import LIFESPAN_STATES, install


class StarletteOpener(RequestOpener):
    """Runs work in requests of this Starlette or FastAPI app, on the current event loop.

    Args:
        load_user: A `def` or `async def` function from a principal's `user_id` to the user.
        state: What the app's lifespan has yielded, for `request.state`. Where the app is being
            served, that is known already.
    """

    def __init__(
        self,
        app: Starlette,
        *,
        load_user: UserLoader | None = None,
        state: Mapping[str, object] | None = None,
    ) -> None:
        install(app)
        self._app = app
        self.load_user = load_user
        self._state = state
        self._lifespan = AsyncExitStack()
        self._starting = threading.Lock()

    def _send_from_thread(self, opened: OpenedRequest[Any]) -> None:
        with self._starting:
            if self._state is None and self.server_loop is None:
                asyncio.run_coroutine_threadsafe(self._start_app(), self.loop()).result()
        super()._send_from_thread(opened)

    async def _start_app(self) -> None:
        """A job worker has no web server to run the lifespan, which opens what handlers use."""
        lifespan = self._app.router.lifespan_context(self._app)
        self._state = await self._lifespan.enter_async_context(lifespan) or {}

    async def send(self, opened: OpenedRequest[Any]) -> None:
        if opened.principal.mount is None:
            raise ConfigurationError("Starlette opens a request only for a principal with a mount.")
        # As under a server, the request starts with empty context variables.
        await asyncio.create_task(self._call_app(opened), context=Context())

    async def _call_app(self, opened: OpenedRequest[Any]) -> None:
        client = _Client()
        try:
            await self._app(self._scope(opened), client.receive, client.send)
        except Exception as problem:
            await opened.conclude(problem)
        else:
            await opened.conclude(client.response)

    def _scope(self, opened: OpenedRequest[Any]) -> Scope:
        """The scope of an empty POST. It claims HTTPS, so that nothing redirects it."""
        host = opened.principal.host or "localhost"
        headers = {"host": host, "accept": "application/json", "content-length": "0"}
        return opened.markers() | {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "method": "POST",
            "scheme": "https",
            "root_path": "",
            "path": opened.path,
            "raw_path": quote(opened.path).encode(),
            "query_string": b"",
            "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
            "client": ("127.0.0.1", 0),
            "state": dict(self._state or LIFESPAN_STATES.get(self._app, {})),
        }


class _Client:
    """Sends an empty body, keeps the response, and never disconnects."""

    def __init__(self) -> None:
        self.response = HostResponse()
        self._has_sent = False

    async def receive(self) -> Scope:
        if self._has_sent:
            await asyncio.Future()
        self._has_sent = True
        return {"type": "http.request", "body": b""}

    async def send(self, message: Scope) -> None:
        if message["type"] == "http.response.start":
            self.response = HostResponse(message["status"], decoded(message.get("headers", ())))
        else:
            self.response.body += message.get("body", b"")


async def log_in(opened: OpenedRequest[Any], caller: StarletteCaller, endpoint: Endpoint) -> None:
    """Load the principal's user, now that middleware has chosen the tenant's database."""
    await opened.log_in(caller, endpoint)
    if opened.refusal is not None:
        raise HTTPException(opened.refusal.status)


async def run_view(
    opened: OpenedRequest[Any], caller: StarletteCaller, endpoint: Endpoint
) -> Response:
    """Run the work, and end as a view that has succeeded or failed."""
    await opened.run_work(caller, endpoint)
    if caller.failure is not None:
        raise caller.failure.exception
    return Response()
