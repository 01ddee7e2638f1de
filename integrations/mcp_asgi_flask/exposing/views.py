"""`expose`: Flask views as tools."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack
from urllib.parse import unquote

from flask import Flask, Response, after_this_request, g, got_request_exception, request
from werkzeug.exceptions import HTTPException
from werkzeug.test import run_wsgi_app

from mcp_asgi import ConfigurationError, Server
from mcp_asgi.expose import (
    METHODS,
    ExposeOptions,
    Operation,
    Segment,
    SubRequest,
    doc_of,
    is_view,
    name_of,
    register,
)
from mcp_asgi.host import Json
from mcp_asgi_flask.caller import FlaskCaller
from mcp_asgi_flask.failures import Wrapped
from mcp_asgi_flask.orm import inner_app_context

_VISIT = "mcp_asgi.visit"
_VARIABLE = re.compile(r"<(?:\w+(?:\(.*?\))?:)?(\w+)>")


def expose(app: Flask, server: Server, /, *views: Any, **options: Unpack[ExposeOptions]) -> None:
    """Offer some of the app's views as tools, after they have been routed.

    A view is the function or class itself, its endpoint's name, or its path as in "/orders/{id}".
    """
    if not isinstance(app, Flask):
        raise ConfigurationError(
            f"expose() takes the app first, not {app!r}. Register a blueprint on its app before."
        )
    register(server, views, options, partial(_operations, app), partial(_routes, app))


def _routes(app: Flask) -> Iterator[tuple[str, Any, Any]]:
    for rule in app.url_map.iter_rules():
        if function := app.view_functions.get(rule.endpoint):
            yield _VARIABLE.sub(r"{\1}", rule.rule), function, rule


def _operations(app: Flask, view: Any) -> Iterator[Operation]:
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
                    partial(_send, (rule.endpoint, rule.rule)),
                    description=doc_of(getattr(cls, method.lower(), None), cls or function),
                    site=app,
                )


def _segment(converter: Any) -> Segment:
    segment = Segment.of(converter, lambda value: unquote(converter.to_url(value)))
    if choices := getattr(converter, "items", None):  # <any(a, b):name>
        segment.schema = {"type": "string", "enum": sorted(choices)}
    return segment


@dataclass(slots=True)
class _Visit:
    """In a sub-request's environ, where no client can put it. A preflight's has no `sub`."""

    sub: SubRequest | None = None
    target: tuple[str, str] | None = None  # The endpoint and the rule that were exposed.
    session: Any = None
    user: Any = None  # That of the mount's own login.
    arrived_at: str | None = None

    def confirm(self, adapter: Any, method: str, path: str) -> None:
        def resolve() -> Json | None:
            with suppress(HTTPException):
                rule, values = adapter.match(path, method, return_rule=True)
                if (rule.endpoint, rule.rule) == self.target:
                    return dict(values)
            return None

        if self.sub is not None:
            self.sub.confirm((method, path), resolve)


def _send(target: tuple[str, str], sub: SubRequest) -> None:
    caller = sub.caller(FlaskCaller)
    app, outer, visit = caller.app, caller.request, _Visit(sub, target, caller.session)
    _install(app)
    environ = sub.environ(outer.environ)
    if _has_middleware(app):
        visit.confirm(app.create_url_adapter(outer), sub.method, sub.path)
        if environ.get("SCRIPT_NAME"):
            environ = _before_middleware(app, outer.environ, environ)
    environ[_VISIT] = visit
    try:
        with inner_app_context(app) as context:
            own = context.g
            own.csrf_valid = True  # For Flask-WTF's forms. The Origin check stands in.
            if caller.given_user is not None:
                visit.user = own.user = own._login_user = caller.given_user
            _run(app, environ, sub)
            sub.answer.user = own.get("user") or own.get("_jwt_extended_jwt") or None
            if sub.answer.error is not None:
                raise sub.answer.error  # The context's teardown hooks must see it.
    except Exception as error:
        if error is not sub.answer.error:
            raise
    finally:
        _pass_on_cookies(app, sub)


def _has_middleware(app: Flask) -> bool:
    inner = app.wsgi_app.__wrapped__ if isinstance(app.wsgi_app, Wrapped) else app.wsgi_app
    is_plain = getattr(inner, "__func__", None) is Flask.wsgi_app
    return not is_plain or type(app).__call__ is not Flask.__call__


def _run(app: Flask, environ: Json, sub: SubRequest) -> None:
    """Not Werkzeug's `run_wsgi_app`, which waits for a first chunk before it shows the headers."""

    def start_response(status: str, headers: Any, exc_info: Any = None) -> Any:
        sub.answer.body.clear()  # Middleware may start again, with an error.
        sub.answer.start(int(status[:3]), headers)
        return sub.collect

    body = app(environ, start_response)
    try:
        sub.read(body)
    finally:
        getattr(body, "close", bool)()


