"""The call log: the messages of a call that outlasts its request, kept on the backplane.

The worker that runs the call writes them with a `CallLogWriter`, and any worker can read them
with a `CallLogReader`. Each entry says when the next is due, so a reader can tell a slow call
from one whose worker has died. The log does not look inside a message. Older clients' sessions
put JSON-RPC in it, and the gateway puts the events of an upstream's call.
"""

import threading
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

import msgspec
from msgspec import Struct

from mcp_asgi.backplane.base import PAGE, START, BackplaneError
from mcp_asgi.backplane.hub import Hub
from mcp_asgi.handlers.caller import Caller
from mcp_asgi.handlers.failures import error_response
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import McpError, ToolError, Unavailable
from mcp_asgi.protocol.jsonrpc import RequestId
from mcp_asgi.runtime import timers
from mcp_asgi.runtime.waiting import Signal
from mcp_asgi.server.streams import StandingStream

LOST = Unavailable("The server lost track of this call. It may or may not have completed.")
_CANNOT_WAIT = ToolError("The server cannot keep a stream open to wait for an answer. Try again.")
NO_ANSWER = ToolError("The question was not answered in time.")


class CallLost(Exception):
    """The call has given no sign of life in time, so its worker has probably died."""


class CallRef(Struct, array_like=True):
    """Names a call in a log. It can be stored, so that another worker continues the call."""

    log: str  # The log's name on the backplane. If it is empty, nothing is stored.
    ttl: float  # For how many seconds the entries are kept.
    id: RequestId | None  # Tells apart the calls that share a log.
    method: str
    count: int = 0  # How many messages the call has sent.


class LogEntry(Struct, array_like=True):
    """One entry, as version 1 of the backplane stores it. The order of the fields is fixed."""

    id: RequestId | None
    method: str
    count: int  # Its number among the call's messages.
    data: bytes  # A message, or nothing if it only shows that the call lives.
    due: float | None  # When the next entry is due, or None after the last.
    question: tuple[str, str] | None = None  # The key and field of the waiting call's record.


decode_entry = msgspec.msgpack.Decoder(LogEntry).decode
_encode = msgspec.msgpack.Encoder().encode


class CallLogWriter:
    """Writes one call's messages to its log. The methods queue them, and do not block.

    Call `start`, then `emit` for each message, then `finish`. Call `beat` regularly meanwhile.
    """

    direct = False  # Whether the client gets them another way too, so that storing can wait.
    _last_post: float | None = None  # None unless the call is running, and so must show life.

    def __init__(self, hub: Hub, ref: CallRef) -> None:
        self.ref = ref
        self._hub = hub
        self._lock = threading.Lock()

    def emit(self, data: bytes, is_progress: bool) -> None:
        """Write a progress or log message. It is dropped if the backplane is far behind."""
        self._post(data, timers.patience, expendable=True)

    def ask(self, data: bytes, seconds: float, question: tuple[str, str]) -> None:
        """Write a question, which may wait `seconds` for its answer with no sign of life.

        `question` is the key and field of a record. Whoever takes that record continues the call.
        """
        # It goes only through the log, so all before it is stored when the client sees it.
        self.direct = False
        with self._lock:
            self._post(data, seconds, question)

    def finish(self, data: bytes) -> None:
        """Write the last message."""
        with self._lock:
            self._post(data, None)

    def finish_after_commit(self, caller: Caller, response: bytes) -> None:
        """Send the response only when the host has committed, or an error if that has failed."""

        async def deliver(error: McpError | None) -> None:
            id, method = self.ref.id, self.ref.method
            self.finish(response if error is None else error_response(id, method, error))
            await self._stored()

        caller.after_commit(deliver)

    async def _stored(self) -> None:
        await self._hub.written()

    def start(self) -> None:
        """Tell readers that the call is running."""
        self._post(b"", timers.patience)

    def beat(self) -> None:
        """Write a sign of life, if the running call has been quiet. Any thread may call this."""
        with self._lock:  # A beat must not follow the last message.
            if self._last_post is not None and time.time() > self._last_post + timers.sign_of_life:
                self._post(b"", timers.patience)

    def _post(
        self,
        data: bytes,
        seconds: float | None,
        question: tuple[str, str] | None = None,
        expendable: bool = False,
    ) -> None:
        ref, now = self.ref, time.time()
        ref.count += bool(data)
        if not ref.log:  # A client without a session has no log.
            return
        due = None if seconds is None else now + seconds
        entry = _encode(LogEntry(ref.id, ref.method, ref.count, data, due, question))
        self._last_post = now if seconds is not None and question is None else None
        self._hub.post(ref.log, entry, ref.ttl, not self.direct, expendable)


def question_id(record: tuple[str, str]) -> str:
    """Return the request id of a question. It names the session's record of the waiting call."""
    key, field = record
    return f"{key.rpartition('/')[2]}-{field}"


