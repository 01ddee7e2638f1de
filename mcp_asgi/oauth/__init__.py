"""Accept OAuth access tokens: the resource server's part of MCP authorization."""

from typing import TYPE_CHECKING, Any

from mcp_asgi.oauth.guard import OAuth
from mcp_asgi.oauth.tokens import InvalidToken, Token, TokenVerifier
from mcp_asgi.protocol.errors import InsufficientScope, Unavailable

if TYPE_CHECKING:
    from mcp_asgi.oauth.jwts import JwtVerifier

__all__ = [
    "InsufficientScope",
    "InvalidToken",
    "JwtVerifier",
    "OAuth",
    "Token",
    "TokenVerifier",
    "Unavailable",
]


def __getattr__(name: str) -> Any:
    if name != "JwtVerifier":  # Only it needs the `oauth` extra.
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        import cryptography  # noqa: F401  Without it, PyJWT would just find no usable key.

        from mcp_asgi.oauth.jwts import JwtVerifier
    except ModuleNotFoundError as error:
        raise ImportError("JwtVerifier needs PyJWT. Install mcp-asgi[oauth].") from error
    return JwtVerifier
