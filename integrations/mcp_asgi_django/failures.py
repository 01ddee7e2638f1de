"""Show Django a failed run as a view that failed, and still give the client MCP's reply.

The view cannot simply raise: Django would answer with an error page, and without a wrapper
nothing could put the reply in its place. So it takes Django's own steps itself.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import MiddlewareNotUsed
from django.core.handlers.exception import response_for_exception
from django.http import HttpRequest, HttpResponse
from django.utils.module_loading import import_string

from mcp_asgi.host import Failure

HANDLER = "mcp_asgi.handler"  # Our own handlers put themselves in the environ or the scope.


def report(request: HttpRequest, failure: Failure) -> None:
    """Run `process_exception` hooks. For a crash, also send Django's signal and write its log."""
    try:
        raise failure.exception  # The hooks and the signal's receivers read `sys.exc_info()`.
    except Exception as exception:
        if not _run_exception_hooks(request, exception) and failure.is_crash:
            response_for_exception(request, exception)
    finally:
        failure.log()


def failed_response(failure: Failure) -> HttpResponse:
    """The response from which middleware learns that the view has failed."""
    response = HttpResponse(status=failure.status)
    # A crash has been logged already, and a question is not worth a warning.
    response._has_been_logged = True  # type: ignore[attr-defined]
    return response


def _run_exception_hooks(request: HttpRequest, exception: Exception) -> bool:
    """Return whether one of them has answered the exception."""
    if handler := getattr(request, "scope", request.META).get(HANDLER):
        return handler.process_exception_by_middleware(exception, request) is not None
    return any(hook(request, exception) for hook in _hooks_of(tuple(settings.MIDDLEWARE)))


@cache
def _hooks_of(middleware: tuple[str, ...]) -> list[Callable[..., Any]]:
    """A view cannot reach the middleware of Django's own handler, so make new instances."""
    hooks = []
    for factory in map(import_string, reversed(middleware)):
        try:
            if hasattr(factory, "process_exception"):
                hooks.append(factory(lambda request: HttpResponse()).process_exception)
        except MiddlewareNotUsed:
            continue
    return hooks
