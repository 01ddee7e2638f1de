"""One HTTP request and its reply, in no host's terms.

A handler runs to its end inside the host's view. Only its events leave early, through the
`Wrapper` around the host's whole stack. Without a wrapper they wait, and go with the result.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.handlers.failures import Failure, error_response
from mcp_asgi.handlers.translation import translate
from mcp_asgi.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, McpError
from mcp_asgi.protocol.headers import Headers, exceeds
from mcp_asgi.protocol.jsonrpc import RpcMessage
from mcp_asgi.protocol.replies import EVENTS, JSON, HeaderList, Reply, frame
from mcp_asgi.runtime.job import Output
from mcp_asgi.runtime.outbox import Outbox
from mcp_asgi.server.stateless import claims_version

WRAPPER = "mcp_asgi.wrapper"  # The key under which the environ or the scope has the wrapper.
_BODY_HEADERS = ("content-type", "content-length", "content-encoding", "etag", "location")
DISCARD_BYTES = 32 * 2**20  # How far past the limit a refused body is still read.


class HostResponse(Struct):
    """The response that came out of the host's middleware."""

    status: int = 500
    headers: HeaderList = ()
    body: bytes = b""

    def header(self, wanted: str) -> str:
        return next((value for name, value in self.headers if name.lower() == wanted), "")


class TooLarge(McpError):
    def __init__(self, limit: int) -> None:
        message = f"The body is over {limit} bytes. The mount's max_body_size= sets this limit."
        super().__init__(INVALID_REQUEST, message, status=413)


class Disconnected(McpError):
    def __init__(self) -> None:
        super().__init__(INVALID_REQUEST, "The body ended early.", status=400)


class Replaced(McpError):
    def __init__(self) -> None:
        message = "The app failed after the call had run. The call may or may not have been saved."
        super().__init__(INTERNAL_ERROR, message)


class Wrapper(ABC):
    """One request's connection to its client, outside all of the host's middleware."""

    exchange: Exchange | None = None  # Set once the request has reached an endpoint.

    @abstractmethod
    def can_acknowledge(self) -> bool:
        """Whether work can go on after a whole response has been sent."""

    @abstractmethod
    def send_head(self) -> None:
        """Start to send the exchange's head, and then its events. Called from any thread."""

    def flush(self, heartbeat: bool = False) -> None:  # noqa: B027
        """Send the events that wait, if nothing does so in the background."""


