"""The HTTP reply to a request that has failed, for a client or for a browser."""

from urllib.parse import urlsplit

from mcp_asgi.http.exchange import Exchange
from mcp_asgi.http.mount import Mount
from mcp_asgi.pages.site import HOME
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import InsufficientScope, McpError, Redirected
from mcp_asgi.protocol.jsonrpc import RequestId
from mcp_asgi.protocol.replies import EVENTS, JSON, TEXT, Reply, frame

ABOUT = b"This is an MCP (Model Context Protocol) endpoint. Give its URL to an MCP client.\n"


def failure_reply(mount: Mount, exchange: Exchange, id: RequestId | None, error: McpError) -> Reply:
    body = jsonrpc.failure(id, error)
    if exchange.head is not None:
        is_stream = exchange.head.status == 200
        return Reply(200, EVENTS, frame(body)) if is_stream else Reply(202, {})
    headers = error.headers | exchange.cors
    if error.status == 401 or isinstance(error, InsufficientScope):
        headers["WWW-Authenticate"] = _challenge(mount, exchange, error)
    if error.status == 200 and id is not None:
        reply = exchange.reply_with(body)
        return Reply(200, reply.headers | headers, reply.body)
    status = 500 if error.status == 200 else error.status
    if not is_browser(exchange):
        return Reply(status, JSON | headers, body)
    can_log_in = status == 401 and (mount.has_site_login or isinstance(error, Redirected))
    if mount.pages and can_log_in and not exchange.route:
        # The home page's guard will send the browser to the login, and that back again.
        home = urlsplit(mount.pages.url_of(exchange)).path + HOME
        return Reply(303, TEXT | {"Location": home}, ABOUT)
    return Reply(status, TEXT | headers, ABOUT + jsonrpc.printable(error.message).encode())


def is_browser(exchange: Exchange) -> bool:
    accept = exchange.headers.get("accept") or ""
    return exchange.method == "GET" and "text/html" in accept and "text/event-stream" not in accept


def _challenge(mount: Mount, exchange: Exchange, error: McpError) -> str:
    if mount.login is not None:
        return mount.login.challenge(exchange, error)
    return error.headers.get("WWW-Authenticate", 'Bearer realm="mcp"')
