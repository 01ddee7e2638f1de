"""Starlette's users, guards and sessions, as the core sees them."""

import json
from base64 import b64decode
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from anyio import CancelScope
from starlette.authentication import AuthCredentials, AuthenticationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mcp_asgi import ConfigurationError, McpError
from mcp_asgi.host import (
    Caller,
    Handler,
    Job,
    Passed,
    Signal,
    decorate,
    is_logged_in,
    require_passed,
)
from mcp_asgi_starlette import templates


class StarletteCaller(Caller):
    commits_per_request = True
    view_cookies: Sequence[str] = ()  # Those that exposed views have set.

    def __init__(self, request: Request) -> None:
        self.request = request
        self.path_params = request.scope.get("path_params", {})

    @property
    def host_user(self) -> Any:
        return self.request.scope.get("user") if self.given_user is None else self.given_user

    def log_in(self, user: Any) -> None:
        self.given_user = self.request.scope["user"] = user
        # Not the token's scopes: a user can consent to "admin" without being one.
        self.request.scope["auth"] = AuthCredentials(["authenticated"])

    @property
    def is_debug(self) -> bool:
        return bool(getattr(self.request.scope.get("app"), "debug", False))

    def set_headers(self, headers: Mapping[str, str | None]) -> None:
        scope = self.request.scope
        kept = [h for h in scope["headers"] if h[0].decode("latin-1").lower() not in headers]
        added = [(name.encode(), value.encode()) for name, value in headers.items() if value]
        scope["headers"] = kept + added
        for cached in ("_headers", "_cookies"):
            vars(self.request).pop(cached, None)

    def middleware_options(self, name: str) -> dict[str, Any]:
        stack = getattr(self.request.scope.get("app"), "user_middleware", ())
        return next(
            (each.kwargs for each in stack if getattr(each.cls, "__name__", "") == name), {}
        )

    @property
    def secret(self) -> str | None:
        key = self.middleware_options("SessionMiddleware").get("secret_key")
        return None if key is None else str(key)

    @property
    def session(self) -> Any:
        session = self.request.scope.get("session")
        if hasattr(session, "modified"):
            return session
        if not isinstance(session, dict):
            return None
        # Before Starlette 1.0 it has no flag, so only the cookie shows whether it has changed.
        return SimpleNamespace(modified=session != self._session_in_cookie())

    def _session_in_cookie(self) -> object:
        name = self.middleware_options("SessionMiddleware").get("session_cookie", "session")
        with suppress(KeyError, ValueError, RecursionError):
            return json.loads(b64decode(self.request.cookies[name].partition(".")[0]))
        return {}

    def response_headers(self) -> Sequence[tuple[str, str]]:
        return [("Set-Cookie", cookie) for cookie in self.view_cookies]

    def render_template(self, name: str) -> str:
        return templates.render(self.request, name)

    def remember_user(self) -> None:
        # A commit expires an ORM's user. Reading it afterwards would query on the event loop.
        if self._identity is None and is_logged_in(self.user):
            with suppress(ConfigurationError):
                self.identity()

    async def wait_for_handler_thread(self, thread_ended: Signal) -> None:
        # As with a `def` endpoint, middleware must not clean up while the thread still runs.
        with CancelScope(shield=True):
            while not await thread_ended.wait(60):
                pass

    async def check(self, guard: Any, job: Job) -> None:
        require_passed(await job.run(_guarded_view(guard), self.request))

    def is_response(self, value: object, handler: Handler) -> bool:
        return isinstance(value, Response)

    async def explain(self, outcome: object) -> McpError | None:
        if isinstance(outcome, HTTPException):
            return self.http_error(outcome.status_code, outcome.detail, outcome.headers or {})
        if isinstance(outcome, AuthenticationError):
            return self.http_error(401, str(outcome), {})
        if isinstance(outcome, Exception) and (handler := self._handler_for(outcome)):
            outcome = await Job(self).run(handler, self.request, outcome)
        if isinstance(outcome, Response) and outcome.status_code >= 300:
            body = getattr(outcome, "body", None)
            return self.http_error(outcome.status_code, body, outcome.headers)
        return None

    def _handler_for(self, error: Exception) -> Any:
        """The app's own handler for this error. One for all exceptions does not count."""
        handlers = getattr(self.request.scope.get("app"), "exception_handlers", {})
        expected = (cls for cls in type(error).__mro__ if cls in handlers and cls is not Exception)
        return handlers.get(next(expected, None))


class PassedStarletteResponse(Passed, Response):
    pass


@lru_cache(1024)
def _guarded_view(guard: Any) -> Callable[..., Any]:
    async def endpoint(request: Request) -> Response:
        return PassedStarletteResponse()

    return decorate(endpoint, [guard])
