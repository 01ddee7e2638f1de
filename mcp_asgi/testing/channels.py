"""One POST through each kind of test client, with its body read as it is written.

A question from an older protocol arrives in mid-response, and is answered by a second POST. The
channels for synchronous clients are coroutines too, but never suspend.
"""

import asyncio
import io
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from functools import partial
from typing import Any, NamedTuple, Protocol, cast
from urllib.parse import unquote
from wsgiref.util import setup_testing_defaults

from mcp_asgi.http.asgi import asgi_app
from mcp_asgi.http.asgi_wrapper import Scope
from mcp_asgi.http.wsgi import wsgi_app
from mcp_asgi.server.server import AnyServer, as_server

JSON = "application/json"
# Test clients claim to be a server with one thread, which could not hold a stream open.
_DEVELOPMENT_SERVER = {"wsgi.multithread": True, "SERVER_SOFTWARE": "WSGIServer"}


class ChannelResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]  # They can be looked up by lower-case name.
    chunks: AsyncIterator[bytes]


Headers = dict[str, str]
Channel = Callable[[str, Headers, bytes], AbstractAsyncContextManager[ChannelResponse]]


class HttpTestClient(Protocol):
    """The test client of Django, Flask or Starlette, or a client of httpx."""

    @property
    def post(self) -> Callable[..., object]: ...


AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]
ClientTarget = AnyServer | HttpTestClient | AsgiApp


def channel_for(target: ClientTarget, path: str, user: object, is_async: bool) -> Channel:
    """Choose how to send requests. A bare server is first mounted on an app of its own."""
    bases = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(target).__mro__}
    for (package, name), (channel, needs_async) in _CLIENTS.items():
        if (package, name) in bases:
            if needs_async != is_async:
                wanted = "AsyncClient" if needs_async else "Client"
                raise TypeError(f"With {package}'s {name}, use mcp_asgi.testing.{wanted}.")
            if user is not None:
                raise TypeError("user= is for a bare server. Log in with the test client itself.")
            return partial(channel, target)
    if is_async and callable(target):
        return partial(_asgi, target)
    mount = asgi_app if is_async else wsgi_app
    auth = None if user is None else lambda request: user
    app = mount(as_server(cast(AnyServer, target)), path.partition("?")[0], auth=auth)
    return partial(_asgi if is_async else _wsgi, app)


async def _async_chunks(chunks: Iterable[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk


@asynccontextmanager
async def _django(
    client: Any, path: str, headers: Headers, body: bytes
) -> AsyncIterator[ChannelResponse]:
    response = client.post(path, body, JSON, headers=headers, **_DEVELOPMENT_SERVER)
    chunks = response.streaming_content if response.streaming else [response.content]
    yield ChannelResponse(response.status_code, response.headers, _async_chunks(chunks))


@asynccontextmanager
async def _django_async(
    client: Any, path: str, headers: Headers, body: bytes
) -> AsyncIterator[ChannelResponse]:
    response = await client.post(path, body, JSON, headers=headers)
    chunks = response.streaming_content if response.streaming else _async_chunks([response.content])
    yield ChannelResponse(response.status_code, response.headers, chunks)


@asynccontextmanager
async def _flask(
    client: Any, path: str, headers: Headers, body: bytes
) -> AsyncIterator[ChannelResponse]:
    options = {"content_type": JSON, "environ_overrides": _DEVELOPMENT_SERVER}
    with client.post(path, data=body, headers=headers, **options) as response:
        yield ChannelResponse(
            response.status_code, response.headers, _async_chunks(response.iter_encoded())
        )


@asynccontextmanager
async def _httpx(
    client: Any, path: str, headers: Headers, body: bytes
) -> AsyncIterator[ChannelResponse]:
    headers = headers | {"Content-Type": JSON}
    with client.stream("POST", path, content=body, headers=headers) as response:
        yield ChannelResponse(
            response.status_code, response.headers, _async_chunks(response.iter_bytes())
        )


@asynccontextmanager
async def _httpx_async(
    client: Any, path: str, headers: Headers, body: bytes
) -> AsyncIterator[ChannelResponse]:
    headers = headers | {"Content-Type": JSON}
    async with client.stream("POST", path, content=body, headers=headers) as response:
        yield ChannelResponse(response.status_code, response.headers, response.aiter_bytes())


@asynccontextmanager
async def _wsgi(
    app: Any, path: str, headers: Headers, body: bytes
) -> AsyncIterator[ChannelResponse]:
    path, _, query = path.partition("?")
    environ: dict[str, Any] = _DEVELOPMENT_SERVER | {
        "REQUEST_METHOD": "POST",
        "PATH_INFO": unquote(path, "latin-1"),
        "QUERY_STRING": query,
        "CONTENT_TYPE": JSON,
        "CONTENT_LENGTH": str(len(body)),
        "wsgi.input": io.BytesIO(body),
        **{"HTTP_" + name.upper().replace("-", "_"): value for name, value in headers.items()},
    }
    setup_testing_defaults(environ)
    head: list[Any] = []
    chunks = app(environ, lambda *given: head.extend(given))
    with closing(chunks if hasattr(chunks, "close") else io.BytesIO()):
        sent = {name.lower(): value for name, value in head[1]}
        yield ChannelResponse(int(head[0][:3]), sent, _async_chunks(chunks))


@asynccontextmanager
async def _asgi(
    app: Any, path: str, headers: Headers, body: bytes
) -> AsyncIterator[ChannelResponse]:
    inbound: asyncio.Queue[Scope] = asyncio.Queue()
    outbound: asyncio.Queue[Scope] = asyncio.Queue()
    inbound.put_nowait({"type": "http.request", "body": body})
    scope = _scope(path, {"Host": "testserver", "Content-Type": JSON} | headers)
    task = asyncio.ensure_future(app(scope, inbound.get, outbound.put))
    task.add_done_callback(lambda _: outbound.put_nowait({}))

    async def chunks() -> AsyncIterator[bytes]:
        while start and (message := await outbound.get()):
            yield message.get("body", b"")

    try:
        start = await outbound.get()
        sent = {name.decode().lower(): value.decode() for name, value in start.get("headers", ())}
        yield ChannelResponse(start.get("status", 500), sent, chunks())
    finally:
        inbound.put_nowait({"type": "http.disconnect"})
        await task


def _scope(path: str, headers: Headers) -> Scope:
    path, _, query = path.partition("?")
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": "POST",
        "scheme": "http",
        "path": unquote(path),
        "raw_path": path.encode(),
        "query_string": query.encode(),
        "headers": [(name.lower().encode(), value.encode()) for name, value in headers.items()],
        "client": ("127.0.0.1", 0),
        "server": ("testserver", 80),
    }


# By the package and name of a base class: its channel, and whether that is for an async test.
_CLIENTS: dict[tuple[str, str], tuple[Any, bool]] = {
    ("django", "Client"): (_django, False),
    ("django", "AsyncClient"): (_django_async, True),
    ("werkzeug", "Client"): (_flask, False),
    ("httpx", "Client"): (_httpx, False),
    ("httpx2", "Client"): (_httpx, False),
    ("httpx", "AsyncClient"): (_httpx_async, True),
    ("httpx2", "AsyncClient"): (_httpx_async, True),
}
