"""Serve over any connection that carries whole messages both ways, such as stdio."""

import asyncio
import contextvars
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from msgspec import UNSET

from mcp_asgi.backplane.base import START, BackplaneError
from mcp_asgi.backplane.hub import BROADCAST
from mcp_asgi.protocol import jsonrpc, versions
from mcp_asgi.protocol.errors import CANCELLED, McpError, quoted
from mcp_asgi.protocol.jsonrpc import Message, Params, RequestId
from mcp_asgi.runtime.waiting import Signal, soon
from mcp_asgi.server.call import Call
from mcp_asgi.server.caller import Caller
from mcp_asgi.server.dispatch import dispatch, explain
from mcp_asgi.server.server import Server, as_server
from mcp_asgi.transports import sessions, stateless
from mcp_asgi.transports.changes import Changes, Subscription
from mcp_asgi.transports.legacy import Conversation
from mcp_asgi.transports.lines import NO_ANSWER, Address, Entry, Line, failed
from mcp_asgi.transports.outbox import MAX_BYTES, Outbox
from mcp_asgi.transports.sessions import Session
from mcp_asgi.transports.streams import Stream

logger = logging.getLogger("mcp_asgi")

_FOREVER = float("inf")
_READ_AHEAD = 2000

# Runs one message's work with a caller, wherever the app needs it to run.
Host = Callable[[Callable[[Caller], Awaitable[None]]], Awaitable[None]]


class Transport(ABC):
    """A connection to one client. Messages are whole JSON texts, with no line breaks."""

    async def start(self) -> None:  # noqa: B027
        """Open the connection. Called once, first."""

    @abstractmethod
    async def receive(self) -> bytes | str | None:
        """Return the next message, or None when the client has finished."""

    @abstractmethod
    async def send(self, message: bytes) -> None:
        """Send a message. Calls never overlap."""

    async def close(self, error: BaseException | None) -> None:  # noqa: B027
        """Release the connection. Called once, last, with what broke it, if anything did."""


async def serve(
    server: Any,
    transport: Transport,
    *,
    user: Any = None,
    request: Any = None,
    host: Host | None = None,
) -> None:
    """Serve one client until it finishes. Calls that are running then still get their replies.

    Handlers see `user` and `request` in their context. If the transport raises, running calls
    are cancelled, `close` gets the exception, and it is raised from here.
    """
    connection = _Connection(as_server(server), host or (lambda work: work(Caller(request, user))))
    connection.server.check()
    try:
        await transport.start()
        await connection.run(transport)
    except BaseException as error:
        await transport.close(error)
        raise
    await transport.close(None)


