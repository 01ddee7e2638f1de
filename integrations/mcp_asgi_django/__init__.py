"""Mount an MCP server in a Django project, on WSGI or ASGI."""

from mcp_asgi_django.asgi import get_asgi_application
from mcp_asgi_django.opener import DjangoOpener
from mcp_asgi_django.urls import mcp_urls
from mcp_asgi_django.wsgi import get_wsgi_application
lazy from mcp_asgi_django.admin_tools.tools import expose_admin
lazy from mcp_asgi_django.exposing.views import expose
lazy from mcp_asgi_django.task_backend import DjangoTasks

__all__ = [
    "DjangoOpener",
    "DjangoTasks",
    "expose",
    "expose_admin",
    "get_asgi_application",
    "get_wsgi_application",
    "mcp_urls",
]
