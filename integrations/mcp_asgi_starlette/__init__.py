"""Mount an MCP server in a Starlette or FastAPI app or router."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mcp_asgi_starlette.mounting import mount
from mcp_asgi_starlette.opener import StarletteOpener
from mcp_asgi_starlette.wrapper import McpMiddleware

if TYPE_CHECKING:
    from mcp_asgi_starlette.exposing.views import expose

__all__ = ["McpMiddleware", "StarletteOpener", "expose", "mount"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "expose":  # Loaded on first use, as most apps have no need of it.
            return import_module("mcp_asgi_starlette.exposing.views").expose
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
