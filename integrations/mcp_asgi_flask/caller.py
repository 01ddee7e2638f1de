"""Flask's users, guards and sessions, as the core sees them."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any

from flask import Flask, Request, Response, current_app, g, render_template, session
from flask.globals import request_ctx
from flask.sessions import SecureCookieSessionInterface
from werkzeug import Response as BaseResponse
from werkzeug.exceptions import HTTPException
from werkzeug.http import parse_cookie
lazy from flask_login import current_user

from mcp_asgi import McpError
from mcp_asgi.host import Caller, Handler, Job, Passed, Unexpected, decorate, require_passed
from mcp_asgi_flask import orm


class FlaskCaller(Caller):
    commits_per_request = True
    _held: Any = None

    def __init__(self, app: Flask, request: Request) -> None:
        super().__init__(request)
        self.app = app
        self.path_params = request.view_args or {}
        if request.url_rule is not None and request.url_rule.arguments - self.path_params.keys():
            # A `url_value_preprocessor` has taken some, but they still say which tenant this is.
            adapter: Any = app.create_url_adapter(request)
            self.path_params = {**adapter.match()[1], **self.path_params}

    @property
    def host_user(self) -> Any:
        """The user of a token, Flask-JWT-Extended, Flask-HTTPAuth, `g.user` or Flask-Login."""
        if self.given_user is not None:
            return self.given_user
        if claims := g.get("_jwt_extended_jwt"):
            loaded = (g.get("_jwt_extended_jwt_user") or {}).get("loaded_user")
            return loaded or claims.get(self.app.config["JWT_IDENTITY_CLAIM"])
        user = g.get("flask_httpauth_user") or g.get("user") or g.get("current_user")
        if user is None and hasattr(self.app, "login_manager"):
            return current_user._get_current_object()
        return user

    def log_in(self, user: Any) -> None:
        self.given_user = g.user = g._login_user = user

    async def load_user(self, user_id: str) -> Any:
        load = getattr(getattr(self.app, "login_manager", None), "user_callback", None)
        return load(user_id) if load else await super().load_user(user_id)

    @property
    def is_debug(self) -> bool:
        return self.app.debug

    def set_headers(self, headers: Mapping[str, str | None]) -> None:
        for name, value in headers.items():
            key = "HTTP_" + name.upper().replace("-", "_")
            if value is None:
                self.request.environ.pop(key, None)
            else:
                self.request.environ[key] = value
        for cached in ("authorization", "cookies"):
            vars(self.request).pop(cached, None)

    @property
    def secret(self) -> str | bytes | None:
        return self.app.secret_key

    @property
    def session(self) -> Any:
        return session._get_current_object()  # type: ignore[attr-defined]

    def session_needs_cookie(self) -> bool:
        interface = self.app.session_interface
        if isinstance(interface, SecureCookieSessionInterface):
            return True
        # Only a trial shows where another interface keeps its data. Flask saves it again later.
        trial = Response()
        interface.save_session(self.app, self.session, trial)
        wanted = _cookies_of(trial)
        if not all(wanted.values()):  # It has been cleared, which counts if the server had it.
            return bool(interface.open_session(self.app, self.request))
        return not wanted.items() <= self.request.cookies.to_dict().items()

    def render_template(self, name: str) -> str:
        return render_template(name)

    def hold_teardown(self) -> None:
        """Keep the request's context open until `finish`, as a response that streams can."""
        self._held = request_ctx._get_current_object()  # type: ignore[attr-defined]
        self._held.push()

    async def finish(self, error: McpError | None = None) -> None:
        if self._held is not None and self.failure is not None:
            held, self._held = self._held, None
            try:
                held.pop(self.failure.exception)
            except Exception as problem:
                Unexpected(problem, "a teardown hook").log()
        await super().finish(error)

    def refuse_orm(self) -> None:
        orm.refuse_outside_requests(self.app)

    async def check(self, guard: Any, job: Job) -> None:
        require_passed(await job.run(lambda: _guarded_view(guard)(**self.path_params)))

    def is_response(self, value: object, handler: Handler) -> bool:
        if isinstance(value, tuple) and len(value) in (2, 3):
            # Views and decorators fail with `return body, 401`. A declared tuple is data.
            fails = isinstance(value[1], int) and 300 <= value[1] < 600
            like_a_view = handler.is_decorated or isinstance(value[0], dict)
            return isinstance(value[0], BaseResponse) or (
                fails and like_a_view and not handler.returns_tuple
            )
        return isinstance(value, BaseResponse)

    async def explain(self, outcome: Any) -> McpError | None:
        if isinstance(outcome, HTTPException) and outcome.response is None and outcome.code:
            own = outcome.description != type(outcome).description
            headers = dict(outcome.get_headers())
            return self.http_error(outcome.code, outcome.description if own else None, headers)
        if isinstance(outcome, HTTPException):
            outcome = outcome.response
        elif isinstance(outcome, BaseException):
            if not self._has_handler_for(outcome):
                return None
            outcome = self.app.handle_user_exception(outcome)  # type: ignore[arg-type]
        response = self.app.make_response(outcome)
        if response.status_code < 300:
            return None
        headers: Mapping[str, str] = response.headers  # type: ignore[no-redef]
        return self.http_error(response.status_code, response.get_data(), headers)

    def _has_handler_for(self, error: BaseException) -> bool:
        """Whether the app expects this error. A handler for all exceptions does not count."""
        scopes = (None, *self.request.blueprints)
        handled = {cls for name in scopes for cls in self.app.error_handler_spec[name][None]}
        return any(isinstance(error, cls) for cls in handled - {Exception})


def _cookies_of(response: Response) -> dict[str, str]:
    headers = response.headers.getlist("Set-Cookie")
    pairs = (parse_cookie(header.partition(";")[0]).items() for header in headers)
    return dict(chain.from_iterable(pairs))


class PassedFlaskResponse(Passed, Response):
    pass


def _passed() -> Response:
    if current_app.response_class is Response:
        return PassedFlaskResponse()
    response: Any = current_app.response_class()  # Else `make_response` would change its class.
    response.mcp_passed = True
    return response  # type: ignore[no-any-return]


@lru_cache(1024)
def _guarded_view(guard: Any) -> Callable[..., Any]:
    return decorate(lambda *args, **path_params: _passed(), [guard])
