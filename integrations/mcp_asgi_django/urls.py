"""`mcp_urls`: the endpoint as URL patterns with one plain, synchronous view."""

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

from django.db import connections
from django.http import HttpResponseBase
from django.urls import URLPattern, resolve
from django.urls import path as url_pattern

from mcp_asgi.host import (
    AnyServer,
    Auth,
    Endpoint,
    MountOptions,
    before_guards,
    decorate,
    guarded_reply,
    handle,
)
from mcp_asgi_django import rest
from mcp_asgi_django.checks import middleware_like, with_checks
from mcp_asgi_django.exchange import DjangoExchange, finish_at_close, respond, respond_to_failure
from mcp_asgi_django.opener import DjangoOpener
from mcp_asgi_django.store import DjangoStore

_LOGIN_MIDDLEWARE = "django.contrib.auth.middleware.LoginRequiredMiddleware"


def mcp_urls(
    server: AnyServer, path: str = "mcp", *, auth: Auth, **options: Unpack[MountOptions]
) -> list[URLPattern]:
    """Return the URL patterns that serve MCP at `path`, which may have `<converters>`.

    `auth` is a view decorator, a REST framework class, `SiteLogin`, `OAuth`, a list, or None.
    """
    endpoint = Endpoint(server, path, auth, options)
    endpoint.server.store.default = DjangoStore
    endpoint.server.new_opener = DjangoOpener
    if endpoint.audits or endpoint.has_site_login:
        endpoint.server.store.open()  # This fails now if the app is not installed.
    login_checks = _login_middleware()

    def inner(request: Any, **path_params: Any) -> HttpResponseBase:
        exchange = request.mcp_exchange
        for check in login_checks:
            if refusal := check(request, inner, (), path_params):
                return refusal
        exchange.caller.request = request
        exchange.caller.path_params = {**exchange.caller.path_params, **path_params}
        return respond(exchange, handle(endpoint, exchange))

    def view_for(route: str) -> Callable[..., HttpResponseBase]:
        guarded = decorate(inner, rest.as_decorators(endpoint.guards_for(route)))

        def view(request: Any, **path_params: Any) -> HttpResponseBase:
            params = _all_params(request, path_params)
            exchange = request.mcp_exchange = DjangoExchange(request, route, params)
            try:
                if reply := before_guards(endpoint, exchange):
                    return respond(exchange, reply)
                run = partial(guarded, request, **path_params)
                response = guarded_reply(endpoint, exchange, run, respond)
                if response is None:
                    response = respond_to_failure(exchange)
                if exchange.wrapper is None and exchange.caller.deliveries:
                    finish_at_close(exchange, response)
                return response
            finally:
                del request.mcp_exchange

        marks: dict[str, Any] = {
            "mcp_endpoint": endpoint,
            "csrf_exempt": True,  # The Origin and content type checks stand in for the token.
            "login_required": not login_checks,
            # Transactions go around each handler instead, which may opt out as a view does.
            "_non_atomic_requests": set(connections),
        }
        view.__dict__.update(marks)
        return view

    patterns = [
        url_pattern(each.removeprefix("/"), view_for(route), name=name)
        for each, route, name in endpoint.routes()
    ]
    return with_checks(endpoint, patterns)


def _all_params(request: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Middleware may have taken some of the URL's parameters. They still name the tenant."""
    match = request.resolver_match
    if match is None or match.route.count("<") <= len(given):
        return given
    return resolve(request.path_info, getattr(request, "urlconf", None)).kwargs | given


def _login_middleware() -> list[Callable[..., HttpResponseBase | None]]:
    """LoginRequiredMiddleware's check, to run in the view.

    There it comes after token logins and preflights, and its redirect can become a 401.
    """
    return [cls(lambda request: None).process_view for cls in middleware_like(_LOGIN_MIDDLEWARE)]
