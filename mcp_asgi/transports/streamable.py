"""Streamable HTTP: stateless for 2026 clients, and with sessions for those of 2025."""

import re
import secrets
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

from msgspec import UNSET

from mcp_asgi.backplane.base import BackplaneError, Record
from mcp_asgi.backplane.hub import BROADCAST
from mcp_asgi.protocol import jsonrpc, versions
from mcp_asgi.protocol.errors import INVALID_REQUEST, McpError, Refusal, Unavailable
from mcp_asgi.protocol.jsonrpc import Message
from mcp_asgi.server.call import Call
from mcp_asgi.server.dispatch import dispatch
from mcp_asgi.transports import sessions, stateless
from mcp_asgi.transports.changes import Changes, Subscription
from mcp_asgi.transports.exchange import EVENTS, Chunks, Exchange, Reply, frame
from mcp_asgi.transports.legacy import Conversation
from mcp_asgi.transports.resumable import CallStream, priming, resume_call
from mcp_asgi.transports.sessions import RECORD_SECONDS, Session, UnknownSession
from mcp_asgi.transports.streams import NoRoom, Stream, streams

if TYPE_CHECKING:
    from mcp_asgi.transports.endpoint import Endpoint

_CHANGE_ID = re.compile(r"1\.c\.([0-9]{1,18}(?:-[0-9]{1,18})?)\.[0-9a-f]{16}")


def post(
    endpoint: "Endpoint", exchange: Exchange, message: Message | list[Message]
) -> Awaitable[Reply]:
    if isinstance(message, list):
        return _batch(endpoint, exchange, message)
    jsonrpc.check(message)
    if stateless.claims_version(message):
        return _stateless(endpoint, exchange, message)
    is_request = message.is_request
    if message.method == "initialize" and is_request:
        return _initialize(endpoint, exchange, message)
    if exchange.headers.get("mcp-protocol-version") == versions.STATELESS:
        return _stateless(endpoint, exchange, message)
    return (_request if is_request else _notice)(endpoint, exchange, message)


# 2026-07-28


async def _stateless(endpoint: "Endpoint", exchange: Exchange, message: Message) -> Reply:
    if message.method is UNSET:
        raise McpError(INVALID_REQUEST, "This protocol has no client responses.", status=400)
    if message.id is UNSET:
        return Reply(202, {})
    server, caller = endpoint.server, exchange.caller
    call = stateless.call_for(server, caller, message, endpoint.versions, exchange.headers)
    if call.method == "subscriptions/listen":
        return await _listen(endpoint, exchange, call)
    if exchange.takes_events and (call.log_level or "progressToken" in call.meta):
        call.emit = exchange.emit
    call.tick = exchange.look
    exchange.when_gone(call.cancel)
    try:
        return exchange.reply_with(stateless.response(call, await dispatch(call)))
    finally:
        exchange.on_gone = None  # Breaks a cycle, so that the request is freed at once.


async def _listen(endpoint: "Endpoint", exchange: Exchange, call: Call) -> Reply:
    if not exchange.takes_events:
        raise McpError(INVALID_REQUEST, "Listening needs Accept: text/event-stream.", status=406)
    subscription = Subscription(call)
    await dispatch(call, subscription.accept)
    if not subscription.wanted:
        return Reply(
            200, EVENTS, b"".join([frame(m) async for m in subscription.messages(Stream(0))])
        )
    stream = endpoint.open_stream(exchange)
    return Reply(200, EVENTS, stream=streams.run(stream, _framed(subscription.messages(stream))))


async def _framed(messages: AsyncGenerator[bytes, None]) -> Chunks:
    async with aclosing(messages):
        async for message in messages:
            yield message and frame(message)


# 2025


async def _initialize(endpoint: "Endpoint", exchange: Exchange, message: Message) -> Reply:
    nobody = Session("", versions.BATCHING, {})
    conversation = Conversation(endpoint.server, exchange.caller, nobody, {}, endpoint.versions)
    response = await conversation.request(message)
    assert response is not None and conversation.negotiated is not None
    reply = exchange.reply_with(response)
    id = sessions.new_id(*conversation.negotiated, exchange.caller.owner())
    reply.headers = reply.headers | {"Mcp-Session-Id": id}
    return reply


