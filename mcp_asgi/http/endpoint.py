"""A mounted server: what every HTTP request goes through, whatever the host.

An adapter calls `check_origin`, then `log_in`, then `handle` inside the host's guards. If those do
not let the request through, it calls `refuse`. If the caller has a `failure` after `handle`, the
adapter makes its host see a view that failed.
"""

import logging
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from mcp_asgi.handlers.failures import Failure
from mcp_asgi.handlers.guards import ResponseReturned
from mcp_asgi.handlers.translation import explain, translate
from mcp_asgi.http import legacy_sse, origins, streamable
from mcp_asgi.http.exchange import Exchange, TooLarge
from mcp_asgi.http.failure_replies import ABOUT, failure_reply, is_browser
from mcp_asgi.http.mount import Mount
from mcp_asgi.pages.site import is_safe_to_show
from mcp_asgi.protocol import headers, jsonrpc
from mcp_asgi.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    InsufficientScope,
    McpError,
    NotFound,
    Refusal,
)
from mcp_asgi.protocol.hosts import hostname
from mcp_asgi.protocol.replies import TEXT, Reply
from mcp_asgi.protocol.versions import STATELESS
from mcp_asgi.runtime.job import NO_OUTPUT, Job
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.server import logs
from mcp_asgi.server.routes import Route

logger = get_logger()

METHODS = ("GET", "HEAD", "POST", "DELETE", "OPTIONS")


