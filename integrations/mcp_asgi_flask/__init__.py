"""Mount an MCP server in a Flask app or blueprint."""

from mcp_asgi_flask.mounting import mount
from mcp_asgi_flask.opener import FlaskOpener
lazy from mcp_asgi_flask.exposing.views import expose

__all__ = ["FlaskOpener", "expose", "mount"]
