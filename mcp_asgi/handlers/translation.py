"""Turn what users' code raises into the error that the client may know of."""

from collections.abc import Sequence

from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.caller import Caller
from mcp_asgi.handlers.failures import Unexpected
from mcp_asgi.handlers.guards import ResponseReturned
from mcp_asgi.protocol.errors import McpError


async def translate(caller: Caller, problem: BaseException, doing: str) -> McpError:
    """Return what the client may know of an exception. Nothing is logged yet."""
    if isinstance(problem, McpError):
        return problem
    outcome = problem.response if isinstance(problem, ResponseReturned) else problem
    try:
        if error := await caller.explain(outcome):
            return error
    except Exception as another:
        problem = another
    return Unexpected(problem, doing)


async def explain(caller: Caller, problem: BaseException, doing: str) -> McpError:
    """Like `translate`, for an exception that the host will not get to report. It is logged."""
    error = await translate(caller, problem, doing)
    if isinstance(error, Unexpected):
        error.log()
    return error


async def passes(guards: Sequence[object], call: Call) -> bool:
    """Whether guards let the caller through. One that breaks is logged, and does not."""
    try:
        for guard in guards:
            await call.caller.check(guard, call.job)
    except Exception as problem:
        await explain(call.caller, problem, "a guard")
        return False
    return True
