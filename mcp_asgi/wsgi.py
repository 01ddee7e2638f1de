"""Run the endpoint on the request's own thread. Django and Flask build on this too."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import lru_cache
from http import HTTPStatus
from typing import Any, TypeVar, Unpack

from mcp_asgi.bare import BareCaller, Request, Router, serve_bare
from mcp_asgi.protocol.errors import INVALID_REQUEST, McpError
from mcp_asgi.runtime.thread_locals import ThreadLocals
from mcp_asgi.runtime.waiting import Stepper, pause
from mcp_asgi.server.caller import Caller
from mcp_asgi.transports import servers
from mcp_asgi.transports.endpoint import Endpoint, MountOptions
from mcp_asgi.transports.exchange import (
    HEARTBEAT,
    Chunks,
    Disconnected,
    Exchange,
    Reply,
    TooLarge,
)

E = TypeVar("E", bound=Exchange)
R = TypeVar("R")
Environ = dict[str, Any]
WsgiApp = Callable[[Environ, Callable[..., Any]], Iterable[bytes]]


@lru_cache(128)
def _environ_key(name: str) -> str:
    key = name.upper().replace("-", "_")
    return key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else "HTTP_" + key


class EnvironHeaders:
    __slots__ = ("_environ",)

    def __init__(self, environ: Environ) -> None:
        self._environ = environ

    def get(self, name: str, /) -> str | None:
        return self._environ.get(_environ_key(name))

    def __iter__(self) -> Iterator[str]:
        names = (key.removeprefix("HTTP_").lower().replace("_", "-") for key in self._environ)
        return (name for name in dict.fromkeys(names) if self.get(name) is not None)


class WsgiExchange(Exchange):
    def __init__(self, caller: Caller, route: str, environ: Environ, path: str) -> None:
        self.caller = caller
        self.route = route
        self.method = environ["REQUEST_METHOD"]
        self.path = path
        self.headers = EnvironHeaders(environ)
        self.environ = self._variables = environ

    @property
    def scheme(self) -> str:
        return str(self._variables.get("wsgi.url_scheme", "http"))

    @property
    def query(self) -> str:
        return str(self._variables.get("QUERY_STRING", ""))

    @property
    def address(self) -> str:
        return str(self._variables.get("REMOTE_ADDR", ""))

    async def read(self, limit: int) -> bytes:
        assert self.environ is not None
        if length := self.headers.get("content-length"):
            return self.read_from(self.environ["wsgi.input"].read, limit, length)
        # Without a length, reading is safe only if the server ends the input itself.
        if (
            not self.environ.get("wsgi.input_terminated")
            and "granian" not in str(self.environ.get("SERVER_SOFTWARE", "")).lower()
        ):
            reason = "This WSGI server cannot read a chunked body. Send Content-Length."
            raise McpError(INVALID_REQUEST, reason, status=411)
        return self.read_from(self.environ["wsgi.input"].read, limit)

    @staticmethod
    def read_from(read: Callable[[int], bytes], limit: int, length: str | None = None) -> bytes:
        wanted = int(length) if length and length.isdecimal() else limit + 1
        chunks, size = [], 0
        try:
            while size < wanted and (chunk := read(min(wanted - size, 2**18))):
                chunks.append(chunk)
                size += len(chunk)
        except OSError:
            raise Disconnected from None
        if size > limit:
            raise TooLarge(limit)
        if length and size < wanted:
            raise Disconnected
        return b"".join(chunks)

    async def acknowledge(self, reply: Reply) -> None:
        if self.environ is not None:
            servers.close_after_reply(self.environ)
        self.begin(reply)
        await pause()
        if self.environ is not None:
            servers.send_head(self.environ)

    def look(self, _: object = None) -> None:
        if self.environ is not None and servers.client_left(self.environ):
            self.disconnect()


class Body:
    """The rest of a reply that is still being worked out. Iterating it does that work."""

    def __init__(self, exchange: Exchange, stepper: Stepper[Reply], head: Reply) -> None:
        self.exchange = exchange
        self.stepper = stepper
        self.head = head
        self.before_work = ExitStack()  # Closed as the handler goes on.
        self.after_work = ExitStack()  # Closed when it has ended.
        # Each gives the handler back something that it had, for one step at a time: a body that
        # is dropped half-read must leave nothing behind for the thread's next request.
        self.surroundings: list[Callable[[], AbstractContextManager[None]]] = []
        if not stepper.done:
            self.surroundings.append(ThreadLocals().restored)
        self._chunks = self._generate()

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        return next(self._chunks)

    def _generate(self) -> Iterator[bytes]:
        exchange, stepper = self.exchange, self.stepper
        if exchange.head is not None:
            yield self.head.body + b"".join(exchange.outbox.take())
        while not stepper.done:
            self._step()
            chunk = b"".join(exchange.outbox.take())
            if chunk or (self.head.status == 200 and not stepper.done):
                yield chunk or HEARTBEAT
        reply = self.finish()
        if reply.body:
            yield reply.body
        while reply.stream is not None and (chunk := _next_chunk(reply.stream)):
            yield chunk

    def _step(self) -> None:
        self.before_work.close()
        with ExitStack() as stack:
            for surrounding in self.surroundings:
                stack.enter_context(surrounding())
            self.stepper.step()

    def finish(self) -> Reply:
        """Let the handler run to its end, on this thread."""
        with self.after_work:
            while not self.stepper.done:
                self._step()
        return self.stepper.result

    def abandon(self) -> None:
        """Unwind a handler whose response will never be read."""
        if (job := self.exchange.caller.job) is not None:
            job.cancel()
        self.close()

    def close(self) -> None:
        """The client has gone, or has everything. Whether that cancels the call is not ours."""
        self.exchange.disconnect()
        if (stream := self.finish().stream) is not None:
            Stepper(stream.aclose()).finish()


def _next_chunk(stream: Chunks) -> bytes:
    return Stepper(anext(stream, b"")).finish()


def start(exchange: Exchange, work: Any) -> tuple[Reply, Body | None]:
    """Step the endpoint until it has a whole reply, or the start of one and a body to follow."""
    stepper: Stepper[Reply] = Stepper(work)
    while not stepper.done and exchange.head is None:
        stepper.step()
    if exchange.head is None and stepper.result.stream is None:
        return stepper.result, None
    head = exchange.head or stepper.result
    return head, Body(exchange, stepper, head)


def before_guards(endpoint: Endpoint, exchange: Exchange) -> Reply | None:
    reply = endpoint.screen(exchange)
    if reply is None and endpoint.login is not None:
        return Stepper(endpoint.log_in(exchange)).finish()
    return reply


def guarded_reply(
    endpoint: Endpoint, exchange: E, guarded: Callable[[], R], respond: Callable[[E, Reply], R]
) -> R:
    """Return what a host's guarded view answers, or the translation of a guard's refusal."""
    outcome: object
    try:
        response = outcome = guarded()
    except Exception as problem:
        if exchange.reached:
            raise
        outcome = problem
    if exchange.reached:
        return response
    return respond(exchange, Stepper(endpoint.refuse(exchange, outcome)).finish())


def wsgi_app(
    server: Any,
    path: str = "/mcp",
    *,
    auth: Any,
    fallback: WsgiApp | None = None,
    **options: Unpack[MountOptions],
) -> WsgiApp:
    """Return a WSGI app that serves MCP at `path`, and passes all else to `fallback`.

    `auth` is a function from the request to a user or None, a list of those, or None.
    """
    router = Router(Endpoint(server, path, auth, options))

    def app(environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        prefix, own = (_decoded(environ.get(key, "")) for key in ("SCRIPT_NAME", "PATH_INFO"))
        reply, body = router.not_found, None
        if found := router.match(own):
            request = Request(found[1])
            exchange = WsgiExchange(BareCaller(request), found[0], environ, prefix + own)
            request.environ = environ
            reply, body = start(exchange, serve_bare(router.endpoint, exchange))
        elif fallback is not None:
            return fallback(environ, start_response)
        headers = list(reply.headers.items())
        if body is None and reply.status != 204:
            headers.append(("Content-Length", str(len(reply.body))))
        start_response(_status_line(reply.status), headers)
        return [reply.body] if body is None else body

    return app


def _decoded(path: str) -> str:
    return path.encode("latin-1").decode(errors="replace")


@lru_cache(32)
def _status_line(status: int) -> str:
    return f"{status} {HTTPStatus(status).phrase}"
