"""How `list` and `call` reach their target: a URL, an ASGI app, or a server."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import click
import httpx2

from mcp_asgi.cli import asgi, targets
from mcp_asgi.gateway.errors import root_cause
from mcp_asgi.gateway.url import open_streams
from mcp_asgi.http.asgi_wrapper import AsgiApp
from mcp_asgi.server.server import Server
from mcp_asgi.terminal import display, in_memory
from mcp_asgi.terminal.client import Connection
from mcp_asgi.terminal.stdout import stdout_to_stderr


def connect(target: str, headers: dict[str, str], path: str | None) -> Connection:
    """Return a connection that has not been opened yet."""
    with stdout_to_stderr():  # An import may print.
        found = targets.url(target) if targets.is_url(target) else targets.load_any(target)
    if path is not None and isinstance(found, str | Server):
        raise click.UsageError("--path goes with an ASGI app.")
    if isinstance(found, str):
        return _to_url(found, headers)
    if not isinstance(found, Server):
        return _to_app(found, headers, "/" + (path or asgi.mount_path(found)).lstrip("/"))
    if headers:
        raise click.UsageError("--header goes with a URL or an ASGI app.")
    return in_memory.connect(found)


def _to_url(url: str, headers: dict[str, str]) -> Connection:
    logging.basicConfig(handlers=[_WarningHandler()])
    legacy = targets.is_legacy_sse(url)
    http = httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(None, connect=30))
    failures = _Failures("`mcp-asgi check` may tell why.", legacy)
    http.event_hooks["response"].append(failures.record)
    streams = open_streams(url, http, legacy_sse=legacy)
    return Connection(streams, failures.explain, "legacy" if legacy else "auto")


def _to_app(app: AsgiApp, headers: dict[str, str], path: str) -> Connection:
    failures = _Failures(f"The path was {path}. --path and --header change the request.")

    logging.getLogger("httpx2").setLevel(logging.WARNING)  # The app may log at INFO.

    @asynccontextmanager
    async def streams() -> AsyncIterator[Any]:
        async with asgi.running(app) as transport:
            http = httpx2.AsyncClient(headers=headers, transport=transport, trust_env=False)
            http.event_hooks["response"].append(failures.record)
            # It claims HTTPS, so that nothing redirects it.
            async with open_streams(f"https://localhost{path}", http, legacy_sse=False) as opened:
                yield opened

    return Connection(streams(), failures.explain)


class _Failures:
    """Explains a failed request by its HTTP status, which the SDK's errors leave out."""

    def __init__(self, advice: str, legacy_sse: bool = False) -> None:
        self._advice, self._legacy_sse = advice, legacy_sse
        self._status = 200
        self._sent_credentials = False

    async def record(self, response: httpx2.Response) -> None:
        if self._legacy_sse or response.request.method == "POST":
            self._status = response.status_code
            self._sent_credentials = "authorization" in response.request.headers

    def explain(self, error: BaseException) -> str:
        problem = root_cause(error)
        reason = str(problem) or type(problem).__name__
        if isinstance(problem, httpx2.TransportError):
            return f"Cannot reach the server: {reason}"
        if isinstance(problem, httpx2.HTTPStatusError):  # Its text has the URL, and so any key.
            reason = "The server refused"
        if self._status == 401 and self._sent_credentials:
            return f"The server does not accept these credentials (401). {reason.rstrip('.')}."
        if self._status == 401:
            return "The server wants a login (401). Pass --header 'Authorization: Bearer <token>'."
        if self._status >= 300:
            return f"{reason.rstrip('.')} (HTTP {self._status}). {self._advice}"
        return reason


class _WarningHandler(logging.Handler):
    """Prints the SDK's warnings escaped, and without tracebacks, whose URLs may hold keys."""

    def emit(self, record: logging.LogRecord) -> None:
        display.note(record.getMessage())
