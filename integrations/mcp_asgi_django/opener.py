"""Open a request for a principal, through the project's MIDDLEWARE."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.contrib.sessions.backends.base import SessionBase
from django.contrib.sessions.backends.signed_cookies import SessionStore
from django.core import signals
from django.core.exceptions import DisallowedHost, ObjectDoesNotExist, ValidationError
from django.core.handlers.base import BaseHandler
from django.core.handlers.wsgi import WSGIHandler, WSGIRequest
from django.db import connections, transaction
from django.http import HttpResponse
from django.urls import Resolver404, ResolverMatch, resolve, set_script_prefix, set_urlconf
from django.utils.functional import SimpleLazyObject, cached_property
lazy from django.contrib.auth.models import AnonymousUser

from mcp_asgi.host import (
    Caller,
    Endpoint,
    HostResponse,
    OpenedRequest,
    UserLoader,
    WsgiOpener,
    run_blocking,
)
from mcp_asgi_django import failures
from mcp_asgi_django.caller import DjangoCaller, atomic_aliases
from mcp_asgi_django.users import load_by_key


class DjangoOpener(WsgiOpener):
    """Runs work in requests of this project. Make one and keep it, as it loads the middleware.

    Args:
        load_user: From a principal's `user_id` to the user. By default that is a primary key.
        session: The `request.session` of every request. By default each gets an empty one.
    """

    def __init__(
        self, *, load_user: UserLoader | None = None, session: SessionBase | None = None
    ) -> None:
        self.load_user = load_user
        self._session = session
        self._handler = _OpenerHandler()
        self._handler.load_middleware(is_async=False)

    @property
    def can_load_users(self) -> bool:
        return self.load_user is not None or apps.is_installed("django.contrib.auth")

    def call_app(self, opened: OpenedRequest[Any]) -> HostResponse:
        prefix = settings.FORCE_SCRIPT_NAME or ""
        environ = opened.environ(_default_host(), prefix) | {failures.HANDLER: self._handler}
        # The signed cookie store is the one that saves nothing on the server.
        session = SessionStore() if self._session is None else self._session
        request = _PrincipalRequest(environ, opened, session)
        try:
            request.get_host()
        except DisallowedHost:
            opened.refuse(400, f"The host {opened.principal.host!r} is not in ALLOWED_HOSTS.")
            return HostResponse(400)
        set_script_prefix(prefix)
        signals.request_started.send(sender=WSGIHandler, environ=environ)
        # Closing the response sends `request_finished`, which recycles database connections.
        with closing(self._handler.get_response(request)) as response:
            body = getattr(response, "content", b"")
            return HostResponse(response.status_code, list(response.items()), body)


def _default_host() -> str:
    allowed = (host.lstrip(".") for host in settings.ALLOWED_HOSTS if host != "*")
    host = next(allowed, "localhost")
    return f"www.{host}" if settings.PREPEND_WWW and not host.startswith("www.") else host


class _PrincipalRequest(WSGIRequest):
    """A request whose user and session are given.

    Middleware looks for both in cookies, of which there are none here. So what it assigns to
    them is ignored, and the middleware that follows sees the principal's user.
    """

    _fixed: frozenset[str] = frozenset()

    def __init__(self, environ: Any, opened: OpenedRequest[Any], session: SessionBase) -> None:
        super().__init__(environ)
        self.opened, self.session = opened, session
        if opened.principal.user_id is not None or apps.is_installed("django.contrib.auth"):
            # The user is loaded on first use, by when middleware has chosen the tenant's database.
            self.user = SimpleLazyObject(lambda: self.principals_user)  # type: ignore[assignment]
            self.auser = sync_to_async(lambda: self.principals_user)
        self._fixed = frozenset({"user", "auser", "session"})

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._fixed:
            super().__setattr__(name, value)

    def allow_login(self) -> None:
        """Let the view assign a user, as `login()` and `logout()` do."""
        self._fixed = frozenset()

    @cached_property
    def principals_user(self) -> Any:
        """Middleware sees a user who is gone as anonymous. The view then refuses to run."""
        user = None
        if (user_id := self.opened.host_user_id) is not None:
            with suppress(ObjectDoesNotExist, ValidationError, ValueError):
                user = (self.opened.load_user or load_by_key)(user_id)
            user = self.opened.check_user(user)
        if user is None and apps.is_installed("django.contrib.auth"):
            return AnonymousUser()
        return user

    def get_host(self) -> str:
        """Our own default needs no check, and a project with no website may allow no hosts."""
        return super().get_host() if self.opened.principal.host else _default_host()


class _OpenerHandler(BaseHandler):
    """Resolves a request as usual, and then puts our view in the place of the endpoint's.

    So the view that serves the network has no way into an opened request.
    """

    def get_response(self, request: Any) -> Any:
        if not getattr(settings, "ROOT_URLCONF", None):  # Django's own method needs one.
            return self._middleware_chain(request)  # type: ignore[attr-defined]
        return super().get_response(request)

    def resolve_request(self, request: Any) -> ResolverMatch:
        urlconf = getattr(request, "urlconf", None)
        if urlconf is not None:
            set_urlconf(urlconf)
        principal = request.opened.principal
        match = ResolverMatch(_view, (), dict(principal.path_params))
        if principal.mount is not None:
            match = _resolve_mount(request, urlconf)
        # The parameters are copied, because middleware may take some out of the match.
        match.func = _marked_view(getattr(match.func, "mcp_endpoint", None), dict(match.kwargs))
        request.resolver_match = match
        return match


def _resolve_mount(request: _PrincipalRequest, urlconf: Any) -> ResolverMatch:
    with suppress(Resolver404):
        match = resolve(request.path_info, urlconf)
        if hasattr(match.func, "mcp_endpoint"):
            return match
    request.opened.refuse(404, f"The app has no MCP endpoint at {request.opened.path}.")
    raise Resolver404({"path": request.path_info})


def _marked_view(
    endpoint: Endpoint | None, path_params: dict[str, Any]
) -> Callable[..., HttpResponse]:
    def view(request: _PrincipalRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return _view(request, endpoint, path_params | kwargs)

    vars(view).update(
        mcp_endpoint=endpoint,
        csrf_exempt=True,  # No browser has sent this request.
        login_required=False,  # Like the mount's `auth=`, that check guards the URL.
        _non_atomic_requests=set(connections),  # The view opens the transaction itself.
    )
    return view


def _view(
    request: _PrincipalRequest, endpoint: Endpoint | None, path_params: dict[str, Any]
) -> HttpResponse:
    opened, user = request.opened, request.principals_user
    request.allow_login()
    caller = DjangoCaller(request, path_params)
    if opened.principal.user_id is None and user is not None:
        caller.log_in(user)  # Django's anonymous user.
    if opened.refusal is None:
        run_blocking(opened.log_in(caller, endpoint, user))
    if opened.refusal is not None:
        return HttpResponse(status=opened.refusal.status)
    if opened.transaction:
        opened.work = partial(_atomically, opened.work)
    run_blocking(opened.run_work(caller, endpoint))
    if caller.failure is None:
        return HttpResponse()
    failures.report(request, caller.failure)
    return failures.failed_response(caller.failure)


async def _atomically(work: Callable[[Caller], Any], caller: Caller) -> Any:
    with ExitStack() as stack:
        for alias in (aliases := atomic_aliases(None)):
            stack.enter_context(transaction.atomic(alias))
        result = await work(caller)
        if caller.failure is not None:
            for alias in aliases:
                transaction.set_rollback(True, alias)
        return result
