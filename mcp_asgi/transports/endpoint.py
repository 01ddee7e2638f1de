"""A mounted server: what every HTTP request goes through, whatever the host.

An adapter calls `screen`, then `log_in`, then `handle` inside the host's guards. If those do
not let the request through, it calls `refuse`. If the caller has a `failure` after `handle`, the
adapter makes its host see a view that failed.
"""

import logging
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypedDict

from mcp_asgi.protocol import headers, jsonrpc
from mcp_asgi.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    ConfigurationError,
    InsufficientScope,
    McpError,
    NotFound,
    Refusal,
)
from mcp_asgi.protocol.jsonrpc import Json, RequestId
from mcp_asgi.protocol.versions import OLDEST, STATELESS, VERSIONS
from mcp_asgi.runtime.job import NO_OUTPUT, Job
from mcp_asgi.server import observe
from mcp_asgi.server.failures import Failure, explain, translate
from mcp_asgi.server.guards import HostResponse
from mcp_asgi.server.items import as_tuple
from mcp_asgi.server.server import Server, as_server
from mcp_asgi.transports import legacy_sse, origins, streamable
from mcp_asgi.transports.exchange import EVENTS, JSON, TEXT, Exchange, Reply, TooLarge, frame
from mcp_asgi.transports.streams import Stream, streams

logger = logging.getLogger("mcp_asgi")

METHODS = ("GET", "HEAD", "POST", "DELETE", "OPTIONS")
WELL_KNOWN = "/.well-known/oauth-protected-resource"
_ABOUT = b"This is an MCP (Model Context Protocol) endpoint. Give its URL to an MCP client.\n"


class MountOptions(TypedDict, total=False):
    """What every mount function takes.

    Attributes:
        name: The route's name. By default it is made from the path: "mcp" for "/mcp".
        allowed_origins: Web pages on these origins may call, as in "https://app.example".
        identify: A function from the request to the user, or to their id, for home-made logins.
        max_body_size: In bytes. The default is 4 MiB.
        rate_limit: Requests per caller, as in "600/minute".
        min_version: The oldest protocol version to serve.
        legacy_sse: False turns off the HTTP+SSE transport.
        max_streams: Standing streams per process. The default is 10,000.
        stream_lifetime: Seconds until a client must authenticate again. The default is 900.
    """

    name: str
    allowed_origins: Sequence[str]
    identify: Callable[[Any], object]
    max_body_size: int
    rate_limit: str
    min_version: str
    legacy_sse: bool
    max_streams: int
    stream_lifetime: float


class TokenLogin(ABC):
    """A guard that the core runs itself, before the host's. `OAuth` is one."""

    @abstractmethod
    async def log_in(self, exchange: Exchange) -> None: ...

    @abstractmethod
    def challenge(self, exchange: Exchange, error: McpError) -> str:
        """Return the `WWW-Authenticate` header."""

    @abstractmethod
    def metadata(self, exchange: Exchange) -> Json: ...