def _pass_on_cookies(app: Flask, sub: SubRequest) -> None:
    own = app.session_interface.get_cookie_name(app) + "="  # The outer response sets that one.
    cookies = [each for each in sub.answer.cookies if not each.startswith(own)]

    def add_cookies(response: Response) -> Response:
        response.headers.extend(("Set-Cookie", each) for each in cookies)
        return response

    if cookies:
        after_this_request(add_cookies)


def _before_middleware(app: Flask, outer: Json, environ: Json) -> Json:
    """Undo the move of a prefix into SCRIPT_NAME, if middleware around `wsgi_app` made it.

    Preflights to the endpoint itself, which have no effect, show how much of it that was.
    """
    prefix = environ["SCRIPT_NAME"]

    def split(request: Json, at: int) -> Json:
        return request | {
            "SCRIPT_NAME": prefix[:at],
            "PATH_INFO": prefix[at:] + request["PATH_INFO"],
        }

    def arrives(at: int) -> bool:
        visit = _Visit()
        preflight = environ | {"REQUEST_METHOD": "OPTIONS", "PATH_INFO": outer["PATH_INFO"]}
        preflight |= {"CONTENT_LENGTH": "", "QUERY_STRING": "", "wsgi.input": io.BytesIO()}
        with app.app_context():
            run_wsgi_app(app, split(preflight, at) | {_VISIT: visit}, buffered=True)
        return bool(visit.arrived_at == outer["PATH_INFO"])

    known = app.extensions["mcp_asgi.prefixes"]
    if (at := known.get(prefix)) is None:
        cuts = [len(prefix), *(at for at, char in enumerate(prefix) if char == "/")]
        if (at := next(filter(arrives, cuts), None)) is None:
            raise LookupError(f"No request under {prefix!r} gets through the app's middleware.")
        if len(known) < 1000:
            known[prefix] = at
    return split(environ, at)


def _install(app: Flask) -> None:
    if "mcp_asgi.prefixes" in app.extensions:
        return
    make_context, dispatch = app.request_context, app.dispatch_request

    def request_context(environ: Json) -> Any:
        context = make_context(environ)
        if (visit := environ.get(_VISIT)) is not None:
            visit.arrived_at = environ.get("PATH_INFO")
            visit.confirm(context.url_adapter, context.request.method, context.request.path)
            # One session, or the outer response would save a stale copy over the view's writes.
            setattr(
                context, "_session" if hasattr(context, "_session") else "session", visit.session
            )
        return context

    def dispatch_request(*args: Any) -> Any:
        visit = request.environ.get(_VISIT)
        if visit is not None and visit.user is not None:
            g.user = g._login_user = visit.user  # A hook may have looked in the session instead.
        return dispatch(*args)

    vars(app).update(request_context=request_context, dispatch_request=dispatch_request)
    if csrf := app.extensions.get("csrf"):
        csrf.protect = partial(_protect, csrf.protect)
    got_request_exception.connect(_note_error, app)
    app.extensions["mcp_asgi.prefixes"] = {}


def _protect(protect: Any, *args: Any, **kwargs: Any) -> None:
    if _VISIT not in request.environ:
        protect(*args, **kwargs)


def _note_error(app: Flask, exception: BaseException, **_: Any) -> None:
    if (visit := request.environ.get(_VISIT)) is not None and visit.sub is not None:
        visit.sub.answer.error = exception
