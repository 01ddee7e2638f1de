"""The ways to reach an upstream: a command, or a URL."""

import os
import re
import shlex
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from ssl import SSLContext
from typing import Any, Literal

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from mcp_asgi.gateway.errors import TurnedAway, UpstreamError
from mcp_asgi.runtime.threads import gevent_active

Era = Literal["auto", "legacy", "modern"]
Headers = Mapping[str, str]
# Takes the caller's forwarded headers, and a function to call if the session shows to be dead.
Opener = Callable[[Headers, Callable[[], None]], AbstractAsyncContextManager[Any]]

MAX_EVENT_BYTES = 64 * 2**20
# The command's words are arguments, never script. The SDK makes it lead a process group.
_TETHER = """(while kill -0 $PPID && kill -0 $$; do sleep 1 || exit; done; kill -TERM -$$) \\
</dev/null >/dev/null 2>&1 & exec "$@"
"""
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")
_OUR_HEADERS = re.compile(
    r"mcp-(session-id|protocol-version|method|name|param-.*)|content-length|transfer-encoding"
)


class Target(ABC):
    place: str  # For the log. It holds no credentials.
    max_sessions = 1000
    forwarded: Sequence[str] = ()
    remote = False  # Whether every worker reaches the same server.
    announces_apart = False  # Whether some changes are told to modern clients alone.

    @abstractmethod
    def ways(self, era: Era) -> Sequence[tuple[Opener, Era]]:
        """What to try, in order."""

    async def admit(self, headers: Headers) -> None:  # noqa: B027
        """Raise unless the upstream's own guards let this request through."""

    def around_call(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def asks_in_rounds(self, tool: str) -> bool:
        """Whether a tool is known to work in the modern era alone."""
        return False

    async def close(self) -> None:  # noqa: B027
        """Release what outlasts the sessions."""


class Command(Target):
    max_sessions = 16

    def __init__(
        self,
        command: str | Path | Sequence[str | Path] | StdioServerParameters,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
    ) -> None:
        if not isinstance(command, StdioServerParameters):
            program, *args = _words(command)
            command = StdioServerParameters(command=program, args=args)
        if not all(isinstance(text, str) for pair in (env or {}).items() for text in pair):
            raise ValueError("env= takes strings for names and values")
        changes = {"env": {**(command.env or {}), **(env or {})}, "cwd": cwd or command.cwd}
        self._parameters = command.model_copy(update=changes)
        self.place = command.command

    def ways(self, era: Era) -> Sequence[tuple[Opener, Era]]:
        # Some older servers exit when their first request is not `initialize`.
        return [(self._open, era), (self._open, "legacy")][: 2 if era == "auto" else 1]

    def _open(self, headers: Headers, dead: Callable[[], None]) -> AbstractAsyncContextManager[Any]:
        if gevent_active():
            raise UpstreamError("gevent does not let a background thread start a command")
        # A replaced sys.stderr may have no file descriptor to hand down.
        return stdio_client(_tethered(self._parameters), sys.__stderr__ or sys.stderr)


def _tethered(parameters: StdioServerParameters) -> StdioServerParameters:
    """Make a command end with this process, even if a signal gives that no time to clean up."""
    env, program = parameters.env or {}, parameters.command
    if not os.path.exists("/bin/sh") or not all(map(str.isidentifier, env)):
        return parameters  # A shell would drop a variable with any other name.
    path = os.path.join(parameters.cwd or "", program) if os.sep in program else program
    if shutil.which(path, path=env.get("PATH")) is None:
        return parameters  # So that it fails with the real reason.
    args = ["-c", _TETHER, "sh", program, *parameters.args]
    return parameters.model_copy(update={"command": "/bin/sh", "args": args})


def split(line: str) -> list[str]:
    """Split as a shell would. None is run, so nothing is expanded."""
    return shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)


