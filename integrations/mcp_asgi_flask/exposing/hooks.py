"""The signals and hooks by which Flask tells us of a request to an exposed view.

They do nothing for any other request.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from flask import (
    Flask,
    abort,
    current_app,
    g,
    got_request_exception,
    message_flashed,
    request,
    request_started,
    session,
)
from flask.globals import request_ctx
from markupsafe import Markup
from werkzeug.exceptions import HTTPException
lazy from flask_wtf.csrf import generate_csrf

from mcp_asgi.expose import Message, SubRequest
from mcp_asgi.host import Json, is_logged_in

STATE = "mcp_asgi.subrequest"  # A key of the environ, which no client can set.
PREFIXES = "mcp_asgi.prefixes"  # A key of `app.extensions`.


class ExposedRule(NamedTuple):
    """The route that was exposed."""

    endpoint: str
    rule: str


@dataclass(slots=True)
class HookState:
    """What the hooks share with the sender. A preflight has no `sub`."""

    sub: SubRequest | None = None
    target: ExposedRule | None = None
    session: Any = None  # The caller's, if the view is to share it.
    csrf_field: str | None = None  # A key that we have added to the session.
    arrived_at: str | None = None  # The path, after the app's middleware.
    refusal: Exception | None = None  # Why the view was not run.


def install(app: Flask) -> None:
    if PREFIXES in app.extensions:
        return
    if not app.error_handler_spec[None][None].keys() & {HTTPException, Exception}:
        with suppress(AssertionError):  # The app has started, so errors go without their text.
            app.register_error_handler(HTTPException, _note_message)
    request_started.connect(_start, app)
    got_request_exception.connect(_note_error, app)
    message_flashed.connect(_note_flash, app)
    app.extensions[PREFIXES] = {}


def keep_hook_last(app: Flask, endpoint: str) -> None:
    """Have `_restore_user` run after all other `before_request` hooks of an endpoint."""
    blueprint = endpoint.rpartition(".")[0] or None
    hooks = app.before_request_funcs.get(blueprint, [])
    if not hooks or hooks[-1] is not _restore_user:
        # A new list, because another thread may be running the old one.
        others = [hook for hook in hooks if hook is not _restore_user]
        app.before_request_funcs[blueprint] = [*others, _restore_user]


def _start(app: Flask, **_: Any) -> None:
    """Flask has matched the path that middleware left, and has run none of the app's hooks."""
    if (state := request.environ.get(STATE)) is None:
        return
    state.arrived_at = request.environ.get("PATH_INFO")
    if state.sub is None:
        return
    if state.session is not None:
        # With two sessions, the outer response would save a stale copy over the view's writes.
        name = "_session" if hasattr(request_ctx, "_session") else "session"
        setattr(request_ctx, name, state.session)
    try:
        state.sub.confirm((request.method, request.path), lambda: _view_args(state.target))
    except Exception as refusal:
        state.refusal = refusal
        abort(404)
    if request.method in app.config.get("WTF_CSRF_METHODS", ()) and app.secret_key:
        _add_csrf_token(app, state)


def _add_csrf_token(app: Flask, state: HookState) -> None:
    """Give Flask-WTF's CSRFProtect a real token. The endpoint has checked the Origin."""
    field, was_modified = app.config.get("WTF_CSRF_FIELD_NAME", "csrf_token"), session.modified
    state.csrf_field = None if field in session else field
    token = generate_csrf()
    session.modified = was_modified  # A token for one request is no reason to save a session.
    for header in app.config.get("WTF_CSRF_HEADERS", ()):
        request.environ["HTTP_" + header.upper().replace("-", "_")] = token
    if request.is_secure:
        request.environ["HTTP_REFERER"] = request.host_url


def forget_csrf_token(state: HookState) -> None:
    if state.session is not None and state.csrf_field is not None:
        was_modified = state.session.modified
        state.session.pop(state.csrf_field, None)
        state.session.modified = was_modified


@contextmanager
def flashes_set_aside(session: Any) -> Iterator[None]:
    """The view's messages are for the model, and its page must not use up the user's own."""
    own = _take_flashes(session)
    try:
        yield
    finally:
        _take_flashes(session)
        if own:
            session["_flashes"] = own


def _take_flashes(session: Any) -> Any:
    return session.pop("_flashes") if session is not None and "_flashes" in session else None


def _note_flash(app: Flask, message: object, category: str, **_: Any) -> None:
    if (state := request.environ.get(STATE)) is not None and state.sub is not None:
        text = message.striptags() if isinstance(message, Markup) else str(message)
        state.sub.response.messages.append(Message(str(category), text))


def _view_args(target: ExposedRule) -> Json | None:
    rule = request.url_rule
    return request.view_args if rule and (rule.endpoint, rule.rule) == target else None


def _restore_user() -> None:
    """One of the app's hooks may have looked for the user in the session, and found nobody."""
    state = request.environ.get(STATE)
    if state is None or state.sub is None:
        return
    caller = state.sub.call.caller
    found_by_app = caller.has_app_credentials and is_logged_in(g.get("user") or None)
    if caller.given_user is not None and not found_by_app:
        g.user = g._login_user = caller.given_user


def _note_message(error: HTTPException) -> Any:
    """Keep the text of `abort(404, "No such order")`. Then do what Flask would have done."""
    handlers = current_app.error_handler_spec[None][None]
    for cls in type(error).__mro__:
        if cls is not HTTPException and cls in handlers:  # Ours must not hide one of the app's.
            return current_app.ensure_sync(handlers[cls])(error)
    is_crash = getattr(error, "original_exception", None) is not None
    if not is_crash and current_app.trap_http_exception(error):
        raise error
    state = request.environ.get(STATE)
    if state is not None and state.sub is not None and error.response is None:
        state.sub.response.message = error.description
    return error


def _note_error(app: Flask, exception: BaseException, **_: Any) -> None:
    if (state := request.environ.get(STATE)) is not None and state.sub is not None:
        state.sub.response.error = exception