def cancellation(id: RequestId | None) -> bytes:
    """Return the notification that withdraws a question."""
    return jsonrpc.notification("notifications/cancelled", {"requestId": id})


class CallLogReader:
    """Reads a log from its start, on any worker, and notices the calls in it that fall silent.

    `follow` waits for one call's messages. A stream that has other things to wait for calls
    `read` and `wait` in turn. `decode` is for a log that may hold entries of another format.
    """

    def __init__(
        self, hub: Hub, log: str, decode: Callable[[bytes], LogEntry] = decode_entry
    ) -> None:
        self.log = log
        self.open: dict[RequestId | None, LogEntry] = {}  # The last entry of each unfinished call.
        self.started = False  # Whether any entry has been read.
        self._hub = hub
        self._cursor = START
        self._decode = decode
        self._last_question_check = time.time()

    def may_end(self, stream: StandingStream) -> bool:
        """A stream stays open for unfinished calls, or at shutdown only for running ones."""
        running = any(entry.question is None for entry in self.open.values())
        return stream.gone or (stream.over and not (running if stream.stopping else self.open))

    def expect(self, ref: CallRef) -> None:
        """Treat as unfinished a call whose entries may not have been stored yet."""
        due = time.time() + timers.patience
        self.open[ref.id] = LogEntry(ref.id, ref.method, ref.count, b"", due)

    async def follow(self, ref: CallRef) -> AsyncGenerator[bytes]:
        """Yield a call's messages as they come, up to its last. Raise CallLost if it falls silent.

        The call has `timers.patience` from now to be heard from, however old its entries are.
        """
        self.expect(ref)
        signal, earliest = Signal(), time.time() + timers.patience
        self._hub.watch(self.log, signal)
        try:
            while True:
                with suppress(BackplaneError):  # It may be back before the next entry is due.
                    async for entry in self._new_messages():
                        if entry.id == ref.id:
                            yield entry.data
                if (latest := self.open.get(ref.id)) is None:
                    return
                if (left := max(latest.due or 0, earliest) - time.time()) < 0:
                    raise CallLost
                await signal.wait(min(left, timers.sign_of_life))
        finally:
            self._hub.unwatch(self.log, signal)

    async def read(self) -> AsyncGenerator[LogEntry]:
        """Yield the new messages, and then a JSON-RPC error for each call that is overdue."""
        async for entry in self._new_messages():
            yield entry
        now = time.time()
        check_questions = now > self._last_question_check + timers.question_check
        if check_questions:
            self._last_question_check = now
        for entry in list(self.open.values()):
            if error := await self._overdue(entry, now, check_questions):
                for last in self._ending(entry, error):
                    yield last

    async def _new_messages(self) -> AsyncGenerator[LogEntry]:
        while True:
            page = await self._hub.read(self.log, self._cursor)
            for self._cursor, data in page:
                entry, self.started = self._decode(data), True
                if entry.due is None:
                    self.open.pop(entry.id, None)
                else:
                    self.open[entry.id] = entry
                if entry.data:
                    yield entry
            if len(page) < PAGE:
                return

    async def _overdue(self, entry: LogEntry, now: float, check_question: bool) -> McpError | None:
        due = entry.due or 0
        if entry.question is not None:
            key, field = entry.question
            if now > due and await self._hub.take(key, field):
                return NO_ANSWER
            if now > due or (check_question and field not in await self._hub.get_cached(key)):
                # A worker has taken the answer. Unless it died just then, it will be heard from.
                entry.question, entry.due = None, min(now, due) + timers.patience
        return LOST if now > (entry.due or 0) else None

    def _ending(self, entry: LogEntry, error: McpError) -> list[LogEntry]:
        del self.open[entry.id]
        messages = [error_response(entry.id, entry.method, error)]
        if entry.question is not None and error is not LOST:  # So the client closes its dialog.
            messages.insert(0, cancellation(question_id(entry.question)))
        numbered = enumerate(messages, entry.count + 1)
        return [LogEntry(entry.id, entry.method, count, data, None) for count, data in numbered]

    async def abandon(self) -> list[LogEntry]:
        """Give up on the unfinished calls, and return the JSON-RPC errors that end them."""
        endings = []
        for entry in list(self.open.values()):
            withdrawn = False  # Only then is it certain that no late answer will run the call.
            with suppress(BackplaneError):
                withdrawn = bool(entry.question and await self._hub.take(*entry.question))
            endings += self._ending(entry, _CANNOT_WAIT if withdrawn else LOST)
        return endings

    async def wait(self, stream: StandingStream) -> bool:
        """Wait until it is time to `read` again. Return False if only time has passed."""
        waits = [
            min((each.due or 0) - time.time(), timers.question_check) for each in self.open.values()
        ]
        return await stream.wait(max(min(waits, default=float("inf")), 0) + 0.01)
