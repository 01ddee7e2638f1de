"""Errors. Each knows its JSON-RPC code, and the HTTP status that carries it."""

from collections.abc import Mapping
from typing import Any

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002  # Before 2026-07-28, which forbids it.
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

# Our own, outside the range that JSON-RPC reserves.
CANCELLED = -31000
REFUSED = -31001
UNAVAILABLE = -31002


class ConfigurationError(Exception):
    """A mistake in registering or mounting. The message names the fix."""


class McpError(Exception):
    """An error that the client gets as a JSON-RPC error, with this message."""

    def __init__(
        self,
        code: int,
        message: str,
        data: Any = None,
        *,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data
        self.status = status
        self.headers = dict(headers or {})


class ToolError(McpError):
    """A failure to show to the model: an `isError` result of a tool, else a JSON-RPC error."""

    def __init__(self, message: object) -> None:
        super().__init__(INVALID_PARAMS, str(message))


class NotFound(ToolError):
    """What the arguments or the resource URI name does not exist."""

    def __init__(self, message: object = "Not found.") -> None:
        super().__init__(message)


class Declined(ToolError):
    """A question got no answer. `action` is "decline" or "cancel"."""

    def __init__(self, action: str) -> None:
        verb = "declined" if action == "decline" else "dismissed"
        super().__init__(f"The user {verb} the question.")
        self.action = action


class Refusal(McpError):
    """The host refused the request, with this HTTP status."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(REFUSED, message, status=status, headers=headers)


class Redirected(Refusal):
    """The host answered with a redirect, as to its login page, which only a browser can follow."""

    def __init__(self, status: int) -> None:
        super().__init__(
            status, "Authentication required." if status == 401 else "Permission denied."
        )


class InsufficientScope(Refusal):
    """The caller's token lacks a scope. `scopes` are all that the request needs."""

    def __init__(self, scopes: tuple[str, ...]) -> None:
        super().__init__(403, f"This needs an access token with the scope: {' '.join(scopes)}.")
        self.scopes = scopes


class Unavailable(McpError):
    """The request was not run, and may be sent again shortly."""

    def __init__(self, message: str) -> None:
        super().__init__(UNAVAILABLE, message, status=503, headers={"Retry-After": "1"})


def quoted(text: object) -> str:
    """Quote a client's text for a message: short, and on one line."""
    shown = repr(text[:200] if isinstance(text, str) else text)
    return shown if len(shown) <= 120 else shown[:117] + "..."
