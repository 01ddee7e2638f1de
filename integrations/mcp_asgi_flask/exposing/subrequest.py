"""Send a request through the app's middleware and hooks to a view, as the caller."""

import io
from contextlib import suppress
from typing import Any

from flask import Flask, Response, after_this_request
from werkzeug.exceptions import HTTPException
from werkzeug.test import run_wsgi_app

from mcp_asgi import ConfigurationError
from mcp_asgi.expose import SubRequest
from mcp_asgi.host import Json
from mcp_asgi_flask.caller import FlaskCaller
from mcp_asgi_flask.exposing.hooks import (
    PREFIXES,
    STATE,
    ExposedRule,
    HookState,
    flashes_set_aside,
    forget_csrf_token,
    keep_hook_last,
)
from mcp_asgi_flask.failures import Wrapped
from mcp_asgi_flask.orm import inner_app_context


def send(target: ExposedRule, sub: SubRequest) -> None:
    caller = sub.caller(FlaskCaller)
    app, outer = caller.app, caller.request
    if PREFIXES not in app.extensions:  # Without the hooks, nothing would check the route.
        raise ConfigurationError("expose() was given an app that this server is not mounted in.")
    environ = sub.environ(outer.environ)
    if _has_middleware(app):
        sub.confirm((sub.method, sub.path), lambda: _match(caller, target, sub))
        if environ.get("SCRIPT_NAME"):
            environ = _before_middleware(app, outer.environ, environ)
    # With `act_as=` the view has a session of its own, as the client's may be another user's.
    session = None if caller.has_app_credentials else caller.session
    state = environ[STATE] = HookState(sub, target, session)
    try:
        with flashes_set_aside(session), inner_app_context(app) as context:
            own = context.g
            own.csrf_valid = True  # For Flask-WTF's forms. The Origin check stands in.
            if caller.given_user is not None:
                own.user = own._login_user = caller.given_user
                keep_hook_last(app, target.endpoint)
            _run(app, environ, sub)
            sub.response.user = own.get("user") or own.get("_jwt_extended_jwt") or None
            if sub.response.error is not None:
                raise sub.response.error  # The context's teardown hooks must see it.
    except Exception as error:
        if error is not sub.response.error:
            raise
    finally:
        forget_csrf_token(state)
        # The cookies of an `act_as=` login are not the client's to have.
        if not caller.has_app_credentials:
            _pass_on_cookies(app, sub)
    if state.refusal is not None:
        raise state.refusal


def _match(caller: FlaskCaller, target: ExposedRule, sub: SubRequest) -> Json | None:
    adapter: Any = caller.app.create_url_adapter(caller.request)
    with suppress(HTTPException):
        rule, values = adapter.match(sub.path, sub.method, return_rule=True)
        if (rule.endpoint, rule.rule) == target:
            return dict(values)
    return None


def _has_middleware(app: Flask) -> bool:
    inner = app.wsgi_app.__wrapped__ if isinstance(app.wsgi_app, Wrapped) else app.wsgi_app
    is_plain = getattr(inner, "__func__", None) is Flask.wsgi_app
    return not is_plain or type(app).__call__ is not Flask.__call__


def _run(app: Flask, environ: Json, sub: SubRequest) -> None:
    """Not Werkzeug's `run_wsgi_app`, which waits for a first chunk before it shows the headers."""

    def start_response(status: str, headers: Any, exc_info: Any = None) -> Any:
        sub.response.body.clear()  # Middleware may start again, with an error.
        sub.response.start(int(status[:3]), headers)
        return sub.collect

    body = app(environ, start_response)
    try:
        sub.read(body)
    finally:
        getattr(body, "close", bool)()


def _pass_on_cookies(app: Flask, sub: SubRequest) -> None:
    own = app.session_interface.get_cookie_name(app) + "="  # The outer response sets that one.
    cookies = [each for each in sub.response.cookies if not each.startswith(own)]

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
        state = HookState()
        preflight = environ | {"REQUEST_METHOD": "OPTIONS", "PATH_INFO": outer["PATH_INFO"]}
        preflight |= {"CONTENT_LENGTH": "", "QUERY_STRING": "", "wsgi.input": io.BytesIO()}
        with app.app_context():
            run_wsgi_app(app, split(preflight, at) | {STATE: state}, buffered=True)
        return bool(state.arrived_at == outer["PATH_INFO"])

    known = app.extensions[PREFIXES]
    if (at := known.get(prefix)) is None:
        cuts = [len(prefix), *(at for at, char in enumerate(prefix) if char == "/")]
        if (at := next(filter(arrives, cuts), None)) is None:
            raise LookupError(f"No request under {prefix!r} gets through the app's middleware.")
        if len(known) < 1000:
            known[prefix] = at
    return split(environ, at)