class _Connection:
    def __init__(self, server: Server, host: Host) -> None:
        self.server = server
        self.outbox = Outbox()
        self.loop = asyncio.get_running_loop()
        self._host = host
        self._key = "session/" + sessions.new_id(versions.OLDEST, 0, "")
        self._session = Session(self._key, versions.OLDEST, {})
        self._tasks: set[asyncio.Task[None]] = set()
        self._progress = Signal()
        self._stoppers: dict[RequestId, Callable[[], None]] = {}
        self._cancelled: set[RequestId] = set()
        self._streams: set[Stream] = set()
        self._questions: dict[RequestId | None, tuple[asyncio.TimerHandle, Entry]] = {}
        self._following = False

    async def run(self, transport: Transport) -> None:
        both = [asyncio.create_task(work(transport)) for work in (self._read, self._write)]
        try:
            await asyncio.gather(*both)
        finally:
            for stop in list(self._stoppers.values()):
                stop()
            for task in (*both, *self._tasks):
                task.cancel()
            for timer, _ in self._questions.values():
                timer.cancel()
            await asyncio.gather(*both, *self._tasks, return_exceptions=True)

    async def _read(self, transport: Transport) -> None:
        while True:
            try:
                if (data := await transport.receive()) is None:
                    break
            except McpError as error:
                self.outbox.put(jsonrpc.failure(None, error))
                continue
            self._accept(data.encode(errors="surrogatepass") if isinstance(data, str) else data)
            # A client that sends faster than it reads has to wait.
            while self.outbox.size > MAX_BYTES or len(self._tasks) > _READ_AHEAD:
                await self._progress.wait(1)
        while self._tasks:
            for stream in self._streams:
                stream.leave()
            await asyncio.wait(self._tasks, timeout=0.1)
        for _, entry in list(self._questions.values()):
            await self._expire(entry)
        self.outbox.close()

    async def _write(self, transport: Transport) -> None:
        while True:
            closed = self.outbox.closed
            for message in self.outbox.take():
                await transport.send(message)
            self._progress.set()
            if closed:
                return
            await self.outbox.signal.wait(3600)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _accept(self, data: bytes) -> None:
        message = None
        try:
            message = jsonrpc.parse(data)
            params = Params() if isinstance(message, list) else jsonrpc.check(message)
        except McpError as error:
            id = message.reply_id if isinstance(message, Message) else None
            self.outbox.put(jsonrpc.failure(id, error))
            return
        if isinstance(message, Message):
            logger.debug("Received method=%s id=%s", quoted(message.method), quoted(message.id))
            self._note(message, params)
        self._start(self._serve(message, params))

    def _note(self, message: Message, params: Params) -> None:
        """Do what must take effect before the next message is looked at."""
        if message.method == "notifications/cancelled" and params.request_id in self._stoppers:
            self._cancelled.add(params.request_id)
            self._stoppers[params.request_id]()
        elif message.is_request:
            self._stoppers[message.id] = bool  # type: ignore[assignment]
            if message.method == "initialize":
                version, bits = sessions.negotiate(params, versions.VERSIONS)
                self._session = Session(self._key, version, sessions.capabilities(bits))

    async def _serve(self, message: Message | list[Message], params: Params) -> None:
        id = message.id if isinstance(message, Message) and message.is_request else None

        async def work(caller: Caller) -> None:
            try:
                if isinstance(message, Message) and stateless.claims_version(params):
                    await self._stateless(caller, message, params)
                else:
                    await self._in_session(caller, message, params)
            except Exception as problem:
                error = await explain(caller, problem, "a message")
                if error.code != CANCELLED and (id is not None or isinstance(message, list)):
                    self.outbox.put(jsonrpc.failure(id, error))

        try:
            await self._host(work)
        except Exception as problem:
            self.outbox.put(jsonrpc.failure(id, await explain(Caller(), problem, "the app")))
        finally:
            if id is not None:
                self._cancelled.discard(id)
                if self._stoppers.get(id) not in [stream.leave for stream in self._streams]:
                    self._stoppers.pop(id, None)

    def _stop_with(self, id: RequestId, stop: Callable[[], None]) -> None:
        self._stoppers[id] = stop
        if id in self._cancelled:
            stop()

    async def _stateless(self, caller: Caller, message: Message, params: Params) -> None:
        if not message.is_request:
            return
        call = stateless.call_for(self.server, caller, message, params, versions.VERSIONS)
        if call.method == "subscriptions/listen":
            subscription, stream = Subscription(call), Stream(_FOREVER)
            await dispatch(call, subscription.accept)
            self._streams.add(stream)
            self._stop_with(call.id, stream.leave)
            self.on_loop(self._listen(subscription, stream, call.id))
            return
        call.emit = self.outbox.notify
        self._stop_with(call.id, call.cancel)
        response = await stateless.answer(call)
        if call.id not in self._cancelled:
            self.outbox.put(response)

    def on_loop(self, work: Coroutine[Any, Any, None]) -> None:
        """Start lasting work from a message's own, which may be on another thread."""
        self.loop.call_soon_threadsafe(self._start, work, context=contextvars.Context())

    async def _listen(self, subscription: Subscription, stream: Stream, id: RequestId) -> None:
        try:
            async for message in subscription.messages(stream):
                if message and not stream.gone:
                    self.outbox.put(message)
        finally:
            self._streams.discard(stream)
            self._stoppers.pop(id, None)

    async def _in_session(
        self, caller: Caller, message: Message | list[Message], params: Params
    ) -> None:
        record = {}
        with suppress(BackplaneError):
            record = dict(await self.server.hub.recall(self._key))
        conversation = _Direct(self.server, caller, self._session, record, versions.VERSIONS)
        conversation.connection = self
        if isinstance(message, list):
            if response := await conversation.batch(message):
                self.outbox.put(response)
        elif message.is_request:
            if message.method == "initialize":
                await self._follow_changes()
            conversation.line = conversation.line_to(Address("", 0, message.id, message.method))
            await conversation.deliver(message, params)
        elif message.method is UNSET:
            await conversation.resume(await conversation.claim(message), message)
        elif params.request_id not in self._cancelled:
            await conversation.notification(message, params)

    async def _follow_changes(self) -> None:
        if not self._following:
            self._following = True
            self.on_loop(self._changes(Changes(self.server.hub, await self._broadcast_end())))

    async def _broadcast_end(self) -> str:
        try:
            return await self.server.hub.end(BROADCAST)
        except BackplaneError:
            return START

    async def _changes(self, changes: Changes) -> None:
        hub, stream = self.server.hub, Stream(_FOREVER)
        self._streams.add(stream)
        with stream.watching(hub, BROADCAST):
            while not stream.over:
                with suppress(BackplaneError):  # The listener wakes us when it is back.
                    async for message in changes.read_for_session(await hub.recall(self._key)):
                        self.outbox.notify(message, False)
                await stream.wait()

    def track(self, entry: Entry) -> None:
        """Keep a timer on each open question."""
        if known := self._questions.pop(entry.id, None):
            known[0].cancel()
        if entry.question is not None:
            seconds = self.server.question_timeout
            timer = self.loop.call_later(seconds, lambda: self.on_loop(self._expire(entry)))
            self._questions[entry.id] = (timer, entry)

    async def _expire(self, entry: Entry) -> None:
        assert entry.question is not None
        self._questions.pop(entry.id, None)
        with suppress(BackplaneError):
            if not await self.server.hub.take(*entry.question):
                return
        self.outbox.put(failed(entry.id, entry.method, NO_ANSWER))


class _Direct(Conversation):
    """A session that has a connection to itself, and so needs no log."""

    shares_stream = True
    connection: _Connection

    def line_to(self, address: Address) -> Line:
        return _DirectLine(self.connection, address)

    def began(self, call: Call) -> None:
        super().began(call)
        self.connection._stop_with(call.id, call.cancel)


class _DirectLine(Line):
    def __init__(self, connection: _Connection, address: Address) -> None:
        super().__init__(connection.server.hub, address)
        self._connection = connection

    def emit(self, data: bytes, is_progress: bool) -> None:
        self._connection.outbox.notify(data, is_progress)

    def send(self, entry: Entry) -> None:
        connection = self._connection
        if entry.question is not None or connection._questions:
            soon(connection.loop, connection.track, entry)
        if entry.data and entry.id not in connection._cancelled:
            connection.outbox.put(entry.data)
