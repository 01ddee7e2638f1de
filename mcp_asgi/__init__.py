"""An MCP endpoint that is an ordinary route of the web app you already have."""

from importlib import import_module
from typing import Any

from mcp_asgi.extensions.ui import Ui
from mcp_asgi.handlers.context import Context
from mcp_asgi.handlers.principal import Principal
from mcp_asgi.handlers.questions import Ask, AskModel, AskRoots, Confirm, Root, Sample
from mcp_asgi.handlers.schemas import mcp_header
from mcp_asgi.handlers.uploads import Upload
from mcp_asgi.http.asgi import asgi_app
from mcp_asgi.http.bare import Request
from mcp_asgi.http.wsgi import wsgi_app
from mcp_asgi.protocol.content import (
    Annotations,
    Audio,
    Contents,
    EmbeddedResource,
    File,
    Icon,
    Image,
    Message,
    ResourceLink,
    Text,
    ToolResult,
)
from mcp_asgi.protocol.errors import ConfigurationError, Declined, McpError, NotFound, ToolError
from mcp_asgi.server.activity import recent_activity
from mcp_asgi.server.extension import Extension
from mcp_asgi.server.server import Server
from mcp_asgi.stdio.pipes import serve_stdio
from mcp_asgi.stdio.transport import Transport, serve
lazy from mcp_asgi import gateway  # It needs an extra, and is slow to import.


def _include_upstream(*args: Any, **options: Any) -> object:
    return gateway.include(*args, **options)


def _install_built_in(server: Server, name: str) -> object:
    extension = getattr(import_module(f"mcp_asgi.extensions.{name}"), name.title())(server)
    extension.install(server)
    return extension


Server._include_upstream = _include_upstream
Server._install_built_in = _install_built_in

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
    "Extension",
    "File",
    "Icon",
    "Image",
    "McpError",
    "Message",
    "NotFound",
    "Principal",
    "Request",
    "ResourceLink",
    "Root",
    "Sample",
    "Server",
    "Text",
    "ToolError",
    "ToolResult",
    "Transport",
    "Ui",
    "Upload",
    "asgi_app",
    "mcp_header",
    "recent_activity",
    "serve",
    "serve_stdio",
    "wsgi_app",
]
