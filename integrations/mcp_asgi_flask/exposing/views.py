"""`expose`: Flask views as tools."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, Unpack
from urllib.parse import unquote

from flask import Flask

from mcp_asgi import ConfigurationError, Server
from mcp_asgi.expose import (
    ACT_AS_FIX,
    METHODS,
    ExposeOptions,
    Operation,
    Segment,
    View,
    doc_of,
    is_view,
    name_of,
    register,
)
from mcp_asgi_flask.exposing import hooks
from mcp_asgi_flask.exposing.subrequest import send

# The decorators of these packages look for the user in the request's headers, and not in `g`.
_HEADER_LOGINS = ("flask_jwt_extended", "flask_httpauth")
_VARIABLE = re.compile(r"<(?:\w+(?:\(.*?\))?:)?(\w+)>")


def expose(app: Flask, server: Server, /, *views: View, **options: Unpack[ExposeOptions]) -> None:
    """Offer some of the app's views as tools, after they have been routed.

    A view is the function or class itself, its endpoint's name, or its path as in "/orders/{id}".
    """
    if not isinstance(app, Flask):
        raise ConfigurationError(
            f"expose() takes the app first, not {app!r}. Register a blueprint on its app before."
        )
    register(server, views, options, partial(_operations, app), partial(_routes, app))
    hooks.install(app)


def _routes(app: Flask) -> Iterator[tuple[str, Any, Any]]:
    for rule in app.url_map.iter_rules():
        if function := app.view_functions.get(rule.endpoint):
            yield _VARIABLE.sub(r"{\1}", rule.rule), function, rule


def _operations(app: Flask, view: View) -> Iterator[Operation]:
    for path, function, rule in _routes(app):
        if not is_view(view, function, rule.endpoint, path):
            continue
        segments = {name: _segment(rule._converters[name]) for name in _VARIABLE.findall(rule.rule)}
        cls = getattr(function, "view_class", None)
        for method in METHODS:
            if method in (rule.methods or METHODS):
                yield Operation(
                    name_of(cls or function, rule.endpoint),
                    method,
                    path,
                    segments,
                    partial(send, hooks.ExposedRule(rule.endpoint, rule.rule)),
                    description=doc_of(getattr(cls, method.lower(), None), cls or function),
                    site=app,
                    login_problem=_login_problem(function)
                    or _login_problem(getattr(cls, method.lower(), None)),
                )


def _segment(converter: Any) -> Segment:
    segment = Segment.of(converter, lambda value: unquote(converter.to_url(value)))
    if choices := getattr(converter, "items", None):  # <any(a, b):name>
        segment.schema = {"type": "string", "enum": sorted(choices)}
    return segment


def _login_problem(function: Any) -> str | None:
    while function is not None:
        package = getattr(function, "__globals__", {}).get("__name__", "").partition(".")[0]
        if package in _HEADER_LOGINS:
            return f"{package} reads the user from the request's headers. {ACT_AS_FIX}"
        function = getattr(function, "__wrapped__", None)
    return None
