"""Streamable HTTP: stateless for 2026 clients, and with sessions for those of 2025."""

import re
import secrets
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing, suppress

from msgspec import UNSET

from mcp_asgi.backplane.base import BackplaneError, Record
from mcp_asgi.backplane.hub import BROADCAST
from mcp_asgi.handlers.call import Call
from mcp_asgi.http import legacy_headers
from mcp_asgi.http.call_stream import CallStream, priming, resume_call
from mcp_asgi.http.exchange import Exchange
from mcp_asgi.http.mount import Mount
from mcp_asgi.http.open_streams import NoRoom, streams
from mcp_asgi.legacy import session_ids
from mcp_asgi.legacy.session import LegacySession
from mcp_asgi.legacy.session_ids import RECORD_SECONDS, Session, UnknownSession
from mcp_asgi.legacy.settings import renew_subscriptions
from mcp_asgi.protocol import jsonrpc, versions
from mcp_asgi.protocol.errors import INVALID_REQUEST, McpError, Refusal, Unavailable
from mcp_asgi.protocol.jsonrpc import RpcMessage
from mcp_asgi.protocol.replies import EVENTS, Chunks, Reply, frame
from mcp_asgi.server import stateless
from mcp_asgi.server.dispatch import dispatch
from mcp_asgi.server.streams import StandingStream
from mcp_asgi.server.subscriptions import Changes, Subscription

_CHANGE_ID = re.compile(r"1\.c\.([0-9]{1,18}(?:-[0-9]{1,18})?)\.[0-9a-f]{16}")


def post(
    mount: Mount, exchange: Exchange, message: RpcMessage | list[RpcMessage]
) -> Awaitable[Reply]:
    if isinstance(message, list):
        legacy_headers.check_batch(mount.server, exchange.headers, message)
        return _batch(mount, exchange, message)
    jsonrpc.check(message)
    if stateless.claims_version(message):
        return _stateless(mount, exchange, message)
    is_request = message.is_request
    initializes = is_request and message.method == "initialize"
    if not initializes and exchange.headers.get("mcp-protocol-version") == versions.STATELESS:
        return _stateless(mount, exchange, message)
    legacy_headers.check(mount.server, exchange.headers, message)
    if initializes:
        return _initialize(mount, exchange, message)
    return (_request if is_request else _notification_or_answer)(mount, exchange, message)


# 2026-07-28


async def _stateless(mount: Mount, exchange: Exchange, message: RpcMessage) -> Reply:
    if message.method is UNSET:
        raise McpError(INVALID_REQUEST, "This protocol has no client responses.", status=400)
    if message.id is UNSET:
        return Reply(202, {})
    server, caller = mount.server, exchange.caller
    call = stateless.call_for(server, caller, message, mount.versions, exchange.headers)
    if call.method == "subscriptions/listen":
        return await _listen(mount, exchange, call)
    if exchange.takes_events and (call.log_level or "progressToken" in call.meta):
        call.emit = exchange.emit
    call.tick = exchange.poll_disconnect
    exchange.when_gone(call.job.cancel)
    try:
        return exchange.reply_with(stateless.response(server, call, await dispatch(server, call)))
    finally:
        exchange.on_gone = None  # Breaks a cycle, so that the request is freed at once.


async def _listen(mount: Mount, exchange: Exchange, call: Call) -> Reply:
    if not exchange.takes_events:
        raise McpError(INVALID_REQUEST, "Listening needs Accept: text/event-stream.", status=406)
    subscription = Subscription(mount.server, call)
    await dispatch(mount.server, call, subscription.accept)
    if not subscription.wanted:
        return Reply(
            200,
            EVENTS,
            b"".join([frame(m) async for m in subscription.messages(StandingStream(0))]),
        )
    stream = mount.open_stream(exchange)
    return Reply(200, EVENTS, stream=streams.run(stream, _framed(subscription.messages(stream))))


async def _framed(messages: AsyncGenerator[bytes]) -> Chunks:
    async with aclosing(messages):
        async for message in messages:
            yield message and frame(message)


# 2025


async def _initialize(mount: Mount, exchange: Exchange, message: RpcMessage) -> Reply:
    no_session = Session("", versions.BATCHING, {})
    legacy = LegacySession(mount.server, exchange.caller, no_session, {}, mount.versions)
    response = await legacy.request(message)
    assert response is not None and legacy.negotiated is not None
    reply = exchange.reply_with(response)
    id = session_ids.new_id(legacy.negotiated, exchange.caller.owner())
    reply.headers = reply.headers | {"Mcp-Session-Id": id}
    return reply


