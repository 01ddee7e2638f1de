"""The stream of one call in a 2025 session, which can be resumed on any worker.

An event's id is `1.<stream>.<number>`.
"""

import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING

from mcp_asgi.backplane.base import BackplaneError
from mcp_asgi.protocol import versions
from mcp_asgi.protocol.jsonrpc import Message
from mcp_asgi.runtime.waiting import Signal, blocking
from mcp_asgi.transports.exchange import EVENTS, Chunks, Exchange, Reply, frame
from mcp_asgi.transports.legacy import Elsewhere
from mcp_asgi.transports.lines import Address, Entry, Follower, Line
from mcp_asgi.transports.sessions import Session
from mcp_asgi.transports.streams import NoRoom, Stream, streams

if TYPE_CHECKING:
    from mcp_asgi.transports.endpoint import Endpoint

RETRY_MILLISECONDS = 500
_EXTRA_SECONDS = 60
_EVENT_ID = re.compile(r"1\.([0-9a-f]{16})\.([0-9]{1,9})")


def priming(version: str, id: str) -> bytes:
    """Give the client an id to resume from. Older ones would fail on an event with no data."""
    if version < versions.POLLING:
        return b""
    return b"id: %b\nretry: %d\ndata: \n\n" % (id.encode(), RETRY_MILLISECONDS)


class CallStream(Line):
    """A call's line to its own response. Nothing is stored or sent until the call emits."""

    direct = True

    def __init__(
        self, endpoint: "Endpoint", exchange: Exchange, session: Session, message: Message
    ) -> None:
        self._endpoint = endpoint
        self._exchange = exchange
        self._session = session
        self._name = os.urandom(8).hex()
        log = session.key and f"{session.key}/stream/{self._name}"
        ttl = endpoint.server.question_timeout + _EXTRA_SECONDS
        super().__init__(endpoint.server.hub, Address(log, ttl, message.id, message.method))

    def _id(self, count: int) -> str | None:
        return f"1.{self._name}.{count}" if self.address.log else None

    def _opening(self) -> bytes:
        id = self._id(0)
        return priming(self._session.version, id) if id and self._exchange.outbox is None else b""

    def emit(self, data: bytes, is_progress: bool) -> None:
        super().emit(data, is_progress)
        opening = self._opening()
        event = frame(data, self._id(self.address.count))
        self._exchange.write(opening + event, is_progress and not opening)

    def end_with(self, response: bytes) -> Reply:
        """The log gets the response too, for a client that has gone and will resume."""
        self.finish_after_commit(self._exchange.caller, response)
        return Reply(200, EVENTS, frame(response, self._id(self.address.count + 1)))

    async def _stored(self) -> None:
        if self._exchange.gone:  # Only the log can deliver the response now.
            await super()._stored()

    async def follow(self) -> Reply:
        """The call has asked a question. That, and all that follows, comes through the log."""
        tail = _Tail(self._endpoint, self._session, self._name, self.address.count - 1)
        tail.follower.expect(self.address)
        return await tail.reply(self._exchange, self._opening())


async def resume_call(
    endpoint: "Endpoint", exchange: Exchange, session: Session, last_id: str
) -> Reply:
    if match := _EVENT_ID.fullmatch(last_id):
        tail = _Tail(endpoint, session, match[1], int(match[2]))
        for _ in range(5):  # The call's worker stores its events a moment after it sends them.
            if (caught_up := await tail.catch_up()) or tail.follower.open:
                return await tail.reply(exchange, caught_up)
            if tail.follower.started:
                break
            await Signal().wait(0.1)
    raise Elsewhere(endpoint.server, "stream")


class _Tail:
    def __init__(self, endpoint: "Endpoint", session: Session, name: str, sent: int) -> None:
        self._endpoint = endpoint
        self._name = name
        self._sent = sent
        self._polls = session.version >= versions.POLLING
        self.follower = Follower(endpoint.server.hub, f"{session.key}/stream/{name}")

    def _frames(self, entries: list[Entry]) -> bytes:
        fresh = [entry for entry in entries if entry.count > self._sent]
        self._sent = max((entry.count for entry in fresh), default=self._sent)
        return b"".join(frame(entry.data, f"1.{self._name}.{entry.count}") for entry in fresh)

    async def catch_up(self) -> bytes:
        return self._frames([entry async for entry in self.follower.read()])

    async def reply(self, exchange: Exchange, start: bytes) -> Reply:
        if not self.follower.open:
            return Reply(200, EVENTS, start)
        try:
            stream = self._endpoint.open_stream(exchange, for_call=True)
        except NoRoom:
            return Reply(200, EVENTS, start + await self._without_waiting())
        return Reply(200, EVENTS, start, streams.run(stream, self._chunks(stream)))

    async def _without_waiting(self) -> bytes:
        """There is no thread to spare. A client that can poll gets what there is so far."""
        with suppress(BackplaneError):
            await blocking(self._endpoint.server.hub.flush)
            so_far = await self.catch_up()
            if self._polls:  # The id again: a client gives up on a response that has none.
                return so_far or priming(versions.POLLING, f"1.{self._name}.{self._sent}")
        return self._frames(await self.follower.abandon())

    async def _chunks(self, stream: Stream) -> Chunks:
        follower = self.follower
        with suppress(BackplaneError), stream.watching(self._endpoint.server.hub, follower.log):
            while True:
                yield await self.catch_up()
                if not follower.open or follower.may_end(stream):
                    break
                await follower.wait(stream)
            if self._polls or stream.gone:
                return  # The client can take it up again, on any worker.
        yield self._frames(await follower.abandon())
