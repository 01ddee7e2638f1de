"""MCP authorization: accept an issuer's tokens with `OAuth`, or issue them with `SiteLogin`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mcp_asgi.handlers.token import Token
from mcp_asgi.oauth.guard import OAuth
from mcp_asgi.oauth.tokens import InvalidToken, TokenVerifier
from mcp_asgi.protocol.errors import InsufficientScope, Unavailable

if TYPE_CHECKING:
    from mcp_asgi.oauth.jwts import JwtVerifier
    from mcp_asgi.oauth.site.login import SiteLogin

__all__ = [
    "InsufficientScope",
    "InvalidToken",
    "JwtVerifier",
    "OAuth",
    "SiteLogin",
    "Token",
    "TokenVerifier",
    "Unavailable",
]


def __getattr__(name: str) -> Any:
    """These two need extras, and are slow to import."""
    if name == "JwtVerifier":
        return _load(name, "jwts", extra="oauth")
    if name == "SiteLogin":
        return _load(name, "site.login", extra="login")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _load(name: str, module: str, extra: str) -> Any:
    try:
        import cryptography  # noqa: F401  Without it, PyJWT would just find no usable key.

        return getattr(import_module(f"{__name__}.{module}"), name)
    except ModuleNotFoundError as error:
        raise ImportError(f"{name} needs {error.name}. Install mcp-asgi[{extra}].") from error
