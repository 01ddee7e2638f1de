"""The stream of one call in a 2025 session, which can be resumed on any worker.

An event's id is `1.<stream>.<number>`.
"""

import os
import re
from contextlib import suppress

from mcp_asgi.backplane.base import BackplaneError
from mcp_asgi.http.exchange import Exchange
from mcp_asgi.http.mount import Mount
from mcp_asgi.http.open_streams import NoRoom, streams
from mcp_asgi.legacy.call_log import CallLogReader, CallLogWriter, CallRef, LogEntry
from mcp_asgi.legacy.session import UnknownHere
from mcp_asgi.legacy.session_ids import Session
from mcp_asgi.protocol import versions
from mcp_asgi.protocol.jsonrpc import RpcMessage
from mcp_asgi.protocol.replies import EVENTS, Chunks, Reply, frame
from mcp_asgi.runtime.waiting import Signal, blocking
from mcp_asgi.server.streams import StandingStream

RETRY_MILLISECONDS = 500
_EXTRA_SECONDS = 60
_EVENT_ID = re.compile(r"1\.([0-9a-f]{16})\.([0-9]{1,9})")


def priming(version: str, id: str) -> bytes:
    """Give the client an id to resume from. Older ones would fail on an event with no data."""
    if version < versions.POLLING:
        return b""
    return b"id: %b\nretry: %d\ndata: \n\n" % (id.encode(), RETRY_MILLISECONDS)


class CallStream(CallLogWriter):
    """Sends a call's messages in its own response. Nothing is stored until the call emits."""

    direct = True

    def __init__(
        self, mount: Mount, exchange: Exchange, session: Session, message: RpcMessage
    ) -> None:
        self._mount = mount
        self._exchange = exchange
        self._session = session
        self._name = os.urandom(8).hex()
        log = session.key and f"{session.key}/stream/{self._name}"
        ttl = mount.server.question_timeout + _EXTRA_SECONDS
        super().__init__(mount.server.hub, CallRef(log, ttl, message.id, message.method))

    def _id(self, count: int) -> str | None:
        return f"1.{self._name}.{count}" if self.ref.log else None

    def _opening(self) -> bytes:
        id = self._id(0)
        return priming(self._session.version, id) if id and self._exchange.outbox is None else b""

    def emit(self, data: bytes, is_progress: bool) -> None:
        super().emit(data, is_progress)
        opening = self._opening()
        event = frame(data, self._id(self.ref.count))
        self._exchange.write(opening + event, is_progress and not opening)

    def end_with(self, response: bytes) -> Reply:
        """The log gets the response too, for a client that has gone and will resume."""
        self.finish_after_commit(self._exchange.caller, response)
        return Reply(200, EVENTS, frame(response, self._id(self.ref.count + 1)))

    async def _stored(self) -> None:
        if self._exchange.gone:  # Only the log can deliver the response now.
            await super()._stored()

    async def follow(self) -> Reply:
        """The call has asked a question. That, and all that follows, comes through the log."""
        log_stream = _LogStream(self._mount, self._session, self._name, self.ref.count - 1)
        log_stream.reader.expect(self.ref)
        return await log_stream.reply(self._exchange, self._opening())


async def resume_call(mount: Mount, exchange: Exchange, session: Session, last_id: str) -> Reply:
    if match := _EVENT_ID.fullmatch(last_id):
        log_stream = _LogStream(mount, session, match[1], int(match[2]))
        for _ in range(5):  # The call's worker stores its events a moment after it sends them.
            if (caught_up := await log_stream.catch_up()) or log_stream.reader.open:
                return await log_stream.reply(exchange, caught_up)
            if log_stream.reader.started:
                break
            await Signal().wait(0.1)
    raise UnknownHere(mount.server, "stream")


class _LogStream:
    def __init__(self, mount: Mount, session: Session, name: str, sent: int) -> None:
        self._mount = mount
        self._name = name
        self._sent = sent
        self._polls = session.version >= versions.POLLING
        self.reader = CallLogReader(mount.server.hub, f"{session.key}/stream/{name}")

    def _frames(self, entries: list[LogEntry]) -> bytes:
        fresh = [entry for entry in entries if entry.count > self._sent]
        self._sent = max((entry.count for entry in fresh), default=self._sent)
        return b"".join(frame(entry.data, f"1.{self._name}.{entry.count}") for entry in fresh)

    async def catch_up(self) -> bytes:
        return self._frames([entry async for entry in self.reader.read()])

    async def reply(self, exchange: Exchange, start: bytes) -> Reply:
        if not self.reader.open:
            return Reply(200, EVENTS, start)
        try:
            stream = self._mount.open_stream(exchange, for_call=True)
        except NoRoom:
            return Reply(200, EVENTS, start + await self._without_waiting())
        return Reply(200, EVENTS, start, streams.run(stream, self._chunks(stream)))

    async def _without_waiting(self) -> bytes:
        """There is no thread to spare. A client that can poll gets what there is so far."""
        with suppress(BackplaneError):
            await blocking(self._mount.server.hub.flush)
            so_far = await self.catch_up()
            if self._polls:  # Repeat the id, because a client gives up on a response without one.
                return so_far or priming(versions.POLLING, f"1.{self._name}.{self._sent}")
        return self._frames(await self.reader.abandon())

    async def _chunks(self, stream: StandingStream) -> Chunks:
        reader = self.reader
        with suppress(BackplaneError), stream.watching(self._mount.server.hub, reader.log):
            while True:
                yield await self.catch_up()
                if not reader.open or reader.may_end(stream):
                    break
                await reader.wait(stream)
            if self._polls or stream.gone:
                return  # The client can take it up again, on any worker.
        yield self._frames(await reader.abandon())
