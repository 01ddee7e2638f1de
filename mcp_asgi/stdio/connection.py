"""One client on a connection of its own: messages come in, and go out through an outbox.

Whatever depends on the order of messages is decided on the event loop, as each one arrives. The
messages are then processed concurrently, on the loop or on the threads of a WSGI host.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from msgspec import UNSET

from mcp_asgi.backplane.base import START, BackplaneError, Record
from mcp_asgi.backplane.hub import BROADCAST
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.caller import Caller
from mcp_asgi.handlers.failures import error_response
from mcp_asgi.handlers.translation import explain
from mcp_asgi.legacy import session_ids
from mcp_asgi.legacy.call_log import CallLogWriter, CallRef, cancellation
from mcp_asgi.legacy.session import LegacySession, check_batch
from mcp_asgi.legacy.session_ids import Handshake, Session
from mcp_asgi.protocol import jsonrpc, versions
from mcp_asgi.protocol.errors import INVALID_PARAMS, McpError
from mcp_asgi.protocol.jsonrpc import RequestId, RpcMessage
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.outbox import MAX_BYTES, Outbox
from mcp_asgi.runtime.waiting import Signal
from mcp_asgi.server import logs, stateless, telemetry
from mcp_asgi.server.dispatch import dispatch
from mcp_asgi.server.state import ServerState
from mcp_asgi.server.streams import StandingStream
from mcp_asgi.server.subscriptions import Changes, Subscription
from mcp_asgi.stdio.pending import PendingRequest, PendingRequests

logger = get_logger()

# Processes one message on behalf of a caller.
MessageProcessor = Callable[[Caller], Awaitable[None]]
# Makes the caller for one message and runs its processor, for example inside a Django request.
MessageRunner = Callable[[MessageProcessor], Awaitable[None]]

_FOREVER = float("inf")
_READ_AHEAD = 500  # With this many messages in progress, reading slows down.
_POLL_SECONDS = 0.02


class ClientConnection:
    def __init__(self, server: ServerState, runner: MessageRunner) -> None:
        server.check()
        self.server = server
        self.outbox = Outbox()
        self._runner = runner
        self._requests = PendingRequests(self.outbox)
        # A client that skips `initialize` is served too, as one with no capabilities.
        key = "session/" + session_ids.new_id(Handshake(versions.BATCHING), "")
        self._session = Session(key, versions.BATCHING, {})
        self._initialized = False
        self._in_progress: set[asyncio.Task[None]] = set()
        self._message_done = Signal()
        self._streams: dict[asyncio.Task[None], StandingStream] = {}
        self._context = copy_context()

    # Accepting messages, in the order of their arrival

    def accept(self, data: bytes) -> None:
        try:
            message = jsonrpc.parse(data)
            if isinstance(message, list):
                self._accept_batch(message)
            else:
                self._accept(message)
        except McpError as error:
            self.refuse(None, error)

    def refuse(self, id: RequestId | None, error: McpError) -> None:
        self.outbox.put(jsonrpc.failure(id, error))

    def _accept(self, message: RpcMessage) -> None:
        if logger.isEnabledFor(logging.DEBUG):
            logs.log_messages("Received", message)
        try:
            jsonrpc.check(message)
            if message.is_request:
                self._accept_request(message)
            elif message.method is UNSET:
                if pending := self._requests.take_question(str(message.id)):
                    self._start(partial(self._resume, pending, message), pending)
            elif message.method == "notifications/cancelled" and (
                pending := self._requests.requests.get(message.params.request_id)
            ):
                pending.cancel()
        except McpError as error:
            if message.id is not UNSET or error.code != INVALID_PARAMS:
                self.refuse(message.reply_id, error)

    def _accept_request(self, message: RpcMessage) -> None:
        pending = self._requests.open(message)
        process = self._stateless if stateless.claims_version(message) else self._in_session
        if message.method == "initialize" and process == self._in_session:
            handshake = session_ids.negotiate(message.params, versions.VERSIONS)
            self._session = Session(self._session.key, handshake.version, handshake.capabilities())
            if not self._initialized:
                self._initialized, process = True, self._initialize
        self._start(partial(process, pending, message), pending)

    def _accept_batch(self, messages: list[RpcMessage]) -> None:
        check_batch(messages, self._session.version)
        requests, opened = [], []
        for message in messages:
            if _needs_no_response(message):
                self._accept(message)
                continue
            requests.append(message)
            if message.reply_id is not None:
                with suppress(McpError):  # It is still served, but cannot be cancelled.
                    opened.append(self._requests.open(message))
        if requests:
            self._start(partial(self._batch, opened, requests), *opened)

    def _start(self, process: MessageProcessor, *requests: PendingRequest) -> None:
        caller = Caller()  # This is a placeholder until the runner has made the real one.

        async def process_or_fail(real_caller: Caller) -> None:
            nonlocal caller
            caller = real_caller
            try:
                await process(caller)
            except Exception as problem:
                await _fail(requests, caller, problem)

        async def run() -> None:
            try:
                await self._runner(process_or_fail)
            except Exception as problem:
                error = await explain(Caller(), problem, "a message")
                await caller.finish(error)
                for pending in requests:
                    pending.fail(error)
            else:
                await caller.finish()
            finally:
                self._in_progress.discard(task)
                self._message_done.set()

        task = self._requests.loop.create_task(run())
        self._in_progress.add(task)

    # Processing them

    async def _stateless(
        self, pending: PendingRequest, message: RpcMessage, caller: Caller
    ) -> None:
        call = stateless.call_for(self.server, caller, message, versions.VERSIONS)
        if call.method == "subscriptions/listen":
            subscription = Subscription(self.server, call)
            await dispatch(self.server, call, subscription.accept)
            self._open_stream(partial(self._listen, subscription, pending))
        else:
            call.emit = pending.emit
            pending.on_cancel(call.job.cancel)
            response = stateless.response(self.server, call, await dispatch(self.server, call))

            async def deliver(error: McpError | None) -> None:
                failed = error and error_response(call.id, call.method, error, stateless=True)
                pending.finish(failed or response)

            caller.after_commit(deliver)

    async def _initialize(
        self, pending: PendingRequest, message: RpcMessage, caller: Caller
    ) -> None:
        changes = Changes(self.server.hub, START)
        with suppress(BackplaneError):
            changes.cursor = await self.server.hub.end(BROADCAST)
        await self._in_session(pending, message, caller)

        async def start_notifying(_: McpError | None) -> None:
            self._open_stream(partial(self._send_changes, changes))

        caller.after_commit(start_notifying)  # No notification may precede the response.

    async def _in_session(
        self, pending: PendingRequest, message: RpcMessage, caller: Caller
    ) -> None:
        legacy = await self._load_session(caller, [pending])
        legacy.writer = legacy.writer_for(CallRef("", 0, message.id, message.method))
        await legacy.deliver(message)

    async def _resume(self, pending: PendingRequest, answer: RpcMessage, caller: Caller) -> None:
        legacy = await self._load_session(caller, [pending])
        await legacy.resume(await legacy.claim(answer), answer)

    async def _batch(
        self, opened: list[PendingRequest], messages: list[RpcMessage], caller: Caller
    ) -> None:
        response = await (await self._load_session(caller, opened)).batch(messages)

        async def deliver(error: McpError | None) -> None:
            if error is None:
                for pending in opened:
                    pending.finish()
                if response:
                    self.outbox.put(response)

        caller.after_commit(deliver)

    async def _load_session(self, caller: Caller, requests: list[PendingRequest]) -> LegacySession:
        record: Record = {}
        with suppress(BackplaneError):  # Plain calls work without the record.
            record = await self.server.hub.get_cached(self._session.key)
        legacy = _DirectSession(self.server, caller, self._session, record, versions.VERSIONS)
        legacy.requests = {pending.id: pending for pending in requests}
        return legacy

    # Change notifications. They outlast the message that asks for them, so they run on the loop.

    def _open_stream(self, run: Callable[[StandingStream], Coroutine[Any, Any, None]]) -> None:
        def start() -> None:
            if not self.outbox.closed:
                stream = StandingStream(_FOREVER)
                task = asyncio.create_task(_with_telemetry(run(stream)))
                self._streams[task] = stream
                task.add_done_callback(self._streams.pop)

        self._requests.loop.call_soon_threadsafe(start, context=self._context)

    async def _listen(
        self, subscription: Subscription, pending: PendingRequest, stream: StandingStream
    ) -> None:
        pending.on_cancel(stream.leave)
        await self._forward(subscription.messages(stream), stream, pending.send)
        pending.send(cancellation(pending.id))  # This tells the client that the server ended it.
        pending.finish()

    async def _send_changes(self, changes: Changes, stream: StandingStream) -> None:
        hub = self.server.hub
        with stream.watching(hub, BROADCAST):
            while not stream.over:
                with suppress(BackplaneError):  # The listener wakes us when it is back.
                    record = await hub.get_cached(self._session.key)
                    await self._forward(changes.read_for_session(record), stream, self.outbox.put)
                await stream.wait()

    async def _forward(
        self,
        messages: AsyncGenerator[bytes],
        stream: StandingStream,
        send: Callable[[bytes], None],
    ) -> None:
        async with aclosing(messages):
            async for message in messages:
                if message:  # An empty one is a heartbeat, which only HTTP needs.
                    send(message)
                # Wait for a slow client. The backplane keeps the messages meanwhile.
                while self.outbox.size > MAX_BYTES and not stream.over:
                    await asyncio.sleep(_POLL_SECONDS)

    # Throttling and closing

    async def throttle(self) -> None:
        """Slow reading down under load. It never stops, because a cancellation may follow."""
        if len(self._in_progress) >= _READ_AHEAD:
            await self._message_done.wait(_POLL_SECONDS)

    async def finish(self) -> None:
        """The client will send no more. Answer what it has sent."""
        while self._in_progress:
            await asyncio.wait(self._in_progress)
        await asyncio.sleep(0)  # Let the questions and streams that were just scheduled start.
        self._requests.withdraw_questions()
        for stream in self._streams.values():
            stream.leave()
        await asyncio.gather(*self._streams)
        self.outbox.close()

    async def abort(self) -> None:
        self.outbox.close()
        for pending in list(self._requests.requests.values()):
            pending.cancel()
        tasks = [*self._in_progress, *self._streams]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _needs_no_response(message: RpcMessage) -> bool:
    if message.method is UNSET:
        return bool(message.result) or message.error is not None
    return message.id is UNSET


async def _fail(requests: tuple[PendingRequest, ...], caller: Caller, problem: Exception) -> None:
    error = await explain(caller, problem, "a message")
    for pending in requests:
        pending.fail(error)


async def _with_telemetry(stream: Awaitable[None]) -> None:
    logger.debug("Stream opened")
    try:
        with telemetry.counting_stream():
            await stream
    finally:
        logger.debug("Stream closed")


class _DirectSession(LegacySession):
    """A session that has a connection to itself, and so needs no log."""

    shares_stream: bool = True
    requests: dict[RequestId | None, PendingRequest] = {}  # noqa: RUF012

    def writer_for(self, ref: CallRef) -> CallLogWriter:
        return _DirectWriter(self.server, ref, self.requests[ref.id])

    def began(self, call: Call) -> None:
        if pending := self.requests.get(call.id):
            pending.on_cancel(call.job.cancel)


class _DirectWriter(CallLogWriter):
    def __init__(self, server: ServerState, ref: CallRef, pending: PendingRequest) -> None:
        super().__init__(server.hub, ref)
        self._pending = pending

    def emit(self, data: bytes, is_progress: bool) -> None:
        self._pending.emit(data, is_progress)

    def ask(self, data: bytes, seconds: float, question: tuple[str, str]) -> None:
        self._pending.ask(data, seconds)

    def finish(self, data: bytes) -> None:
        self._pending.finish(data)

    async def _stored(self) -> None:
        """Its messages go to no log, so there is nothing to wait for."""
