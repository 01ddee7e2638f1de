"""What a client may know of a failure."""

import logging
import secrets
from collections.abc import Sequence

from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.content import Text
from mcp_asgi.protocol.errors import (
    INTERNAL_ERROR,
    InsufficientScope,
    McpError,
    Refusal,
    ToolError,
    quoted,
)
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.server.call import Call
from mcp_asgi.server.caller import Caller
from mcp_asgi.server.guards import HostResponse

logger = logging.getLogger("mcp_asgi")


async def explain(caller: Caller, problem: BaseException, doing: str) -> McpError:
    """Return what the client may know of an exception. The unexpected goes to the log alone."""
    if isinstance(problem, McpError):
        return problem
    outcome = problem.response if isinstance(problem, HostResponse) else problem
    try:
        if error := await caller.explain(outcome):
            return error
    except Exception as another:
        problem = another
    return Unexpected(problem, doing)


class Unexpected(McpError):
    def __init__(self, problem: BaseException, doing: str) -> None:
        reference = secrets.token_hex(6)
        logger.error("%s failed (reference %s)", quoted(doing), reference, exc_info=problem)
        super().__init__(INTERNAL_ERROR, f"Internal error. The log has it under {reference}.")


def as_result(method: str, error: McpError) -> Json | None:
    """Return a tool's failure as a result, which the model gets to read."""
    if method != "tools/call" or not isinstance(error, ToolError | Unexpected | Refusal):
        return None
    if error.status == 401 or isinstance(error, InsufficientScope):
        return None  # The client itself can mend these, by logging in.
    return {"content": [Text(jsonrpc.printable(error.message))], "isError": True}


async def passes(guards: Sequence[object], call: Call) -> bool:
    """Whether guards let the caller through. One that breaks is logged, and does not."""
    try:
        for guard in guards:
            await call.caller.check(guard, call)
    except Exception as problem:
        await explain(call.caller, problem, "a guard")
        return False
    return True
