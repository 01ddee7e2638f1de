"""Run the endpoint on the request's own thread. Django and Flask build on this too."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Unpack

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.http import servers
from mcp_asgi.http.bare import BareCaller, Request, Router, serve_bare
from mcp_asgi.http.endpoint import Endpoint
from mcp_asgi.http.exchange import WRAPPER, Disconnected, Exchange, TooLarge
from mcp_asgi.http.mount import Auth, MountOptions
from mcp_asgi.http.wsgi_bodies import Environ, StartResponse, WsgiApp, respond, start
from mcp_asgi.http.wsgi_wrapper import call_wrapped
from mcp_asgi.protocol.errors import INVALID_REQUEST, McpError
from mcp_asgi.protocol.replies import Reply
from mcp_asgi.runtime.waiting import run_blocking
from mcp_asgi.server.server import AnyServer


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
        self.attach(environ.get(WRAPPER))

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
        if (read := servers.body_reader(self.environ)) is None:
            reason = "This WSGI server cannot read a chunked body. Send Content-Length."
            raise McpError(INVALID_REQUEST, reason, status=411)
        return self.read_from(read, limit)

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

    async def drain(self, at_most: int) -> None:
        if self.environ is None or (read := servers.body_reader(self.environ)) is None:
            return
        with suppress(OSError):
            while at_most >= 0 and (chunk := read(2**18)):
                at_most -= len(chunk)

    def poll_disconnect(self, _: object = None) -> None:
        if self.environ is not None and servers.client_left(self.environ):
            self.disconnect()


def before_guards(endpoint: Endpoint, exchange: Exchange) -> Reply | None:
    reply = endpoint.check_origin(exchange)
    if reply is None and endpoint.needs_log_in:
        return run_blocking(endpoint.log_in(exchange))
    return reply


def handle(endpoint: Endpoint, exchange: Exchange) -> Reply:
    """Serve the request inside the mount's decorators, which see a failed run as an exception."""
    reply = run_blocking(endpoint.handle(exchange))
    if exchange.caller.failure is not None:
        raise exchange.caller.failure.exception
    return reply


def guarded_reply[E: Exchange, R](
    endpoint: Endpoint, exchange: E, guarded: Callable[[], R], respond: Callable[[E, Reply], R]
) -> R | None:
    """Return what a host's guarded view answers, or the translation of a guard's refusal.

    None means that the run has failed, and the caller's `failure` says how.
    """
    try:
        response = guarded()
    except Exception as problem:
        if exchange.reached:
            run_blocking(exchange.fail(problem))
            return None
        if endpoint.is_page(exchange.route):
            raise
        return respond(exchange, run_blocking(endpoint.refuse(exchange, problem)))
    if not exchange.reached and not endpoint.is_page(exchange.route):
        return respond(exchange, run_blocking(endpoint.refuse(exchange, response)))
    return response if exchange.caller.failure is None else None


def wsgi_app(
    server: AnyServer,
    path: str = "/mcp",
    *,
    auth: Auth,
    fallback: WsgiApp | None = None,
    **options: Unpack[MountOptions],
) -> WsgiApp:
    """Return a WSGI app that serves MCP at `path`, and passes all else to `fallback`.

    `auth` is a function from the request to a user or None, a list of those, or None.
    """
    router = Router(Endpoint(server, path, auth, options))

    def serve(
        route: str, request: Request, environ: Environ, start_response: StartResponse
    ) -> Iterable[bytes]:
        path = _decoded(environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", ""))
        request.environ = environ
        exchange = WsgiExchange(BareCaller(request), route, environ, path)
        reply = run_blocking(serve_bare(router.endpoint, exchange))
        if exchange.wrapper is not None and exchange.caller.failure is not None:
            reply = Reply(exchange.caller.failure.status, {})  # The wrapper sends the real one.
        return respond(start_response, exchange, reply)

    def app(environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        if found := router.match(_decoded(environ.get("PATH_INFO", ""))):
            view = partial(serve, found[0], Request(found[1]))
            return call_wrapped(view, environ, start_response)
        return (fallback or _nothing_here)(environ, start_response)

    return app


def _nothing_here(environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
    start(start_response, Router.not_found)
    return [Router.not_found.body]


def _decoded(path: str) -> str:
    return path.encode("latin-1").decode(errors="replace")
