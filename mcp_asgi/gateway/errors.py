"""What callers are told when an upstream fails. It never includes an address or a command."""

import httpx2
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from mcp_asgi.protocol.errors import UNAVAILABLE, ToolError, quoted


class UpstreamError(ToolError):
    """The upstream, or the way to it, failed. For a tool that is a result, for the model."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = UNAVAILABLE


class TurnedAway(httpx2.RequestError):
    """An HTTP status in place of an answer. The SDK fails just that request, with this cause."""


def root_of(problem: BaseException) -> BaseException:
    if isinstance(problem, BaseExceptionGroup):
        return root_of(problem.exceptions[0])
    if isinstance(problem, ConnectionClosedError) and problem.__cause__:
        return problem.__cause__
    return problem


def reason(problem: BaseException) -> str:
    match root_of(problem):
        case TurnedAway() as refusal:
            return str(refusal)
        case httpx2.HTTPStatusError(response=response):
            return f"it answered HTTP {response.status_code}"
        case httpx2.ConnectError() as error if "CERTIFICATE" in str(error):
            return "its TLS certificate is not trusted"
        case httpx2.ConnectError() | httpx2.ConnectTimeout():
            return "it cannot be reached"
        case TimeoutError():
            return "it did not answer in time"
        case FileNotFoundError():
            return "its command or folder was not found"
        case ConnectionClosedError() | httpx2.TransportError():
            return "the connection was lost"
        case MCPError() as error:
            return f"it answered {quoted(error.message)}"
        case other:
            return f"it failed with {type(other).__name__}"
