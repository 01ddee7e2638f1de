"""One request, with all that changes while the server works on it."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import field

from mcp_asgi.handlers.call_info import CallInfo
from mcp_asgi.handlers.question_state import QuestionState
from mcp_asgi.protocol.errors import CANCELLED, McpError, ToolError
from mcp_asgi.protocol.headers import Headers
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.versions import VERSIONS
from mcp_asgi.runtime.job import Job


class Call(CallInfo, kw_only=True):
    """A transport builds it, with those of the optional fields that it has a use for."""

    job: Job
    log_level: str | None = None
    offered: Sequence[str] = VERSIONS  # The versions that the transport serves.
    headers: Headers | None = None  # Set if they must repeat parts of the body.
    session: str = ""  # The key of an older client's session.
    emit: Callable[[bytes, bool], None] | None = None  # Takes (message, is_progress).
    tick: Callable[[Call], None] | None = None  # The watchdog calls it while the call runs.

    started: float = field(default_factory=time.monotonic)
    timeout: float | None = None
    timed_out: bool = False
    last_progress: float = float("-inf")
    error: McpError | None = None  # Set even if the error became an `isError` result.
    has_run: bool = False  # Whether the app's code has started on it, and so may have written.
    saw_cancellation: bool = False  # Whether `ctx.cancelled` has told the handler to stop.
    may_rerun: bool = True  # Whether a question may end the run, which then starts again.
    question_state: QuestionState | None = None
    meta_shared: bool = False  # Whether users' code has been given `_meta`, in a copy.
    # Set if another tool has forwarded the call. It gets the item, or None, and may refuse it.
    check_target: Callable[[Any], None] | None = None

    def get_question_state(self) -> QuestionState:
        if self.question_state is None:
            self.question_state = QuestionState(self)
        return self.question_state

    def is_abandoned(self) -> bool:
        """Whether the client has cancelled, and so would never learn that the work was done."""
        return self.job.is_abandoned

    def why_stopped(self) -> McpError:
        if self.timed_out:
            return ToolError(f"Timed out after {self.timeout:g} seconds.")
        return McpError(CANCELLED, "The request was cancelled.")


Method = Callable[[Call], Awaitable[Json]]
