"""Mount an MCP server in a Starlette or FastAPI app or router."""

from mcp_asgi_starlette.mounting import mount
from mcp_asgi_starlette.opener import StarletteOpener
from mcp_asgi_starlette.wrapper import McpMiddleware
lazy from mcp_asgi_starlette.exposing.views import expose

__all__ = ["McpMiddleware", "StarletteOpener", "expose", "mount"]
