"""Send a request through the site's middleware to a view, on this thread, as the caller."""

import io
from contextlib import suppress
from functools import cache
from http.cookies import SimpleCookie
from typing import Any
from urllib.parse import urlsplit

from asgiref.sync import async_to_sync
from django.conf import settings
from django.core.exceptions import MiddlewareNotUsed
from django.core.handlers.base import BaseHandler
from django.core.handlers.wsgi import WSGIRequest
from django.http import JsonResponse
from django.shortcuts import resolve_url
from django.urls import (
    LocalePrefixPattern,
    NoReverseMatch,
    Resolver404,
    get_resolver,
    get_urlconf,
    set_urlconf,
)
from django.utils import translation

from mcp_asgi.protocol.errors import ToolError
from mcp_asgi.server.call import Call
from mcp_asgi.views.operation import Answer, Outgoing, cookies_can_go, sub_environ
from mcp_asgi_django.caller import DjangoCaller

# Django's own middleware that guards no path. It has done its work on the outer request, whose
# user, session and messages the view shares, or it only dresses a response for a browser.
_DONE_OUTSIDE = {
    f"middleware django.{name}"
    for name in (
        "contrib.auth.middleware.AuthenticationMiddleware",
        "contrib.messages.middleware.MessageMiddleware",
        "contrib.sessions.middleware.SessionMiddleware",
        "middleware.cache.FetchFromCacheMiddleware",
        "middleware.cache.UpdateCacheMiddleware",
        "middleware.clickjacking.XFrameOptionsMiddleware",
        "middleware.common.CommonMiddleware",
        "middleware.csrf.CsrfViewMiddleware",
        "middleware.gzip.GZipMiddleware",
        "middleware.http.ConditionalGetMiddleware",
        "middleware.security.SecurityMiddleware",
    )
}


class _Request(WSGIRequest):
    _dont_enforce_csrf_checks = True  # The endpoint's Origin check stands in for the token.
    mcp_chain: list[Any]
    mcp_outgoing: Outgoing
    mcp_resolved: tuple[Any, str, Any]
    mcp_vouched: Any = None  # The user of the mount's own login.
    mcp_error: Exception | None = None

    @property
    def _cache_update_cache(self) -> bool:
        """A page cache tells users apart by headers, and ours may have come by other means."""
        return False

    @_cache_update_cache.setter
    def _cache_update_cache(self, _: bool) -> None:
        pass

    def resolve(self) -> Any:
        """Return the match for the path, or raise unless that leads to the exposed view."""
        urlconf = getattr(self, "urlconf", None)
        if getattr(self, "mcp_resolved", ())[:2] != (urlconf, self.path_info):
            match: Any = None
            with suppress(Resolver404):
                match = get_resolver(urlconf).resolve(self.path_info)
            is_ours = match is not None and match.tried[-1] == self.mcp_chain
            self.mcp_outgoing.confirm(match.kwargs if is_ours else None)
            self.mcp_resolved = (urlconf, self.path_info, match)
        return self.mcp_resolved[2]


class _Handler(BaseHandler):
    """Unlike the handlers of servers, it sends no `request_started`, which closes connections."""

    def adapt_method_mode(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("name") in _DONE_OUTSIDE:
            raise MiddlewareNotUsed("done for the outer request")
        return super().adapt_method_mode(*args, **kwargs)

    def resolve_request(self, request: Any) -> Any:
        set_urlconf(getattr(request, "urlconf", settings.ROOT_URLCONF))
        match = request.resolver_match = request.resolve()  # Middleware may have moved it.
        return match

    def _get_response(self, request: Any) -> Any:
        try:
            response = super()._get_response(request)  # type: ignore[misc]
        except Exception as error:
            request.mcp_error = error
            raise
        form = (getattr(response, "context_data", None) or {}).get("form")
        if request.method != "GET" and getattr(form, "errors", None):  # Shown again, with a 200.
            return JsonResponse(form.errors, status=400, safe=False)  # type: ignore[union-attr]
        return response


@cache
def _handler(middleware: tuple[str, ...]) -> _Handler:
    handler = _Handler()
    handler.load_middleware(is_async=False)
    return handler


def _request(caller: DjangoCaller, chain: list[Any], outgoing: Outgoing) -> _Request:
    outer = caller.request
    environ = sub_environ(outer.META, outgoing)
    if isinstance(chain[0].pattern, LocalePrefixPattern):
        environ["PATH_INFO"] = f"/{chain[0].pattern.language_prefix}{environ['PATH_INFO'][1:]}"
    environ["SCRIPT_NAME"] = outer.META.get("SCRIPT_NAME", "").encode().decode("latin-1")
    environ |= {"wsgi.input": io.BytesIO(outgoing.body), "wsgi.url_scheme": outer.scheme}
    request: Any = _Request(environ)
    request.mcp_chain, request.mcp_outgoing = chain, outgoing
    for name in ("user", "auser", "session", "_messages", "urlconf"):
        if hasattr(outer, name):
            setattr(request, name, getattr(outer, name))
    if caller.vouched:
        request._cached_user = request._acached_user = caller.user  # For a middleware's subclass.
        request.mcp_vouched = caller.user
    return request  # type: ignore[no-any-return]


def send(chain: list[Any], call: Call, outgoing: Outgoing) -> Answer:
    caller = call.caller
    if not isinstance(caller, DjangoCaller):
        raise ToolError("This tool is a view, which runs only where its app serves the request.")
    request = _request(caller, chain, outgoing)
    request.resolve()  # Before any middleware, as some serve paths themselves.
    urlconf, language = get_urlconf(), translation.get_language()
    try:
        response = _handler(tuple(settings.MIDDLEWARE)).get_response(request)
        if response.cookies and cookies_can_go(call, response.cookies):
            caller.cookies = caller.cookies or SimpleCookie()
            caller.cookies.update(response.cookies)
        return _read(request, response, call)
    finally:
        set_urlconf(urlconf)
        if language and translation.get_language() != language:
            translation.activate(language)


def _read(request: _Request, response: Any, call: Call) -> Answer:
    headers = {name.lower(): value for name, value in response.items()}
    answer = Answer(response.status_code, headers, user=getattr(request, "user", None))
    if answer.status >= 400 and "json" not in headers.get("content-type", ""):
        answer.error = request.mcp_error
    elif 300 <= answer.status < 400:
        with suppress(NoReverseMatch):
            answer.login_url = urlsplit(resolve_url(settings.LOGIN_URL)).path
    collect = request.mcp_outgoing.collect

    async def read_async() -> None:
        async for chunk in response:
            collect(answer, chunk, call)

    try:
        collect(answer, b"" if response.streaming else response.content, call)
        if response.streaming and response.is_async:
            async_to_sync(read_async)()
        elif response.streaming:
            for chunk in response:
                collect(answer, chunk, call)
    finally:
        for close in response._resource_closers:  # `response.close()` sends `request_finished`.
            with suppress(Exception):
                close()
    return answer
