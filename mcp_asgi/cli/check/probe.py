"""Requests to the deployment under examination, each bounded in time and size."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

import httpx2

from mcp_asgi.protocol import versions
from mcp_asgi.protocol.jsonrpc import Json

_MAX_BYTES = 2**20
Headers = dict[str, str]


class Finding(NamedTuple):
    status: Literal["ok", "skip", "warn", "fail"]
    topic: str
    detail: str
    fix: str = ""


class Answer:
    """A response, whose body is read on demand."""

    def __init__(self, response: httpx2.Response, seconds: float) -> None:
        self.status = response.status_code
        self.headers = response.headers
        self.is_stream = self.headers.get("content-type", "").startswith("text/event-stream")
        self.body: Json = {}
        self._seconds = seconds
        self._chunks = response.iter_bytes()
        self._unread = b""

    @property
    def result(self) -> Json | None:
        return _object(self.body["result"]) if "result" in self.body else None

    @property
    def error(self) -> Json:
        return _object(self.body.get("error"))

    def __str__(self) -> str:
        reason = self.error.get("message") or self.headers.get("content-type", "no content")
        return f"HTTP {self.status} ({str(reason)[:200]})"

    def read(self) -> "Answer":
        """Read a JSON body, or a stream's first event."""
        if self.is_stream:
            text = self.event()
        else:
            deadline = time.monotonic() + self._seconds
            while self._more(deadline):
                pass
            text = self._unread.decode(errors="replace")
        with suppress(ValueError, RecursionError):
            self.body = _object(json.loads(text))
        return self

    def event(self) -> str:
        """Return the next event's data, or nothing at the stream's end."""
        deadline = time.monotonic() + self._seconds
        while b"\n" in self._unread or self._more(deadline):
            if b"\n" in self._unread:
                line, self._unread = self._unread.split(b"\n", 1)
                if line.startswith(b"data:") and line[5:].strip():
                    return line[5:].strip().decode(errors="replace")
        return ""

    def _more(self, deadline: float) -> bool:
        if time.monotonic() > deadline:  # Heartbeats would keep the socket's own timeout away.
            raise httpx2.ReadTimeout("timed out")
        chunk = next(self._chunks, b"")
        self._unread += chunk
        return bool(chunk) and len(self._unread) < _MAX_BYTES


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


class Probe:
    def __init__(self, url: str, credentials: Headers, seconds: float) -> None:
        self.url = url
        self.credentials = credentials
        self.seconds = seconds
        self.http = httpx2.Client(timeout=seconds)

    @contextmanager
    def open(
        self, method: str, url: str, headers: Headers, body: Json | None = None
    ) -> Iterator[Answer]:
        """Send exactly these headers. Redirects are not followed."""
        self.http.cookies.clear()
        with self.http.stream(method, url, headers=headers, json=body) as response:
            yield Answer(response, self.seconds)

    def fetch(self, method: str, url: str, headers: Headers, body: Json | None = None) -> Answer:
        with self.open(method, url, headers, body) as answer:
            return answer.read()

    def post(self, request: tuple[Headers, Json], url: str | None = None, **extra: str) -> Answer:
        headers, body = request
        return self.fetch("POST", url or self.url, headers | self.credentials | extra, body)


def message(method: str, params: Json, headers: Headers | None = None) -> tuple[Headers, Json]:
    accept = {"Accept": "application/json, text/event-stream"}
    return accept | (headers or {}), {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def stateless(method: str, **params: Any) -> tuple[Headers, Json]:
    meta = {versions.VERSION_KEY: versions.STATELESS, versions.CAPABILITIES_KEY: {}}
    headers = {"MCP-Protocol-Version": versions.STATELESS, "Mcp-Method": method}
    return message(method, params | {"_meta": meta}, headers)


def initialize(version: str) -> tuple[Headers, Json]:
    info = {"name": "mcp-asgi check", "version": "1"}
    return message(
        "initialize", {"protocolVersion": version, "capabilities": {}, "clientInfo": info}
    )


def same_origin(one: str, other: str) -> bool:
    first, second = httpx2.URL(one), httpx2.URL(other)
    return (first.scheme, first.netloc) == (second.scheme, second.netloc)
