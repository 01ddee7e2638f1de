"""Django's WSGI handler, inside the wrapper that lets a handler's events out as they happen."""

from typing import Any

import django
from django.core.handlers.wsgi import WSGIHandler

from mcp_asgi.host import call_wrapped
from mcp_asgi_django.failures import HANDLER


def get_wsgi_application() -> WSGIHandler:
    """Use this in `wsgi.py`, in place of Django's function of the same name."""
    django.setup(set_prefix=False)
    return McpWSGIHandler()


class McpWSGIHandler(WSGIHandler):
    def __call__(self, environ: Any, start_response: Any) -> Any:
        environ[HANDLER] = self
        # Sentry and tracers hook into Django's own method, so every request must go through it.
        return call_wrapped(super().__call__, environ, start_response)
