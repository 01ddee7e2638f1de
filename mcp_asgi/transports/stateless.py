"""Requests of 2026-07-28, which say all about themselves. Shared by every transport."""

from collections.abc import Sequence

from mcp_asgi.protocol import jsonrpc, versions
from mcp_asgi.protocol.errors import INVALID_PARAMS, McpError
from mcp_asgi.protocol.jsonrpc import Message, Params
from mcp_asgi.server.call import Call
from mcp_asgi.server.caller import Caller
from mcp_asgi.server.dispatch import dispatch
from mcp_asgi.server.server import Server
from mcp_asgi.transports import sessions


def claims_version(params: Params) -> bool:
    return versions.VERSION_KEY in (params.meta or ())


def version_of(params: Params) -> str:
    version = (params.meta or {}).get(versions.VERSION_KEY)
    if not isinstance(version, str):
        raise _bad_meta(versions.VERSION_KEY, "a string")
    return version


def call_for(
    server: Server, caller: Caller, message: Message, params: Params, offered: Sequence[str]
) -> Call:
    version = version_of(params)
    if version < versions.STATELESS or version not in offered:
        raise sessions.unsupported(version, offered)
    call = Call(server, caller, message.id, message.method, params, version)
    capabilities = call.meta.get(versions.CAPABILITIES_KEY)
    if not isinstance(capabilities, dict):
        raise _bad_meta(versions.CAPABILITIES_KEY, "an object")
    level = call.meta.get(versions.LOG_LEVEL_KEY)
    if level is not None and level not in versions.LOG_LEVELS:
        raise _bad_meta(versions.LOG_LEVEL_KEY, "a log level")
    call.capabilities, call.log_level, call.offered = capabilities, level, offered
    return call


def _bad_meta(key: str, kind: str) -> McpError:
    return McpError(INVALID_PARAMS, f"Invalid params: _meta needs {key!r}, {kind}.", status=400)


async def answer(call: Call) -> bytes:
    result = await dispatch(call)
    result.setdefault("resultType", "complete")
    meta = result.get("_meta") or {}
    result["_meta"] = meta | {versions.SERVER_INFO_KEY: call.server.info}
    return jsonrpc.response(call.id, result)
