"""`expose`: Django views, REST framework views and Ninja operations as tools."""

import inspect
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from django.conf import settings
from django.db import connections
from django.urls import LocalePrefixPattern, URLResolver, get_resolver
from django.utils.regex_helper import normalize

from mcp_asgi import Server
from mcp_asgi.expose import (
    METHODS,
    ExposeOptions,
    Operation,
    Segment,
    View,
    check,
    doc_of,
    is_view,
    name_of,
    register,
)
from mcp_asgi.host import state_of
from mcp_asgi_django.exposing import apis
from mcp_asgi_django.exposing.subrequest import send

Chain = list[Any]  # A URL pattern, after the includes that lead to it.


def expose(server: Server, /, *views: View, **options: Unpack[ExposeOptions]) -> None:
    """Offer some of the project's views as tools.

    A view is the function or class itself, its URL's name, or its path as in "/orders/{id}".
    While the URLconf is loading, the views are looked up later: by Django's system checks, or
    else at the first request.
    """
    check(server, views, options)
    lock, done = threading.Lock(), threading.Event()

    def finish() -> None:
        with lock:
            if not done.is_set():
                register(server, views, options, _operations, _routes)
                done.set()

    if _urlconf_is_loaded():
        finish()
    else:
        state_of(server).defer(finish)


def _urlconf_is_loaded() -> bool:
    name = getattr(settings, "ROOT_URLCONF", None) if settings.configured else None
    spec = getattr(sys.modules.get(name or ""), "__spec__", None)
    return spec is not None and not getattr(spec, "_initializing", False)


def _chains(patterns: Sequence[Any], includes: Chain) -> Iterator[Chain]:
    routes = set()
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from _chains(each.url_patterns, [*includes, each])
        # Ninja repeats a pattern for each of its operations. Only the first is ever reached.
        elif not apis.ninja_operations(each.callback) or str(each.pattern) not in routes:
            routes.add(str(each.pattern))
            yield [*includes, each]


def _routes() -> Iterator[tuple[str, Any, Chain]]:
    for chain in _chains(get_resolver().url_patterns, []):
        yield _template(chain)[0] or "", chain[-1].callback, chain


def _operations(view: View) -> Iterator[Operation]:
    for chain in _chains(get_resolver().url_patterns, []):
        callback = chain[-1].callback
        path, segments = _template(chain)
        namespace = "".join(f"{each.namespace}:" for each in chain[:-1] if each.namespace)
        sender = partial(send, chain)
        vars(sender)["_non_atomic_requests"] = set(connections)  # The view has its own.
        base = Operation("", "GET", path or "", segments, sender)
        if ninja := apis.ninja_operations(callback):
            found = apis.from_ninja(base, ninja, view, namespace)
        elif not is_view(view, callback, chain[-1].name and namespace + chain[-1].name, path):
            continue
        elif hasattr(callback, "cls"):
            found = apis.from_rest_framework(base, callback, chain[-1])
        else:
            found = _plain(base, callback, chain[-1].name)
        for operation in found:
            if path is None:
                raise ValueError("no URL can be built from its pattern. Route it with path() too")
            yield operation


def _template(chain: Chain) -> tuple[str | None, dict[str, Segment]]:
    """Return the path as `reverse` would see it. A language's prefix is added for each call."""
    patterns = [each.pattern for each in chain if not isinstance(each.pattern, LocalePrefixPattern)]
    regex = "".join(each.regex.pattern.removeprefix("^") for each in patterns)
    try:
        form, names = max(normalize(regex), key=lambda each: len(each[1]))
    except (NotImplementedError, ValueError):
        return None, {}
    if not form and "|" in regex:
        return None, {}
    converters = {name: each for pattern in patterns for name, each in pattern.converters.items()}
    segments = {name: _segment(converters.get(name)) for name in names}
    form = form.replace("{", "{{").replace("}", "}}")
    return "/" + re.sub(r"%\((\w+)\)s", r"{\1}", form), segments


def _segment(converter: Any) -> Segment:
    return Segment.of(converter, lambda value: str(converter.to_url(value) if converter else value))


def _plain(base: Operation, callback: Any, url_name: str | None) -> Iterator[Operation]:
    cls = getattr(callback, "view_class", None)
    allowed = _allowed_methods(cls, callback)
    for method in METHODS:
        if allowed is None or method in allowed:
            yield replace(
                base,
                name=name_of(cls or callback, url_name),
                method=method,
                description=doc_of(getattr(cls, method.lower(), None), cls or callback),
                guessed=allowed is None,
            )


def _allowed_methods(cls: Any, callback: Any) -> Sequence[str] | None:
    if cls is not None:
        names = [name.upper() for name in cls.http_method_names if hasattr(cls, name)]
        # Django's form views take PUT only to run `post`, which then finds no data.
        is_alias = getattr(getattr(cls, "put", None), "__module__", "").startswith("django.")
        return [name for name in names if not (name == "PUT" and is_alias)]
    while inspect.isfunction(callback):  # What `require_POST` and its kin were given.
        if methods := inspect.getclosurevars(callback).nonlocals.get("request_method_list"):
            return methods  # type: ignore[no-any-return]
        callback = getattr(callback, "__wrapped__", None)
    return None
