"""Mount an MCP server in a Django project, on WSGI or ASGI."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mcp_asgi_django.asgi import get_asgi_application
from mcp_asgi_django.opener import DjangoOpener
from mcp_asgi_django.urls import mcp_urls
from mcp_asgi_django.wsgi import get_wsgi_application

if TYPE_CHECKING:
    from mcp_asgi_django.admin_tools.tools import expose_admin
    from mcp_asgi_django.exposing.views import expose
    from mcp_asgi_django.task_backend import DjangoTasks

__all__ = [
    "DjangoOpener",
    "DjangoTasks",
    "expose",
    "expose_admin",
    "get_asgi_application",
    "get_wsgi_application",
    "mcp_urls",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "expose":  # Loaded on first use, as most apps have no need of it.
            return import_module("mcp_asgi_django.exposing.views").expose
        if name == "expose_admin":
            return import_module("mcp_asgi_django.admin_tools.tools").expose_admin
        if name == "DjangoTasks":
            return import_module("mcp_asgi_django.task_backend").DjangoTasks
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
