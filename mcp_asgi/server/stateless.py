"""Requests of 2026-07-28, which carry their own version and capabilities, on any transport."""

from collections.abc import Sequence

from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.caller import Caller
from mcp_asgi.protocol import jsonrpc, versions
from mcp_asgi.protocol.errors import INVALID_PARAMS, McpError
from mcp_asgi.protocol.headers import Headers, check_standard, check_version
from mcp_asgi.protocol.jsonrpc import Json, RpcMessage
from mcp_asgi.protocol.versions import (
    CAPABILITIES_KEY,
    LOG_LEVEL_KEY,
    LOG_LEVELS,
    SERVER_INFO_KEY,
    STATELESS,
    VERSION_KEY,
)
from mcp_asgi.runtime.job import Job
from mcp_asgi.server.state import ServerState


def claims_version(message: RpcMessage) -> bool:
    return VERSION_KEY in (message.params.meta or ())


def call_for(
    server: ServerState,
    caller: Caller,
    message: RpcMessage,
    offered: Sequence[str],
    headers: Headers | None = None,
) -> Call:
    """Check what a request says of itself, and that the `headers` of HTTP say the same."""
    id, method, params = message.id, message.method, message.params
    meta = params.meta or {}
    if not isinstance(version := meta.get(VERSION_KEY), str):
        raise _bad_meta(VERSION_KEY, "a string")
    if headers is not None:
        check_version(headers, version)
    if version < STATELESS or version not in offered:
        raise versions.unsupported(version, offered)
    if not isinstance(capabilities := meta.get(CAPABILITIES_KEY), dict):
        raise _bad_meta(CAPABILITIES_KEY, "an object")
    if (level := meta.get(LOG_LEVEL_KEY)) is not None and level not in LOG_LEVELS:
        raise _bad_meta(LOG_LEVEL_KEY, "a log level")
    if headers is not None:
        check_standard(headers, method, params)
    return Call(
        caller,
        server,
        id,
        method,
        params,
        version,
        message.source,
        capabilities,
        job=Job(caller),
        log_level=level,
        offered=offered,
        headers=headers,
    )


def _bad_meta(key: str, kind: str) -> McpError:
    return McpError(INVALID_PARAMS, f"Invalid params: _meta needs {key!r}, {kind}.", status=400)


def response(server: ServerState, call: Call, result: Json) -> bytes:
    result.setdefault("resultType", "complete")
    own = {SERVER_INFO_KEY: server.info}
    result["_meta"] = meta | own if (meta := result.get("_meta")) else own
    return jsonrpc.response(call.id, result)
