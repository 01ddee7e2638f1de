"""Open a request for a principal, through the app's WSGI middleware and request hooks."""

from contextlib import suppress
from typing import Any

from flask import Flask, Request, Response, abort
from werkzeug.local import LocalProxy
from werkzeug.test import run_wsgi_app
from werkzeug.utils import cached_property
lazy from flask_jwt_extended import create_access_token, verify_jwt_in_request
lazy from flask_jwt_extended.exceptions import UserLookupError

from mcp_asgi import ConfigurationError
from mcp_asgi.host import (
    Endpoint,
    HostResponse,
    OpenedRequest,
    UserLoader,
    WsgiOpener,
    opened_request,
    run_blocking,
)
from mcp_asgi_flask.caller import FlaskCaller
from mcp_asgi_flask.failures import fail_view

_VIEW = "mcp_asgi.opened_view"


class FlaskOpener(WsgiOpener):
    """Runs work in requests of this app. Make it once the app's login has been set up.

    Args:
        load_user: From a principal's `user_id` to the user. By default that is the job of
            Flask-Login's `user_loader`, or else of Flask-JWT-Extended.
    """

    def __init__(self, app: Flask, *, load_user: UserLoader | None = None) -> None:
        self._app = app
        logins = getattr(app, "login_manager", None)
        self.load_user = load_user or getattr(logins, "user_callback", None)

    @property
    def can_load_users(self) -> bool:
        return self.load_user is not None or _uses_jwt(self._app)

    def call_app(self, opened: OpenedRequest[Any]) -> HostResponse:
        if opened.principal.mount is None or not self._app.extensions.get("mcp_asgi"):
            raise ConfigurationError(
                "Flask opens a request only at a mount. The app and the principal need one."
            )
        environ = opened.environ(_default_host(self._app), self._app.config["APPLICATION_ROOT"])
        environ[_VIEW] = OpenedView(self._app, opened)
        body, status, headers = run_wsgi_app(self._app, environ, buffered=True)
        return HostResponse(int(status[:3]), list(headers), b"".join(body))


def _default_host(app: Flask) -> str:
    trusted = (host.lstrip(".") for host in app.config.get("TRUSTED_HOSTS") or ())
    return app.config["SERVER_NAME"] or next(trusted, "localhost")


def _uses_jwt(app: Flask) -> bool:
    return "flask-jwt-extended" in app.extensions


def opened_view(request: Request) -> OpenedView | None:
    """Return what serves an opened request, or None for one that came over the network."""
    return request.environ[_VIEW] if opened_request(request.environ) else None


class OpenedView:
    """Takes the place of the endpoint in one opened request."""

    _caller: FlaskCaller
    _endpoint: Endpoint

    def __init__(self, app: Flask, opened: OpenedRequest[Any]) -> None:
        self._app = app
        self._opened = opened
        self._loader = opened.load_user

    def before_hooks(self, request: Request, endpoint: Endpoint | None) -> None:
        """Log the user in, ahead of the app's own `before_request` hooks."""
        if endpoint is None:
            self._opened.refuse(404, f"The app has no MCP endpoint at {self._opened.path}.")
            abort(404)
        self._caller, self._endpoint = FlaskCaller(self._app, request), endpoint
        opened = self._opened
        if opened.host_user_id is not None and _uses_jwt(self._app):
            _add_access_token(self._app, request, opened.host_user_id)
        if opened.host_user_id is None:
            run_blocking(opened.log_in(self._caller, endpoint))
        elif self._loader is not None:
            # The user is loaded on first use, by when a hook has chosen the tenant's database.
            run_blocking(opened.log_in(self._caller, endpoint, LocalProxy(self._require_user)))
        if opened.refusal is not None:
            abort(opened.refusal.status)

    def __call__(self) -> Response:
        caller = self._caller
        user = caller.given_user if self._opened.host_user_id is None else self._require_user()
        if caller.given_user is not None:
            caller.log_in(user)  # Again, as a hook may have reset `g.user` from the session.
        run_blocking(self._opened.run_work(caller, self._endpoint))
        if caller.failure is not None:
            return fail_view(caller, caller.failure)
        return self._app.response_class()

    def _require_user(self) -> Any:
        if self._user is None:
            logins = getattr(self._app, "login_manager", None)
            self._caller.log_in(logins and logins.anonymous_user())  # An error page may ask again.
            abort(401)
        return self._user

    @cached_property
    def _user(self) -> Any:
        user, user_id = None, self._opened.principal.user_id
        assert user_id is not None
        with suppress(ValueError, LookupError):  # As from `int(user_id)` or `users[user_id]`.
            user = self._user_of_token() if self._loader is None else self._loader(user_id)
        return self._opened.check_user(user)

    def _user_of_token(self) -> Any:
        with suppress(UserLookupError):
            verify_jwt_in_request(locations=["headers"])
            return self._caller.host_user
        return None


def _add_access_token(app: Flask, request: Request, identity: str) -> None:
    """`jwt_required` looks at nothing but the request, so the request gets a real token."""
    key = "HTTP_" + app.config["JWT_HEADER_NAME"].upper().replace("-", "_")
    value = f"{app.config['JWT_HEADER_TYPE']} {create_access_token(identity)}"
    request.environ[key] = value.strip()
