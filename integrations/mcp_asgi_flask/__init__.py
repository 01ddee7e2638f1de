"""Mount an MCP server in a Flask app or blueprint."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mcp_asgi_flask.mounting import mount
from mcp_asgi_flask.opener import FlaskOpener

if TYPE_CHECKING:
    from mcp_asgi_flask.exposing.views import expose

__all__ = ["FlaskOpener", "expose", "mount"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "expose":  # Loaded on first use, as most apps have no need of it.
            return import_module("mcp_asgi_flask.exposing.views").expose
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
