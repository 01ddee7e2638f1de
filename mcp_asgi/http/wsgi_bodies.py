"""Replies as WSGI bodies, and the ways in which the wrapper handles the host's bodies."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from functools import lru_cache
from http import HTTPStatus
from itertools import chain
from typing import Any

from greenlet import getcurrent, greenlet

from mcp_asgi.http.exchange import Exchange
from mcp_asgi.protocol.replies import Reply
from mcp_asgi.runtime.waiting import run_blocking

Environ = dict[str, Any]
StartResponse = Callable[..., Any]
WsgiApp = Callable[[Environ, StartResponse], Iterable[bytes]]


def start(start_response: StartResponse, reply: Reply, is_whole: bool = True) -> Any:
    headers = [*reply.headers.items(), *reply.host_headers]
    if is_whole and reply.needs_length():
        headers.append(("Content-Length", str(len(reply.body))))
    return start_response(_status_line(reply.status), headers)


def respond(start_response: StartResponse, exchange: Exchange, reply: Reply) -> Iterable[bytes]:
    start(start_response, reply, is_whole=reply.stream is None)
    return [reply.body] if reply.stream is None else StreamBody(exchange, reply)


@lru_cache(32)
def _status_line(status: int) -> str:
    return f"{status} {next((each.phrase for each in HTTPStatus if each == status), 'Unknown')}"


class StreamBody:
    """A reply's body and stream, for a WSGI server to iterate. No code of the app's runs here."""

    def __init__(self, exchange: Exchange, reply: Reply) -> None:
        self._exchange = exchange
        self._reply = reply

    def __iter__(self) -> Iterator[bytes]:
        stream = self._reply.stream
        if stream is not None:
            self._exchange.caller.release_connections()
        if self._reply.body:
            yield self._reply.body
        while stream is not None and (chunk := run_blocking(anext(stream, b""))):
            yield chunk

    def close(self) -> None:
        if self._reply.stream is not None:
            self._exchange.disconnect()
            run_blocking(self._reply.stream.aclose())


class _Closable:
    """Chunks that come from a WSGI body, and so must close it."""

    def __init__(self, chunks: Iterable[bytes], body: Iterable[bytes]) -> None:
        self._chunks = chunks
        self.close = lambda: close(body)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._chunks)


def started(body: Iterable[bytes]) -> Iterable[bytes]:
    """Middleware that is a generator calls the app only when its first chunk is asked for."""
    chunks = iter(body)
    return _Closable(chain([next(chunks, b"")], chunks), body)


def read_all(body: Iterable[bytes]) -> bytes:
    try:
        return b"".join(body)
    finally:
        close(body)


def close(body: Iterable[bytes]) -> None:
    if hasattr(body, "close"):
        body.close()


class WithWrite:
    """Gives `write` to granian, which lacks it: the app runs in a greenlet, and switches out."""

    def __init__(self, start_response: StartResponse) -> None:
        self._start_response = start_response
        self._written: list[bytes] = []
        self._body: Iterable[bytes] = ()
        self._closed = False

    def run(self, app: Callable[[StartResponse], Iterable[bytes]]) -> Iterable[bytes]:
        self._app = greenlet(lambda: app(self._start))
        # Both greenlets must share one context, since the body is read in the server's.
        copy_context()  # This makes the thread's context, if it has none yet.
        self._app.gr_context = getcurrent().gr_context
        self._resume()
        return self if self._written else self._body

    def _start(self, *args: Any) -> Callable[[bytes], None]:
        self._start_response(*args)
        return self._write

    def _write(self, chunk: bytes) -> None:
        if self._closed:
            raise BrokenPipeError
        self._written.append(chunk)
        if getcurrent() is self._app and self._app.parent is not None:
            self._app.parent.switch(())

    def _resume(self) -> None:
        self._body = self._app.switch()

    def __iter__(self) -> Iterator[bytes]:
        while self._written or not self._app.dead:
            if self._written:
                yield self._written.pop(0)
            else:
                self._resume()
        yield from self._body

    def close(self) -> None:
        self._closed = True
        while not self._app.dead:
            self._resume()
        close(self._body)
