"""One HTTP request and its reply, in no host's terms."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from msgspec import Struct

from mcp_asgi.protocol.errors import INVALID_REQUEST, McpError
from mcp_asgi.protocol.headers import Headers
from mcp_asgi.runtime import timers
from mcp_asgi.runtime.waiting import Signal
from mcp_asgi.server.caller import Caller
from mcp_asgi.transports.outbox import Outbox

HEARTBEAT = b":\n\n"
# After an event, those that follow this closely share a packet, which costs more than they do.
_GATHER_SECONDS = 0.01

JSON = {"Content-Type": "application/json"}
TEXT = {"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}
# Compressing middleware leaves alone what already has an encoding, and so does not buffer it.
UNBUFFERED = {"X-Accel-Buffering": "no", "Content-Encoding": "identity"}
EVENTS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store, no-transform",
} | UNBUFFERED

Chunks = AsyncGenerator[bytes, None]


class Reply(Struct):
    """`body`, then `stream`. If the exchange has begun to answer, they only continue that."""

    status: int
    headers: dict[str, str]
    body: bytes = b""
    stream: Chunks | None = None


class TooLarge(McpError):
    def __init__(self, limit: int) -> None:
        message = f"The body is over {limit} bytes. The mount's max_body_size= sets this limit."
        super().__init__(INVALID_REQUEST, message, status=413)


class Disconnected(McpError):
    def __init__(self) -> None:
        super().__init__(INVALID_REQUEST, "The body ended early.", status=400)


class Exchange(ABC):
    """`wsgi` and `asgi` each subclass it, and adapters refine theirs."""

    caller: Caller
    route: str
    method: str
    path: str  # As the client sees it, with any prefix, and decoded.
    headers: Headers
    environ: dict[str, Any] | None = None  # Set if a stream would hold a WSGI server's thread.

    cors: dict[str, str] = {}  # noqa: RUF012
    takes_json = takes_events = False  # What a POST accepts.
    reached = False  # Whether the host's guards let it through to the endpoint.
    head: Reply | None = None  # Set once it has begun to answer, before the reply is known.
    outbox: Outbox
    expires_at = float("inf")  # The Unix time at which its access token ends.
    gone = False
    on_gone: Callable[[], None] | None = None

    @property
    @abstractmethod
    def scheme(self) -> str: ...

    @property
    @abstractmethod
    def query(self) -> str: ...

    @property
    @abstractmethod
    def address(self) -> str: ...

    @abstractmethod
    def read(self, limit: int) -> Awaitable[bytes]:
        """Return the body. Raise TooLarge as soon as it shows to be over the limit."""

    @abstractmethod
    async def acknowledge(self, reply: Reply) -> None:
        """Send a whole reply now, and keep working."""

    @abstractmethod
    def look(self, _: object = None) -> None:
        """Find out, now or soon, whether the client has gone. Called from any thread."""

    def validated_host(self) -> str | None:
        """The request's host, if the framework has checked it against a list."""
        return None

    def trusted_origins(self) -> list[str]:
        return []

    def begin(self, head: Reply) -> None:
        """Start the answer. What is put in the outbox follows. Called from any thread."""
        head.headers = head.headers | self.cors
        self.caller.note_answered()
        self.outbox, self._ended = Outbox(), Signal()
        self.head = head
        if self.gone:
            self.end()

    def end(self) -> None:
        """Nothing more will be written."""
        self.outbox.close()
        self._ended.set()

    def write(self, frame: bytes, is_progress: bool) -> None:
        if self.head is None:
            self.begin(Reply(200, EVENTS))
        self.outbox.notify(frame, is_progress)

    def emit(self, message: bytes, is_progress: bool) -> None:
        self.write(frame(message), is_progress)

    def reply_with(self, response: bytes) -> Reply:
        if self.head is None and self.takes_json:
            return Reply(200, JSON, response)
        return Reply(200, EVENTS, frame(response))

    def disconnect(self) -> None:
        self.gone = True
        if self.head is not None:
            self.end()
        if self.on_gone is not None:
            self.on_gone()

    def when_gone(self, callback: Callable[[], None]) -> None:
        self.on_gone = callback
        if self.gone:
            callback()

    async def written(self) -> Chunks:
        """On a loop: yield what is written, or a heartbeat, until the outbox is closed."""
        assert self.head is not None
        outbox, beat = self.outbox, HEARTBEAT if self.head.status == 200 else b""
        while True:
            closed = outbox.closed
            if chunk := b"".join(outbox.take()):
                yield chunk
            if closed:
                return
            if chunk:
                await self._ended.wait(_GATHER_SECONDS)
            elif not await outbox.signal.wait(timers.heartbeat) and beat:
                yield beat


def frame(data: bytes, id: str | None = None) -> bytes:
    if id is None:
        return b"event: message\ndata: %b\n\n" % data
    return b"event: message\nid: %b\ndata: %b\n\n" % (id.encode(), data)
