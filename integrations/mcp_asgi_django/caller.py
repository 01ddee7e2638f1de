"""Django's users, guards, transactions and sessions, as the core sees them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack
from contextvars import copy_context
from functools import lru_cache, partial
from http.cookies import SimpleCookie
from typing import Any

from asgiref.sync import ThreadSensitiveContext, _restore_context
from django.conf import settings
from django.core import exceptions
from django.db import connections, transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.template.loader import render_to_string

from mcp_asgi import McpError, NotFound, ToolError
from mcp_asgi.host import Caller, Handler, Job, Json, Passed, decorate, require_passed
from mcp_asgi_django import orm, rest
from mcp_asgi_django.users import load_by_key, set_user


class DjangoCaller(Caller):
    """Under Django the core always runs on the request's thread, and so do these methods."""

    cookies: SimpleCookie | None = None  # For the response.
    server_loop: asyncio.AbstractEventLoop | None = None  # Set on ASGI.
    hides_failures = False  # Whether middleware sees a 200 when a run fails, for want of a wrapper.
    commits_per_request = True

    def __init__(self, request: HttpRequest, path_params: Mapping[str, Any]) -> None:
        self.request = request
        self.path_params = path_params

    @property
    def host_user(self) -> Any:
        return getattr(self.request, "user", None)

    def log_in(self, user: Any) -> None:
        set_user(self.request, user)
        self.given_user = user

    async def load_user(self, user_id: str) -> Any:
        return load_by_key(user_id)

    @property
    def is_debug(self) -> bool:
        return bool(settings.DEBUG)

    def set_headers(self, headers: Mapping[str, str | None]) -> None:
        for name, value in headers.items():
            key = "HTTP_" + name.upper().replace("-", "_")
            if value is None:
                self.request.META.pop(key, None)
            else:
                self.request.META[key] = value
        for cached in ("headers", "COOKIES"):
            vars(self.request).pop(cached, None)

    @property
    def secret(self) -> str:
        return settings.SECRET_KEY  # type: ignore[no-any-return]

    @property
    def session(self) -> Any:
        return getattr(self.request, "session", None)

    def session_needs_cookie(self) -> bool:
        clients_key = self.request.COOKIES.get(settings.SESSION_COOKIE_NAME)
        in_cookie = settings.SESSION_ENGINE.endswith(".signed_cookies")
        return in_cookie or clients_key is None or clients_key != self.session.session_key

    def render_template(self, name: str) -> str:
        return render_to_string(name, request=self.request)

    def release_connections(self) -> None:
        for connection in connections.all(initialized_only=True):
            if not connection.in_atomic_block:
                connection.close()

    def refuse_orm(self) -> None:
        orm.refuse_outside_requests()

    def loop(self) -> asyncio.AbstractEventLoop:
        return self.server_loop or super().loop()

    def adopt_context(self) -> None:
        # Django keeps the language, time zone and URLconf in locals that are tied to a thread.
        _restore_context(copy_context())

    async def run_on_loop[T](self, work: Awaitable[T], request_thread: Executor) -> T:
        # The async ORM must use the request's connection, and so its transaction.
        async with ThreadSensitiveContext(executor=request_thread):
            return await work

    async def check(self, guard: Any, job: Job) -> None:
        require_passed(
            await job.run(lambda: _guarded_view(guard)(self.request, **self.path_params))
        )

    def around[T](self, handler: Handler, work: Callable[[Json], Awaitable[T]]) -> Awaitable[T]:
        atomic = atomic_aliases(handler.function, everywhere=handler.reruns)
        if self.hides_failures:
            atomic += [alias for alias in _in_middlewares_transaction() if alias not in atomic]
        if not atomic:
            return super().around(handler, work)
        return _atomically(atomic, partial(super().around, handler, work))

    def is_response(self, value: object, handler: Handler) -> bool:
        return isinstance(value, HttpResponseBase)

    async def explain(self, outcome: object) -> McpError | None:
        if isinstance(outcome, HttpResponseBase):
            if outcome.status_code < 300:
                return None
            rendered = getattr(outcome, "is_rendered", not outcome.streaming)
            detail = getattr(outcome, "content" if rendered else "data", None)
            return self.http_error(outcome.status_code, detail, outcome.headers)
        if isinstance(outcome, exceptions.PermissionDenied):
            return self.http_error(403, str(outcome), {})
        if isinstance(outcome, Http404):
            return NotFound(next((a for a in outcome.args if isinstance(a, str)), "Not found."))
        if isinstance(outcome, exceptions.ValidationError):
            fields = getattr(outcome, "message_dict", {})
            named = [f"{name}: {' '.join(problems)}" for name, problems in fields.items()]
            return ToolError("\n".join(named or outcome.messages))
        if isinstance(outcome, exceptions.BadRequest):
            return self.http_error(400, None, {})
        if isinstance(outcome, Exception) and (refusal := rest.explain(outcome)):
            return self.http_error(*refusal)
        return None


def atomic_aliases(view: object, everywhere: bool = False) -> list[str]:
    """The databases on which a view or a handler runs in a transaction."""
    exempt = getattr(view, "_non_atomic_requests", ())
    return [
        alias
        for alias, database in connections.settings.items()
        if alias not in exempt
        and (database["ATOMIC_REQUESTS"] or (everywhere and _is_real(database)))
    ]


def _in_middlewares_transaction() -> list[str]:
    """Middleware that rolls back on an error status will not see one, so we use a savepoint."""
    return [
        connection.alias
        for connection in connections.all(initialized_only=True)
        if not all(block._from_testcase for block in connection.atomic_blocks)  # type: ignore[attr-defined]
    ]


def _is_real(database: Mapping[str, Any]) -> bool:
    """A project that has no database still has an entry for one."""
    return bool(database["ENGINE"] != "django.db.backends.dummy")


async def _atomically[T](aliases: list[str], work: Callable[[], Awaitable[T]]) -> T:
    with ExitStack() as stack:
        for alias in aliases:
            stack.enter_context(transaction.atomic(alias))
        result = await work()
        if isinstance(result, dict) and result.get("isError"):
            for alias in aliases:
                transaction.set_rollback(True, alias)
        return result


class PassedHttpResponse(Passed, HttpResponse):
    pass


@lru_cache(1024)
def _guarded_view(guard: Any) -> Callable[..., Any]:
    def view(request: HttpRequest, **path_params: Any) -> HttpResponse:
        return PassedHttpResponse(content_type="text/plain")  # Django is slow to make its own.

    return decorate(view, rest.as_decorators([guard]))
