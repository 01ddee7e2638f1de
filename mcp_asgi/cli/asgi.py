"""Run an ASGI app in this process, as a server would, for an httpx client.

httpx's own `ASGITransport` runs no lifespan, and holds progress back until a response has ended.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import click
import httpx2

from mcp_asgi.http.asgi_wrapper import AsgiApp, Scope
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.terminal import display

logger = get_logger()

_GRACE_SECONDS = 2


def mount_path(app: Any) -> str:
    """Ask a Starlette or FastAPI app for the endpoint's path, by the names of our routes."""
    names = {getattr(route, "name", None) for route in getattr(app, "routes", ())}
    for name in ["mcp", *sorted(each for each in names if each and f"{each}_slash" in names)]:
        with suppress(Exception):  # There is no such route, or it has parameters.
            return str(app.url_path_for(name))
    return "/mcp"


@asynccontextmanager
async def running(app: AsgiApp) -> AsyncIterator[httpx2.AsyncBaseTransport]:
    """Start the app's lifespan, yield a transport to the app, and end the lifespan."""
    state: dict[str, Any] = {}
    lifespan = _AppCall(app, {"type": "lifespan", "asgi": {"version": "3.0"}, "state": state})
    started = await lifespan.exchange({"type": "lifespan.startup"})
    if started.get("type") == "lifespan.startup.failed":
        raise click.ClickException(f"The app did not start. {started.get('message', '')}".strip())
    transport = _AppTransport(app, state)
    try:
        yield transport
        await transport.wait(None)  # A response may be whole while background tasks still run.
    finally:
        if not await transport.wait(_GRACE_SECONDS):
            # After a timeout or Ctrl-C, asyncio would wait for a `def` handler without limit.
            display.note("Error: The call was cancelled. The tool did not stop, and is killed.")
            os._exit(1)
        if started:  # An app that has no lifespan, as Django's, ends without a message.
            ended = await lifespan.exchange({"type": "lifespan.shutdown"})
            if ended.get("type") == "lifespan.shutdown.failed":
                logger.error("The app did not shut down. %s", ended.get("message", ""))


class _AppCall:
    """One call of the app, and its messages both ways. An empty message says that it has ended."""

    def __init__(self, app: AsgiApp, scope: Scope) -> None:
        self.to_app: asyncio.Queue[Scope] = asyncio.Queue()
        self.from_app: asyncio.Queue[Scope] = asyncio.Queue()
        self.task = asyncio.create_task(self._run(app, scope))

    async def _run(self, app: AsgiApp, scope: Scope) -> None:
        try:
            await app(scope, self.to_app.get, self.from_app.put)
        except Exception:
            if scope["type"] == "http":
                logger.exception("The app raised an exception")
        finally:
            self.from_app.put_nowait({})

    async def exchange(self, message: Scope) -> Scope:
        self.to_app.put_nowait(message)
        return await self.from_app.get()


class _AppTransport(httpx2.AsyncBaseTransport):
    def __init__(self, app: AsgiApp, state: dict[str, Any]) -> None:
        self._app, self._state = app, state
        self._requests: list[_AppCall] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        body = await request.aread()
        self._requests.append(call := _AppCall(self._app, self._scope(request)))
        start = await call.exchange({"type": "http.request", "body": body})
        if not start:
            return httpx2.Response(500)
        return httpx2.Response(start["status"], headers=start.get("headers"), stream=_Body(call))

    async def wait(self, seconds: float | None) -> bool:
        """Return whether the app has ended all its requests in that time."""
        if tasks := [each.task for each in self._requests]:
            await asyncio.wait(tasks, timeout=seconds)
        return all(task.done() for task in tasks)

    async def aclose(self) -> None:
        for call in self._requests:
            call.to_app.put_nowait({"type": "http.disconnect"})

    def _scope(self, request: httpx2.Request) -> Scope:
        return {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "method": request.method,
            "scheme": request.url.scheme,
            "root_path": "",
            "path": request.url.path,
            "raw_path": request.url.raw_path.partition(b"?")[0],
            "query_string": request.url.query,
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
            "client": ("127.0.0.1", 0),
            "server": (request.url.host, 443),
            "state": dict(self._state),
        }


class _Body(httpx2.AsyncByteStream):
    def __init__(self, call: _AppCall) -> None:
        self._call = call

    async def __aiter__(self) -> AsyncIterator[bytes]:
        message: Scope = {"more_body": True}
        while message.get("more_body"):
            message = await self._call.from_app.get()
            yield message.get("body", b"")
