"""Mount an MCP server in a Starlette or FastAPI app or router."""

from mcp_asgi_starlette.mounting import mount

__all__ = ["mount"]
