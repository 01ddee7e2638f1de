"""Mount an MCP server in a Django project, on WSGI or ASGI."""

from mcp_asgi_django.asgi import get_asgi_application
from mcp_asgi_django.urls import mcp_urls

__all__ = ["get_asgi_application", "mcp_urls"]
