"""One request on its way through the server."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import field

from mcp_asgi.protocol.errors import CANCELLED, McpError, ToolError
from mcp_asgi.protocol.headers import Headers
from mcp_asgi.protocol.jsonrpc import Json, Params, RequestId
from mcp_asgi.protocol.versions import VERSIONS
from mcp_asgi.runtime.job import Job
from mcp_asgi.server.caller import Caller
from mcp_asgi.server.interview import Interview

if TYPE_CHECKING:
    from mcp_asgi.server.server import Server


class Call(Job):
    """A transport builds it, with those of the optional fields that it has a use for."""

    caller: Caller
    server: "Server"
    id: RequestId
    method: str
    params: Params
    version: str

    capabilities: Json = {}  # noqa: RUF012
    log_level: str | None = None
    offered: Sequence[str] = VERSIONS  # The versions that the transport serves.
    headers: Headers | None = None  # Set if they must repeat parts of the body.
    session: str = ""  # The key of an older client's session.
    emit: Callable[[bytes, bool], None] | None = None  # Takes a message, and "is progress".
    tick: Callable[["Call"], None] | None = None  # The watchdog calls it while the call runs.

    started: float = field(default_factory=time.monotonic)
    timeout: float | None = None
    timed_out: bool = False
    reported: float = float("-inf")  # The last progress sent under its token.
    error: McpError | None = None  # What it ended with, even if that became a result.
    has_run: bool = False  # Whether the app's code has started on it, and so may have written.
    saw_cancellation: bool = False  # Whether `ctx.cancelled` has told the handler to stop.
    may_rerun: bool = True  # Whether a question may end the run, which then starts again.
    resumed: bool = False  # Whether its state comes from our own store, and not from the client.
    interview: Interview | None = None
    meta_shared: bool = False  # Whether users' code has been given `_meta`, in a copy.

    @property
    def meta(self) -> Json:
        return self.params.meta or {}

    @property
    def arguments(self) -> Any:
        """The arguments as the client sent them, unchecked."""
        try:
            return msgspec.json.decode(self.params.arguments) or {}
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            # Pydantic reads some JSON that this cannot. A check must not see less than the tool.
            raise ToolError(f"Invalid arguments: {error}") from None

    def interviewing(self) -> Interview:
        if self.interview is None:
            self.interview = Interview(self)
        return self.interview

    def why_stopped(self) -> McpError:
        if self.timed_out:
            return ToolError(f"Timed out after {self.timeout:g} seconds.")
        return McpError(CANCELLED, "The request was cancelled.")
