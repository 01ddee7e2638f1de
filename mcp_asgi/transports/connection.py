"""One client on a connection of its own: messages come in, and go out through an outbox.

What depends on the order of messages is settled on the loop, as each arrives. The rest runs
concurrently, wherever the host puts it, which may be a thread that steps it.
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
from mcp_asgi.protocol import jsonrpc, versions
from mcp_asgi.protocol.errors import INVALID_PARAMS, McpError
from mcp_asgi.protocol.jsonrpc import Message, RequestId
from mcp_asgi.runtime.waiting import Signal
from mcp_asgi.server import observe, telemetry
from mcp_asgi.server.call import Call
from mcp_asgi.server.caller import Caller
from mcp_asgi.server.dispatch import dispatch
from mcp_asgi.server.failures import error_response, explain
from mcp_asgi.server.server import Server
from mcp_asgi.transports import sessions, stateless
from mcp_asgi.transports.changes import Changes, Subscription
from mcp_asgi.transports.legacy import Conversation, check_batch
from mcp_asgi.transports.lines import Address, Line, cancellation
from mcp_asgi.transports.outbox import MAX_BYTES, Outbox
from mcp_asgi.transports.pending import Ledger, Pending
from mcp_asgi.transports.sessions import Session
from mcp_asgi.transports.streams import Stream

logger = logging.getLogger("mcp_asgi")

Work = Callable[[Caller], Awaitable[None]]
# Runs one message's work with a caller, wherever the app needs it to run.
Host = Callable[[Work], Awaitable[None]]

_FOREVER = float("inf")
_READ_AHEAD, _PACE_SECONDS = 500, 0.02


class Connection:
    def __init__(self, server: Server, host: Host) -> None:
        server.check()
        self.server = server
        self.outbox = Outbox()
        self._host = host
        self._ledger = Ledger(self.outbox)
        # A client that skips `initialize` is served too, as one with no capabilities.
        key = "session/" + sessions.new_id(versions.BATCHING, 0, "")
        self._session = Session(key, versions.BATCHING, {})
        self._initialized = False
        self._working: set[asyncio.Task[None]] = set()
        self._worked = Signal()
        self._streams: dict[asyncio.Task[None], Stream] = {}
        self._context = copy_context()

    # Messages, in the order of their arrival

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

    def _accept(self, message: Message) -> None:
        if logger.isEnabledFor(logging.DEBUG):
            observe.log_messages("Received", message)
        try:
            jsonrpc.check(message)
            if message.is_request:
                self._accept_request(message)
            elif message.method is UNSET:
                if pending := self._ledger.answered(str(message.id)):
                    self._start(partial(self._resume, pending, message), pending)
            elif message.method == "notifications/cancelled" and (
                pending := self._ledger.requests.get(message.params.request_id)
            ):
                pending.cancel()
        except McpError as error:
            if message.id is not UNSET or error.code != INVALID_PARAMS:
                self.refuse(message.reply_id, error)

    def _accept_request(self, message: Message) -> None:
        pending = self._ledger.open(message)
        work = self._stateless if stateless.claims_version(message) else self._in_session
        if message.method == "initialize" and work == self._in_session:
            version, bits = sessions.negotiate(message.params, versions.VERSIONS)
            self._session = Session(self._session.key, version, sessions.capabilities(bits))
            if not self._initialized:
                self._initialized, work = True, self._initialize
        self._start(partial(work, pending, message), pending)

    def _accept_batch(self, messages: list[Message]) -> None:
        check_batch(messages, self._session.version)
        requests, opened = [], []
        for message in messages:
            if _needs_no_response(message):
                self._accept(message)
                continue
            requests.append(message)
            if message.reply_id is not None:
                with suppress(McpError):  # It is still served, but cannot be cancelled.
                    opened.append(self._ledger.open(message))
        if requests:
            self._start(partial(self._batch, opened, requests), *opened)

    def _start(self, work: Work, *requests: Pending) -> None:
        caller = Caller()  # This one stands in until the host has made its own.

        async def explained(hosts_own: Caller) -> None:
            nonlocal caller
            caller = hosts_own
            try:
                await work(caller)
            except Exception as problem:
                await _fail(requests, caller, problem)

        async def hosted() -> None:
            try:
                await self._host(explained)
            except Exception as problem:
                error = await explain(Caller(), problem, "a message")
                await caller.finish(error)
                for pending in requests:
                    pending.fail(error)
            else:
                await caller.finish()
            finally:
                self._working.discard(task)
                self._worked.set()

        task = self._ledger.loop.create_task(hosted())
        self._working.add(task)

    # Their work

    async def _stateless(self, pending: Pending, message: Message, caller: Caller) -> None:
        call = stateless.call_for(self.server, caller, message, versions.VERSIONS)
        if call.method == "subscriptions/listen":
            subscription = Subscription(call)
            await dispatch(call, subscription.accept)
            self._open_stream(partial(self._listen, subscription, pending))
        else:
            call.emit = pending.emit
            pending.stop_with(call.cancel)
            response = stateless.response(call, await dispatch(call))

            async def deliver(error: McpError | None) -> None:
                failed = error and error_response(call.id, call.method, error, stateless=True)
                pending.finish(failed or response)

            caller.after_commit(deliver)

    async def _initialize(self, pending: Pending, message: Message, caller: Caller) -> None:
        changes = Changes(self.server.hub, START)
        with suppress(BackplaneError):
            changes.cursor = await self.server.hub.end(BROADCAST)
        await self._in_session(pending, message, caller)

        async def follow(_: McpError | None) -> None:
            self._open_stream(partial(self._follow, changes))

        caller.after_commit(follow)  # No notification may come before the response.

    async def _in_session(self, pending: Pending, message: Message, caller: Caller) -> None:
        conversation = await self._conversation(caller, [pending])
        conversation.line = conversation.line_to(Address("", 0, message.id, message.method))
        await conversation.deliver(message)

    async def _resume(self, pending: Pending, answer: Message, caller: Caller) -> None:
        conversation = await self._conversation(caller, [pending])
        await conversation.resume(await conversation.claim(answer), answer)

    async def _batch(self, opened: list[Pending], messages: list[Message], caller: Caller) -> None:
        response = await (await self._conversation(caller, opened)).batch(messages)

        async def deliver(error: McpError | None) -> None:
            if error is None:
                for pending in opened:
                    pending.finish()
                if response:
                    self.outbox.put(response)

        caller.after_commit(deliver)

    async def _conversation(self, caller: Caller, requests: list[Pending]) -> Conversation:
        record: Record = {}
        with suppress(BackplaneError):  # Plain calls go on without it.
            record = await self.server.hub.recall(self._session.key)
        conversation = _Direct(self.server, caller, self._session, record, versions.VERSIONS)
        conversation.requests = {pending.id: pending for pending in requests}
        return conversation

    # Change notifications. These outlast their message's work, so they run on the loop.

    def _open_stream(self, run: Callable[[Stream], Coroutine[Any, Any, None]]) -> None:
        def start() -> None:
            if not self.outbox.closed:
                stream = Stream(_FOREVER)
                task = asyncio.create_task(_counted(run(stream)))
                self._streams[task] = stream
                task.add_done_callback(self._streams.pop)

        self._ledger.loop.call_soon_threadsafe(start, context=self._context)

    async def _listen(self, subscription: Subscription, pending: Pending, stream: Stream) -> None:
        pending.stop_with(stream.leave)
        await self._relay(subscription.messages(stream), stream, pending.send)
        pending.send(cancellation(pending.id))  # It was we who ended it.
        pending.finish()

    async def _follow(self, changes: Changes, stream: Stream) -> None:
        hub = self.server.hub
        with stream.watching(hub, BROADCAST):
            while not stream.over:
                with suppress(BackplaneError):  # The listener wakes us when it is back.
                    record = await hub.recall(self._session.key)
                    await self._relay(changes.read_for_session(record), stream, self.outbox.put)
                await stream.wait()

    async def _relay(
        self, messages: AsyncGenerator[bytes, None], stream: Stream, send: Callable[[bytes], None]
    ) -> None:
        async with aclosing(messages):
            async for message in messages:
                if message:  # Else it is a heartbeat, for which there is no need here.
                    send(message)
                while self.outbox.size > MAX_BYTES and not stream.over:  # The backplane keeps them.
                    await asyncio.sleep(_PACE_SECONDS)

    # Pace, and the end

    async def keep_pace(self) -> None:
        """Slow a flood down to the pace of its work. Never stop: a cancellation may follow."""
        if len(self._working) >= _READ_AHEAD:
            await self._worked.wait(_PACE_SECONDS)

    async def finish(self) -> None:
        """The client will send no more. Answer what it has sent."""
        while self._working:
            await asyncio.wait(self._working)
        await asyncio.sleep(0)  # For the questions and streams that they have just scheduled.
        self._ledger.withdraw_questions()
        for stream in self._streams.values():
            stream.leave()
        await asyncio.gather(*self._streams)
        self.outbox.close()

    async def abort(self) -> None:
        self.outbox.close()
        for pending in list(self._ledger.requests.values()):
            pending.cancel()
        tasks = [*self._working, *self._streams]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _needs_no_response(message: Message) -> bool:
    if message.method is UNSET:
        return bool(message.result) or message.error is not None
    return message.id is UNSET


async def _fail(requests: tuple[Pending, ...], caller: Caller, problem: Exception) -> None:
    error = await explain(caller, problem, "a message")
    for pending in requests:
        pending.fail(error)


async def _counted(stream: Awaitable[None]) -> None:
    logger.debug("Stream opened")
    try:
        with telemetry.counting_stream():
            await stream
    finally:
        logger.debug("Stream closed")


class _Direct(Conversation):
    """A session that has a connection to itself, and so needs no log."""

    shares_stream: bool = True
    requests: dict[RequestId | None, Pending] = {}  # noqa: RUF012

    def line_to(self, address: Address) -> Line:
        return _DirectLine(self.server, address, self.requests[address.id])

    def began(self, call: Call) -> None:
        if pending := self.requests.get(call.id):
            pending.stop_with(call.cancel)


class _DirectLine(Line):
    def __init__(self, server: Server, address: Address, pending: Pending) -> None:
        super().__init__(server.hub, address)
        self._pending = pending

    def emit(self, data: bytes, is_progress: bool) -> None:
        self._pending.emit(data, is_progress)

    def ask(self, data: bytes, seconds: float, question: tuple[str, str]) -> None:
        self._pending.ask(data, seconds)

    def finish(self, data: bytes) -> None:
        self._pending.finish(data)

    async def _stored(self) -> None:
        """Its messages go to no log, so there is nothing to wait for."""