async def _batch(mount: Mount, exchange: Exchange, messages: list[RpcMessage]) -> Reply:
    response = await (await _load_session(mount, exchange)).batch(messages)
    return Reply(202, {}) if response is None else exchange.reply_with(response)


async def _load_session(mount: Mount, exchange: Exchange) -> LegacySession:
    """A client that skips `initialize` is served too, as one with no capabilities."""
    get, caller = exchange.headers.get, exchange.caller
    id, header = get("mcp-session-id"), get("mcp-protocol-version")
    record: Record = {}
    if id is None:
        session = Session("", header or versions.BATCHING, {})
    else:
        session = session_ids.read_id(id, caller.owner())
        try:
            record = await mount.server.hub.get_cached(session.key)
        except BackplaneError:
            record = {}  # Plain calls go on without it.
        if "ended" in record or session.version not in mount.versions:
            raise UnknownSession
    if (header or session.version) not in mount.versions:
        raise versions.unsupported(header or session.version, mount.versions)
    return LegacySession(mount.server, caller, session, record, mount.versions)


async def _request(mount: Mount, exchange: Exchange, message: RpcMessage) -> Reply:
    legacy = await _load_session(mount, exchange)
    stream = CallStream(mount, exchange, legacy.session, message)
    legacy.writer = stream if exchange.takes_events else None
    try:
        response = await legacy.request(message)
    except McpError as error:
        # To these clients any other status says that the transport has failed.
        if exchange.head is None and isinstance(error, Refusal | Unavailable):
            raise
        response = jsonrpc.failure(message.id, error)
    if response is None:
        return await stream.follow()
    if exchange.outbox is None:
        return exchange.reply_with(response)
    return stream.end_with(response)


async def _notification_or_answer(mount: Mount, exchange: Exchange, message: RpcMessage) -> Reply:
    """A notification, or the answer to a question."""
    legacy = await _load_session(mount, exchange)
    if message.method is not UNSET:
        await legacy.notification(message)
    else:
        stored_call = await legacy.claim(message)
        exchange.acknowledgement = Reply(202, {})
        await legacy.resume(stored_call, message)
    return Reply(202, {})


def _require_session(mount: Mount, exchange: Exchange) -> Awaitable[LegacySession]:
    if exchange.headers.get("mcp-session-id") is None:
        raise not_allowed(f"{exchange.method} needs the Mcp-Session-Id of a 2025 session.")
    return _load_session(mount, exchange)


def not_allowed(reason: str) -> McpError:
    return McpError(INVALID_REQUEST, reason, status=405, headers={"Allow": "POST, OPTIONS"})


async def delete(mount: Mount, exchange: Exchange) -> Reply:
    session = (await _require_session(mount, exchange)).session
    await mount.server.hub.put(session.key, "ended", b"1", RECORD_SECONDS)
    await mount.server.hub.settle()
    return Reply(200, {})


async def get(mount: Mount, exchange: Exchange) -> Reply:
    legacy = await _require_session(mount, exchange)
    session, hub = legacy.session, mount.server.hub
    last_id = exchange.headers.get("last-event-id")
    resumed = _CHANGE_ID.fullmatch(last_id or "")
    if last_id and not resumed:
        return await resume_call(mount, exchange, session, last_id)
    stream_id = secrets.token_bytes(8)
    try:
        with mount.opening_stream(exchange) as stream:
            changes = Changes(hub, resumed[1] if resumed else await hub.end(BROADCAST))
            # A message may go out on one stream only, so the newest takes over.
            await hub.put(session.key, "stream", stream_id, RECORD_SECONDS)
            await renew_subscriptions(mount.server, legacy.caller, session, legacy.record)
    except NoRoom as error:
        raise not_allowed(error.message) from None
    chunks = _session_stream(mount, session, stream, changes, stream_id)
    return Reply(200, EVENTS, stream=streams.run(stream, chunks))


async def _session_stream(
    mount: Mount, session: Session, stream: StandingStream, changes: Changes, stream_id: bytes
) -> Chunks:
    hub = mount.server.hub
    yield priming(session.version, f"1.c.{changes.cursor}.{stream_id.hex()}")
    with suppress(BackplaneError), stream.watching(hub, BROADCAST, session.key):
        while not stream.over:
            record = await hub.get_cached(session.key)
            if "ended" in record or record.get("stream") != stream_id:
                return
            async for message in changes.read_for_session(record):
                yield frame(message, f"1.c.{changes.cursor}.{stream_id.hex()}")
            if not await stream.wait():
                yield b""
