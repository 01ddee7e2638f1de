"""What a client has set for its session: a log level, and the resources it subscribes to.

They are fields of the session's record on the backplane, so that every worker sees them.
"""

from mcp_asgi.backplane.base import Record
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.caller import Caller
from mcp_asgi.legacy.session_ids import RECORD_SECONDS, Session
from mcp_asgi.protocol import versions
from mcp_asgi.protocol.errors import INVALID_PARAMS, INVALID_REQUEST, McpError, quoted
from mcp_asgi.protocol.jsonrpc import Json, Params
from mcp_asgi.runtime.job import Job
from mcp_asgi.server.dispatch import admit_subscription, required
from mcp_asgi.server.state import ServerState
from mcp_asgi.server.subscriptions import SUBSCRIBED, check_subscriptions


def log_level(record: Record) -> str:
    return record.get("level", b"info").decode()


async def set_level(server: ServerState, call: Call) -> Json:
    level = required(call.params.level, "level")
    if level not in versions.LOG_LEVELS:
        raise McpError(INVALID_PARAMS, f"Unknown log level: {quoted(level)}")
    return await _save(server, call, "level", level.encode())


async def subscribe(server: ServerState, record: Record, call: Call) -> Json:
    uri = required(call.params.uri, "uri")
    check_subscriptions({uri, *_subscribed_uris(record)})
    await admit_subscription(server, uri, call)
    await server.catalog.sources.watch([uri], call)
    return await _save(server, call, SUBSCRIBED + uri, b"1")


async def unsubscribe(server: ServerState, call: Call) -> Json:
    field = SUBSCRIBED + required(call.params.uri, "uri")
    await server.hub.take(_session_key(call), field)
    await server.hub.settle()
    return {}


async def renew_subscriptions(
    server: ServerState, caller: Caller, session: Session, record: Record
) -> None:
    """Tell the gateway's upstreams again, since the worker that told them may be gone."""
    sources = server.catalog.sources
    if sources.offers and (uris := _subscribed_uris(record)):
        method = "resources/subscribe"
        call = Call(caller, server, 0, method, Params(), session.version, job=Job(caller))
        call.session, call.capabilities = session.key, session.capabilities
        await sources.watch(uris, call)


def _subscribed_uris(record: Record) -> list[str]:
    return [name.removeprefix(SUBSCRIBED) for name in record if name.startswith(SUBSCRIBED)]


async def _save(server: ServerState, call: Call, field: str, value: bytes) -> Json:
    await server.hub.put(_session_key(call), field, value, RECORD_SECONDS)
    await server.hub.settle()
    return {}


def _session_key(call: Call) -> str:
    if not call.session:
        raise McpError(INVALID_REQUEST, "This needs a session. Initialize first.")
    return call.session
