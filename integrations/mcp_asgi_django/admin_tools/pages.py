"""Call the admin's views as the caller, without rendering their templates."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import unquote

from django.conf import settings
from django.contrib.messages.storage.base import BaseStorage
from django.core.exceptions import MiddlewareNotUsed, PermissionDenied, SuspiciousOperation
from django.core.handlers.base import BaseHandler
from django.http import Http404, HttpResponse, HttpResponseForbidden, QueryDict
from django.urls import get_script_prefix, get_urlconf, resolve, set_urlconf
from django.utils.cache import add_never_cache_headers
from django.utils.datastructures import MultiValueDict

from mcp_asgi import ToolError


class _Messages(BaseStorage):
    """Keeps a view's messages for the result, and out of the user's next page in the browser."""

    def _get(self, *args: Any, **kwargs: Any) -> tuple[list[Any], bool]:
        return [], True

    def _store(self, *args: Any, **kwargs: Any) -> list[Any]:
        return []


@dataclass
class Page:
    request: Any
    response: Any

    @property
    def context(self) -> dict[str, Any]:
        """It is empty if the view refused, redirected, or wrote HTML of its own."""
        data = getattr(self.response, "context_data", None)
        return data if data and self.response.status_code == 200 else {}

    @property
    def messages(self) -> list[Any]:
        return list(self.request._messages)


def request_for(
    outer: Any, url: str, query: Any = None, data: Any = None, files: Any = None
) -> Any:
    """Return the caller's request as if it had gone to `url`. With `data` it is a POST."""
    request = copy.copy(outer)
    request.method = "GET" if data is None else "POST"
    request.path = unquote(url)
    request.path_info = "/" + request.path.removeprefix(get_script_prefix())
    request.resolver_match = resolve(request.path_info)
    request.GET, request.POST = _query_dict(query), _query_dict(data)
    request._files, request._body = MultiValueDict(files or {}), b""
    request.META = outer.META | {
        "REQUEST_METHOD": request.method,
        "PATH_INFO": request.path_info,
        "QUERY_STRING": request.GET.urlencode(),
    }
    request._messages = _Messages(request)
    request._dont_enforce_csrf_checks = True  # The endpoint's Origin check stands in for the token.
    return request


def _query_dict(lists: Any) -> QueryDict:
    result = QueryDict(mutable=True)
    for name, values in (lists or {}).items():
        result.setlist(name, values)
    return result


def visit(request: Any, view: Any = None) -> Page:
    """Call the view that the URLconf has for the request, with all that the site wraps it in."""
    match = request.resolver_match
    try:
        return Page(request, (view or match.func)(request, *match.args, **match.kwargs))
    except PermissionDenied, Http404, SuspiciousOperation:
        return Page(request, HttpResponseForbidden())


class _Middleware(BaseHandler):
    """The site's own middleware, around a tool's work in place of a view."""

    def adapt_method_mode(self, *args: Any, **kwargs: Any) -> Any:
        if (kwargs.get("name") or "").startswith("middleware django."):
            raise MiddlewareNotUsed("guards no path, and has run for the outer request")
        return super().adapt_method_mode(*args, **kwargs)

    def _get_response(self, request: Any) -> Any:
        match = request.resolver_match
        for hook in self._view_middleware:  # type: ignore[attr-defined]
            if refusal := hook(request, match.func, match.args, match.kwargs):
                return refusal
        response = HttpResponse(status=request.mcp_work(request))
        response._has_been_logged = True  # type: ignore[attr-defined]
        add_never_cache_headers(response)
        return response


@cache
def _middleware(names: tuple[str, ...]) -> _Middleware:
    handler = _Middleware()
    handler.load_middleware()
    return handler


def in_middleware[T](outer: Any, url: str, work: Callable[[Any], T]) -> T:
    """Run `work` inside a request for `url`, as many sites guard the admin by its path."""
    results: list[T] = []
    errors: list[BaseException] = []

    def run(request: Any) -> int:
        try:
            results.append(work(request))
        except BaseException as error:  # Django would turn it into an error page.
            errors.append(error)
        return 400 if errors else 200

    request, urlconf = request_for(outer, url), get_urlconf()
    # A subclass of AuthenticationMiddleware runs again, and looks here before the session.
    request.mcp_work, request._cached_user = run, outer.user
    try:
        response = _middleware(tuple(settings.MIDDLEWARE))._middleware_chain(request)  # type: ignore[attr-defined]
    finally:
        set_urlconf(urlconf)
    if errors:
        raise errors[0]
    if not results or response.status_code != 200:
        raise ToolError("The site's middleware does not let this request into the admin.")
    return results[0]