async def _batch(endpoint: "Endpoint", exchange: Exchange, messages: list[Message]) -> Reply:
    response = await (await _conversation(endpoint, exchange)).batch(messages)
    return Reply(202, {}) if response is None else exchange.reply_with(response)


async def _conversation(endpoint: "Endpoint", exchange: Exchange) -> Conversation:
    """A client that skips `initialize` is served too, as one with no capabilities."""
    get, caller = exchange.headers.get, exchange.caller
    id, header = get("mcp-session-id"), get("mcp-protocol-version")
    record: Record = {}
    if id is None:
        session = Session("", header or versions.BATCHING, {})
    else:
        session = sessions.read_id(id, caller.owner())
        try:
            record = await endpoint.server.hub.recall(session.key)
        except BackplaneError:
            record = {}  # Plain calls go on without it.
        if "ended" in record or session.version not in endpoint.versions:
            raise UnknownSession
    if (header or session.version) not in endpoint.versions:
        raise sessions.unsupported(header or session.version, endpoint.versions)
    return Conversation(endpoint.server, caller, session, record, endpoint.versions)


async def _request(endpoint: "Endpoint", exchange: Exchange, message: Message) -> Reply:
    conversation = await _conversation(endpoint, exchange)
    stream = CallStream(endpoint, exchange, conversation.session, message)
    conversation.line = stream if exchange.takes_events else None
    try:
        response = await conversation.request(message)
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


async def _notice(endpoint: "Endpoint", exchange: Exchange, message: Message) -> Reply:
    """A notification, or the answer to a question."""
    conversation = await _conversation(endpoint, exchange)
    if message.method is not UNSET:
        await conversation.notification(message)
    else:
        waiting = await conversation.claim(message)
        exchange.acknowledgement = Reply(202, {})
        await conversation.resume(waiting, message)
    return Reply(202, {})


def _in_session(endpoint: "Endpoint", exchange: Exchange) -> Awaitable[Conversation]:
    if exchange.headers.get("mcp-session-id") is None:
        raise not_allowed(f"{exchange.method} needs the Mcp-Session-Id of a 2025 session.")
    return _conversation(endpoint, exchange)


def not_allowed(reason: str) -> McpError:
    return McpError(INVALID_REQUEST, reason, status=405, headers={"Allow": "POST, OPTIONS"})


async def delete(endpoint: "Endpoint", exchange: Exchange) -> Reply:
    session = (await _in_session(endpoint, exchange)).session
    await endpoint.server.hub.put(session.key, "ended", b"1", RECORD_SECONDS)
    await endpoint.server.hub.settle()
    return Reply(200, {})


async def get(endpoint: "Endpoint", exchange: Exchange) -> Reply:
    conversation = await _in_session(endpoint, exchange)
    session, hub = conversation.session, endpoint.server.hub
    last_id = exchange.headers.get("last-event-id")
    resumed = _CHANGE_ID.fullmatch(last_id or "")
    if last_id and not resumed:
        return await resume_call(endpoint, exchange, session, last_id)
    mine = secrets.token_bytes(8)
    try:
        with endpoint.opening_stream(exchange) as stream:
            changes = Changes(hub, resumed[1] if resumed else await hub.end(BROADCAST))
            # A message may go out on one stream only, so the newest takes over.
            await hub.put(session.key, "stream", mine, RECORD_SECONDS)
            await conversation.renew_subscriptions()
    except NoRoom as error:
        raise not_allowed(error.message) from None
    chunks = _session_stream(endpoint, session, stream, changes, mine)
    return Reply(200, EVENTS, stream=streams.run(stream, chunks))


async def _session_stream(
    endpoint: "Endpoint", session: Session, stream: Stream, changes: Changes, mine: bytes
) -> Chunks:
    hub = endpoint.server.hub
    yield priming(session.version, f"1.c.{changes.cursor}.{mine.hex()}")
    with suppress(BackplaneError), stream.watching(hub, BROADCAST, session.key):
        while not stream.over:
            record = await hub.recall(session.key)
            if "ended" in record or record.get("stream") != mine:
                return
            async for message in changes.read_for_session(record):
                yield frame(message, f"1.c.{changes.cursor}.{mine.hex()}")
            if not await stream.wait():
                yield b""
