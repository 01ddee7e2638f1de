"""Send a handler's events around a WSGI app's middleware, and a failed run's reply after it.

Events go through `write`, the callable that `start_response` returns. So the handler stays where
it is, inside the view and inside all middleware.
"""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from mcp_asgi.handlers.failures import Unexpected
from mcp_asgi.http import servers
from mcp_asgi.http.exchange import WRAPPER, Exchange, HostResponse, Wrapper
from mcp_asgi.http.wsgi_bodies import (
    Environ,
    StartResponse,
    StreamBody,
    WithWrite,
    WsgiApp,
    read_all,
    respond,
    start,
    started,
)
from mcp_asgi.protocol.replies import HEARTBEAT, Reply
from mcp_asgi.runtime.waiting import run_blocking


def call_wrapped(app: WsgiApp, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
    """Call a WSGI app that may have an endpoint somewhere inside it."""
    if environ["REQUEST_METHOD"] != "POST" or WRAPPER in environ:
        return app(environ, start_response)
    if "text/event-stream" in environ.get("HTTP_ACCEPT", "") and servers.is_granian(environ):
        return WithWrite(start_response).run(lambda start: WsgiWrapper(start).run(app, environ))
    return WsgiWrapper(start_response).run(app, environ)


class WsgiWrapper(Wrapper):
    _host_started = False
    _host_response: HostResponse | None = None  # The host's response, if it is being kept back.
    _unsent: bytes | None = None  # What is left of the head's own body, once the head has gone.
    _write: Callable[[bytes], object] | None = None

    def __init__(self, start_response: StartResponse) -> None:
        self._start_response = start_response

    def run(self, app: WsgiApp, environ: Environ) -> Iterable[bytes]:
        environ[WRAPPER], self._environ = self, environ
        try:
            body = app(environ, self._host_starts)
            if not self._host_started:
                body = started(body)
            if self._host_response is None:
                return body
            self._host_response.body = read_all(body)
        except Exception as problem:
            if self.exchange is None or not self.exchange.overrides_host:
                raise
            self._host_response = HostResponse()
            _log_unless_known(self.exchange, problem)
        finally:
            exchange, self.exchange = self.exchange, None
            environ.pop(WRAPPER, None)
        assert exchange is not None
        return self._send(exchange, run_blocking(exchange.conclude(self._host_response)))

    def _host_starts(self, status: str, headers: list[tuple[str, str]], *exc_info: Any) -> Any:
        self._host_started = True
        if self.exchange is None or not self.exchange.overrides_host:
            return self._start_response(status, headers, *exc_info)
        self._host_response = HostResponse(int(status[:3]), headers)
        return None

    def can_acknowledge(self) -> bool:
        """Only if the connection will close, as nginx's do by default.

        The client's next request, such as a cancellation, would otherwise wait on this
        connection until the work had ended. WSGI has no way to ask for a close.
        """
        usual = "close" if self._environ.get("SERVER_PROTOCOL") == "HTTP/1.0" else "keep-alive"
        return bool(self._environ.get("HTTP_CONNECTION", usual).lower() == "close")

    def send_head(self) -> None:
        # A handler may report from threads of its own, and each write must go out whole.
        self._writing = threading.Lock()

    def flush(self, heartbeat: bool = False) -> None:
        if (exchange := self.exchange) is None or exchange.head is None:
            return
        with self._writing:
            is_first = self._start_once(exchange.head)
            if self._write is None:  # Outer middleware has not passed it on, so the events wait.
                return
            chunk = self._take_unsent(exchange)
            if not chunk and heartbeat and exchange.outbox is not None:
                chunk = HEARTBEAT
            try:
                if chunk or is_first:
                    self._write(chunk)
            except Exception:  # Each server has its own class for a client that has gone.
                self._write = None
                exchange.disconnect()

    def _start_once(self, head: Reply) -> bool:
        if self._unsent is not None:
            return False
        self._unsent = head.body
        self._write = start(self._start_response, head, is_whole=head.status == 202)
        return True

    def _take_unsent(self, exchange: Exchange) -> bytes:
        unsent, self._unsent = self._unsent or b"", b""
        return unsent + exchange.take_events()

    def _send(self, exchange: Exchange, reply: Reply) -> Iterable[bytes]:
        if exchange.head is None:
            return respond(self._start_response, exchange, reply)
        with self._writing:
            self._start_once(exchange.head)
            self._write = None
            rest = b"" if exchange.head.status == 202 else reply.body
            reply.body = self._take_unsent(exchange) + rest
        return StreamBody(exchange, reply)


def _log_unless_known(exchange: Exchange, problem: Exception) -> None:
    """The server would have logged an exception that left the app, but now it gets a reply."""
    failure = exchange.caller.failure
    if failure is None or problem is not failure.exception:
        Unexpected(problem, "a request").log()
