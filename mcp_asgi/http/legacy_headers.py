"""The `Mcp-*` headers of 2026, on a message of an older version.

Such a message needs none of them. But a proxy may route or permit on any that it has, so those
must agree with the body, and with every message of a batch.
"""

import msgspec

from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import McpError
from mcp_asgi.protocol.headers import Headers, check_legacy, check_mirrored
from mcp_asgi.protocol.jsonrpc import RpcMessage
from mcp_asgi.server.state import ServerState


def check(server: ServerState, headers: Headers, message: RpcMessage) -> None:
    check_legacy(headers, message)
    tool = message.method == "tools/call" and server.catalog.own("tools", message.params.name or "")
    if tool and tool.headers:
        sent = {name: path for name, path in tool.headers.items() if headers.get(name) is not None}
        check_mirrored(headers, sent, _arguments(message))


def check_batch(server: ServerState, headers: Headers, messages: list[RpcMessage]) -> None:
    for message in messages:
        try:
            jsonrpc.check(message)
        except McpError:
            continue  # It will not run, and gets its own error.
        check(server, headers, message)


def _arguments(message: RpcMessage) -> object:
    try:
        return msgspec.json.decode(message.params.arguments)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        return None  # No header agrees with this.
