"""Send a request through the site's middleware to a view, on this thread, as the caller."""

import copy
import io
from contextlib import ExitStack, suppress
from functools import cache
from http.cookies import SimpleCookie
from typing import Any
from urllib.parse import urlsplit

from asgiref.sync import async_to_sync
from django.conf import settings
from django.core.exceptions import MiddlewareNotUsed
from django.core.handlers.base import BaseHandler
from django.core.handlers.wsgi import WSGIRequest
from django.db import transaction
from django.http import HttpResponseForbidden, JsonResponse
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

from mcp_asgi.expose import SubRequest, WrongUser
from mcp_asgi.host import is_logged_in
from mcp_asgi_django.caller import DjangoCaller, atomic_aliases
from mcp_asgi_django.exposing import forms, ninja
from mcp_asgi_django.exposing.messages import ViewMessages
lazy from mcp_asgi_django.exposing import rest_auth  # It needs REST framework.

# Django's own middleware that guards no path. It has done its work on the outer request, whose
# user and session the view shares, or it only adapts a response for a browser.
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
_TOKEN_USER = "mcp_asgi_token_user=1"


class _ViewRequest(WSGIRequest):
    _dont_enforce_csrf_checks = True  # The endpoint's Origin check stands in for the token.
    mcp_chain: list[Any]
    mcp_sub: SubRequest
    mcp_match: Any = None
    mcp_error: Exception | None = None

    @property
    def _cache_update_cache(self) -> bool:
        """Never cache the page: caches tell users apart by cookie, and a token's user has none."""
        return False

    @_cache_update_cache.setter
    def _cache_update_cache(self, _: bool) -> None:
        pass

    @property
    def _messages(self) -> ViewMessages:
        return ViewMessages(self.mcp_sub)

    @_messages.setter
    def _messages(self, _: object) -> None:
        """A subclass of MessageMiddleware runs again, and would bring the user's storage."""

    @property
    def session(self) -> Any:
        return self._session

    @session.setter
    def session(self, new: Any) -> None:
        """Keep the shared session if the site's middleware loads it again, or writes get lost."""
        key = getattr(vars(self).get("_session"), "session_key", None)
        if key is None or key != getattr(new, "session_key", None):
            self._session = new

    def resolve(self) -> Any:
        """Return the match for the path, or raise unless that leads to the exposed view."""
        urlconf = getattr(self, "urlconf", None)

        def parameters() -> Any:
            with suppress(Resolver404):
                match = self.mcp_match = get_resolver(urlconf).resolve(self.path_info)
                if match.tried and match.tried[-1] == self.mcp_chain:
                    # Unnamed groups come in the order of the path.
                    names = (
                        self.mcp_sub.values if len(match.args) == len(self.mcp_sub.values) else ()
                    )
                    return dict(zip(names, match.args, strict=False)) | match.kwargs
            return None

        self.mcp_sub.confirm((urlconf, self.path_info), parameters)
        return self.mcp_match


