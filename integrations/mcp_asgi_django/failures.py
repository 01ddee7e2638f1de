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
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.module_loading import import_string

from mcp_asgi.server.failures import Failure


def report(request: HttpRequest, failure: Failure) -> None:
    """Run `process_exception` hooks. For a crash, also send Django's signal and write its log."""
    try:
        raise failure.exception  # The hooks and the signal's receivers read `sys.exc_info()`.
    except Exception as exception:
        hooks = _exception_hooks(tuple(settings.MIDDLEWARE))
        is_handled = any(hook(request, exception) for hook in hooks)
        if failure.is_crash and not is_handled:
            response_for_exception(request, exception)
    finally:
        failure.log()


@cache
def _exception_hooks(middleware: tuple[str, ...]) -> list[Callable[..., Any]]:
    """A view cannot reach the handler's own instances, so these are made anew."""
    hooks = []
    for factory in map(import_string, reversed(middleware)):
        try:
            if hasattr(factory, "process_exception"):
                hooks.append(factory(lambda request: HttpResponse()).process_exception)
        except MiddlewareNotUsed:
            continue
    return hooks


def show_status_to_middleware(response: HttpResponseBase, status: int) -> None:
    """Give the response an error status until it has come out of the middleware."""
    response._resource_closers = _Closers(response)  # type: ignore[attr-defined]
    response.status_code = status


class _Closers(list[Callable[[], None]]):
    """Puts the status back. Django adds `request.close` to this list after the last middleware."""

    def __init__(self, response: Any) -> None:
        super().__init__(response._resource_closers)
        self._response, self._status = response, response.status_code

    def append(self, closer: Callable[[], None]) -> None:
        if isinstance(getattr(closer, "__self__", None), HttpRequest):
            self._response.status_code = self._status
        super().append(closer)