class Endpoint(Mount):
    def check_origin(self, exchange: Exchange) -> Reply | None:
        """Answer what comes before any login: foreign origins and preflights."""
        origin = exchange.headers.get("origin")
        if (route := self._extension_routes.get(exchange.route)) and route.public:
            exchange.cors = {"Access-Control-Allow-Origin": "*"}
        elif origin is not None and not (route and route.page):
            try:
                exchange.cors = origins.admit(exchange, origin, self._origins)
            except Refusal as refusal:
                return failure_reply(self, exchange, None, refusal)
        return origins.preflight(exchange) if exchange.method == "OPTIONS" else None

    async def log_in(self, exchange: Exchange) -> Reply | None:
        """Answer a public route or a bad token. Return None if the request may go on."""
        if (route := self._extension_routes.get(exchange.route)) and route.public:
            return await self._serve_public_route(route, exchange)
        if self.login is None:
            return None
        try:
            if route and route.page and self.has_site_login:
                return await self.login.log_in_browser(exchange)
            await self.login.log_in(exchange)
        except InsufficientScope as lacking:
            return await self.refuse(exchange, await self._with_items_scopes(exchange, lacking))
        except Exception as problem:
            return await self.refuse(exchange, problem)
        return None

    async def _with_items_scopes(self, exchange: Exchange, lacking: InsufficientScope) -> McpError:
        """Name the tool's scopes beside the mount's, so that the user consents only once."""
        with suppress(McpError):
            if exchange.method == "POST":
                message = jsonrpc.parse(await exchange.read(self.max_body_size))
                if isinstance(message, jsonrpc.RpcMessage) and message.is_request:
                    item = self.server.catalog.named_by(str(message.method), message.params)
                    return InsufficientScope((*lacking.scopes, *(item.scopes if item else ())))
        return lacking

    async def refuse(self, exchange: Exchange, outcome: object) -> Reply:
        """Translate the exception or the response with which a guard stopped the request."""
        problem = outcome if isinstance(outcome, BaseException) else ResponseReturned(outcome)
        error = await explain(exchange.caller, problem, "a guard")
        if error.status == 200:
            statuses = {True: 404, False: 500 if error.code == INTERNAL_ERROR else 403}
            error = Refusal(statuses[isinstance(error, NotFound)], error.message)
        await exchange.discard_body(self.max_body_size)
        return failure_reply(self, exchange, None, error)

    async def handle(self, exchange: Exchange) -> Reply:
        exchange.reached = True
        caller, message = exchange.caller, None
        caller.output, caller.passed_guard = exchange, self._is_guarded
        caller.is_audited = self.audits and exchange.may_audit
        caller.credential = exchange.headers.get("authorization")
        host = exchange.headers.get("host")
        caller.host_name = caller.host_name or host
        caller.mount_path = self.base(exchange) or "/"
        caller.mount_key = mount_key(self.server.name, host, caller.mount_path)
        try:
            # A token of SiteLogin's says who calls. There, `identify=` is for the browser's login.
            if self._identify is not None and not (self.has_site_login and caller.token):
                caller.identify_as(await Job(caller).run(self._identify, caller.request))
            if self._is_guarded:
                caller.remember_user()
            route = self._extension_routes.get(exchange.route)
            if route is None and exchange.method == "POST":
                self._check_post(exchange)
                message = jsonrpc.parse(await exchange.read(self.max_body_size))
                exchange.message = None if isinstance(message, list) else message
                if logger.isEnabledFor(logging.DEBUG):
                    logs.log_messages("Received", message)
            if self._rate_limit is not None and (cost := _cost(message)):
                await self._rate_limit.hit(_rate_limit_key(exchange), cost)
            if route is not None:
                reply = await self._serve_route(route, exchange)
            elif message is None:
                reply = await self._without_body(exchange)
            elif exchange.route == "messages":
                reply = await legacy_sse.post(self, exchange, message)
            else:
                reply = await streamable.post(self, exchange, message)
        except Exception as problem:
            error = await translate(caller, problem, "a request")
            if error is not problem:  # Otherwise it is one of our own, and has been dealt with.
                caller.fail(Failure.of(problem, error))
            if message is None:
                await exchange.discard_body(self.max_body_size)
            id = None if exchange.message is None else exchange.message.reply_id
            reply = failure_reply(self, exchange, id, error)
        finally:
            caller.output = NO_OUTPUT  # This breaks a cycle, so that the request is freed at once.
        return exchange.set_reply(reply)

    async def _serve_public_route(self, route: Route, exchange: Exchange) -> Reply:
        try:
            reply = await self._serve_route(route, exchange)
        except Exception as problem:
            error = await explain(exchange.caller, problem, f"the route {route.name}")
            return await self.refuse(exchange, error)
        return replace(reply, headers=reply.headers | exchange.cors)

    async def _serve_route(self, route: Route, exchange: Exchange) -> Reply:
        if exchange.method not in route.methods:
            allowed = ", ".join(route.methods)
            raise McpError(
                INVALID_REQUEST, f"Use {allowed}.", status=405, headers={"Allow": allowed}
            )
        limit = route.max_body_size or self.max_body_size
        if headers.exceeds(exchange.headers.get("content-length"), limit):
            raise TooLarge(limit)
        body = await exchange.read(limit) if exchange.method == "POST" else b""
        reply: Reply = await Job(exchange.caller).run(route.view, exchange, body)
        return replace(reply)  # A copy, because a view may return the same object every time.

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
            return await self._introduce(exchange)
        # An old client that was given the endpoint's own URL sends neither of these headers.
        modern = in_session or (not route and (get("mcp-protocol-version") or "") >= STATELESS)
        if self._legacy_sse and not modern:
            return await legacy_sse.connect(self, exchange)
        return await streamable.get(self, exchange)

    async def _introduce(self, exchange: Exchange) -> Reply:
        """Say what this URL is. A browser that has passed the mount's guards gets the home page."""
        if self.pages and not self.login and is_browser(exchange) and is_safe_to_show(exchange):
            return await self._serve_route(self._extension_routes["page_home"], exchange)
        return Reply(200, TEXT, ABOUT)


@lru_cache(256)
def mount_key(server: str, host: str | None, mount_path: str) -> str:
    return f"{server} {hostname(host or '')} {mount_path.rstrip('/')}"


def _rate_limit_key(exchange: Exchange) -> str:
    caller = exchange.caller
    # Of the tenant, only what a client cannot vary at will to get a new count.
    tenant = hostname(exchange.validated_host() or ""), sorted(caller.path_params.items())
    name = caller.identity()
    return repr((tenant, name)) if name else f"address {exchange.address}"


def _cost(message: jsonrpc.RpcMessage | list[jsonrpc.RpcMessage] | None) -> int:
    """Answers and cancellations are free, because refusing them would leave a call waiting."""
    if isinstance(message, list):
        return max(1, len(message))
    return int(message is None or message.is_request)
