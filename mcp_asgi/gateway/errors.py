"""What callers are told when an upstream fails. It never includes an address or a command."""

from os import PathLike

import httpx2
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from mcp_asgi.protocol.errors import UNAVAILABLE, ToolError, quoted


class UpstreamError(ToolError):
    """The upstream or the connection failed. A tool reports it as a result, for the model."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = UNAVAILABLE


class HttpRefusal(httpx2.RequestError):
    """An HTTP error in place of a JSON-RPC reply. The SDK fails only that request with it."""

    def __init__(self, status: int) -> None:
        super().__init__(f"it answered HTTP {status}")
        self.status = status


def root_cause(problem: BaseException) -> BaseException:
    if isinstance(problem, BaseExceptionGroup):
        return root_cause(problem.exceptions[0])
    if isinstance(problem, ConnectionClosedError) and problem.__cause__:
        return problem.__cause__
    return problem


def status_of(problem: BaseException) -> int | None:
    cause = root_cause(problem)
    if isinstance(cause, httpx2.HTTPStatusError):
        return cause.response.status_code
    return cause.status if isinstance(cause, HttpRefusal) else None


def may_have_run(problem: BaseException) -> bool:
    unsent = isinstance(root_cause(problem), httpx2.ConnectError | httpx2.ConnectTimeout)
    return not unsent and (status_of(problem) or 500) >= 500


def reason(problem: BaseException) -> str:
    if status := status_of(problem):
        return f"it answered HTTP {status}"
    match root_cause(problem):
        case httpx2.ConnectError() as error if "CERTIFICATE" in str(error):
            return "its TLS certificate is not trusted"
        case httpx2.ConnectError() | httpx2.ConnectTimeout():
            return "it cannot be reached"
        case UpstreamError() as ours:
            return ours.message
        case TimeoutError():
            return "it did not answer in time"
        case FileNotFoundError():
            return "its command or folder was not found"
        case OSError(strerror=str(why), filename=str() | PathLike()):
            return f"its command cannot be started: {why}"
        case ConnectionClosedError() | httpx2.TransportError():
            return "the connection was lost"
        case MCPError() as error:
            return f"it answered {quoted(error.message)}"
        case other:
            return f"it failed with {type(other).__name__}"
