"""Mount an MCP server in a Flask app or blueprint."""

from mcp_asgi_flask.mounting import mount

__all__ = ["mount"]
