"""Requests to the deployment under examination, each bounded in time and size."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from ssl import SSLContext
from typing import Any, Literal, NamedTuple

import httpx2

from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.testing import wire
from mcp_asgi.testing.channels import Headers

FAILURES = (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError)
SEE_LOGS = "Look in the logs of the app and its proxy, or raise --timeout."
_MAX_BYTES = 2**20
# The fix for an error, by a part of its text. The first match is used.
_FIXES = {
    "expired": "Renew the certificate, and check this machine's clock.",
    "certificate": "Serve a certificate for this name with its whole chain, or set SSL_CERT_FILE.",
    "ssl": "Check that this port speaks TLS 1.2 or later, and not plain HTTP.",
    "bytes": "Check the path.",
    "": "Check the scheme, host and port, that the server is running, "
    "and that it asks for no client certificate.",
}


class Finding(NamedTuple):
    status: Literal["ok", "skip", "warn", "fail"]
    topic: str
    detail: str
    fix: str = ""


def no_response(topic: str, error: Exception) -> Finding:
    if isinstance(error, TimeoutError):
        return Finding(
            "fail", topic, "No answer in time.", f"Check the host and the port. {SEE_LOGS}"
        )
    reason = str(error) or type(error).__name__
    fix = next(fix for part, fix in _FIXES.items() if part in reason.lower())
    return Finding("fail", topic, f"No answer: {reason}", fix)


class ProbeResponse:
    """A response, whose body is read on demand."""

    def __init__(
        self, response: httpx2.Response, wait: Callable[[Awaitable[Any]], Any], limit: int
    ) -> None:
        self.status = response.status_code
        self.headers = response.headers
        self._kind = self.headers.get("content-type", "no content")
        self.is_stream = self._kind.startswith("text/event-stream")
        self.body: Json = {}
        self._wait = wait
        self._bounded = httpx2.Response(
            self.status,
            headers={"content-type": self._kind},
            content=_bounded(response, limit),
            request=response.request,
        )
        self._events = aiter(httpx2.EventSource(self._bounded, max_event_size=limit))

    @property
    def result(self) -> Json | None:
        return _object(self.body["result"]) if "result" in self.body else None

    @property
    def error(self) -> Json:
        return _object(self.body.get("error"))

    def __str__(self) -> str:
        return f"HTTP {self.status} ({str(self.error.get('message') or self._kind)[:200]})"

    def read(self) -> ProbeResponse:
        """Read a JSON body, or a stream's next event."""
        text = self.event() if self.is_stream else self._wait(self._bounded.aread())
        self.body = {}
        with suppress(ValueError, RecursionError):
            self.body = _object(json.loads(text))
        return self

    def event(self) -> str:
        """Return the next event's data, or nothing at the stream's end."""
        return str(self._wait(anext((each.data async for each in self._events if each.data), "")))


async def _bounded(response: httpx2.Response, limit: int) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in response.aiter_bytes():
        if (size := size + len(chunk)) > limit:
            raise ValueError(f"the body is over {limit} bytes.")
        yield chunk


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


class Probe:
    def __init__(self, url: str, credentials: Headers, seconds: float, tls: SSLContext) -> None:
        given = httpx2.URL(url)
        if given.userinfo:  # Left in the URL, it would be printed, and sent with every request.
            pair = base64.b64encode(f"{given.username}:{given.password}".encode()).decode()
            credentials = {"Authorization": f"Basic {pair}"} | credentials
        self.url = str(given.copy_with(userinfo=b""))
        self.credentials = credentials
        self.seconds = seconds
        self._http = httpx2.AsyncClient(timeout=None, verify=tls)
        self._runner = asyncio.Runner()

    def close(self) -> None:
        with self._runner:
            self._wait(self._http.aclose())

    def _wait(self, work: Awaitable[Any]) -> Any:
        """Limit the total time. Heartbeats would keep a socket's own timeout from firing."""
        return self._runner.run(asyncio.wait_for(work, self.seconds))

    @contextmanager
    def open(
        self,
        method: str,
        url: str,
        headers: Headers,
        body: Json | None = None,
        limit: int = _MAX_BYTES,
    ) -> Iterator[ProbeResponse]:
        """Send exactly these headers. Redirects are not followed."""
        self._http.cookies.clear()
        request = self._http.build_request(method, url, headers=headers, json=body)
        response = self._wait(self._http.send(request, stream=True))
        try:
            yield ProbeResponse(response, self._wait, limit)
        finally:
            self._wait(response.aclose())

    def fetch(
        self, method: str, url: str, headers: Headers, body: Json | None = None
    ) -> ProbeResponse:
        with self.open(method, url, headers, body) as response:
            return response.read()

    def post(
        self, request: tuple[Headers, Json], url: str | None = None, **extra: str
    ) -> ProbeResponse:
        headers, body = request
        return self.fetch("POST", url or self.url, headers | self.credentials | extra, body)


def message(method: str, params: Json, headers: Headers) -> tuple[Headers, Json]:
    return wire.ACCEPT | headers, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def stateless(method: str, **params: Any) -> tuple[Headers, Json]:
    return message(method, *wire.stateless(method, params, {}))


def initialize(version: str) -> tuple[Headers, Json]:
    return message("initialize", wire.initialize_params("mcp-asgi check", version, {}), {})


def same_origin(one: str, other: str) -> bool:
    first, second = httpx2.URL(one), httpx2.URL(other)
    return (first.scheme, first.netloc) == (second.scheme, second.netloc)
