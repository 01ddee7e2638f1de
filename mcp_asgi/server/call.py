"""One request on its way through the server."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from mcp_asgi.protocol.errors import CANCELLED, McpError, ToolError
from mcp_asgi.protocol.jsonrpc import Json, Params, RequestId
from mcp_asgi.protocol.versions import VERSIONS
from mcp_asgi.runtime.job import Job
from mcp_asgi.server.caller import Caller
from mcp_asgi.server.interview import Interview

if TYPE_CHECKING:
    from mcp_asgi.server.items import Item
    from mcp_asgi.server.server import Server


class Call(Job):
    """A transport builds it, and sets the attributes below that it has a use for."""

    capabilities: Json = {}  # noqa: RUF012
    offered: Sequence[str] = VERSIONS  # The versions that the transport serves.
    log_level: str | None = None
    emit: Callable[[bytes, bool], None] | None = None  # Takes a message, and "is progress".
    vet: Callable[["Item", "Call"], None] | None = None  # The transport's own check of the item.
    tick: Callable[["Call"], None] | None = None  # The watchdog calls it while the call runs.

    timeout: float | None = None
    timed_out = False
    reported = float("-inf")  # The last progress sent under its token.
    error: McpError | None = None  # What it ended with, even if that became a result.
    interview: Interview | None = None

    def __init__(
        self,
        server: "Server",
        caller: Caller,
        id: RequestId,
        method: str,
        params: Params,
        version: str,
    ) -> None:
        super().__init__(caller)
        self.server = server
        self.caller = caller
        self.id = id
        self.method = method
        self.params = params
        self.version = version
        self.meta: Json = params.meta or {}
        self.started = time.monotonic()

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