class _ViewHandler(BaseHandler):
    """Unlike the handlers of servers, it sends no `request_started`, which closes connections."""

    def adapt_method_mode(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("name") in _DONE_OUTSIDE:
            raise MiddlewareNotUsed("done for the outer request")
        return super().adapt_method_mode(*args, **kwargs)

    def resolve_request(self, request: Any) -> Any:
        set_urlconf(getattr(request, "urlconf", settings.ROOT_URLCONF))
        match = request.resolver_match = request.resolve()
        _keep_user(request)
        return match

    def _get_response(self, request: Any) -> Any:
        """ATOMIC_REQUESTS covers the view and not its middleware, and here any error rolls back."""
        sub, view = request.mcp_sub, request.mcp_chain[-1].callback
        with ExitStack() as stack:
            for alias in (aliases := atomic_aliases(view)):
                stack.enter_context(transaction.atomic(alias))
            response = self._get_views_response(request)
            sub.response.start(response.status_code, response.items())
            if aliases and not _is_success(sub, response):
                sub.response.rolled_back = True
                for alias in aliases:
                    transaction.set_rollback(True, alias)
            return response

    def _get_views_response(self, request: Any) -> Any:
        try:
            response = super()._get_response(request)  # type: ignore[misc]
        except WrongUser as error:
            request.mcp_error = error
            return HttpResponseForbidden()  # Django would report an exception as a crash.
        except Exception as error:
            request.mcp_error = error
            raise
        if context := getattr(response, "context_data", None):
            if request.mcp_sub.wants_form:
                request.mcp_sub.response.form_fields = forms.rendered_fields(context)
            elif request.method != "GET" and (errors := forms.errors_in(context)):
                return JsonResponse(errors, status=400)  # The page is shown again, with a 200.
        return response


def _is_success(sub: SubRequest, response: Any) -> bool:
    """A page may show that its form has failed. It is read again, after the middleware."""
    sub.response.body[:] = b"" if response.streaming else response.content
    try:
        return sub.is_success()
    finally:
        sub.response.body.clear()


def _keep_user(request: Any) -> None:
    """The middleware has run. Raise if the view would now take the caller for anonymous."""
    sub, view = request.mcp_sub, request.resolver_match.func
    caller = sub.caller(DjangoCaller)
    user = getattr(request, "user", None)
    if user is not caller.host_user and not is_logged_in(user) and is_logged_in(caller.host_user):
        raise WrongUser
    if hasattr(view, "cls") and is_logged_in(caller.host_user):
        rest_auth.authenticate(request, _probe(request), caller)
    elif (callbacks := ninja.fallbacks(view, sub.method)) and is_logged_in(caller.host_user):
        ninja.require_user(callbacks, _probe(request))


def _probe(request: Any) -> Any:
    """A copy to try the view's authentication on, because that may read the body."""
    probe = copy.copy(request)
    probe._stream = io.BytesIO(request.mcp_sub.body)
    return probe


@cache
def _handler(middleware: tuple[str, ...]) -> _ViewHandler:
    handler = _ViewHandler()
    handler.load_middleware(is_async=False)
    return handler


def _request(caller: DjangoCaller, chain: list[Any], sub: SubRequest) -> _ViewRequest:
    outer = caller.request
    environ = sub.environ(outer.META)
    if isinstance(chain[0].pattern, LocalePrefixPattern):
        environ["PATH_INFO"] = f"/{chain[0].pattern.language_prefix}{environ['PATH_INFO'][1:]}"
    environ["SCRIPT_NAME"] = outer.META.get("SCRIPT_NAME", "").encode().decode("latin-1")
    environ["wsgi.url_scheme"] = outer.scheme
    if caller.given_user is not None:
        # Without a cookie, a page cache that varies on cookies takes this user for anonymous.
        environ["HTTP_COOKIE"] = "; ".join(filter(None, (environ.get("HTTP_COOKIE"), _TOKEN_USER)))
    request: Any = _ViewRequest(environ)
    request.mcp_chain, request.mcp_sub = chain, sub
    for name in ("user", "auser", "session", "urlconf"):
        if hasattr(outer, name):
            setattr(request, name, getattr(outer, name))
    if caller.given_user is not None:
        # A subclass of AuthenticationMiddleware runs again, and looks here before the session.
        request._cached_user = request._acached_user = caller.host_user
    return request  # type: ignore[no-any-return]


def send(chain: list[Any], sub: SubRequest) -> None:
    caller = sub.caller(DjangoCaller)
    request = _request(caller, chain, sub)
    request.resolve()
    urlconf, language = get_urlconf(), translation.get_language()
    try:
        response = _handler(tuple(settings.MIDDLEWARE)).get_response(request)
        # The cookies of an `act_as=` login are not the client's to have.
        if response.cookies and not caller.has_app_credentials:
            caller.cookies = caller.cookies or SimpleCookie()
            caller.cookies.update(response.cookies)
        _read(request, response, sub)
    finally:
        set_urlconf(urlconf)
        if language and translation.get_language() != language:
            translation.activate(language)


def _read(request: _ViewRequest, response: Any, sub: SubRequest) -> None:
    result = sub.response
    result.start(response.status_code, response.items())
    result.user = getattr(request, "user", None)
    if result.status >= 400 and "json" not in result.headers.get("content-type", ""):
        result.error = request.mcp_error
    elif 300 <= result.status < 400:
        with suppress(NoReverseMatch):
            result.login_url = urlsplit(resolve_url(settings.LOGIN_URL)).path
    try:
        if response.streaming and response.is_async:
            async_to_sync(_read_async)(response, sub)
        else:
            sub.read(response)
    finally:
        for close in response._resource_closers:  # `response.close()` sends `request_finished`.
            with suppress(Exception):
                close()


async def _read_async(response: Any, sub: SubRequest) -> None:
    sub.collect(b"")
    async for chunk in response:
        if not sub.collect(chunk):
            break
