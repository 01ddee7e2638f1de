"""The HTTP+SSE transport of 2024-11-05: a GET holds the stream, and POSTs feed its log."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, quote

from msgspec import UNSET

from mcp_asgi.backplane.base import BackplaneError
from mcp_asgi.backplane.hub import BROADCAST
from mcp_asgi.protocol import jsonrpc, versions
from mcp_asgi.protocol.errors import McpError
from mcp_asgi.protocol.jsonrpc import Message, Params
from mcp_asgi.runtime.pools import pool
from mcp_asgi.server.items import Kind
from mcp_asgi.transports import sessions
from mcp_asgi.transports.changes import Changes
from mcp_asgi.transports.exchange import EVENTS, TEXT, Chunks, Exchange, Reply, frame
from mcp_asgi.transports.legacy import Conversation, Elsewhere
from mcp_asgi.transports.lines import Address, Follower
from mcp_asgi.transports.sessions import Session
from mcp_asgi.transports.streams import Stream, streams

if TYPE_CHECKING:
    from mcp_asgi.transports.endpoint import Endpoint

LOG_SECONDS = 60
_KINDS: dict[str, Kind] = {
    "tools/call": "tools",
    "prompts/get": "prompts",
    "resources/read": "resources",
}


async def connect(endpoint: "Endpoint", exchange: Exchange) -> Reply:
    hub, owner = endpoint.server.hub, exchange.caller.owner()
    id = sessions.new_id(versions.OLDEST, 0, owner)
    key = sessions.read_id(id, owner).key
    exchange.expires_at = float("inf")  # The session outlives a token, and would end with this.
    with endpoint.opening_stream(exchange) as stream:
        changes = Changes(hub, await hub.end(BROADCAST))
        await hub.put(key, "open", b"1", stream.lifetime + LOG_SECONDS)
    # The query is kept, for apps whose login or routing depends on it.
    query = quote(exchange.query, safe="%&=+") + "&" * bool(exchange.query)
    url = f"{quote(endpoint.base(exchange))}/messages?{query}session_id={id}"
    opening = b"event: endpoint\ndata: %b\n\n" % url.encode()
    return Reply(200, EVENTS, opening, streams.run(stream, _chunks(endpoint, key, stream, changes)))


async def _chunks(endpoint: "Endpoint", key: str, stream: Stream, changes: Changes) -> Chunks:
    hub = endpoint.server.hub
    follower = Follower(hub, f"{key}/stream")
    last_read = last_put = time.monotonic()
    try:
        with stream.watching(hub, follower.log, BROADCAST, key), hub.sole_reader(follower.log):
            # A reader that fell behind by the log's whole life would miss messages unawares.
            while time.monotonic() < last_read + LOG_SECONDS:
                last_read = time.monotonic()
                async for entry in follower.read():
                    if entry.due is None:
                        stream.renew()  # The request behind it has just been authenticated.
                    yield frame(entry.data)
                record = await hub.recall(key)
                if "open" not in record or follower.may_end(stream):
                    break
                async for message in changes.read_for_session(record):
                    yield frame(message)
                if last_read > last_put + stream.lifetime / 2:
                    await hub.put(key, "open", b"1", stream.lifetime + LOG_SECONDS)
                    last_put = last_read
                if not await follower.wait(stream):
                    yield b""
    except BackplaneError:
        pass
    finally:
        with suppress(RuntimeError):  # At exit no thread can start. The record will expire.
            pool("io", 8).submit(hub.use, hub.backplane.take, key, "open")
    for entry in await follower.abandon():
        yield frame(entry.data)


async def post(endpoint: "Endpoint", exchange: Exchange, message: Message | list[Message]) -> Reply:
    conversation = await _conversation(endpoint, exchange)
    if isinstance(message, list):
        line = conversation.line_to(_address(conversation, None, ""))
        line.finish_after_commit(exchange.caller, await conversation.batch(message) or b"")
        return _accepted()
    jsonrpc.check(message)
    exchange.acknowledgement = _accepted()
    if message.method is UNSET:
        await conversation.resume(await conversation.claim(message), message)
    elif not message.is_request:
        await conversation.notification(message)
    else:
        _check_scopes(endpoint, exchange, message)
        line = conversation.line_to(_address(conversation, message.id, message.method))
        conversation.line = line
        if message.method == "initialize":
            await _remember_handshake(conversation, message.params)
        line.start()
        await conversation.deliver(message)
    return _accepted()


def _accepted() -> Reply:
    return Reply(202, TEXT, b"Accepted")


def _check_scopes(endpoint: "Endpoint", exchange: Exchange, message: Message) -> None:
    """Before the 202, since only a 403 makes a client ask for more."""
    if endpoint.login is None or (kind := _KINDS.get(message.method)) is None:
        return
    key = message.params.uri if kind == "resources" else message.params.name
    item = endpoint.server.catalog.own(kind, key) if key else None
    if item and not item.guards:  # Guards speak first, and may be hiding the item.
        item.check_scopes(exchange.caller.scopes)


def _address(conversation: Conversation, id: jsonrpc.RequestId | None, method: str) -> Address:
    return Address(f"{conversation.session.key}/stream", LOG_SECONDS, id, method)


async def _remember_handshake(conversation: Conversation, params: Params) -> None:
    # The id was handed out before the client had said anything, so it cannot carry this.
    with suppress(McpError):
        agreed = "{} {}".format(*sessions.negotiate(params, conversation.offered))
        await conversation.server.hub.put(conversation.session.key, "agreed", agreed.encode(), 1)


async def _conversation(endpoint: "Endpoint", exchange: Exchange) -> Conversation:
    id = parse_qs(exchange.query).get("session_id", [""])[-1]
    key = sessions.read_id(id, exchange.caller.owner()).key
    record = await endpoint.server.hub.recall(key)
    if "agreed" not in record:  # The handshake may have been a moment ago, on another worker.
        record = await endpoint.server.hub.get(key)
    if "open" not in record:
        raise Elsewhere(endpoint.server, "stream", status=404)
    version, bits = record.get("agreed", b"").decode().split() or (min(endpoint.versions), "0")
    session = Session(key, version, sessions.capabilities(int(bits)))
    server, caller = endpoint.server, exchange.caller
    return Conversation(server, caller, session, record, endpoint.versions, shares_stream=True)
