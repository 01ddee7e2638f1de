"""An MCP endpoint that is an ordinary route of the web app you already have."""

from mcp_asgi.asgi import asgi_app
from mcp_asgi.bare import Request
from mcp_asgi.protocol.content import (
    Annotations,
    Audio,
    Contents,
    EmbeddedResource,
    Icon,
    Image,
    Message,
    ResourceLink,
    Text,
    ToolResult,
)
from mcp_asgi.protocol.errors import ConfigurationError, Declined, McpError, NotFound, ToolError
from mcp_asgi.server.context import Context
from mcp_asgi.server.questions import Ask, AskModel, AskRoots, Confirm, Root, Sample
from mcp_asgi.server.schemas import mcp_header
from mcp_asgi.server.server import Server
from mcp_asgi.transports.duplex import Transport, serve
from mcp_asgi.transports.stdio import serve_stdio
from mcp_asgi.wsgi import wsgi_app

__all__ = [
    "Annotations",
    "Ask",
    "AskModel",
    "AskRoots",
    "Audio",
    "ConfigurationError",
    "Confirm",
    "Contents",
    "Context",
    "Declined",
    "EmbeddedResource",
    "Icon",
    "Image",
    "McpError",
    "Message",
    "NotFound",
    "Request",
    "ResourceLink",
    "Root",
    "Sample",
    "Server",
    "Text",
    "ToolError",
    "ToolResult",
    "Transport",
    "asgi_app",
    "mcp_header",
    "serve",
    "serve_stdio",
    "wsgi_app",
]
