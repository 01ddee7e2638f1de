"""What the client may know of a failure, and what the host must see of it to roll back."""

import secrets

from msgspec import Struct

from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.content import Text
from mcp_asgi.protocol.errors import (
    INTERNAL_ERROR,
    InsufficientScope,
    McpError,
    NotFound,
    Refusal,
    ToolError,
    quoted,
)
from mcp_asgi.protocol.jsonrpc import Json, RequestId
from mcp_asgi.runtime.loggers import get_logger

logger = get_logger()

# This is not 404, because middleware often replaces a 404 with a page of its own.
_FAILED_STATUS = 422


class Unfinished(Exception):
    """What the host sees of a run that stopped at a question, or returned an error result."""


class AlreadyReported(Exception):
    """The host has reported the cause of this exception itself, and must not do so again."""


class RowNotFound(NotFound):
    """An ORM has found no row. Unlike a 404, that is an exception which the app has not handled."""


class Unexpected(McpError):
    """The client gets only a reference, under which the log has the traceback."""

    def __init__(self, problem: BaseException, doing: str) -> None:
        self._problem: BaseException | None = problem
        self.__cause__ = problem
        self._doing = doing
        self._reference = secrets.token_hex(6)
        super().__init__(INTERNAL_ERROR, f"Internal error. The log has it under {self._reference}.")

    def log(self) -> None:
        """Write the traceback to the log, unless that has been done."""
        problem, self._problem = self._problem, None
        if problem is not None:
            message = "%s failed (reference %s)"
            logger.error(message, quoted(self._doing), self._reference, exc_info=problem)


class Failure(Struct):
    """A run that did not succeed, in the terms of a view that fails."""

    exception: Exception  # For decorators, dependencies and teardown hooks to see.
    status: int = _FAILED_STATUS  # For middleware to see.
    is_crash: bool = False  # Whether the host should report it, as it does an unhandled exception.
    is_http_error: bool = False  # Whether the host answers it with a response, as with `abort`.
    error: McpError | None = None  # What the client is told.

    @classmethod
    def of(cls, problem: BaseException, error: McpError) -> Failure:
        exception = problem if isinstance(problem, Exception) else error
        if isinstance(error, Unexpected):
            return cls(exception, 500, not isinstance(problem, AlreadyReported), error=error)
        status = error.status if error.status >= 400 else _FAILED_STATUS
        is_http_error = isinstance(error, Refusal) or (
            type(error) is NotFound and exception is not error
        )
        return cls(exception, status, is_http_error=is_http_error, error=error)

    def log(self) -> None:
        if isinstance(self.error, Unexpected):
            self.error.log()


def as_result(method: str, error: McpError) -> Json | None:
    """Return a tool's failure as a result, which the model gets to read."""
    if method != "tools/call" or not isinstance(error, ToolError | Unexpected | Refusal):
        return None
    if error.status == 401 or isinstance(error, InsufficientScope):
        return None  # The client itself can mend these, by logging in.
    return {"content": [Text(jsonrpc.printable(error.message))], "isError": True}


def error_response(
    id: RequestId | None, method: str, error: McpError, stateless: bool = False
) -> bytes:
    result = as_result(method, error)
    if result is None or id is None:
        return jsonrpc.failure(id, error)
    return jsonrpc.response(id, result | {"resultType": "complete"} if stateless else result)