def _words(command: str | Path | Sequence[str | Path]) -> list[str]:
    if isinstance(command, Path) or (isinstance(command, str) and os.path.isfile(command)):
        return [str(command)]
    if isinstance(command, str):
        if re.match(r"[\w.-]+:\d+(/|$)", command):
            raise ValueError("a URL starts with http:// or https://")
        command = split(command)
    if not command or not all(isinstance(word, str | Path) for word in command):
        raise ValueError("a command is a string, or a list of strings, and not empty")
    return list(map(str, command))


class Url(Target):
    remote = True

    def __init__(
        self,
        url: str,
        *,
        headers: Headers | None = None,
        forward_headers: Sequence[str] = (),
        auth: httpx2.Auth | None = None,
        verify: SSLContext | None = None,
        transport: Literal["http", "sse"] | None = None,
    ) -> None:
        try:
            self._url = httpx2.URL(url)
        except httpx2.InvalidURL:
            raise ValueError("its URL is malformed") from None
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise ValueError("a URL starts with http:// or https://, and names a host")
        if transport not in ("http", "sse", None):
            raise ValueError('transport= is "http" or "sse"')
        self._headers = {header_name(name): value for name, value in (headers or {}).items()}
        for name, value in self._headers.items():
            if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
                raise ValueError(f"the header {name!r} must be one line of ASCII text")
        self.forwarded = header_names(forward_headers)
        for name in self._headers.keys() & self.forwarded:
            raise ValueError(f"{name!r} is both in headers= and in forward_headers=")
        self._auth, self._verify, self._transport = auth, verify, transport
        self.place = self._url.netloc.decode()

    def ways(self, era: Era) -> Sequence[tuple[Opener, Era]]:
        ways: dict[str, tuple[Opener, Era]] = {"http": (self._open, era)}
        ways["sse"] = (self._open_sse, "legacy")
        if self._transport or era == "modern":
            return [ways[self._transport or "http"]]
        return [*ways.values()][:: -1 if self._url.path.rstrip("/").endswith("/sse") else 1]

    @cached_property
    def _tls(self) -> SSLContext:
        return self._verify or httpx2.create_ssl_context()  # Slow to make, so sessions share it.

    def _client(self, headers: Headers, *hooks: Callable[..., Any]) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers={
                k.encode(): v.strip().encode("latin-1")
                for k, v in {**self._headers, **headers}.items()
            },
            auth=self._auth,
            verify=self._tls,
            timeout=httpx2.Timeout(30, read=None),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1.5),
            event_hooks={"response": list(hooks)},
        )

    @asynccontextmanager
    async def _open(self, headers: Headers, dead: Callable[[], None]) -> AsyncIterator[Any]:
        async with (
            self._client(headers, partial(self._inspect, dead)) as client,
            streamable_http_client(
                str(self._url),
                http_client=client,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def _inspect(self, dead: Callable[[], None], response: httpx2.Response) -> None:
        status, request = response.status_code, response.request
        if request.method != "POST" or (status in (401, 403) and self._auth is not None):
            return  # An `auth` must see its challenge.
        if status == 400 and "mcp-session-id" in request.headers:
            dead()  # Many servers say this, and not 404, of a session that they have forgotten.
        explains = "json" in response.headers.get("content-type", "")
        if status == 401 or (status in (403, 429, 502, 503, 504) and not explains):
            raise TurnedAway(status)

    @asynccontextmanager
    async def _open_sse(self, headers: Headers, dead: Callable[[], None]) -> AsyncIterator[Any]:
        async def inspect(response: httpx2.Response) -> None:
            if response.request.method == "POST" and response.is_error:
                await streams[0].aclose()  # The SDK stops writing, and would leave calls waiting.

        async with sse_client(
            str(self._url),
            httpx_client_factory=lambda *_, **__: self._client(headers, inspect),
            max_sse_event_size=MAX_EVENT_BYTES,
        ) as streams:
            yield streams


def header_name(name: str) -> str:
    if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
        raise ValueError("a header's name is one word, as in 'Authorization'")
    if _OUR_HEADERS.fullmatch(name.lower()):
        raise ValueError(f"the header {name!r} belongs to the protocol")
    return name.lower()


def header_names(names: Sequence[str]) -> list[str]:
    return [header_name(name) for name in ([names] if isinstance(names, str) else names)]
