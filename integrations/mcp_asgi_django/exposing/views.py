"""`expose`: Django views, REST framework views and Ninja operations as tools."""

import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any, Protocol, Unpack

from django.conf import settings
from django.db import connections
from django.urls import get_resolver

from mcp_asgi import Server
from mcp_asgi.expose import (
    ExposeOptions,
    Guess,
    Operation,
    Site,
    View,
    check,
    has_base,
    is_ours,
    is_view,
    register,
)
from mcp_asgi.host import get_logger, state_of
from mcp_asgi_django.exposing import forms, ninja, plain
from mcp_asgi_django.exposing.routes import Chain, chains, namespace_of, template
from mcp_asgi_django.exposing.subrequest import send
lazy from mcp_asgi_django.exposing import rest_serializers  # It needs REST framework.

logger = get_logger()


class Api(Protocol):
    """A REST framework router, a `NinjaAPI`, or anything else that is routed by its `urls`."""

    @property
    def urls(self) -> object: ...


class NinjaRouter(Protocol):
    @property
    def path_operations(self) -> object: ...


def expose(
    server: Server,
    /,
    *views: View | Api | NinjaRouter | ModuleType,
    **options: Unpack[ExposeOptions],
) -> None:
    """Offer some of the project's views as tools, or whole APIs.

    A view is the function or class itself, its URL's name, or its path as in "/orders/{id}".
    An API is a router, a `NinjaAPI`, a URL namespace or a module of URLs.
    While the URLconf is loading, the views are looked up later: by Django's system checks, or
    else at the first request.
    """
    check(server, views, options)
    if _urlconf_is_loaded():
        register(server, views, options, _Project())
        return
    lock, done = threading.Lock(), threading.Event()

    def report(mistake: str) -> None:
        logger.error("%s It is left out.", mistake)
        for state in state_of(server).with_parents():
            state.left_out.append(mistake)

    def finish() -> None:
        with lock:
            if not done.is_set():
                register(server, views, options, _Project(), report)
                done.set()

    state_of(server).defer(finish)


def _urlconf_is_loaded() -> bool:
    name = getattr(settings, "ROOT_URLCONF", None) if settings.configured else None
    spec = getattr(sys.modules.get(name or ""), "__spec__", None)
    return spec is not None and not getattr(spec, "_initializing", False)


class _Project(Site):
    def __init__(self) -> None:
        self._chains = list(chains(get_resolver().url_patterns, []))

    def routes(self) -> Iterator[tuple[str, Any, Chain]]:
        for chain in chains(get_resolver().url_patterns, []):
            yield template(chain)[0] or "", chain[-1].callback, chain

    def find(self, view: Any) -> Iterator[Operation]:
        is_path = isinstance(view, str) and view.startswith("/")
        for chain in self._chains:
            if is_path and template(chain)[0] == view:
                yield from _operations(chain)
            elif not is_path:
                yield from _named(chain, view)

    def find_all(self, api: Any) -> Iterator[Operation] | None:
        if has_base(api, "ninja", "NinjaAPI", "Router"):
            wanted = ninja.membership(api)
            return (it for chain in self._chains for it in _operations(chain, wanted))
        if isinstance(api, str):
            found = self._in_namespace(api)
            if not found or any(self.find(api)):
                return None
        elif callable(api) or (not hasattr(api, "urls") and not hasattr(api, "urlpatterns")):
            return None
        else:
            found = self._routed_by(getattr(api, "urlpatterns", None) or api.urls)
        return (it for chain in found for it in _operations(chain))

    def _in_namespace(self, name: str) -> list[Chain]:
        start = name.removesuffix(":") + ":"
        return [chain for chain in self._chains if namespace_of(chain).startswith(start)]

    def _routed_by(self, urls: Any) -> list[Chain]:
        if isinstance(urls, tuple):  # Such patterns are made anew each time, but have a namespace.
            return [chain for chain in self._chains if f":{urls[-1]}:" in f":{namespace_of(chain)}"]
        patterns = set(map(id, urls))
        return [chain for chain in self._chains if not patterns.isdisjoint(map(id, chain))]

    def read_model(self, model: Any) -> Guess | None:
        if has_base(model, "rest_framework", "Field"):
            return rest_serializers.read_serializer(model)
        return forms.read_model(model)


def _named(chain: Chain, view: Any) -> Iterator[Operation]:
    pattern, namespace = chain[-1], namespace_of(chain)
    if ninja.operations_at(pattern.callback):
        yield from _operations(
            chain, lambda each: is_view(view, each.view_func, namespace + ninja.url_name(each))
        )
    elif is_view(view, pattern.callback, pattern.name and namespace + pattern.name):
        yield from _operations(chain)


def _operations(chain: Chain, of_ninja: Callable[[Any], bool] | None = None) -> list[Operation]:
    """With `of_ninja`, only those of Ninja's operations that it accepts."""
    pattern, namespace = chain[-1], namespace_of(chain)
    routed = ninja.operations_at(pattern.callback)
    wanted = list(filter(of_ninja, routed))
    if (of_ninja and not wanted) or is_ours(pattern.callback):
        return []
    path, segments = template(chain)
    sender = partial(send, chain)
    vars(sender)["_non_atomic_requests"] = set(connections)  # The view has its own.
    base = Operation("", "GET", path or f"/{pattern.pattern}", segments, sender)
    base.route_name = pattern.name and namespace + pattern.name
    if path is None:
        base.problem = "no URL can be built from its pattern. Route it with path() too"
    try:
        if routed:
            return list(ninja.operations(base, wanted, namespace))
        if not hasattr(pattern.callback, "cls"):
            return list(plain.operations(base, pattern))
        from mcp_asgi_django.exposing import rest_views  # It needs REST framework.

        return list(rest_views.operations(base, pattern))
    except Exception as error:  # Reading a view's class runs some of the app's code.
        base.problem = f"it cannot be read ({type(error).__name__}: {error})"
        return [base]
