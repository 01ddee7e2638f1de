"""Open a request for a principal, through the app's middleware."""

import asyncio
from collections.abc import Mapping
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
    Job,
    OpenedRequest,
    RequestOpener,
    Scope,
    UserLoader,
    decoded,
)
from mcp_asgi_starlette.caller import StarletteCaller
from mcp_asgi_starlette.wrapper import install


class StarletteOpener(RequestOpener):
    """Runs work in requests of this Starlette or FastAPI app, on the current event loop.

    Args:
        load_user: A `def` or `async def` function from a principal's `user_id` to the user.
        state: What the app's lifespan has yielded, for `request.state`.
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
        self._state = state or {}

    async def send(self, opened: OpenedRequest[Any]) -> None:
        if opened.principal.mount is None:
            raise ConfigurationError("Starlette opens a request only for a principal with a mount.")
        if opened.principal.user_id is not None and self.load_user is None:
            raise ConfigurationError("Pass load_user=, a function from a user's id to the user.")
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
            "state": dict(self._state),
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


async def log_in(opened: OpenedRequest[Any], caller: StarletteCaller) -> None:
    """Load the principal's user, now that middleware has chosen the tenant's database."""
    user_id = opened.principal.user_id
    if user_id is not None and opened.load_user is not None:
        user = opened.check_user(await Job(caller).run(opened.load_user, user_id))
        if user is None:
            raise HTTPException(401)
        caller.log_in(user)


async def run_view(
    opened: OpenedRequest[Any], caller: StarletteCaller, endpoint: Endpoint
) -> Response:
    """Run the work, and end as a view that has succeeded or failed."""
    await opened.run_work(caller, endpoint)
    if caller.failure is not None:
        raise caller.failure.exception
    return Response()
