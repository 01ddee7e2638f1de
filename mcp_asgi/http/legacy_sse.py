"""The HTTP+SSE transport of 2024-11-05: a GET holds the stream, and POSTs feed its log."""

import time
from contextlib import suppress
from urllib.parse import parse_qs, quote

from msgspec import UNSET

from mcp_asgi.backplane.base import BackplaneError
from mcp_asgi.backplane.hub import BROADCAST
from mcp_asgi.http import legacy_headers
from mcp_asgi.http.exchange import Exchange
from mcp_asgi.http.mount import Mount
from mcp_asgi.http.open_streams import streams
from mcp_asgi.legacy import session_ids
from mcp_asgi.legacy.call_log import CallLogReader, CallRef
from mcp_asgi.legacy.session import LegacySession, UnknownHere
from mcp_asgi.legacy.session_ids import Handshake, Session
from mcp_asgi.protocol import jsonrpc, versions
from mcp_asgi.protocol.errors import McpError
from mcp_asgi.protocol.jsonrpc import Params, RpcMessage
from mcp_asgi.protocol.replies import EVENTS, TEXT, Chunks, Reply, frame
from mcp_asgi.runtime.pools import pool
from mcp_asgi.server.streams import StandingStream
from mcp_asgi.server.subscriptions import Changes

LOG_SECONDS = 60


async def connect(mount: Mount, exchange: Exchange) -> Reply:
    hub, owner = mount.server.hub, exchange.caller.owner()
    id = session_ids.new_id(Handshake(versions.OLDEST), owner)
    key = session_ids.read_id(id, owner).key
    # Ignore the token's expiry, because closing this stream would end the session.
    exchange.expires_at = float("inf")
    with mount.opening_stream(exchange) as stream:
        changes = Changes(hub, await hub.end(BROADCAST))
        await hub.put(key, "open", b"1", stream.lifetime + LOG_SECONDS)
    # The query is kept, for apps whose login or routing depends on it.
    query = quote(exchange.query, safe="%&=+") + "&" * bool(exchange.query)
    url = f"{quote(mount.base(exchange))}/messages?{query}session_id={id}"
    opening = b"event: endpoint\ndata: %b\n\n" % url.encode()
    return Reply(200, EVENTS, opening, streams.run(stream, _chunks(mount, key, stream, changes)))


async def _chunks(mount: Mount, key: str, stream: StandingStream, changes: Changes) -> Chunks:
    hub = mount.server.hub
    reader = CallLogReader(hub, f"{key}/stream")
    last_read = last_put = time.monotonic()
    try:
        with stream.watching(hub, reader.log, BROADCAST, key), hub.sole_reader(reader.log):
            # A reader that fell behind by the log's whole life would miss messages unawares.
            while time.monotonic() < last_read + LOG_SECONDS:
                last_read = time.monotonic()
                async for entry in reader.read():
                    if entry.due is None:
                        stream.renew()  # The request behind it has just been authenticated.
                    yield frame(entry.data)
                record = await hub.get_cached(key)
                if "open" not in record or reader.may_end(stream):
                    break
                async for message in changes.read_for_session(record):
                    yield frame(message)
                if last_read > last_put + stream.lifetime / 2:
                    await hub.put(key, "open", b"1", stream.lifetime + LOG_SECONDS)
                    last_put = last_read
                if not await reader.wait(stream):
                    yield b""
    except BackplaneError:
        pass
    finally:
        with suppress(RuntimeError):  # At exit no thread can start. The record will expire.
            pool("io", 8).submit(hub.use, hub.backplane.take, key, "open")
    for entry in await reader.abandon():
        yield frame(entry.data)


async def post(mount: Mount, exchange: Exchange, message: RpcMessage | list[RpcMessage]) -> Reply:
    legacy = await _load_session(mount, exchange)
    if isinstance(message, list):
        legacy_headers.check_batch(mount.server, exchange.headers, message)
        writer = legacy.writer_for(_call_ref(legacy, None, ""))
        writer.finish_after_commit(exchange.caller, await legacy.batch(message) or b"")
        return _accepted()
    jsonrpc.check(message)
    legacy_headers.check(mount.server, exchange.headers, message)
    exchange.acknowledgement = _accepted()
    if message.method is UNSET:
        await legacy.resume(await legacy.claim(message), message)
    elif not message.is_request:
        await legacy.notification(message)
    else:
        _check_scopes(mount, exchange, message)
        writer = legacy.writer_for(_call_ref(legacy, message.id, message.method))
        legacy.writer = writer
        if message.method == "initialize":
            await _remember_handshake(legacy, message.params)
        writer.start()
        await legacy.deliver(message)
    return _accepted()


def _accepted() -> Reply:
    return Reply(202, TEXT, b"Accepted")


def _check_scopes(mount: Mount, exchange: Exchange, message: RpcMessage) -> None:
    """Before the 202, since only a 403 makes a client ask for more."""
    item = mount.login and mount.server.catalog.named_by(str(message.method), message.params)
    if item and not item.guards:  # Guards speak first, and may be hiding the item.
        item.check_scopes(exchange.caller.scopes)


def _call_ref(legacy: LegacySession, id: jsonrpc.RequestId | None, method: str) -> CallRef:
    return CallRef(f"{legacy.session.key}/stream", LOG_SECONDS, id, method)


async def _remember_handshake(legacy: LegacySession, params: Params) -> None:
    # The id was handed out before the client had said anything, so it cannot carry this.
    with suppress(McpError):
        version, bits, extensions = session_ids.negotiate(params, legacy.offered)
        hub, key = legacy.server.hub, legacy.session.key
        await hub.put(key, "extensions", extensions.encode(), 1)
        await hub.put(key, "agreed", f"{version} {bits}".encode(), 1)


async def _load_session(mount: Mount, exchange: Exchange) -> LegacySession:
    id = parse_qs(exchange.query).get("session_id", [""])[-1]
    key = session_ids.read_id(id, exchange.caller.owner()).key
    record = await mount.server.hub.get_cached(key)
    if "agreed" not in record:  # The handshake may have been a moment ago, on another worker.
        record = await mount.server.hub.get(key)
    if "open" not in record:
        raise UnknownHere(mount.server, "stream", status=404)
    version, bits = record.get("agreed", b"").decode().split() or (min(mount.versions), "0")
    handshake = Handshake(version, int(bits), record.get("extensions", b"").decode())
    session = Session(key, version, handshake.capabilities())
    server, caller = mount.server, exchange.caller
    return LegacySession(server, caller, session, record, mount.versions, shares_stream=True)
