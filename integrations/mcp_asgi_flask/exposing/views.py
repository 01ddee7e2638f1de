"""`expose`: Flask views as tools."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol, Unpack
from urllib.parse import unquote

from flask import Blueprint, Flask

from mcp_asgi import ConfigurationError, Server
from mcp_asgi.expose import (
    ACT_AS_FIX,
    FORM,
    JSON,
    METHODS,
    ExposeOptions,
    Operation,
    Segment,
    Site,
    View,
    doc_of,
    form_fields,
    has_base,
    is_ours,
    is_view,
    is_wtform,
    layers,
    name_of,
    query_names,
    register,
    used_by,
)
from mcp_asgi_flask.exposing import hooks
from mcp_asgi_flask.exposing.apis import Documents
from mcp_asgi_flask.exposing.subrequest import send

# The decorators of these packages look for the user in the request's headers, and not in `g`.
_HEADER_LOGINS = ("flask_jwt_extended", "flask_httpauth")
# Their own views serve static files and an API's documentation.
_NOT_IN_BULK = ("flask", "flask_smorest", "flask_restx")
_VARIABLE = re.compile(r"<(?:\w+(?:\(.*?\))?:)?(\w+)>")


class SmorestApi(Protocol):
    @property
    def register_blueprint(self) -> object: ...


class RestxApi(Protocol):
    """An `Api` or a `Namespace`."""

    @property
    def resources(self) -> object: ...


def expose(
    app: Flask,
    server: Server,
    /,
    *views: View | Blueprint | SmorestApi | RestxApi,
    **options: Unpack[ExposeOptions],
) -> None:
    """Offer some of the app's views as tools, or whole APIs, after they have been routed.

    A view is the function or class itself, its endpoint's name, or its path as in "/orders/{id}".
    An API is a blueprint, the app itself, or an `Api` of flask-smorest or Flask-RESTX.
    """
    if not isinstance(app, Flask):
        raise ConfigurationError(
            f"expose() takes the app first, not {app!r}. Register a blueprint on its app before."
        )
    register(server, views, options, _App(app))
    hooks.install(app)


class _App(Site):
    def __init__(self, app: Flask) -> None:
        self._app, self._documents = app, Documents(app)

    def routes(self) -> Iterator[tuple[str, Any, Any]]:
        for rule in self._app.url_map.iter_rules():
            if function := self._app.view_functions.get(rule.endpoint):
                yield _VARIABLE.sub(r"{\1}", rule.rule), function, rule

    def find(self, view: Any) -> Iterator[Operation]:
        for path, function, rule in self.routes():
            if is_view(view, function, rule.endpoint, path):
                yield from self._operations(path, function, rule)

    def find_all(self, api: Any) -> Iterator[Operation] | None:
        if (has := self._membership(api)) is None:
            return None
        routes = (it for it in self.routes() if has(it[2].endpoint) and not is_ours(it[1]))
        return (operation for route in routes for operation in self._operations(*route))

    def _membership(self, api: Any) -> Callable[[str], bool] | None:
        """Return a test of whether an endpoint belongs to the API."""
        app = self._app
        if isinstance(api, Flask):
            return lambda endpoint: api is app
        if has_base(api, "flask_restx", "Api", "Namespace"):
            namespaces = getattr(api, "namespaces", [api])
            classes = {each.resource for space in namespaces for each in space.resources}
            return lambda name: getattr(app.view_functions[name], "view_class", None) in classes
        if has_base(api, "flask_smorest", "Api"):
            owners = app.extensions.get("flask-smorest", {}).get("blp_name_to_api", {})
            names = [name for name, owner in owners.items() if owner is api]
        elif isinstance(api, Blueprint):
            names = [name for name, each in app.blueprints.items() if each is api]
        elif isinstance(api, str) and api in app.blueprints and api not in app.view_functions:
            names = [api]
        else:
            return None
        return lambda endpoint: endpoint.startswith(tuple(f"{name}." for name in names))

    def _operations(self, path: str, function: Any, rule: Any) -> Iterator[Operation]:
        segments = {name: _segment(rule._converters[name]) for name in _VARIABLE.findall(rule.rule)}
        cls = getattr(function, "view_class", None)
        package = str(getattr(cls or function, "__module__", "")).partition(".")[0]
        for method in METHODS:
            if method not in (rule.methods or METHODS):
                continue
            handler = getattr(cls, method.lower(), None)
            operation = Operation(
                name_of(cls or function, rule.endpoint),
                method,
                path,
                segments,
                partial(send, hooks.ExposedRule(rule.endpoint, rule.rule)),
                site=self._app,
                description=doc_of(handler, cls or function),
                route_name=rule.endpoint,
                tags=rule.endpoint.split(".")[:-1],
                in_bulk=package not in _NOT_IN_BULK,
                login_problem=_login_problem(function) or _login_problem(handler),
            )
            _read_code(operation, handler or function)
            self._documents.describe(operation, function, rule)
            yield operation


def _read_code(operation: Operation, function: Any) -> None:
    """A plain view declares nothing, but the names in its code show what it reads."""
    operation.reads_query = query_names(function)
    if operation.method != "GET":
        used = used_by(function)
        named = [each for each in used.values() if is_wtform(each)]
        reads_form = named or used.keys() & {"form", "files"}
        operation.reads_form = form_fields(function)
        operation.body_type = FORM if reads_form else JSON
        operation.declared = {"form": named[0]} if len(named) == 1 else {}


def _segment(converter: Any) -> Segment:
    segment = Segment.of(converter, lambda value: unquote(converter.to_url(value)))
    if choices := getattr(converter, "items", None):  # <any(a, b):name>
        segment.schema = {"type": "string", "enum": sorted(choices)}
    return segment


def _login_problem(function: Any) -> str | None:
    for each in layers(function):
        package = getattr(each, "__globals__", {}).get("__name__", "").partition(".")[0]
        if package in _HEADER_LOGINS:
            return f"{package} reads the user from the request's headers. {ACT_AS_FIX}"
    return None
