"""Where an older client's call sends its messages, and how a stream follows them.

A call that has asked a question goes on in whichever worker gets the answer, and a client may
resume on any worker. So its messages go through a log on the backplane. Each entry says when
the next is due, which lets a reader tell a slow call from one whose worker has died.
"""

import threading
import time
from collections.abc import AsyncGenerator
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
from mcp_asgi.server.streams import StandingStream

LOST = Unavailable("The server lost track of this call. It may or may not have completed.")
_CANNOT_WAIT = ToolError("The server cannot keep a stream open to wait for an answer. Try again.")
NO_ANSWER = ToolError("The question was not answered in time.")


class CallRef(Struct, array_like=True):
    """A call's place in a log. It is stored with a question, for the run that follows."""

    log: str
    ttl: float
    id: RequestId | None
    method: str
    count: int = 0


class LogEntry(Struct, array_like=True):
    id: RequestId | None
    method: str
    count: int  # Its number among the call's messages.
    data: bytes  # A message, or nothing if it only shows that the call lives.
    due: float | None  # When the next entry is due, or None after the last.
    question: tuple[str, str] | None = None  # Where the call waits for its answer.


_decode = msgspec.msgpack.Decoder(LogEntry).decode
_encode = msgspec.msgpack.Encoder().encode


class CallLogWriter:
    """Sends a call's messages to its log."""

    direct = False  # Whether the client gets them another way too, so that storing can wait.
    _last_post: float | None = None

    def __init__(self, hub: Hub, ref: CallRef) -> None:
        self.ref = ref
        self._hub = hub
        self._lock = threading.Lock()

    def emit(self, data: bytes, is_progress: bool) -> None:
        self._post(data, timers.patience, expendable=True)

    def ask(self, data: bytes, seconds: float, question: tuple[str, str]) -> None:
        # Only through the log: by the time that the client sees it, all before it is stored.
        self.direct = False
        with self._lock:
            self._post(data, seconds, question)

    def finish(self, data: bytes) -> None:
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
        self._post(b"", timers.patience)

    def beat(self) -> None:
        """Show that the call lives. The watchdog's thread calls this."""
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
        if not ref.log:  # A client without a session has none.
            return
        due = None if seconds is None else now + seconds
        entry = _encode(LogEntry(ref.id, ref.method, ref.count, data, due, question))
        self._last_post = now if seconds is not None and question is None else None
        self._hub.post(ref.log, entry, ref.ttl, not self.direct, expendable)


def question_id(place: tuple[str, str]) -> str:
    """The id under which a question goes out. It names where its call waits, in the session."""
    return f"{place[0].rpartition('/')[2]}-{place[1]}"


def cancellation(id: RequestId | None) -> bytes:
    return jsonrpc.notification("notifications/cancelled", {"requestId": id})


class CallLogReader:
    """Reads a log, and answers for the calls in it that fall silent."""

    def __init__(self, hub: Hub, log: str) -> None:
        self.log = log
        self.open: dict[RequestId | None, LogEntry] = {}  # The last entry of each unfinished call.
        self.started = False
        self._hub = hub
        self._cursor = START
        self._looked = time.time()

    def may_end(self, stream: StandingStream) -> bool:
        """A stream stays for its open calls. At shutdown it stays only for those that run."""
        running = any(entry.question is None for entry in self.open.values())
        return stream.gone or (stream.over and not (running if stream.stopping else self.open))

    def expect(self, ref: CallRef) -> None:
        """Count on a call whose entries may not have been stored yet."""
        due = time.time() + timers.patience
        self.open[ref.id] = LogEntry(ref.id, ref.method, ref.count, b"", due)

    async def read(self) -> AsyncGenerator[LogEntry, None]:
        """Yield the messages that are new."""
        while True:
            page = await self._hub.read(self.log, self._cursor)
            for self._cursor, data in page:
                entry, self.started = _decode(data), True
                if entry.due is None:
                    self.open.pop(entry.id, None)
                else:
                    self.open[entry.id] = entry
                if entry.data:
                    yield entry
            if len(page) < PAGE:
                break
        now = time.time()
        look = now > self._looked + timers.question_check
        self._looked = now if look else self._looked
        for entry in list(self.open.values()):
            if error := await self._overdue(entry, now, look):
                for last in self._ending(entry, error):
                    yield last

    async def _overdue(self, entry: LogEntry, now: float, look: bool) -> McpError | None:
        due = entry.due or 0
        if entry.question is not None:
            key, field = entry.question
            if now > due and await self._hub.take(key, field):
                return NO_ANSWER
            if now > due or (look and field not in await self._hub.get_cached(key)):
                # A worker has taken the answer. Unless it died just then, it will be heard from.
                entry.question, entry.due = None, min(now, due) + timers.patience
        return LOST if now > (entry.due or 0) else None

    def _ending(self, entry: LogEntry, error: McpError) -> list[LogEntry]:
        del self.open[entry.id]
        messages = [error_response(entry.id, entry.method, error)]
        if entry.question is not None and error is not LOST:  # The client closes its dialog.
            messages.insert(0, cancellation(question_id(entry.question)))
        numbered = enumerate(messages, entry.count + 1)
        return [LogEntry(entry.id, entry.method, count, data, None) for count, data in numbered]

    async def abandon(self) -> list[LogEntry]:
        """Return the last messages of each call, when this stream cannot go on."""
        endings = []
        for entry in list(self.open.values()):
            withdrawn = False  # Only then is it certain that no late answer will run the call.
            with suppress(BackplaneError):
                withdrawn = bool(entry.question and await self._hub.take(*entry.question))
            endings += self._ending(entry, _CANNOT_WAIT if withdrawn else LOST)
        return endings

    async def wait(self, stream: StandingStream) -> bool:
        waits = [
            min((each.due or 0) - time.time(), timers.question_check) for each in self.open.values()
        ]
        return await stream.wait(max(min(waits, default=float("inf")), 0) + 0.01)
