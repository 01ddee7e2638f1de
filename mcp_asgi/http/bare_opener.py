"""Open a request for a principal where `asgi_app` or `wsgi_app` serves, with no framework."""

import asyncio
from collections.abc import Callable
from typing import Any

from mcp_asgi.http.bare import BareCaller, Request
from mcp_asgi.http.endpoint import Endpoint
from mcp_asgi.http.exchange import HostResponse
from mcp_asgi.http.opener import OpenedRequest, WsgiOpener
from mcp_asgi.runtime.waiting import run_blocking
from mcp_asgi.server.state import ServerState


class BareOpener(WsgiOpener):
    """There is no middleware to pass through, so the work gets only a request and its user."""

    def __init__(self, server: ServerState) -> None:
        self._server = server

    def call_app(self, opened: OpenedRequest[Any]) -> HostResponse:
        if (found := self._find_mount(opened.path)) is None:
            opened.refuse(404, f"The app has no MCP endpoint at {opened.path}.")
            return HostResponse(404)
        endpoint, path_params = found
        request = Request(path_params)
        request.method, request.path = "POST", opened.path
        caller = _OpenedCaller(request, self.loop)
        caller.set_headers({"host": opened.principal.host})
        run_blocking(opened.log_in(caller, endpoint))
        if opened.refusal is None:
            run_blocking(opened.run_work(caller, endpoint))
        return HostResponse(200)

    def _find_mount(self, path: str) -> tuple[Endpoint, dict[str, str]] | None:
        """The path may start with a prefix that the web server has added."""
        starts = [index for index, char in enumerate(path) if char == "/"]
        for start in [*starts, len(path)]:
            for router in self._server.bare_routers.values():
                if (match := router.match(path[start:])) and match[0] == "":
                    return router.endpoint, match[1]
        return None


class _OpenedCaller(BareCaller):
    def __init__(self, request: Request, loop: Callable[[], asyncio.AbstractEventLoop]) -> None:
        super().__init__(request)
        self._loop = loop

    def loop(self) -> asyncio.AbstractEventLoop:
        return self._loop()
