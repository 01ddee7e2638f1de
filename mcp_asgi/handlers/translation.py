"""Turn what users' code raises into the error that the client may know of."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from mcp_asgi.handlers import foreign, porting
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.caller import Caller
from mcp_asgi.handlers.failures import RowNotFound, Unexpected, logger
from mcp_asgi.handlers.guards import ResponseReturned
from mcp_asgi.protocol.errors import McpError, ToolError

_ITEM_METHODS = ("tools/call", "prompts/get", "resources/read")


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
    if doing in _ITEM_METHODS and foreign.is_instance(problem, foreign.MISSING_ROW):
        # Its text can name tables and values, so only the log gets that.
        logger.debug("%s found no row", doing, exc_info=problem)
        return RowNotFound()
    if porting.is_tool_error(problem):
        return ToolError(problem)
    return Unexpected(problem, doing)


async def explain(caller: Caller, problem: BaseException, doing: str) -> McpError:
    """Like `translate`, for an exception that the host will not get to report. It is logged."""
    error = await translate(caller, problem, doing)
    if isinstance(error, Unexpected):
        error.log()
    return error


class Visibility(ABC):
    """Among an item's guards, one that only decides who sees it in a list."""

    @abstractmethod
    async def shows(self, call: Call) -> bool: ...


async def passes(guards: Sequence[object], call: Call) -> bool:
    """Whether guards let the caller through. One that breaks is logged, and does not."""
    try:
        for guard in guards:
            if not isinstance(guard, Visibility):
                await call.caller.check(guard, call.job)
            elif not await guard.shows(call):
                return False
    except Exception as problem:
        await explain(call.caller, problem, "a guard")
        return False
    return True