class Exchange(Output, ABC):
    """`wsgi` and `asgi` each subclass it, and adapters refine theirs."""

    caller: Caller
    route: str
    method: str
    path: str  # As the client sees it, with any prefix, and decoded.
    headers: Headers
    environ: dict[str, Any] | None = None  # Set if a stream would hold a WSGI server's thread.
    scope: Mapping[str, Any] = {}  # Empty on WSGI.
    wrapper: Wrapper | None = None
    supervises_streams = False  # Whether the host's library sends a standing stream's heartbeats.

    cors: dict[str, str] = {}  # noqa: RUF012
    takes_json = takes_events = False  # What a POST accepts.
    reached = False  # Whether the host's guards let it through to the endpoint.
    message: RpcMessage | None = None
    acknowledgement: Reply | None = None  # The 202 that may go as soon as a handler starts.
    outbox: Outbox | None = None  # Made for the first event.
    head: Reply | None = None  # Set once the wrapper has begun to answer, ahead of the host.
    reply: Reply | None = None  # Set once the endpoint has answered.
    # Whether the wrapper must keep the host's response back, and pass it to `conclude`.
    overrides_host = False
    expires_at = float("inf")  # The Unix time at which its access token ends.
    may_audit = True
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

    async def discard_body(self, limit: int) -> None:
        """Read and drop what is left of a refused request's body, unless it is far too large.

        Most servers reset a connection that has unread data. A client that is still sending
        would see that, and never the 401 or 413 that tells it what to do.
        """
        at_most = limit + DISCARD_BYTES
        if self.method == "POST" and not exceeds(self.headers.get("content-length"), at_most):
            await self.drain(at_most)

    async def drain(self, at_most: int) -> None:
        """Drop up to this much of the server's input. Return at once if all has been read."""

    @abstractmethod
    def poll_disconnect(self, _: object = None) -> None:
        """Find out, now or soon, whether the client has gone. Called from any thread."""

    def validated_host(self) -> str | None:
        """The request's host, if the framework has checked it against a list."""
        return None

    def trusted_origins(self) -> list[str]:
        return []

    def attach(self, wrapper: Wrapper | None) -> None:
        if wrapper is not None:
            self.wrapper, wrapper.exchange = wrapper, self

    # While the handler runs

    def emit(self, message: bytes, is_progress: bool) -> None:
        self.write(frame(message), is_progress)

    def write(self, event: bytes, is_progress: bool) -> None:
        if self.outbox is None:
            self.outbox = Outbox()
            self._begin(Reply(200, EVENTS))
        if not self.gone:
            self.outbox.notify(event, is_progress)

    def flush(self, heartbeat: bool = False) -> None:
        if self.head is not None and self.wrapper is not None:
            self.wrapper.flush(heartbeat)

    def acknowledge(self) -> None:
        reply, self.acknowledgement = self.acknowledgement, None
        if reply is not None and self.wrapper is not None and self.wrapper.can_acknowledge():
            self._begin(reply)
            self.flush()

    def _begin(self, head: Reply) -> None:
        """Answer ahead of the host, unless the response has a cookie to carry."""
        if self.wrapper is not None and self.caller.release_headers():
            own = head.headers | self.cors
            self.head = replace(head, headers=own, host_headers=self.caller.response_headers())
            self.overrides_host = True
            self.wrapper.send_head()

    def take_events(self) -> bytes:
        return b"" if self.outbox is None else b"".join(self.outbox.take())

    def disconnect(self) -> None:
        self.gone = True
        if self.on_gone is not None:
            self.on_gone()

    def when_gone(self, callback: Callable[[], None]) -> None:
        self.on_gone = callback
        if self.gone:
            callback()

    # When the handler has ended

    def reply_with(self, response: bytes) -> Reply:
        if self.outbox is None and self.takes_json:
            return Reply(200, JSON, response)
        return Reply(200, EVENTS, frame(response))

    def set_reply(self, reply: Reply) -> Reply:
        """Complete the reply that goes to the host."""
        if self.outbox is not None and self.head is None and reply.status == 200:
            reply.body = self.take_events() + reply.body
        if self.cors:
            reply.headers = reply.headers | self.cors
        if self.caller.failure is not None or self.caller.deliveries:
            self.overrides_host = True
        self.reply = reply
        return reply

    async def fail(self, problem: Exception) -> None:
        """Take an exception that has come out of a decorator or a dependency around the view.

        If it is not the one that we raised through them, it takes the place of the result.
        """
        earlier = self.caller.failure
        if earlier is not None and problem is earlier.exception:
            return
        error = await translate(self.caller, problem, "a request")
        self.caller.fail_late(Failure.of(problem, error))
        self._replace_reply(error)

    def _replace_reply(self, error: McpError) -> Reply:
        if self.reply is not None and self.reply.status == 202:
            return self.reply  # The call's response goes through its log, and so does this error.
        message = self.message or RpcMessage()
        response = error_response(message.reply_id, message.method, error, claims_version(message))
        return self.set_reply(self.reply_with(response))

    # When the host has answered

    async def conclude(self, host_response: HostResponse) -> Reply:
        """Return what the client gets, now that the host has committed or rolled back."""
        reply, caller = self.reply, self.caller
        if reply is not None and caller.failure is not None:
            await caller.finish()
            return replace(reply, host_headers=self._headers_to_keep(host_response, reply))
        is_intact = reply is not None and _is_intact(host_response, reply)
        await caller.finish(None if is_intact else Replaced())
        if self.head is not None and not is_intact:
            return self._replace_reply(Replaced())
        return Reply(
            host_response.status, {}, host_response.body, host_headers=host_response.headers
        )

    def _headers_to_keep(self, host_response: HostResponse, reply: Reply) -> HeaderList:
        """Take from the host's error response all that does not describe its body."""
        own = {*_BODY_HEADERS, *(name.lower() for name in reply.headers)}
        kept = [(name, value) for name, value in host_response.headers if name.lower() not in own]
        return [*kept, *self.caller.response_headers()]


def _is_intact(host_response: HostResponse, reply: Reply) -> bool:
    """Whether middleware has let the reply through, and not put another response in its place."""
    same_type = host_response.header("content-type").startswith(
        reply.headers.get("Content-Type", "")
    )
    return host_response.status == reply.status and same_type