class Endpoint:
    def __init__(self, server: Any, path: str, auth: Any, options: MountOptions) -> None:
        for unknown in options.keys() - MountOptions.__optional_keys__:
            known = ", ".join(MountOptions.__annotations__)
            raise ConfigurationError(f"{unknown}= is not an option of a mount. These are: {known}.")
        if not isinstance(path, str):
            raise ConfigurationError(f"The path must be a string such as '/mcp', not {path!r}.")
        self.server: Server = as_server(server)
        self.server.check()
        # By default `dictConfig` silences the loggers of all that was imported before it ran.
        logger.disabled = logging.getLogger("mcp_asgi.calls").disabled = False
        self.path = ("/" + path.strip("/")).rstrip("/")
        self.name = options.get("name") or "_".join(re.findall(r"(\w+)(?![\w:])", path)) or "mcp"
        self.guards = [each for each in as_tuple(auth) if not isinstance(each, TokenLogin)]
        self.login = next((each for each in as_tuple(auth) if isinstance(each, TokenLogin)), None)
        if len(self.guards) + bool(self.login) < len(as_tuple(auth)):
            raise ConfigurationError("auth= takes one OAuth guard at most.")
        self._is_guarded = bool(self.guards or self.login)
        oldest = options.get("min_version", OLDEST)
        if oldest not in VERSIONS:
            raise ConfigurationError(f"min_version= must be one of {', '.join(VERSIONS)}.")
        self.versions = tuple(version for version in VERSIONS if version >= oldest)
        self.max_body_size = options.get("max_body_size", 4 * 2**20)
        self._legacy_sse = options.get("legacy_sse", True) and oldest < STATELESS
        self._origins = origins.checked(options.get("allowed_origins", ()))
        self._identify = options.get("identify")
        self._max_streams = options.get("max_streams", 10_000)
        self._lifetime = options.get("stream_lifetime", 900)
        self._rate_limit = None
        if "rate_limit" in options:
            from mcp_asgi.transports.ratelimit import RateLimit  # Slow to import.

            self._rate_limit = RateLimit(options["rate_limit"], self.server, self.path)

    def routes(self) -> list[tuple[str, str, str]]:
        """The path, the `route` for its exchanges, and the name of each route to add."""
        found = [(self.path or "/", "", self.name)]
        if self.path:
            found.append((self.path + "/", "", f"{self.name}_slash"))
        for route in ("sse", "messages") if self._legacy_sse else ():
            found.append((f"{self.path}/{route}", route, f"{self.name}_{route}"))
            found.append((f"{self.path}/{route}/", route, f"{self.name}_{route}_slash"))
        if self.login is not None:
            # Challenges point at the first, which a prefix cannot put out of reach.
            found.append((self.path + WELL_KNOWN, "metadata", f"{self.name}_metadata"))
            if self.path:
                found.append((WELL_KNOWN + self.path, "metadata", f"{self.name}_well_known"))
        return found

    def base(self, exchange: Exchange) -> str:
        """The endpoint's path as this request reached it. It never reads as a URL's host."""
        return _base(exchange.path, exchange.route)

    def open_stream(self, exchange: Exchange, for_call: bool = False) -> Stream:
        lifetime = self._lifetime
        if not for_call:  # A call that was let in may end.
            lifetime = min(lifetime, max(1, exchange.expires_at - time.time()))
        return streams.open(exchange, lifetime, self._max_streams, for_call)

    @contextmanager
    def opening_stream(self, exchange: Exchange) -> Iterator[Stream]:
        stream = self.open_stream(exchange)
        try:
            yield stream
        except BaseException:
            streams.release(stream)
            raise

    def screen(self, exchange: Exchange) -> Reply | None:
        """Answer what comes before any login: foreign origins, preflights, public metadata."""
        origin = exchange.headers.get("origin")
        if exchange.route == "metadata" and self.login is not None:
            exchange.cors = {"Access-Control-Allow-Origin": "*"}
            if exchange.method != "OPTIONS":
                return Reply(
                    200, JSON | exchange.cors, jsonrpc.encode(self.login.metadata(exchange))
                )
        elif origin is not None:
            try:
                exchange.cors = origins.admit(exchange, origin, self._origins)
            except Refusal as refusal:
                return self._failure(exchange, None, refusal)
        return origins.preflight(exchange) if exchange.method == "OPTIONS" else None

    async def log_in(self, exchange: Exchange) -> Reply | None:
        try:
            if self.login is not None:
                await self.login.log_in(exchange)
        except Exception as problem:
            return await self.refuse(exchange, problem)
        return None

    async def refuse(self, exchange: Exchange, outcome: object) -> Reply:
        """Translate the exception or the response with which a guard stopped the request."""
        problem = outcome if isinstance(outcome, BaseException) else HostResponse(outcome)
        error = await explain(exchange.caller, problem, "a guard")
        if error.status == 200:
            statuses = {True: 404, False: 500 if error.code == INTERNAL_ERROR else 403}
            error = Refusal(statuses[isinstance(error, NotFound)], error.message)
        return self._failure(exchange, None, error)

    async def handle(self, exchange: Exchange) -> Reply:
        exchange.reached = True
        caller, message = exchange.caller, None
        caller.output, caller.passed_guard = exchange, self._is_guarded
        caller.credential = exchange.headers.get("authorization")
        host = exchange.headers.get("host")
        caller.place = _place(self.server.name, host, exchange.path, exchange.route)
        try:
            if self._identify is not None:
                caller.identify_as(await Job(caller).run(self._identify, caller.request))
            if self._is_guarded:
                caller.remember_user()
            if exchange.method == "POST":
                self._check_post(exchange)
                message = jsonrpc.parse(await exchange.read(self.max_body_size))
                exchange.message = None if isinstance(message, list) else message
                if logger.isEnabledFor(logging.DEBUG):
                    observe.log_messages("Received", message)
            if self._rate_limit is not None and (cost := _cost(message)):
                await self._rate_limit.hit(exchange, cost)
            if message is None:
                reply = await self._without_body(exchange)
            elif exchange.route == "messages":
                reply = await legacy_sse.post(self, exchange, message)
            else:
                reply = await streamable.post(self, exchange, message)
        except Exception as problem:
            error = await translate(caller, problem, "a request")
            if error is not problem:  # Otherwise it is one of our own, and has been dealt with.
                caller.fail(Failure.of(problem, error))
            id = None if exchange.message is None else exchange.message.reply_id
            reply = self._failure(exchange, id, error)
        finally:
            caller.output = NO_OUTPUT  # This breaks a cycle, so that the request is freed at once.
        return exchange.set_reply(reply)

    def _check_post(self, exchange: Exchange) -> None:
        get = exchange.headers.get
        if exchange.route == "sse":  # Clients that try this first fall back on a 405.
            raise McpError(INVALID_REQUEST, "Use GET here.", status=405, headers={"Allow": "GET"})
        if not headers.is_json(get("content-type")):
            raise McpError(INVALID_REQUEST, "Content-Type must be application/json.", status=415)
        exchange.takes_json, exchange.takes_events = headers.accepted(get("accept"))
        if not (exchange.takes_json or exchange.takes_events or exchange.route):
            reason = "Accept must allow application/json or text/event-stream."
            raise McpError(INVALID_REQUEST, reason, status=406)
        if headers.exceeds(get("content-length"), self.max_body_size):
            raise TooLarge(self.max_body_size)

    async def _without_body(self, exchange: Exchange) -> Reply:
        get, route = exchange.headers.get, exchange.route
        accept = get("accept") or ""
        if route == "messages" or exchange.method not in METHODS:
            raise streamable.not_allowed("Use POST here.")
        if exchange.method == "DELETE":
            return await streamable.delete(self, exchange)
        if exchange.method == "HEAD":
            return Reply(200, TEXT)
        in_session = not route and get("mcp-session-id") is not None
        expected = (route or in_session) and "text/html" not in accept
        if expected and not headers.accepted(accept)[1]:
            raise streamable.not_allowed("A GET needs Accept: text/event-stream.")
        if not expected and "text/event-stream" not in accept:
            return Reply(200, TEXT, _ABOUT)
        # An old client that was given the endpoint's own URL sends neither of these headers.
        modern = in_session or (not route and (get("mcp-protocol-version") or "") >= STATELESS)
        if self._legacy_sse and not modern:
            return await legacy_sse.connect(self, exchange)
        return await streamable.get(self, exchange)

    def _failure(self, exchange: Exchange, id: RequestId | None, error: McpError) -> Reply:
        body = jsonrpc.failure(id, error)
        if exchange.head is not None:
            is_stream = exchange.head.status == 200
            return Reply(200, EVENTS, frame(body)) if is_stream else Reply(202, {})
        extra = error.headers | exchange.cors
        if error.status == 401 or isinstance(error, InsufficientScope):
            extra |= self._challenge(exchange, error)
        if error.status == 200 and id is not None:
            reply = exchange.reply_with(body)
            return Reply(200, reply.headers | extra, reply.body)
        status = 500 if error.status == 200 else error.status
        if exchange.method == "GET" and "text/html" in (exchange.headers.get("accept") or ""):
            return Reply(status, TEXT | extra, _ABOUT + jsonrpc.printable(error.message).encode())
        return Reply(status, JSON | extra, body)

    def _challenge(self, exchange: Exchange, error: McpError) -> dict[str, str]:
        if self.login is not None:
            return {"WWW-Authenticate": self.login.challenge(exchange, error)}
        return {"WWW-Authenticate": error.headers.get("WWW-Authenticate", 'Bearer realm="mcp"')}


def _base(path: str, route: str) -> str:
    path = path.rstrip("/")
    path = path.removesuffix("/" + route) if route else path
    return "/" + path.lstrip("/") if path else ""


@lru_cache(256)
def _place(server: str, host: str | None, path: str, route: str) -> str:
    return f"{server} {origins.hostname(host or '')} {_base(path, route)}"


def _cost(message: jsonrpc.Message | list[jsonrpc.Message] | None) -> int:
    """Answers and cancellations are free: refusing them would only strand a call."""
    if isinstance(message, list):
        return max(1, len(message))
    return int(message is None or message.is_request)
